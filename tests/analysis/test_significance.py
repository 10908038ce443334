"""Rank tests and Holm's correction, against worked values and SciPy."""

import itertools

import numpy as np
import pytest
from scipy import stats

from evojax_core.analysis import significance


def test_holm_on_a_worked_example():
    np.testing.assert_allclose(
        significance.holm(np.array([0.01, 0.04, 0.03, 0.005])), [0.03, 0.06, 0.06, 0.02]
    )


@pytest.mark.parametrize("levels", [1, 3, 10**6])
@pytest.mark.parametrize("runs", [1, 4, 8, 9, 40])
def test_all_pairs_mann_whitney_tests_equal_scipys(runs, levels):
    samples = np.random.default_rng(runs).integers(levels, size=(5, runs))
    samples += np.arange(5)[:, None] * (levels // 3)
    ranks = stats.rankdata(samples, "dense").reshape(samples.shape) - 1
    tests = [significance.RankedSamples(ranks).mann_whitney(row) for row in range(5)]
    effects, _, _, p_values = np.stack(tests, axis=1)
    for a, b in itertools.permutations(range(5), 2):
        if np.ptp(samples[[a, b]]):
            test = stats.mannwhitneyu(samples[b], samples[a])
            expected = test.statistic / runs**2 - 0.5, test.pvalue
        else:
            expected = 0, 1
        assert (effects[a, b], p_values[a, b]) == pytest.approx(expected, rel=1e-10, abs=1e-15)
    np.testing.assert_array_equal(effects, -effects.T)


@pytest.mark.parametrize("levels", [4, 10**6])
@pytest.mark.parametrize("count", [2, 9, 14, 50, 51])
def test_the_signed_rank_test_equals_scipys(count, levels):
    generator = np.random.default_rng(count)
    differences = generator.integers(1, levels, count) * generator.choice([-1, 1, 1], count)
    expected = stats.wilcoxon(differences).pvalue
    assert significance.wilcoxon(np.append(differences, 0))[0] == pytest.approx(expected, rel=1e-10)


@pytest.mark.parametrize("levels", [3, 10**9])
def test_samples_of_unequal_sizes(levels):
    generator = np.random.default_rng(0)
    sizes = [1, 5, 8, 9, 15, 400]
    samples = [generator.integers(levels, size=n) + n % 3 * (levels // 3) for n in sizes]
    ranks = stats.rankdata(np.concatenate(samples), "dense") - 1
    ranked = significance.RankedSamples(np.split(ranks, np.cumsum(sizes)[:-1]))
    mean_ranks = np.ones(len(sizes))
    for a, b in itertools.permutations(range(len(sizes)), 2):
        expected = stats.mannwhitneyu(samples[a], samples[b])
        assert ranked.mann_whitney(a).p[b] == pytest.approx(expected.pvalue, rel=1e-8)
        mean_ranks[a] += expected.statistic / (sizes[a] * sizes[b])
    np.testing.assert_allclose(ranked.mean_ranks(), mean_ranks)
