"""What makes two cells the same, so that stored work is never continued under other settings."""

import dataclasses
import functools
import inspect
from typing import Any

import equinox as eqx
import jax
import numpy as np

from evojax_core.engine.objective import Objective
from evojax_core.engine.problem import Problem
from evojax_core.engine.tracing import digest
from evojax_core.kernels.threefry import is_key
from evojax_core.settings import Bundle
from evojax_core.settings.base import describe
from evojax_core.settings.schedules import Ramp

# A text for each thing that matters, by a name that a user would recognise.
Identity = dict[str, str]


def identify(value: Any, name: str) -> Identity:
    """An exact description of an algorithm, a space or any setting, the same in every process."""
    if isinstance(value, Bundle):
        return identify(value.open(), name)
    if isinstance(value, eqx.Module):
        members = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return {name: _code(type(value))} | identify(members, name)
    if isinstance(value, list | tuple):
        return identify(dict(enumerate(value)), name)
    if isinstance(value, dict):
        parts = (identify(item, f"{name}.{key}") for key, item in value.items())
        return {key: text for part in parts for key, text in part.items()}
    if eqx.is_array(value):
        is_short = not is_key(value) and value.size <= 6
        return {name: describe(value) if is_short else f"array {digest(value)}"}
    if isinstance(value, functools.partial):
        return identify([value.func, value.args, value.keywords], name)
    if inspect.isfunction(value):
        return {name: _code(value)} | identify(_captured(value), name)
    return {name: describe(value).split(" at 0x")[0]}


def identify_problem(problem: Problem, objective: Objective) -> Identity:
    plain = ("name", "maximize", "noise", "timed", "reevaluate", "optimum", "offset", "x64")
    return {
        "problem's function": objective.variants[0].program.fingerprint,
        "problem's args or constants": digest(*objective.data),
        **{f"problem's {name}": repr(getattr(problem, name)) for name in plain},
        **identify(problem.space, "problem's space"),
    }


def horizons(algorithm: Any) -> str:
    """A digest of where a fitted algorithm's schedules end, which may follow the budget."""
    nodes = jax.tree.leaves(algorithm, is_leaf=lambda node: isinstance(node, Ramp))
    return digest(*(np.array([n.horizon, n.evaluations]) for n in nodes if isinstance(n, Ramp)))


def key_of(identity: Identity) -> str:
    return digest(repr(sorted(identity.items())))


def differences(stored: Identity, wanted: Identity) -> list[str]:
    return [
        f"{name} was {stored.get(name, 'not set')} and is now {wanted.get(name, 'not set')}"
        for name in stored | wanted
        if stored.get(name) != wanted.get(name)
    ]


def _code(thing: Any) -> str:
    """A class's or a function's name, and for a user's own, a digest of its code."""
    if thing.__module__.partition(".")[0] == "evojax_core":
        return thing.__name__
    members = vars(thing).values() if inspect.isclass(thing) else [thing]
    codes = [member.__code__ for member in members if inspect.isfunction(member)]
    return f"{thing.__name__} with code {digest(*map(_instructions, codes))[:12]}"


def _instructions(code: Any) -> str:
    """What compiled code does, whatever its file, its line and its comments."""
    constants = [
        _instructions(item)
        if inspect.iscode(item)
        else repr(sorted(map(repr, item)) if isinstance(item, frozenset) else item)
        for item in code.co_consts
    ]
    return repr((code.co_code, code.co_names, constants))


def _captured(function: Any) -> dict[str, Any]:
    """The numbers and arrays that a function reads from around it."""
    around = inspect.getclosurevars(function)
    values = {**around.globals, **around.nonlocals, **dict(enumerate(function.__defaults__ or ()))}
    return {key: value for key, value in values.items() if eqx.is_array_like(value)}
