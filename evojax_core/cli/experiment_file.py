"""An experiment file as the arguments of `sweep`."""

import contextlib
import difflib
import importlib
import inspect
import re
import sys
import tomllib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import evojax_core as evo

# A TOML table, as tomllib reads it.
Table = dict[str, Any]

_SETTINGS = (
    *("generations", "evaluations", "evaluations_per_variable", "target", "tolerance"),
    *("patience", "seconds", "runs", "seed", "errors", "history", "unbounded_archive"),
)
_RANGE = re.compile(r"\s*(\d+)\s*(?:-|–|\.\.)\s*(\d+)\s*")
_MAX_RANGE = 100_000
_SYNTAX_HINT = 'TOML needs plain spaces, "straight quotes" on text, and numbers like 1200 or 0.5.'


def read_experiment(path: Path) -> Table:
    """The keyword arguments of `sweep`. Raises ValueError, with the place, if the file is bad."""
    # A user's own modules are looked for beside the file.
    sys.path.insert(0, str(path.resolve().parent))
    with error_context(str(path)):
        document = parse(path)
        document.pop("studies", None)
        if quoted := [key for key in _SETTINGS if isinstance(document.get(key), str)]:
            kind = "true or false" if quoted[0] == "unbounded_archive" else "a number"
            raise ValueError(f"{quoted[0]} must be {kind}, with no quotes or unit.")
        algorithms: dict[str, list[object]] = {}
        for location, entry in entries_of(document, "algorithms"):
            with error_context(location):
                title = str(entry.pop("name", ""))
                choices = _exported(evo, evo.Algorithm) | {"External": evo.External}
                for item in _instantiate(entry, choices, evo.Algorithm, evo.External):
                    name = item.name if isinstance(item, evo.External) else type(item).__name__
                    algorithms.setdefault(title or name, []).append(item)
        problems = []
        for location, entry in entries_of(document, "problems"):
            with error_context(location):
                problems += _instantiate(entry, _exported(evo.problems), evo.Problem)
    return document | {"algorithms": algorithms, "problems": problems}


def parse(path: Path) -> Table:
    try:
        text = path.read_text("utf-8-sig")
        document = tomllib.loads(text)
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8 text, as TOML must be. Save it as UTF-8.") from None
    except OSError as error:
        raise ValueError(f"it cannot be read: {error}") from None
    except tomllib.TOMLDecodeError as error:
        # An error with no line number is at the end of the file.
        match = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(match[1]) - 1] if match else text.rstrip().split("\n")[-1]
        # repr makes invisible characters, such as a no-break space, visible.
        raise ValueError(f"{error}: {line[:200]!r}. {_SYNTAX_HINT}") from None
    check_keys(document, [*_SETTINGS, "algorithms", "problems", "studies"])
    return document


@contextlib.contextmanager
def error_context(location: str) -> Iterator[None]:
    """Prefix the message of an error with the location in the file that caused it."""
    try:
        yield
    except (TypeError, ValueError) as error:
        raise ValueError(f"{location}: {error}") from None


def entries_of(document: Table, section: str) -> Iterator[tuple[str, Table]]:
    if not (entries := document.get(section)):
        raise ValueError(f'there are no {section}. Add [[{section}]], then type = "...".')
    for number, entry in enumerate(_as_list(entries), 1):
        yield f"[[{section}]] number {number}", _table(entry)


def _as_list(value: object) -> list[object]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _table(entry: object) -> Table:
    return dict(entry) if isinstance(entry, dict) else {"type": entry}


def _exported(module: ModuleType, kind: type | None = None) -> dict[str, object]:
    """A module's public names, or only those of proper subclasses of `kind`."""
    return {
        name: item
        for name, item in ((name, getattr(module, name)) for name in module.__all__)
        if kind is None or (inspect.isclass(item) and issubclass(item, kind) and item is not kind)
    }


def _instantiate(table: Table, choices: dict[str, object], *kinds: type) -> list[object]:
    """Everything that a table stands for: its type, called with each combination of settings."""
    if not isinstance(table.get("type"), str):
        matches = difflib.get_close_matches("type", [key for key in table if key != "type"], 1, 0.5)
        hint = f" Did you mean it by {matches[0]!r}?" if matches else ""
        raise ValueError(f'it needs a type, such as type = "{next(iter(choices))}".{hint}')
    name = table.pop("type")
    factory: Any = _imported(name) if ":" in name else _builtin(name, choices)
    if isinstance(factory, (*kinds, list, tuple)):
        check_keys(table, [])
        products = [factory]
    else:
        parameters = inspect.signature(factory).parameters
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
            check_keys(table, keywords_of(factory))
        products = evo.grid(factory, **{key: _values(key, value) for key, value in table.items()})
    items = [item for product in products for item in _as_list(product)]
    if not all(isinstance(item, kinds) for item in items):
        raise ValueError(
            f"{name} must be, or return, an evo.{kinds[0].__name__} or a list of them."
        )
    return items


def keywords_of(function: Callable[..., object]) -> list[str]:
    return [key for key in inspect.signature(function).parameters if not key.startswith("_")]


def values_of(setting: object) -> list[object]:
    """A value or a list as a list, with "none" and ranges such as "1-5" spelled out."""
    values: list[object] = []
    for item in _as_list(setting):
        if isinstance(item, str) and (ends := _RANGE.fullmatch(item)):
            first, last = map(int, ends.groups())
            if not 0 <= last - first < _MAX_RANGE:
                raise ValueError(f"the range {item!r} must rise, by fewer than {_MAX_RANGE:,}.")
            values += range(first, last + 1)
        else:
            values.append(None if isinstance(item, str) and item.lower() == "none" else item)
    return values


def _values(key: str, setting: object) -> list[object]:
    """The values to try for one setting."""
    part_types: dict[str, tuple[ModuleType, type]] = {
        "selection": (evo.selection, evo.selection.Selection),
        "crossover": (evo.crossover, evo.crossover.Crossover),
        "mutation": (evo.mutation, evo.mutation.Mutation),
        "learner": (evo.learning, evo.learning.Learner),
        "local_search": (evo.learning, evo.learning.Learner),
        "algorithm": (evo, evo.Algorithm),
    }
    values: list[object] = []
    for item in values_of(setting):
        if key == "optimise":
            if not isinstance(item, str) or ":" not in item:
                raise ValueError(f'optimise names a function, as in "module:name", not {item!r}.')
            values.append(_imported(item))
        elif item is not None and (isinstance(item, dict) or key in part_types):
            module, kind = part_types.get(key, (evo.schedules, evo.schedules.Schedule))
            with error_context(key):
                values += _instantiate(_table(item), _exported(module, kind), kind)
        else:
            values.append(item)
    return values


def _builtin(name: str, choices: dict[str, object]) -> object:
    """The built-in of that name, whatever its letter case and hyphens."""
    spellings = {re.sub(r"[\s_-]", "", key).lower(): key for key in choices}
    normalised = re.sub(r"[\s_-]", "", name).lower()
    if normalised not in spellings:
        matches = [spellings[key] for key in difflib.get_close_matches(normalised, spellings, 1)]
        raise ValueError(f"there is no type {name!r}. {_suggestion(matches, choices)}")
    return choices[spellings[normalised]]


def _imported(name: str) -> object:
    module_name, _, attribute = name.partition(":")
    try:
        module = importlib.import_module(module_name.removesuffix(".py"))
    except ImportError as error:
        raise ValueError(f"{name} cannot be imported: {error}.") from None
    if not hasattr(module, attribute):
        public = [key for key in vars(module) if not key.startswith("_")]
        matches = difflib.get_close_matches(attribute, public, 1)
        raise ValueError(f"{module_name} has no {attribute!r}. {_suggestion(matches, public)}")
    return getattr(module, attribute)


def check_keys(table: Table, choices: list[str]) -> None:
    for key in table:
        if key in choices:
            continue
        if key in _SETTINGS:
            raise ValueError(f"{key!r} belongs at the top of the file, before any [[...]] line.")
        matches = difflib.get_close_matches(key.lower(), choices, 1)
        raise ValueError(f"unknown key {key!r}. {_suggestion(matches, choices)}")


def _suggestion(matches: list[str], choices: Iterable[str]) -> str:
    choices = ", ".join(choices) or "none"
    return f"Did you mean {matches[0]!r}?" if matches else f"The choices are: {choices}."
