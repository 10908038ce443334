"""For each BBOB function, the arrays that make one instance of it."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from evojax_core.problems.bbob import functions, generator

Built = tuple[Callable[..., Any], tuple[np.ndarray, ...], np.ndarray]


@dataclasses.dataclass(frozen=True)
class Instance:
    function: int
    n: int
    number: int

    @property
    def seed(self) -> int:
        # Two functions are variants of the one before, and share its numbers.
        return {4: 3, 18: 17}.get(self.function, self.function) + 10_000 * self.number

    @property
    def other_seed(self) -> int:
        return self.seed + 1_000_000

    @property
    def optimum(self) -> float:
        ratio = generator.normal(1, self.seed)[0] / generator.normal(1, self.seed + 1)[0]
        return float(np.clip(np.floor(1e4 * ratio + 0.5) / 100, -1000, 1000))

    def centre(self, seed: int | None = None) -> np.ndarray:
        centre = 8 * np.floor(1e4 * generator.uniform(self.n, seed or self.seed)) / 1e4 - 4
        return np.where(centre == 0, -1e-5, centre)

    def outer(self) -> np.ndarray:
        """The rotation that the definitions call R."""
        return generator.rotation(self.n, self.other_seed)

    def inner(self, condition: float = 1) -> np.ndarray:
        """The rotation Q, followed by a stretch of this condition."""
        stretch = functions.ramp(self.n, condition**0.5)
        return stretch[:, None] * generator.rotation(self.n, self.seed)

    def both(self, condition: float) -> np.ndarray:
        return self.outer() @ self.inner(condition)


def build(it: Instance) -> Built:
    """The function of the error, its data, and the optimal solution."""
    f, centre = functions, it.centre()

    def around(error: Callable[..., Any], *data: np.ndarray, at: np.ndarray = centre) -> Built:
        return error, (at, *data), at

    def turned(error: Callable[..., Any]) -> Built:
        matrix = f.rosenbrock_zoom(it.n) * it.inner()
        return around(error, matrix, at=np.linalg.solve(matrix, np.full(it.n, 0.5)))

    def signs(values: np.ndarray) -> np.ndarray:
        return np.where(values < 0, -1.0, 1.0)

    recipes: dict[int, Callable[[], Built]] = {
        1: lambda: around(f.sphere),
        2: lambda: around(f.separable_ellipsoid),
        3: lambda: around(f.separable_rastrigin),
        4: lambda: around(
            f.bueche_rastrigin, at=np.where(np.arange(it.n) % 2, centre, abs(centre))
        ),
        5: lambda: around(f.linear_slope, at=5 * signs(centre)),
        6: lambda: around(f.attractive_sector, it.both(10)),
        7: lambda: around(f.step_ellipsoid, it.inner(10), it.outer()),
        8: lambda: around(f.rosenbrock, at=0.75 * centre),
        9: lambda: turned(f.rotated_rosenbrock),
        10: lambda: around(f.ellipsoid, it.outer()),
        11: lambda: around(f.discus, it.outer()),
        12: lambda: around(f.bent_cigar, it.outer(), at=it.centre(it.other_seed)),
        13: lambda: around(f.sharp_ridge, it.both(10)),
        14: lambda: around(f.different_powers, it.outer()),
        15: lambda: around(f.rastrigin, it.outer(), it.both(10)),
        16: lambda: around(f.weierstrass, it.outer(), it.both(1 / 100)),
        17: lambda: around(f.schaffers, it.outer(), it.inner(10)),
        18: lambda: around(f.schaffers, it.outer(), it.inner(1000)),
        19: lambda: turned(f.griewank_rosenbrock),
        20: lambda: around(
            f.schwefel, at=4.2096874637 / 2 * signs(generator.uniform(it.n, it.seed) - 0.5)
        ),
        21: lambda: _gallagher(it, peaks=101, reach=5, top_condition=1000**0.5),
        22: lambda: _gallagher(it, peaks=21, reach=4.9, top_condition=1000),
        23: lambda: around(f.katsuura, it.both(100)),
        24: lambda: around(
            f.lunacek, it.both(100), at=1.25 * signs(generator.normal(it.n, it.seed))
        ),
    }
    return recipes[it.function]()


def _gallagher(it: Instance, peaks: int, reach: float, top_condition: float) -> Built:
    def shuffled_ramp(count: int, seed: int) -> np.ndarray:
        return np.argsort(generator.uniform(count, seed)) / (count - 1)

    conditions = [top_condition, *1000 ** shuffled_ramp(peaks - 1, it.seed)]
    widths = [
        c ** (shuffled_ramp(it.n, it.seed + 1000 * i) - 0.5) for i, c in enumerate(conditions)
    ]
    centres = 2 * reach * generator.uniform(peaks * it.n, it.seed).reshape(peaks, it.n) - reach
    centres[0] *= 0.8
    turn = it.inner()
    # Peaks run along the last axis, which is the one that vectorises.
    data = centres[0], turn, turn @ (centres - centres[0]).T, np.transpose(widths)
    return functions.gallagher, data, centres[0]
