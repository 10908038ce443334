"""Plays episodes in an environment that is a pair of pure functions."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, PRNGKeyArray, PyTree

from evojax_core.engine.scores import Score
from evojax_core.kernels import random
from evojax_core.kernels.random.threefry import is_key
from evojax_core.kernels.trees import length
from evojax_core.kernels.xla.microbatch import map_rows
from evojax_core.kernels.xla.primitives import max_over_runs
from evojax_core.kernels.xla.rewriting import with_sines_unfused, with_small_products_unrolled
from evojax_core.problems.neural.episodes import Scoring, Totals, Trajectory, Transition
from evojax_core.problems.neural.policy import Policy, Statistics
from evojax_core.settings import Bundle

# `reset(key)` returns (observation, state).
Reset = Callable[[Array], PyTree]
# `step(key, state, action)` returns (observation, state, reward, done).
Step = Callable[[Array, PyTree, Array], PyTree]


class _Episode(NamedTuple):
    observation: PyTree
    state: PyTree
    memory: PyTree
    totals: Totals


class Simulator(NamedTuple):
    """An environment with the arguments of `rollout` that say how it is played and scored."""

    reset: Reset
    step: Step
    steps: int
    episodes: int
    scoring: Scoring

    def score(self, policy: Policy, memory: PyTree, key: PRNGKeyArray) -> Score:
        # Jitted, so that `_promoted` and the loop share one trace of the environment.
        @functools.partial(jax.jit, inline=True)
        def advance_all(batch: _Episode, time: Array) -> _Episode:
            keys = self._keys(key, time + 1)
            return jax.vmap(lambda *row: self._advance(policy, *row)[0])(batch, keys)

        def body(carry: tuple[Array, _Episode]) -> tuple[Array, _Episode]:
            time, batch = carry
            return time + 1, advance_all(batch, time)

        def is_running(carry: tuple[Array, _Episode]) -> Array:
            # Under vmap, a condition per candidate would add a select on every array at every step.
            return (carry[0] < self.steps) & max_over_runs(~carry[1].totals.done)

        batch = jax.vmap(lambda key: self._begin(policy, memory, key))(self._keys(key, 0))
        batch = _promoted(batch, lambda batch: advance_all(batch, jnp.int32(0)))
        batch = lax.while_loop(is_running, body, (jnp.int32(0), batch))[1]
        return self.scoring.score(batch.totals)

    def replay(self, policy: Policy, key: PRNGKeyArray) -> Trajectory:
        """The first episode of `score`. Python loops over it, since `steps` may be vast."""

        @eqx.filter_jit
        def begin(policy: Policy) -> _Episode:
            episode = self._begin(policy, policy.initial_memory, self._keys(key, 0)[0])
            return _promoted(episode, lambda episode: self._advance(policy, episode, key)[0])

        @eqx.filter_jit
        def advance(policy: Policy, episode: _Episode, time: Array) -> tuple[_Episode, PyTree]:
            episode, transition = self._advance(policy, episode, self._keys(key, time)[0])
            return episode, (transition.action, self.scoring.reward(transition))

        episodes = [begin(policy)]
        outcomes: list[PyTree] = []
        while len(outcomes) < self.steps and not episodes[-1].totals.done:
            episode, outcome = advance(policy, episodes[-1], jnp.int32(len(episodes)))
            episodes.append(episode)
            outcomes.append(outcome)
        observations = [episode.observation for episode in episodes]
        states = [episode.state for episode in episodes]
        return Trajectory.of(observations, states, *map(list, zip(*outcomes, strict=True)))

    def statistics(self, policies: Policy, key: PRNGKeyArray) -> Statistics:
        """The statistics of what each policy of a stack observes."""
        stack = Bundle.of(policies, eqx.is_array)

        def of_one(row: tuple[Bundle[Policy], PRNGKeyArray]) -> Statistics:
            policy = row[0].open()
            return self.score(policy, policy.initial_memory, row[1]).aux

        return jax.jit(lambda rows: map_rows(of_one, rows))(
            (stack, random.split(key, length(stack)))
        )

    def reward_count(self, policy: Policy) -> int:
        def returns(key: PRNGKeyArray) -> Array:
            episode = self._begin(policy, policy.initial_memory, key)
            return self._advance(policy, episode, key)[0].totals.returns

        return jax.eval_shape(returns, jax.random.key(0)).size

    def _keys(self, key: PRNGKeyArray, time: Array | int) -> PRNGKeyArray:
        return random.split(key, self.episodes, stream=time)

    def _begin(self, policy: Policy, memory: PyTree, key: PRNGKeyArray) -> _Episode:
        observation, state = self.reset(key)
        arrays = jax.tree.map(jnp.asarray, (observation, state, memory))
        return _Episode(*arrays, self.scoring.begin(policy, observation))  # type: ignore[call-arg]

    def _advance(
        self, policy: Policy, episode: _Episode, key: PRNGKeyArray
    ) -> tuple[_Episode, Transition]:
        action, memory = with_small_products_unrolled(
            lambda: policy.act(episode.observation, episode.memory)
        )
        # A copy, since Brax's steps write into the dicts of the state that they are given.
        state = jax.tree.map(lambda leaf: leaf, episode.state)
        observation, state, reward, done = with_sines_unfused(lambda: self.step(key, state, action))
        transition = Transition(episode.observation, action, state, reward, done)
        arrays = jax.tree.map(_shaped_like, (observation, state, memory), episode[:3])
        totals = self.scoring.add(episode.totals, policy, transition)
        return _Episode(*arrays, totals), transition  # type: ignore[call-arg]


def _shaped_like(new: PyTree, old: Array) -> Array:
    """`new` in the shape of `old`, and in a dtype that holds both."""
    if is_key(old):
        return new
    with jax.numpy_dtype_promotion("standard"):
        dtype = jnp.result_type(new, old)
    return jnp.asarray(new).astype(dtype).reshape(old.shape)


def _promoted(carry: PyTree, advance: Callable[[PyTree], PyTree]) -> PyTree:
    """The initial carry in the types that `advance` keeps.

    `reset` may return 0 for a float, and a total starts as a scalar even if vectors are added.
    """
    leaves, treedef = jax.tree.flatten(carry)
    pairs = list(zip(leaves, jax.tree.leaves(jax.eval_shape(advance, carry)), strict=True))
    if all((leaf.shape, leaf.dtype) == (like.shape, like.dtype) for leaf, like in pairs):
        return carry

    def promoted(leaf: Array, like: jax.ShapeDtypeStruct) -> Array:
        leaf = leaf if leaf.dtype == like.dtype else leaf.astype(like.dtype)
        return lax.broadcast_in_dim(leaf, like.shape, range(leaf.ndim))

    return _promoted(jax.tree.unflatten(treedef, [promoted(*pair) for pair in pairs]), advance)
