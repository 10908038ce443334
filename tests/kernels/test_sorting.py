"""Sorting and ranking, against NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from evojax_core import fused
from evojax_core.fused.cpu import machine
from evojax_core.kernels import sorting
from evojax_core.kernels.xla.target import FUSED_CPU, traced_for


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32])
@pytest.mark.parametrize("size", [1, 13, 2100])
def test_sorting_equals_numpys_stable_argsort(size, dtype):
    largest = np.finfo(dtype).max if dtype != np.int32 else 2**31 - 1
    pool = np.array([-largest, -3, -0.0, 0.0, 1, 2**24, 2**24 + 1, largest]).astype(dtype)
    costs = np.random.default_rng(size).choice(pool, size)
    expected = np.argsort(costs, kind="stable")
    with jax.enable_x64():
        for count in {1, min(3, size), size}:
            assert (
                sorting.best_first(jnp.asarray(costs), count).tolist() == expected[:count].tolist()
            )
        assert sorting.ranks(jnp.asarray(costs)).tolist() == np.argsort(expected).tolist()


@pytest.mark.skipif(not machine.is_supported(), reason="needs the CPU's fused kernels")
@pytest.mark.parametrize("dtype", [np.float64, np.int32])
def test_the_forms_for_a_fused_cpu_kernel_break_ties_by_index(dtype):
    largest = np.finfo(dtype).max if dtype != np.int32 else 2**31 - 1
    pool = np.array([-largest, -0.0, 0.0, 1, largest]).astype(dtype)
    costs = np.random.default_rng(0).choice(pool, (3, 70))
    costs[2] = largest

    def function(row):
        return sorting.best_first(row), sorting.best_first(row, 4)

    with jax.enable_x64(), traced_for(FUSED_CPU):
        module = fused.stablehlo(function, costs[0])
    order, first = fused.generate_for_cpu(module, [True])([costs], 3)
    np.testing.assert_array_equal(order, np.argsort(costs, kind="stable"))
    np.testing.assert_array_equal(first, order[:, :4])
