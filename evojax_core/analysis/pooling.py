"""Selecting and grouping the cells of a study, so that only comparable runs are pooled."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

from evojax_core.analysis.groups import function_group
from evojax_core.analysis.trials import INDICATORS, UNFINISHED, Trials
from evojax_core.settings.base import counted
from evojax_core.settings.grouping import grouped

T = TypeVar("T")
# The names of properties of problems, such as "dimension" and "group".
By = str | Sequence[str] | None

ALL = "all"


def scored_by(cells: list[Trials], measure: str | None) -> list[Trials]:
    """The cells that have a measure, scored by it. None keeps all, each with its own."""
    if measure is None:
        return cells
    indicator = measure if measure in INDICATORS else None
    chosen = [
        cell if cell.measure == measure else dataclasses.replace(cell, indicator=indicator)
        for cell in cells
        if measure in cell.measures
    ]
    if not chosen:
        known = dict.fromkeys(name for cell in cells for name in cell.measures)
        raise ValueError(f"The measures of this study are {', '.join(known)}, not {measure!r}.")
    return chosen


def with_families_split(cells: list[Trials]) -> list[Trials]:
    """The cells, with a family's name extended where its problems' scores cannot be pooled."""

    def properties(cell: Trials) -> tuple[str, ...]:
        direction = "maximised" if cell.maximize else "minimised"
        kind = "noisy" if cell.noisy else "deterministic"
        return counted(cell.variables, "variable"), direction, cell.measure, kind

    varying = {
        family: [len(set(values)) > 1 for values in zip(*map(properties, members), strict=True)]
        for family, members in grouped(cells, lambda cell: cell.family).items()
    }

    def renamed(cell: Trials) -> Trials:
        suffix = ", ".join(itertools.compress(properties(cell), varying[cell.family]))
        return dataclasses.replace(cell, family=f"{cell.family} ({suffix})") if suffix else cell

    return list(map(renamed, cells))


def by_algorithm(cells: Iterable[Trials]) -> dict[str, list[Trials]]:
    """The cells of each algorithm, except those in which no run has begun."""
    return grouped((cell for cell in cells if len(cell.runs)), lambda cell: cell.algorithm)


def by_family(cells: Iterable[Trials]) -> dict[str, dict[str, list[Trials]]]:
    """`by_algorithm` for each family of problems."""
    families = grouped((cell for cell in cells if len(cell.runs)), lambda cell: cell.family)
    return {name: by_algorithm(members) for name, members in families.items()}


def partitions(
    items: list[T], by: By, cell_of: Callable[[T], Trials]
) -> dict[tuple[object, ...], list[T]]:
    """The items by properties of their problems, with dimensions ascending.

    Where there are several groups of functions, they are followed by the group "all".
    """
    if not (names := names_in(by)):
        return {(): items}
    name, *others = names
    parts = grouped(items, lambda item: _property(cell_of(item), name))
    if items and list(parts) == [None] and name != "group":
        raise ValueError(
            f'by= takes "dimension", "group", "function", "problem" or a label of the problems, '
            f"not {name!r}."
        )
    if name == "dimension":
        parts = dict(sorted(parts.items()))
    if name == "group" and len(parts) > 1:
        parts = {group or "other": part for group, part in parts.items()} | {ALL: items}
    elif name == "group":
        parts = {group or ALL: part for group, part in parts.items()}
    return {
        (value, *key): members
        for value, part in parts.items()
        for key, members in partitions(part, others, cell_of).items()
    }


def names_in(by: By) -> list[str]:
    return [by] if isinstance(by, str) else list(by or ())


def _property(cell: Trials, name: str) -> Any:
    if name == "group":
        return function_group(cell.labels)
    if name in ("dimension", "function", "problem"):
        return cell.family if name == "problem" else getattr(cell, name)
    return cell.labels.get(name)


def balanced(cells: list[Trials]) -> list[Trials]:
    """Of one family, the problems that all algorithms have begun, with equally many runs of each.

    In an unfinished study, one algorithm could otherwise be judged on the easier problems alone.
    Finished runs on instances of a function are all kept, since those are equally hard by design.
    """
    is_finished = all(cell.is_finished for cell in cells)
    cells = [cell for cell in cells if len(cell.runs)]
    problems = grouped(cells, lambda cell: cell.problem)
    if is_finished and (len(problems) == 1 or all("instance" in cell.labels for cell in cells)):
        return cells
    algorithms = len({cell.algorithm for cell in cells})
    counts = {
        problem: min(len(cell.runs) for cell in members)
        for problem, members in problems.items()
        if len(members) == algorithms
    }
    return [
        cell if len(cell.runs) == count else dataclasses.replace(cell, runs=cell.runs[:count])
        for cell in cells
        if (count := counts.get(cell.problem))
    ]


def balanced_families(cells: list[Trials]) -> dict[str, dict[str, list[Trials]]]:
    """`by_family`, with each family `balanced`, and the algorithms always in the study's order."""
    order = {name: index for index, name in enumerate(by_algorithm(cells))}
    families = {
        family: by_algorithm(balanced(members))
        for family, members in grouped(cells, lambda cell: cell.family).items()
    }
    return {
        family: {name: algorithms[name] for name in sorted(algorithms, key=order.__getitem__)}
        for family, algorithms in families.items()
        if algorithms
    }


def evaluations_reached(cells: list[Trials], reasons: tuple[str, ...] = UNFINISHED) -> float:
    """The fewest evaluations of any run that stopped for one of these reasons, or infinity."""
    stopped = [cell for cell in cells if not cell.stop_reasons.isdisjoint(reasons)]
    counts = [c.evaluations[np.isin(c.result.stop_reason[c.runs], reasons)].min() for c in stopped]
    return float(min(counts, default=np.inf))


def known_budget(cells: list[Trials], limit: float = np.inf) -> float:
    """The evaluations, up to a limit, that all runs have reached and where their scores are exact.

    It is infinite if there is no limit and all runs have finished.
    """
    budget = min(limit, evaluations_reached(cells))
    if all(c.is_known_at(budget) for c in cells) or any(not len(c.triggers) for c in cells):
        return budget
    return max(float(cell.triggers[cell.triggers <= budget].max()) for cell in cells)
