"""Adding studies and selecting from them: which cells belong together, and which conflict."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from evojax_core.analysis.groups import dimension_of, function_group
from evojax_core.experiment.plan.metadata import CellMetadata, plain_value
from evojax_core.experiment.results.result import Milestones, Result
from evojax_core.settings.base import brief
from evojax_core.settings.grouping import grouped

_MAX_LISTED = 12


def joined(first: list[CellMetadata], second: list[CellMetadata]) -> list[CellMetadata]:
    """The cells of two studies, with one key for each problem that they share."""
    cells = _with_imported_problems_matched(first, second)
    problems = grouped(cells, lambda cell: cell.problem_key)
    for members in problems.values():
        _check_one_problem(members)

    def keys_by_description(some: list[CellMetadata]) -> dict[tuple[str, str], set[str]]:
        groups = grouped(some, lambda cell: (cell.problem, repr(sorted(cell.labels.items()))))
        return {name: {cell.problem_key for cell in group} for name, group in groups.items()}

    later = keys_by_description(cells[len(first) :])
    for description, keys in keys_by_description(cells[: len(first)]).items():
        if keys.isdisjoint(later.get(description, keys)):
            raise ValueError(
                f"Both studies have a problem named {description[0]}, but its size, data or code "
                "differs. Give each its own name, or leave one out with select(problem=...)."
            )
    for members in problems.values():
        for cell, *repeats in grouped(members, lambda c: (c.algorithm_key, c.title)).values():
            if repeats:
                raise ValueError(
                    f"Both studies hold {cell.title or cell.algorithm} on {cell.problem}. Leave "
                    "one out with select(...), or give the algorithms different names. For more "
                    "runs, repeat the sweep with its checkpoint and a larger runs=."
                )
    return cells


def _with_imported_problems_matched(
    first: list[CellMetadata], second: list[CellMetadata]
) -> list[CellMetadata]:
    """Imported cells, which have no seed, take the key and the labels of their namesake."""
    earlier, later = (grouped(cells, lambda cell: cell.problem) for cells in (first, second))
    matches = {}
    for name in earlier.keys() & later.keys():
        sides = earlier[name], later[name]
        if all(any(cell.seed is not None for cell in side) for side in sides):
            continue
        if any(len({cell.problem_key for cell in side}) > 1 for side in sides):
            raise ValueError(
                f"Several problems are named {name}, so the imported runs could be on any of "
                "them. Keep one with select(problem=...)."
            )
        matches[name] = min(sides[0] + sides[1], key=lambda cell: cell.seed is None)
    return [
        dataclasses.replace(cell, problem_key=match.problem_key, labels=cell.labels | match.labels)
        if (match := matches.get(cell.problem))
        else cell
        for cell in (*first, *second)
    ]


def _check_one_problem(cells: list[CellMetadata]) -> None:
    properties = {
        "number of variables": [cell.variables for cell in cells],
        "maximize": [np.asarray(cell.maximize).tolist() for cell in cells],
        "noise": [cell.noisy for cell in cells],
        "target": [cell.target for cell in cells],
        "reference point": [cell.reference for cell in cells],
        # Loggers round the optimum, or subtract it from the values.
        "optimum": [cell.optimum for cell in cells if cell.seed is not None],
        "knowledge of the optimum": [cell.optimum is not None for cell in cells],
    }
    for name, values in properties.items():
        if others := [value for value in values if value != values[0]]:
            raise ValueError(
                f"The studies disagree about {cells[0].problem}: its {name} is {values[0]} in one "
                f"and {others[0]} in the other. Leave it out of one with select(problem=...)."
            )


def with_common_goals(
    metadata: list[CellMetadata], results: list[Result]
) -> tuple[list[CellMetadata], list[Result]]:
    """The cells, with the same tolerance and target errors on all problems of a family.

    Added studies may differ in both. The loosest tolerance then holds for all, since runs that
    were stopped at it say nothing about smaller errors.
    """
    metadata = list(metadata)
    results = list(results)
    families = grouped(range(len(results)), lambda index: family_of(metadata[index]))
    for family, indices in families.items():
        tolerances = {metadata[index].tolerance for index in indices}
        untimed = [i for i in indices if results[i].milestones is None and results[i].seed is None]
        if untimed and len(tolerances) > 1:
            raise ValueError(
                f"The studies differ in tolerance= on {family}, and some runs there hold only "
                "their final values. Import those with the other study's tolerance=."
            )
        indices = [index for index in indices if results[index].milestones is not None]
        goals = {(metadata[i].tolerance, tuple(metadata[i].errors)) for i in indices}
        if len(goals) < 2:
            continue
        loosest = max(tolerances - {None}, default=None)  # type: ignore[type-var]
        levels = np.array(metadata[indices[0]].errors)
        for _, errors in goals:
            levels = levels[_matches(levels, errors).any(axis=1)]
        if len(tolerances) > 1:
            levels = levels[(levels > loosest) | _matches(levels, [loosest])[:, 0]]
        if not len(levels) or (len(tolerances) > 1 and not _matches(levels, [loosest]).any()):
            raise ValueError(
                f"The studies cannot be compared on {family}: they differ in tolerance= or "
                "errors=, and their errors= must then share a value, and the larger tolerance."
            )
        for index in indices:
            results[index] = _with_levels(results[index], levels, len(tolerances) > 1)
            metadata[index] = dataclasses.replace(metadata[index], tolerance=loosest)
    return metadata, results


def family_of(cell: CellMetadata) -> str:
    return str(cell.labels.get("family", cell.problem))


def _matches(levels: Any, others: Any) -> np.ndarray:
    return np.isclose(np.asarray(levels)[:, None], others, rtol=1e-6, atol=0)


def _with_levels(result: Result, levels: np.ndarray, is_last_the_goal: bool) -> Result:
    stored = result.milestones
    assert stored is not None
    levels = np.append(np.inf, levels)
    columns = _matches(levels, stored.levels).argmax(axis=1)
    milestones = Milestones(levels, stored.evaluations[:, columns], stored.errors[:, columns])
    hitting_time = milestones.evaluations[:, -1] if is_last_the_goal else result.hitting_time
    return dataclasses.replace(result, milestones=milestones, hitting_time=hitting_time)


def budgets_of(
    metadata: list[CellMetadata], results: list[Result], budget: dict[str, Any]
) -> list[dict[str, Any]]:
    """Each cell's stopping rules, given those of its call.

    Logs state no budget. Where an algorithm failed, its longest run in that dimension stands in.
    """
    budgets = [budget] * len(results)
    if any(limit is not None for rule, limit in budget.items() if rule != "tolerance"):
        return budgets
    logged = (i for i, r in enumerate(results) if r.seed is None and r.snapshots is not None)
    keys = [(cell.algorithm_key, cell.variables) for cell in metadata]
    for indices in grouped(logged, keys.__getitem__).values():
        if any(set(results[index].stop_reason) != {"target"} for index in indices):
            longest = max(int(results[index].evaluations.max()) for index in indices)
            for index in indices:
                budgets[index] = budget | {"evaluations": longest}
    return budgets


def agreed(first: dict[str, Any], second: dict[str, Any]) -> dict[str, Any]:
    """Two descriptions of a call as one, with None wherever they differ."""

    def entry(one: Any, other: Any) -> Any:
        if isinstance(one, dict) and isinstance(other, dict):
            return agreed(one, other)
        return one if one == other else None

    return {name: entry(first.get(name), second.get(name)) for name in first | second}


def properties(cell: CellMetadata, result: Result) -> dict[str, list[Any]]:
    """What `select` can ask of a cell, with the values that match. The first is the cell's own."""
    group = function_group(cell.labels)
    named = cell.labels | {"dimension": dimension_of(cell.labels, cell.variables)}
    named |= {"group": group} if group else {}
    return {
        "algorithm": [result.algorithm, cell.title or cell.kind],
        "problem": [result.problem, cell.problem, family_of(cell)],
    } | {
        name: [value]
        for name, value in (named | cell.settings | named).items()
        if name not in ("algorithm", "problem")
    }


def selected(rows: list[dict[str, list[object]]], conditions: Mapping[str, object]) -> list[int]:
    """The indices of the rows that meet every condition. A row is a cell's `properties`."""
    indices = list(range(len(rows)))
    known = list(dict.fromkeys(name for row in rows for name in row))
    for keyword, wanted in conditions.items():
        name = resolve(keyword, known, "labels or settings")
        having = [index for index in indices if name in rows[index]]
        if callable(wanted):
            indices = [index for index in having if wanted(rows[index][name][0])]
            missing = [] if indices else ["that meets the condition"]
        else:
            is_many = np.iterable(wanted) and not isinstance(wanted, str)
            values = list(map(plain_value, wanted if is_many else [wanted]))  # type: ignore
            chosen = set(values)
            indices = [index for index in having if not chosen.isdisjoint(rows[index][name])]
            present = {value for index in indices for value in rows[index][name]}
            missing = [repr(value) for value in values if value not in present]
        if missing or not indices:
            options = dict.fromkeys(rows[index][name][0] for index in having)
            raise KeyError(
                f"There is no {keyword} {missing[0] if missing else 'in an empty list'}. "
                f"The choices are {_listed([brief(option) for option in options])}."
            )
    return indices


def resolve(name: str, known: list[str], what: str) -> str:
    """One of `known`, from its dotted name or the end of it."""
    matches = [name] if name in known else [other for other in known if other.endswith(f".{name}")]
    if len(matches) != 1:
        raise KeyError(f"{name!r} does not name one of the {what}: {_listed(matches or known)}.")
    return matches[0]


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _MAX_LISTED:,} more" if len(names) > _MAX_LISTED else ""
    return (", ".join(names[:_MAX_LISTED]) or "none") + more
