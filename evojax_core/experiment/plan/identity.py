"""What makes two cells the same, so that stored work is never continued under other settings."""

import dataclasses
import functools
from collections.abc import Container, Iterable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np

from evojax_core.engine.objective import Objective
from evojax_core.engine.problem import Problem
from evojax_core.engine.tracing.inspection import Inspection, array_text, is_ours
from evojax_core.kernels.digests import digest
from evojax_core.kernels.xla import jaxprs
from evojax_core.settings import Bundle, Part
from evojax_core.settings.schedules import Ramp
from evojax_core.spaces import Space

# The `repr` or the digest of each value, under a name that a user would recognise in an error.
Entries = dict[str, str]
_PROBLEM_SETTINGS = (
    *("name", "maximize", "noise", "timed", "reevaluate", "optimum", "offset", "x64", "slack"),
    *("host", "encoded"),
)


class Identity(NamedTuple):
    """What a checkpoint compares before it resumes a cell.

    Attributes:
        settings: What must be equal for stored runs to resume.
        code: The user's code and data. A change to it can be accepted deliberately.
        opaque: The parts of a host function that cannot be inspected.
    """

    settings: Entries
    code: Entries
    opaque: list[str]


def settings_in(value: Any, name: str, objects: dict[str, object] | None = None) -> Entries:
    """The public settings of an algorithm, a space or any value, the same in every process.

    A setting at its default is left out. Functions and other objects are only named, and are put
    into `objects` for the caller to inspect.
    """
    if isinstance(value, Bundle):
        return settings_in(value.open(), name, objects)
    if isinstance(value, Part):
        return {name: type(value).__name__} | settings_in(_members(value), name, objects)
    if isinstance(value, list | tuple):
        return settings_in(dict(enumerate(value)), name, objects)
    if isinstance(value, dict):
        parts = (settings_in(item, f"{name}.{key}", objects) for key, item in value.items())
        return {key: text for part in parts for key, text in part.items()}
    if eqx.is_array(value) and value.dtype != object:
        return {name: array_text(value)}
    if isinstance(value, str | int | float | None):
        return {name: repr(value)}
    if objects is not None:
        objects[name] = value
    is_library = str(getattr(value, "__module__", "")).startswith("optax.")
    return {name: getattr(value, "__name__", "an object") if is_library else "an object"}


def _members(part: Part) -> dict[str, object]:
    if isinstance(part, Space):
        return part.definition()
    members = {}
    for field in dataclasses.fields(part):
        value = getattr(part, field.name)
        if not is_ours(type(part)):
            members[field.name] = value
        elif field.repr and field.name[0] != "_":
            default = field.metadata.get("default", field.default)
            if not _is_default(value, default):
                members[field.name] = value
    return members


def _is_default(value: object, default: object) -> bool:
    if isinstance(value, np.ndarray) and isinstance(default, int | float):
        return value.shape == () and bool(value == default)
    return value is default or (isinstance(value, str | int) and value == default)


class ProblemIdentity:
    """A problem's part of an `Identity`. It hashes all the data, so it is made only when asked."""

    def __init__(
        self, problem: Problem, objective: Objective, held_out: Objective | None, **roots: object
    ) -> None:
        self._problem = problem
        # The jaxpr and the data of each JAX function, by name.
        self._functions = {
            name: (function.variants[0].traced, function.data)
            for name, function in {"function": objective, "held_out": held_out}.items()
            if function is not None
        }
        if (validation := objective.validation) is not None:
            self._functions["validation"] = validation.traced, validation.data
        # The Python objects that are called on the host, by name.
        self._roots = roots

    @functools.cached_property
    def value(self) -> Identity:
        problem = self._problem
        settings = {f"problem's {name}": repr(getattr(problem, name)) for name in _PROBLEM_SETTINGS}
        if "validation" in self._functions:
            settings["every"] = str(problem.validation_interval)
            settings["problem's maximize_validation"] = str(problem.maximize_validation)
        options = self._roots if problem.host else None
        settings |= settings_in(problem.space, "problem's space", options)
        code = {"problem's version": str(problem.version)}
        if problem.held_out_draws:
            code["problem's held_out draws"] = str(problem.held_out_draws)
        if problem.host:
            self._roots |= {"problem's function": problem.fn, "problem's args": problem.args}
            if (held_out := problem.held_out) is not None:
                self._roots["problem's held_out"] = held_out.fn
        else:
            code |= self._traced_code()
        self._inspection = Inspection(self._roots)
        if self._inspection.opaque:
            # Only these can tell such a problem from its neighbours in a grid.
            code |= settings_in(problem.labels, "problem's labels")
        return Identity(settings, code | self._inspection.entries, self._inspection.opaque)

    def self_modified(self) -> set[str]:
        """What the function has changed since `value` was read, such as its counters and caches."""
        before = self._inspection.entries
        after = Inspection(self._roots).entries
        changed = {path for path in before | after if before.get(path) != after.get(path)}
        return {path for path in changed if not is_within(path.rpartition(".")[0], changed)}

    def _traced_code(self) -> Entries:
        code = {}
        for name, (traced, arrays) in self._functions.items():
            data = "args or constants" if name == "function" else f"{name} data"
            code[f"problem's {name}"] = traced.fingerprint[:12]
            code[f"problem's {data}"] = digest(*arrays)[:12]
            for number, callback in enumerate(jaxprs.callbacks(traced.jaxpr), 1):
                self._roots[f"problem's {name} callback {number}"] = callback
        return code


def is_within(path: str, ancestors: Container[str]) -> bool:
    """Whether a dotted path is one of `ancestors`, or lies below one."""
    while path and path not in ancestors:
        path = path.rpartition(".")[0]
    return bool(path)


def is_accepted(path: str, accept_changes: Iterable[str]) -> bool:
    """Whether the user has named a part of a dotted path as one that is not to be compared."""
    return any(f".{name}." in f".{path}." for name in accept_changes)


def token_for(changes: Iterable[Iterable[str]]) -> str:
    """What `accept_changes` takes to accept exactly these sentences of `differences`, by cell."""
    return digest(*sorted(set().union(*changes)))[:8]


def horizons(algorithm: Part) -> str:
    """A digest of where a fitted algorithm's schedules end, which may follow the budget."""
    nodes = jax.tree.leaves(algorithm, is_leaf=lambda node: isinstance(node, Ramp))
    ends = sorted((float(n.horizon), float(n.evaluations)) for n in nodes if isinstance(n, Ramp))
    return digest(repr(ends))


def key_of(*entries: Entries) -> str:
    return digest(*(repr(sorted(some.items())) for some in entries))


def differences(stored: Entries, wanted: Entries) -> dict[str, str]:
    """A sentence for each entry that differs, by its name."""
    return {
        name: f"{name} was {stored.get(name, 'not set')} and is now {wanted.get(name, 'not set')}"
        for name in stored | wanted
        if stored.get(name) != wanted.get(name)
    }
