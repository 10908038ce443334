"""The record of a host function's calls, and the table that `result.trials` makes of it."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from jaxtyping import PyTree

from evojax_core.engine.scores import Score
from evojax_core.experiment.plan.metadata import CellMetadata

if TYPE_CHECKING:
    import pandas as pd

# What a call returned: a plain float, or a `Score` of arrays.
Output = float | Score
# Values of `Batch.generation` outside the search: the held-out calls, whose count is the batch's
# `number`; and the candidates that an asynchronous `AskTell` has handed out and not been told.
HELD_OUT = 0
UNTOLD = -1


def is_bare_failure(output: Output) -> bool:
    """Whether an output is a plain NaN or infinity, which fits any output structure."""
    return isinstance(output, float) and not math.isfinite(output)


def as_score(output: Output) -> Score:
    return Score(np.array([output])) if isinstance(output, float) else output


class Batch(NamedTuple):
    """Identifies one batch of a run.

    Attributes:
        generation: Its generation, from 1.
        number: Its position among that generation's batches.
        digest: A digest of its candidates, so that outputs are never reused for other candidates.
    """

    generation: int
    number: int
    digest: str


class Trial(NamedTuple):
    """One call.

    Attributes:
        output: What it returned; NaN if it raised an error or ran out of time.
        seconds: How long it took, or NaN if the user made the call.
        failure: Why it failed, or None.
        violation: Its total constraint violation, or None.
        key: A digest of its solution. None if the trial is dropped once its generation is stored.
        solution: Its solution, or None if that is too large to keep.
        genome: In an asynchronous run, which cannot propose it again, the leaves of its genome.
    """

    output: Output
    seconds: float = math.nan
    failure: str | None = None
    violation: float | None = None
    key: bytes | None = None
    solution: PyTree = None
    genome: list[np.ndarray] | None = None


# A trial with its batch, and its row in that batch.
Entry = tuple[Batch, int, Trial]


class PackedTrials:
    """Entries as columns of arrays, which take a fraction of the memory of Python objects."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        rows = ((batch, row, *trial) for batch, row, trial in entries)
        self._columns = list(map(_packed, zip(*rows, strict=True)))

    def __iter__(self) -> Iterator[Entry]:
        for batch, row, *fields in zip(*map(_unpacked, self._columns), strict=False):
            yield batch, row, Trial(*fields)


@dataclasses.dataclass(frozen=True)
class Trials:
    """The entries of one run at one moment: `packed` of its stored generations, and the `rest`."""

    packed: tuple[PackedTrials, ...] = ()
    rest: tuple[Entry, ...] = ()

    def __iter__(self) -> Iterator[Entry]:
        return itertools.chain(*self.packed, self.rest)

    @property
    def held_out(self) -> float | None:
        """The mean of the held-out calls, if all have been made."""
        calls = [(b.number, trial.output) for b, _, trial in self.rest if b.generation == HELD_OUT]
        if not calls or len(calls) != calls[0][0]:
            return None
        return float(np.array([output for _, output in calls], float).mean())


def trial_rows(trials: Mapping[int, Trials], runs: int) -> dict[str, np.ndarray]:
    """A cell's further result rows: "trials" and "held_out", unless it has none."""
    if not trials:
        return {}
    column = np.fromiter((trials.get(run, Trials()) for run in range(runs)), object, runs)
    scores = [of_run.held_out for of_run in column]
    has_scores = any(score is not None for score in scores)
    return {"trials": column} | ({"held_out": np.array(scores, float)} if has_scores else {})


def trials_frame(
    metadata: CellMetadata, runs: Sequence[Trials] | np.ndarray | None, *, single: bool
) -> "pd.DataFrame | None":
    """One row for each call, in the order in which calls are counted. None if none was kept."""
    import pandas as pd

    rows = [
        _row(metadata, {} if single else {"run": run}, batch, trial)
        for run, trials in enumerate(() if runs is None else runs)
        for batch, _, trial in sorted(trials, key=lambda entry: entry[:2])
        if batch.generation > HELD_OUT and trial.key is not None
    ]
    if not rows:
        return None
    # A failed call has fewer columns than the others.
    widest = max(rows, key=len)
    return pd.DataFrame(rows, columns=list(widest))


def _row(
    metadata: CellMetadata, run: dict[str, int], batch: Batch, trial: Trial
) -> dict[str, object]:
    score = as_score(trial.output)
    values = score.value + metadata.offset if metadata.offset else score.value
    values = [math.nan if trial.failure else value for value in values.tolist()]
    outputs: dict[str, Any] = {f"value_{index}": value for index, value in enumerate(values)}
    if len(values) == 1:
        outputs = {"value": values[0]}
    aux = score.aux if isinstance(score.aux, dict) else {}
    extras = {"violation": trial.violation, "descriptor": score.descriptor}
    extras |= {f"aux.{name}": part for name, part in aux.items()} or {"aux": score.aux}
    for name, part in extras.items():
        if part is not None:
            outputs[name] = part[()] if isinstance(part, np.ndarray) else part
    outputs |= {"seconds": trial.seconds, "failure": trial.failure}
    parts = trial.solution if type(trial.solution) is dict else {"solution": trial.solution}
    taken = ("run", "generation", "value", "violation", "descriptor", "aux", "seconds", "failure")
    variables = {f"solution.{name}" if name in taken else name: x for name, x in parts.items()}
    return {**run, "generation": batch.generation, **variables, **outputs}


def _packed(column: tuple[Any, ...]) -> np.ndarray | tuple[Any, ...] | None:
    kinds = {(type(item), getattr(item, "shape", None)) for item in column}
    if kinds == {(type(None), None)}:
        return None
    first = column[0]
    is_plain = type(first) in (int, float, bytes) or (type(first) is np.ndarray and first.ndim)
    return np.array(column) if is_plain and len(kinds) == 1 else column


def _unpacked(column: np.ndarray | tuple[Any, ...] | None) -> Iterator[Any]:
    if column is None:
        return itertools.repeat(None)
    return iter(column.tolist() if isinstance(column, np.ndarray) and column.ndim == 1 else column)
