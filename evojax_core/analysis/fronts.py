"""Pareto fronts on the host, and how good they are. Points are rows of costs."""

import numpy as np

from evojax_core.settings.extras import extra

_BLOCK_ROWS = 512
# With eight objectives, one exact hypervolume of 150 points takes a second.
_MAX_EXACT_OBJECTIVES = 6
_DIRECTIONS = 1 << 14


def non_dominated(points: np.ndarray) -> np.ndarray:
    """The indices of the non-dominated rows, by rising first cost. Equal rows count once."""
    order = np.lexsort(points.T[::-1])
    front = order[:0]
    for start in range(0, len(order), _BLOCK_ROWS):
        block = order[start : start + _BLOCK_ROWS]
        earlier = np.concatenate([front, block])
        # In lexicographic order only an earlier row can dominate, and its first cost is no higher.
        is_dominated = np.tri(len(block), len(earlier), len(front) - 1, bool)
        for column in points.T[1:]:
            is_dominated &= column[earlier] <= column[block, None]
        front = np.concatenate([front, block[~is_dominated.any(axis=1)]])
    return front


def is_non_dominated(points: np.ndarray) -> np.ndarray:
    """The rows that `non_dominated` gives, as a mask. It needs moocore, and scales to millions."""
    moocore = extra("moocore", "An unbounded archive")
    return moocore.is_nondominated(points) if len(points) else np.zeros(0, bool)


def reference_point(points: np.ndarray) -> np.ndarray:
    """A reference point a tenth of the points' extent past their worst corner."""
    extent = np.ptp(points, axis=0)
    return points.max(axis=0) + 0.1 * np.where(extent > 0, extent, 1)


def hypervolume(points: np.ndarray, reference: np.ndarray) -> float:
    """The volume that `points` dominate, bounded by `reference`."""
    moocore = extra("moocore", "Hypervolume")
    return float(moocore.hypervolume(points, ref=reference)) if len(points) else 0.0


def quick_hypervolume(points: np.ndarray, reference: np.ndarray) -> float:
    """`hypervolume`, or with many objectives an estimate of it that is not random."""
    if len(reference) <= _MAX_EXACT_OBJECTIVES:
        return hypervolume(points, reference)
    gaps = reference - points[(points < reference).all(axis=1)]
    if not len(gaps):
        return 0.0
    # The directions are spread evenly, which suits objectives of equal scale.
    scales = gaps.max(axis=0)
    moocore = extra("moocore", "Hypervolume")
    volume = moocore.hv_approx(-gaps / scales, ref=0 * scales, nsamples=_DIRECTIONS)
    return float(volume * scales.prod())


def igd_plus(points: np.ndarray, front: np.ndarray) -> float:
    """IGD+: the mean distance from each point of `front` to the region that `points` dominate."""
    moocore = extra("moocore", "IGD+")
    return float(moocore.igd_plus(points, ref=front)) if len(points) else np.inf
