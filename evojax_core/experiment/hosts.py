"""The host problems of one call: learning what their functions return, and advancing their runs."""

import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from evojax_core.algorithms.population import Form
from evojax_core.engine.objective import Question
from evojax_core.experiment.calling import Calls
from evojax_core.experiment.cells import Cell
from evojax_core.experiment.hosting import Dialogue
from evojax_core.experiment.readout import marks_in
from evojax_core.experiment.storage import files
from evojax_core.experiment.storage.reading import read_all
from evojax_core.experiment.table import Block, Table
from evojax_core.kernels.costs import is_valid

# Long enough to hide the cost of taking a run out of its table.
_TURN_SECONDS = 0.05
_MOST_RUNS_IN_FLIGHT = 256
# After so many batches of bare NaNs, a function is taken to give plain values.
_MOST_BATCHES_TO_DISCOVER = 100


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
        # The problems whose stored runs, if any, hold nothing but failures, and so begin again.
        self.afresh: set[str] = set()
        # The calls that showed a form, by the key of the cell whose first run they begin.
        self._made: dict[str, list[Calls]] = {}
        # The error or Ctrl-C that ended those calls, held until there is a result to go with it.
        self._failure: BaseException | None = None

    def discover(self, tables: list[Table], checkpoint: Path | None, seconds: float | None) -> bool:
        """Learn the forms from first candidates. Says whether the tables assumed others.

        Their values are kept for the runs that they belong to, so no call is made only to probe.
        """
        firsts = _first_runs(tables)
        end = math.inf if seconds is None else time.perf_counter() + seconds
        if firsts and checkpoint is not None:
            self.forms |= stored_forms(checkpoint, only_shown=True)
        self.afresh = {cell.facts.problem_key for _, _, cell in firsts} - set(self.forms)
        for table, block, cell in firsts:
            try:
                if cell.facts.problem_key not in self.forms:
                    self._discover(cell, table.dialogue(block), end)
            except (Exception, KeyboardInterrupt) as error:
                self._failure = error
                break
        return any(
            self.forms.get(cell.facts.problem_key) not in (None, cell.search.objective.form)
            for _, _, cell in firsts
        )

    def enter(self, tables: list[Table]) -> None:
        """Give the runs what `discover` evaluated. If that broke off, raise its failure now."""
        for table, block, cell in _first_runs(tables):
            if made := self._made.get(cell.key):
                dialogue = table.dialogue(block)
                for calls in made:
                    dialogue.answer(calls.answer(cell.search.objective.form))
                table.put(block, dialogue.state())
                # A table holds only whole generations, so the rest is needed once more.
                del made[: len(made) - len(dialogue.answers)]
        if self._failure is not None:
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
                        made = self._made.get(cell.key) if run == 0 else None
                        calls = made.pop(0) if made else self._calls(cell, dialogue.question)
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

    def _calls(self, cell: Cell, question: Question) -> Calls:
        return Calls(cell.problem, question, self._executor)

    def _discover(self, cell: Cell, dialogue: Dialogue, end: float) -> None:
        made = self._made[cell.key] = []
        while dialogue.question is not None and len(made) < _MOST_BATCHES_TO_DISCOVER:
            calls = self._calls(cell, dialogue.question)
            form = calls.form()
            made.append(calls)
            if form is not None:
                self.forms[cell.facts.problem_key] = form
            if form is not None or time.perf_counter() >= end:
                return
            dialogue.answer(calls.answer(cell.search.objective.form))


def _first_runs(tables: list[Table]) -> list[tuple[Table, Block, Cell]]:
    return [
        (table, table.block_of(index * table.runs), cell)
        for table in tables
        if table.on_host
        for index, cell in enumerate(table.shelf.cells)
    ]


def stored_forms(folder: Path, *, only_shown: bool = False) -> dict[str, Form]:
    """The form of each problem in a checkpoint, by its key. Without a valid value it is a guess."""
    if not folder.is_dir() or not files.listed(folder):
        return {}
    forms = {}
    for facts, rows in read_all(folder)[1]:
        marks = marks_in(rows, "best cost", "best details")
        if not only_shown or (is_valid(marks.costs) & (rows["generations"] > 0)).any():
            forms[facts.problem_key] = Form.of(jax.tree.map(lambda x: np.asarray(x[0]), marks))
    return forms
