"""Policy search as a problem, in any environment that is a pair of pure functions."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import equinox as eqx
import jax
import numpy as np
from jaxtyping import PRNGKeyArray, PyTree

from evojax_core._compat import broadcasting, fresh_traces
from evojax_core.engine.problem import Problem
from evojax_core.engine.scores import Score
from evojax_core.problems.neural.episodes import Descriptor, Rewards, Scoring, Trajectory
from evojax_core.problems.neural.modes import Apply
from evojax_core.problems.neural.policy import MAX_LENGTH, Policy, initial_policy
from evojax_core.problems.neural.policy_spaces import policy_space
from evojax_core.problems.neural.simulation import Reset, Simulator, Step
from evojax_core.problems.neural.vector_simulation import VectorSimulator
from evojax_core.settings import check_integer
from evojax_core.settings.bundle import Untraced
from evojax_core.spaces import Real, Space
from evojax_core.spaces.parameters import Frozen

_MAX_STEPS = 2**31 - 2
# Fixed observation statistics come from this many random policies.
_SAMPLED_POLICIES = 64

Replay = Callable[[Policy, PRNGKeyArray], Trajectory]
AnySimulator = TypeVar("AnySimulator", Simulator, VectorSimulator)


class ControlProblem(Problem):
    """A `Problem` whose solutions are policies, and which can replay their episodes."""

    _replay: Untraced[Replay] = eqx.field(static=True)

    def __init__(
        self, fn: Callable[..., PyTree], space: Space, replay: Replay, **settings: Any
    ) -> None:
        super().__init__(fn, space, maximize=True, noise="shared", **settings)
        self._replay = Untraced(replay)

    def replay(self, policy: Policy, key: PRNGKeyArray | None = None) -> Trajectory:
        """Play one episode: the first of those that `evaluate(policy, key=key)` plays.

        Args:
            policy: A solution of this problem.
            key: The random key, by default `jax.random.key(0)`.

        Returns:
            The episode's `observations`, `states`, `actions` and `rewards`, as NumPy arrays.

        Example:
            trajectory = problem.replay(policy, jax.random.key(1))
            trajectory.rewards.sum()
        """
        if isinstance(policy, Policy):
            policy.check_single()
        problem = self.with_precision()
        with problem.precision(), broadcasting(), fresh_traces():
            policy = problem.space.read(policy)
            return self._replay.value(policy, jax.random.key(0) if key is None else key)


def rollout(
    reset: Reset,
    step: Step,
    actions: int | Real,
    model: PyTree = None,
    *,
    steps: int = 1000,
    episodes: int = 4,
    held_out_episodes: int = 100,
    rewards: Rewards | None = None,
    descriptor: Descriptor | None = None,
    average_descriptor: bool = False,
    reevaluate: bool = True,
    normalize: bool = True,
    memory: PyTree = None,
    apply: Apply | None = None,
    frozen: Frozen = (),
    x64: bool | None = None,
    name: str = "rollout",
) -> "ControlProblem":
    """Policy search: the mean return over episodes of an environment written in JAX.

    All candidates of a generation are evaluated on the same episodes. Stepping ends as soon as all
    episodes that are evaluated together have ended.

    Args:
        reset: `reset(key)` returns `(observation, state)`. Either may be any pytree.
        step: `step(key, state, action)` returns `(observation, state, reward, done)`. A vector
            of rewards makes a problem with several objectives.
        actions: The number of discrete actions, or an `evo.Real` space of continuous ones.
        model: An Equinox or Flax model from one observation to a number for each action. By
            default a network with one hidden layer of 16. It is always run in inference mode. For
            `NEAT`, give an `evo.Network` space.
        steps: The maximum length of an episode.
        episodes: The number of episodes in one evaluation.
        held_out_episodes: The number of fresh episodes for `result.best.held_out`, rounded up to
            a multiple of `episodes`.
        rewards: `rewards(state, action, reward)` gives one or more rewards in place of each step's
            own. `state` is the one after the step.
        descriptor: `descriptor(state)` gives the behaviour descriptor for `MAPElites`, from the
            state in which an episode ends. It is averaged over the episodes.
        average_descriptor: Whether to take the descriptor's mean over all steps instead.
        reevaluate: As for `evo.Problem`. False saves evaluating a whole archive in each generation.
        normalize: Whether observations are scaled by the running mean and variance of the run. With
            a descriptor or several rewards, they are those of some random policies, and stay fixed.
        memory: The initial state of a recurrent model, which is then called as
            `model(observation, memory)` and returns `(output, memory)`.
        apply: For plain parameters as `model`: `apply(model, observation)`.
        frozen: Parameters to leave as they are; see `evo.Weights`.
        x64: As for `evo.Problem`.
        name: The problem's name in tables and plots.

    Returns:
        A noisy problem to maximise. A solution is a `Policy`, which holds the trained `model`.

    Example:
        def reset(key):
            return jnp.ones(1), jnp.ones(1)

        def step(key, position, action):
            position = position + action
            return position, position, -abs(position[0]), False

        problem = evo.problems.rollout(reset, step, evo.Real(-0.1, 0.1, 1), steps=20)
        policy = evo.run(evo.PGPE(), problem, generations=20).best.solution
        policy(jnp.ones(1))
    """
    steps, episodes = checked_lengths(steps, episodes)
    shapes = jax.eval_shape(reset, jax.random.key(0))
    if not isinstance(shapes, tuple) or len(shapes) != 2 or not jax.tree.leaves(shapes[0]):
        raise TypeError(f"reset must return (observation, state), not {shapes}.")
    observation = jax.tree.map(lambda leaf: np.zeros(leaf.shape, np.float32), shapes[0])
    policy = initial_policy(observation, actions, model, apply, memory, normalize, name)
    scoring = Scoring(rewards, descriptor, average_descriptor, has_statistics=normalize)
    simulator = Simulator(reset, step, steps, episodes, scoring)
    with jax.enable_x64(x64 or jax.enable_x64.value), broadcasting(), fresh_traces():
        space, simulator, draws = prepared(policy, model, frozen, simulator, held_out_episodes)

    def score(policy: Policy, memory: PyTree, key: PRNGKeyArray) -> Score:
        return simulator.score(policy, memory, key)

    return ControlProblem(
        score,
        space,
        simulator.replay,
        args=(policy.initial_memory,),
        reevaluate=reevaluate,
        held_out=draws,
        x64=x64,
        name=name,
    )


def checked_lengths(steps: int, episodes: int) -> tuple[int, int]:
    steps = check_integer(steps, "steps", 1, _MAX_STEPS)
    return steps, check_integer(episodes, "episodes", 1, MAX_LENGTH)


def prepared(
    policy: Policy, model: PyTree, frozen: Frozen, simulator: AnySimulator, held_out_episodes: int
) -> tuple[Space, AnySimulator, int]:
    """The space, the simulator, and the number of evaluations for the held-out score."""
    held_out_episodes = check_integer(held_out_episodes, "held_out_episodes", 0, MAX_LENGTH)
    scoring = simulator.scoring
    has_objectives = simulator.reward_count(policy) > 1
    draws = 0 if has_objectives else math.ceil(held_out_episodes / simulator.episodes)
    space = policy_space(model, frozen, policy)
    if scoring.has_statistics and (has_objectives or scoring.descriptor is not None):
        # Running statistics would change the behaviour of every policy in an archive or a front.
        sample_key, episode_key = jax.random.split(jax.random.key(0))
        sampled = space.decode(space.sample(sample_key, _SAMPLED_POLICIES))
        policy = policy.with_statistics_of(simulator.statistics(sampled, episode_key))
        space = policy_space(model, frozen, policy)
        simulator = simulator._replace(scoring=scoring._replace(has_statistics=False))
    return space, simulator, draws
