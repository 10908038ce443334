"""Gives the runs on a problem their batches, one window at a time.

All runs get the same batch in the same generation, so no result depends on where a window ends.
"""

import time
from collections.abc import Callable

import jax
import numpy as np

from evojax_core.engine.batches import Batch, Batches, Position, Window
from evojax_core.engine.stopping import MAX_GENERATIONS
from evojax_core.experiment.runtime.table import RunTable
from evojax_core.settings.grouping import grouped

# How long an idle device waits for a window to fill, once it has one batch.
_FILL_SECONDS = 0.05


class Feed:
    """The tables that read one loader.

    Args:
        accepts_changes: Whether resumed runs may go on with other batches than they would have had.
        poll: Called between batches while a loader is replayed.
    """

    def __init__(
        self,
        batches: Batches,
        tables: list[RunTable],
        accepts_changes: bool,
        poll: Callable[[], None],
    ) -> None:
        self._batches = batches
        self._tables = tables
        self._accepts_changes = accepts_changes
        self._poll = poll
        window = tables[0].cells[0].search.objective.window
        assert window is not None
        self._blank = window
        # The position after each generation of the current window.
        self._positions: dict[int, Position] = {}

    def load(self) -> int:
        """Give the tables the next batches if they need them. Returns their last generation."""
        generations, positions = self._running()
        if not generations.size:
            return MAX_GENERATIONS + 1
        start = int(generations.min())
        if start + 1 not in self._positions:
            self._seek(start, self._positions.get(start) or positions[generations.argmin()])
            window = self._next_window(start)
            for generation, position in zip(generations.tolist(), positions, strict=True):
                # Resumed runs may be ahead of others.
                is_other = self._positions.get(generation, position) != position
                if is_other and not self._accepts_changes:
                    raise self._cannot_resume(generation)
            for table in self._tables:
                table.set_window(window)
        return max(self._positions)

    def prefetch(self) -> bool:
        """Read one batch of the next window. Returns False if there was none to read."""
        wanted = len(self._positions) + self._blank.size
        return bool(self._positions) and len(self._batches.ahead) < wanted and self._batches.read()

    def release(self) -> None:
        """Drop the batches that have been used, so that the next call starts after them."""
        generations = np.concatenate([table.generations for table in self._tables])
        if used := self._positions.keys() & generations.tolist():
            self._batches.skip_to(self._positions[min(used)])

    def _running(self) -> tuple[np.ndarray, list[Position]]:
        generations = np.concatenate([t.generations[t.is_running] for t in self._tables])
        positions = np.concatenate([t.state.run.position[t.is_running] for t in self._tables])
        return generations, list(map(Position._make, positions.tolist()))

    def _seek(self, generation: int, position: Position) -> None:
        if not generation:
            self._batches.rewind()
        elif not (
            self._batches.skip_to(position)
            or self._accepts_changes
            or self._batches.replay_to(position, self._poll)
        ):
            self._batches.rewind()
            raise self._cannot_resume(generation)

    def _next_window(self, start: int) -> Window:
        batches = self._batches
        size = self._blank.size
        batches.require_one()
        deadline = time.monotonic() + _FILL_SECONDS
        while len(batches.ahead) < size and time.monotonic() < deadline and batches.read():
            pass
        # New arrays, since a device may still refer to the old ones.
        window = jax.tree.map(lambda like: np.zeros(like.shape, like.dtype), self._blank)
        self._positions = {}
        for generation, batch in zip(range(start, start + size), batches.ahead, strict=False):
            error = _store(batch, window, generation % size)
            if error is not None and not self._positions:
                raise error
            if error is not None:
                break
            self._positions[generation + 1] = batch.position
        return window

    def _cannot_resume(self, generation: int) -> ValueError:
        if self._batches.can_restart:
            cause = "Read from its start, the loader gives others: it has changed, or it shuffles"
            remedy = "To resume exactly, make it anew with the same seed"
        else:
            cause = "This iterator does not begin with them, and cannot go back"
            remedy = "To resume exactly, make the problem with a new one that gives the same"
        return ValueError(
            f"The run cannot go on at the right batch, after the {generation:,} that it has had. "
            f"{cause}. {remedy}. Or go on with whichever batches come next, with "
            "accept_changes='batches'."
        )


def feeds_of(tables: list[RunTable], accepts_changes: bool, poll: Callable[[], None]) -> list[Feed]:
    groups = grouped(tables, lambda table: table.cells[0].problem.batches)
    by_batches = {batches: group for batches, group in groups.items() if batches is not None}
    iterators = [id(batches.loader) for batches in by_batches if not batches.can_restart]
    if len(set(iterators)) < len(iterators):
        raise ValueError(
            "Several problems read one generator, so each would get only some of its batches. "
            "Give each its own, or pass a list or a data loader."
        )
    return [Feed(*pair, accepts_changes, poll) for pair in by_batches.items()]


def _store(batch: Batch, window: Window, row: int) -> ValueError | None:
    """Write a batch into a row. Returns the error if the window's dtypes cannot hold it."""
    window.positions[row] = batch.position
    for stack, array in zip(window.arrays, batch.arrays, strict=True):
        with np.errstate(all="ignore"):
            stack[row] = array
        is_rounded = stack.dtype != array.dtype and stack.dtype.kind in "biu"
        if is_rounded and (stack[row] != array).any():
            return ValueError(
                f"Batch {batch.position.batches:,} of `batches` has {array.dtype} values that "
                f"{stack.dtype}, the type chosen for the first batch, cannot hold. Give all "
                "batches the same dtypes, and for large integers pass Problem(x64=True)."
            )
    return None
