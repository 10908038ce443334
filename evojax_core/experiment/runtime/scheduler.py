"""Sends batches of runs to the devices, round robin, one chunk of generations at a time.

The length of a chunk depends on timing, but no run's result depends on it.
"""

import collections
import concurrent.futures
import math
import threading
from collections.abc import Callable

import jax
import numpy as np
from jax import Array

from evojax_core.engine.stopping import Stop
from evojax_core.experiment.plan.gc_control import release_freed_memory
from evojax_core.experiment.plan.placement import local_devices, memory_of, too_large, worker_count
from evojax_core.experiment.runtime.clock import Clock
from evojax_core.experiment.runtime.interrupts import Interrupts, in_background
from evojax_core.experiment.runtime.processes import Processes
from evojax_core.experiment.runtime.table import RunBatch, RunTable

Futures = set[concurrent.futures.Future[object]]

# Long enough to hide the cost of a dispatch, and short enough to drop finished runs soon.
_CPU_CHUNK_SECONDS = 0.05
_CHUNK_SECONDS = 0.5
# Each chunk copies its state, which should take a small part of its time.
_CHUNK_SECONDS_PER_BYTE = 1e-8
_MAX_CHUNK_GENERATIONS = 1 << 20
_LARGE_EXECUTABLE_BYTES = 1 << 30
_POLL_SECONDS = 0.1
# After Ctrl-C, a chunk that takes longer than this to end is abandoned.
_GRACE_SECONDS = 1.5


class Scheduler:
    """Runs the tables of traced problems on worker threads.

    Args:
        lock: Held while any table's rows or queues change.
    """

    def __init__(
        self,
        tables: list[RunTable],
        lock: threading.Condition,
        clock: Clock,
        interrupts: Interrupts,
        processes: Processes,
    ) -> None:
        self._lock = lock
        self._clock = clock
        self._interrupts = interrupts
        self._processes = processes
        # Processes that run chunks together must reach them in the same order.
        self._is_ordered = any(table.placement.spans_processes for table in tables)
        self._workers = 1 if self._is_ordered else worker_count(local_devices())
        self._is_halted = False
        self._is_closed = False
        self._busy_workers = 0
        # A table and a stage for each batch that waits.
        self._queue = collections.deque(
            (table, stage)
            for table in tables
            for stage in table.enqueue(np.flatnonzero(table.owned))
        )

    def run(
        self, foreground: Callable[[], bool], prefetch: Callable[[], bool], poll: Callable[[], None]
    ) -> Stop:
        """Work until no run is due. Returns the stop reason of any that still are.

        Args:
            foreground: Does some work in the calling thread, and says whether any is left.
            prefetch: Likewise, for work that is done only while runs are due.
            poll: Called about ten times a second.
        """
        futures: Futures = set()
        try:
            with self._clock.paused():
                executables = dict.fromkeys(table.executable(stage) for table, stage in self._queue)
                # Each compiles while the next is traced.
                for executable in (e for e in executables if not e.is_compiled):
                    self._interrupts.allowed(executable.lower)
                    futures = self._wait(futures, self._workers - 1)
                    futures.add(in_background(executable.compile))
                futures = self._wait(futures, 0 if self._clock.is_limited else self._workers)
            if executables:
                futures |= {in_background(self._work) for _ in range(self._workers)}
            has_foreground = True
            while futures or has_foreground:
                has_foreground = has_foreground and foreground()
                is_busy = prefetch() or has_foreground
                futures = _unfinished(futures, 0 if is_busy else _POLL_SECONDS)
                poll()
        except KeyboardInterrupt:
            return Stop.INTERRUPTED
        finally:
            self._halt(futures)
        return Stop.SECONDS

    def _wait(self, futures: Futures, at_most: int) -> Futures:
        while len(futures) > at_most:
            futures = _unfinished(futures, _POLL_SECONDS, "FIRST_COMPLETED")
            self._interrupts.check()
        return futures

    def _halt(self, futures: Futures) -> None:
        with self._lock:
            self._is_halted = True
            self._lock.notify_all()
        # Other processes would wait for ever inside a chunk that this one had abandoned.
        concurrent.futures.wait(futures, None if self._is_ordered else _GRACE_SECONDS)
        with self._lock:
            self._is_closed = True

    # Arrays pass between tables and executables in exactly their own dtypes.
    @jax.enable_x64()
    def _work(self) -> None:
        while True:
            with self._lock:
                # A batch that is under way may yet queue runs at another stage.
                self._lock.wait_for(
                    lambda: self._is_halted or self._queue or not self._busy_workers
                )
                if self._is_halted or not self._queue:
                    return
                table, stage = self._queue.popleft()
                batch = table.next_batch(stage)
                self._busy_workers += 1
            state = self._advance(table, batch)
            with self._lock:
                if state is not None and not self._is_closed:
                    stages = table.enqueue(table.write(batch, state))
                    self._queue.extend((table, stage) for stage in stages)
                self._busy_workers -= 1
                self._lock.notify_all()

    def _advance(self, table: RunTable, batch: RunBatch) -> list[Array] | None:
        # However short the time, every run gets its first generation.
        is_out_of_time = table.generations[batch.rows].all() and self._clock.left() <= 0
        generations = 0 if is_out_of_time else self._chunk_length(table, batch)
        generations = self._processes.agree(generations, table.placement)
        if not generations:
            return None
        return table.executable(batch.stage)(*table.arguments(batch), generations)[0]

    def _chunk_length(self, table: RunTable, batch: RunBatch) -> int:
        if not table.is_compiled(batch.stage):
            with self._clock.paused():
                table.executable(batch.stage).compile()
        executable = table.executable(batch.stage)
        placement = executable.placement
        if executable.device_bytes > (available := memory_of(placement.local_devices[0])):
            name = table.cell_of(batch.rows[0]).metadata.algorithm
            raise too_large(name, executable.device_bytes, available)
        is_first_chunk = executable.seconds_per_generation == math.inf
        if is_first_chunk and executable.device_bytes > _LARGE_EXECUTABLE_BYTES:
            release_freed_memory()
        copying = table.layout.bytes * len(batch.rows) * _CHUNK_SECONDS_PER_BYTE
        if placement.platform == "cpu" and not placement.spans_processes:
            seconds = min(_CPU_CHUNK_SECONDS + copying, _CHUNK_SECONDS)
        else:
            # Copying a batch to an accelerator can take longer than a usual chunk.
            seconds = max(_CHUNK_SECONDS, copying * table.copies_state)
        # With a time limit, all waiting batches must get several more chunks.
        fair_share = self._clock.left() * self._workers / (len(self._queue) + self._workers) / 4
        generations = min(seconds, fair_share) / executable.seconds_per_generation
        generations /= executable.passes(batch.active)
        generations = min(generations, table.longest_chunk(batch.stage))
        until_pause = table.pause_at - int(table.generations[batch.rows[batch.active]].max())
        return max(int(min(generations, _MAX_CHUNK_GENERATIONS, until_pause)), 1)


def _unfinished(futures: Futures, seconds: float, until: str = "FIRST_EXCEPTION") -> Futures:
    """Those still running after a wait. An error in any is raised."""
    done, running = concurrent.futures.wait(futures, seconds, until)
    for future in done:
        future.result()
    return running
