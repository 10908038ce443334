"""The files of IOHprofiler's `Analyzer`: an index in JSON, and runs in `.dat`."""

import json
import math
import posixpath
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from evojax_core.analysis.export import IOH_SUITE, NO_VALUE
from evojax_core.experiment.plan.metadata import Scalar
from evojax_core.experiment.results.importing.files import Block, Files
from evojax_core.experiment.results.importing.runs import LoggedProblem, LoggedRun, coco_problem
from evojax_core.settings import check_integer

# The logger seldom knows the suite, so BBOB's functions are told by their number and name.
_BBOB_NAMES = (
    "Sphere Ellipsoid Rastrigin BuecheRastrigin LinearSlope AttractiveSector StepEllipsoid "
    "Rosenbrock RosenbrockRotated EllipsoidRotated Discus BentCigar SharpRidge DifferentPowers "
    "RastriginRotated Weierstrass Schaffers10 Schaffers1000 GriewankRosenbrock Schwefel "
    "Gallagher101 Gallagher21 Katsuura LunacekBiRastrigin"
)
_BBOB_FUNCTIONS = set(enumerate(_BBOB_NAMES.split(), 1))
# Data files have ten decimals.
_ROUNDING = 1e-10


def indices_in(files: Files) -> list[str]:
    return [n for n in files.ending_in(".json") if posixpath.basename(n).startswith("IOHprofiler")]


def read_ioh(root: Path) -> Iterator[LoggedRun]:
    files = Files(root, (".json", ".dat"))
    if not (names := indices_in(files)):
        raise ValueError(f"{root} holds no IOHprofiler_*.json, which ioh's Analyzer writes.")
    for name in names:
        try:
            index = json.loads(files.text(name), strict=False)
        except json.JSONDecodeError as error:
            message = f"the file is cut off, or is not JSON ({error.msg})"
            raise files.error(name, error.lineno, message) from None
        try:
            yield from _runs(files, name, index)
        except (KeyError, TypeError, AttributeError) as error:
            reason = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise files.error(
                name, 1, f"this is not an index of ioh's Analyzer: {reason}"
            ) from None


def _runs(files: Files, name: str, index: dict[str, Any]) -> Iterator[LoggedRun]:
    origin = files.location(posixpath.dirname(name))
    for scenario in index["scenarios"]:
        if (data := files.beside(name, scenario["path"])) is None:
            location = files.location(name)
            raise ValueError(f"{location}: {scenario['path']!r} is missing, or outside the folder.")
        blocks = list(files.blocks(data, "evaluations", _columns))
        if len(blocks) != len(scenario["runs"]):
            listed = len(scenario["runs"])
            message = f"it has {len(blocks)} runs and its index {listed}, so one of them is cut off"
            raise files.error(data, blocks[-1].end if blocks else 1, message)
        for run, block in zip(scenario["runs"], blocks, strict=True):
            problem = _problem(index, scenario["dimension"], run["instance"])
            counts, values = _points(files, block, run, problem.maximize)
            yield LoggedRun(str(index["algorithm"]["name"]), problem, origin, counts, values)


def _columns(header: str) -> tuple[int, int]:
    names = header.split()
    # Without the column, no line has enough fields.
    return (names.index("raw_y"), len(names)) if "raw_y" in names else (0, len(names) + 1)


def _problem(index: dict[str, Any], dimension: int, instance: int) -> LoggedProblem:
    suite, function, name = (index[key] for key in ("suite", "function_id", "function_name"))
    name = name.strip()
    dimension = check_integer(dimension, "A dimension in ioh's index", 1)
    instance = check_integer(instance, "An instance in ioh's index", 0)
    if suite == "BBOB" or (suite == "unknown_suite" and (function, name) in _BBOB_FUNCTIONS):
        # Its raw values are errors, and the optimum is not logged.
        return coco_problem("bbob", int(function), dimension, instance, 0.0)
    family = name if suite == IOH_SUITE else f"{name}({dimension})"
    labels: dict[str, Scalar] = {"family": family, "dimension": dimension, "instance": instance}
    if suite == IOH_SUITE:
        full_name = family if instance == 1 else f"{family}, instance {instance}"
        return LoggedProblem(full_name, labels, dimension, optimum=0.0)
    full_name = f"{name}({dimension}, instance={instance})"
    return LoggedProblem(full_name, labels, dimension, bool(index["maximization"]))


def _points(
    files: Files, block: Block, run: dict[str, Any], maximize: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The block's points, with the index's best in full precision."""
    best = run["best"]["y"]
    best = math.nan if best is None or abs(best) == NO_VALUE else best
    gains = block.values - best if maximize else best - block.values
    if block.counts[-1] != run["evals"] or gains[-1] > _ROUNDING * max(abs(best), 1):
        message = (
            f"this run is cut off: its index has {run['evals']} evaluations, and {best} at best"
        )
        raise files.error(block.file, block.end, message)
    if not math.isfinite(best):
        return block.counts, block.values
    best_at = min(max(run["best"]["evals"], 1), run["evals"])
    others = block.counts != best_at
    return np.append(block.counts[others], best_at), np.append(block.values[others], best)
