import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from typer.testing import CliRunner

import evojax_core as evo
from evojax_core.cli import app as cli
from evojax_core.cli.experiment_file import read_experiment
from evojax_core.experiment.storage.checkpoint import locked

CLEAN = """\
generations = 5
runs = 2

[[algorithms]]
type = "GA"
population_size = 10
crossover = "none"
mutation = { type = "Gaussian", sigma = [0.1, 1.0] }

[[problems]]
type = "sphere"
n = "2-3"
"""
USER_MODULE = """\
import evojax_core as evo

def tilted(slope):
    return evo.Problem(lambda x, s: s * x.sum(), evo.Real(0, 1, 2), args=(slope,), name="tilted")

broken = tilted(float("nan"))
"""


@pytest.fixture
def sweep(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "own_problems.py").write_text(USER_MODULE)

    def invoke(text):
        (tmp_path / "study.toml").write_bytes(text.encode() if isinstance(text, str) else text)
        return CliRunner().invoke(
            cli.app, ["sweep", str(tmp_path / "study.toml"), "--out", str(tmp_path / "out")]
        )

    return invoke


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("2-3", "2–3"),
        "\ufeff" + CLEAN,
        CLEAN.replace('"', "'").rstrip(),
        CLEAN.replace('"GA"', '"ga"').replace("= 5", "= 5e0  # short").replace('"2-3"', "[2, 3,]"),
        CLEAN.replace("[[problems]]", "[problems]").replace(
            'mutation = { type = "Gaussian", sigma = [0.1, 1.0] }',
            '[algorithms.mutation]\ntype = "Gaussian"\nsigma = [0.1, 1]',
        ),
    ],
)
def test_ordinary_variants_read_the_same(text, tmp_path):
    (tmp_path / "study.toml").write_bytes(text.encode())
    experiment = read_experiment(tmp_path / "study.toml")
    gaussians = evo.grid(evo.mutation.Gaussian, sigma=[0.1, 1])
    assert experiment["algorithms"] == {
        "GA": evo.grid(evo.GA, population_size=10, crossover=None, mutation=gaussians)
    }
    assert [problem.name for problem in experiment["problems"]] == ["sphere(2)", "sphere(3)"]
    assert (experiment["generations"], experiment["runs"]) == (5, 2)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("generations", "generatons"), "Did you mean 'generations'?"),
        (CLEAN.replace("population_size", "population-size"), "Did you mean 'population_size'?"),
        (
            CLEAN.replace("sigma", "sgima"),
            "number 1: mutation: unknown key 'sgima'. Did you mean 'sigma'?",
        ),
        (CLEAN.replace("sphere", "spere"), "Did you mean 'sphere'?"),
        (CLEAN.replace("[[algorithms]]", "[[algorithm]]"), "Did you mean 'algorithms'?"),
        (CLEAN.replace('type = "GA"', 'typ = "GA"'), "needs a type"),
        (CLEAN + "seed = 1\n", "'seed' belongs at the top"),
        ('unbounded_archive = "true"\n' + CLEAN, "must be true or false"),
        (CLEAN.replace("= 10", '= "10"'), "must be an integer, not '10'"),
        (CLEAN.replace("0.1,", "-0.1,"), "sigma must be at least 0"),
        (CLEAN.replace("runs = 2", "runs = "), "line 2"),
        (CLEAN.replace("generations = 5", ""), "no stopping rule"),
        (CLEAN.replace('"2-3"', '"1-99999999"'), "fewer than 100,000"),
        (CLEAN.replace('"sphere"', '"own_problems:tilde"'), "Did you mean 'tilted'?"),
        (CLEAN.replace('"sphere"', '"nowhere:problem"'), "cannot be imported"),
        (CLEAN.encode("utf-16"), "Save it as UTF-8"),
        ("```toml\n" + CLEAN + "```\n", "(at line 1, column 1): '```toml'"),
        (CLEAN.replace("runs = 2", "runs =\u00a02"), r"'runs =\xa02'. TOML needs plain spaces"),
        (CLEAN.replace('"GA"', "“GA”"), "'type = “GA”'. TOML needs plain spaces, \"straight"),
        (CLEAN.replace("= 10", "= 1,000"), "'population_size = 1,000'"),
        (CLEAN + "dtype = [\n", "(at end of document): 'dtype = ['"),
        ('errors = "1e-2"\n' + CLEAN, "errors must be a number, with no quotes"),
        ("", "there are no algorithms"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_bad_files_exit_with_2_and_say_why(text, message, sweep, tmp_path):
    outcome = sweep(text)
    assert (outcome.exit_code, message in outcome.stderr) == (2, True), outcome.output
    assert not (tmp_path / "out").exists()


def test_own_problems_and_the_other_exit_codes(sweep, tmp_path):
    text = CLEAN.replace('"sphere"\nn = "2-3"', '"own_problems:tilted"\nslope = [1.0, -1.0]')
    assert sweep(text).exit_code == 0
    runs = pd.read_csv(tmp_path / "out" / "runs.csv")
    assert len(runs) == 8
    assert ((runs["best_value"] < 0) == (runs["slope"] < 0)).all()
    changed = sweep(text.replace("0.1,", "0.2,"))
    assert (changed.exit_code, "sigma was 0.1 and is now 0.2" in changed.stderr) == (3, True)
    with locked(tmp_path / "out"):
        assert sweep(text).exit_code == 3
    assert sweep(text + '[[problems]]\ntype = "own_problems:broken"\n').exit_code == 1
    assert CliRunner().invoke(cli.app, ["report", str(tmp_path / "out")]).exit_code == 0
    assert "failed (4)" in (tmp_path / "out" / "report.html").read_text()
    assert CliRunner().invoke(cli.app, ["report", str(tmp_path / "missing")]).exit_code == 2


def test_the_installed_command_compiles_once_across_invocations(tmp_path):
    (tmp_path / "study.toml").write_text(CLEAN.replace('"2-3"', "2"))
    command = [Path(sys.executable).with_name("evojax-core"), "sweep", "study.toml", "--out"]
    environment = os.environ | {"EVOJAX_CORE_CACHE": str(tmp_path / "cache")}

    def cached_after(out):
        """An entry that is compiled again is replaced, and so has another inode."""
        subprocess.run([*command, out], cwd=tmp_path, env=environment, check=True)
        return {path: path.stat().st_ino for path in (tmp_path / "cache/executables").iterdir()}

    first = cached_after("first")
    assert first
    assert cached_after("second") == first
    assert (tmp_path / "first/runs.csv").read_text() == (tmp_path / "second/runs.csv").read_text()


def test_the_example_is_a_valid_experiment(tmp_path):
    (tmp_path / "study.toml").write_text(CliRunner().invoke(cli.app, ["example"]).stdout)
    assert len(read_experiment(tmp_path / "study.toml")["problems"]) == 18


def test_the_users_own_tables_and_report_are_never_replaced(sweep, tmp_path):
    out = tmp_path / "out"
    out.mkdir()
    for name in ("summary.csv", "report.html"):
        (out / name).write_text("mine")
    for text in (CLEAN, CLEAN.replace("runs = 2", "runs = 3")):
        assert "summary-2.csv" in sweep(text).stdout
    assert len(pd.read_csv(out / "runs.csv")) == 12
    (out / "runs.csv").write_text("edited")
    assert "runs-2.csv" in sweep(CLEAN).stdout
    assert "report-2.html" in CliRunner().invoke(cli.app, ["report", str(out)]).stdout
    contents = [(out / name).read_text() for name in ("summary.csv", "report.html", "runs.csv")]
    assert contents == ["mine", "mine", "edited"]


def test_a_tilde_that_the_shell_has_left_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "study.toml").write_text(CLEAN)
    assert CliRunner().invoke(cli.app, ["sweep", "~/study.toml", "--out=~/out"]).exit_code == 0
    assert (tmp_path / "out" / "runs.csv").exists()


def test_a_slurm_task_alone_on_its_node_takes_all_its_gpus(monkeypatch):
    arguments = {}
    monkeypatch.setattr(
        cli.jax.distributed, "initialize", lambda *_, **named: arguments.update(named)
    )
    monkeypatch.setattr(cli.jax.config, "update", lambda name, value: None)
    for name in ("SLURM_PROCID", "OMPI_MCA_orte_hnp_uri"):
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(ValueError, match="under srun, or under the mpirun of Open MPI 4"):
        cli._join(None, None, None, 60)
    for name, value in {"PROCID": "0", "STEP_NUM_NODES": "2"}.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,3,5")
    for tasks, devices in (("2", [0, 1, 2]), ("6", None)):
        monkeypatch.setenv("SLURM_NTASKS", tasks)
        cli._join(None, None, None, 60)
        assert arguments["local_device_ids"] == devices


PAPER = """\
evaluations_per_variable = 10

[[algorithms]]
type = "External"
optimise = "own_optimisers:walk"
step = [0.1, 1]

[[problems]]
type = "sphere"
n = [2, 3]

[[studies]]
path = "rival.csv"
columns = { error = "Gap" }
select = { dimension = "2-3" }
"""
OWN_OPTIMISERS = """\
def walk(fn, space, budget, seed, step):
    for count in range(budget):
        fn(space.high / (1 + step * count))
"""


def test_a_paper_from_an_external_optimiser_and_an_imported_table(sweep, tmp_path, monkeypatch):
    def command(*arguments):
        return CliRunner().invoke(cli.app, arguments)

    monkeypatch.chdir(tmp_path)
    Path("own_optimisers.py").write_text(OWN_OPTIMISERS)
    rows = [f"R&D,sphere({n}),{n},1,{spent},100" for n in (2, 3, 4) for spent in (1, 10 * n)]
    Path("rival.csv").write_text("\n".join(["algorithm,problem,dim,run,evals,Gap", *rows]))
    assert "report" in sweep(PAPER).output
    runs = pd.read_csv("out/runs.csv")
    assert runs["algorithm"].tolist()[::2] == ["walk(step=0.1)", "walk(step=1)", "R&D"]
    assert runs["evaluations"].tolist() == [20, 30] * 3

    result = command("paper", "out", "study.toml", "--select", "dimension=3", "--figures", "svg")
    assert result.exit_code == 0, result.output
    assert r"R\&D" in Path("out/paper/scores-3d.tex").read_text()
    assert "<svg" in Path("out/paper/convergence-3d.svg").read_text()
    assert not list(Path("out/paper").glob("*-2d.*"))
    assert "Left out critical-difference-3d.svg" in result.output

    evo.load("out").export_ioh("logs")
    selection = "--select", "algorithm=walk(step=1)"
    assert cli.combined([Path("logs")], selection[1:]).algorithms == ["walk(step=1)"]
    for arguments, message in {
        ("out", "out"): "Both studies hold",
        ("out", "--select", "dimension=7"): "There is no dimension 7",
        ("rival.csv",): "no column 'value'",
    }.items():
        result = command("report", *arguments)
        assert (result.exit_code, message in result.output) == (2, True), result.output
    assert (
        "[[studies]] number 1: unknown key 'colums'"
        in sweep(PAPER.replace("columns", "colums")).output
    )


def test_the_suites_and_the_unbounded_archive_can_be_named(tmp_path):
    (tmp_path / "study.toml").write_text(
        'unbounded_archive = true\nalgorithms = ["NSGA2"]\nproblems = [\n'
        '{type = "pbo", function = "1-2", dimension = 16},\n'
        '{type = "bbob-mixint", function = 1, dimension = 5},\n'
        '{type = "WFG", function = 4},\n{type = "engineering", design = "welded_beam"},\n]\n'
    )
    experiment = read_experiment(tmp_path / "study.toml")
    assert experiment["unbounded_archive"] is True
    assert [problem.name[:3].lower() for problem in experiment["problems"]] == [
        *("pbo", "pbo", "bbo", "wfg", "wel")
    ]
