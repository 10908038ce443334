"""The extra mutation that timed problems switch on."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import evojax_core as evo
from evojax_core.algorithms.nes import base


@pytest.mark.parametrize(
    ("algorithm", "name"),
    [
        (evo.DE(), "DE(hypermutation=0.1)"),
        (evo.DE(hypermutation=0), "DE(hypermutation=0.0)"),
        (evo.ES(), "ES(hypermutation=0.1)"),
        (evo.ES(mutation=evo.mutation.Gaussian()), "ES(mutation=Gaussian())"),
        (evo.GA(), "GA()"),
        (
            evo.GA(mutation={"x": evo.mutation.SelfAdaptive()}),
            "GA(hypermutation=0.1, mutation={'x': SelfAdaptive()})",
        ),
        (evo.CMAES(), "CMAES()"),
        (
            evo.Restarts(evo.Islands(evo.PSO())),
            "Restarts(algorithm=Islands(algorithm=PSO(hypermutation=0.1)))",
        ),
    ],
)
def test_for_timed_problem_shows_hypermutation_in_the_repr(algorithm, name):
    assert repr(algorithm.for_timed_problem()) == name


def test_the_setting_has_the_same_effect_on_timed_and_static_problems():
    def sphere(x, generation=None):
        return (x * x).sum()

    def members(algorithm, timed):
        problem = evo.Problem(sphere, evo.Real(-1, 1, 3), timed=timed)
        return evo.run(algorithm, problem, generations=10).population.solutions

    plain = members(evo.DE(), False)
    mutated = members(evo.DE(hypermutation=0.1), False)
    assert not np.allclose(plain, mutated)
    np.testing.assert_allclose(members(evo.DE(hypermutation=0), True), plain, atol=1e-6)
    np.testing.assert_allclose(members(evo.DE(), True), mutated, atol=1e-6)


@pytest.mark.parametrize(
    "space", [evo.Real(0, 1, 5), evo.Bits(40), evo.Mixed(x=evo.Integer(0, 9999))], ids=repr
)
def test_hypermutation_is_the_probability_that_a_candidate_changes(space, key):
    algorithm = evo.GA(population_size=4000, hypermutation=0.3, elites=0).fitted(space)

    @jax.jit
    def changed():
        genomes = space.sample(key, 4000)
        state = algorithm.init(space, evo.Population(space.blank(0), jnp.zeros(0)), key)
        mutants = algorithm.hypermutated(space, state, genomes, key)
        return (jax.tree.leaves(mutants)[0] != jax.tree.leaves(genomes)[0]).any(axis=1).mean()

    assert changed() == pytest.approx(0.3, abs=0.03)


def test_an_implicit_population_recovers_after_a_shift(monkeypatch):
    monkeypatch.setattr(base, "_MAX_DENSE_GENES", 0)
    problem = evo.problems.shifting(evo.problems.sphere(3), period=300)
    result = evo.run(evo.SNES(), problem, generations=600, runs=3, history=601)
    assert result.population.solutions is None
    assert result.history.best[:, 300].min() > 0.1
    assert result.history.best[:, 599].max() < 1e-6
