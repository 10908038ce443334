"""Statistics against worked values and SciPy, and exports through their real readers."""

import dataclasses
import json
import subprocess
import sys
import warnings

import cocoex
import jax
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import evojax_core as evo
from evojax_core import problems
from evojax_core.analysis import runtimes

AWKWARD = "=1+1 <script>$\\input{x}$ & 50%"
SMALL = evo.Real(-2, 2, shape=3)


@pytest.fixture(scope="module")
def study():
    algorithms = {
        "DE": evo.grid(evo.DE, population_size=12, weight=[0.6, 0.9], crossover_rate=[0.2, 0.9]),
        AWKWARD: evo.RandomSearch(population_size=12),
    }
    problem_list = evo.grid(problems.bbob, function=[1, 3], dimension=2, instance=[1, 2, 3])
    yield evo.sweep(algorithms, problem_list, evaluations=1200, tolerance=1e-8, runs=5, history=101)
    plt.close("all")


def test_ert_of_a_worked_example():
    hits = np.array([100, np.nan, 300, np.nan])
    spent = np.array([110, 1000, 310, 500])
    assert runtimes.expected_running_time(hits, spent) == (100 + 1000 + 300 + 500) / 2
    assert runtimes.expected_running_time(hits[1::2], spent[1::2]) == np.inf


def test_tests_across_problems_do_not_depend_on_the_order_of_algorithms():
    def landscape(shift):
        name = f"shifted by {shift}"
        return evo.Problem(lambda x, s: abs(x - s).sum(), SMALL, args=(shift,), name=name)

    problem_list = evo.grid(landscape, shift=np.linspace(-1, 1, 12).tolist())
    algorithms = evo.grid(evo.DE, population_size=12, weight=[0.5, 0.9])
    studies = [
        evo.sweep(a, problem_list, generations=8, runs=3) for a in (algorithms, algorithms[::-1])
    ]
    wins = (studies[0].compare()["superiority"] * 9).round()
    expected = stats.wilcoxon(wins - 4.5).pvalue
    assert [study.compare(overall=True)["p"][0] for study in studies] == [expected, expected]


def test_the_overall_winner_is_the_one_that_wilcoxons_test_favours():
    runs = np.arange(10.0)
    slightly_worse = runs + 0.5 * (runs < 2)
    rivals = [slightly_worse] * 20 + [runs - 100] * 2
    rows = [
        {"algorithm": name, "problem": f"p{problem}", "run": run, "best_value": value}
        for problem, rival in enumerate(rivals)
        for name, values in (("steady", runs), ("erratic", rival))
        for run, value in enumerate(values)
    ]
    study = evo.Study.from_dataframe(pd.DataFrame(rows).assign(evaluations=9), maximize=False)
    (test,) = study.compare(overall=True).itertuples()
    assert (test.first, test.better) == ("steady", "steady")
    assert test.superiority < 0.5


def test_the_summary_agrees_with_the_table(study):
    runs = study.to_dataframe().query("function == 3 and weight == 0.9 and crossover_rate == 0.9")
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
    both = study.summary([0.1, 0.001])
    for error, rows in both.groupby("error"):
        alone = study.summary(error)
        pd.testing.assert_frame_equal(rows.drop(columns="error").reset_index(drop=True), alone)
    assert both["error"].tolist()[:2] == [0.1, 0.001]
    with pytest.raises(ValueError, match="the nearest is"):
        study.summary(0.5)


def test_the_ecdf_ends_at_the_fraction_of_targets_reached(study):
    errors = study.to_dataframe().query("algorithm == @AWKWARD")["error"].to_numpy()
    fractions = study.ecdf()[AWKWARD]
    assert fractions.is_monotonic_increasing
    assert fractions.iloc[-1] == pytest.approx((errors[:, None] <= np.logspace(2, -8, 51)).mean())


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


def test_runs_that_met_the_target_rank_by_how_soon(study):
    runs = study.to_dataframe().query("function == 1 and crossover_rate == 0.9")
    fast, slow = (runs.query(f"weight == {weight}") for weight in (0.6, 0.9))
    assert min(group["hitting_time"].count() for group in (fast, slow)) > 7
    keys = [group["hitting_time"].fillna(1e6 + 1e6 * group["error"]) for group in (fast, slow)]
    tests = study.compare().set_index(["problem", "first", "second"]).sort_index()
    row = tests.loc["f1 in 2-D", fast["algorithm"].iloc[0], slow["algorithm"].iloc[0]]
    assert row["p"] == pytest.approx(stats.mannwhitneyu(*keys).pvalue)
    assert row["better"] == fast["algorithm"].iloc[0]
    image = study.plot_heatmap("weight", "crossover_rate", problem="f1 in 2-D").images[0]
    assert image.colorbar.ax.get_ylabel() == "mean rank"
    assert image.get_array()[1, 0] < image.get_array()[1, 1] - 0.5


def test_without_a_target_runs_at_the_optimum_rank_by_how_soon():
    algorithms = {"slow": evo.RandomSearch(population_size=20), "fast": evo.GA(population_size=20)}
    study = evo.sweep(algorithms, problems.onemax(10), generations=600, runs=20)
    assert (study.to_dataframe()["error"] == 0).all()
    times = [study[name, 0].milestones.evaluations[:, -1] for name in algorithms]
    row = study.compare().iloc[0]
    assert (row["better"], row["p"]) == ("fast", pytest.approx(stats.mannwhitneyu(*times).pvalue))


def test_a_fixed_budget_is_the_same_for_every_algorithm():
    """Random search is the same at any population size, once evaluations are counted exactly."""
    algorithms = evo.grid(evo.RandomSearch, population_size=[10, 1000])
    study = evo.sweep(algorithms, problems.sphere(3), generations=100, runs=100, history=3)
    # 794 is the last of 20 steps a decade before 850, and the first algorithm ends at 1,000.
    for asked, used in ((850, 794), (5000, 1000)):
        row = study.compare(asked).iloc[0]
        assert row["evaluations"] == used
        assert row["superiority"] == pytest.approx(0.5, abs=0.12)
    assert study.compare()["superiority"][0] < 0.05


def test_unfinished_runs_are_compared_only_as_far_as_all_have_come(study):
    def changed(result, **fields):
        return dataclasses.replace(result, **{k: np.full(5, v) for k, v in fields.items()})

    # The first algorithm has not begun f1's last instance, and is at 120 evaluations on its first.
    results = list(study.results)
    best = dataclasses.replace(results[0].best, error=results[0].history.error[:, 9])
    results[0] = dataclasses.replace(
        changed(results[0], stop_reason="unfinished", evaluations=120, hitting_time=np.nan),
        best=best,
    )
    results[2] = changed(results[2], stop_reason="unfinished", evaluations=0, generations=0)
    partial = dataclasses.replace(study, results=results)
    first, second = (
        np.concatenate([study[a, p].history.error[:, 9] for p in (0, 1)]) for a in (0, 1)
    )
    row = partial.compare().iloc[0]
    assert row["evaluations"] == 120
    assert row["p"] == pytest.approx(stats.mannwhitneyu(first, second).pvalue)
    row = partial.summary().iloc[0]
    assert (row["runs"], row["unfinished_at"], row["success_rate"]) == (10, 120, 0)
    assert row["median"] == pytest.approx(np.median(first))
    assert partial.ecdf().iloc[:, 0].last_valid_index() <= 120
    assert partial.ranks()["mean_rank"].mean() == pytest.approx(3)


def test_only_problems_that_are_alike_are_pooled():
    def problem_of(size=3, **options):
        space = evo.Real(-2, 2, shape=size)
        return evo.Problem(lambda x: x.sum(), space, labels={"family": "sum"}, **options)

    problem_list = [
        problem_of(),
        problem_of(name="again"),
        problem_of(4),
        problem_of(maximize=True),
        problem_of(optimum=-6),
    ]
    summary = evo.sweep(evo.RandomSearch(), problem_list, generations=1, runs=2).summary()
    assert dict(zip(summary["problem"], summary["runs"], strict=True)) == {
        "sum (3 variables, minimised, value)": 4,
        "sum (4 variables, minimised, value)": 2,
        "sum (3 variables, maximised, value)": 2,
        "sum (3 variables, minimised, error)": 2,
    }


def test_a_lucky_draw_is_not_a_success():
    def noisy(x, key):
        return 1 + (x * x).sum() + 3 * jax.random.normal(key)

    problem = evo.Problem(noisy, SMALL, noise="independent", optimum=0)
    study = evo.sweep(evo.grid(evo.DE, weight=[0.5, 0.9]), problem, generations=40, runs=30)
    assert "success_rate" not in study.summary()
    first, second = (result.history.error[:, 29] for result in study.results)
    budget = study[0, 0].history.evaluations[0, 29]
    assert study.compare(budget)["p"][0] == pytest.approx(stats.mannwhitneyu(first, second).pvalue)
    with pytest.raises(ValueError, match=r"nois[ey]"):
        study.ecdf()


def test_moving_problems_are_kept_apart_from_bbob(tmp_path):
    still = evo.grid(problems.bbob, function=1, dimension=2, instance=[1, 2])
    moving = [
        *evo.grid(problems.drifting, problem=still, speed=[0.001, 0.01]),
        *map(problems.shifting, still),
    ]
    study = evo.sweep(evo.RandomSearch(), [still, moving], generations=3)
    assert dict(study.summary()[["problem", "runs"]].to_numpy().tolist()) == {
        "f1 in 2-D": 2,
        "drifting f1 in 2-D": 2,
        "drifting(speed=0.01) f1 in 2-D": 2,
        "shifting f1 in 2-D": 2,
    }
    (folder,) = study.export_coco(tmp_path / "coco")
    assert [path.read_text().count("|") for path in folder.glob("*.info")] == [2]
    (folder,) = study.export_ioh(tmp_path / "ioh")
    written = [json.loads(path.read_text()) for path in folder.glob("*.json")]
    assert [len(w["scenarios"][0]["runs"]) for w in written if w["suite"] == "BBOB"] == [2]


def test_plots_show_the_data(study):
    assert [len(ax.lines) for ax in study.plot_convergence().axes] == [5, 5]
    np.testing.assert_array_equal(study.plot_ecdf().lines[0].get_ydata(), study.ecdf().iloc[:, 0])
    grid = evo.grid(evo.DE, population_size=12, weight=[0.6, 0.9], crossover_rate=[0.2, 0.9])
    unsolved = evo.sweep(grid, evo.Problem(lambda x: x @ x, SMALL), generations=8, runs=3)
    ax = unsolved.plot_heatmap("weight", "crossover_rate")
    medians = unsolved.to_dataframe().groupby(["crossover_rate", "weight"])["best_value"].median()
    np.testing.assert_allclose(ax.images[0].get_array(), medians.unstack())


def test_names_stay_text_everywhere(study, tmp_path):
    study.to_csv(tmp_path / "runs.csv")
    table = pd.read_csv(tmp_path / "runs.csv")
    assert table["algorithm"].iloc[-1] == "'" + AWKWARD
    np.testing.assert_allclose(table["best_value"], study.to_dataframe()["best_value"], rtol=1e-15)
    latex = study.to_latex()
    assert r"\toprule" in latex
    assert r"\textless{}script\textgreater{}\$\textbackslash{}input\{x\}\$ \& 50\%" in latex
    rows = pd.DataFrame({"name": ["[3] DE", "*DE", "two\n\nlines"]})
    assert study.to_latex(rows).splitlines()[4:7] == [
        r"{[}3{]} DE \\",
        r"{*}DE \\",
        r"two  lines \\",
    ]
    assert r"evaluations & DE(weight=0.6, crossover\_rate=0.2)" in study.to_latex(study.ecdf()[:1])
    assert "f1 in 2-D" in study.to_latex(study.summary().set_index(["problem", "algorithm"]))
    study.to_html(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "<script" not in page
    assert "&lt;script&gt;" in page
    assert page.count('src="data:image/svg') == page.count("src=") == 5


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
        actual = [
            study.summary(error).query(f"problem == 'f{function} in 2-D'")["ert"].iloc[0]
            for error in (1, 1e-3, 1e-8)
        ]
        assert erts == pytest.approx(actual)
    with pytest.raises(FileExistsError):
        study.export_coco(tmp_path / "coco")


def read_with_iohinspector(folder):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        import iohinspector

        manager = iohinspector.DataManager()
        manager.add_folder(str(folder))
        lines = manager.load(monotonic=False, include_meta_data=True)
    return pd.DataFrame(lines.to_dict(as_series=False))


def test_iohinspector_reads_every_run(study, tmp_path):
    lines = read_with_iohinspector(study.export_ioh(tmp_path)[0])
    runs = lines.groupby(["function_id", "run_id"]).agg({"raw_y": "min", "evaluations": "max"})
    actual = study.to_dataframe().iloc[:30]
    np.testing.assert_allclose(runs["raw_y"], actual["error"])
    np.testing.assert_array_equal(runs["evaluations"], actual["evaluations"])


def test_a_run_with_failed_evaluations_is_exported_as_its_own_run(tmp_path):
    def seldom_valid(x):
        return jax.numpy.where(x[0] > 1.9, x[1] ** 2, np.nan)

    problem = evo.Problem(seldom_valid, SMALL, optimum=0)
    study = evo.sweep(evo.RandomSearch(population_size=12), problem, generations=2, runs=12)
    best = study[0, 0].best
    assert 0 < best.found.sum() < 6
    study.to_html(tmp_path / "no median to draw.html")
    least = read_with_iohinspector(study.export_ioh(tmp_path)[0]).groupby("run_id")["raw_y"].min()
    np.testing.assert_allclose(least.where(least < 1e38), best.error)


def test_exports_hold_the_points_of_the_real_loggers(tmp_path, monkeypatch):
    import ioh

    monkeypatch.chdir(tmp_path)
    problem = problems.bbob(12, 10)
    points = {"points": lambda solutions, values: solutions}
    search = evo.RandomSearch(population_size=23)
    study = evo.sweep(search, problem, generations=20, metrics=points)
    # cocoex crashes if either of these is collected before its problem.
    suite = cocoex.Suite("bbob", "instances:1", "function_indices:12 dimensions:10")
    observer = cocoex.Observer("bbob", "result_folder: theirs")
    observed = suite.get_problem(0, observer)
    logged = ioh.get_problem(12, 1, 10)
    logger = ioh.logger.Analyzer(root=str(tmp_path), folder_name="logged")
    logged.attach_logger(logger)
    for point in study[0, 0].history["points"].reshape(-1, 10).astype(float):
        observed(point)
        logged(point)
    observed.free()
    logged.reset()
    logger.close()

    def lines(folder, suffix, column):
        (path,) = folder.rglob(f"*.{suffix}")
        return np.loadtxt(path, skiprows=1, usecols=(0, column))

    (folder,) = study.export_coco("ours")
    by_time = lines(tmp_path / "exdata", "tdat", 2)
    np.testing.assert_allclose(lines(folder, "tdat", 2), by_time, rtol=1e-8)

    def best_by_then(points):
        return [points[points[:, 0] <= spent, 1].min() for spent in by_time[:, 0]]

    for actual, expected in (
        (lines(folder, "dat", 2), lines(tmp_path / "exdata", "tdat", 2)),
        (lines(study.export_ioh("ioh")[0], "dat", 1), lines(tmp_path / "logged", "dat", 1)),
    ):
        np.testing.assert_allclose(best_by_then(actual), best_by_then(expected), rtol=1e-8)
        np.testing.assert_array_equal(actual[[0, -1], 0], expected[[0, -1], 0])
