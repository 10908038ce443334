"""Studies from the files of COCO's and ioh's own loggers, from our exports, and from tables."""

import io
import json
import shutil
import subprocess
import sys
import tarfile
import zipfile

import numpy as np
import pandas as pd
import pytest

import evojax_core as evo
from evojax_core.experiment.plan.budget import DEFAULT_ERRORS
from evojax_core.experiment.results.importing import files

READ_WITH_COCOPP = """
import json, socket, sys, urllib.request

def refuse(*args, **kwargs):
    raise OSError("this test has no network")

socket.socket.connect = socket.getaddrinfo = urllib.request.urlopen = refuse
import cocopp
targets = json.loads(sys.argv[2])
print(json.dumps({
    f"f{s.funcId} in {s.dim}-D": [list(s.detERT(targets)), [list(e) for e in s.detEvals(targets)]]
    for s in cocopp.pproc.DataSetList(sys.argv[1])
}))
"""


def search(fn, seed, evaluations=400):
    """A (1+1)-ES in two variables. Returns the value of each call."""
    generator = np.random.default_rng(seed)
    x, sigma, values = np.zeros(2), 2.0, [fn(np.zeros(2))]
    for _ in range(evaluations - 1):
        values.append(fn(child := x + sigma * generator.normal(size=2)))
        x, sigma = (child, 1.5 * sigma) if values[-1] <= min(values) else (x, 0.9 * sigma)
    return np.array(values)


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    """The same runs in both loggers' folders, and the errors of their calls by problem."""
    cocoex, ioh = pytest.importorskip("cocoex"), pytest.importorskip("ioh")
    root = tmp_path_factory.mktemp("logs")
    observer = cocoex.Observer(
        "bbob", f"outer_folder: {root} result_folder: coco algorithm_name: ES"
    )
    analyzer = ioh.logger.Analyzer(root=str(root), folder_name="ioh", algorithm_name="ES")
    errors = {}
    suite = cocoex.Suite("bbob", "instances: 1-3", "function_indices: 1,8 dimensions: 2")
    for seed, problem in enumerate(suite):
        search(problem.observe_with(observer), seed, 400 - 60 * problem.id_instance)
        twin = ioh.get_problem(problem.id_function, problem.id_instance, 2)
        twin.attach_logger(analyzer)
        errors[problem.id] = search(twin, seed, problem.evaluations) - twin.optimum.y
        twin.reset()
    analyzer.close()
    suite.free()
    return root, errors


@pytest.mark.parametrize("kind", ["coco", "ioh", "table"])
def test_logged_runs_have_the_hitting_times_and_snapshots_of_their_calls(kind, logs):
    root, errors = logs
    if kind == "table":
        curves = [
            pd.DataFrame({"problem": name, "evals": 1 + np.arange(len(e)), "error": e})
            for name, e in errors.items()
        ]
        table = pd.concat(curves).assign(algorithm="ES", seed=7, dim=2)
        study = evo.Study.from_dataframe(table.sample(frac=1, random_state=0))
    else:
        study = getattr(evo.Study, f"from_{kind}")(root / kind)
    assert (study.algorithms, sorted(study.problems)) == (["ES"], sorted(errors))
    for name, calls in errors.items():
        result = study["ES", name][0]
        best = np.minimum.accumulate(calls)
        reached = best <= result.milestones.levels[:, None]
        times = np.where(reached.any(axis=1), reached.argmax(axis=1) + 1, np.nan)
        np.testing.assert_array_equal(result.milestones.evaluations, times)
        expected = best[result.snapshots.evaluations - 1]
        np.testing.assert_allclose(result.snapshots.errors, expected, rtol=1e-8, atol=1e-10)
        assert result.evaluations == len(calls)


def test_ert_and_ecdf_equal_cocopps(logs, tmp_path, monkeypatch):
    pytest.importorskip("six")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    folder = logs[0] / "coco"
    # cocopp takes the next level for a target that is a rounding error below its own.
    targets = [error * (1 + 1e-12) for error in DEFAULT_ERRORS]
    command = [sys.executable, "-c", READ_WITH_COCOPP, folder, json.dumps(targets)]
    theirs = json.loads(subprocess.check_output(command, text=True, cwd=tmp_path).splitlines()[-1])
    times = np.array([evaluations for _, evaluations in theirs.values()]).ravel()
    assert 0.3 < np.isfinite(times).mean() < 0.9
    for study in (evo.Study.from_coco(folder), evo.Study.from_ioh(logs[0] / "ioh")):
        summary = study.summary(DEFAULT_ERRORS)
        for family, (erts, _) in theirs.items():
            np.testing.assert_allclose(summary["ert"][summary["problem"] == family], erts)
        ecdf = study.ecdf()["ES"]
        np.testing.assert_allclose(ecdf, [(times <= count).mean() for count in ecdf.index])


def test_our_own_exports_come_back_and_join_our_own_runs(logs, tmp_path):
    problems = evo.grid(evo.problems.bbob, function=1, dimension=2, instance=[1, 2, 3])
    algorithms = {"=Random <b>": evo.RandomSearch(population_size=10)}
    ours = evo.sweep(algorithms, problems, evaluations=200, tolerance=0.1, runs=2)
    ours.export_coco(tmp_path / "coco")
    ours.export_ioh(tmp_path / "ioh")
    ours.to_csv(tmp_path / "runs.csv")
    columns = ["problem", "runs", "median", "success_rate", "ert"]
    for copy in (
        evo.Study.from_coco(tmp_path / "coco", tolerance=0.1, name="=Random <b>"),
        evo.Study.from_ioh(tmp_path / "ioh", tolerance=0.1),
        evo.Study.from_dataframe(tmp_path / "runs.csv"),
    ):
        assert (copy.algorithms, copy.problems) == (ours.algorithms, ours.problems)
        pd.testing.assert_frame_equal(copy.summary()[columns], ours.summary()[columns])
    both = ours + evo.Study.from_coco(logs[0] / "coco").select(function=1)
    assert both.problems == ours.problems
    assert both.ranks()["algorithm"].tolist() == ["ES", "=Random <b>"]


def test_a_maximised_function_of_ioh_needs_its_optimum_for_running_times(tmp_path):
    ioh = pytest.importorskip("ioh")
    analyzer = ioh.logger.Analyzer(root=str(tmp_path), store_positions=True)
    problem = ioh.get_problem("OneMax", 1, 3, ioh.ProblemClass.PBO)
    problem.attach_logger(analyzer)
    problem([[0, 0, 1], [0, 0, 0], [1, 1, 1], [1, 0, 1]])
    problem.reset()
    analyzer.close()
    assert evo.Study.from_ioh(tmp_path)[0, 0].best.value == 3
    assert evo.Study.from_ioh(tmp_path, optimum={"OneMax(3)": 3}).summary()["ert"][0] == 3
    with pytest.raises(ValueError, match="optimum names 'OneMax'"):
        evo.Study.from_ioh(tmp_path, optimum={"OneMax": 3})


@pytest.mark.parametrize(
    "pattern",
    ["coco/*f8.info", "coco/*f8/*.tdat", "coco/*f8/*.dat", "ioh/*f8*.json", "ioh/*f8*/*.dat"],
)
def test_a_cut_off_or_foreign_file_is_named(pattern, logs, tmp_path):
    kind = pattern.partition("/")[0]
    shutil.copytree(logs[0] / kind, tmp_path / kind)
    (path,) = tmp_path.glob(pattern)
    whole = path.read_bytes()
    cuts = [whole[: len(whole) * eighths // 8] for eighths in range(8)]
    for content in (*cuts, b"<html>\n", b"\x89PNG\xff\x00", b"[1]"):
        path.write_bytes(content)
        with pytest.raises(ValueError, match=r", line \d+: ") as caught:
            getattr(evo.Study, f"from_{kind}")(tmp_path)
        assert path.name in str(caught.value)


def test_two_experiments_of_one_name_are_not_pooled_unasked(logs, tmp_path):
    for folder in "ab":
        shutil.copytree(logs[0] / "coco", tmp_path / folder)
    with pytest.raises(ValueError, match="both hold runs of 'ES'"):
        evo.Study.from_coco(tmp_path)
    assert evo.Study.from_coco(tmp_path, name="pooled")["pooled", 0].runs == 2


@pytest.mark.parametrize("kind", ["zip", "gztar", "tar"])
def test_archives(kind, logs, tmp_path, monkeypatch):
    archive = tmp_path / shutil.make_archive(tmp_path / "all", kind, logs[0])
    for read in (evo.Study.from_coco, evo.Study.from_ioh):
        assert read(archive).to_dataframe().equals(read(logs[0]).to_dataframe())
    (cut := tmp_path / "cut").write_bytes(archive.read_bytes()[:2560])
    with pytest.raises(ValueError, match=r"cut off|whole zip"):
        evo.Study.from_coco(cut)
    monkeypatch.setattr(files, "MAX_ARCHIVE_BYTES", 10_000)
    with pytest.raises(ValueError, match="unpacks to more than"):
        evo.Study.from_coco(archive)


def test_an_archive_or_an_index_that_leads_outside_is_refused(logs, tmp_path):
    with zipfile.ZipFile(tmp_path / "up.zip", "w") as zipped:
        zipped.writestr("../a.info", "")
    with tarfile.open(tmp_path / "link.tar", "w") as tar:
        link = tarfile.TarInfo("a.info")
        link.type, link.linkname = tarfile.SYMTYPE, "../b.info"
        tar.addfile(link, io.BytesIO())
    shutil.copytree(logs[0] / "coco" / "data_f1", tmp_path / "data_f1")
    (tmp_path / "inner").mkdir()
    index = (logs[0] / "coco" / "bbobexp_f1.info").read_text()
    (tmp_path / "inner" / "a.info").write_text(index.replace("data_f1", "../data_f1"))
    for name in ("up.zip", "link.tar", "inner"):
        with pytest.raises(ValueError, match=r"outside (its|the) folder"):
            evo.Study.from_coco(tmp_path / name)


CSV = (
    "algorithm,problem,run,evaluations,value\nA,007,1,10000,1.5\nA,007,2,10000,-0.25\nB,007,1,9,\n"
)


@pytest.mark.parametrize(
    "text",
    [
        CSV,
        "\ufeffResults\r\n\r\n" + CSV.replace("\n", ",\r\n").replace("value", " Best value"),
        "sep=;\n" + CSV.replace(",", ";").replace(".", ",").replace("10000", "10.000") + ";;;;\n",
        CSV.replace(",", "\t")
        .replace("10000", "1E+04")
        .replace("-", "−")
        .replace("9\t", "9\t#N/A"),
        CSV.replace("10000", '"10,000"').replace(",1,", ', "1",'),
    ],
    ids=["plain", "title", "european", "tabs", "quotes"],
)
def test_a_csv_as_people_save_it(text, tmp_path):
    (tmp_path / "a.csv").write_bytes(text.encode())
    table = evo.Study.from_dataframe(tmp_path / "a.csv", maximize=True).to_dataframe()
    assert table["problem"].tolist() == ["007"] * 3
    assert table["evaluations"].tolist() == [10_000, 10_000, 9]
    assert table["stop_reason"][2] == "failed"
    np.testing.assert_array_equal(table["best_value"], [1.5, -0.25, np.nan])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CSV[:-6], "a.csv, line 4: it has 2 fields"),
        (CSV.replace("1.5", "1,5"), "line 2: it has 6 fields"),
        (CSV.replace("1.5", "good"), "line 2: value is 'good', which is not a number"),
        (CSV.replace(",", ";").replace("1.5", "1.500").replace(".25", ""), "line 2: .* two ways"),
        (CSV.replace("007,2", "007,1"), "line 3: run 1 of A on 007 has an earlier row"),
        (CSV.replace("run", "x").replace("2,10000", "2,5"), "line 3: .* Add a column 'run'"),
        (CSV.replace(",9,", ",9.5,"), "line 4: evaluations must be an integer"),
        (CSV.replace(",9,", ",1.500,"), "line 4: .* not '1.500'.* pass decimal=','"),
        (
            CSV.replace(",", ";").replace(".", ",").replace(";9;", ";1,500;"),
            r"line 4: .* not '1,500'.* pass decimal='\.'",
        ),
        (CSV.replace("B", ""), "line 4: it has no algorithm"),
        (CSV.replace("B", "a"), "line 4: 'a' and the earlier 'A' are nearly the same"),
        (CSV.replace("value", "cost"), "no column 'value'"),
        (CSV, "maximize=False or maximize=True"),
        ("<html>", "line 1: '<html>' is not a header"),
    ],
    ids=lambda value: "" if "\n" in value else value,
)
def test_a_bad_csv_is_refused_with_its_line(text, message, tmp_path):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(ValueError, match=message):
        evo.Study.from_dataframe(tmp_path / "a.csv")


def test_a_table_with_its_own_names_and_several_dimensions():
    table = pd.DataFrame({"Solver": list("ABAB"), "dim": [2, 2, 5, 5], "Profit": [9, 7, 6, 2]})
    columns = {"algorithm": "Solver", "value": "Profit"}
    study = evo.Study.from_dataframe(
        table.assign(problem="p"), columns=columns, maximize=True, optimum=10
    )
    assert study.problems == ["p (dimension=2)", "p (dimension=5)"]
    assert study.select(dimension=5).summary()["median"].tolist() == [4, 8]
    assert study["A", 0].best.value == 9
    assert study.ranks()["algorithm"].tolist() == ["A", "B"]


@pytest.fixture
def timed():
    rows = {"algorithm": "DE", "problem": "p", "error": [0, 1, 0], "hitting_time": [7, None, 9]}
    return evo.Study.from_dataframe(pd.DataFrame(rows).assign(evaluations=10))


def test_selected_runs_keep_their_imported_hitting_times(timed):
    assert timed[0, 0][2].hitting_time == 9
    np.testing.assert_array_equal(timed[0, 0][:2].hitting_time, [7, np.nan])


def test_a_study_says_how_it_is_indexed(timed):
    for index in ("DE", 0, (0, 0, 0)):
        with pytest.raises(TypeError, match=r"study\[algorithm, problem\]"):
            timed[index]
    with pytest.raises(IndexError, match="number of problems is 1"):
        timed[0, 1]


def test_a_study_is_written_to_the_home_folder_that_it_is_read_from(timed, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    timed.to_csv("~/runs.csv")
    assert evo.Study.from_dataframe("~/runs.csv")[0, 0].runs == 3
