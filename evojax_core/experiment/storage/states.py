"""Converts between the leaves of a run's state and the named arrays that a checkpoint stores."""

import functools

import numpy as np

from evojax_core.experiment.plan.structure import StateLayout
from evojax_core.spaces.parameters import named_leaves


def to_named_arrays(layout: StateLayout, leaves: list[np.ndarray]) -> dict[str, np.ndarray]:
    """The leaves by name, except for the history, which is stored with the results."""
    return {name: leaves[index] for name, index in _leaf_indices(layout).items()}


def from_named_arrays(
    layout: StateLayout, state: dict[str, np.ndarray], history: dict[str, np.ndarray]
) -> list[np.ndarray] | None:
    """The leaves of some runs, or None if their names, shapes or dtypes are not the layout's."""
    indices = _leaf_indices(layout)
    record_type = layout.record_type
    if set(state) != set(indices) or set(history) != set(record_type.names or ()):
        return None
    records = np.zeros(history["best"].shape[:2], record_type)
    for name, values in history.items():
        if (values.shape, values.dtype) != (records[name].shape, records[name].dtype):
            return None
        records[name] = values
    by_index = {index: state[name] for name, index in indices.items()}
    by_index[layout.indices.history] = records[..., None].view(np.uint32)
    leaves = [by_index[index] for index in range(len(layout.leaves))]
    types = [(leaf.shape[1:], leaf.dtype) for leaf in leaves]
    return leaves if types == [(like.shape, like.dtype) for like in layout.leaves] else None


@functools.lru_cache(maxsize=128)
def _leaf_indices(layout: StateLayout) -> dict[str, int]:
    """The index of each leaf, by its stored name: a key below, then the path within its value.

    The keys, and the field names along those paths, are part of the format.
    """
    state = layout.indices
    run = state.run
    stats = run.stats
    tree = {
        "key": run.key,
        "generation": stats.generation,
        "evaluations": stats.evaluations,
        "failures": stats.failures,
        "best": stats.best,
        "lowest_cost": stats.lowest_cost,
        "last_improvement": stats.last_improvement,
        "hits": stats.hits,
        "snapshots": stats.snapshots,
        "algorithm": run.algorithm_state,
        "candidates": run.latest,
        "mean": state.mean,
        "stop_code": state.stop_reason,
    }
    # The run's other fields are stored under their own names.
    renamed = "stats", "algorithm_state", "latest"
    tree |= {name: part for name, part in vars(run).items() if name not in renamed}
    indices = dict(named_leaves(tree))
    if len(indices) != len(layout.leaves) - 1:
        raise TypeError("A checkpoint needs every array of a state to have a path of its own.")
    return indices
