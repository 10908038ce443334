"""CMA-ES against pycma's figures, at its bounds, and at the limits of its dtypes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import evojax_core as evo
from evojax_core import problems
from evojax_core.algorithms.cma_es.bounds import fold, unfold
from evojax_core.algorithms.cma_es.constants import constants
from evojax_core.algorithms.cma_es.learning_rates import LearningRate
from evojax_core.kernels.linalg import cholesky, outer_sum

pytestmark = pytest.mark.usefixtures("optimised")


def rotation(n):
    return np.linalg.qr(np.random.default_rng(0).normal(size=(n, n)))[0]


def ellipsoid(condition, space, *, rotated):
    n = space.size
    matrix = condition ** np.linspace(0, 0.5, n)[:, None] * (rotation(n) if rotated else np.eye(n))
    return evo.Problem(
        lambda x, m: (jnp.matmul(m, x, precision="highest") ** 2).sum(), space, args=(matrix,)
    )


def unbounded_space(n, start=1):
    return evo.Real(shape=n, start=start, dtype="float64")


@pytest.mark.parametrize(("terms", "size"), [(3, 5), (30, 20), (70, 60)])
def test_matrix_kernels_equal_numpy(terms, size):
    rows = np.random.default_rng(0).normal(size=(terms, size)).astype(np.float32)
    gram = rows.T @ rows + np.eye(size, dtype=np.float32)
    np.testing.assert_allclose(
        outer_sum(jnp.array(rows), jnp.array(rows)), rows.T @ rows, atol=1e-4
    )
    upper, solved = cholesky(jnp.array(gram), jnp.array(rows[0]))
    np.testing.assert_allclose(upper, np.linalg.cholesky(gram).T, atol=1e-3)
    np.testing.assert_allclose(np.asarray(solved) @ np.asarray(upper), rows[0], atol=1e-3)


@pytest.mark.slow
def test_median_evaluations_are_within_a_tenth_of_pycma():
    rosenbrock = evo.Problem(problems.rosenbrock(10).fn, unbounded_space(10, start=0))
    cases = [
        (ellipsoid(1, unbounded_space(10), rotated=False), 1360),
        (ellipsoid(1e6, unbounded_space(10), rotated=True), 3970),
        (rosenbrock, 5055),
    ]
    for problem, pycma in cases:
        result = evo.run(evo.CMAES(sigma=0.5, restarts=None), problem, target=1e-8, runs=200)
        assert 0.8 * pycma < np.nanmedian(result.hitting_time) < 1.1 * pycma
        assert (result.stop_reason == "target").mean() > 0.8


@pytest.mark.slow
def test_the_active_update_and_the_diagonal_each_save_evaluations():
    problem = ellipsoid(1e6, unbounded_space(10), rotated=False)
    passive, active, diagonal = (
        np.median(evo.run(algorithm, problem, target=1e-8, runs=200).hitting_time)
        for algorithm in (
            evo.CMAES(sigma=0.5, restarts=None, active=False),
            evo.CMAES(sigma=0.5, restarts=None),
            evo.SepCMAES(sigma=0.5, restarts=None),
        )
    )
    assert diagonal < 0.8 * active < 0.7 * passive


@pytest.mark.parametrize("rotated", [False, True])
def test_a_condition_of_1e14_is_solved(rotated):
    problem = ellipsoid(1e14, unbounded_space(10), rotated=rotated)
    result = evo.run(evo.CMAES(sigma=0.5, restarts=None), problem, target=1e-8, runs=200)
    assert (result.stop_reason == "target").all()


@pytest.mark.parametrize("condition", [1e6, 1e8])
def test_float32_solves_rotated_ellipsoids(condition):
    problem = ellipsoid(condition, evo.Real(-5, 5, 10), rotated=True)
    result = evo.run(evo.CMAES(restarts=None), problem, target=1e-8, runs=20)
    assert (result.stop_reason == "target").all()


def test_a_constant_added_to_the_function_does_not_end_the_search_early():
    problem = evo.Problem(lambda x: 1e9 + (x * x).sum(), unbounded_space(5))
    result = evo.run(evo.CMAES(restarts=None), problem, generations=2000, runs=10)
    assert (result.stop_reason == "converged").all()
    assert result.best.value.max() - 1e9 < 1e-6


@pytest.mark.parametrize("restarts", [None, "same"])
def test_float32_past_convergence(restarts):
    result = evo.run(evo.CMAES(restarts=restarts), problems.sphere(4), generations=5000, runs=16)
    assert (result.stop_reason == ("generations" if restarts else "converged")).all()
    assert result.best.value.max() < 1e-35
    assert np.isfinite(result.mean).all()
    assert np.isfinite(result.history.step_size).all()
    assert not result.failures.any()


def test_an_unbounded_slope_ends_with_a_reason():
    result = evo.run(
        evo.CMAES(restarts=None), evo.Problem(jnp.sum, evo.Real(shape=3)), generations=5000, runs=8
    )
    assert (result.stop_reason == "converged").all()
    assert np.isfinite(result.mean).all()


def test_an_optimum_on_the_bounds_is_found_exactly():
    low = np.array([0, 0, -1, 2, -np.inf])
    high = np.array([1e-9, 1e9, 1, 2, 3])
    centre = np.array([-1e-9, 2e9, 0.3, 0, 5])
    unit = np.array([1e-9, 1e9, 1, 1, 1])
    problem = evo.Problem(
        lambda x: (((x - centre) / unit) ** 2).sum(), evo.Real(low, high, dtype="float64")
    )
    result = evo.run(evo.CMAES(restarts=None), problem, generations=1000, runs=10)
    assert np.abs((result.best.solution - np.clip(centre, low, high)) / unit).max() < 1e-5


def test_folding_is_onto_the_box_and_leaves_its_middle_alone():
    space = evo.Real(0, 10)
    points = jnp.linspace(-50, 50, 10_001)
    folded = np.asarray(fold(space, points))
    assert 0 <= folded.min() < 1e-4
    assert 10 - 1e-4 < folded.max() <= 10
    assert np.abs(np.diff(folded)).max() < 0.0101
    middle = (points > 0.5) & (points < 9.5)
    np.testing.assert_array_equal(folded[middle], points[middle])
    np.testing.assert_allclose(fold(space, unfold(space, folded)), folded, atol=1e-5)


def test_constants_do_not_overflow_in_a_million_dimensions():
    c = constants(10**6, 45, diagonal=False, active=True)
    assert c.c_one == pytest.approx(2e-12, rel=1e-5)
    assert c.weights[:22].sum() == pytest.approx(1)


def test_learning_rates_follow_the_signal_to_noise_ratio():
    def final_rate(updates):
        start = LearningRate.start(updates[0])
        return jax.lax.scan(lambda old, new: (old.after(new, 0.1), None), start, updates)[0].rate

    # The paper's fixed point is a rate of |signal|² / (1.4 × the noise's total variance).
    noise = np.random.default_rng(0).normal(size=(3, 4000, 100)).astype(np.float32)
    signals = np.float32([0, 0.5, 3])[:, None, None]
    none, weak, strong = jax.jit(jax.vmap(final_rate))(signals + noise)
    assert none < 0.02
    assert weak == pytest.approx(0.25 / 1.4, rel=0.15)
    assert strong == 1


@pytest.mark.slow
def test_lr_adapt_solves_rastrigin_with_the_default_population():
    algorithm = evo.CMAES(lr_adapt=True, restarts=None)
    result = evo.run(algorithm, problems.rastrigin(10), evaluations=1_000_000, target=1e-3, runs=8)
    assert (result.stop_reason == "target").sum() >= 6


def test_lr_adapt_converges_far_below_the_noise():
    def noisy(x, key):
        return (x * x).sum() + jax.random.normal(key)

    problem = evo.Problem(noisy, evo.Real(shape=5, start=3), noise="independent")
    algorithm = evo.CMAES(sigma=2, lr_adapt=True, restarts=None)
    result = evo.run(algorithm, problem, generations=4000, runs=8)
    # The cmaes package ends at 0.0016, and CMA-ES with fixed rates at 0.4.
    assert np.median((result.mean**2).sum(axis=1)) < 0.01
