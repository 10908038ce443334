"""The static side of a group of cells: what its compilation depends on, and its state's shapes."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jax import Array, ShapeDtypeStruct
from jaxtyping import PyTree

from evojax_core._compat import PyTreeDef, TracingOptions, fresh_traces
from evojax_core.engine.loop import ChunkInputs, ChunkState
from evojax_core.kernels.random.threefry import is_key, unwrap_key


class Structure(NamedTuple):
    """The key on which compiled code is cached. Cells that differ only in numbers share one.

    Attributes:
        tree: The pytree structure of the cells' `ChunkInputs`, with all static settings.
        leaves: The shape and dtype of each of its leaves, for one run.
        options: The JAX settings to trace under, including 64-bit mode.
        code: Digests of the jaxprs of the user's own operators and metrics.
    """

    tree: PyTreeDef
    leaves: tuple[ShapeDtypeStruct, ...]
    options: TracingOptions
    code: tuple[str, ...]

    @contextlib.contextmanager
    def tracing(self) -> Iterator[None]:
        """Apply the settings to trace under. JAX's are thread-local, so each thread must."""
        with self.options.applied(), fresh_traces() if self.code else contextlib.nullcontext():
            yield

    def at_stage(self, stage: int) -> "Structure":
        inputs = dataclasses.replace(self.tree.unflatten(self.leaves), stage=stage)
        return self._replace(tree=jax.tree.structure(inputs))


class StateLayout:
    """How one run's `ChunkState` is flattened into the plain arrays that tables and devices hold.

    Attributes:
        shapes: The `ChunkState`, with a `ShapeDtypeStruct` for each leaf.
        leaves: The same as a flat list, with random keys as uint32 words.
        indices: The `ChunkState`, with each leaf's index in that list.
        counter_indices: Those of the stop reason, the generation, the evaluations and the
            position in the problem's `batches`.
        population: The shapes of the population that results report.
        record_type: The structured dtype of one history record.
    """

    def __init__(self, structure: Structure) -> None:
        inputs: ChunkInputs = structure.tree.unflatten(structure.leaves)

        def begin(inputs: ChunkInputs, key: Array) -> PyTree:
            search = inputs.search
            run = search.begin(key)
            self.record_type = inputs.recorder.record_type(search, run)
            return run, search.mean(run), run.population(search.algorithm)

        with structure.tracing():
            key = ShapeDtypeStruct((2,), np.uint32)
            run, mean, self.population = jax.eval_shape(begin, inputs, key)
        words = self.record_type.itemsize // 4
        history = ShapeDtypeStruct((inputs.recorder.slots + 1, words), np.uint32)
        self.shapes: PyTree = ChunkState._make([run, history, mean, ShapeDtypeStruct((), np.int32)])
        self.tree: PyTreeDef = jax.tree.structure(self.shapes)
        self._typed_leaves = jax.tree.leaves(self.shapes)
        self.leaves: list[ShapeDtypeStruct] = [
            jax.eval_shape(unwrap_key, leaf) if is_key(leaf) else leaf
            for leaf in self._typed_leaves
        ]
        self.bytes = bytes_in(self.leaves)
        self.indices: PyTree = jax.tree.unflatten(self.tree, range(len(self.leaves)))
        stats = self.indices.run.stats
        counters = (
            self.indices.stop_reason,
            stats.generation,
            stats.evaluations,
            self.indices.run.position,
        )
        self.counter_indices: list[int] = jax.tree.leaves(counters)
        self._algorithm = inputs.search.algorithm

    @functools.cached_property
    def result_indices(self) -> list[int]:
        """The leaves that a result needs. Of the algorithm's state, that is only its population."""

        def reported(state: PyTree) -> PyTree:
            return self._algorithm.population(state), self._algorithm.niches(state)

        with jax.enable_x64():
            jaxpr = jax.make_jaxpr(reported)(self.shapes.run.algorithm_state).jaxpr
        used = {id(v) for v in (*jaxpr.outvars, *(v for e in jaxpr.eqns for v in e.invars))}
        inner = zip(jax.tree.leaves(self.indices.run.algorithm_state), jaxpr.invars, strict=True)
        return sorted(set(range(len(self.leaves))) - {i for i, v in inner if id(v) not in used})

    def unflatten(self, leaves: Sequence[Array]) -> ChunkState:
        """The state for compiled code, with random keys typed again."""
        return self.tree.unflatten(
            jax.random.wrap_key_data(leaf, dtype=like.dtype) if is_key(like) else leaf
            for leaf, like in zip(leaves, self._typed_leaves, strict=True)
        )

    def flatten(self, state: ChunkState) -> list[Array]:
        return [unwrap_key(leaf) for leaf in jax.tree.leaves(state)]


layout_of = functools.lru_cache(maxsize=128)(StateLayout)


def bytes_in(tree: PyTree) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))
