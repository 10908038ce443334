"""What a paper needs from a study, against cocopp, SciPy, published tables and pdfLaTeX."""

import base64
import dataclasses
import json
import re
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import evojax_core as evo
from evojax_core.analysis import ecdf, study_plots
from evojax_core.analysis.friedman import Friedman

HOSTILE = '=$\\frac{1}$ <script>"&% _#^~ -- é μ \x07'
SETTINGS = {"good": (0.6, 0.9), "slow": (0.9, 0.3), HOSTILE: (2.0, 0.9)}
ALGORITHMS = {
    name: evo.DE(population_size=10, weight=weight, crossover_rate=rate)
    for name, (weight, rate) in SETTINGS.items()
}
PROBLEMS = evo.grid(evo.problems.bbob, function=[1, 3, 8], dimension=[2, 3], instance=[1, 2, 3])
FLAT = [problem for problem in PROBLEMS if problem.labels["dimension"] == 2]


def swept(algorithms=ALGORITHMS, problems=FLAT, **changes):
    options = {"evaluations": 1500, "tolerance": 1e-8, "runs": 4} | changes
    return evo.sweep(algorithms, problems, **options)


def only(name):
    return {name: ALGORITHMS[name]}


@pytest.fixture(scope="module")
def study():
    return swept(problems=PROBLEMS)


@pytest.fixture(autouse=True)
def _closed_figures():
    yield
    plt.close("all")


def test_the_parts_of_a_study_add_up_to_it(study):
    flat = study.select(dimension=2)
    added = sum(swept(only(name)) for name in ALGORITHMS)
    pd.testing.assert_frame_equal(added.to_dataframe(), flat.to_dataframe())
    pd.testing.assert_frame_equal(added.compare(), flat.compare())
    halves = study.select(function=[1, 3]) + study.select(function=lambda number: number > 3)
    pd.testing.assert_frame_equal(halves.ranks(), study.ranks())
    assert study.select(weight=0.9, problem="f8 in 3-D", instance=2).results[0] is study[1, 16]
    assert study.select(group="separable").problems == study.problems[:12]


def test_conflicts_and_unknown_choices_are_named(study):
    with pytest.raises(ValueError, match="Both studies hold good on bbob_f001_i01_d02"):
        study + study.select(algorithm="good")
    with pytest.raises(KeyError, match=r"no dimension 5\. The choices are 2, 3"):
        study.select(dimension=[2, 5])
    with pytest.raises(KeyError, match="'dimensoin' does not name"):
        study.select(dimensoin=2)
    with pytest.raises(ValueError, match="by= takes"):
        study.ranks(by="dimensoin")
    impostor = evo.Problem(lambda x: x @ x, FLAT[0].space, name=FLAT[0].name, labels=FLAT[0].labels)
    with pytest.raises(ValueError, match="Both studies have a problem named bbob_f001_i01_d02"):
        study.select(algorithm="good") + swept(only("slow"), impostor, tolerance=None)
    with pytest.raises(ValueError, match="differ in tolerance"):
        study.select(algorithm="good") + swept(only("slow"), tolerance=0.3)


def test_added_studies_compare_at_the_budget_and_tolerance_that_both_had(study):
    good = study.select(algorithm="good", dimension=2)
    short = good + swept(only("slow"), evaluations=200)
    expected = study.select(algorithm=["good", "slow"], dimension=2).compare(200)
    pd.testing.assert_frame_equal(short.compare(), expected)
    loose = good + swept(only("slow"), tolerance=0.1)
    alike = sum(swept(only(name), tolerance=0.1) for name in ("good", "slow"))
    pd.testing.assert_frame_equal(loose.compare(), alike.compare())
    pd.testing.assert_frame_equal(loose.ert(), alike.ert())


def test_algorithms_may_differ_in_runs_and_instances(study):
    first = study.select(algorithm="good", function=8, dimension=2, instance=1)
    second = study.select(algorithm=HOSTILE, function=8, dimension=2, instance=[2, 3])
    errors = [part.to_dataframe()["error"] for part in (first, second)]
    assert (first + second).compare()["p"][0] == pytest.approx(stats.mannwhitneyu(*errors).pvalue)


def test_a_budget_per_variable_follows_the_dimension(study):
    tests = study.compare(evaluations_per_variable=100)
    assert set(zip(tests["problem"].str[-3:], tests["evaluations"], strict=True)) == {
        ("2-D", 200),
        ("3-D", 300),
    }
    ranks = study.ranks(evaluations_per_variable=100, by="dimension").query("dimension == 3")
    expected = study.select(dimension=3).ranks(300)
    pd.testing.assert_frame_equal(ranks.iloc[:, 1:].reset_index(drop=True), expected)


COCOPP = """
import json, socket, sys, urllib.request

def refuse(*arguments, **keywords):
    raise OSError("this test has no network")

socket.socket.connect = socket.getaddrinfo = urllib.request.urlopen = refuse
import cocopp, numpy as np
np.random.seed(0)
# cocopp keeps its data at exactly these floats, and gives the next target's for a smaller one.
targets = [10 ** (step / 5) for step in range(10, -41, -1)]
read = {}
for data in cocopp.pproc.DataSetList(sys.argv[1]):
    times = np.array(data.detEvals(targets))
    # As cocopp.compall.pprldmany draws them for its plots.
    restarted = [
        cocopp.toolsstats.drawSP(row[hit], data.maxevals[~hit], [50], 600)[1]
        if hit.any() else [np.inf] * 600
        for row, hit in zip(times, np.isfinite(times))
    ]
    columns = data.detERT(targets), times / data.dim, np.array(restarted) / data.dim
    read[f"f{data.funcId} in {data.dim}-D"] = [np.ravel(column).tolist() for column in columns]
print(json.dumps(read))
"""


def test_ert_and_ecdfs_equal_cocopps(study, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    good = study.select(algorithm="good")
    command = [sys.executable, "-c", COCOPP, *good.export_coco(tmp_path / "coco")]
    read = json.loads(subprocess.check_output(command, text=True, cwd=tmp_path).splitlines()[-1])
    erts = good.ert(np.logspace(2, -8, 51))
    assert ((erts["successes"] > 0) & (erts["successes"] < erts["runs"])).sum() > 100
    for family, rows in erts.groupby("problem"):
        np.testing.assert_allclose(rows["ert"], read[family][0], rtol=1e-12)
    panels = {(2, "separable"): [1, 3], (3, "separable"): [1, 3], (3, "all"): [1, 3, 8]}
    for restarts, tolerance in ((False, 1e-12), (True, 0.01)):
        table = good.ecdf(by=["dimension", "group"], per_variable=True, restarts=restarts)
        for (dimension, group), functions in panels.items():
            curve = table["good"].xs(dimension).xs(group)
            times = np.sort([read[f"f{f} in {dimension}-D"][1 + restarts] for f in functions], None)
            expected = times.searchsorted(curve.index, "right") / len(times)
            np.testing.assert_allclose(curve, expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize("runs", [15, 1200])
def test_the_mean_of_simulated_restarts_is_the_ert(runs):
    generator = np.random.default_rng(0)
    evaluations = generator.integers(500, 1500, runs)
    hits = np.where(np.arange(runs) % 5 == 0, evaluations / 3, np.nan)
    times, weights = ecdf.simulated_restarts(np.tile(hits, (200, 1)).T, evaluations, generator)
    mean = (times @ weights / 200 + np.nansum(hits)) / runs
    ert = np.where(np.isnan(hits), evaluations, hits).sum() / np.isfinite(hits).sum()
    assert mean == pytest.approx(ert, rel=0.02)


def test_scaling_joins_a_functions_dimensions(study):
    erts = study.summary(0.1).query("algorithm == 'good'").set_index("problem")["ert"]
    row = study.scaling(0.1).set_index(["function", "algorithm"]).loc["f3", "good"]
    low, high = erts["f3 in 2-D"], erts["f3 in 3-D"]
    assert row.tolist() == pytest.approx([low, high, np.log(high / low) / np.log(1.5)])
    line = study.plot_scaling(0.1).axes[1].lines[0]
    np.testing.assert_allclose(line.get_xydata(), [[2, low / 2], [3, high / 3]])


@pytest.mark.parametrize("evaluations", [10, 100])
def test_friedmans_test_equals_scipys(study, evaluations):
    """In the first generation all algorithms are equal, but for the one shifted to other runs."""
    if evaluations == 10:
        study = study.select(algorithm=["good", "slow"]) + study.select(
            algorithm=HOSTILE, instance=1
        )
    errors = {}
    for result in study.results:
        column = result.snapshots.evaluations.tolist().index(evaluations)
        family = re.sub("_i..", "", result.problem)
        errors.setdefault(result.algorithm, {}).setdefault(family, [])
        errors[result.algorithm][family] += result.snapshots.errors[:, column].tolist()
    medians = [[np.median(runs) for runs in families.values()] for families in errors.values()]
    assert (medians[0] == medians[1]) == (evaluations == 10)
    test = study.friedman(evaluations)
    assert (test.statistic, test.p) == pytest.approx(stats.friedmanchisquare(*medians))
    with pytest.raises(ValueError, match="two problems"):
        study.select(problem="f1 in 2-D").friedman()


def test_nemenyis_test_on_demsars_example():
    """Demšar (2006), section 3.2.2: four classifiers on 14 data sets."""
    ranks = pd.DataFrame([{"C4.5": 3.143, "m": 2.0, "cf": 2.893, "m+cf": 1.964}] * 14)
    strict, lenient = (Friedman(9.28, 0.026, alpha, ranks) for alpha in (0.05, 0.1))
    assert strict.critical_difference == pytest.approx(1.25, abs=0.005)
    assert lenient.critical_difference == pytest.approx(1.12, abs=0.005)
    assert strict.pairs["better"].isna().all()
    decided = lenient.pairs.dropna()[["better", "second"]].to_numpy().tolist()
    assert decided == [["m+cf", "C4.5"], ["m", "C4.5"]]
    lines = study_plots.critical_difference(lenient).lines
    bars = [list(line.get_xdata()) for line in lines if line.get_linewidth() > 2]
    np.testing.assert_allclose(bars, [[1.964, 2.893], [2.893, 3.143]])


def test_winners_have_the_best_rank_in_each_dimension(study):
    winners = study.winners().set_index(["dimension", "group"])
    for dimension in (2, 3):
        best = study.select(dimension=dimension).ranks().iloc[0]
        row = winners.loc[dimension, "all"]
        assert [row["best"], row["mean_rank"]] == [best["algorithm"], best["mean_rank"]]
        assert row["problems"] == 3
        assert HOSTILE not in row["tied_with"]


@pytest.mark.slow
def test_algorithms_that_differ_only_in_their_random_numbers_are_tied():
    twins = [
        sum(swept({f"{n}": ALGORITHMS["good"]}, seed=5 * s + n, evaluations=50) for n in range(5))
        for s in range(40)
    ]
    ties = pd.concat([twin.winners() for twin in twins])["tied_with"].map(len)
    assert (ties < 4).sum() <= stats.binom.isf(0.01, len(ties), 0.05)


def test_tables_mark_the_best_and_the_significantly_worse(study):
    tests = study.compare(100).set_index("problem")
    for label, row in study.score_table(100).entries.set_axis(list(SETTINGS), axis=1).iterrows():
        (best,) = (name for name, entry in row.items() if entry.is_best)
        medians = row.map(lambda entry: float(entry.text.split()[0]))
        assert medians.idxmin() == best
        pairs = tests.loc[label.removesuffix(" at 100")].query("p < 0.05 / 3")
        worse = {*pairs["second"][pairs["first"] == best], *pairs["first"][pairs["second"] == best]}
        assert {name for name, entry in row.items() if entry.is_worse} == worse
    table = study.ert_table(0.1)
    entries = table.entries["0.1"]
    assert [entry.is_best for entry in entries] == (study.ert(0.1)["ratio"] == 1).tolist()
    assert entries["f1 in 3-D", HOSTILE].is_worse
    assert table.to_latex().count(r"\textbf") == table.to_html().count("<b>") == 6
    assert list(study.score_table(top=1).entries) == [study.ranks()["algorithm"][0]]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles_whatever_the_names(study, tmp_path):
    characters = "".join(map(chr, [*range(0x250), *range(0x391, 0x3CA), 0x2028, 0x65E5, 0x1F642]))
    names = pd.DataFrame({r"\input{missing}": re.findall("(?s).{1,8}", characters)})
    long = study.ert_table(np.logspace(2, -8, 11))
    long = dataclasses.replace(long, entries=pd.concat([long.entries] * 3))
    parts = map(study.to_latex, (names, long, study.score_table(), study.winners()))
    preamble = r"\documentclass{article}\usepackage{booktabs,longtable}\begin{document}"
    source = "\n\n".join([preamble, *parts, r"\end{document}"])
    assert source.isascii()
    assert source.count(r"\begin{longtable}") == 2
    (tmp_path / "paper.tex").write_text(source)
    command = ["pdflatex", "-draftmode", "-interaction=nonstopmode", "-halt-on-error", "paper.tex"]
    compiled = subprocess.run(command, cwd=tmp_path, capture_output=True, check=False)
    assert compiled.returncode == 0, compiled.stdout[-600:]


def test_the_report_leads_with_winners_and_keeps_names_as_text(study, tmp_path):
    study.select(function=8).to_html(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    headings = re.findall("<h2.*?>(.*?)</h2>", page)
    assert headings[:4] == [
        "Who wins where",
        "Dimension 2",
        "Dimension 3",
        "Scaling with dimension",
    ]
    flat = page.split("Dimension 2")[1].split("Dimension 3")[0]
    assert "f8 in 2-D" in flat
    assert "in 3-D" not in flat
    assert "<script" not in page
    images = re.findall('src="data:image/svg.xml;base64,(.*?)"', page)
    assert len(images) == page.count("src=")
    # As mathematics the name would have failed to draw, and its control character breaks XML.
    assert all(ElementTree.fromstring(base64.b64decode(i)).tag.endswith("svg") for i in images)
    study.to_csv(tmp_path / "scores.csv", study.ert_table())
    assert pd.read_csv(tmp_path / "scores.csv")["algorithm"][2] == "'" + HOSTILE


def test_imported_runs_compare_at_a_budget_only_if_their_logs_allow_it():
    rows = [
        (name, "f", run, evaluations, error + run / 100)
        for run in range(5)
        for name, points in {
            "brief": [(1, 9), (100, 2)],
            "long": [(1, 9), (100, 3), (110, 1)],
        }.items()
        for evaluations, error in points
    ]
    table = pd.DataFrame(rows, columns=["algorithm", "problem", "run", "evaluations", "error"])
    logged = evo.Study.from_dataframe(table).compare().iloc[0]
    assert (logged["better"], logged["evaluations"]) == ("brief", 100)
    assert evo.Study.from_dataframe(table).compare(110)["better"][0] == "long"
    final = evo.Study.from_dataframe(table.drop_duplicates(["algorithm", "run"], keep="last"))
    assert final.compare()["better"][0] == "long"
    with pytest.raises(ValueError, match="only at their end"):
        final.compare(100)


def test_fronts_and_archives_compare_by_their_indicators_over_time():
    def superiority(first, second):
        return stats.mannwhitneyu(first, second).statistic / len(first) / len(second)

    sigmas = evo.grid(evo.mutation.Gaussian, sigma=[0.03, 0.1])
    for algorithms, problem, signs in (
        (
            evo.grid(evo.NSGA2, population_size=8, mutation=sigmas),
            evo.problems.zdt(1, 3),
            {"hypervolume": 1, "igd_plus": -1},
        ),
        (
            evo.grid(evo.MAPElites, grid=8, population_size=8, mutation=sigmas),
            evo.problems.arm(3),
            {"qd_score": 1, "coverage": 1},
        ),
    ):
        study = evo.sweep(algorithms, problem, generations=17, runs=9)
        assert set(study.summary()["measure"]) == {next(iter(signs))}
        budget = int(study[0, 0].history.evaluations[0, 8])
        for measure, sign in signs.items():
            scores = [sign * result.history[measure][:, 8] for result in study.results]
            row = study.compare(budget, measure=measure).iloc[0]
            assert row["superiority"] == pytest.approx(superiority(*scores))


def test_final_values_join_a_sweep_only_with_its_tolerance(study):
    ours = study.select(algorithm="good", problem=FLAT[0].name)
    row = {"algorithm": "theirs", "problem": FLAT[0].name, "dimension": 2, "evaluations": 30}
    table = pd.DataFrame([row | {"error": 1.0}])
    with pytest.raises(ValueError, match="hold only their final values"):
        ours + evo.Study.from_dataframe(table)
    both = ours + evo.Study.from_dataframe(table, tolerance=1e-8)
    assert both.ert_table().entries.map(str, "ignore").iloc[1].dropna().to_dict() == {
        "1e-08": "∞ (0/1)"
    }
