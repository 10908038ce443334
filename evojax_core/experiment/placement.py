"""Which device does the work, on how many threads, and in blocks of what size."""

import math
import os
from typing import Any

import jax

from evojax_core.experiment.grouping import Group
from evojax_core.experiment.programs import layout_of

# A CPU block's largest array should stay in a core's own cache, with room for a few like it.
_CPU_BLOCK_BYTES = 1 << 18
_CPU_MOST_LANES = 512
# On an accelerator, memory is kept for this many arrays of that size.
_LIVE_ARRAYS = 16


def default_device() -> Any:
    device = jax.default_device.value
    if device is None or isinstance(device, str):
        return jax.local_devices(backend=device)[0]
    return device


def worker_count(device: Any) -> int:
    """XLA leaves cores idle on small arrays, so on CPU each core takes blocks of its own."""
    if device.platform != "cpu":
        return 1
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def lane_count(group: Group, runs: int, device: Any) -> int:
    """The runs in a block. This never depends on timing, so neither do results."""
    layout, search = layout_of(group.structure), group.shelves[0].cells[0].search
    if search.objective.oracle is not None:
        return 1
    run = layout.progress.run
    population = run.population(search.algorithm)
    batch = max(len(population), search.algorithm.usually_wanted or 0)
    genome = _bytes(run.books.best.genomes)
    widest = max(
        shelf.cells[0].search.objective.variants[0].program.widest for shelf in group.shelves
    )
    footprint = max(batch * max(genome, widest // 4), *map(_bytes, jax.tree.leaves(run)))
    if device.platform == "cpu":
        most = min(_CPU_BLOCK_BYTES // footprint, _CPU_MOST_LANES)
    else:
        memory = (device.memory_stats() or {}).get("bytes_limit", 1 << 32)
        most = memory // (_LIVE_ARRAYS * footprint + 2 * _bytes(layout.leaves))
    largest = runs * max(len(shelf.cells) for shelf in group.shelves)
    workers = math.ceil(worker_count(device) / len(group.shelves))
    blocks = workers * math.ceil(largest / max(most, 1) / workers)
    return math.ceil(largest / blocks)


def _bytes(tree: Any) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))
