"""Environments from gymnax, Brax and Gymnasium, as problems like those of `rollout`."""

import contextlib
import difflib
import types
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray, PyTree

from evojax_core._compat import keeps_traces
from evojax_core.problems.neural.control import ControlProblem, checked_lengths, prepared, rollout
from evojax_core.problems.neural.episodes import Descriptor, Rewards, Scoring
from evojax_core.problems.neural.modes import Apply
from evojax_core.problems.neural.policy import initial_policy
from evojax_core.problems.neural.simulation import Reset, Step
from evojax_core.problems.neural.vector_simulation import EnvironmentPool, VectorSimulator
from evojax_core.settings import check_integer
from evojax_core.settings.extras import extra
from evojax_core.spaces import Real
from evojax_core.spaces.parameters import Frozen

_DEFAULT_STEPS = 1000


def gymnax(
    name: str, model: PyTree = None, *, params: Mapping[str, object] | None = None, **options: Any
) -> ControlProblem:
    """Policy search in a gymnax environment. It needs the `gymnax` extra.

    Episodes end at its time limit, "max_steps_in_episode", or after `steps` if that is sooner.

    Args:
        name: The environment, such as "CartPole-v1".
        model: The policy's model, as for `rollout`.
        params: Changes to the environment's parameters, such as `{"gravity": 3.7}`.
        options: Those of `rollout`.

    Returns:
        A problem as from `rollout`.

    Example:
        problem = evo.problems.gymnax("CartPole-v1", episodes=8)
    """
    library = extra("gymnax", "problems.gymnax")
    _check_name(name, library.registered_envs)
    environment, settings = library.make(name)
    settings = settings.replace(**(params or {}))
    space = environment.action_space(settings)
    if hasattr(space, "n"):
        actions: int | Real = int(space.n)
    else:
        actions = Real(np.asarray(space.low), np.asarray(space.high), space.shape, dtype="float32")

    def reset(key: PRNGKeyArray) -> tuple[Array, PyTree]:
        return environment.reset_env(key, settings)

    def step(key: PRNGKeyArray, state: PyTree, action: Array) -> PyTree:
        # gymnax's `step` computes a reset every time for its auto-reset, which is not needed here.
        return environment.step_env(key, state, action, settings)[:4]

    limit = settings.max_steps_in_episode
    options["steps"] = min(check_integer(options.get("steps", limit), "steps", 1), limit)
    return _rollout(reset, step, actions, model, {"name": name} | options)


def brax(
    name: str, model: PyTree = None, *, backend: str | None = None, **options: Any
) -> ControlProblem:
    """Policy search in a Brax environment. It needs the `brax` extra.

    Args:
        name: The environment, such as "hopper".
        model: The policy's model, as for `rollout`.
        backend: The physics backend, by default the environment's own. "positional" and "spring"
            are faster, but have other dynamics.
        options: Those of `rollout`. Here `episodes` is 1 by default.

    Returns:
        A problem as from `rollout`.

    Example:
        problem = evo.problems.brax("inverted_pendulum", backend="spring", steps=200)
    """
    library = extra("brax.envs", "problems.brax")
    _check_name(name, library._envs)
    environment = library.get_environment(name, **({} if backend is None else {"backend": backend}))

    def reset(key: PRNGKeyArray) -> tuple[Array, PyTree]:
        with _patched_fluid_clip():
            state = environment.reset(key)
        return state.obs, state

    def step(key: PRNGKeyArray, state: PyTree, action: Array) -> PyTree:
        with _patched_fluid_clip():
            state = environment.step(state, action)
        return state.obs, state, state.reward, state.done

    actions = Real(-1, 1, environment.action_size, dtype="float32")
    return _rollout(reset, step, actions, model, {"episodes": 1, "name": name} | options)


def gymnasium(
    name: str,
    model: PyTree = None,
    *,
    params: Mapping[str, object] | None = None,
    steps: int | None = None,
    episodes: int = 1,
    held_out_episodes: int = 20,
    rewards: Rewards | None = None,
    descriptor: Descriptor | None = None,
    average_descriptor: bool = False,
    reevaluate: bool = True,
    normalize: bool = True,
    memory: PyTree = None,
    apply: Apply | None = None,
    frozen: Frozen = (),
) -> ControlProblem:
    """Policy search in a Gymnasium environment. It needs the `gymnasium` extra.

    A generation plays all its episodes in one vector environment on the host, and one JAX call
    gives the actions of all candidates at each step. They share their episodes' seeds, unless the
    environment has a vectorised form of its own, as CartPole does, which takes only one seed.

    Args:
        name: A registered environment, such as "Acrobot-v1", with `Discrete` or `Box` actions.
        model: The policy's model, as for `rollout`.
        params: Keywords for `gymnasium.make_vec`, such as `{"g": 3.7}` or `wrappers`.
        steps: The maximum length of an episode. By default the environment's limit, or 1,000.
        episodes, held_out_episodes, normalize, memory, apply, frozen: As for `rollout`.
        rewards, descriptor: As for `rollout`, with the observation in place of the state.
        average_descriptor, reevaluate: As for `rollout`.

    Returns:
        A problem as from `rollout`, with a host function.

    Example:
        problem = evo.problems.gymnasium("CartPole-v1")
    """
    library = extra("gymnasium", "problems.gymnasium")
    pool = EnvironmentPool(name, dict(params or {}))
    try:
        with pool.borrowed(1) as environments:
            observation = environments.single_observation_space.sample()
            actions = _actions_of(environments.single_action_space, library.spaces)
            limit = environments.spec.max_episode_steps or _DEFAULT_STEPS
    except library.error.UnregisteredEnv as error:
        raise ValueError(f"There is no environment {name!r}. {error}") from None
    if not all(np.asarray(part).dtype.kind in "biuf" for part in jax.tree.leaves(observation)):
        raise TypeError(
            f"A policy needs numbers, but {name} has observations like {observation!r}."
        )
    observation = jax.tree.map(lambda part: np.zeros(np.shape(part), np.float32), observation)
    policy = initial_policy(observation, actions, model, apply, memory, normalize, name)
    scoring = Scoring(rewards, descriptor, average_descriptor, has_statistics=normalize)
    lengths = checked_lengths(limit if steps is None else steps, episodes)
    simulator = VectorSimulator(pool, policy, *lengths, scoring)
    space, simulator, draws = prepared(policy, model, frozen, simulator, held_out_episodes)
    return ControlProblem(
        simulator.scores,
        space,
        simulator.replay,
        host=True,
        batched=True,
        trials=False,
        reevaluate=reevaluate,
        held_out=draws,
        name=name,
    )


def _actions_of(space: Any, spaces: Any) -> int | Real:
    """A Gymnasium space as the `actions` of `rollout`."""
    if isinstance(space, spaces.Discrete) and space.start == 0:
        return int(space.n)
    if isinstance(space, spaces.Box) and space.dtype.kind == "f":
        return Real(space.low, space.high, space.shape, dtype="float32")
    raise TypeError(
        f"Actions must be Discrete from 0, or a Box of floats, not {space}. Convert them with a "
        "wrapper: params={'wrappers': [...]}."
    )


@contextlib.contextmanager
def _patched_fluid_clip() -> Iterator[None]:
    """Brax 0.14 computes the swimmer's drag with `clip(a_min=)`, which JAX no longer accepts."""

    def clip(x: Array, *bounds: Array, a_min: float | None = None, **named: Array) -> Array:
        return jnp.clip(x, *bounds, **named) if a_min is None else jnp.clip(x, a_min)

    fluid = extra("brax.fluid", "problems.brax")
    fluid.jp = types.SimpleNamespace(**(vars(jnp) | {"clip": clip}))
    try:
        yield
    finally:
        fluid.jp = jnp


def _rollout(
    reset: Reset, step: Step, actions: int | Real, model: PyTree, options: dict[str, Any]
) -> ControlProblem:
    options.setdefault("x64", False)
    # These read no state that a user can change, so JAX may cache their traces.
    return rollout(
        keeps_traces(jax.jit(reset)), keeps_traces(jax.jit(step)), actions, model, **options
    )


def _check_name(name: str, names: Iterable[str]) -> None:
    if name not in names:
        choices = difflib.get_close_matches(str(name), list(names)) or list(names)
        raise ValueError(f"There is no environment {name!r}. Try {', '.join(choices)}.")
