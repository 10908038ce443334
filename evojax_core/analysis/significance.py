"""Two-sided rank tests for many pairs at once, with the p-values of SciPy's default methods."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

# The sizes up to which SciPy uses a statistic's exact distribution.
_MAX_EXACT_RUNS = 8
_MAX_EXACT_DIFFERENCES = 50
_MAX_EXACT_TIED_DIFFERENCES = 13


def holm(p_values: np.ndarray) -> np.ndarray:
    """Holm's adjusted p-values, which control the family-wise error rate."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1)


def check_level(alpha: float) -> None:
    if not 0 < alpha < 1:
        raise ValueError(f"alpha must lie between 0 and 1, not {alpha}.")


def is_significant(p_values: np.ndarray, alpha: float) -> np.ndarray:
    check_level(alpha)
    return p_values < alpha


def bonferroni(p_values: np.ndarray, algorithms: int) -> np.ndarray:
    """Adjusted for all pairs of algorithms, since the data chose which pairs were tested."""
    return np.minimum(p_values * max(algorithms * (algorithms - 1) // 2, 1), 1)


class RankSumTests(NamedTuple):
    """Mann-Whitney tests of one sample against others, with one entry for each of those.

    Attributes:
        effect: The probability that an entry of the one sample is lower than an entry of the
            other, with ties counted half, minus 1/2.
        variance: The effect's variance if both have one distribution.
        step: What one pair of entries adds to the effect.
        p: The p-value.
    """

    effect: np.ndarray
    variance: np.ndarray
    step: np.ndarray
    p: np.ndarray


class RankedSamples:
    """Samples of any sizes, given as dense ranks from 0 among all their entries."""

    def __init__(self, samples: Sequence[np.ndarray]) -> None:
        self._samples = samples
        self._sizes = np.array([len(sample) for sample in samples])
        self._starts = self._sizes.cumsum() - self._sizes
        self._ranks = np.concatenate(samples)
        self._levels = int(self._ranks.max()) + 1
        owners = np.repeat(np.arange(len(samples)), self._sizes)
        _, indices, counts = np.unique(
            owners * self._levels + self._ranks, return_inverse=True, return_counts=True
        )
        # For each entry, how many in its own sample equal it.
        self._own_ties = counts[indices].astype(float)

    def mean_ranks(self) -> np.ndarray:
        """For each sample, 1 + Σ P(an entry of another sample is lower), with ties counted half."""
        mass = np.bincount(self._ranks, np.repeat(1 / self._sizes, self._sizes))
        lower = (mass.cumsum() - mass / 2)[self._ranks]
        # Rounded, so that equal ranks are equal floats.
        return (self._sums(lower) / self._sizes + 0.5).round(10)

    def mann_whitney(self, index: int) -> RankSumTests:
        """Tests of one sample against each, itself included."""
        size = self._sizes[index]
        counts = np.bincount(self._samples[index], minlength=self._levels)
        doubled_u = self._sums((2 * counts.cumsum() - counts)[self._ranks])
        pairs = size * self._sizes
        total = size + self._sizes
        # The tie correction is Σ (s + t)³ - (s + t), with s and t each rank's count in the samples.
        shared = counts[self._ranks]
        cubes = self._sums(self._own_ties**2)
        ties = cubes[index] + cubes + 3 * self._sums(shared * (shared + self._own_ties)) - total
        variance = np.maximum(total + 1 - ties / (total * (total - 1)), 0) / (12 * pairs)
        # One division of integers, so that equal effects are equal floats whatever their sign.
        effect = (doubled_u - pairs) / (2 * pairs)
        p_values = normal_p(effect, variance, 1 / pairs)
        is_exact = (ties == 0) & (np.minimum(size, self._sizes) <= _MAX_EXACT_RUNS)
        smaller_u = np.minimum(doubled_u, 2 * pairs - doubled_u) // 2
        for other in set(self._sizes[is_exact].tolist()):
            chosen = is_exact & (self._sizes == other)
            distribution = _u_distribution(*sorted((int(size), other)))
            p_values[chosen] = np.minimum(2 * distribution[smaller_u[chosen]], 1)
        return RankSumTests(effect, variance, 1 / pairs, p_values)

    def _sums(self, entries: np.ndarray) -> np.ndarray:
        return np.add.reduceat(entries, self._starts)


def normal_p(effect: np.ndarray, variance: np.ndarray, step: np.ndarray) -> np.ndarray:
    """P-values by the normal approximation, with a continuity correction of half a step."""
    distance = np.maximum(np.abs(effect) - step / 2, 0)
    return 2 * special.ndtr(-distance / np.sqrt(np.where(distance > 0, variance, 1)))


def wilcoxon(differences: np.ndarray) -> tuple[float, bool]:
    """The signed-rank test's p-value, and whether it favours the positive. Zeros are dropped."""
    differences = differences[differences != 0]
    count = len(differences)
    _, groups, sizes = np.unique(np.abs(differences), return_inverse=True, return_counts=True)
    doubled_ranks = (2 * sizes.cumsum() - sizes + 1)[groups]
    total = count * (count + 1)
    positive = int(doubled_ranks[differences > 0].sum())
    smaller = min(positive, total - positive)
    if count <= (_MAX_EXACT_DIFFERENCES if len(sizes) == count else _MAX_EXACT_TIED_DIFFERENCES):
        distribution = _signed_rank_distribution(tuple(sorted(doubled_ranks.tolist())))
        tail = distribution[smaller]
    else:
        deviation = np.sqrt(np.square(doubled_ranks, dtype=float).sum() / 4)
        tail = special.ndtr((smaller - total / 2) / deviation)
    return min(2 * float(tail), 1.0), positive > smaller


@functools.lru_cache(maxsize=256)
def _u_distribution(smaller: int, larger: int) -> np.ndarray:
    """The lower half of U's cumulative distribution, for samples of these sizes with no ties."""
    # The counts are the coefficients of Π (1 - q^(larger + i)) / (1 - q^i), for i up to smaller.
    counts = np.zeros(smaller * larger // 2 + 1)
    counts[0] = 1
    for i in range(1, smaller + 1):
        counts[larger + i :] -= counts[: -(larger + i)].copy()
        for start in range(i):
            counts[start::i] = counts[start::i].cumsum()
    return counts.cumsum() / special.comb(smaller + larger, smaller)


@functools.lru_cache(maxsize=4096)
def _signed_rank_distribution(ranks: tuple[int, ...]) -> np.ndarray:
    """The cumulative distribution of the sum of a random subset of `ranks`."""
    probabilities = np.zeros(sum(ranks) + 1)
    probabilities[0] = 1
    for rank in ranks:
        probabilities = (probabilities + np.roll(probabilities, rank)) / 2
    return probabilities.cumsum()
