"""Whole algorithms against published results."""

import numpy as np
import pytest

import evojax_core as evo
from evojax_core import crossover, mutation, problems, selection

pytestmark = pytest.mark.usefixtures("optimised")


@pytest.mark.parametrize(
    ("problem", "mean", "deviation"),
    [
        (problems.onemax(20), 130.065, 62.8),
        (problems.leading_ones(20), 340.007, 136.0),
        (problems.onemax(100), 1069.538, 338.3),
        (problems.leading_ones(100), 8573.395, 1542.4),
    ],
    ids=repr,
)
def test_run_times_of_the_one_plus_one_ea(problem, mean, deviation):
    iterations = evo.run(evo.OnePlusOne(), problem, tolerance=0, runs=2000).hitting_time - 1
    assert iterations.mean() == pytest.approx(mean, abs=4 * deviation / 2000**0.5)
    assert iterations.std() == pytest.approx(deviation, rel=0.08)


def test_a_plus_strategy_of_one_is_the_same_ea():
    algorithm = evo.ES(parents=1, offspring=1, survival="plus", mutation=mutation.BitFlip())
    result = evo.run(algorithm, problems.onemax(20), target=20, runs=2000)
    assert (result.evaluations - 1).mean() == pytest.approx(130.065, abs=4 * 62.8 / 2000**0.5)


@pytest.mark.parametrize(
    ("parents", "offspring", "coefficient"),
    [(1, 10, 1.538753), (3, 10, 1.065390), (5, 20, 1.214478)],
)
def test_progress_coefficients(parents, offspring, coefficient):
    algorithm = evo.ES(
        parents=parents,
        offspring=offspring,
        crossover=crossover.GlobalIntermediate(),
        mutation=mutation.Gaussian(1),
    )
    mean = evo.run(
        algorithm, evo.Problem(lambda x: x[0], evo.Real(shape=2)), generations=401, runs=500
    ).history.mean
    assert (mean[:, 0] - mean[:, -1]).mean() / 400 == pytest.approx(coefficient, abs=0.006)


def test_progress_rate_on_the_sphere():
    """The normalised rate is c σ - σ² / 2μ (Beyer), here for (3/3, 10) at σ = 2."""
    size = 400
    algorithm = evo.ES(
        parents=3,
        offspring=10,
        crossover=crossover.GlobalIntermediate(),
        mutation=mutation.Gaussian(2 / size),
    )
    starts = np.tile(np.eye(size)[0], (10, 1))
    result = evo.run(algorithm, problems.sphere(size), generations=2, runs=4000, initial=starts)
    radius = np.linalg.norm(result.population.solutions.mean(axis=1), axis=1)
    assert size * (1 - radius.mean()) == pytest.approx(2 * 1.065390 - 4 / 6, abs=0.07)


def test_the_one_fifth_rule_converges_linearly():
    history = evo.run(evo.OnePlusOne(), problems.sphere(10), generations=501, runs=100).history
    # A step size that keeps shrinking means a success rate a little under a fifth.
    assert (np.diff(history.best) < 0)[:, 100:].mean() == pytest.approx(0.16, abs=0.04)
    assert np.median(history.best[:, -1]) < 1e-4


@pytest.mark.parametrize(
    ("rule", "per_variable", "survival", "recombination"),
    [
        ("lognormal", False, "comma", None),
        ("additive", False, "plus", crossover.Intermediate()),
        ("lognormal", True, "plus", crossover.GlobalDiscrete()),
    ],
)
@pytest.mark.slow
def test_self_adaptation_follows_the_distance_down(rule, per_variable, survival, recombination):
    adaptive = mutation.SelfAdaptive(rule=rule, per_variable=per_variable)
    algorithm = evo.ES(offspring=60, survival=survival, crossover=recombination, mutation=adaptive)
    result = evo.run(algorithm, problems.sphere(5), generations=200, runs=40)
    assert np.median(result.best.value) < 1e-9
    assert np.median(result.history.step_size[:, -1]) < 1e-4


@pytest.mark.parametrize("elites", [0, 1])
def test_roulette_loses_its_pressure_with_an_offset(elites):
    algorithm = evo.GA(
        population_size=20,
        selection=selection.Roulette(),
        crossover=crossover.OnePoint(0.8),
        mutation=mutation.Point(child_rate=0.1),
        elites=elites,
    )
    metrics = {"top": lambda solutions, values: values.max()}
    for offset, expected in [(0.0, 8.23), (1.0, 8.03), (100.0, 6.13)]:
        problem = evo.Problem(
            lambda bits, c: c + bits.sum().astype(float),
            evo.Bits(10),
            maximize=True,
            args=(offset,),
        )
        result = evo.run(algorithm, problem, generations=10, runs=4000, metrics=metrics)
        falls = (np.diff(result.history["top"]) < 0).any(axis=1).mean()
        if elites:
            assert falls == 0
        else:
            assert falls > 0.5
            assert 1 + result.population.solutions.sum(axis=2).mean() == pytest.approx(
                expected, abs=0.07
            )


def test_annealing_at_one_temperature_samples_boltzmann():
    algorithm = evo.SimulatedAnnealing(temperature=2, cooling=1, mutation=mutation.UniformStep(2))
    result = evo.run(
        algorithm, evo.Problem(lambda x: x * x, evo.Real()), generations=300, runs=8000
    )
    assert result.population.solutions.var() == pytest.approx(2 / 2, abs=0.06)


def test_schedules():
    assert evo.schedules.Logarithmic(5).at(0, 0) == 5
    assert evo.schedules.Logarithmic(5).at(8103, 0) == pytest.approx(0.5, rel=1e-4)
    assert evo.schedules.Geometric(8, 1, horizon=3).at(1, 0) == pytest.approx(4)
    algorithm = evo.GA(elites=0, mutation=mutation.Gaussian(evo.schedules.Linear(2, 0.2)))
    for budget in ({"generations": 50}, {"evaluations": 5000}):
        history = evo.run(algorithm, problems.sphere(2), **budget).history
        np.testing.assert_allclose(
            history.step_size, 2 * (1 - 0.9 * history.generations / 50), rtol=1e-5
        )


MEMBERS = np.array(
    [[s == "1" for s in text] for text in ["00000110", "11101110", "00100000", "00110100"]]
)


def _textbook_ga(size, crossover_rate, mutation_rate):
    return evo.GA(
        population_size=size,
        selection=selection.Roulette(),
        crossover=crossover.OnePoint(crossover_rate),
        mutation=mutation.BitFlip(mutation_rate),
        elites=0,
    )


def test_schema_measures():
    schema = evo.Schema("**1*1***")
    assert (schema.order, schema.diameter, schema.count(MEMBERS)) == (2, 3, 1)
    assert evo.Schema("001*****").fitness(MEMBERS, MEMBERS.sum(axis=1)) == 2
    assert evo.Schema("11**", problems.parabola().space).count([12, 4, 1, 14, 7, 9]) == 2


@pytest.mark.parametrize(
    ("pattern", "bound", "expectation"), [("11******", 13 / 7, 13 / 7), ("1*****1*", 8 / 7, 10 / 7)]
)
def test_the_worked_schema_bounds(pattern, bound, expectation):
    schema = evo.Schema(pattern)
    assert schema.bound(MEMBERS, MEMBERS.sum(axis=1), 1, 0) == pytest.approx(bound)
    result = evo.run(
        _textbook_ga(4, 1, 0),
        problems.onemax(8),
        generations=2,
        runs=20_000,
        initial=MEMBERS,
        history=1,
    )
    assert schema.count(result.population.solutions).mean() == pytest.approx(expectation, abs=0.03)


def test_the_schema_bound_holds_through_a_run():
    metrics = evo.Schema("1*1*******").metrics(0.7, 0.02)
    history = evo.run(
        _textbook_ga(30, 0.7, 0.02), problems.onemax(10), generations=12, runs=2000, metrics=metrics
    ).history
    count = history["1*1******* count"][:, 1:].mean(axis=0)
    bound = history["1*1******* bound"][:, :-1].mean(axis=0)
    assert (bound < count).all()
    assert (bound > 0.85 * count).all()
