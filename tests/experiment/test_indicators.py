"""Indicators over time, the unbounded archive and attainment surfaces."""

import copy

import jax.numpy as jnp
import matplotlib.pyplot as plt
import moocore
import numpy as np
import pytest
from pymoo.indicators.hv import HV
from pymoo.indicators.igd_plus import IGDPlus

import evojax_core as evo
from evojax_core.analysis import attainment
from evojax_core.analysis.fronts import quick_hypervolume
from evojax_core.engine import fronts

SIGN = np.array([1, -1])
REFERENCE = np.array([12.0, -8.0])
FRONT = np.array([[10.0, 10.0], [10.5, 10.5]])
NSGA2 = evo.NSGA2(population_size=8)
RECORD = {
    "values": lambda state: state.population.value,
    "violations": lambda state: state.population.violation,
}


def goals(x):
    return evo.Score([x[0] + x[2], x[0] ** 0.5 - 9 * x[1]], [x[1] + x[2] - 0.4], aux=2 * x)


def problem(function=goals, **settings):
    """Mixed directions, an offset and a constraint that most random solutions violate."""
    settings = {"reference": REFERENCE, "front": FRONT, "offset": 10} | settings
    return evo.Problem(function, evo.Real(0, 1, 3), maximize=[False, True], **settings)


def run(**settings):
    return evo.run(NSGA2, problem(), runs=2, record=RECORD, **settings)


def expected_indicators(history):
    """pymoo's hypervolume and IGD+ of the recorded populations: (2, runs, records)."""
    indicators = HV(ref_point=SIGN * REFERENCE), IGDPlus(SIGN * FRONT)
    scores = np.zeros((2, *history.evaluations.shape))
    for index in np.ndindex(history.evaluations.shape):
        points = SIGN * history["values"][index][history.violations[index] == 0]
        scores[:, *index] = [f(points) for f in indicators] if len(points) else (0, np.inf)
    return scores


def test_indicators_equal_pymoo_at_every_record():
    result = run(generations=40)
    history = result.history
    assert (history.violations[:, 0] > 0).any()
    found = history["hypervolume"], history.igd_plus
    np.testing.assert_allclose(found, expected_indicators(history), rtol=1e-5, atol=1e-6)
    np.testing.assert_array_equal(history.hypervolume[:, -1], result.front.hypervolume())
    np.testing.assert_array_equal(result[1].history.igd_plus, history.igd_plus[1])
    np.testing.assert_array_equal(copy.deepcopy(history).igd_plus, history.igd_plus)
    assert (history.hypervolume_at([13, -8])[:, -1] > history.hypervolume[:, -1]).all()
    with pytest.raises(ValueError, match="2 objectives"):
        history.hypervolume_at([1, 2, 3])


def test_a_long_history_has_the_latest_stored_front_and_survives_a_checkpoint(tmp_path):
    run(generations=50, checkpoint=tmp_path)
    history = run(generations=150, checkpoint=tmp_path).history
    # 65 slots hold every fourth of 150 generations.
    stored = np.append(np.arange(149) // 4 * 4, 149)
    expected = expected_indicators(history)[0][:, stored]
    np.testing.assert_allclose(history.hypervolume, expected, rtol=1e-5)
    np.testing.assert_array_equal(evo.load(tmp_path).history.hypervolume, history.hypervolume)


def test_qd_score_over_time_is_that_of_the_archive_at_that_time():
    def behaviour(x):
        return evo.Score(x.sum(), [x[2] - 0.7], descriptor=x[:2])

    cells = evo.Problem(behaviour, evo.Real(0, 1, 3), offset=5)
    seen = []
    result = evo.run(
        evo.MAPElites(grid=5, baseline=9),
        cells,
        generations=4,
        callback=lambda so_far: seen.append(so_far.archive.values),
    )
    np.testing.assert_allclose(result.history.qd_score, np.nansum(9 - np.array(seen), 1), 1e-6)
    np.testing.assert_allclose(result.history.coverage, np.isfinite(seen).mean(axis=1), 1e-6)


def test_a_study_ranks_by_qd_score_only_from_one_baseline():
    archives = evo.grid(evo.MAPElites, grid=3, baseline=[0.0, -100.0])
    study = evo.sweep(archives, evo.problems.arm(2), generations=2, runs=2)
    assert set(study.summary()["measure"]) == {"error"}
    assert set(study.select(baseline=0.0).summary()["measure"]) == {"qd_score"}


def test_hypervolume_estimate_is_close_to_a_worked_value():
    # The unit vectors dominate all of [0, 2]^7 but the unit cube. The scales multiply to 1.
    scales = np.logspace(-3, 3, 7)
    assert quick_hypervolume(np.eye(7) * scales, 2 * scales) == pytest.approx(2**7 - 1, rel=0.01)
    assert quick_hypervolume(np.eye(7), np.ones(7)) == 0


def test_unbounded_archive_of_a_host_function_is_the_front_of_all_its_calls():
    calls = []

    def logged(x):
        calls.append(x)
        return goals(x)

    start = [[0.0, 0.0, 0.0]]
    result = evo.run(
        NSGA2, problem(logged, host=True), generations=30, initial=start, unbounded_archive=True
    )
    points = np.array([SIGN * (10 + np.array(goals(x).value)) for x in calls])
    points[[x[1] + x[2] > 0.4 for x in calls]] = 100
    expected = np.unique(moocore.filter_dominated(points), axis=0)
    assert len(expected) > 8
    np.testing.assert_allclose(SIGN * result.front.values, expected)
    np.testing.assert_array_equal(result.front.solutions[0], start[0])
    np.testing.assert_array_equal(result.front.aux, 2 * result.front.solutions)
    volumes = [HV(ref_point=SIGN * REFERENCE)(points[:n]) for n in result.history.evaluations]
    np.testing.assert_allclose(result.history.hypervolume, volumes)


class Sampler(evo.Algorithm):
    """Its population is its latest batch, so a record of that shows every evaluation."""

    @property
    def traits(self):
        return evo.Traits(multi_objective=True)

    def init(self, space, seeds, key):
        return ()

    def ask(self, space, state, key):
        return space.sample(key, 20), None

    def tell(self, space, pending, scored, key):
        return ()


def test_unbounded_archive_misses_nothing_however_the_run_is_split(tmp_path, monkeypatch):
    monkeypatch.setattr(fronts, "_LOG_SIZE", 60)

    def sample(generations, runs=3, **settings):
        settings |= {"generations": generations, "runs": runs, "record": RECORD}
        return evo.run(Sampler(), problem(), **settings)

    whole = sample(50, unbounded_archive=True)
    history = whole.history
    for front, values, violations in zip(
        whole.front, history["values"], history.violations, strict=True
    ):
        expected = np.unique(moocore.filter_dominated(SIGN * values[violations == 0]), axis=0)
        np.testing.assert_allclose(SIGN * front.values, expected, rtol=1e-6)

    sample(7, unbounded_archive=True, checkpoint=tmp_path)
    sample(50, runs=1, unbounded_archive=True, checkpoint=tmp_path)
    assert list(evo.load(tmp_path).front.size > 0) == [True] * 3
    others = [
        sample(50, unbounded_archive=True, checkpoint=tmp_path),
        evo.load(tmp_path),
        sample(50, resume=sample(11, unbounded_archive=True)),
    ]
    for other in others:
        np.testing.assert_array_equal(other.front.solutions, whole.front.solutions)
        np.testing.assert_array_equal(other.history.hypervolume, history.hypervolume)
    with pytest.raises(ValueError, match="unbounded_archive"):
        sample(60, resume=whole, unbounded_archive=False)


def test_unbounded_archive_is_refused_under_noise():
    noisy = problem(lambda x, key: jnp.sort(x[:2]), noise="independent")
    with pytest.raises(ValueError, match="lucky draws"):
        evo.run(NSGA2, noisy, generations=2, unbounded_archive=True)


def test_attainment_surfaces_bound_what_that_many_runs_dominate():
    generator = np.random.default_rng(0)
    runs = [moocore.filter_dominated(generator.random((9, 2))) for _ in range(6)]
    runs.insert(2, np.zeros((0, 2)))
    probes = 1.2 * generator.random((2000, 1, 2))
    attained_by = sum((points <= probes).all(axis=2).any(axis=1) for points in runs)
    for count in range(1, 8):
        is_inside = (attainment.surface(runs, count) <= probes).all(axis=2).any(axis=1)
        np.testing.assert_array_equal(is_inside, attained_by >= count)


def test_attainment_plot_of_one_run_passes_through_its_front():
    front = run(generations=40).front[0]
    ax = front.plot_attainment()
    np.testing.assert_array_equal(ax.lines[-1].get_xydata()[1::2], front.values)
    plt.close(ax.figure)


def test_fronts_are_plotted_although_an_algorithm_has_not_run_on_the_problem():
    problems = [problem(goals, name=name) for name in "pq"]
    whole = evo.sweep({"A": NSGA2, "B": NSGA2}, problems, generations=2)
    study = whole.select(algorithm="A", problem="p") + whole.select(algorithm="B")
    for plot in (study.plot_fronts, study.plot_attainment):
        labels = [text.get_text() for text in plot("q").get_legend().get_texts()]
        assert "B" in labels
        assert "A" not in labels
    plt.close("all")
