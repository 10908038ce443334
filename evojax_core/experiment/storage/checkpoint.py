"""Keeping tables in step with a folder: resuming from it, and saving what has changed."""

import contextlib
import importlib.metadata
import platform
from collections.abc import Container, Iterator
from pathlib import Path
from typing import Any

import filelock
import jax
import numpy as np

from evojax_core.engine.stopping import Stop
from evojax_core.experiment.identity import Identity, differences, horizons
from evojax_core.experiment.readout import read_rows
from evojax_core.experiment.storage import files
from evojax_core.experiment.storage.files import CheckpointError
from evojax_core.experiment.storage.reading import Portion, documents, portions
from evojax_core.experiment.storage.trees import storable
from evojax_core.experiment.table import Table
from evojax_core.kernels.costs import is_valid

_RECORDED_PACKAGES = ("evojax-core", "jax", "jaxlib", "numpy")
_BUDGET_STOPS = [Stop.GENERATIONS, Stop.EVALUATIONS, Stop.FAILED]
_OTHER_FOLDER = "Undo the change, or use another checkpoint folder. Nothing was changed."


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The sole right to write in `folder`. The system takes it back if the process dies."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(folder / "writer.lock", blocking=False)
        lock.acquire()
    except filelock.Timeout:
        raise CheckpointError(
            f"Another call is writing to {folder}. Wait for it, or use another folder; "
            "evo.load can read it meanwhile."
        ) from None
    except OSError as error:
        raise CheckpointError(f"{folder} cannot be used as a checkpoint folder: {error}") from error
    try:
        yield
    finally:
        lock.release()


class Checkpoint:
    """`call` holds the call's own settings, and `common` the identity that its cells share."""

    def __init__(
        self, folder: Path, tables: list[Table], call: dict[str, Any], common: Identity
    ) -> None:
        self._folder, self._tables, self._common = folder, tables, common
        versions = {name: importlib.metadata.version(name) for name in _RECORDED_PACKAGES}
        self.call: dict[str, Any] = call | {
            "versions": versions | {"python": platform.python_version()}
        }
        # The settings of the call that wrote the latest file.
        self.stored_call: dict[str, Any] = {}
        self._places = {
            cell.key: (table, index)
            for table in tables
            for index, cell in enumerate(table.shelf.cells)
        }
        # For each cell, the file with each run's latest row; and each file's count of such rows.
        self._homes: dict[str, np.ndarray] = {}
        self._needed: dict[int, int] = {}
        self._paths: dict[int, Path] = {}
        self._serial = 0

    def resume(self, afresh: Container[str]) -> None:
        """Fill the tables from the folder, or refuse if it holds other work."""
        stored, damaged = {}, []
        for path, document in documents(files.listed(self._folder)):
            self._serial = files.number(path)
            if document is None:
                damaged.append(path)
                continue
            self._note(path, document)
            self.stored_call = document["call"]
            for portion in portions(document):
                cell = document["cells"][portion.key]
                stored[portion.key] = cell | {"versions": document["call"]["versions"]}
                if portion.key in self._places:
                    self._refuse_if_changed(stored[portion.key], portion.key)
                    if cell["facts"]["problem_key"] not in afresh:
                        self._restore(portion, cell, document["call"])
        dropped = [key for key in stored if key not in self._places]
        added = [key for key in self._places if key not in stored]
        if dropped and added:
            wanted = stored[dropped[0]]["identity"]
            nearest = min(added, key=lambda key: len(differences(wanted, self._identity(key))))
            self._refuse_if_changed(stored[dropped[0]], nearest)
        for path in damaged:
            path.rename(path.with_suffix(".damaged"))

    def save(self, lock: Any) -> None:
        """Write the rows that have changed. `lock` keeps the tables still while they are copied."""
        # Finished runs get a file of their own, so that the other can be removed once outdated.
        for finished in (True, False):
            with lock:
                sheets = [sheet for table in self._tables for sheet in _sheets(table, finished)]
            if not sheets:
                continue
            keys = [key for sheet in sheets for key, _ in sheet["cells"]]
            document = {
                "call": self.call,
                "cells": {k: self._cell(k) for k in keys},
                "sheets": sheets,
            }
            try:
                self._serial += 1
                self._note(files.write(self._folder, self._serial, document), document)
                for serial in [serial for serial, rows in self._needed.items() if not rows]:
                    del self._needed[serial]
                    self._paths.pop(serial).unlink()
            except OSError as error:
                raise CheckpointError(
                    f"Could not write to {self._folder}: {error}. All that was stored before is "
                    "intact, and the same call resumes from there."
                ) from error

    def _identity(self, key: str) -> Identity:
        table, index = self._places[key]
        return table.shelf.cells[index].identity | self._common

    def _cell(self, key: str) -> dict[str, Any]:
        table, index = self._places[key]
        cell = table.shelf.cells[index]
        return {
            "facts": vars(cell.facts),
            "identity": self._identity(key),
            "horizons": horizons(cell.search.algorithm),
        }

    def _note(self, path: Path, document: dict[str, Any]) -> None:
        """Record that `path` now holds the latest of its rows."""
        serial = files.number(path)
        self._paths[serial] = path
        self._needed[serial] = sum(len(sheet["runs"]) for sheet in document["sheets"])
        for portion in portions(document):
            homes = self._homes.get(portion.key, np.zeros(0, int))
            homes = np.pad(homes, (0, max(portion.runs.max() + 1 - len(homes), 0)))
            for old, count in zip(*np.unique(homes[portion.runs], return_counts=True), strict=True):
                if old:
                    self._needed[int(old)] -= int(count)
            homes[portion.runs] = serial
            self._homes[portion.key] = homes

    def _refuse_if_changed(self, stored: dict[str, Any], key: str) -> None:
        if changes := differences(stored["identity"], self._identity(key)):
            changes += differences(stored["versions"], self.call["versions"])
            facts = stored["facts"]
            raise CheckpointError(
                f"{self._folder} holds {facts['algorithm']} on {facts['problem']} with other "
                f"settings: {'; '.join(changes[:6])}. {_OTHER_FOLDER}"
            )

    def _restore(self, portion: Portion, stored: dict[str, Any], call: dict[str, Any]) -> None:
        table, index = self._places[portion.key]
        cell, sheet, budget = table.shelf.cells[index], portion.sheet, self.call["budget"]
        kept = (portion.runs < table.runs) & (sheet["rows"]["generations"][portion.rows] > 0)
        for rule in ("generations", "evaluations"):
            spent = int(sheet["rows"][rule][portion.rows][kept].max(initial=0))
            if budget[rule] is not None and spent > budget[rule]:
                raise CheckpointError(
                    f"{self._folder} holds runs that have used {spent} {rule}, more than the "
                    f"{budget[rule]} now allowed. A budget can only grow. {_OTHER_FOLDER}"
                )
        if not kept.any() or stored["horizons"] != horizons(cell.search.algorithm):
            return
        columns, rows = table.columns(sheet["stage"]), index * table.runs + portion.runs[kept]
        if [(c.shape[1:], c.dtype) for c in columns] != [
            (c.shape[1:], c.dtype) for c in sheet["state"]
        ]:
            # Bare failures were stored before a host function had shown what it returns.
            if cell.problem.host and not is_valid(sheet["rows"]["best cost"][portion.rows]).any():
                return
            raise CheckpointError(
                f"{self._folder} was written with {call['versions']}, whose {cell.facts.kind} "
                "keeps another state. evo.load still opens it; resume it with those versions."
            )
        for column, values in zip(columns, sheet["state"], strict=True):
            column[rows] = values[portion.rows][kept]
        table.stage[rows] = sheet["stage"]
        if call["budget"] | {"seconds": None} != budget | {"seconds": None}:
            verdicts = table.progress.verdict
            verdicts[rows[np.isin(verdicts[rows], _BUDGET_STOPS)]] = Stop.RUNNING


def _sheets(table: Table, finished: bool) -> Iterator[dict[str, Any]]:
    """Copies of a table's unsaved rows that have finished, or that have not, stage by stage."""
    chosen = table.unsaved & ((table.progress.verdict != Stop.RUNNING) == finished)
    table.unsaved &= ~chosen
    for stage in np.unique(table.stage[chosen]).tolist():
        rows = np.flatnonzero(chosen & (table.stage == stage))
        cells, starts, counts = np.unique(rows // table.runs, return_index=True, return_counts=True)
        state = [column[rows] for column in table.columns(stage)]
        parts = [
            storable(read_rows(table, table.progress, index, rows[start : start + count]))
            for index, start, count in zip(cells, starts, counts, strict=True)
        ]
        yield {
            "cells": [
                (table.shelf.cells[i].key, int(n)) for i, n in zip(cells, counts, strict=True)
            ],
            "runs": rows % table.runs,
            "stage": stage,
            "state": state,
            "rows": jax.tree.map(lambda *leaves: np.concatenate(leaves), *parts),
        }
