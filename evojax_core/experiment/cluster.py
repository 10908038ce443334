"""One call on several processes, joined by `jax.distributed`.

Each process takes its own runs, or all take a few large runs together. They enter a chunk of such
a run only once all have agreed to, so none waits inside it for one that has stopped. Process 0
alone reads and writes the checkpoint. If a process dies, JAX's heartbeat ends the others.
"""

import contextlib
import io
import json
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from evojax_core.engine.stopping import Stop
from evojax_core.engine.tracing import digest
from evojax_core.experiment.mailbox import Mailbox
from evojax_core.experiment.placement import local_devices
from evojax_core.experiment.replicas import arithmetic_of
from evojax_core.experiment.table import Table


class Cluster:
    def __init__(self) -> None:
        self.mailbox = Mailbox()
        self.rank, self._count = self.mailbox.rank, self.mailbox.count
        self._others = [rank for rank in range(self._count) if rank != self.rank]
        self._sent, self._taken = 0, dict.fromkeys(self._others, 0)
        self._chunks = 0
        self._tables: list[Table] = []

    def pool(self) -> tuple[Any, ...]:
        """The devices of all processes, if they compute alike and none has named its own."""
        is_pinned = jax.default_device.value is not None
        own = f"only {self.rank}" if is_pinned else arithmetic_of(local_devices())
        return tuple(jax.devices()) if len({*self.mailbox.canvass("arithmetic", own)}) == 1 else ()

    def join(self, tables: list[Table], described: dict[str, Any]) -> None:
        """Check that all are making this call, and share out the runs."""
        if any(table.on_host for table in tables):
            raise ValueError(
                "A host function is not spread by jax.distributed. Run one process, with an "
                "executor that reaches the others, such as Dask's."
            )
        keys = [[cell.key for cell in table.shelf.cells] for table in tables]
        rooms = [table.placement.room for table in tables if table.placement.spans]
        calls = self.mailbox.canvass("call", digest(json.dumps([keys, described, rooms])))
        if differing := [rank for rank in self._others if calls[rank] != calls[self.rank]]:
            raise ValueError(
                f"Process {differing[0]} was given other algorithms, problems or settings than "
                f"process {self.rank}. Every process must make the same call, with the same seed."
            )
        if self.rank == 0:
            self.mailbox.discard_last_call()
        self._tables = tables
        for index, table in enumerate(tables):
            owners = (np.arange(table.size) * self._count // table.size + index) % self._count
            table.owned = (owners == self.rank) | table.placement.spans

    def start(self) -> None:
        """Give everyone the runs that process 0 has resumed."""
        if self.rank == 0:
            self.mailbox.post("start", self._packed(lambda t: t.progress.run.books.generation > 0))
        else:
            self._unpack(self.mailbox.received("start"))
            for table in self._tables:
                table.unsaved[:] = False

    def agreed(self, generations: int) -> int:
        """The length of the next chunk that all make together: the least that any asks for."""
        self._chunks += 1
        asked = self.mailbox.canvass(
            f"chunk/{self._chunks}", str(generations), lambda: bool(self.mailbox.read("ended"))
        )
        if asked and self.rank == 0:
            self.mailbox.discard(f"chunk/{self._chunks - 1}/")
        return min(map(int, asked), default=0)

    @property
    def is_interrupted(self) -> bool:
        """Whether another process has had a Ctrl-C."""
        return self.mailbox.read("interrupted") is not None

    def exchange(self, lock: Any, *, send: bool) -> None:
        """Bring the rows that have changed to process 0."""
        self.mailbox.raise_any_failure()
        if self.rank and send:
            with lock:
                content = self._packed(lambda table: table.unsaved & _only_here(table))
                for table in self._tables:
                    table.unsaved[:] = False
            self.mailbox.post(f"rows/{self.rank}/{self._sent}", content)
            self._sent += 1
        for rank in self._others if self.rank == 0 else ():
            while sent := self.mailbox.read(name := f"rows/{rank}/{self._taken[rank]}"):
                with lock:
                    self._unpack(sent)
                self.mailbox.discard(name)
                self._taken[rank] += 1

    def finish(self, unfinished: Stop, meanwhile: Callable[[], None]) -> Stop:
        """Wait for all, and give each all rows. Returns the reason for any unfinished runs."""

        def await_ends(is_interrupted: bool) -> list[bytes]:
            if is_interrupted:
                self.mailbox.post("interrupted", b"yes")
            return [self.mailbox.received(f"end/{rank}", meanwhile) for rank in self._others]

        self.mailbox.post("ended", b"yes")
        self.mailbox.post(f"end/{self.rank}", bytes([unfinished]) + self._packed(_only_here))
        try:
            ends = await_ends(unfinished == Stop.INTERRUPTED)
        except KeyboardInterrupt:
            ends = await_ends(True)
        # Earlier rows that are still on their way must not land on the final ones.
        self.exchange(contextlib.nullcontext(), send=False)
        for content in ends:
            self._unpack(content[1:])
        return Stop(max(unfinished, *(content[0] for content in ends)))

    def _packed(self, chosen: Callable[[Table], np.ndarray]) -> bytes:
        arrays: dict[str, Any] = {}
        for index, table in enumerate(self._tables):
            flags = chosen(table)
            for stage in np.unique(table.stage[flags]).tolist():
                rows = arrays[f"{index} {stage}"] = np.flatnonzero(flags & (table.stage == stage))
                for place, column in enumerate(table.columns(stage)):
                    arrays[f"{index} {stage} {place}"] = column[rows].reshape(-1).view(np.uint8)
        np.savez(stream := io.BytesIO(), **arrays)
        return stream.getvalue()

    def _unpack(self, content: bytes) -> None:
        with np.load(io.BytesIO(content), allow_pickle=False) as arrays:
            for name in (name for name in arrays if name.count(" ") == 1):
                index, stage = map(int, name.split())
                table, rows = self._tables[index], arrays[name]
                for place, column in enumerate(table.columns(stage)):
                    values = arrays[f"{name} {place}"].view(column.dtype)
                    column[rows] = values.reshape(len(rows), *column.shape[1:])
                table.stage[rows], table.unsaved[rows] = stage, True


def _only_here(table: Table) -> np.ndarray:
    return table.owned & (not table.placement.spans)
