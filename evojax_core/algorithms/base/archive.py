"""The archive of quality-diversity methods: a grid or a centroidal Voronoi tessellation (CVT)."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree
from typing_extensions import TypeVar

from evojax_core.algorithms.base.algorithm import Algorithm, SpaceT, Traits
from evojax_core.algorithms.base.population import Population
from evojax_core.kernels.costs import is_valid
from evojax_core.kernels.lattices import grid_centres, voronoi_centres
from evojax_core.kernels.nearest import nearest
from evojax_core.kernels.records import record
from evojax_core.kernels.sorting import best_in_groups
from evojax_core.kernels.trees import take
from evojax_core.settings import Number, check_integer, checked_field, count, number
from evojax_core.spaces import Space

_DEFAULT_CELLS = 1024
_MAX_CELLS = 10_000_000
_MAX_GRID_DIMENSIONS = 3


@record
class ArchiveState:
    """The fields that the state of every quality-diversity algorithm has.

    Attributes:
        archive: One elite per cell. An empty cell has the worst cost.
        filled_cells: (cells,), the cells in the order that they were filled, so that picking
            an elite needs no search. The first `filled_count` entries are used.
        filled_count: (), how many cells have an elite.
        centroids: (cells, descriptors), the centre of each cell.
        baseline: (), the value from which the QD score counts.
    """

    archive: Population
    filled_cells: Int[Array, " cells"]
    filled_count: Int[Array, ""]
    centroids: Float[Array, "cells descriptors"]
    baseline: Float[Array, ""]


S = TypeVar("S", bound=ArchiveState, default=Any)


def _checked_grid(value: object, name: str) -> int | tuple[int, ...] | None:
    if isinstance(value, list | tuple):
        return tuple(check_integer(size, f"Each of {name}", 1) for size in value)
    return None if value is None else check_integer(value, name, 1)


class Archiving(Algorithm[SpaceT, S]):
    """An algorithm that keeps the best solution in each cell of a space of descriptors."""

    _: dataclasses.KW_ONLY
    low: Number = number(0.0, vector=True)
    high: Number = number(1.0, vector=True)
    grid: Any = checked_field(None, _checked_grid, static=True)
    centroids: int | None = count(None, most=50_000)
    baseline: Number = number(0.0)

    def check(self) -> None:
        name = type(self).__name__
        if self.grid and self.centroids:
            raise ValueError(f"Give {name} a grid or a number of centroids, not both.")
        if len(set(self._lengths)) > 1:
            raise ValueError(f"{name}'s low, high and grid differ in their number of entries.")
        if isinstance(self.low, np.ndarray) and not np.all(self.low < self.high):
            raise ValueError(f"{name}'s low ({self.low}) must be below its high ({self.high}).")

    @property
    def traits(self) -> Traits:
        return Traits(descriptor_size=next(iter(self._lengths), 2))

    def population(self, state: S) -> Population:
        return state.archive

    def niches(self, state: S) -> dict[str, Array]:
        return {"centres": state.centroids, "baseline": state.baseline}

    def first_archive(self, space: Space, seeds: Population) -> ArchiveState:
        """Returns the shared fields of the first state, with `seeds` in the archive."""
        descriptors = self._descriptors_of(seeds)
        low, high = self._range(descriptors)
        centres = low + (high - low) * self._centres(descriptors.shape[1]).astype(descriptors.dtype)
        empty: Any = ArchiveState(
            seeds.blank(space, len(centres)),
            filled_cells=jnp.zeros(len(centres), jnp.int32),
            filled_count=jnp.int32(0),
            centroids=centres,
            baseline=jnp.asarray(self.baseline, descriptors.dtype),
        )
        return self.inserted(empty, seeds, self.cells(seeds))[0] if len(seeds) else empty

    def unit_descriptors(self, scored: Population) -> Float[Array, "population descriptors"]:
        """Returns the descriptors, scaled so that `low` is 0 and `high` is 1."""
        descriptors = self._descriptors_of(scored)
        low, high = self._range(descriptors)
        return jnp.nan_to_num((descriptors - low) / (high - low))

    def cells(self, scored: Population) -> Int[Array, " population"]:
        """Returns the index of each member's cell."""
        scaled = self.unit_descriptors(scored)
        if (shape := self._shape(scaled.shape[1])) is None:
            return nearest(scaled, self._centres(scaled.shape[1]))
        cells = jnp.zeros(len(scaled), jnp.int32)
        for column, size in zip(scaled.T, shape, strict=True):
            cells = cells * size + jnp.clip(column * size, 0, size - 1).astype(jnp.int32)
        return cells

    def inserted(self, state: S, scored: Population, cells: Array) -> tuple[S, Array]:
        """Adds `scored` to the archive. A tie replaces the elite.

        Returns:
            The new state, and the cell that each member was put in, for `stored`.
        """
        size = len(state.archive)
        held = take(state.archive.costs, cells)
        is_best = take(best_in_groups(scored.costs, cells, size), cells) == jnp.arange(
            len(cells), dtype=jnp.int32
        )
        wins = is_best & (scored.costs <= held)
        is_new = wins & ~is_valid(held)
        ends = state.filled_count + jnp.cumsum(is_new, dtype=jnp.int32)
        targets = jnp.where(wins, cells, size)
        state = dataclasses.replace(
            state,
            archive=stored(state.archive, scored, targets),
            filled_cells=stored(state.filled_cells, cells, jnp.where(is_new, ends - 1, size)),
            filled_count=jnp.minimum(ends[-1], size),
        )
        return state, targets

    @property
    def _lengths(self) -> list[int]:
        """The lengths of those of `low`, `high` and `grid` that have one entry per descriptor."""
        return [np.size(x) for x in (self.low, self.high, self.grid) if np.ndim(x)]

    def _descriptors_of(self, scored: Population) -> Float[Array, "population descriptors"]:
        descriptors = None if scored.details is None else scored.details.descriptor
        if descriptors is None:
            raise ValueError(
                f"{type(self).__name__} needs to know where each solution belongs. Let the "
                "function return evo.Score(value, descriptor=[...])."
            )
        if self._lengths and descriptors.shape[1] != self.traits.descriptor_size:
            raise ValueError(
                f"The function's descriptor has {descriptors.shape[1]} entries, but "
                f"{type(self).__name__}'s low, high or grid has {self.traits.descriptor_size}."
            )
        return descriptors

    def _range(self, descriptors: Array) -> tuple[Array, Array]:
        return jnp.asarray(self.low, descriptors.dtype), jnp.asarray(self.high, descriptors.dtype)

    def _shape(self, dimensions: int) -> tuple[int, ...] | None:
        """Returns the shape of the grid, or None for a CVT."""
        if self.centroids or (not self.grid and dimensions > _MAX_GRID_DIMENSIONS):
            return None
        grid = self.grid or round(_DEFAULT_CELLS ** (1 / dimensions))
        return grid if isinstance(grid, tuple) else (grid,) * dimensions

    def _centres(self, dimensions: int) -> Float[np.ndarray, "cells descriptors"]:
        """Returns the centres of the cells, in the unit cube."""
        shape = self._shape(dimensions)
        cells = (self.centroids or _DEFAULT_CELLS) if shape is None else math.prod(shape)
        if cells > _MAX_CELLS:
            raise ValueError(
                f"An archive has at most {_MAX_CELLS:,} cells, not {cells:,}. For many "
                "descriptors, give centroids= in place of grid=."
            )
        return voronoi_centres(cells, dimensions) if shape is None else grid_centres(shape)


def stored(table: PyTree, rows: PyTree, targets: Int[Array, " rows"]) -> PyTree:
    """Returns `table` with `rows` at `targets`. A row whose target is past the end is dropped."""
    return jax.tree.map(lambda old, new: old.at[targets].set(new, mode="drop"), table, rows)
