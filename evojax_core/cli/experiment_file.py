"""An experiment file as the arguments of `sweep`."""

import contextlib
import difflib
import importlib
import inspect
import re
import sys
import tomllib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import evojax_core as evo

_SETTINGS = (
    *("generations", "evaluations", "target", "tolerance", "patience", "seconds"),
    *("runs", "seed", "errors", "history"),
)
_RANGE = re.compile(r"\s*(\d+)\s*(?:-|\.\.)\s*(\d+)\s*")
_MOST_VALUES = 100_000


class ExperimentError(ValueError):
    """The file does not describe an experiment."""


def read_experiment(path: Path) -> dict[str, Any]:
    try:
        document = tomllib.loads(path.read_text("utf-8-sig"))
    except UnicodeDecodeError:
        raise ExperimentError(
            f"{path} is not UTF-8 text, as TOML must be. Save it as UTF-8."
        ) from None
    except (OSError, tomllib.TOMLDecodeError) as error:
        raise ExperimentError(f"{path} cannot be read: {error}") from None
    # A user's own modules are looked for beside the file.
    sys.path.insert(0, str(path.resolve().parent))
    with _within(str(path)):
        _check_keys(document, [*_SETTINGS, "algorithms", "problems"])
        algorithms: dict[str, list[Any]] = {}
        for place, entry in _entries(document, "algorithms"):
            with _within(place):
                title = entry.pop("name", None)
                for algorithm in _made(entry, _exported(evo, evo.Algorithm), evo.Algorithm):
                    algorithms.setdefault(title or type(algorithm).__name__, []).append(algorithm)
        problems = []
        for place, entry in _entries(document, "problems"):
            with _within(place):
                problems += _made(entry, _exported(evo.problems), evo.Problem)
    return document | {"algorithms": algorithms, "problems": problems}


@contextlib.contextmanager
def _within(place: str) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError) as error:
        raise ExperimentError(f"{place}: {error}") from None


def _entries(document: dict[str, Any], section: str) -> Iterator[tuple[str, dict[str, Any]]]:
    entries = document.get(section)
    if not entries:
        raise ExperimentError(f'there are no {section}. Add [[{section}]], then type = "...".')
    for number, entry in enumerate(entries if isinstance(entries, list) else [entries], 1):
        yield f"[[{section}]] number {number}", _table(entry)


def _table(entry: Any) -> dict[str, Any]:
    return dict(entry) if isinstance(entry, dict) else {"type": entry}


def _exported(module: Any, kind: type | None = None) -> dict[str, Any]:
    named = {name: getattr(module, name) for name in module.__all__}
    return {
        name: item
        for name, item in named.items()
        if kind is None or (inspect.isclass(item) and issubclass(item, kind) and item is not kind)
    }


def _made(table: dict[str, Any], known: dict[str, Any], kind: type) -> list[Any]:
    """Everything that a table stands for: its type, called with each combination of settings."""
    if not isinstance(table.get("type"), str):
        near = difflib.get_close_matches("type", [key for key in table if key != "type"], 1, 0.5)
        hint = f" Did you mean it by {near[0]!r}?" if near else ""
        raise ExperimentError(f'it needs a type, such as type = "{next(iter(known))}".{hint}')
    name = table.pop("type")
    maker = _imported(name) if ":" in name else _looked_up(name, known)
    if isinstance(maker, kind | list | tuple):
        _check_keys(table, [])
        made = [maker]
    else:
        parameters = inspect.signature(maker).parameters
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
            _check_keys(table, [key for key in parameters if not key.startswith("_")])
        made = evo.grid(maker, **{key: _values(key, value) for key, value in table.items()})
    items = [item for one in made for item in (one if isinstance(one, list | tuple) else [one])]
    if not all(isinstance(item, kind) for item in items):
        raise ExperimentError(
            f"{name} must be, or return, an evo.{kind.__name__} or a list of them."
        )
    return items


def _values(key: str, given: Any) -> list[Any]:
    """The values to try for one setting."""
    families: dict[str, tuple[Any, type]] = {
        "selection": (evo.selection, evo.selection.Selection),
        "crossover": (evo.crossover, evo.crossover.Crossover),
        "mutation": (evo.mutation, evo.mutation.Mutation),
        "learner": (evo.learning, evo.learning.Learner),
        "local_search": (evo.learning, evo.learning.Learner),
        "algorithm": (evo, evo.Algorithm),
    }
    values: list[Any] = []
    for item in given if isinstance(given, list) else [given]:
        if isinstance(item, str) and item.lower() == "none":
            values.append(None)
        elif isinstance(item, str) and (ends := _RANGE.fullmatch(item)):
            first, last = map(int, ends.groups())
            if not 0 <= last - first < _MOST_VALUES:
                raise ExperimentError(
                    f"{key} = {item!r} must rise, by fewer than {_MOST_VALUES:,}."
                )
            values += range(first, last + 1)
        elif isinstance(item, dict) or key in families:
            module, kind = families.get(key, (evo.schedules, evo.schedules.Schedule))
            with _within(key):
                values += _made(_table(item), _exported(module, kind), kind)
        else:
            values.append(item)
    return values


def _looked_up(name: str, known: dict[str, Any]) -> Any:
    """The built-in of that name, whatever its letter case and hyphens."""
    spellings = {re.sub(r"[\s_-]", "", key).lower(): key for key in known}
    plain = re.sub(r"[\s_-]", "", name).lower()
    if plain not in spellings:
        near = [spellings[match] for match in difflib.get_close_matches(plain, spellings, 1)]
        raise ExperimentError(f"there is no type {name!r}. {_suggestion(near, known)}")
    return known[spellings[plain]]


def _imported(name: str) -> Any:
    module_name, _, attribute = name.partition(":")
    try:
        module = importlib.import_module(module_name.removesuffix(".py"))
    except ImportError as error:
        raise ExperimentError(f"{name} cannot be imported: {error}.") from None
    if not hasattr(module, attribute):
        public = [key for key in vars(module) if not key.startswith("_")]
        near = difflib.get_close_matches(attribute, public, 1)
        raise ExperimentError(f"{module_name} has no {attribute!r}. {_suggestion(near, public)}")
    return getattr(module, attribute)


def _check_keys(table: dict[str, Any], known: list[str]) -> None:
    for key in table:
        if key in known:
            continue
        if key in _SETTINGS:
            raise ExperimentError(
                f"{key!r} belongs at the top of the file, before any [[...]] line."
            )
        near = difflib.get_close_matches(key.lower(), known, 1)
        raise ExperimentError(f"unknown key {key!r}. {_suggestion(near, known)}")


def _suggestion(near: list[str], known: Iterable[str]) -> str:
    return (
        f"Did you mean {near[0]!r}?" if near else f"The choices are: {', '.join(known) or 'none'}."
    )
