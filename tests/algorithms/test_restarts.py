"""Restarts at a fixed size, IPOP and BIPOP."""

import chex
import numpy as np
import pytest

import evojax_core as evo
from evojax_core import problems


def population_sizes(result):
    return set(np.diff(result.history.evaluations[0][: result.generations[0]]).tolist())


def test_populations_grow_by_default_only_if_none_was_given():
    problem = problems.rastrigin(3)
    settings = {"evaluations": 6000, "runs": 4, "history": 1001}
    growing = evo.run(evo.CMAES(), problem, **settings)
    assert {7, 14, 28} <= population_sizes(growing) <= {7, 14, 28, 56, 112}
    assert (growing.evaluations <= 6000).all()
    chex.assert_shape(growing.population.solutions, (4, 7, 3))
    fixed = evo.run(evo.CMAES(population_size=7), problem, **settings)
    assert population_sizes(fixed) == {7}
    assert (np.diff(np.log(fixed.history.step_size)) > 3).sum(axis=1).min() >= 3


def test_bipop_returns_to_small_populations():
    result = evo.run(
        evo.CMAES(restarts="bipop"), problems.rastrigin(3), evaluations=6000, runs=4, history=1001
    )
    steps = np.diff(result.history.evaluations[0][: result.generations[0]])
    assert (np.diff(steps) > 0).any()
    assert (np.diff(steps) < 0).any()


@pytest.mark.slow
def test_restarts_let_a_local_search_escape_local_optima():
    problem = problems.rastrigin(2)
    local_search = evo.OnePlusOne()
    alone, restarted = (
        evo.run(algorithm, problem, target=1e-3, evaluations=20_000, runs=50)
        for algorithm in (local_search, evo.Restarts(local_search, patience=30))
    )
    assert (alone.stop_reason == "target").mean() < 0.3
    assert (restarted.stop_reason == "target").mean() > 0.9
