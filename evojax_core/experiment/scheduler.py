"""Sending blocks to the device, a short chunk at a time and in turn, until all runs have stopped.

How long a chunk is depends on timing, but a run's result does not depend on its chunks.
"""

import collections
import concurrent.futures
import math
import threading
import time
from collections.abc import Callable

import numpy as np

from evojax_core.engine.stopping import Stop
from evojax_core.experiment.cluster import Cluster
from evojax_core.experiment.hosts import Hosts
from evojax_core.experiment.placement import local_devices, memory_of, too_large, worker_count
from evojax_core.experiment.table import Block, Table

# Long enough to hide the trip to the device, short enough to drop finished runs soon.
_CPU_CHUNK_SECONDS = 0.05
_CHUNK_SECONDS = 0.5
# Each chunk copies its state, which should take a small part of its time.
_CHUNK_SECONDS_A_BYTE = 1e-8
_MOST_GENERATIONS_A_CHUNK = 1 << 20
_WATCH_SECONDS = 0.1


class Scheduler:
    def __init__(
        self, tables: list[Table], seconds: float | None, hosts: Hosts, cluster: Cluster | None
    ) -> None:
        self.tables, self._seconds, self._hosts, self._cluster = tables, seconds, hosts, cluster
        # Processes that make chunks together must come to them in one order.
        is_ordered = any(table.placement.spans for table in tables)
        self._workers = 1 if is_ordered else worker_count(local_devices())
        # Held while any table's rows or queues change.
        self.lock = threading.Condition()
        self._halted = False
        self._deadline = math.inf
        # One turn for each block's worth of waiting runs.
        self._turns: collections.deque[tuple[Table, int]] = collections.deque()
        self._host_turns: collections.deque[tuple[Table, int]] = collections.deque()
        self._busy = 0

    def run(self, watch: Callable[[], None]) -> Stop:
        """Work, calling `watch` now and then. Returns the reason for any runs left unfinished."""
        pool = concurrent.futures.ThreadPoolExecutor(self._workers, "evojax_core")
        try:
            self._hosts.enter(self.tables)
            for table in self.tables:
                stages = table.enqueue(np.flatnonzero(table.owned))
                turns = self._host_turns if table.on_host else self._turns
                turns.extend((table, stage) for stage in stages)
            compiling = []
            for program in dict.fromkeys(t.program(stage) for t, stage in self._turns):
                # Each program compiles while the next is traced.
                program.lower()
                compiling.append(pool.submit(program.compile))
            if self._seconds is not None:
                concurrent.futures.wait(compiling)
                self._deadline = time.perf_counter() + self._seconds
            working = {pool.submit(self._work) for _ in range(self._workers)}
            while working or self._host_turns:
                if self._host_turns:
                    self._work_on_host()
                pause = 0 if self._host_turns else _WATCH_SECONDS
                done, working = concurrent.futures.wait(working, pause, "FIRST_EXCEPTION")
                for worker in done:
                    worker.result()
                watch()
                if self._cluster is not None and self._cluster.is_interrupted:
                    return Stop.INTERRUPTED
        except KeyboardInterrupt:
            return Stop.INTERRUPTED
        finally:
            with self.lock:
                self._halted = True
                self.lock.notify_all()
            pool.shutdown(cancel_futures=True)
        return Stop.SECONDS

    def _work_on_host(self) -> None:
        """In the calling thread, since the function may need that."""
        turns: list[tuple[Table, Block]] = []
        while self._host_turns and len(turns) < self._hosts.runs_at_once:
            table, stage = self._host_turns.popleft()
            if not self._is_out_of_time(table, block := table.next_block(stage)):
                turns.append((table, block))

        def store(table: Table, block: Block, state: list[np.ndarray]) -> None:
            with self.lock:
                self._host_turns.extend((table, stage) for stage in table.store(block, state))

        # In another thread, Ctrl-C cannot leave a row half written.
        with concurrent.futures.ThreadPoolExecutor(1) as aside:
            self._hosts.advance(turns, lambda *kept: aside.submit(store, *kept).result())

    def _is_out_of_time(self, table: Table, block: Block) -> bool:
        """However short the time, every run gets its first population."""
        begun = table.progress.run.books.generation[block.rows].all()
        return begun and time.perf_counter() >= self._deadline

    def _work(self) -> None:
        while True:
            with self.lock:
                # A block that is under way may yet send runs to another stage.
                self.lock.wait_for(lambda: self._halted or self._turns or not self._busy)
                if self._halted or not self._turns:
                    return
                table, stage = self._turns.popleft()
                block = table.next_block(stage)
                self._busy += 1
            state = self._advance(table, block)
            with self.lock:
                if state is not None:
                    self._turns.extend((table, stage) for stage in table.store(block, state))
                self._busy -= 1
                self.lock.notify_all()

    def _advance(self, table: Table, block: Block) -> list[np.ndarray] | None:
        generations = 0 if self._is_out_of_time(table, block) else self._chunk_length(table, block)
        if self._cluster is not None and table.placement.spans:
            generations = self._cluster.agreed(generations)
        if not generations:
            return None
        program, arguments = table.program(block.stage), table.arguments(block)
        start = time.perf_counter()
        state, made = program(*arguments, generations)
        if made:
            program.pace = (time.perf_counter() - start) / made
        return state

    def _chunk_length(self, table: Table, block: Block) -> int:
        left = self._deadline - time.perf_counter()
        program = table.program(block.stage)
        if program.needed > (memory := memory_of(program.placement.own[0])):
            raise too_large(table.cell_of(block.rows[0]).facts.algorithm, program.needed, memory)
        copying = table.layout.bytes * len(block.rows) * _CHUNK_SECONDS_A_BYTE
        if program.placement.platform == "cpu" and not program.placement.spans:
            usual = min(_CPU_CHUNK_SECONDS + copying, _CHUNK_SECONDS)
        else:
            # An accelerator's block can take longer to arrive than a usual chunk lasts.
            usual = max(_CHUNK_SECONDS, copying * table.travels)
        fair_share = left * self._workers / (len(self._turns) + self._workers) / 4
        return max(int(min(min(usual, fair_share) / program.pace, _MOST_GENERATIONS_A_CHUNK)), 1)
