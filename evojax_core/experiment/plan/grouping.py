"""Sorts cells into groups, each of which is compiled once.

The cells of a group differ only in the values of arrays, or in which of the group's traced
objectives they use.
"""

import dataclasses
import functools
from collections import Counter
from collections.abc import Hashable
from typing import NamedTuple

import jax
import numpy as np
from jax.typing import ArrayLike

from evojax_core.engine.history import Recorder
from evojax_core.engine.loop import ChunkInputs
from evojax_core.engine.objective import Variant
from evojax_core.experiment.plan.cells import Cell
from evojax_core.experiment.plan.placement import MemoryEstimate
from evojax_core.experiment.plan.structure import Structure, bytes_in, layout_of
from evojax_core.kernels.digests import digest
from evojax_core.kernels.random.threefry import is_key
from evojax_core.settings import Bundle
from evojax_core.settings.grouping import grouped

Leaves = tuple[ArrayLike, ...]
# A larger input is neither copied for each run nor sent again with each chunk.
MAX_BYTES_PER_RUN = 1 << 16


@dataclasses.dataclass(eq=False)
class SharedInputs:
    """The cells of a group whose runs can share a batch.

    They use one objective and one loader, and agree on all inputs that are too large to repeat for
    every run.

    Attributes:
        inputs: For each leaf of `ChunkInputs`, its one value, or its values stacked by cell.
    """

    cells: list[Cell]
    inputs: list[np.ndarray | jax.Array]


@dataclasses.dataclass(eq=False)
class Group:
    structure: Structure
    # For each leaf of `ChunkInputs`, whether each run of a batch has its own value.
    batched: tuple[bool, ...]
    shared_inputs: list[SharedInputs]

    @property
    def first_cell(self) -> Cell:
        return self.shared_inputs[0].cells[0]

    @property
    def cell_count(self) -> int:
        return sum(len(shared.cells) for shared in self.shared_inputs)

    @functools.cached_property
    def memory(self) -> MemoryEstimate:
        layout = layout_of(self.structure)
        run = layout.shapes.run
        traits = self.first_cell.search.algorithm.traits
        batch = max(len(layout.population), traits.usual_batch_size or 0)
        genome = bytes_in(run.stats.best.genomes)
        offspring = 0 if layout.population.genomes is None else batch * genome
        objectives = [
            shared.cells[0].search.objective.variants[0].traced for shared in self.shared_inputs
        ]
        evaluations = [batch * max(genome, traced.widest) for traced in objectives]
        return MemoryEstimate(
            state=layout.bytes,
            largest=max(offspring, *map(bytes_in, jax.tree.leaves(run))),
            evaluation=max(evaluations),
            mean_evaluation=sum(evaluations) // len(evaluations),
            repeated=batch * max(traced.repeated for traced in objectives),
            learns=traits.learning is not None,
        )


def make_groups(cells: list[Cell], recorder: Recorder) -> list[Group]:
    def structure(cell: Cell) -> Hashable:
        return _structure(_inputs(cell, recorder), cell)

    groups = []
    for members in grouped(cells, structure).values():
        with members[0].options.applied():
            groups.append(_make_group(members, recorder))
    return groups


def _make_group(cells: list[Cell], recorder: Recorder) -> Group:
    variants, slots = _merge_variants(cells)
    fillers = [_zeros(slot.like) for slot in slots]
    indices = {traced: number for number, (traced, _) in enumerate(variants)}

    def inputs_of(cell: Cell) -> ChunkInputs:
        objective = cell.search.objective
        chosen = indices[objective.variants[0].traced]
        by_slot = dict(zip(variants[chosen].slots, objective.data, strict=True))
        data = tuple(by_slot.get(index, filler) for index, filler in enumerate(fillers))
        return _inputs(cell, recorder, variants, data, chosen)

    leaves = {cell: jax.tree.leaves(inputs_of(cell)) for cell in cells}
    structure = _structure(inputs_of(cells[0]), cells[0])
    settings = list(zip(*leaves.values(), strict=True))[: -len(slots) - 1]
    batched = (*map(_worth_batching, settings), *(slot.batched for slot in slots), False)

    digests: dict[int, str] = {}

    def unbatched_digests(cell: Cell) -> Hashable:
        shared = [
            leaf for leaf, is_batched in zip(leaves[cell], batched, strict=True) if not is_batched
        ]
        for leaf in shared:
            if id(leaf) not in digests:
                digests[id(leaf)] = digest(leaf)
        return cell.problem.batches, tuple(digests[id(leaf)] for leaf in shared)

    def stack(
        values: Leaves, like: jax.ShapeDtypeStruct, is_batched: bool
    ) -> np.ndarray | jax.Array:
        if is_batched:
            return np.stack(values).astype(like.dtype)
        return values[0] if isinstance(values[0], jax.Array) else np.asarray(values[0], like.dtype)

    shared_inputs = []
    for members in grouped(cells, unbatched_digests).values() if len(cells) > 1 else [cells]:
        columns = zip(*(leaves[cell] for cell in members), strict=True)
        shared_inputs.append(
            SharedInputs(members, list(map(stack, columns, structure.leaves, batched)))
        )
    return Group(structure, batched, shared_inputs)


class _Slot(NamedTuple):
    like: jax.ShapeDtypeStruct
    batched: bool
    occurrence: int


def _merge_variants(cells: list[Cell]) -> tuple[tuple[Variant, ...], list[_Slot]]:
    """The cells' distinct objectives, and the argument slots that hold their data.

    A batch uses one objective at a time, so arrays of like shape from different objectives share a
    slot. That keeps the executable's arguments few.
    """
    slots: dict[_Slot, int] = {}
    variants = []
    for members in grouped(cells, lambda cell: cell.search.objective.variants).values():
        counts: Counter[Hashable] = Counter()
        indices = []
        for values in zip(*(cell.search.objective.data for cell in members), strict=True):
            kind = _like(values[0]), _worth_batching(values)
            counts[kind] += 1
            indices.append(slots.setdefault(_Slot(*kind, counts[kind]), len(slots)))
        variants.append(Variant(members[0].search.objective.variants[0].traced, tuple(indices)))
    return tuple(variants), list(slots)


def _inputs(
    cell: Cell,
    recorder: Recorder,
    variants: tuple[Variant, ...] = (),
    data: Leaves = (),
    chosen: int = 0,
) -> ChunkInputs:
    objective = dataclasses.replace(cell.search.objective, data=(), chosen=None, variants=variants)
    bare = Bundle.of(dataclasses.replace(cell.search, objective=objective))
    return ChunkInputs(bare, cell.limits, data, np.int32(chosen), recorder)


def _structure(inputs: ChunkInputs, cell: Cell) -> Structure:
    leaves, tree = jax.tree.flatten(inputs)
    with jax.enable_x64(cell.options.x64):
        return Structure(tree, tuple(map(_like, leaves)), cell.options, tuple(cell.code.values()))


def _like(leaf: ArrayLike) -> jax.ShapeDtypeStruct:
    traced = jax.typeof(leaf)
    return jax.ShapeDtypeStruct(traced.shape, traced.dtype)


def _zeros(like: jax.ShapeDtypeStruct) -> np.ndarray | jax.Array:
    if is_key(like):
        return jax.numpy.zeros(like.shape, like.dtype)
    return np.zeros(like.shape, like.dtype)


def _worth_batching(values: Leaves) -> bool:
    """Whether a leaf's values differ from cell to cell, and are small."""
    first = values[0]
    if is_key(first) or getattr(first, "nbytes", 0) > MAX_BYTES_PER_RUN:
        return False
    return any(value is not first and not np.array_equal(value, first) for value in values)
