"""Short, distinct names for the algorithms and the problems of a study."""

from collections import Counter

from evojax_core.experiment.plan.metadata import CellMetadata
from evojax_core.settings.base import brief
from evojax_core.settings.grouping import grouped


def swept_settings(metadata: list[CellMetadata]) -> list[str]:
    """The settings that take more than one value among algorithms of one class."""
    values: dict[tuple[str, str], set[object]] = {}
    for cell in metadata:
        for name, value in cell.settings.items():
            values.setdefault((cell.kind, name), set()).add(value)
    return list(dict.fromkeys(name for (_, name), distinct in values.items() if len(distinct) > 1))


def algorithm_of(cell: CellMetadata) -> str:
    """A key for a cell's algorithm. In added studies, equal algorithms may have two titles."""
    return f"{cell.algorithm_key} {cell.title}"


def algorithm_names(metadata: list[CellMetadata]) -> dict[str, str]:
    """By `algorithm_of`: the title or class, with the settings that differ among its namesakes."""
    cells = grouped(metadata, algorithm_of)
    algorithms = {key: group[-1] for key, group in cells.items()}
    namesakes = grouped(algorithms.values(), lambda cell: cell.title or cell.kind)
    swept_by_stem = {stem: swept_settings(group) for stem, group in namesakes.items()}
    names = {}
    for key, cell in algorithms.items():
        stem = cell.title or cell.kind
        swept = swept_by_stem[stem]
        suffixes = Counter(map(_suffix, swept))
        arguments = [
            f"{name if suffixes[_suffix(name)] > 1 else _suffix(name)}={brief(value)}"
            for name, value in cell.settings.items()
            if name in swept
        ]
        if stem == cell.kind:
            arguments += _timed_settings(cells[key])
        names[key] = f"{stem}({', '.join(arguments)})" if arguments else stem
    return _number_duplicates(names)


def problem_names(metadata: list[CellMetadata]) -> dict[str, str]:
    """By problem key: the problem's name."""
    return _number_duplicates({cell.problem_key: cell.problem for cell in metadata})


def _timed_settings(cells: list[CellMetadata]) -> list[str]:
    """The settings of one algorithm that took another default on its timed problems."""
    condition = "" if all(cell.timed_settings for cell in cells) else " if timed"
    settings = {name: value for cell in cells for name, value in cell.timed_settings.items()}
    return [f"{_suffix(name)}={brief(value)}{condition}" for name, value in settings.items()]


def _suffix(dotted_name: str) -> str:
    return dotted_name.rpartition(".")[2]


def _number_duplicates(names: dict[str, str]) -> dict[str, str]:
    keys = grouped(names, names.__getitem__)
    return {
        key: f"{name} #{keys[name].index(key) + 1}" if len(keys[name]) > 1 else name
        for key, name in names.items()
    }
