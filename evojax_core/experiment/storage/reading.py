"""Reads a checkpoint's files in order. A run in a later file replaces that in an earlier one."""

import contextlib
import dataclasses
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from evojax_core.experiment.plan.call import Call
from evojax_core.experiment.plan.metadata import CellMetadata
from evojax_core.experiment.results.rows import Rows
from evojax_core.experiment.results.trials import trial_rows
from evojax_core.experiment.storage import files, format1
from evojax_core.experiment.storage.call_log import CallLog
from evojax_core.experiment.storage.files import Document
from evojax_core.experiment.storage.trees import from_storable


class CellRuns(NamedTuple):
    """The runs of one cell within a block.

    Attributes:
        key: The cell's stored key.
        block: The block, which holds some rows of one table.
        rows: The cell's rows in the block.
        budget: The budget of the call that wrote the block.
    """

    key: str
    block: Document
    rows: slice
    budget: Document

    @property
    def runs(self) -> np.ndarray:
        return self.block["runs"][self.rows]

    def result(self, name: str) -> np.ndarray:
        return self.block["results"][name][self.rows]


def read_documents(paths: list[Path]) -> Iterator[tuple[Path, Document]]:
    """Each file's document. A corrupted file gives a warning, until a later call notes it."""
    errors = {}
    reported: list[str] = []
    for path in paths:
        try:
            document = files.read(path)
        except (FileNotFoundError, PermissionError, files.CheckpointError):
            raise
        except files.CORRUPTION_ERRORS as error:
            errors[path] = error
            continue
        if document is not None:
            document = format1.migrate(document) if document["format"] == 1 else document
            reported = document["call"].get("unreadable", [])
            yield path, document
    for path, cause in errors.items():
        if path.name not in reported:
            message = f"{path} is damaged ({cause}). Resuming will compute its runs again."
            warnings.warn(message, stacklevel=2)


def with_first_budget(call: Call, folder: Path) -> Call:
    """The call, with the budget that the folder's runs began with, if it holds any."""
    for path in reversed(files.listed(folder) if folder.is_dir() else []):
        # Opening the checkpoint reports a file that cannot be read.
        with contextlib.suppress(*files.CORRUPTION_ERRORS):
            if (document := files.read(path)) is not None:
                return dataclasses.replace(call, began_with=tuple(document["call"]["first_budget"]))
    return call


def cell_runs_in(document: Document) -> Iterator[CellRuns]:
    for block in document["blocks"]:
        start = 0
        for key, count in block["cells"]:
            yield CellRuns(key, block, slice(start, start + count), document["call"]["budget"])
            start += count


def read_all(folder: Path) -> tuple[Document, list[tuple[CellMetadata, Rows]]]:
    """The latest call, and each stored cell. A run that was never stored is at generation 0."""
    if not folder.is_dir():
        raise FileNotFoundError(f"There is no folder {folder}. Give the one passed as checkpoint.")
    while True:
        paths = files.listed(folder)
        try:
            return _read_files(folder, paths)
        except FileNotFoundError:
            # A running call deletes outdated files, so retry if the listing has changed.
            if files.listed(folder) == paths:
                raise


def _read_files(
    folder: Path, paths: list[Path]
) -> tuple[Document, list[tuple[CellMetadata, Rows]]]:
    call: Document = {}
    cells: dict[str, Document] = {}
    results: dict[str, Rows] = {}
    for _, document in read_documents(paths):
        call = document["call"]
        for key, cell in document["cells"].items():
            if cells.get(key, cell).get("attempt") != cell.get("attempt"):
                del results[key]
            cells[key] = cell
        for cell_runs in cell_runs_in(document):
            key = cell_runs.key
            results[key] = _merge_runs(results.get(key), cell_runs, call["runs"] or 1)
    current = set(results).difference(call.get("superseded", ()))
    order = [key for key in dict.fromkeys([*call.get("order", ()), *cells]) if key in current]
    if not order:
        raise files.CheckpointError(f"{folder} holds no stored runs yet.")
    call = {name: call[name] for name in ("kind", "budget", "runs", "seed", "versions")}
    log = CallLog(folder)
    for key in order:
        runs = len(results[key]["stop_code"])
        results[key] = from_storable(results[key]) | trial_rows(log.snapshot(key), runs)
    return call, [(CellMetadata(**cells[key]["facts"]), results[key]) for key in order]


def _merge_runs(earlier: Rows | None, cell_runs: CellRuns, runs: int) -> Rows:
    """Write `cell_runs` into a cell's results, which grow to at least `runs` rows."""
    runs = max(runs, int(cell_runs.runs.max()) + 1)

    def merge(new: np.ndarray, old: np.ndarray | None = None) -> np.ndarray:
        shape: tuple[int, ...] = (runs, *new.shape[1:])
        dtype = new.dtype
        if old is not None:
            # A later file may have a larger unbounded archive, or longer categorical options.
            shape = tuple(map(max, shape, old.shape))
            dtype = max(old.dtype, dtype)
        if old is None or (old.shape, old.dtype) != (shape, dtype):
            larger = np.full(shape, "null" if dtype.kind == "U" else 0, dtype)
            if old is not None:
                larger[*map(slice, old.shape)] = old
            old = larger
        old[:, *map(slice, new.shape[1:])][cell_runs.runs] = new[cell_runs.rows]
        return old

    return jax.tree.map(merge, cell_runs.block["results"], *([] if earlier is None else [earlier]))
