"""Runs in the formats of cocopp and of IOHprofiler, with a line for each milestone reached."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from evojax_core.analysis.trials import Trials
from evojax_core.settings.grouping import grouped

_COCO_HEADER = (
    "% f evaluations | g evaluations | best noise-free fitness - Fopt ({optimum:.12e}) + sum g_i+ "
    "| measured fitness | best measured fitness or single-digit g-values | x1 | x2...\n"
)

# Evaluations, and the best error by then.
Trace = list[tuple[int, float]]


def coco(cells: list[Trials], root: Path) -> list[Path]:
    cells = [
        cell for cell in cells if cell.labels.get("suite") == "bbob" and cell.result.milestones
    ]
    if not cells:
        raise ValueError("cocopp reads runs on BBOB problems, and this study has none.")
    folders = []
    for folder, members in _folders(cells, root):
        sets = grouped(members, lambda cell: (cell.labels["function"], cell.variables))
        for (function, dimension), problems in sets.items():
            stem, blocks, entries = f"bbobexp_f{function}_DIM{dimension}", [], []
            for cell, trace in _traces(problems):
                assert cell.optimum is not None
                blocks.append(_COCO_HEADER.format(optimum=cell.optimum))
                for spent, error in trace:
                    value = f"{cell.optimum + error:+.9e}"
                    blocks.append(f"{spent} 0 {error:+.17e} {value} {value}\n")
                entries.append(f"{cell.labels['instance']}:{trace[-1][0]}|{trace[-1][1]:.1e}")
            for suffix in ("dat", "tdat"):
                (folder / f"{stem}.{suffix}").write_text("".join(blocks), "utf-8")
            (folder / f"{stem}.info").write_text(
                f"suite = 'bbob', funcId = {function}, DIM = {dimension}, Precision = 1.000e-08, "
                f"algId = '{folder.name}', logger = 'bbob', data_format = 'bbob-new2'\n"
                f"% evojax_core\n{stem}.dat, {', '.join(entries)}\n",
                "utf-8",
            )
        folders.append(folder)
    return folders


def ioh(cells: list[Trials], root: Path) -> list[Path]:
    """Values are errors, to be minimised. Functions other than BBOB's are numbered from 101."""
    cells = [cell for cell in cells if cell.result.milestones]
    if not cells:
        raise ValueError(
            "This export needs problems that know their optimum: Problem(optimum=...)."
        )
    numbers = {family: 101 + i for i, family in enumerate(grouped(cells, lambda cell: cell.family))}
    folders = []
    for folder, members in _folders(cells, root):
        for family, problems in grouped(members, lambda cell: cell.family).items():
            first = problems[0]
            is_bbob = first.labels.get("suite") == "bbob"
            number = first.labels["function"] if is_bbob else numbers[family]
            stem, lines, runs = f"IOHprofiler_f{number}_DIM{first.variables}", [], []
            for cell, trace in _traces(problems):
                lines += ["evaluations raw_y", *(f"{spent} {error!r}" for spent, error in trace)]
                found, least = min(trace, key=lambda point: point[1])
                best = {"evals": found, "y": least, "x": []}
                runs.append(
                    {
                        "instance": cell.labels.get("instance", 1),
                        "evals": trace[-1][0],
                        "best": best,
                    }
                )
            (folder / f"{stem}.dat").write_text("\n".join(lines) + "\n", "utf-8")
            description = {
                "version": "0.3.18",
                "suite": "BBOB" if is_bbob else "evojax_core",
                "function_id": number,
                "function_name": f"f{number}" if is_bbob else family,
                "maximization": False,
                "algorithm": {"name": first.algorithm, "info": "evojax_core"},
                "attributes": ["evaluations", "raw_y"],
                "scenarios": [{"dimension": first.variables, "path": f"{stem}.dat", "runs": runs}],
            }
            (folder / f"{stem}.json").write_text(json.dumps(description, indent=1), "utf-8")
        folders.append(folder)
    return folders


def _folders(cells: list[Trials], root: Path) -> Iterator[tuple[Path, list[Trials]]]:
    """A new folder for each algorithm. Old files in one would be read as part of this study."""
    folders: dict[str, list[Trials]] = {}
    for algorithm, members in grouped(cells, lambda cell: cell.algorithm).items():
        name = re.sub(r"[^A-Za-z0-9.+-]+", "_", algorithm).strip("_.")[:100] or "algorithm"
        while name.lower() in map(str.lower, folders):
            name += "+"
        if (root / name).exists():
            raise FileExistsError(f"{root / name} exists already. Remove it, or export elsewhere.")
        folders[name] = members
    for name, members in folders.items():
        (root / name).mkdir(parents=True)
        yield root / name, members


def _traces(cells: list[Trials]) -> Iterator[tuple[Trials, Trace]]:
    """Each run that has a value. Both formats list a run's first evaluation and its last."""
    for cell in cells:
        result = cell.result
        for run in np.flatnonzero(result.best.found):
            reached = np.isfinite(result.milestones.evaluations[run])
            times = result.milestones.evaluations[run, reached].astype(int).tolist()
            points = {1: float(np.finfo(np.float32).max)}
            points |= zip(times, result.milestones.errors[run, reached].tolist(), strict=True)
            points[int(result.evaluations[run])] = float(result.best.error[run])
            yield cell, [(spent, max(error, 0)) for spent, error in sorted(points.items())]
