"""A progress bar that appears on long work, in terminals and notebooks."""

import sys
import time
import warnings
from typing import Any

import numpy as np

from evojax_core.engine.stopping import Stop
from evojax_core.experiment.plan.budget import Budget
from evojax_core.experiment.runtime.table import RunTable

_DELAY_SECONDS = 1.0
_FORMAT = "{percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"


class ProgressBar:
    """Shown from the start if `show` is True, and if None after a second, when interactive."""

    def __init__(self, tables: list[RunTable], budget: Budget, show: bool | None) -> None:
        self._tables = tables
        self._budget = budget
        self._start = time.perf_counter()
        is_interactive = "ipykernel" in sys.modules or (
            sys.stderr is not None and sys.stderr.isatty()
        )
        self._is_shown = is_interactive if show is None else show
        self._delay = _DELAY_SECONDS if show is None else 0
        self._bar: Any = None

    def update(self) -> None:
        elapsed = time.perf_counter() - self._start
        if not self._is_shown or elapsed < self._delay:
            return
        fractions = np.concatenate([self._fractions(table) for table in self._tables])
        done = float(fractions.mean())
        if self._budget.seconds:
            done = max(done, min(elapsed / self._budget.seconds, 1))
        if self._bar is None:
            with warnings.catch_warnings():
                # Without ipywidgets, a notebook gets the text bar, which needs no warning.
                warnings.simplefilter("ignore")
                from tqdm.auto import tqdm
            self._bar = tqdm(total=1, initial=done, bar_format=_FORMAT)
        spent = sum(np.asarray(t.state.run.stats.evaluations).sum() for t in self._tables)
        self._bar.n = done
        self._bar.set_postfix_str(
            f"{(fractions == 1).sum():,}/{len(fractions):,} runs, {spent:,} evaluations"
        )

    def close(self) -> None:
        if self._bar is not None:
            self.update()
            self._bar.close()

    def _fractions(self, table: RunTable) -> np.ndarray:
        stats = table.state.run.stats
        fractions = np.asarray(table.state.stop_reason != Stop.RUNNING, float)
        budget = self._budget.on(table.cells[0].metadata.variables)
        for spent, limit in (
            (stats.generation, budget.generations),
            (stats.evaluations, budget.evaluations),
        ):
            if limit is not None:
                fractions = np.maximum(fractions, np.asarray(spent) / float(limit))
        return fractions
