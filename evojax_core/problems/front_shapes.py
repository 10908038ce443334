"""What the multi-objective suites share to shape their Pareto fronts, and to sample them."""

import itertools
import math
import operator
from collections.abc import Callable, Mapping

import numpy as np
from jaxtyping import Array

from evojax_core.analysis.fronts import reference_point
from evojax_core.engine.problem import Problem
from evojax_core.kernels.lattices import simplex_lattice
from evojax_core.settings import Number
from evojax_core.spaces import Real

FRONT_POINTS = 500
MAX_OBJECTIVES = 100


def with_front(
    fn: Callable[[Array], Array | list[Array]],
    space: Real,
    front: np.ndarray,
    name: str,
    labels: Mapping[str, str | int] | None = None,
) -> Problem:
    """A problem that minimises all objectives, with a reference point just beyond `front`."""
    return Problem(
        fn,
        space,
        maximize=[False] * front.shape[1],
        front=front,
        reference=reference_point(front),
        name=name,
        labels=labels,
    )


def directions(objectives: int) -> np.ndarray:
    """The smallest simplex lattice with at least `FRONT_POINTS` points."""
    sizes = ((d, math.comb(d + objectives - 1, d)) for d in itertools.count(1))
    return simplex_lattice(objectives, next(d for d, size in sizes if size >= FRONT_POINTS))


def products(radius: Number, factors: Number, cofactors: Number) -> list[Number]:
    """The objectives: radius × factors₁ ⋯ factorsₖ × cofactorsₖ₊₁, for k falling to 0."""
    lengths = list(itertools.accumulate(factors, operator.mul, initial=radius))
    return [lengths[-1], *(lengths[k] * cofactors[k] for k in reversed(range(len(cofactors))))]


def non_dominated_positions(curve: Callable[[np.ndarray], np.ndarray], count: int) -> np.ndarray:
    """Evenly spread x in [0, 1] at which `curve` is lower than at every smaller x."""
    positions = np.linspace(0, 1, 2**16)
    heights = curve(positions)
    is_lowest = heights == np.minimum.accumulate(heights)
    # The grid point at either end of an interval may lie just outside it.
    is_inside = is_lowest & np.append(is_lowest[1:], False) & np.append(True, is_lowest[:-1])
    return positions[is_inside][np.linspace(0, is_inside.sum() - 1, count).astype(int)]
