"""The stored and imported studies that a command is given, added up and filtered."""

import tomllib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from evojax_core import Study
from evojax_core.cli.experiment_file import (
    Table,
    check_keys,
    entries_of,
    error_context,
    keywords_of,
    parse,
    values_of,
)
from evojax_core.experiment.api import load_study
from evojax_core.experiment.storage import files

_READERS: dict[str, Callable[..., Study]] = {
    "checkpoint": load_study,
    "coco": Study.from_coco,
    "ioh": Study.from_ioh,
    "csv": Study.from_dataframe,
}


def combined(sources: Sequence[Path], selections: Sequence[str]) -> Study:
    """The sum of the sources, filtered by conditions such as "dimension=2,5"."""
    studies = []
    for source in map(Path.expanduser, sources):
        found = listed_in(source) if source.suffix == ".toml" else [_read(source, {})]
        if not found:
            raise ValueError(f"{source} lists no [[studies]]. Give the folder of its sweep.")
        studies += found
    conditions: dict[str, list[object]] = {}
    for selection in selections:
        name, has_value, text = selection.partition("=")
        if not has_value:
            raise ValueError(f"--select takes NAME=VALUE, as in dimension=5, not {selection!r}.")
        conditions.setdefault(name.strip(), []).extend(_literals(text.strip()))
    return _selected(sum(studies[1:], studies[0]), conditions)


def listed_in(experiment: Path) -> list[Study]:
    """The [[studies]] of an experiment file, whose paths start from its folder."""
    studies = []
    with error_context(str(experiment)):
        document = parse(experiment)
        for location, entry in entries_of(document, "studies") if "studies" in document else ():
            with error_context(location):
                if not isinstance(path := entry.pop("path", None), str):
                    raise ValueError('it needs a path, such as path = "exdata".')
                conditions = entry.pop("select", {})
                study = _read(experiment.parent / Path(path).expanduser(), entry)
                studies.append(_selected(study, conditions))
    return studies


def _read(path: Path, options: Table) -> Study:
    kind = str(options.pop("type", None) or _kind_of(path)).lower()
    if kind not in _READERS:
        raise ValueError(f"there is no type {kind!r}. The choices are: {', '.join(_READERS)}.")
    check_keys(options, ["path", "type", "select", *keywords_of(_READERS[kind])[1:]])
    return _READERS[kind](path, **options)


def _kind_of(path: Path) -> str:
    from evojax_core.experiment.results.importing import coco, ioh
    from evojax_core.experiment.results.importing.files import Files

    if path.suffix.lower() in (".csv", ".tsv", ".txt"):
        return "csv"
    if path.is_dir() and files.listed(path):
        return "checkpoint"
    logs = Files(path, (".info", ".json"))
    kinds = [name for name, module in (("coco", coco), ("ioh", ioh)) if module.indices_in(logs)]
    if len(kinds) > 1:
        raise ValueError(f"{path} holds data of both COCO and ioh. Give their folders separately.")
    # Reading it as a checkpoint says that it holds nothing.
    return kinds[0] if kinds else "checkpoint" if path.is_dir() else "coco"


def _selected(study: Study, conditions: Any) -> Study:
    if not isinstance(conditions, dict):
        raise ValueError(f"select is a table, such as {{ dimension = 5 }}, not {conditions!r}.")
    try:
        return study.select(**{name: values_of(wanted) for name, wanted in conditions.items()})
    except KeyError as error:
        raise ValueError(error.args[0]) from None


def _literals(text: str) -> list[object]:
    """Numbers or quoted names with commas between them, or else one name as it stands."""
    try:
        return tomllib.loads(f"values = [{text}]")["values"]
    except tomllib.TOMLDecodeError:
        return [text]
