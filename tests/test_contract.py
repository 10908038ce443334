"""What must hold for every algorithm. A new one joins by being exported."""

import inspect
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import evojax_core as evo

KINDS = [
    kind
    for kind in vars(evo).values()
    if inspect.isclass(kind) and issubclass(kind, evo.Algorithm) and not inspect.isabstract(kind)
]
LOW, HIGH = np.array([-1, 0, -3e-9, 0.1]), np.array([1, 1e9, 1e-9, 0.7])
BOX = evo.Real(LOW, HIGH)
BUDGET = 12_000
# Growing populations compile once a size, and have tests of their own.
MAKERS = {
    evo.Restarts: lambda: evo.Restarts(evo.DE(), patience=30),
    evo.CMAES: lambda: evo.CMAES(population_size=8),
    evo.SepCMAES: lambda: evo.SepCMAES(population_size=8),
}


@pytest.fixture(params=KINDS, ids=lambda kind: kind.__name__, scope="module")
def algorithm(request):
    return MAKERS.get(request.param, request.param)()


def goal(algorithm):
    """A value that any working search reaches on `bowl`."""
    return 0.03 if isinstance(algorithm, evo.RandomSearch) else 1e-3


def bowl(x, centre, failing, failure, weight):
    """A sphere on the box scaled to a cube, which fails on a scattered share of its points."""
    unit = (x - np.float32(LOW)) / np.float32(HIGH - LOW)
    scatter = jax.lax.bitcast_convert_type(x, jnp.uint32).sum() * jnp.uint32(2654435761)
    fails = (scatter >> 8).astype(float) < failing * 2.0**24
    return jnp.where(fails, failure, weight * ((unit - centre) ** 2).sum())


def on_bowl(centre=0.3, failing=0.0, failure=np.nan, weight=1.0):
    return evo.Problem(bowl, BOX, args=(centre, failing, failure, weight))


def run(algorithm, problem, **settings):
    """Calls that differ only in numbers share one compilation."""
    settings = {"evaluations": BUDGET, "target": -np.inf, "runs": 8, "history": 41} | settings
    return evo.run(algorithm, problem, **settings)


def inside(points):
    return ((points >= LOW) & (points <= HIGH)).all()


def test_what_is_evaluated_from_identical_starts(algorithm):
    calls = []

    def watched(x):
        value = bowl(x, jnp.array([1.2, 0.3, 0.3, 0.3]), 0.1, -jnp.inf, 1.0)
        jax.debug.callback(lambda *call: calls.append(jax.device_get(call)), x, value)
        return value

    start = np.float32(LOW + 0.8 * (HIGH - LOW))
    result = evo.run(algorithm, evo.Problem(watched, BOX), evaluations=1500, initial=[start] * 230)
    points, values = map(np.array, zip(*calls, strict=True))
    assert (points[:230] == start).all()
    assert np.isfinite(values[0])
    assert 230 <= result.history.evaluations[0] <= result.evaluations <= len(calls)
    assert inside(points)
    assert result.best.value == values[np.isfinite(values)].min() < values[0] / 2
    assert (points[values == result.best.value] == result.best.solution).all(axis=1).any()
    assert 0 < result.failures <= np.isinf(values).sum()


def test_it_converges_on_variables_of_any_scale(algorithm):
    problem = on_bowl()
    result = run(algorithm, problem)
    assert np.median(result.best.value) < goal(algorithm)
    assert problem.evaluate(result.best.solution[0]) == pytest.approx(
        result.best.value[0], abs=1e-7
    )
    assert (np.diff(result.history.best) <= 0).all()
    np.testing.assert_array_equal(result.history.best[:, -1], result.best.value)


def test_an_optimum_in_a_corner_is_approached_from_inside(algorithm):
    result = run(algorithm, on_bowl(centre=1.0))
    assert inside(result.best.solution)
    assert inside(result.population.solutions)
    assert np.median(result.best.value) < 2 * goal(algorithm)


# Algorithms only ever see costs, so a few stand for all.
@pytest.mark.parametrize("method", [evo.GA(selection=evo.selection.Roulette()), evo.DE()], ids=repr)
def test_maximising_is_minimising_the_negative(method):
    down = run(method, on_bowl(), evaluations=1000)
    problem = evo.Problem(bowl, BOX, args=(0.3, 0.0, np.nan, -1.0), maximize=True)
    up = run(method, problem, evaluations=1000, target=np.inf)
    np.testing.assert_array_equal(up.best.solution, down.best.solution)
    np.testing.assert_array_equal(up.best.value, -down.best.value)
    np.testing.assert_array_equal(up.history.mean, -down.history.mean)


@pytest.mark.parametrize("failure", [np.nan, np.inf, -np.inf])
def test_failed_evaluations_rank_last_and_are_counted(algorithm, failure):
    result = run(algorithm, on_bowl(failing=0.1, failure=failure))
    assert 0 <= np.median(result.best.value) < goal(algorithm)
    assert 0.005 < result.failures.sum() / result.evaluations.sum() < 0.2
    for record in ("best", "mean", "diversity"):
        assert np.isfinite(result.history[record][:, 3:]).all()


def test_a_run_that_never_scored_says_so(algorithm):
    result = run(algorithm, on_bowl(failing=1.0), evaluations=1000)
    assert not result.best.found.any()
    assert np.isnan(result.best.value).all()
    assert np.isnan(result.best.solution).all()
    assert (result.stop_reason == "failed").all()
    np.testing.assert_array_equal(result.failures, result.evaluations)


def test_a_budget_is_used_and_never_exceeded(algorithm):
    result = run(algorithm, on_bowl(), evaluations=1030)
    largest_generation = np.diff(result.history.evaluations, prepend=0).max()
    assert (result.evaluations <= 1030).all()
    assert (result.evaluations > 1030 - largest_generation).all()


def test_a_target_first_met_in_the_last_generation_counts(algorithm):
    free = run(algorithm, on_bowl(), evaluations=1000)
    target = free.best.value[0]
    first = run(algorithm, on_bowl(), evaluations=1000, target=target)
    assert (first.stop_reason[0], first.best.value[0]) == ("target", target)
    assert 0 < first.hitting_time[0] <= first.evaluations[0]
    # Runs that went on are untouched by those that stopped.
    went_on = first.stop_reason != "target"
    np.testing.assert_array_equal(first.best.solution[went_on], free.best.solution[went_on])


def test_seeds_give_the_same_bits_even_with_ties(algorithm):
    first, again, other = (
        run(algorithm, on_bowl(weight=0.0), evaluations=1000, seed=s) for s in (5, 5, 6)
    )
    np.testing.assert_array_equal(first.population.solutions, again.population.solutions)
    assert not np.array_equal(first.population.solutions, other.population.solutions)
    assert len(np.unique(first.best.solution, axis=0)) == 8


def test_new_numbers_do_not_recompile(algorithm, compilations):
    run(algorithm, on_bowl(), evaluations=500)
    compilations.clear()
    changed = jax.tree.map(lambda setting: setting * 0.9, algorithm)
    run(changed, on_bowl(centre=0.5), evaluations=700, generations=9, seed=3, target=1e-3)
    assert compilations == []


def _eventful(x, generation):
    """Flat for 100 generations, then all NaN for one, then a sphere."""
    value = jnp.where(generation <= 100, 1e3, (x * x).sum())
    return jnp.where(generation == 101, jnp.nan, value)


def test_it_outlives_ties_and_a_failed_generation_and_then_convergence(algorithm, key):
    problem = evo.Problem(_eventful, evo.Real(-4, 5, shape=3), timed=True)
    if isinstance(algorithm, evo.SimulatedAnnealing):
        algorithm = evo.SimulatedAnnealing(cooling=evo.schedules.Geometric(1, 1e-6, horizon=1500))

    def one_run(key):
        def generation(state, _):
            state = evo.step(algorithm, problem, state)
            numbers = [leaf for leaf in jax.tree.leaves(state) if leaf.dtype.kind == "f"]
            return state, (state.best.value, jnp.stack([jnp.isfinite(n).all() for n in numbers]))

        return jax.lax.scan(generation, evo.init(algorithm, problem, key), length=2000)[1]

    values, finite = jax.jit(jax.vmap(one_run))(jax.random.split(key, 4))
    assert finite.all()
    assert np.median(values.min(axis=1)) < goal(algorithm)


def test_step_exports_for_accelerators_with_no_host_callback(algorithm, key):
    problem = on_bowl()
    state = jax.eval_shape(lambda: evo.init(algorithm, problem, key))
    leaves, structure = jax.tree.flatten(state)

    def step(*leaves):
        return jax.tree.leaves(evo.step(algorithm, problem, structure.unflatten(leaves)))

    for platform in ("cuda", "tpu"):
        module = jax.export.export(jax.jit(step), platforms=[platform])(*leaves).mlir_module()
        assert not re.search(r"custom_call @\S*callback", module)
        assert "inlineable" not in module
