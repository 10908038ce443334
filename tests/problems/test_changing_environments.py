"""Problems that change during a run, and how algorithms track them."""

import numpy as np
import pytest

import evojax_core as evo
from evojax_core import problems

pytestmark = pytest.mark.usefixtures("optimised")

SPHERE = problems.sphere(4)


@pytest.mark.parametrize("name", ["GA", "DE", "PSO", "ES", "EP", "CEM", "PGPE", "SNES"])
@pytest.mark.slow
def test_a_converged_population_recovers_after_a_shift(name):
    problem = problems.shifting(SPHERE, period=500)
    result = evo.run(getattr(evo, name)(), problem, generations=1000, runs=5, history=1001)
    before, at, after = result.history.best[:, [499, 500, 999]].T
    assert before.max() < 1e-6 < 0.1 < at.min()
    assert after.max() < 1e-6
    assert problem.evaluate(result.best.solution[0], generation=1000) == pytest.approx(
        after[0], abs=1e-9
    )


def test_hypermutation_spares_elites_and_initial_solutions():
    algorithm = evo.GA(population_size=40, elites=30, mutation=evo.mutation.SelfAdaptive())
    seeds = np.zeros((30, *SPHERE.space.shape))
    result = evo.run(algorithm, problems.shifting(SPHERE), generations=5, runs=4, initial=seeds)
    assert (result.population.solutions[:, 10:] == 0).all()


def test_landscapes_move_as_stated():
    x = np.zeros(4)
    ones = np.ones(200, bool)
    drifting = problems.drifting(SPHERE, speed=0.001)
    first, second = (drifting.evaluate(x, generation=g) for g in (1, 2))
    assert first == 0 < second <= 4 * (0.001 * 10.24) ** 2
    shifting = problems.shifting(problems.onemax(200), period=10, severity=0.3)
    values = [shifting.evaluate(ones, generation=g) for g in (1, 10, 11, 20, 21)]
    assert values[0] == values[1] == 200 > 160 > values[2] == values[3] > 120

    peaks = problems.moving_peaks(2, peaks=3, period=10)
    centres, heights, _, _ = peaks.args
    assert np.median(np.linalg.norm(np.diff(centres, axis=0), axis=-1)) == pytest.approx(1, 1e-4)
    assert 30 <= heights.min() < heights.max() <= 70
    assert peaks.evaluate(centres[4, heights[4].argmax()], generation=41) == heights[4].max()


def test_a_dynamic_problem_keeps_its_base_problems_options():
    def slope(x, key):
        return x.sum()

    options = {"noise": "shared", "reevaluate": False, "held_out": 7, "labels": {"site": "north"}}
    static = evo.Problem(slope, evo.Real(0, 1, shape=8), optimum=0, **options)
    for moving in (problems.drifting(static, speed=0.1), problems.shifting(static, period=1)):
        assert (moving.reevaluate, moving.held_out_draws) == (False, 7)
        assert moving.labels == {"site": "north"}
        # Outside its box, this function falls below its optimum.
        assert min(moving.evaluate(np.zeros(8), generation=g) for g in range(1, 15)) == 0
    fronts = problems.zdt(1)
    np.testing.assert_array_equal(problems.drifting(fronts).front, fronts.front)


def test_a_dynamic_problem_keeps_its_batches():
    def distance(x, centre):
        return ((x - centre) ** 2).sum()

    static = evo.Problem(distance, SPHERE.space, batches=[np.ones(4), np.zeros(4)])
    moving = problems.drifting(static, speed=0)
    assert moving.batches is static.batches
    assert moving.evaluate(np.zeros(4)) == 4
