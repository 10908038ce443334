"""The parameters of a model, as one flat vector."""

import math
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from evojax_core._compat import PyTreeDef
from evojax_core.kernels.digests import digest
from evojax_core.kernels.random.threefry import is_key
from evojax_core.settings.base import counted
from evojax_core.settings.bundle import Bundle, Untraced
from evojax_core.spaces.base import Genomes, as_array, flatten
from evojax_core.spaces.numeric import Continuous
from evojax_core.spaces.parameters import Frozen, named_leaves, parameter_indices

# The spread of an array that starts at zero, as biases do, and so has no scale of its own.
_SPREAD_OF_ZEROS = 0.1
# From this many weights on, memory is saved even at some cost in speed.
LARGE_MODEL = 1 << 24
# XLA's CPU client uses a NumPy array in place, with no copy, only if it is aligned to this.
_ALIGNMENT = 64


class Weights(Continuous):
    """The parameters of an Equinox or Flax NNX model, of Flax Linen's variables, or of any pytree.

    A solution is a tree of the same structure. Batch statistics, PRNG keys, counters and frozen
    arrays pass through unchanged. Searches start around the given values, with each array's root
    mean square as its standard deviation.

    Args:
        tree: The model or pytree to start from.
        frozen: Parameters to leave as they are: names such as "layers.0" or "*.bias", which are
            matched against parts of each dotted path, or a function of the path and the array.

    Example:
        model = {"encoder": jnp.ones((4, 8)), "head": jnp.ones(8)}
        assert evo.Weights(model, frozen="encoder").size == 8
    """

    # The spread of each gene or, for a large model, of each array.
    _spread: Any
    # The tree's leaves, with None in place of each evolved array.
    rest: Bundle[list[PyTree]]
    # The shape and dtype of each evolved array, in the genome's order.
    slots: tuple[jax.ShapeDtypeStruct, ...] = eqx.field(static=True)
    # For each leaf of the tree, its index in `slots` or None. Tied parameters share one.
    places: tuple[int | None, ...] = eqx.field(static=True)
    layout: PyTreeDef = eqx.field(static=True)
    # Whether the model came with JAX arrays, and not NumPy's.
    is_jax: bool = eqx.field(static=True)
    # The given arrays, if any is float64 and was rounded.
    _unrounded: Untraced[list[np.ndarray] | None] = eqx.field(static=True)

    # A property here, and not the base class's field.
    spread: ClassVar[Any]  # type: ignore[misc]

    def __init__(self, tree: PyTree, *, frozen: Frozen = ()) -> None:
        leaves, self.layout = jax.tree.flatten(tree)
        self.places = parameter_indices(tree, frozen)
        others = [x if slot is None else None for slot, x in zip(self.places, leaves, strict=True)]
        self.rest = Bundle.of(others, is_traced=eqx.is_array)
        arrays = self._parameters(leaves)
        canonical = jax.dtypes.canonicalize_dtype
        self.is_jax = isinstance(arrays[0], jax.Array)
        self.slots = tuple(jax.ShapeDtypeStruct(x.shape, canonical(x.dtype)) for x in arrays)
        dtype = np.float64 if any(slot.dtype == np.float64 for slot in self.slots) else np.float32
        is_rounded = dtype == np.float32 and any(array.dtype == np.float64 for array in arrays)
        self._unrounded = Untraced(list(map(np.array, arrays)) if is_rounded else None)
        sizes = [slot.size for slot in self.slots]
        self.start = _aligned_empty(sum(sizes), np.dtype(dtype))
        rows = np.split(self.start, np.cumsum(sizes)[:-1])
        for row, array in zip(rows, arrays, strict=True):
            row.reshape(array.shape)[...] = array
            if not np.isfinite(row).all():
                raise ValueError("Weights needs finite values to start from, but found NaN or inf.")
        scales = [np.linalg.norm(row) / math.sqrt(row.size) or _SPREAD_OF_ZEROS for row in rows]
        self._spread = np.repeat(
            np.asarray(scales, dtype), sizes if sum(sizes) < LARGE_MODEL else 1
        )
        self.high = np.asarray(np.finfo(dtype).max)
        self.low = np.asarray(np.finfo(dtype).min)
        self.shape = self.start.shape

    @property  # type: ignore[no-redef]
    def spread(self) -> Any:
        if not self.is_large:
            return self._spread
        xp = self._spread.__array_namespace__()
        pairs = zip(self.array_spreads, self.slots, strict=True)
        return xp.concatenate([xp.broadcast_to(spread, slot.size) for spread, slot in pairs])

    @property
    def array_spreads(self) -> list[Array]:
        """The spread of each evolved array, as a scalar."""
        if self.is_large:
            return list(self._spread)
        return [spread.reshape(-1)[0] for spread in self.split(self._spread)]

    @property
    def is_large(self) -> bool:
        """Whether the model is so large that each further copy of it matters."""
        return self.size >= LARGE_MODEL

    @property
    def step_dtype(self) -> np.dtype:
        return self._spread.dtype

    @property
    def may_be_trained(self) -> bool:
        """Whether the starting model may be trained already, so that large steps would harm it."""
        return True

    @property
    def baseline(self) -> Genomes | None:
        return self.start

    def widened(self) -> "Weights":
        arrays = self._unrounded.value
        if arrays is None:
            return self
        return self.replace(
            slots=tuple(jax.ShapeDtypeStruct(array.shape, array.dtype) for array in arrays),
            start=np.concatenate([array.astype(np.float64).reshape(-1) for array in arrays]),
            _spread=self._spread.astype(np.float64),
            low=np.asarray(np.finfo(np.float64).min),
            high=np.asarray(np.finfo(np.float64).max),
            _unrounded=Untraced(None),
        )

    def definition(self) -> dict[str, object]:
        shapes = [slot.shape for slot in self.slots]
        # Sorted, so that reordering a model's frozen fields does not count as a change.
        fixed = sorted(map(digest, self.rest.arrays))
        return {"weights": self.start, "shapes": str(shapes), "fixed arrays": digest(*fixed)}

    def split(self, genomes: Genomes) -> list[Array]:
        """The evolved arrays, still in the genome's dtype."""
        ends = np.cumsum([slot.size for slot in self.slots]).tolist()
        return [
            genomes[..., end - slot.size : end].reshape(genomes.shape[:-1] + slot.shape)
            for slot, end in zip(self.slots, ends, strict=True)
        ]

    def assembled(self, arrays: list[PyTree]) -> PyTree:
        """The model that holds these evolved arrays. Its other arrays get the same batch axes."""
        leading = arrays[0].shape[: arrays[0].ndim - self.slots[0].ndim]
        broadcast = np.broadcast_to if isinstance(arrays[0], np.ndarray) else jnp.broadcast_to
        rest = self.rest.open(
            (jnp.broadcast_to if is_key(leaf) else broadcast)(leaf, leading + leaf.shape)
            for leaf in self.rest.arrays
        )
        # A large model's arrays stay views of its genome, so that reading a result copies nothing.
        copy = isinstance(arrays[0], np.ndarray) and not self.is_large
        pairs = zip(arrays, self.slots, strict=True)
        typed = [array.astype(slot.dtype, copy=copy) for array, slot in pairs]
        return self._unflatten(typed, rest)

    def decode(self, genomes: Genomes) -> PyTree:
        return self.assembled(self.split(genomes))

    def encode(self, solutions: PyTree) -> Genomes:
        pairs = zip(self._parameters(jax.tree.leaves(solutions)), self.slots, strict=True)
        rows = [flatten(array, slot.shape).astype(self.step_dtype) for array, slot in pairs]
        return rows[0].__array_namespace__().concatenate(rows, axis=-1)

    def delivered(self, solution: PyTree) -> PyTree:
        """With JAX arrays if the model came with them, since its layers may rely on that."""

        def on_device(leaf: object) -> object:
            is_numpy = isinstance(leaf, np.ndarray | np.generic)
            # Outside JAX's 64-bit mode, float64 would be truncated.
            is_exact = is_numpy and jax.typeof(leaf).dtype == np.asarray(leaf).dtype
            return jax.device_put(leaf) if is_exact else leaf

        return jax.tree.map(on_device, solution) if self.is_jax else solution

    def read(self, solution: PyTree) -> PyTree:
        leaves, layout = jax.tree.flatten(solution)
        if layout != self.layout:
            leaves = self._by_path(solution)
        pairs = zip(self._parameters(leaves), self.slots, strict=True)
        return self._unflatten([as_array(x, slot.shape, slot.dtype) for x, slot in pairs], leaves)

    def _by_path(self, stored: PyTree) -> list[PyTree]:
        """The tree's leaves, with the arrays that a checkpoint holds under their paths."""
        stored_leaves = dict(named_leaves(stored))
        leaves = named_leaves(self.decode(self.start))
        pairs = zip(leaves, self.places, strict=True)
        if any(slot is not None and name not in stored_leaves for (name, _), slot in pairs):
            raise ValueError(
                "a solution of this space is a tree like the one given to Weights, or what "
                "evo.load gives for one"
            )
        return [leaf if is_key(leaf) else stored_leaves.get(name, leaf) for name, leaf in leaves]

    def _parameters(self, leaves: list[PyTree]) -> list[PyTree]:
        by_slot = dict(zip(self.places, leaves, strict=True))
        return [leaf for slot, leaf in by_slot.items() if slot is not None]

    def _unflatten(self, arrays: list[PyTree], others: list[PyTree]) -> PyTree:
        pairs = zip(self.places, others, strict=True)
        return self.layout.unflatten(x if slot is None else arrays[slot] for slot, x in pairs)

    def __repr__(self) -> str:
        return f"Weights(<{counted(self.size, 'value')} in {counted(len(self.slots), 'array')}>)"


def _aligned_empty(size: int, dtype: np.dtype) -> np.ndarray:
    buffer = np.empty(size + _ALIGNMENT, dtype)
    offset = -buffer.ctypes.data % _ALIGNMENT // dtype.itemsize
    return buffer[offset : offset + size]
