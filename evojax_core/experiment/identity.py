"""What makes two cells the same, so that stored work is never continued under other settings."""

import contextlib
import dataclasses
import dis
import functools
import inspect
from collections.abc import Iterator
from typing import Any

import equinox as eqx
import jax
import numpy as np

from evojax_core.engine.objective import Objective
from evojax_core.engine.problem import USUAL_SLACK, Problem
from evojax_core.engine.tracing import digest
from evojax_core.kernels.threefry import is_key
from evojax_core.settings import Bundle
from evojax_core.settings.base import describe
from evojax_core.settings.schedules import Ramp

# A text for each thing that matters, by a name that a user would recognise.
Identity = dict[str, str]

_READS = " reads"


def identify(value: Any, name: str) -> Identity:
    """An exact description of an algorithm, a space or any setting, the same in every process."""
    if isinstance(value, Bundle):
        return identify(value.open(), name)
    if isinstance(value, eqx.Module):
        members = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return _identify_class(type(value), name) | identify(members, name)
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
        return {name: _code(value)} | identify(_captured(value), name + _READS)
    if inspect.ismethod(value):
        return identify([value.__func__, value.__self__], name)
    if callable(value) and inspect.isfunction(inspect.unwrap(value)):
        return identify(inspect.unwrap(value), name)
    if hasattr(value, "__dict__") and not inspect.isclass(value):
        attributes = {key: item for key, item in vars(value).items() if _is_data(item)}
        return _identify_class(type(value), name) | identify(attributes, name + _READS)
    return {name: describe(value).split(" at 0x")[0]}


def identify_problem(problem: Problem, objective: Objective | None) -> Identity:
    if objective is None:
        # A host function. What it reads from around it is left out, being often a count or a cache.
        described = identify(problem.fn, "problem's function") | identify(
            problem.args, "problem's args"
        )
        function = {name: text for name, text in described.items() if _READS not in name}
        function["problem's version"] = str(problem.version)
    else:
        function = {
            "problem's function": objective.variants[0].program.fingerprint,
            "problem's args or constants": digest(*objective.data),
        }
    plain = ("name", "maximize", "noise", "timed", "reevaluate", "optimum", "offset", "x64")
    settings = {f"problem's {name}": repr(getattr(problem, name)) for name in plain}
    if problem.slack != USUAL_SLACK:
        settings["problem's slack"] = repr(problem.slack)
    return function | settings | identify(problem.space, "problem's space")


def surroundings(*identities: Identity) -> str:
    """A digest of what users' functions read from around them, which compiling bakes in."""
    return digest(
        *(f"{name}{text}" for one in identities for name, text in one.items() if _READS in name)
    )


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


def _identify_class(kind: type, name: str) -> Identity:
    if _is_ours(kind):
        return {name: kind.__name__}
    methods = {key: _captured(item) for key, item in vars(kind).items() if inspect.isfunction(item)}
    return {name: _code(kind)} | identify(methods, name + _READS)


def _is_ours(thing: Any) -> bool:
    return thing.__module__.partition(".")[0] == "evojax_core"


def _is_data(value: Any) -> bool:
    return isinstance(value, str) or eqx.is_array_like(value)


def _code(thing: Any) -> str:
    """A class's or a function's name, and for a user's own, a digest of its code."""
    if _is_ours(thing):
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


def _captured(function: Any, within: tuple[Any, ...] = ()) -> dict[str, Any]:
    """The numbers and arrays that a function reads from around it."""
    code = function.__code__
    values = {name: function.__globals__.get(name) for name in _global_names(code)}
    values |= {f"default {i}": value for i, value in enumerate(function.__defaults__ or ())}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        # A variable that was never assigned has an empty cell.
        with contextlib.suppress(ValueError):
            values[name] = cell.cell_contents
    captured = {name: value for name, value in values.items() if _is_data(value)}
    # A ready optax optimiser is closures within closures, with its numbers in the innermost.
    for name in code.co_freevars:
        for index, inner in enumerate(_functions_in(values.get(name))):
            if inner is not function and inner not in within:
                captured[f"{name} {index}"] = _captured(inner, (*within, function))
    return captured


def _functions_in(value: Any) -> list[Any]:
    if isinstance(value, tuple):
        return [function for item in value for function in _functions_in(item)]
    return [value] if inspect.isfunction(value) else []


def _global_names(code: Any) -> Iterator[str]:
    yield from (step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL")
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _global_names(inner)
