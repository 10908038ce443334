"""For each BBOB function, the arrays that make one instance of it."""

from collections.abc import Callable

import numpy as np
from jax import Array

from evojax_core.problems.bbob import functions, generator

# A function of x, followed by its other arguments. The first of those is the optimal solution.
ErrorFunction = tuple[Callable[..., Array], np.ndarray, *tuple[np.ndarray, ...]]


def optimal_value(function: int, instance: int) -> float:
    """f_opt: a Cauchy draw, rounded to two decimals and clipped to ±1,000."""
    seed = seed_of(function, instance)
    ratio = generator.normal(1, seed)[0] / generator.normal(1, seed + 1)[0]
    return float(np.clip(np.floor(1e4 * ratio + 0.5) / 100, -1000, 1000))


def error_function(function: int, n: int, instance: int) -> ErrorFunction:
    """The function that computes f - f_opt in n dimensions, with this instance's arrays."""
    seed = seed_of(function, instance)
    second_seed = seed + 1_000_000
    x_opt = shift(n, seed)

    def outer() -> np.ndarray:
        """The rotation that the definitions call R."""
        return generator.rotation(n, second_seed)

    def inner(condition: float = 1) -> np.ndarray:
        """Λ Q: the rotation Q, and then the diagonal scaling Λ with this condition number."""
        return functions.ramp(n, condition**0.5)[:, None] * generator.rotation(n, seed)

    def rotated(error: Callable[..., Array]) -> ErrorFunction:
        """A rotated Rosenbrock function. It has no shift, so the rotation decides its optimum."""
        matrix = functions.rosenbrock_scale(n) * inner()
        return error, np.linalg.solve(matrix, np.full(n, 0.5)), matrix

    # Lambdas, so that only the chosen function's rotations are computed.
    builders: dict[int, Callable[[], ErrorFunction]] = {
        1: lambda: (functions.sphere, x_opt),
        2: lambda: (functions.separable_ellipsoid, x_opt),
        3: lambda: (functions.separable_rastrigin, x_opt),
        4: lambda: (functions.bueche_rastrigin, np.where(np.arange(n) % 2, x_opt, abs(x_opt))),
        5: lambda: (functions.linear_slope, 5 * _signs(x_opt)),
        6: lambda: (functions.attractive_sector, x_opt, outer() @ inner(10)),
        7: lambda: (functions.step_ellipsoid, x_opt, inner(10), outer()),
        8: lambda: (functions.rosenbrock, 0.75 * x_opt),
        9: lambda: rotated(functions.rotated_rosenbrock),
        10: lambda: (functions.ellipsoid, x_opt, outer()),
        11: lambda: (functions.discus, x_opt, outer()),
        12: lambda: (functions.bent_cigar, shift(n, second_seed), outer()),
        13: lambda: (functions.sharp_ridge, x_opt, outer() @ inner(10)),
        14: lambda: (functions.different_powers, x_opt, outer()),
        15: lambda: (functions.rastrigin, x_opt, outer(), outer() @ inner(10)),
        16: lambda: (functions.weierstrass, x_opt, outer(), outer() @ inner(1 / 100)),
        17: lambda: (functions.schaffers, x_opt, outer(), inner(10)),
        18: lambda: (functions.schaffers, x_opt, outer(), inner(1000)),
        19: lambda: rotated(functions.griewank_rosenbrock),
        20: lambda: (functions.schwefel, 2.10484373185 * _signs(generator.uniform(n, seed) - 0.5)),
        21: lambda: gallagher(function, inner(), seed),
        22: lambda: gallagher(function, inner(), seed),
        23: lambda: (functions.katsuura, x_opt, outer() @ inner(100)),
        24: lambda: lunacek(outer() @ inner(100), seed),
    }
    return builders[function]()


def seed_of(function: int, instance: int) -> int:
    # f4 and f18 are variants of f3 and f17, and use their random numbers.
    return {4: 3, 18: 17}.get(function, function) + 10_000 * instance


def shift(n: int, seed: int) -> np.ndarray:
    """A uniform point in [-4, 4]ⁿ with no coordinate at 0."""
    point = 8 * np.floor(1e4 * generator.uniform(n, seed)) / 1e4 - 4
    return np.where(point == 0, -1e-5, point)


def _signs(values: np.ndarray) -> np.ndarray:
    return np.where(values < 0, -1.0, 1.0)


def lunacek(matrix: np.ndarray, seed: int) -> ErrorFunction:
    return functions.lunacek, 1.25 * _signs(generator.normal(len(matrix), seed)), matrix


def gallagher(function: int, rotation: np.ndarray, seed: int) -> ErrorFunction:
    """Function 21 or 22: Gaussian peaks, of which the first is the highest."""
    peaks, bound, top_condition = (101, 5, 1000**0.5) if function == 21 else (21, 4.9, 1000)

    def shuffled_ramp(count: int, seed: int) -> np.ndarray:
        return np.argsort(generator.uniform(count, seed)) / (count - 1)

    n = len(rotation)
    conditions = [top_condition, *1000 ** shuffled_ramp(peaks - 1, seed)]
    widths = [c ** (shuffled_ramp(n, seed + 1000 * i) - 0.5) for i, c in enumerate(conditions)]
    centres = 2 * bound * generator.uniform(peaks * n, seed).reshape(peaks, n) - bound
    centres[0] *= 0.8
    # Peaks run along the last axis, which is the one that XLA vectorises.
    offsets = rotation @ (centres - centres[0]).T
    return functions.gallagher, centres[0], rotation, offsets, np.transpose(widths)
