import jax
import jax.numpy as jnp
import numpy as np
import pytest

import evojax_core as evo
from evojax_core.kernels import trigonometry


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", ["sin", "cos"])
def test_it_is_within_two_ulps_at_any_angle(name, dtype):
    generator = np.random.default_rng(0)
    spread = generator.choice([-1, 1], 20_000) * 2.0 ** generator.uniform(-30, 20, 20_000)
    near_zeros = generator.integers(-600_000, 600_000, 20_000) * np.pi / 2
    small = np.concatenate([spread, near_zeros, [0.0, -0.0, 1, 1, 1]]).astype(dtype)
    with_large = np.append(small[:-3], [1e30, np.inf, np.nan]).astype(dtype)
    with jax.enable_x64(dtype is np.float64), np.errstate(invalid="ignore"):
        function = jax.jit(getattr(trigonometry, name))
        alone, beside_large = (np.asarray(function(x)) for x in (small, with_large))
        expected = getattr(np, name)(np.longdouble(with_large))
    errors = np.abs(beside_large - expected)[:-2] / np.abs(np.spacing(dtype(expected[:-2])))
    assert errors.max() <= 2
    assert np.isnan(beside_large[-2:]).all()
    np.testing.assert_array_equal(np.signbit(alone[:-3]), np.signbit(expected[:-3]))
    np.testing.assert_array_equal(alone[:-3], beside_large[:-3])


def test_a_run_reports_the_values_of_the_users_own_sines():
    def waves(x):
        return jnp.sum(jnp.sin(x) * jax.jit(jnp.cos)(1e5 * x))

    problem = evo.Problem(waves, evo.Real(-20, 20, 8))
    population = evo.run(evo.RandomSearch(population_size=64), problem, generations=1).population
    np.testing.assert_allclose(population.values, jax.vmap(waves)(population.solutions), atol=1e-6)
