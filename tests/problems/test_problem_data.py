"""Built-in problems keep every digit of their data, and refuse sizes that memory cannot hold."""

import tracemalloc
from types import SimpleNamespace

import jax
import numpy as np
import pytest

import evojax_core as evo
from evojax_core import problems


@pytest.mark.parametrize(
    ("duration", "dtype"),
    [(1_500_000_000, np.int64), (1_500_000_000, np.int32), (200, np.uint8), (1e9 + 0.5, float)],
)
def test_a_makespan_is_exact(duration, dtype):
    problem = problems.job_shop([[0, 10**9], [10**9, 0]], np.full((2, 2), duration, dtype))
    assert evo.run(evo.RandomSearch(), problem, generations=1).best.value == 2 * duration


def test_a_deadline_is_missed_by_one_second_in_a_billion():
    for deadlines, lateness in (([10**9 + 1, np.inf], 0), ([10**9, np.inf], 1)):
        problem = problems.job_shop([[0], [0]], [[10**9 + 1], [5]], deadlines=deadlines)
        assert problem.violation([0, 1]) == lateness


def test_a_truck_is_overloaded_by_one_gram_in_twenty_tonnes():
    places = np.uint32([[5, 5], [2, 1], [5, 1]])
    for capacity, excess in ((20_000_001, 0), (20_000_000, 1)):
        problem = problems.vehicle_routing(places, [20_000_000, 1], capacity=capacity, trucks=1)
        assert (problem.evaluate([0, 1]), problem.violation([0, 1])) == (5 + 3 + 4, excess)
    assert not problems.vehicle_routing().x64


def test_a_knapsack_with_room_takes_everything():
    weights = np.float32([2**24, 1])
    assert problems.knapsack([1, 1], weights, 1e9).evaluate([1, 1]) == 2
    assert problems.knapsack([2**62] * 3, [1] * 3, 3).evaluate([1, 1, 1]) == 3 * 2.0**62
    assert problems.knapsack([2**40, 1], [1, 1], 2).evaluate([1, 1]) == 2**40 + 1


ROWS = np.ones((10, 2))
TOO_LARGE = {
    "ellipsoid": lambda: problems.ellipsoid(10**9),
    "griewank": lambda: problems.griewank(10**9),
    "trap": lambda: problems.trap(10**10),
    "peaks": lambda: problems.moving_peaks(10**3, peaks=10**3),
    "days": lambda: problems.steelworks(10**9),
    "slots": lambda: problems.timetable(slots=10**9),
    "exams": lambda: problems.timetable(np.ones((1, 10**5), bool)),
    "trucks": lambda: problems.vehicle_routing(trucks=10**7),
    "columns": lambda: problems.feature_selection(np.ones((5, 10**5), bool), np.ones(5)),
    "classes": lambda: problems.feature_selection(ROWS, np.full(10, 1_700_000_000)),
    "layers": lambda: problems.architecture_search(ROWS, ROWS, layers=10**9),
    "widths": lambda: problems.architecture_search(ROWS, ROWS, widths=[10**6]),
    "steps": lambda: problems.architecture_search(ROWS, ROWS, steps=10**9),
    "actions": lambda: problems.rollout(lambda key: (0.0, 0.0), None, 10**9),
    "episodes": lambda: problems.rollout(None, None, 2, episodes=10**9),
}


@pytest.mark.parametrize("name", TOO_LARGE)
def test_an_absurd_size_is_refused_before_anything_is_allocated(name):
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="at most"):
            TOO_LARGE[name]()
        assert tracemalloc.get_traced_memory()[1] < 5e7
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("training", "other"), [(float, int), (int, float)])
def test_held_out_targets_of_the_other_kind_are_refused(training, other):
    targets = np.arange(10) % 2
    data = ROWS, targets.astype(training)
    pair = ROWS, targets.astype(other)
    options = {"apply": lambda weights, x: x @ weights}
    for name in ("held_out", "validation"):
        with pytest.raises(ValueError, match="as integers in both"):
            problems.supervised(np.ones(2), *data, **options, **{name: pair})
    with pytest.raises(ValueError, match="as integers in both"):
        problems.feature_selection(*data, held_out=pair)
    problems.supervised(np.ones(2), *data, **options, held_out=pair, measure=lambda a, b: a @ b)


@pytest.mark.parametrize(("maximize", "expected"), [(False, [[2, 1]]), (True, [[2, 1], [4, 3]])])
def test_a_size_front_is_feasible_and_follows_the_direction(maximize, expected):
    space = evo.Program(1, "+")
    members = [space.read(text) for text in ("x", "x + x", "x + x + x")]
    formulas = jax.tree.map(lambda *rows: np.stack(rows), *members)
    population = SimpleNamespace(
        solutions=formulas, values=np.array([2.0, 4, 6]), violations=np.array([0, 0, 1])
    )
    front = problems.size_front(SimpleNamespace(population=population, maximize=maximize))
    assert front.values.tolist() == expected
