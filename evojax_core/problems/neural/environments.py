"""Environments from gymnax and Brax, as `rollout` problems.

Their functions read nothing that a user can change, so they are jitted, and traced only once.
"""

import difflib
from collections.abc import Iterable, Mapping
from typing import Any

import jax
import numpy as np
from jax import Array

from evojax_core.engine.problem import Problem
from evojax_core.problems.neural.control import rollout
from evojax_core.settings.extras import extra
from evojax_core.spaces import Real


def gymnax(
    name: str, model: Any = None, *, params: Mapping[str, Any] | None = None, **options: Any
) -> Problem:
    """The return in a gymnax environment, such as "CartPole-v1". See `rollout` for the options.

    `params` changes some of the environment's parameters, as in `{"gravity": 3.7}`.
    """
    library = extra("gymnax", "problems.gymnax")
    _check_name(name, library.registered_envs)
    environment, settings = library.make(name)
    settings = settings.replace(**(params or {}))
    space = environment.action_space(settings)
    if hasattr(space, "n"):
        actions: Any = int(space.n)
    else:
        actions = Real(np.asarray(space.low), np.asarray(space.high), space.shape, dtype="float32")

    def reset(key: Array) -> Any:
        return environment.reset_env(key, settings)

    def step(key: Array, state: Any, action: Array) -> Any:
        # `step` would also reset in every step, for the sake of episodes that we do not play.
        return environment.step_env(key, state, action, settings)[:4]

    usual = {"steps": settings.max_steps_in_episode, "name": name}
    return rollout(jax.jit(reset), jax.jit(step), actions, model, **(usual | options))


def brax(name: str, model: Any = None, *, backend: str = "positional", **options: Any) -> Problem:
    """The return in a Brax environment, such as "hopper". See `rollout` for the options."""
    library = extra("brax.envs", "problems.brax")
    _check_name(name, library._envs)
    environment = library.get_environment(name, backend=backend)

    def reset(key: Array) -> Any:
        state = environment.reset(key)
        return state.obs, state

    def step(key: Array, state: Any, action: Array) -> Any:
        state = environment.step(state, action)
        return state.obs, state, state.reward, state.done

    actions = Real(-1, 1, environment.action_size, dtype="float32")
    usual: dict[str, Any] = {"episodes": 1, "name": name}
    return rollout(jax.jit(reset), jax.jit(step), actions, model, **(usual | options))


def _check_name(name: str, known: Iterable[str]) -> None:
    if name not in known:
        choices = difflib.get_close_matches(str(name), list(known)) or list(known)
        raise ValueError(f"There is no environment {name!r}. Try {', '.join(choices)}.")
