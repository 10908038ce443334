"""The host problems of one call: learning what their functions return, and advancing their runs."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from evojax_core.algorithms.population import Form
from evojax_core.engine.stopping import Stop
from evojax_core.experiment.calling import Calls
from evojax_core.experiment.cells import Cell
from evojax_core.experiment.hosting import Dialogue
from evojax_core.experiment.readout import marks_in
from evojax_core.experiment.storage import files
from evojax_core.experiment.storage.reading import read_all
from evojax_core.experiment.table import Block, Table

# Long enough to hide the cost of taking a run out of its table.
_TURN_SECONDS = 0.05
_MOST_RUNS_IN_FLIGHT = 256


class Hosts:
    def __init__(self, executor: Any) -> None:
        if executor is not None and not hasattr(executor, "submit"):
            raise TypeError(
                "executor must be a concurrent.futures executor, such as ProcessPoolExecutor() or "
                f"a Dask client's get_executor(), not {executor!r}."
            )
        self._executor = executor
        # An executor is kept busy by several runs at once.
        self.runs_at_once = 1 if executor is None else _MOST_RUNS_IN_FLIGHT
        # What each problem's function returns, by the problem's key.
        self.forms: dict[str, Form] = {}
        # The calls that showed it, by the key of the cell whose first run they begin.
        self._made: dict[str, Calls] = {}
        # The error or Ctrl-C that ended those calls, held until there is a result to go with it.
        self._failure: BaseException | None = None

    def discover(self, tables: list[Table], checkpoint: Path | None) -> bool:
        """Learn the forms from first candidates. Says whether the tables assumed others.

        Their values are kept for the runs that they belong to, so no call is made only to probe.
        """
        firsts = _first_runs(tables)
        if firsts and checkpoint is not None:
            self.forms |= stored_forms(checkpoint)
        for table, block, cell in firsts:
            if cell.facts.problem_key in self.forms:
                continue
            question = table.dialogue(block).question
            if question is None:
                continue
            calls = Calls(cell.problem, question, self._executor)
            try:
                self.forms[cell.facts.problem_key] = calls.form() or cell.search.objective.form
            except (Exception, KeyboardInterrupt) as error:
                calls.cancel()
                self._failure = error
                break
            self._made[cell.key] = calls
        return any(
            self.forms.get(cell.facts.problem_key) not in (None, cell.search.objective.form)
            for _, _, cell in firsts
        )

    def broken_off(self, tables: list[Table]) -> Stop | None:
        """If `discover` did not finish, keep the batches that it did, and pass on its failure."""
        if self._failure is None:
            return None
        for table, block, cell in _first_runs(tables):
            if cell.key in self._made:
                dialogue = table.dialogue(block)
                dialogue.answer(self._made[cell.key].answer(cell.search.objective.form))
                table.put(block, dialogue.state())
        if isinstance(self._failure, KeyboardInterrupt):
            return Stop.INTERRUPTED
        raise self._failure

    def advance(
        self, turns: list[tuple[Table, Block]], keep: Callable[[Table, Block, list[Any]], None]
    ) -> None:
        """Take each run a little further. Whole generations are kept, even after an error."""
        talks = [(table, block, table.dialogue(block)) for table, block in turns]
        end, started = time.perf_counter() + _TURN_SECONDS, [talk[2].whole for talk in talks]
        waiting: list[tuple[Cell, Dialogue, Calls]] = []
        try:
            while True:
                is_early, waiting = time.perf_counter() < end, []
                for (table, block, dialogue), start in zip(talks, started, strict=True):
                    is_due = is_early or dialogue.answers or dialogue.whole is start
                    if dialogue.question is not None and is_due:
                        cell, run = table.cell_of(block.rows[0]), block.rows[0] % table.runs
                        made = self._made.pop(cell.key, None) if run == 0 else None
                        calls = made or Calls(cell.problem, dialogue.question, self._executor)
                        waiting.append((cell, dialogue, calls))
                if not waiting:
                    return
                for cell, dialogue, calls in waiting:
                    dialogue.answer(calls.answer(cell.search.objective.form))
        finally:
            for _, _, calls in waiting:
                calls.cancel()
            for table, block, dialogue in talks:
                keep(table, block, dialogue.state())


def _first_runs(tables: list[Table]) -> list[tuple[Table, Block, Cell]]:
    return [
        (table, table.block_of(index * table.runs), cell)
        for table in tables
        if table.on_host
        for index, cell in enumerate(table.shelf.cells)
    ]


def stored_forms(folder: Path) -> dict[str, Form]:
    """The form of each problem in a checkpoint, by its key."""
    if not folder.is_dir() or not files.listed(folder):
        return {}
    forms = {}
    for facts, rows in read_all(folder)[1]:
        marks = marks_in(rows, "best cost", "best details")
        forms[facts.problem_key] = Form.of(jax.tree.map(lambda leaf: np.asarray(leaf[0]), marks))
    return forms
