"""Rollouts in environments written in plain JAX, which need neither gymnax nor Brax."""

import sys

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import evojax_core as evo
from evojax_core import problems
from evojax_core.spaces.parameters import named_leaves


def reset_with_cue(key):
    """The first observation says which action will pay, three steps later."""
    side = jax.random.bernoulli(key).astype(int)
    return 1000 + 0.01 * side.astype(float)[None], (side, 0)


def step_with_delay(key, state, action):
    side, time = state
    paid = ((time == 3) & (action == side)).astype(float)
    return jnp.full(1, 1000.005), (side, time + 1), paid, time == 3


class Recurrent(eqx.Module):
    cell: eqx.nn.GRUCell
    head: eqx.nn.Linear

    def __call__(self, observation, memory):
        memory = self.cell(observation, memory)
        return self.head(memory), memory


def test_a_recurrent_policy_needs_and_keeps_its_normalisation(key, tmp_path):
    model = Recurrent(eqx.nn.GRUCell(1, 3, False, key=key), eqx.nn.Linear(3, 2, False, key=key))
    problem = problems.rollout(
        reset_with_cue, step_with_delay, 2, model, memory=jnp.zeros(3), steps=10**9, episodes=8
    )
    settings = {"generations": 40, "checkpoint": tmp_path}
    result = evo.run(evo.PGPE(population_size=128), problem, **settings)
    policy = result.best.solution
    assert (result.best.value, result.best.held_out) == (1, 1)
    assert isinstance(policy.model, Recurrent)
    # Episodes end after four steps, however many they may have.
    assert (result.best.aux.count, policy.statistics.count) == (8 * 4, 40 * 128)
    assert float(policy.statistics.mean[0]) == pytest.approx(1000.005, abs=5e-4)
    assert float(policy.statistics.variance[0]) ** 0.5 == pytest.approx(0.0025, rel=0.05)
    assert problem.evaluate(policy, key=jax.random.key(9)) == 1
    for side in (0, 1):
        memory = jnp.zeros(3)
        for observation in (1000 + 0.01 * side, 1000.005, 1000.005, 1000.005):
            action, memory = policy([observation], memory)
        assert action == side
    stored = evo.load(tmp_path).best
    assert (stored.solution["statistics.mean"], stored.held_out) == (policy.statistics.mean, 1)
    warm = evo.init(evo.RandomSearch(population_size=1), problem, key, initial=stored.solution)
    assert warm.best.value == 1


def test_candidates_share_their_episodes_and_actions_keep_their_bounds():
    def step(key, state, action):
        outside = (action < jnp.float32([2, -1])).any() | (action[0] > 3)
        return state, state, jnp.where(outside, jnp.nan, state[0]), False

    actions = evo.Real([2, -1], [3, np.inf])
    problem = problems.rollout(
        lambda key: (jax.random.uniform(key, (1,)),) * 2, step, actions, steps=2
    )
    result = evo.run(evo.RandomSearch(), problem, generations=3)
    assert (np.ptp(result.population.values), result.failures) == (0, 0)
    assert len(set(result.history.mean)) == 3
    assert result.best.held_out == pytest.approx(1, abs=0.2)


def test_a_state_that_starts_as_an_integer_is_promoted():
    def step(key, state, action):
        position, previous = state
        return jnp.zeros(1), (position + 0.25, position), previous, False

    problem = problems.rollout(lambda key: (jnp.zeros(1), (0, 0)), step, 2, steps=5)
    assert problem.evaluate(problem.space.decode(problem.space.start)) == 0.25 + 0.5 + 0.75


class Reaching(eqx.Module):
    layer: eqx.nn.Linear

    def __call__(self, observation):
        return self.layer(jnp.append(observation["goal"], observation["arm"][0]))


@pytest.mark.parametrize("has_model", [False, True])
def test_observations_may_be_trees(has_model, key):
    def reset(key):
        observation = {"goal": jax.random.randint(key, (), 10, 12), "arm": jnp.ones((1, 2))}
        return observation, observation

    def step(key, observation, action):
        return observation, observation, action == observation["goal"] - 10, True

    model = Reaching(eqx.nn.Linear(3, 2, key=key)) if has_model else None
    problem = problems.rollout(reset, step, 2, model, episodes=16)
    best = evo.run(evo.PGPE(), problem, generations=20).best
    assert best.held_out == 1
    assert [best.solution({"goal": goal, "arm": [[1, 1]]}) for goal in (10, 11)] == [0, 1]


@pytest.mark.parametrize("wrapped", [jax.jit, lambda step: step])
def test_a_step_keeps_its_sines(wrapped):
    def step(key, angle, action):
        return angle[None], angle + 1, jnp.sin(angle) + 3 * jnp.cos(angle), False

    problem = problems.rollout(lambda key: (jnp.zeros(1), 0.0), wrapped(step), 2, steps=9)
    expected = (np.sin(np.arange(9)) + 3 * np.cos(np.arange(9))).sum()
    assert problem.evaluate(problem.space.decode(problem.space.start)) == pytest.approx(expected)


def test_a_step_may_write_into_its_state():
    def step(key, state, action):
        state["paid"] = 2.0
        return jnp.zeros(1), state, state["paid"], False

    problem = problems.rollout(lambda key: (jnp.zeros(1), {"paid": 0.0}), step, 2, steps=3)
    assert problem.evaluate(problem.space.decode(problem.space.start)) == 6


def test_errors_say_what_to_do(key, monkeypatch):
    with pytest.raises(ValueError, match=r"needs 2 outputs.*gives \(3,\).*last layer"):
        problems.rollout(reset_with_cue, step_with_delay, 2, eqx.nn.Linear(1, 3, key=key))
    with pytest.raises(ValueError, match=r"inputs of shape \(1,\).*first layer"):
        problems.rollout(reset_with_cue, step_with_delay, 2, eqx.nn.Linear(4, 2, key=key))
    with pytest.raises(TypeError, match="apply="):
        problems.rollout(reset_with_cue, step_with_delay, 2, {"weights": np.ones(2)})
    monkeypatch.setitem(sys.modules, "gymnax", None)
    with pytest.raises(ModuleNotFoundError, match="pip install gymnax"):
        problems.gymnax("CartPole-v1")


def reset_walker(key):
    return jnp.full(2, 500.0), jnp.zeros(2)


def step_walker(key, position, push):
    """The observation is far from 0, so that it saturates a network unless it is normalised."""
    position += push
    return 500 + position, position, -jnp.sum(push**2), jnp.abs(position).max() > 0.9


def walker(**options):
    actions = evo.Real(-0.2, 0.2, 2)
    return problems.rollout(reset_walker, step_walker, actions, steps=6, episodes=1, **options)


def test_every_elite_of_an_archive_does_what_the_archive_says():
    problem = walker(descriptor=lambda position: position, reevaluate=False)
    archive = evo.run(evo.MAPElites(low=-1, high=1, grid=(6, 6)), problem, generations=30).archive
    assert archive.coverage == 1
    np.testing.assert_allclose(archive.solutions.statistics.mean, 500, atol=0.5)
    for cell in (0, 15):
        elite = jax.tree.map(lambda leaf, cell=cell: leaf[cell], archive.solutions)
        trajectory = problem.replay(elite)
        np.testing.assert_allclose(trajectory.states[-1], archive.descriptors[cell], atol=1e-3)
        assert trajectory.rewards.sum() == pytest.approx(archive.values[cell], abs=1e-3)
    with pytest.raises(ValueError, match="stack of 36 policies"):
        problem.replay(archive.solutions)


@pytest.mark.parametrize("average", [False, True])
def test_a_replay_is_the_episode_that_is_scored(average):
    def step(key, time, action):
        ends = (time > 1) & jax.random.bernoulli(key, 0.3)
        return jax.random.normal(key, (1,)), time + 1, [action, 0.5], ends

    problem = problems.rollout(
        lambda key: (jnp.zeros(1), 0),
        step,
        2,
        steps=10**9,
        episodes=1,
        descriptor=lambda time: time,
        average_descriptor=average,
        normalize=False,
    )
    policy = problem.space.decode(problem.space.start)
    key = jax.random.key(3)
    observations, states, actions, rewards = problem.replay(policy, key)
    assert states.tolist() == list(range(len(actions) + 1))
    assert actions.tolist() == jax.vmap(policy)(observations[:-1]).tolist()
    score = problem.fn(policy, None, key=key)
    assert score.value.tolist() == rewards.sum(axis=0).tolist() == [actions.sum(), len(actions) / 2]
    assert score.descriptor.item() == (states[1:].mean() if average else states[-1])


@pytest.mark.slow
def test_neat_evolves_a_recurrent_policy_with_its_normalisation():
    network = evo.Network(1, 2, recurrent=True, max_hidden=1)
    problem = problems.rollout(reset_with_cue, step_with_delay, 2, network, episodes=8)
    best = evo.run(evo.NEAT(), problem, generations=20).best
    assert best.held_out == 1
    stored = problem.space.read(dict(named_leaves(best.solution)))
    assert float(stored.statistics.mean[0]) == pytest.approx(1000.005, abs=5e-4)
    assert stored.model.edges() == best.solution.model.edges()
