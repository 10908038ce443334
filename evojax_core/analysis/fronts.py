"""Pareto fronts on the host, and how good they are. Points are rows of costs."""

import numpy as np

from evojax_core.settings.extras import extra

_BLOCK = 512


def non_dominated(points: np.ndarray) -> np.ndarray:
    """The rows that no other dominates, in order of the first cost. Equal rows count once."""
    order = np.lexsort(points.T[::-1])
    kept = order[:0]
    for start in range(0, len(order), _BLOCK):
        block = order[start : start + _BLOCK]
        rivals = np.concatenate([kept, block])
        # In this order, only an earlier row can dominate, and its first cost is no higher.
        beaten = np.tri(len(block), len(rivals), len(kept) - 1, bool)
        for column in points.T[1:]:
            beaten &= column[rivals] <= column[block, None]
        kept = np.concatenate([kept, block[~beaten.any(axis=1)]])
    return kept


def beyond(points: np.ndarray) -> np.ndarray:
    """A reference point a tenth of the points' extent past their worst corner."""
    extent = np.ptp(points, axis=0)
    return points.max(axis=0) + 0.1 * np.where(extent > 0, extent, 1)


def hypervolume(points: np.ndarray, reference: np.ndarray) -> float:
    moocore = extra("moocore", "Hypervolume")
    return float(moocore.hypervolume(points, ref=reference)) if len(points) else 0.0


def igd_plus(points: np.ndarray, front: np.ndarray) -> float:
    moocore = extra("moocore", "IGD+")
    return float(moocore.igd_plus(points, ref=front)) if len(points) else np.inf
