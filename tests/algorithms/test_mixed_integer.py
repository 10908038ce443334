"""CMA-ES on discrete and mixed spaces."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import evojax_core as evo
from evojax_core.algorithms.cma_es.categories import Categories
from evojax_core.algorithms.cma_es.margin import Cell, corrected

MARGIN = 0.04


def after_correction(mean, std, can_fall, can_rise, max_rate=1.0):
    """The corrected marginals in the cell of 3, and SciPy's probabilities of its two tails."""
    ones = np.ones_like(mean)
    cell = Cell(2.5 * ones, 3 * ones, 3.5 * ones, can_fall & (ones > 0), can_rise & (ones > 0))
    new = jax.jit(corrected)(mean, std, cell, MARGIN, max_rate * ones)
    normal = stats.norm(new.mean, new.std)
    return new, normal.cdf(2.5), normal.sf(3.5)


@pytest.fixture
def marginals():
    generator = np.random.default_rng(0)
    return np.float32([generator.uniform(2.5, 3.5, 500), 10 ** generator.uniform(-9, 1, 500)])


def test_the_margin_keeps_both_neighbours_within_reach(marginals):
    new, below, above = after_correction(*marginals, True, True)
    assert np.minimum(below, above).min() == pytest.approx(MARGIN / 2, rel=1e-3)
    np.testing.assert_allclose(new.mutation_rate, below + above, atol=2e-3)
    assert (np.abs(new.mean - 3) <= 0.5).all()
    is_wide = marginals[1] > 1
    np.testing.assert_array_equal(np.array(new[:2])[:, is_wide], marginals[:, is_wide])


@pytest.mark.parametrize("is_highest", [False, True])
def test_an_integer_at_its_bound_mutates_inwards_at_the_margin(marginals, is_highest):
    _, below, above = after_correction(*marginals, is_highest, not is_highest)
    assert (below if is_highest else above).min() == pytest.approx(MARGIN, rel=1e-3)


def test_a_mutation_rate_stays_under_its_limit(marginals):
    _, below, above = after_correction(*marginals, True, True, max_rate=0.1)
    assert (below + above).max() == pytest.approx(0.1, rel=1e-3)


def test_reals_are_left_alone(marginals):
    np.testing.assert_array_equal(after_correction(*marginals, False, False)[0][:2], marginals)


def test_categories_converge_to_the_margin():
    def final(start):
        chosen = [jnp.array([[2, 0]])]
        step = lambda _, old: old.updated(chosen, jnp.ones(1), jnp.float32(0.06))  # noqa: E731
        return jax.lax.fori_loop(0, 20, step, start).probabilities[0]

    table = jax.jit(final)(Categories.start([evo.Categorical(range(4), 2)], None))
    expected = [[0.02, 0.02, 0.94, 0.02], [0.94, 0.02, 0.02, 0.02]]
    np.testing.assert_allclose(table, expected, atol=1e-6)


EVERY_KIND = evo.Mixed(
    x=evo.Real(-5, 5, 3),
    rate=evo.Real(1e-6, 1, log=True),
    inner=evo.Mixed(units=evo.Integer(1, 4096, log=True), fixed=evo.Integer(7, 7)),
    counts=evo.Integer([-3, 0, 0], [3, 1000, 9]),
    switches=evo.Bits(6),
    kind=evo.Categorical([5, 0, 9, 1, 7], 2),
)


def every_kind(s):
    reals = ((np.float32([1, 30, 1000]) * s["x"]) ** 2).sum() + jnp.log(s["rate"] / 3e-5) ** 2
    integers = jnp.abs(s["counts"] - np.int32([-3, 997, 4])).sum() + jnp.abs(
        s["inner"]["units"] - 37
    )
    return reals + jnp.float32(integers + (~s["switches"]).sum() + s["kind"].sum())


@pytest.mark.parametrize("kind", [evo.CMAES, evo.SepCMAES])
def test_every_kind_of_variable_is_solved_without_restarts(kind):
    start = {"x": [1, 1, 1], "rate": 0.1, "inner": {"units": 900, "fixed": 7}}
    start |= {"counts": [0, 5, 9], "switches": [False] * 6, "kind": [9, 1]}
    problem = evo.Problem(every_kind, EVERY_KIND)
    options = {"evaluations": 15_000, "target": 1e-8, "runs": 8, "initial": start}
    result = evo.run(kind(restarts=None), problem, **options)
    assert (result.stop_reason == "target").all()
    assert (result.mean["inner"]["units"] == 37).all()
    assert (result.population.solutions["inner"]["fixed"] == 7).all()


@pytest.mark.parametrize(
    "space", [evo.Bits(40), evo.Integer(0, 5, 12), evo.Categorical([3, 0, 2, 1], 12)], ids=repr
)
def test_a_space_without_reals_is_solved(space):
    result = evo.run(evo.CMAES(restarts=None), evo.Problem(jnp.sum, space), target=0, runs=8)
    assert (result.stop_reason == "target").all()


def test_integers_too_large_for_the_floats_are_refused():
    with pytest.raises(ValueError, match=r"too coarse.*x64=True"):
        evo.CMAES().fitted(evo.Integer(0, 10**8))
    with pytest.raises(TypeError, match=r"Categorical and a Mixed of them, not on Perm.*evo\.GA"):
        evo.CMAES().fitted(evo.Permutation(5))


@pytest.mark.slow
def test_switches_do_not_freeze_beside_an_ill_conditioned_ellipsoid():
    def cost(s):
        return ((1000 ** np.linspace(0, 1, 10, dtype="f4") * s["x"]) ** 2).sum() + jnp.float32(
            10 * (10 - s["z"].sum())
        )

    problem = evo.Problem(cost, evo.Mixed(x=evo.Real(-5, 5, 10), z=evo.Integer(0, 1, 10)))
    result = evo.run(evo.CMAES(), problem, evaluations=20_000, target=1e-8, runs=20)
    assert (result.stop_reason == "target").all()


@pytest.mark.parametrize(
    ("algorithm", "fraction"),
    [
        (evo.GA(), 0.25),
        (evo.SHADE(), 0.5),
        pytest.param(evo.CMAES(), 0.5, marks=pytest.mark.slow),
    ],
    ids=repr,
)
def test_defaults_come_close_to_the_best_pressure_vessel(algorithm, fraction):
    vessel = evo.problems.engineering("pressure_vessel")
    result = evo.run(algorithm, vessel, evaluations=30_000, runs=31)
    assert np.quantile(result.best.value, fraction) < 1.01 * 6059.714
