"""Reference directions in the space of objectives, for NSGA-III, MOEA/D and RVEA."""

import math
from typing import Any

import numpy as np
from jaxtyping import Float

from evojax_core.kernels.lattices import simplex_lattice
from evojax_core.settings import checked_field


def directions_field(**options: Any) -> Any:
    """A setting that holds the user's directions, each scaled to sum to 1, or None."""
    return checked_field(None, _checked_directions, **options)


def are_given(algorithm: Any, objectives: int) -> bool:
    """Returns whether to use `algorithm.directions`. Raises if they do not fit the objectives."""
    # A host function is taken to have one objective until it has been called.
    if algorithm.directions is None or objectives == 1:
        return False
    if (columns := algorithm.directions.shape[1]) != objectives:
        raise ValueError(
            f"{type(algorithm).__name__}'s directions have {columns} columns, but the function "
            f"returned {objectives} objectives. Give one column for each."
        )
    return True


def reference_directions(objectives: int, limit: int) -> Float[np.ndarray, "directions objectives"]:
    """Returns the largest Das-Dennis lattice of at most `limit` points.

    If all of it lies on the boundary of the simplex, an inner layer is added.
    """
    outer = _largest_lattice(objectives, limit)
    remaining = limit - len(outer)
    if objectives == 1 or (outer > 0).all(axis=1).any() or remaining < objectives:
        return outer
    return np.concatenate([outer, _largest_lattice(objectives, remaining) / 2 + 0.5 / objectives])


def _largest_lattice(objectives: int, limit: int) -> Float[np.ndarray, "points objectives"]:
    divisions = 1
    while objectives > 1 and math.comb(divisions + objectives, objectives - 1) <= limit:
        divisions += 1
    return simplex_lattice(objectives, divisions)


def _checked_directions(value: Any, name: str) -> np.ndarray | None:
    if value is None:
        return None
    rows = np.array(value, np.float64)
    if rows.ndim != 2 or not len(rows) or rows.shape[1] < 2:
        raise ValueError(
            f"{name} must have a row for each direction and a column for each of two or more "
            f"objectives, not the shape {rows.shape}."
        )
    if not (np.isfinite(rows).all() and (rows >= 0).all() and rows.any(axis=1).all()):
        raise ValueError(f"{name} must be finite and not negative, and no row may be all zeros.")
    return rows / rows.sum(axis=1, keepdims=True)
