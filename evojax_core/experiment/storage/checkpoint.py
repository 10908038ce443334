"""Resumes a call from a checkpoint folder, and saves the runs that have changed."""

import contextlib
import json
import platform
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path

import filelock
import jax
import jaxlib
import numpy as np

from evojax_core._version import __version__
from evojax_core.algorithms.base.population import OutputSpec
from evojax_core.engine.stopping import Stop
from evojax_core.experiment.plan.call import Call
from evojax_core.experiment.plan.cells import Cell, identify
from evojax_core.experiment.plan.identity import differences, key_of
from evojax_core.experiment.plan.structure import layout_of
from evojax_core.experiment.results.rows import evaluation_in, read_rows
from evojax_core.experiment.results.trials import Batch, Trial, is_bare_failure
from evojax_core.experiment.runtime.table import RunTable
from evojax_core.experiment.storage import files, states
from evojax_core.experiment.storage.call_log import CallLog
from evojax_core.experiment.storage.file_index import FileIndex
from evojax_core.experiment.storage.files import CheckpointError, Document
from evojax_core.experiment.storage.matching import UNDO_HINT, Description, Matcher
from evojax_core.experiment.storage.reading import CellRuns, cell_runs_in, read_documents
from evojax_core.experiment.storage.trees import storable
from evojax_core.kernels.costs import is_valid
from evojax_core.kernels.digests import digest

_LOCK_NAME = "evojax-core.lock"
# The entries of a call that describe the folder. A change to one is saved even without new runs.
_FOLDER_LISTS = "superseded", "unreadable"


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Hold the exclusive write lock on `folder`. The OS releases it if the process dies."""
    try:
        is_new = not folder.exists()
        folder.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(folder / _LOCK_NAME, blocking=False)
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
        if is_new and all(path.name == _LOCK_NAME for path in folder.iterdir()):
            (folder / _LOCK_NAME).unlink(missing_ok=True)
            folder.rmdir()


@contextlib.contextmanager
def opened(
    folder: Path, cells: list[Cell], call: Call, *, keeps_failures: bool = False
) -> Iterator["Checkpoint"]:
    """Lock the folder and open its checkpoint, or raise if it holds work that does not match.

    A host problem whose stored calls have all failed starts again, unless `keeps_failures`.
    """
    with locked(folder), contextlib.closing(CallLog(folder)) as log:
        yield Checkpoint(folder, cells, call, log, keeps_failures)


class Checkpoint:
    """Restores one call's tables from a folder, and saves them to it.

    A cell has two keys: `Cell.key` within the call, and a stored key, which it keeps in the folder
    through accepted changes of code.

    Attributes:
        log: The host function's calls that no stored generation holds yet.
    """

    def __init__(
        self, folder: Path, cells: list[Cell], call: Call, log: CallLog, keeps_failures: bool
    ) -> None:
        self._folder = folder
        self._cells = cells
        self._budget = call.budget
        self.log = log
        self._index = FileIndex(folder)
        self._call: Document = call.described() | {"versions": _versions()}
        self._call["first_budget"] = call.first_budget.lengths
        # What the folder holds: its latest call, and each cell's description and runs.
        self._stored_call: Document = {}
        self._stored: dict[str, Description] = {}
        self._runs: dict[str, list[CellRuns]] = {}
        # For the call's cells: the stored key by `Cell.key`, and the description by stored key.
        self._keys: dict[str, str] = {}
        self._descriptions: dict[str, Description] = {}
        self._read()
        descriptions = [
            Description(_facts(cell), *identity, [], cell.horizons)
            for cell, identity in zip(cells, identify(cells, call), strict=True)
        ]
        self._match(descriptions, call, set() if keeps_failures else self._empty_cells())
        self._save_count = 0

    @property
    def save_id(self) -> str | None:
        """The id of the `AskTell` save in the folder, "" for other work, or None if it is empty."""
        return self._stored_call.get("save_id", "") if self._stored_call else None

    def output_specs(self) -> dict[str, OutputSpec]:
        """The output structure of each host function in its stored runs, by problem key."""
        output_specs = {}
        for cell in self._cells:
            if cell.problem.host and (runs := self._first_success(self._keys[cell.key])):
                evaluation = evaluation_in(runs.block["results"], "best_cost", "best_details")
                first = jax.tree.map(lambda leaf: np.asarray(leaf[0]), evaluation)
                output_specs[cell.metadata.problem_key] = OutputSpec.of(first)
        return output_specs

    def restore(self, tables: list[RunTable]) -> None:
        """Fill the tables with the stored runs."""
        for table in tables:
            for index, cell in enumerate(table.cells):
                key = self._keys[cell.key]
                self._descriptions[key].facts = _facts(cell)
                for cell_runs in self._runs.pop(key, ()):
                    self._restore(table, index, cell_runs)
        self._runs.clear()

    def save(
        self,
        tables: list[RunTable],
        lock: contextlib.AbstractContextManager,
        *,
        is_final: bool = True,
    ) -> None:
        """Write what has changed. `lock` keeps other threads from changing the tables meanwhile."""
        if is_final or not self._save_count:
            self._update_self_modified()
        self._save_count += 1
        # Finished runs get their own file, so that the next save makes the other one deletable.
        for finished in (True, False):
            with lock:
                unsaved = [(t, t.take_unsaved(t.is_running != finished)) for t in tables]
                blocks = [block for table, rows in unsaved for block in self._blocks(table, rows)]
            try:
                self._write(blocks, is_last=not finished)
            except BaseException:
                for table, rows in unsaved:
                    table.mark_unsaved(rows)
                raise
        self.log.save()

    def replace_run(
        self, table: RunTable, batches: Mapping[Batch, Mapping[int, Trial]], save_id: str
    ) -> None:
        """Store the only run of an `AskTell`, with the batches told since its last generation."""
        (cell,) = table.cells
        old_key = self._keys[cell.key]
        # A new key, since the values told since the last save may have another output structure.
        key = digest(old_key, save_id)
        self._descriptions = {key: self._descriptions[old_key]}
        self._descriptions[key].facts = _facts(cell)
        self._keys[cell.key] = key
        self._call |= {"order": [key], "superseded": sorted(self._stored), "save_id": save_id}
        for batch, trials in batches.items():
            for row, trial in trials.items():
                self.log.record(cell.key, 0, batch, row, trial)
        outdated = [old for old in self._stored if old != key]
        self.save([table], contextlib.nullcontext())
        self.log.keep_only([key])
        for old in outdated:
            self._index.release(old)
        self.log.save()
        self._index.remove_outdated()

    def _read(self) -> None:
        paths = files.listed(self._folder)
        readable = set()
        for path, document in read_documents(paths):
            self._refuse_other_revision(document)
            readable.add(path)
            self._index.add(path, document)
            self._stored_call = document["call"]
            self._stored |= {key: Description(**cell) for key, cell in document["cells"].items()}
            for cell_runs in cell_runs_in(document):
                self._runs.setdefault(cell_runs.key, []).append(cell_runs)
        self._call["unreadable"] = [path.name for path in paths if path not in readable]

    def _refuse_other_revision(self, document: Document) -> None:
        if document["revision"] != files.REVISION:
            release = document["call"]["versions"]["evojax-core"]
            raise CheckpointError(
                f"{self._folder} was written by evojax-core {release}, whose search (revision "
                f"{document['revision']}) differs from that of {__version__} (revision "
                f"{files.REVISION}). Going on would give a result that neither gives. evo.load "
                f"still opens it. To finish it, install {release}; or begin again in another "
                "folder, perhaps with its solutions as `initial`. Nothing was changed."
            )

    def _first_success(self, key: str) -> CellRuns | None:
        """The first stored runs of a cell that include a valid evaluation."""
        for runs in self._runs.get(key, ()):
            if (is_valid(runs.result("best_cost")) & (runs.result("evaluations") > 0)).any():
                return runs
        return None

    def _empty_cells(self) -> set[str]:
        """The stored cells with no run, or on a host problem whose calls have all failed."""
        successful = {
            cell.facts["problem_key"]
            for key, cell in self._stored.items()
            if self._first_success(key) or not all(map(is_bare_failure, self.log.outputs_of(key)))
        }
        empty = {key for key in self._stored if key not in self._runs and not self.log.runs_of(key)}
        hosts = (k for k, cell in self._stored.items() if cell.settings["problem's host"] == "True")
        return empty | {k for k in hosts if self._stored[k].facts["problem_key"] not in successful}

    def _match(self, descriptions: list[Description], call: Call, empty: set[str]) -> None:
        stored = {key: cell for key, cell in self._stored.items() if key not in empty}
        versions: dict[str, str] = self._call["versions"]
        upgrades = list(differences(self._stored_call.get("versions", versions), versions).values())
        matcher = Matcher(self._folder, stored, call.accept_changes, upgrades)
        matches = matcher.match(descriptions, set(self._stored_call.get("superseded", ())))
        for cell, description, key in zip(self._cells, descriptions, matches.keys, strict=True):
            if key is None:
                content = key_of(description.settings, description.code)
                key = digest(content, str(self._index.serial))
            else:
                description.self_modified = stored[key].self_modified
                self._refuse_smaller_budget(key, cell)
            self._keys[cell.key] = key
            self._descriptions[key] = description
        self._call["order"] = list(self._descriptions)
        self._call["superseded"] = sorted(matches.superseded | empty)
        self.log.keep_only(stored)
        self.log.stored_keys = self._keys
        if matches.restarted:
            warnings.warn(
                f"{self._cells[matches.restarted[0]].budget_changes_search()} It starts again. The "
                f"earlier runs stay in {self._folder}, and the earlier call still returns them.",
                stacklevel=8,
            )

    def _refuse_smaller_budget(self, key: str, cell: Cell) -> None:
        budget = self._budget.on(cell.metadata.variables)
        runs = self._call["runs"] or 1
        for cell_runs in self._runs.get(key, ()):
            for rule in ("generations", "evaluations"):
                used = int(cell_runs.result(rule)[cell_runs.runs < runs].max(initial=0))
                limit = getattr(budget, rule)
                if limit is not None and used > limit:
                    raise CheckpointError(
                        f"{self._folder} holds runs that have used {used} {rule}, more than the "
                        f"{limit} now allowed. A budget can only grow. {UNDO_HINT}"
                    )

    def _restore(self, table: RunTable, index: int, cell_runs: CellRuns) -> None:
        cell = table.cells[index]
        block = cell_runs.block
        mask = (cell_runs.runs < table.runs) & (cell_runs.result("generations") > 0)
        if not mask.any():
            return
        arrays = block["state"], block["results"]["history"]
        arrays = jax.tree.map(lambda values: values[cell_runs.rows][mask], arrays)
        layout = layout_of(table.group.structure.at_stage(block["stage"]))
        state = states.from_named_arrays(layout, *arrays)
        if state is None:
            raise CheckpointError(
                f"{self._folder} holds {cell.metadata.algorithm} on {cell.metadata.problem} "
                f"with a state or a history of other shapes than it has now. {UNDO_HINT}"
            )
        rows = index * table.runs + cell_runs.runs[mask]
        table.restore(rows, block["stage"], dict(enumerate(state)))
        if table.archives is not None:
            table.archives.restore(rows, [leaf[cell_runs.rows][mask] for leaf in block["archives"]])
        if _repeatable_rules(cell_runs.budget) != _repeatable_rules(self._call["budget"]):
            table.reopen(rows)
        stored_code = self._stored[cell_runs.key].code
        code = self._descriptions[cell_runs.key].code
        if stored_code.get("stop") != code.get("stop"):
            table.reopen(rows, [Stop.STOP])
        if stored_code != code:
            # An accepted change, such as another held-out function, can change their results.
            table.mark_unsaved(rows)

    def _update_self_modified(self) -> None:
        modified = {}
        for cell in self._cells:
            identity = cell.problem_identity
            if identity not in modified:
                modified[identity] = identity.self_modified()
            description = self._descriptions[self._keys[cell.key]]
            description.self_modified = sorted(modified[identity].union(description.self_modified))

    def _blocks(self, table: RunTable, unsaved: np.ndarray) -> Iterator[Document]:
        """Copies of the `unsaved` rows: one block per stage, since shapes differ between stages."""
        for stage in np.unique(table.stage[unsaved]).tolist():
            rows = unsaved[table.stage[unsaved] == stage]
            cells, counts = np.unique(rows // table.runs, return_counts=True)
            layout = layout_of(table.group.structure.at_stage(stage))
            state = [column[rows] for column in table.columns(stage)]
            cell_rows = zip(cells, np.split(rows, counts.cumsum()[:-1]), strict=True)
            parts = [storable(read_rows(table, table.state, *pair)) for pair in cell_rows]
            keys = [self._keys[table.cells[index].key] for index in cells]
            yield {
                "cells": list(zip(keys, counts.tolist(), strict=True)),
                "runs": rows % table.runs,
                "stage": stage,
                "state": states.to_named_arrays(layout, state),
                "archives": table.archives and jax.tree.leaves(table.archives.stacked(rows)),
                "results": jax.tree.map(lambda *leaves: np.concatenate(leaves), *parts),
            }

    def _write(self, blocks: list[Document], *, is_last: bool) -> None:
        """Write a file with these blocks and each new or changed description, if there are any."""
        changed = [key for key, cell in self._descriptions.items() if self._stored.get(key) != cell]
        changed_call = any(self._call[k] != self._stored_call.get(k) for k in _FOLDER_LISTS)
        has_work = self._stored or not self.log.is_empty
        if not blocks and not (is_last and has_work and (changed or changed_call)):
            return
        keys = [*changed, *(key for block in blocks for key, _ in block["cells"])]
        cells = {key: dict(vars(self._descriptions[key])) for key in keys}
        document = {"call": self._call, "cells": cells, "blocks": blocks}
        with files.reporting_write_errors(self._folder):
            self._index.write(document)
        self._stored |= {key: Description(**cell) for key, cell in cells.items()}
        self._stored_call = dict(self._call)


def _facts(cell: Cell) -> Document:
    """The metadata after a JSON round trip, so that it compares equal to its stored copy."""
    return json.loads(json.dumps(vars(cell.metadata)))


def _repeatable_rules(budget: Document) -> Document:
    """The stopping rules that are on, and that end a run at the same place each time."""
    return {rule: n for rule, n in budget.items() if rule != "seconds" and n is not None}


def _versions() -> dict[str, str]:
    packages = {package.__name__: package.__version__ for package in (jax, jaxlib, np)}
    return {"evojax-core": __version__, **packages, "python": platform.python_version()}
