"""COCO's 24 noiseless BBOB functions, with its own instances, and their mixed-integer forms."""

import functools
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, DTypeLike

from evojax_core.analysis.groups import bbob_group
from evojax_core.engine.problem import Problem
from evojax_core.problems.bbob import large_scale
from evojax_core.problems.bbob.instances import error_function, optimal_value
from evojax_core.settings import check_integer
from evojax_core.spaces import Integer, Mixed, Real

# Building an instance takes O(dimension³) time.
_MAX_DIMENSION = 2000
# Beyond this, seeds leave the range of COCO's generator.
_MAX_INSTANCE = 200_000
# From 50 variables on, COCO builds bbob-mixint on the functions of its large-scale suite.
_MIN_LARGE_SCALE_DIMENSION = 50
# bbob-mixint multiplies each function by 10 to this power, so that targets are alike in difficulty.
_MIXINT_EXPONENTS = (
    *(0, -3, -1, -1, 0),
    *(-2, 0, -2, -2),
    *(-3, -2, -4, -1, 0),
    *(-1, 0, 1, 0, 1),
    *(-1, 0, 0, 1, -1),
)


def bbob(
    function: int, dimension: int, instance: int = 1, *, dtype: DTypeLike = "float64"
) -> Problem:
    """A noiseless BBOB function on [-5, 5]^dimension, equal to COCO's instance of that number.

    The search sees the error f - f_opt, and f_opt is added on the host as the problem's `offset`.
    Errors so keep their precision however large f_opt is. Stop at one with `tolerance=1e-8`.

    Args:
        function: The function's number, from 1 to 24.
        dimension: The number of variables, from 2 to 2,000.
        instance: The instance's number, which seeds its shift and rotations.
        dtype: The dtype of the variables, as for `evo.Real`.

    Returns:
        A problem to minimise. Studies pool the instances of one function and dimension.

    Example:
        problem = evo.problems.bbob(8, dimension=5, instance=2)
        problem.evaluate(problem.optimal_solution) - problem.optimum  # 0

    References:
        Hansen, Finck, Ros and Auger (2009), "Real-Parameter Black-Box Optimization Benchmarking
        2009: Noiseless Functions Definitions".
    """
    function = check_integer(function, "bbob's function", 1, 24)
    dimension = check_integer(dimension, "bbob's dimension", 2, _MAX_DIMENSION)
    instance = check_integer(instance, "bbob's instance", 1, _MAX_INSTANCE)
    error, solution, *data = error_function(function, dimension, instance)
    optimum = optimal_value(function, instance)
    space = Real(-5, 5, dimension, dtype=dtype)
    return Problem(
        error,
        space,
        args=tuple(array.astype(space.step_dtype) for array in (solution, *data)),
        optimum=optimum,
        optimal_solution=solution,
        offset=optimum,
        x64=space.x64,
        name=f"bbob_f{function:03}_i{instance:02}_d{dimension:02}",
        labels=_labels("bbob", f"f{function}", function, dimension, instance),
    )


def bbob_mixint(
    function: int, dimension: int, instance: int = 1, *, dtype: DTypeLike = "float64"
) -> Problem:
    """A function of COCO's bbob-mixint suite: BBOB with four fifths of its variables integers.

    A solution is a dict. Its "integers" start at 0, and a quarter each take 2, 4, 8 and 16 values.
    Its "reals" lie in [-5, 5]. As with `bbob`, the search sees the error f - f_opt.

    Args:
        function: The function's number, from 1 to 24.
        dimension: The number of variables: a multiple of 5, up to 2,000. COCO has 5, 10, 20, 40,
            80 and 160.
        instance: The instance's number, which seeds its shift and rotations.
        dtype: The dtype of the real variables, as for `evo.Real`.

    Returns:
        A problem to minimise. Studies pool the instances of one function and dimension.

    Example:
        problem = evo.problems.bbob_mixint(1, dimension=5)
        problem.evaluate({"integers": [0, 3, 7, 15], "reals": [0.5]})

    References:
        Tušar, Brockhoff and Hansen (2019), "Mixed-Integer Benchmark Problems for Single- and
        Bi-Objective Optimization".
    """
    function = check_integer(function, "bbob_mixint's function", 1, 24)
    dimension = check_integer(dimension, "bbob_mixint's dimension", 5, _MAX_DIMENSION)
    instance = check_integer(instance, "bbob_mixint's instance", 1, _MAX_INSTANCE)
    if dimension % 5:
        raise ValueError(f"bbob_mixint's dimension must be a multiple of 5, not {dimension}.")
    build = error_function if dimension < _MIN_LARGE_SCALE_DIMENSION else large_scale.error_function
    error, x_opt, *data = build(function, dimension, instance)
    levels = np.repeat([2, 4, 8, 16], dimension // 5)
    # A variable's levels divide (-4, 4) evenly, and are then shifted so that one is at x_opt.
    spacing = 8 / (levels + 1)
    # COCO adds 1e-7 so that rounding errors cannot decide a tie.
    nearest = np.floor((x_opt[: len(levels)] + 4) / spacing - 0.5 + 1e-7)
    best_levels = np.clip(nearest, 0, levels - 1)
    scale = 10.0 ** _MIXINT_EXPONENTS[function - 1]
    optimum = scale * optimal_value(function, instance)
    reals = Real(-5, 5, dimension // 5, dtype=dtype)
    arrays = scale, spacing, best_levels, x_opt, *data
    return Problem(
        functools.partial(_mixed_integer_error, error),
        Mixed(integers=Integer(0, levels - 1), reals=reals),
        args=tuple(np.asarray(array, reals.step_dtype) for array in arrays),
        optimum=optimum,
        optimal_solution={"integers": best_levels.astype(int), "reals": x_opt[len(levels) :]},
        offset=optimum,
        x64=reals.x64,
        name=f"bbob-mixint_f{function:03}_i{instance:02}_d{dimension:02}",
        labels=_labels("bbob-mixint", f"mixint f{function}", function, dimension, instance),
    )


def _labels(
    suite: str, title: str, function: int, dimension: int, instance: int
) -> dict[str, str | int]:
    return {
        "family": f"{title} in {dimension}-D",
        "suite": suite,
        "function": function,
        "dimension": dimension,
        "instance": instance,
        "group": bbob_group(function),
    }


def _mixed_integer_error(
    error: Callable[..., Array],
    solution: dict[str, Array],
    scale: Array,
    spacing: Array,
    best_levels: Array,
    x_opt: Array,
    *data: Array,
) -> Array:
    steps = solution["integers"].astype(x_opt.dtype) - best_levels
    x = jnp.concatenate([x_opt[: len(steps)] + spacing * steps, solution["reals"]])
    return scale * error(x, x_opt, *data)
