"""BBOB's large-scale instances, on which bbob-mixint is built from 50 variables on.

Each rotation is block-diagonal between two permutations, and functions that grow with the dimension
are scaled by 40 / n. The rotations are held as dense matrices, so that the functions are BBOB's.
"""

import functools
import math
from collections.abc import Callable

import numpy as np
from jax import Array

from evojax_core.problems.bbob import functions, generator, instances
from evojax_core.problems.bbob.instances import ErrorFunction

_BLOCK_SIZE = 40
_SEED_STEP = 1_000_000
# The functions that are not scaled, and the weight of the penalty in those of the others with one.
_UNSCALED = 6, 7, *range(16, 24)
_PENALTY_WEIGHTS = {4: 100, 24: 1e4}


def error_function(function: int, n: int, instance: int) -> ErrorFunction:
    """As `instances.error_function`, for more than 40 variables."""
    error, *arrays = _unscaled(function, n, instance)
    if function not in _UNSCALED:
        error = functools.partial(_scaled, error, _PENALTY_WEIGHTS.get(function, 0))
    return error, *arrays  # type: ignore[return-value]


def _scaled(error: Callable[..., Array], penalty_weight: float, x: Array, *arrays: Array) -> Array:
    """The error times 40 / n, except for its penalty."""
    scale = _BLOCK_SIZE / len(x)
    return scale * error(x, *arrays) + (1 - scale) * penalty_weight * functions.penalty(x)


def _unscaled(function: int, n: int, instance: int) -> ErrorFunction:
    if function in (1, 2, 3, 4, 5, 20):
        return instances.error_function(function, n, instance)
    seed = instances.seed_of(function, instance)
    x_opt = instances.shift(n, seed + _SEED_STEP * (function == 12))
    # Functions 6 and 7 have their scale within a nonlinearity, so it goes into their last matrix.
    root_scale = math.sqrt(_BLOCK_SIZE / n)
    # Discus, bent cigar and sharp ridge have one distinct axis for each block.
    axes = math.ceil(n / _BLOCK_SIZE)

    def rotation(blocks: int, first: int, condition: float = 1) -> np.ndarray:
        """Λ P B P. The seeds of B and of the first P lie these many steps beyond the instance's."""
        before, after = (_permutation(n, seed + _SEED_STEP * step) for step in (first, first + 1))
        matrix = _block_rotation(n, seed + _SEED_STEP * blocks)[after][:, np.argsort(before)]
        return functions.ramp(n, condition**0.5)[:, None] * matrix

    def gallagher() -> ErrorFunction:
        return instances.gallagher(function, _block_rotation(n, seed), seed)

    def with_axes(error: Callable[..., Array], matrix: np.ndarray) -> ErrorFunction:
        return functools.partial(error, axes=axes), x_opt, matrix

    def griewank_rosenbrock(matrix: np.ndarray) -> ErrorFunction:
        return functions.griewank_rosenbrock, matrix.sum(axis=0) / 2, matrix

    def twice_rotated(
        error: Callable[..., Array], outer: np.ndarray, inner: np.ndarray
    ) -> ErrorFunction:
        return error, x_opt, outer, outer @ inner

    builders: dict[int, Callable[[], ErrorFunction]] = {
        6: lambda: (
            functions.attractive_sector,
            x_opt,
            root_scale * rotation(1, 4) @ rotation(0, 2, 10),
        ),
        7: lambda: (
            functools.partial(functions.step_ellipsoid, slope=_BLOCK_SIZE),
            x_opt,
            rotation(0, 2, 10),
            root_scale * rotation(1, 4),
        ),
        8: lambda: (functions.rotated_rosenbrock, 0.75 * x_opt, np.eye(n)),
        9: lambda: (functions.rotated_rosenbrock, 0.75 * x_opt, rotation(0, 2)),
        10: lambda: (functions.ellipsoid, x_opt, rotation(1, 2)),
        11: lambda: with_axes(functions.discus, rotation(1, 2)),
        12: lambda: with_axes(functions.bent_cigar, rotation(1, 2)),
        13: lambda: with_axes(functions.sharp_ridge, rotation(1, 3) @ rotation(0, 5, 10)),
        14: lambda: (functions.different_powers, x_opt, rotation(1, 2)),
        15: lambda: twice_rotated(functions.rastrigin, rotation(1, 3), rotation(0, 5, 10)),
        16: lambda: twice_rotated(functions.weierstrass, rotation(1, 5), rotation(0, 3, 1 / 100)),
        17: lambda: (functions.schaffers, x_opt, rotation(1, 5), rotation(0, 3, 10)),
        18: lambda: (functions.schaffers, x_opt, rotation(1, 5), rotation(0, 3, 1000)),
        19: lambda: griewank_rosenbrock(rotation(0, 2)),
        21: gallagher,
        22: gallagher,
        23: lambda: (functions.katsuura, x_opt, rotation(1, 5) @ rotation(0, 3, 100)),
        24: lambda: instances.lunacek(rotation(1, 5) @ rotation(0, 3, 100), seed),
    }
    return builders[function]()


def _block_rotation(n: int, seed: int) -> np.ndarray:
    from scipy.linalg import block_diag

    sizes = np.diff([*range(0, n, _BLOCK_SIZE), n]).tolist()
    return block_diag(
        *(generator.rotation(size, seed + _SEED_STEP * i) for i, size in enumerate(sizes))
    )


def _permutation(n: int, seed: int) -> np.ndarray:
    """Each index, in a random order, is swapped with another that is at most n / 3 away."""
    indices = np.arange(n)
    for swap, first in enumerate(np.argsort(generator.uniform(n, seed)).tolist(), start=1):
        low = max(first - n // 3, 0)
        high = min(first + n // 3, n - 1)
        second = low + int(generator.uniform(1, seed + 1000 * swap)[0] * (high - low))
        second += second >= first
        indices[first], indices[second] = indices[second], indices[first]
    return indices
