"""The log of a host function's calls.

With a checkpoint each call is also appended to a file as it finishes, so none is repeated after
the process is killed. The same file keeps the trials.
"""

import dataclasses
import json
import os
from collections.abc import Container, Mapping
from pathlib import Path

import numpy as np

from evojax_core.engine.scores import Score
from evojax_core.experiment.results.trials import (
    HELD_OUT,
    Batch,
    Entry,
    Output,
    PackedTrials,
    Trial,
    Trials,
)
from evojax_core.experiment.storage import files
from evojax_core.experiment.storage.trees import storable
from evojax_core.settings.base import describe

_FILE_NAME = "evojax-core-calls.jsonl"
# The keys that locate a call in each line. The middle three are the fields of `Batch`.
_FIELDS = "cell", "run", "generation", "batch", "candidates", "row"


@dataclasses.dataclass
class _RunLog:
    """The trials of a run's stored generations, and the batches that it can still replay."""

    packed: tuple[PackedTrials, ...] = ()
    batches: dict[Batch, dict[int, Trial]] = dataclasses.field(default_factory=dict)

    def snapshot(self) -> Trials:
        return Trials(self.packed, tuple(_entries(self.batches)))


class CallLog:
    """The finished calls, by cell, run, batch and row.

    Args:
        folder: The checkpoint folder, or None to keep the log in memory only.

    Attributes:
        stored_keys: For each `Cell.key`, the key under which the checkpoint stores that cell.
    """

    def __init__(self, folder: Path | None = None) -> None:
        self._path = None if folder is None else folder / _FILE_NAME
        self._cells: dict[str, dict[int, _RunLog]] = {}
        self.stored_keys: Mapping[str, str] = {}
        self._descriptor: int | None = None
        self._needs_rewrite = False
        if self._path is not None and self._path.exists():
            with self._path.open("rb") as stream:
                for line in stream:
                    self._parse_line(line)

    @property
    def is_empty(self) -> bool:
        return not any(map(self._runs_with_calls, self._cells.values()))

    def runs_of(self, cell: str) -> list[int]:
        """The runs of a cell that have any logged call."""
        return self._runs_with_calls(self._runs(cell))

    def batches(self, cell: str, run: int) -> Mapping[Batch, Mapping[int, Trial]]:
        """The calls of a run that no stored generation holds yet."""
        return self._runs(cell).get(run, _RunLog()).batches

    def trials(self, cell: str, run: int) -> Trials:
        return self._runs(cell).get(run, _RunLog()).snapshot()

    def snapshot(self, cell: str) -> dict[int, Trials]:
        """All that is logged for a cell, by run. Later calls do not change it."""
        return {run: self.trials(cell, run) for run in self.runs_of(cell)}

    def adopt(self, cell: str, snapshot: Mapping[int, Trials]) -> None:
        """Add the calls of a `snapshot` that this log lacks."""
        for run, trials in snapshot.items():
            log = self._run(cell, run)
            if self._path is None and not log.packed:
                log.packed = trials.packed
                trials = Trials(rest=trials.rest)
                known = {entry[:2] for entry in _entries(log.batches)}
            else:
                known = {entry[:2] for entry in log.snapshot()}
            for entry in trials:
                if entry[:2] not in known:
                    self.record(cell, run, *entry)

    def outputs_of(self, cell: str) -> list[Output]:
        """The outputs of all of a cell's logged calls, without the held-out ones."""
        entries = (entry for trials in self.snapshot(cell).values() for entry in trials)
        return [trial.output for batch, _, trial in entries if batch.generation > HELD_OUT]

    def record(self, cell: str, run: int, batch: Batch, row: int, trial: Trial) -> None:
        self._run(cell, run).batches.setdefault(batch, {})[row] = trial
        if self._path is None:
            return
        with files.reporting_write_errors(self._path.parent):
            line = _format_line(self.stored_keys.get(cell, cell), run, (batch, row, trial))
            if self._descriptor is None:
                self._descriptor = os.open(
                    self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666
                )
                # A killed process may have left the last line unfinished.
                line = b"\n" + line
            while line:
                line = line[os.write(self._descriptor, line) :]

    def compact(self, cell: str, run: int, generations: int) -> None:
        """Pack the trials of a run's first `generations`, which need no replay any more."""
        log = self._run(cell, run)
        stored = [batch for batch in log.batches if HELD_OUT < batch.generation <= generations]
        entries = _entries({batch: log.batches.pop(batch) for batch in stored})
        kept = [entry for entry in entries if entry[2].key is not None]
        log.packed += (PackedTrials(kept),) if kept else ()
        self._needs_rewrite |= len(kept) < len(entries)

    def discard(self, cell: str, run: int, generation: int, keep: Batch | None = None) -> None:
        """Drop a run's batches of `HELD_OUT` or of `UNTOLD`, except for `keep`."""
        batches = self._run(cell, run).batches
        for batch in [b for b in batches if b.generation == generation and b != keep]:
            del batches[batch]
            self._needs_rewrite = True

    def keep_only(self, stored_keys: Container[str]) -> None:
        """Drop the calls of all other cells."""
        remaining = {key: runs for key, runs in self._cells.items() if key in stored_keys}
        self._needs_rewrite |= len(remaining) < len(self._cells)
        self._cells = remaining

    def save(self) -> None:
        """Sync the file, without the dropped calls. Their generations must be stored by now."""
        path = self._path
        if path is None:
            return
        with files.reporting_write_errors(path.parent):
            if self.is_empty:
                self.close()
                path.unlink(missing_ok=True)
            elif self._needs_rewrite:
                self._rewrite(path)
            elif self._descriptor is not None:
                os.fsync(self._descriptor)
        self._needs_rewrite = False

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    def _runs(self, cell: str) -> dict[int, _RunLog]:
        return self._cells.get(self.stored_keys.get(cell, cell), {})

    def _run(self, cell: str, run: int) -> _RunLog:
        runs = self._cells.setdefault(self.stored_keys.get(cell, cell), {})
        if run not in runs:
            runs[run] = _RunLog()
        return runs[run]

    @staticmethod
    def _runs_with_calls(runs: Mapping[int, _RunLog]) -> list[int]:
        return [run for run, log in runs.items() if log.packed or log.batches]

    def _rewrite(self, path: Path) -> None:
        self.close()
        with files.atomic_write(path) as stream:
            for key, runs in self._cells.items():
                for run, log in runs.items():
                    stream.writelines(_format_line(key, run, entry) for entry in log.snapshot())

    def _parse_line(self, line: bytes) -> None:
        try:
            fields = json.loads(line, object_hook=_decode_array)
            cell, run, *batch, row = (fields.pop(name) for name in _FIELDS)
            output = Score(**fields["score"]) if "score" in fields else float(fields["value"])
            known = {name: fields[name] for name in Trial._fields if name in fields}
            known["key"] = fields.get("key", "").encode() or None
            trial = Trial(output, **known)
            self._run(cell, run).batches.setdefault(Batch(*batch), {})[row] = trial
        except (ValueError, KeyError, TypeError, AttributeError):
            # An unfinished line, left by a killed process. Its call is made again.
            return


def _entries(batches: Mapping[Batch, Mapping[int, Trial]]) -> list[Entry]:
    return [(batch, *item) for batch, rows in batches.items() for item in rows.items()]


def _format_line(cell: str, run: int, entry: Entry) -> bytes:
    batch, row, trial = entry
    output = trial.output
    fields: files.Document = dict(zip(_FIELDS, (cell, run, *batch, row), strict=True))
    fields |= {"value": output} if isinstance(output, float) else {"score": vars(output)}
    others = trial._asdict() | {"output": None, "key": trial.key and trial.key.decode()}
    fields |= {name: value for name, value in others.items() if value is not None}
    return f"{json.dumps(fields, default=_encode, skipkeys=True)}\n".encode()


def _encode(value: object) -> object:
    """A model becomes a dict of its arrays, and any other object its name."""
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, np.ndarray):
        dtype = "str" if value.dtype.kind == "U" else value.dtype.name
        return {"$numbers": value.tolist(), "dtype": dtype}
    plain = storable(value)
    return describe(value) if plain is None else plain


def _decode_array(node: files.Document) -> files.Document | np.ndarray:
    return np.array(node["$numbers"], node["dtype"]) if "$numbers" in node else node
