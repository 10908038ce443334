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
from evojax_core.experiment.table import Block, Table

# Long enough to hide the trip to the device, short enough to drop finished runs soon.
_CHUNK_SECONDS = {"cpu": 0.05}
_ACCELERATOR_CHUNK_SECONDS = 0.5
_MOST_GENERATIONS_A_CHUNK = 1 << 20
_WATCH_SECONDS = 0.1


class Scheduler:
    def __init__(self, tables: list[Table], workers: int, seconds: float | None) -> None:
        self.tables, self._workers, self._seconds = tables, workers, seconds
        # Held while any table's rows or queues change.
        self.lock = threading.Lock()
        self._halted = False
        self._deadline = math.inf
        # One turn for each block's worth of waiting runs.
        self._turns: collections.deque[Table] = collections.deque()
        for table in tables:
            table.enqueue(np.arange(len(table.columns[0])))
            self._turns.extend([table] * table.blocks_waiting)

    def run(self, watch: Callable[[], None]) -> Stop:
        """Work, calling `watch` now and then. Returns the reason for any runs left unfinished."""
        programs = dict.fromkeys(table.program for table in self._turns)
        pool = concurrent.futures.ThreadPoolExecutor(self._workers, "evojax_core")
        try:
            for compiling in [pool.submit(program.compile) for program in programs]:
                compiling.result()
            if self._seconds is not None:
                self._deadline = time.perf_counter() + self._seconds
            working = {pool.submit(self._work) for _ in range(min(self._workers, len(self._turns)))}
            while working:
                done, working = concurrent.futures.wait(working, _WATCH_SECONDS, "FIRST_EXCEPTION")
                for worker in done:
                    worker.result()
                watch()
        except KeyboardInterrupt:
            return Stop.INTERRUPTED
        finally:
            self._halted = True
            pool.shutdown(cancel_futures=True)
        return Stop.SECONDS

    def _work(self) -> None:
        while not self._halted:
            with self.lock:
                if not self._turns:
                    return
                table = self._turns.popleft()
                block = table.next_block()
            if block is None or not (generations := self._chunk_length(table, block)):
                continue
            start = time.perf_counter()
            state, made = table.advance(block, generations)
            if made:
                block.program.pace = (time.perf_counter() - start) / made
            with self.lock:
                table.store(block, state)
                self._turns.append(table)

    def _chunk_length(self, table: Table, block: Block) -> int:
        left = self._deadline - time.perf_counter()
        if left <= 0:
            # However short the time, every run gets its first population.
            return int((np.asarray(table.progress.run.books.generation)[block.rows] == 0).any())
        if block.program.pace is None:
            return 1
        usual = _CHUNK_SECONDS.get(block.program.device.platform, _ACCELERATOR_CHUNK_SECONDS)
        fair_share = left * self._workers / (len(self._turns) + self._workers) / 4
        generations = min(usual, fair_share) / block.program.pace
        return max(1, int(min(generations, _MOST_GENERATIONS_A_CHUNK)))
