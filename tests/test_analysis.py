"""Statistics against worked values and SciPy, and exports through their real readers."""

import json
import subprocess
import sys
import warnings

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import evojax_core as evo
from evojax_core import problems
from evojax_core.analysis import comparison, runtimes

AWKWARD = "=1+1 <script>$\\input{x}$ & 50%"


@pytest.fixture(scope="module")
def study():
    algorithms = {
        "DE": evo.grid(evo.DE, population_size=12, weight=[0.6, 0.9], crossover_rate=[0.2, 0.9]),
        AWKWARD: evo.RandomSearch(population_size=12),
    }
    tasks = evo.grid(problems.bbob, function=[1, 3], dimension=2, instance=[1, 2, 3])
    yield evo.sweep(algorithms, tasks, evaluations=1200, tolerance=1e-8, runs=5, history=101)
    plt.close("all")


def test_ert_of_a_worked_example():
    hits, spent = np.array([100, np.nan, 300, np.nan]), np.array([110, 1000, 310, 500])
    assert runtimes.expected_running_time(hits, spent) == (100 + 1000 + 300 + 500) / 2
    assert runtimes.expected_running_time(hits[1::2], spent[1::2]) == np.inf
    assert runtimes.ert_interval(hits, spent, 0.95)[1] == np.inf


def test_the_bootstrap_interval_covers_the_true_ert():
    times = np.random.default_rng(0).geometric(1 / 200, (200, 100)).astype(float)
    intervals = np.array(
        [
            runtimes.ert_interval(np.where(t <= 300, t, np.nan), np.full(100, 300), 0.9)
            for t in times
        ]
    )
    assert ((intervals[:, 0] < 200) & (intervals[:, 1] > 200)).mean() == pytest.approx(
        0.9, abs=0.06
    )


def test_holm_on_a_worked_example():
    np.testing.assert_allclose(
        comparison.holm(np.array([0.01, 0.04, 0.03, 0.005])), [0.03, 0.06, 0.06, 0.02]
    )


def test_the_summary_agrees_with_the_table(study):
    runs = study.to_dataframe().query("function == 3 and weight == 0.6 and crossover_rate == 0.2")
    row = (
        study.summary()
        .set_index(["problem", "algorithm"])
        .loc["f3 in 2-D", runs["algorithm"].iloc[0]]
    )
    solved = runs["stop_reason"] == "target"
    assert 0 < solved.sum() < 15
    assert (row["runs"], row["success_rate"]) == (15, solved.mean())
    assert row["median"] == runs["error"].median()
    assert row["ert"] == runs["hitting_time"].fillna(runs["evaluations"]).sum() / solved.sum()
    assert row["ert_low"] < row["ert"] < row["ert_high"]
    assert (study.summary(1e-2)["ert"] <= study.summary()["ert"]).all()
    with pytest.raises(ValueError, match="the nearest is"):
        study.summary(0.5)


def test_the_ecdf_ends_at_the_share_of_targets_reached(study):
    errors = study.to_dataframe().query("algorithm == @AWKWARD")["error"].to_numpy()
    shares = study.ecdf()[AWKWARD]
    assert shares.is_monotonic_increasing
    assert shares.iloc[-1] == pytest.approx((errors[:, None] <= np.logspace(2, -8, 51)).mean())


def test_comparisons_are_scipys_tests_with_holms_correction(study):
    tests = study.compare(evaluations=120)
    first, second = (
        np.concatenate([study[a, p].history.error[:, 9] for p in (0, 1, 2)]) for a in (0, 4)
    )
    row = tests.query("problem == 'f1 in 2-D' and second == @AWKWARD").iloc[0]
    assert row["p"] == pytest.approx(stats.mannwhitneyu(first, second).pvalue)
    assert row["superiority"] == pytest.approx(
        np.mean((first[:, None] < second) + (first[:, None] == second) / 2)
    )
    assert len(tests) == 2 * 10
    assert tests["p_holm"].min() == pytest.approx(20 * tests["p"].min())
    ranks = study.ranks()
    assert ranks["mean_rank"].mean() == pytest.approx(3)
    assert ranks.iloc[-1][["algorithm", "wins", "losses"]].tolist() == [AWKWARD, 0, 8]
    assert study.compare(overall=True)["better"].isna().all(), "two problems prove nothing"


def test_plots_show_the_data(study):
    assert [len(ax.lines) for ax in study.plot_convergence().axes] == [5, 5]
    np.testing.assert_array_equal(study.plot_ecdf().lines[0].get_ydata(), study.ecdf().iloc[:, 0])
    ax = study.plot_heatmap("weight", "crossover_rate", problem="f3 in 2-D")
    medians = (
        study.to_dataframe()
        .query("function == 3")
        .groupby(["crossover_rate", "weight"])["error"]
        .median()
    )
    np.testing.assert_allclose(ax.images[0].get_array(), medians.unstack())


def test_names_stay_text_everywhere(study, tmp_path):
    study.to_csv(tmp_path / "runs.csv")
    table = pd.read_csv(tmp_path / "runs.csv")
    assert table["algorithm"].iloc[-1] == "'" + AWKWARD
    np.testing.assert_allclose(table["best_value"], study.to_dataframe()["best_value"], rtol=1e-15)
    latex = study.to_latex()
    assert r"\toprule" in latex
    assert r"\textless{}script\textgreater{}\$\textbackslash input\{x\}\$ \& 50\%" in latex
    study.to_html(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "<script" not in page
    assert "&lt;script&gt;" in page
    assert page.count('src="data:image/svg') == page.count("src=") == 3


def test_a_study_without_optima_is_ranked_in_its_own_direction():
    problem = evo.Problem(lambda bits: bits.sum(), evo.Bits(60), maximize=True)
    study = evo.sweep([evo.RandomSearch(), evo.GA()], problem, generations=30, runs=8)
    assert study.ranks()[["algorithm", "wins"]].to_numpy().tolist() == [
        ["GA", 1],
        ["RandomSearch", 0],
    ]
    assert study.summary()["median"].iloc[1] == np.median(study["GA", 0].best.value)
    with pytest.raises(ValueError, match="optimum"):
        study.ecdf()


READ_WITH_COCOPP = """
import json, socket, sys, urllib.request

def refuse(*arguments, **keywords):
    raise OSError("this test has no network")

socket.socket.connect = socket.getaddrinfo = urllib.request.urlopen = refuse
import cocopp
sets = cocopp.pproc.DataSetList(sys.argv[1])
read = {s.funcId: [s.dim, s.instancenumbers, list(s.detERT([1, 1e-3, 1e-8]))] for s in sets}
print(json.dumps(read))
"""


def test_cocopp_reads_the_same_running_times(study, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    folder = study.export_coco(tmp_path / "coco")[0]
    printed = subprocess.check_output(
        [sys.executable, "-c", READ_WITH_COCOPP, folder], text=True, cwd=tmp_path
    )
    read = json.loads(printed.splitlines()[-1])
    for function in (1, 3):
        dimension, instances, erts = read[str(function)]
        assert (dimension, sorted(instances)) == (2, [1] * 5 + [2] * 5 + [3] * 5)
        ours = [
            study.summary(error).query(f"problem == 'f{function} in 2-D'")["ert"].iloc[0]
            for error in (1, 1e-3, 1e-8)
        ]
        assert erts == pytest.approx(ours)
    with pytest.raises(FileExistsError):
        study.export_coco(tmp_path / "coco")


def test_iohinspector_reads_every_run(study, tmp_path):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        import iohinspector

        manager = iohinspector.DataManager()
        manager.add_folder(str(study.export_ioh(tmp_path)[0]))
        lines = pd.DataFrame(
            manager.load(monotonic=False, include_meta_data=True).to_dict(as_series=False)
        )
    runs = lines.groupby(["function_id", "run_id"]).agg({"raw_y": "min", "evaluations": "max"})
    ours = study.to_dataframe().iloc[:30]
    np.testing.assert_allclose(runs["raw_y"], ours["error"])
    np.testing.assert_array_equal(runs["evaluations"], ours["evaluations"])
