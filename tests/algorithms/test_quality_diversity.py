"""CMA-MAE and novelty search."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial import KDTree

import evojax_core as evo
from evojax_core.algorithms.novelty_search import novelties

SPACE = evo.Real(0, 1, 2)
NO_SEEDS = evo.Population(
    np.zeros((0, 2), np.float32),
    np.zeros(0, np.float32),
    evo.Details(np.zeros(0, np.float32), descriptor=np.zeros((0, 2), np.float32)),
)


@pytest.mark.parametrize("rate", [0, 0.1, 1])
def test_thresholds_follow_the_papers_batch_update(rate, key):
    algorithm = evo.CMAMAE(grid=2, emitters=1, threshold=20).for_maximised_problem()
    state = jax.jit(lambda: algorithm.init(SPACE, NO_SEEDS, key))()
    annealed = jax.jit(algorithm.replace(learning_rate=rate)._annealed)
    rng = np.random.default_rng(0)
    thresholds = np.full(4, 20.0)
    for _ in range(5):
        values = rng.uniform(0, 100, 12).astype(np.float32)
        cells = rng.integers(4, size=12, dtype=np.int32)
        state, shortfalls = annealed(state, -values, cells)
        np.testing.assert_allclose(-shortfalls, values - thresholds[cells], atol=1e-4)
        for cell in range(4):
            accepted = values[(cells == cell) & (values > thresholds[cell])]
            if len(accepted):
                kept = (1 - rate) ** len(accepted)
                thresholds[cell] = kept * thresholds[cell] + (1 - kept) * accepted.mean()


def test_cma_mae_explores_although_every_value_is_worse_than_the_baseline():
    def score(x):
        return evo.Score(1 + ((x - 0.5) ** 2).sum(), descriptor=x[:2])

    problem = evo.Problem(score, evo.Real(0, 1, 5))
    plain, annealed = (
        evo.run(
            evo.CMAMAE(grid=10, emitters=2, learning_rate=rate), problem, generations=200
        ).archive
        for rate in (0, 0.1)
    )
    assert annealed.coverage > 0.95 > plain.coverage
    # The best of a cell has its other three variables at 0.5.
    assert np.nanmedian(np.abs(annealed.solutions[:, 2:] - 0.5)) < 0.05


@pytest.mark.parametrize("k", [3, 50])
def test_novelty_is_the_mean_distance_to_the_nearest_others(k):
    others = np.random.default_rng(0).random((30, 2), np.float32)
    present = np.arange(30) < 25
    distances = KDTree(others[present]).query(others[:10], min(k, 24) + 1)[0][:, 1:]
    actual = jax.jit(novelties, static_argnums=3)(others[:10], others, present, k)
    np.testing.assert_allclose(actual, distances.mean(axis=1), 1e-5)


def test_novelty_search_reaches_behaviours_that_sampling_does_not():
    # The mean of 20 uniform variables has a standard deviation of 0.065.
    problem = evo.Problem(
        lambda x: evo.Score(jnp.float32(0), descriptor=x.reshape(2, -1).mean(axis=1)),
        evo.Real(0, 1, 40),
    )
    algorithm = evo.NoveltySearch(grid=10, population_size=40, memory=200)
    assert evo.run(algorithm, problem, generations=300).archive.coverage > 0.7
