"""Runs in the formats of cocopp and of IOHprofiler, with the points that their loggers write."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from evojax_core.analysis.pooling import by_algorithm
from evojax_core.analysis.trials import Trials
from evojax_core.settings.grouping import grouped

_COCO_HEADER = (
    "% f evaluations | g evaluations | best noise-free fitness - Fopt ({optimum:.12e}) + sum g_i+ "
    "| measured fitness | best measured fitness or single-digit g-values | x1 | x2...\n"
)

_COCO_SUITES = "bbob", "bbob-mixint"

# The error written where a run has no valid value. JSON has no infinity.
NO_VALUE = float(np.finfo(np.float32).max)

# The suite of exported problems other than BBOB's and PBO's.
IOH_SUITE = "evojax_core"

# Pairs of an evaluation count and the best error by then.
Points = list[tuple[int, float]]


class _Trace(NamedTuple):
    """The logged points of one run. Both lists end with its last evaluation.

    Attributes:
        improvements: Each point that is better than the one before.
        snapshots: The points at the evaluation counts where COCO's logger writes.
    """

    improvements: Points
    snapshots: Points


def coco(cells: list[Trials], root: Path) -> list[Path]:
    """Write the runs on one of COCO's suites for cocopp. Returns a folder for each algorithm."""
    cells = [cell for cell in cells if cell.labels.get("suite") in _COCO_SUITES and cell.milestones]
    if not cells:
        raise ValueError("cocopp reads runs on BBOB problems, and this study has none.")
    suite, *others = dict.fromkeys(cell.labels["suite"] for cell in cells)
    if others:
        raise ValueError(
            f"cocopp reads one suite at a time, and this study has {suite} and {others[0]}. "
            f"Export study.select(suite={suite!r}) and the other to separate folders."
        )
    folders = _new_folders(cells, root)
    for folder, members in folders.items():
        sets = grouped(members, lambda cell: (cell.labels["function"], cell.variables))
        for (function, dimension), problems in sets.items():
            stem = f"bbobexp_f{function}_DIM{dimension}"
            traces = list(_traces(problems))
            by_target = (_coco_block(cell, trace.improvements) for cell, trace in traces)
            (folder / f"{stem}.dat").write_text("".join(by_target), "utf-8")
            by_time = (_coco_block(cell, trace.snapshots) for cell, trace in traces)
            (folder / f"{stem}.tdat").write_text("".join(by_time), "utf-8")
            entries = [
                "{}:{}|{:.1e}".format(cell.labels["instance"], *trace.improvements[-1])
                for cell, trace in traces
            ]
            (folder / f"{stem}.info").write_text(
                f"suite = '{suite}', funcId = {function}, DIM = {dimension}, "
                f"Precision = 1.000e-08, algId = '{folder.name}', logger = 'bbob', "
                "data_format = 'bbob-new2'\n"
                f"% evojax_core\n{stem}.dat, {', '.join(entries)}\n",
                "utf-8",
            )
    return list(folders)


def ioh(cells: list[Trials], root: Path) -> list[Path]:
    """Write IOHprofiler's files. Functions other than BBOB's and PBO's are numbered from 101."""
    cells = [cell for cell in cells if cell.milestones or _is_pbo(cell)]
    if not cells:
        raise ValueError(
            "This export needs problems that know their optimum, as in Problem(optimum=...), and "
            "are not noisy."
        )
    numbers = {family: 101 + i for i, family in enumerate(grouped(cells, lambda cell: cell.family))}

    def function_of(cell: Trials) -> tuple[str, int, str, int]:
        """Its suite, number, name and dimension."""
        number = cell.labels.get("function", 0)
        if cell.labels.get("suite") == "bbob":
            return "BBOB", number, f"f{number}", cell.variables
        if _is_pbo(cell):
            return "PBO", number, cell.family.partition("(")[0], cell.variables
        return IOH_SUITE, numbers[cell.family], cell.family, cell.variables

    folders = _new_folders(cells, root)
    for folder, members in folders.items():
        for (suite, number, name, dimension), problems in grouped(members, function_of).items():
            stem = f"IOHprofiler_f{number}{'_PBO' * (suite == 'PBO')}_DIM{dimension}"
            lines = []
            runs = []
            for cell, (trace, _) in _traces(problems):
                lines.append("evaluations raw_y")
                lines += [f"{spent} {_raw_y(cell, error)!r}" for spent, error in trace]
                best_at, best_error = min(trace, key=lambda point: point[1])
                best = {"evals": best_at, "y": _raw_y(cell, best_error), "x": []}
                instance = cell.labels.get("instance", 1)
                runs.append({"instance": instance, "evals": trace[-1][0], "best": best})
            (folder / f"{stem}.dat").write_text("\n".join(lines) + "\n", "utf-8")
            description = {
                "version": "0.3.18",
                "suite": suite,
                "function_id": number,
                "function_name": name,
                "maximization": suite == "PBO",
                "algorithm": {"name": members[0].algorithm, "info": "evojax_core"},
                "attributes": ["evaluations", "raw_y"],
                "scenarios": [{"dimension": dimension, "path": f"{stem}.dat", "runs": runs}],
            }
            (folder / f"{stem}.json").write_text(json.dumps(description, indent=1), "utf-8")
    return list(folders)


def _is_pbo(cell: Trials) -> bool:
    """Whether it is from `problems.pbo`, whose labels have its instance's transformation."""
    return cell.labels.get("suite") == "pbo" and "scale" in cell.labels


def _raw_y(cell: Trials, error: float) -> float:
    """What IOHprofiler logs: on PBO the value before the instance scales it, and else the error."""
    if not _is_pbo(cell):
        return error
    value = (cell.optimum or 0) - error
    # Rounded, so that an integer value meets a target of that integer.
    return round((value - cell.labels["shift"]) / cell.labels["scale"], 10)


def _new_folders(cells: list[Trials], root: Path) -> dict[Path, list[Trials]]:
    """A new folder for each algorithm. Old files in one would be read as part of this study."""
    folders: dict[Path, list[Trials]] = {}
    for algorithm, members in by_algorithm(cells).items():
        name = re.sub(r"[^A-Za-z0-9.+-]+", "_", algorithm).strip("_.")[:100] or "algorithm"
        while name.lower() in (folder.name.lower() for folder in folders):
            name += "+"
        if (root / name).exists():
            raise FileExistsError(f"{root / name} exists already. Remove it, or export elsewhere.")
        folders[root / name] = members
    for folder in folders:
        folder.mkdir(parents=True)
    return folders


def _coco_block(cell: Trials, points: Points) -> str:
    assert cell.optimum is not None
    lines = [_COCO_HEADER.format(optimum=cell.optimum)]
    for spent, error in points:
        value = f"{cell.optimum + error:+.9e}"
        lines.append(f"{spent} 0 {error:+.17e} {value} {value}\n")
    return "".join(lines)


def _traces(cells: list[Trials]) -> Iterator[tuple[Trials, _Trace]]:
    for cell in cells:
        result = cell.result
        if result.snapshots is None:
            times = result.history.evaluations
            errors = _errors(cell, result.history.best, result.history.error)
        else:
            errors = _errors(cell, result.snapshots.values, result.snapshots.errors)
            times = np.broadcast_to(result.snapshots.evaluations, errors.shape)
        finals = _errors(cell, result.best.value, result.best.error)
        for run in cell.runs:
            end = int(result.evaluations[run])
            snapshots = _points(times[run], errors[run], end)
            hits = []
            if (milestones := result.milestones) is not None:
                hits = _points(milestones.evaluations[run], milestones.errors[run].clip(0), end)
            improvements: Points = []
            for spent, error in sorted(snapshots + hits):
                if not improvements or error < improvements[-1][1]:
                    improvements.append((spent, error))
            # A run with no valid value is a failure, which must still count against its algorithm.
            error = float(finals[run]) if result.best.found[run] else NO_VALUE
            last = end, error
            yield cell, _Trace(_completed(improvements, last), _completed(snapshots, last))


def _errors(cell: Trials, values: np.ndarray, errors: np.ndarray | None) -> np.ndarray:
    """The errors. If the optimum is not known, they are measured from a value of 0."""
    return (-values if cell.maximize else values) if errors is None else errors.clip(0)


def _completed(points: Points, last: tuple[int, float]) -> Points:
    """Append `last`, and ensure a point at evaluation 1, where readers start a new run."""
    points = [*points, last]
    return points if points[0][0] == 1 else [(1, NO_VALUE), *points]


def _points(evaluations: np.ndarray, errors: np.ndarray, end: int) -> Points:
    """The points that have a value, before the run's last evaluation."""
    is_valid = (evaluations < end) & ~np.isnan(errors)
    spent = evaluations[is_valid].astype(int).tolist()
    return list(zip(spent, errors[is_valid].tolist(), strict=True))
