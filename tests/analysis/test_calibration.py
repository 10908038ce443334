"""Tests and intervals hold their stated levels, in simulations and through real sweeps."""

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import evojax_core as evo
from evojax_core import problems
from evojax_core.analysis import runtimes

pytestmark = pytest.mark.usefixtures("optimised")

SPHERES = evo.grid(problems.bbob, function=1, dimension=5, instance=range(1, 16))
SEEDS = 20
PAIRS = 10


class OnStream(evo.Algorithm):
    """The same algorithm with other random numbers."""

    inner: evo.Algorithm
    stream: np.ndarray

    def fitted(self, space):
        return OnStream(self.inner.fitted(space), self.stream)

    def init(self, space, seeds, key):
        return self.inner.init(space, seeds, jax.random.fold_in(key, self.stream))

    def ask(self, space, state, key):
        return self.inner.ask(space, state, jax.random.fold_in(key, self.stream))

    def tell(self, space, pending, scored, key):
        return self.inner.tell(space, pending, scored, key)


# CMA-ES makes nearly the same steps on every instance if it gets the same random numbers.
TWINS = {
    str(stream): OnStream(evo.CMAES(restarts=None), np.array(stream, np.uint32))
    for stream in range(2 * PAIRS)
}


@pytest.mark.parametrize(
    ("instances", "runs"),
    [(15, 1), (1, 15), (5, 3)],
)
@pytest.mark.slow
def test_an_algorithm_seldom_differs_from_itself_and_its_ert_is_covered(instances, runs):
    # About half of the runs succeed within this budget.
    budget = {"evaluations": 275, "tolerance": 1e-2, "runs": runs}
    studies = [evo.sweep(TWINS, SPHERES[:instances], seed=s, **budget) for s in range(SEEDS)]
    # Pairs that share no algorithm are independent.
    tests = pd.concat([study.compare() for study in studies])
    first, second = (tests[side].astype(int) // 2 for side in ("first", "second"))
    p_values = tests["p"][first == second]
    assert len(p_values) == SEEDS * PAIRS
    fewest, most = stats.binom.interval(0.999, len(p_values), 0.05)
    assert fewest <= (p_values < 0.05).sum() <= most

    tables = [study.to_dataframe() for study in studies]
    hits, spent = (
        np.concatenate([table[name] for table in tables])
        for name in ("hitting_time", "evaluations")
    )
    assert 0.2 < np.isfinite(hits).mean() < 0.8
    ert = runtimes.expected_running_time(hits, spent)
    low, high = np.concatenate([study.summary()[["ert_low", "ert_high"]] for study in studies]).T
    assert ((ert < low) | (high < ert)).sum() <= stats.binom.isf(0.001, len(low), 0.05)


BUDGET = 20_000
HITTING_TIMES = {
    "all succeed": lambda rng, size: 700 * rng.lognormal(0, 0.07, size),
    "heavy tail": lambda rng, size: 300 * rng.lognormal(0, 1.5, size),
    "rare luck": lambda rng, size: np.where(rng.random(size) < 0.1, 50, 700),
    "rare failures": lambda rng, size: np.where(rng.random(size) < 0.05, np.inf, 700),
    "rare successes": lambda rng, size: np.where(rng.random(size) < 0.1, 700, np.inf),
}


@pytest.mark.parametrize("runs", [1, 5, 15, 100])
@pytest.mark.parametrize("name", HITTING_TIMES)
def test_the_ert_interval_covers_whatever_the_distribution(name, runs):
    def sample(size):
        times = HITTING_TIMES[name](generator, size)
        return np.where(times <= BUDGET, times, np.nan), np.minimum(times, BUDGET)

    generator = np.random.default_rng(0)
    ert = runtimes.expected_running_time(*sample(10**6))
    low, high = np.transpose(
        [runtimes.ert_interval(*sample(runs), BUDGET, 0.95) for _ in range(200)]
    )
    assert ((ert < low) | (high < ert)).sum() <= stats.binom.isf(0.005, 200, 0.05)


@pytest.mark.parametrize(("successes", "runs"), [(0, 15), (3, 15), (15, 15), (50, 100)])
def test_the_ert_interval_is_clopper_pearsons_when_every_run_costs_the_same(successes, runs):
    hits = np.where(np.arange(runs) < successes, 1, np.nan)
    low, high = runtimes.ert_interval(hits, np.ones(runs), 1, 0.95)
    rate = stats.binomtest(successes, runs).proportion_ci(0.95, "exact")
    assert (1 / high, 1 / low) == pytest.approx(rate, abs=0.015)
