"""IOHprofiler's 25 pseudo-Boolean optimisation (PBO) problems, with its own instances."""

import functools

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, DTypeLike

from evojax_core.engine.problem import Problem
from evojax_core.kernels.bits import pack, unpack
from evojax_core.problems.pbo import functions, generator
from evojax_core.settings import check_integer
from evojax_core.spaces import Bits, Real

# LABS takes O(dimension²) time and memory.
_MAX_DIMENSION = 10_000
# Beyond this, seeds leave the range of IOHprofiler's generator.
_MAX_INSTANCE = 2**31 - 2
# Values closer than this to the optimum differ from it by rounding alone.
_ROUNDING = 0.01


def pbo(
    function: int, dimension: int, instance: int = 1, *, dtype: DTypeLike = "float64"
) -> Problem:
    """A PBO problem on bit strings, equal to the instance of that number in `ioh`.

    Instance 1 is the plain function f. All others have the values a f + b. Instances 2 to 50 also
    invert some bits, and 51 to 100 permute them. Stop at the optimum with `tolerance=0`.

    Args:
        function: The function's number, from 1 to 25.
        dimension: The number of bits, from 4 to 10,000. Functions 20, 21 and 23 need a square.
        instance: The instance's number.
        dtype: The dtype of the values, float32 or float64.

    Returns:
        A problem to maximise. Its optimum is known, but for LABS (18) and NK landscapes (25). Its
        labels "scale" and "shift" are a and b. Studies pool the instances of one function and
        dimension.

    Example:
        evo.problems.pbo(2, dimension=4).evaluate([1, 1, 0, 1])  # LeadingOnes: 2

    References:
        Doerr, Ye, Horesh, Wang, Shir and Bäck (2020), "Benchmarking Discrete Optimization
        Heuristics with IOHprofiler".
    """
    function = check_integer(function, "pbo's function", 1, 25)
    n = check_integer(dimension, "pbo's dimension", 4, _MAX_DIMENSION)
    instance = check_integer(instance, "pbo's instance", 1, _MAX_INSTANCE)
    values = Real(dtype=dtype)
    plain = _cached_function(function, n)
    scale, shift = generator.scale_and_shift(instance)
    flips = generator.flips(n, instance)
    order = generator.order(n, instance)
    solution = None
    if plain.solution is not None:
        solution = plain.solution ^ flips if order is None else plain.solution[np.argsort(order)]
    # Without an optimum, the instances have no errors in common that studies could pool.
    family = (
        f"{plain.name}({n}, instance={instance})" if plain.optimum is None else f"{plain.name}({n})"
    )
    offset = scale * (plain.optimum or 0) + shift

    def from_optimum(words: Array, scale: Array, flips: Array, order: Array | None) -> Array:
        words = words ^ flips if order is None else pack(unpack(words, n)[order])
        value = plain.of_words(words).astype(scale.dtype)
        if plain.optimum is None:
            return scale * value
        return scale * jnp.where(value > plain.optimum - _ROUNDING, 0, value - plain.optimum)

    return Problem(
        from_optimum,
        Bits(n),
        maximize=True,
        args=(np.asarray(scale, values.step_dtype), pack(flips), order),
        optimum=None if plain.optimum is None else offset,
        optimal_solution=solution,
        offset=offset,
        x64=values.x64,
        encoded=True,
        name=f"pbo_f{function:02}_i{instance:02}_d{n}",
        labels={
            "family": family,
            "suite": "pbo",
            "function": function,
            "dimension": n,
            "instance": instance,
            "group": plain.group,
            "scale": scale,
            "shift": shift,
        },
    )


# Instances share their function's tables.
_cached_function = functools.lru_cache(maxsize=32)(functions.build)
