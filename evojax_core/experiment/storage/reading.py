"""Reading a checkpoint's files in order. A later file's row replaces an earlier one's."""

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from evojax_core.experiment.facts import Facts
from evojax_core.experiment.readout import Rows
from evojax_core.experiment.storage import files
from evojax_core.experiment.storage.trees import restored


class Portion(NamedTuple):
    """The runs of one cell within a sheet, which is some rows of one table."""

    key: str
    sheet: dict[str, Any]
    rows: slice

    @property
    def runs(self) -> np.ndarray:
        return self.sheet["runs"][self.rows]


def documents(paths: list[Path]) -> Iterator[tuple[Path, dict[str, Any] | None]]:
    """Each file's document, or None with a warning if it is damaged."""
    for path in paths:
        try:
            yield path, files.read(path)
        except (FileNotFoundError, PermissionError):
            raise
        except files.DAMAGE as error:
            message = f"{path} is damaged ({error}). Resuming will compute its runs again."
            warnings.warn(message, stacklevel=2)
            yield path, None


def portions(document: dict[str, Any]) -> Iterator[Portion]:
    for sheet in document["sheets"]:
        start = 0
        for key, count in sheet["cells"]:
            yield Portion(key, sheet, slice(start, start + count))
            start += count


def read_all(folder: Path) -> tuple[dict[str, Any], list[tuple[Facts, Rows]]]:
    """The latest call, and each stored cell. A run that was never stored is at generation 0."""
    if not folder.is_dir():
        raise FileNotFoundError(f"There is no folder {folder}. Give the one passed as checkpoint.")
    while True:
        paths = files.listed(folder)
        try:
            return _read(folder, paths)
        except FileNotFoundError:
            # A writer that is still at work replaces files as it goes.
            if files.listed(folder) == paths:
                raise


def _read(folder: Path, paths: list[Path]) -> tuple[dict[str, Any], list[tuple[Facts, Rows]]]:
    call = None
    cells: dict[str, dict[str, Any]] = {}
    gathered: dict[str, Any] = {}
    bases: dict[str, Any] = {}
    for _, document in documents(paths):
        if document is None:
            continue
        call = document["call"]
        for portion in portions(document):
            key, cell = portion.key, document["cells"][portion.key]
            # A cell begins again for new horizons, or once its function shows what it returns.
            basis = cell["horizons"], jax.tree.structure(portion.sheet["rows"])
            if bases.setdefault(key, basis) != basis:
                del gathered[key]
            cells[key], bases[key] = cell, basis
            gathered[key] = _merged(gathered.get(key), portion, call["runs"] or 1)
    if call is None:
        raise files.CheckpointError(f"{folder} holds no stored runs yet.")
    order = [key for key in dict.fromkeys([*call["order"], *cells]) if key in cells]
    return call, [(Facts(**cells[key]["facts"]), restored(gathered[key])) for key in order]


def _merged(earlier: Any, portion: Portion, runs: int) -> Any:
    def merge(new: np.ndarray, old: np.ndarray | None = None) -> np.ndarray:
        if old is None or len(old) < runs or old.dtype < new.dtype:
            blank = "null" if new.dtype.kind == "U" else 0
            dtype = new.dtype if old is None else max(old.dtype, new.dtype)
            wider = np.full(
                (max(runs, 0 if old is None else len(old)), *new.shape[1:]), blank, dtype
            )
            if old is not None:
                wider[: len(old)] = old
            old = wider
        old[portion.runs] = new[portion.rows]
        return old

    return jax.tree.map(merge, portion.sheet["rows"], *([] if earlier is None else [earlier]))
