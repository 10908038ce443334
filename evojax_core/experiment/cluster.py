"""One call on several processes, joined by `jax.distributed`.

Each process takes its own runs, and they meet only through the coordinator's key-value store, so
none ever waits inside a compiled program. Process 0 alone reads and writes the checkpoint. If a
process dies, JAX's heartbeat ends the others.
"""

import contextlib
import io
import itertools
import json
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from evojax_core.engine.stopping import Stop
from evojax_core.engine.tracing import digest
from evojax_core.experiment.table import Table

_POLL_SECONDS = 0.02
_PART_BYTES = 1 << 24
# Every process makes the same calls in the same order.
_CALLS = itertools.count()


def process_count() -> int:
    return _runtime().num_processes if jax.distributed.is_initialized() else 1


def _runtime() -> Any:
    # JAX has no public name for its client.
    from jax._src.distributed import global_state

    return global_state


class Cluster:
    def __init__(self) -> None:
        runtime = _runtime()
        self.rank, self._count, self._client = runtime.process_id, process_count(), runtime.client
        self._number = next(_CALLS)
        self._others = [rank for rank in range(self._count) if rank != self.rank]
        self._sent, self._taken = 0, dict.fromkeys(self._others, 0)
        self._tables: list[Table] = []

    @contextlib.contextmanager
    def reporting_errors(self) -> Iterator[None]:
        """An error here becomes one on every other process, which would otherwise wait for good."""
        try:
            yield
        except BaseException as error:
            if self._read("failure") is None:
                message = f"Process {self.rank} of {self._count} failed: {error!r}"
                self._post("failure", message.encode())
            raise

    def join(self, tables: list[Table], described: dict[str, Any]) -> None:
        """Check that all are making this call, and share out the runs."""
        if any(table.on_host for table in tables):
            raise ValueError(
                "A host function is not spread by jax.distributed. Run one process, with an "
                "executor that reaches the others, such as Dask's."
            )
        keys = [[cell.key for cell in table.shelf.cells] for table in tables]
        own = digest(json.dumps([keys, described])).encode()
        self._post(f"call/{self.rank}", own)
        if differing := [rank for rank in self._others if self._await(f"call/{rank}") != own]:
            raise ValueError(
                f"Process {differing[0]} was given other algorithms, problems or settings than "
                f"process {self.rank}. Every process must make the same call, with the same seed."
            )
        if self.rank == 0 and self._number:
            self._client.key_value_delete(f"evojax_core/{self._number - 1}/")
        self._tables = tables
        for index, table in enumerate(tables):
            owners = (np.arange(table.size) * self._count // table.size + index) % self._count
            table.owned = owners == self.rank

    def start(self) -> None:
        """Give everyone the runs that process 0 has resumed."""
        if self.rank == 0:
            self._post("start", self._packed(lambda t: t.progress.run.books.generation > 0))
        else:
            self._unpack(self._await("start"))
            for table in self._tables:
                table.unsaved[:] = False

    def exchange(self, lock: Any, *, send: bool) -> None:
        """Bring the rows that have changed to process 0."""
        self._raise_any_failure()
        if self.rank and send:
            with lock:
                content = self._packed(lambda table: table.unsaved)
                for table in self._tables:
                    table.unsaved[:] = False
            self._post(f"rows/{self.rank}/{self._sent}", content)
            self._sent += 1
        for rank in self._others if self.rank == 0 else ():
            while (sent := self._read(name := f"rows/{rank}/{self._taken[rank]}")) is not None:
                with lock:
                    self._unpack(sent)
                self._client.key_value_delete(self._key(name))
                self._taken[rank] += 1

    def finish(self, unfinished: Stop, meanwhile: Callable[[], None]) -> Stop:
        """Wait for all, and give each all rows. Returns the reason for any unfinished runs."""
        self._post(
            f"end/{self.rank}", bytes([unfinished]) + self._packed(lambda table: table.owned)
        )
        ends = [self._await(f"end/{rank}", meanwhile) for rank in self._others]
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

    def _key(self, name: str) -> str:
        return f"evojax_core/{self._number}/{name}"

    def _post(self, name: str, content: bytes) -> None:
        starts = range(0, len(content), _PART_BYTES)
        for part, start in enumerate(starts):
            piece = content[start : start + _PART_BYTES]
            self._client.key_value_set_bytes(self._key(f"{name}/{part}"), piece, True)
        self._client.key_value_set(self._key(f"{name}/parts"), str(len(starts)), True)

    def _read(self, name: str) -> bytes | None:
        try:
            parts = int(self._client.key_value_try_get(self._key(f"{name}/parts")))
        except jax.errors.JaxRuntimeError as error:
            if "NOT_FOUND" in str(error):
                return None
            raise
        read = self._client.key_value_try_get_bytes
        return b"".join(read(self._key(f"{name}/{part}")) for part in range(parts))

    def _await(self, name: str, meanwhile: Callable[[], None] = lambda: None) -> bytes:
        while (content := self._read(name)) is None:
            self._raise_any_failure()
            meanwhile()
            time.sleep(_POLL_SECONDS)
        return content

    def _raise_any_failure(self) -> None:
        if (message := self._read("failure")) is not None:
            raise RuntimeError(f"{message.decode()}\nWith a checkpoint, the same call resumes.")
