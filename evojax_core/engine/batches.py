"""A problem's `batches`: read from any iterable, and given to compiled code in windows."""

import collections
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, PyTree, UInt32

from evojax_core.kernels.records import record
from evojax_core.kernels.trees import index_at
from evojax_core.settings.base import counted, describe

# A window is large enough to hide the cost of a pause, and holds at least one batch.
_WINDOW_BYTES = 1 << 24
_MAX_WINDOW_SIZE = 256
_END = object()


class Position(NamedTuple):
    """A place in a loader: how many batches come before it, and the CRC-32 of all of them."""

    batches: int = 0
    checksum: int = 0


class Batch(NamedTuple):
    """The arrays of one batch, and the position after it."""

    arrays: list[np.ndarray]
    position: Position


@record
class Window:
    """The batches of some consecutive generations. Generation g has row (g - 1) mod size.

    Attributes:
        arrays: Each array of a batch, with a leading axis `(size,)`.
        positions: `(size, 2)`. The `Position` after each batch.
    """

    arrays: tuple[np.ndarray, ...]
    positions: UInt32[np.ndarray, "size 2"]

    @staticmethod
    def blank(batch: Sequence[ArrayLike]) -> "Window":
        """Zeros that take no memory, in the dtypes that JAX now gives to the arrays of `batch`."""
        zeros = [np.zeros(like.shape, like.dtype) for like in map(jax.typeof, batch)]
        batch_bytes = max(sum(array.nbytes for array in zeros), 1)
        size = min(max(_WINDOW_BYTES // batch_bytes, 1), _MAX_WINDOW_SIZE)
        arrays = tuple(np.broadcast_to(array, (size, *array.shape)) for array in zeros)
        return Window(arrays, np.zeros((size, 2), np.uint32))

    @property
    def size(self) -> int:
        return len(self.positions)

    def batch_of(self, generation: Array) -> list[Array]:
        return [index_at(array, (generation - 1) % self.size) for array in self.arrays]

    def position_after(self, generation: Array) -> UInt32[Array, "2"]:
        return index_at(self.positions, (generation - 1) % self.size)


class Batches:
    """Reads a loader, epoch after epoch, and keeps what it has read ahead.

    It belongs to the problem, so that a later call can go on with a loader that cannot be replayed.

    Args:
        loader: Any iterable of batches.
        convert: Turns a batch of NumPy arrays into what the function gets.

    Attributes:
        first: The first batch, whose structure and shapes all others must have.
        check: Raises ValueError for a converted batch that the function cannot take.
        ahead: The batches that have been read and not yet dropped.
        position: The position before the first of those.
    """

    def __init__(
        self, loader: Iterable[PyTree], convert: Callable[[PyTree], PyTree] = lambda batch: batch
    ) -> None:
        is_iterable = isinstance(loader, Iterable) or hasattr(loader, "__getitem__")
        if not is_iterable or isinstance(loader, Mapping | str):
            hint = " Call it, and pass the generator." if callable(loader) else ""
            raise TypeError(
                "batches takes an iterable of batches, such as a list, a generator or a data "
                f"loader, not {describe(loader)}.{hint}"
            )
        self.loader = loader
        self._convert = convert
        self.check: Callable[[PyTree], None] = lambda batch: None
        self.first: PyTree = None
        # The error that reading ahead has met.
        self._failure: Exception | None = None
        self._restart()
        self.require_one()

    @property
    def can_restart(self) -> bool:
        return not isinstance(self.loader, Iterator)

    def prepared(self, item: PyTree) -> PyTree:
        """What the loader gives, as the function gets it."""
        batch = self._convert(_as_numpy(item))
        self.check(batch)
        return batch

    def read(self) -> bool:
        """Read one more batch, or return False. An error waits until that batch is required."""
        if self._failure is None:
            try:
                self.ahead.append(self._next_batch())
            except Exception as error:
                self._failure = error
        return self._failure is None

    def require_one(self) -> None:
        """Make sure that there is a batch `ahead`, or raise the reason why there is none."""
        if not self.ahead and not self.read():
            failure = self._failure
            assert failure is not None
            self._failure = None
            if self.can_restart:
                self._restart()
            raise failure

    def drop(self, count: int) -> None:
        for _ in range(count):
            self.position = self.ahead.popleft().position

    def rewind(self) -> None:
        """Go back to the first batch, if the loader can. An iterator goes on where it is."""
        # A list is read again in any case, since it may have been edited.
        if self.can_restart and (self.position.batches or isinstance(self.loader, Sequence)):
            self._restart()

    def skip_to(self, position: Position) -> bool:
        """Go to `position` if that needs no reading. Returns whether it did."""
        known = [self.position, *(batch.position for batch in self.ahead)]
        if position in known:
            self.drop(known.index(position))
        return self.position == position

    def replay_to(self, position: Position, meanwhile: Callable[[], None]) -> bool:
        """Read up to `position`. Returns whether the batches before it were the same."""
        self.rewind()
        while self.position.batches < position.batches and (self.ahead or self.read()):
            self.drop(1)
            meanwhile()
        if self.position.batches < position.batches and not isinstance(self._failure, _Exhausted):
            self.require_one()
        return self.position == position

    def _restart(self) -> None:
        self.position = Position()
        self.ahead: collections.deque[Batch] = collections.deque()
        self._epoch: Iterator[PyTree] = iter(())
        self._failure = None
        # The latest batch, unless that was a short one.
        self._full_batch: list[np.ndarray] | None = None

    def _next_batch(self) -> Batch:
        count, checksum = self.ahead[-1].position if self.ahead else self.position
        if (item := next(self._epoch, _END)) is _END:
            self._epoch = iter(self.loader)
            if (item := next(self._epoch, _END)) is _END:
                raise _exhausted(count)
        try:
            arrays = self._in_shape(self.prepared(item))
        except ValueError as error:
            raise ValueError(f"Batch {count + 1:,} of `batches` cannot be used. {error}") from None
        for array in arrays:
            checksum = zlib.crc32(array.reshape(-1).view(np.uint8).data, checksum)
        return Batch(arrays, Position(count + 1, checksum))

    def _in_shape(self, batch: PyTree) -> list[np.ndarray]:
        """The batch's arrays. The short one that ends an epoch is filled from the one before."""
        self.first = batch if self.first is None else self.first
        arrays = jax.tree.leaves(batch)
        structure: object = jax.tree.structure(batch)
        if structure == jax.tree.structure(self.first):
            if _shapes(batch) == _shapes(self.first):
                self._full_batch = arrays
                return arrays
            full_batch = self._full_batch
            self._full_batch = None
            if full_batch is not None and _has_fewer_rows(arrays, full_batch):
                pairs = zip(arrays, full_batch, strict=True)
                return [np.concatenate([x, full[len(x) :]]) if x.ndim else x for x, full in pairs]
        raise ValueError(
            f"Its shapes are {_shapes(batch)}, but the first batch's were {_shapes(self.first)}. "
            "Compiled code needs fixed shapes: pad sequences to one length, and use one batch "
            "size. Only a single batch with fewer rows, as at the end of an epoch, is filled up."
        )


class _Exhausted(ValueError):
    """The loader has no more batches."""


def _exhausted(count: int) -> _Exhausted:
    if not count:
        return _Exhausted("`batches` gives no batch. Is it empty, or a generator that is used up?")
    return _Exhausted(
        f"`batches` ran out after {counted(count, 'batch', 'batches')}, and each generation needs "
        "one. A generator is read only once: for several epochs, pass a list or a data loader, or "
        "let the generator loop."
    )


def _as_numpy(batch: PyTree) -> PyTree:
    """Copies, since a loader may fill the same buffers again."""

    def as_array(path: tuple, leaf: object) -> PyTree:
        if isinstance(leaf, Mapping):
            return _as_numpy(dict(leaf))
        array = np.asarray(leaf).copy()
        if array.dtype != bool and not jnp.issubdtype(array.dtype, jnp.number):
            raise ValueError(
                f"batch{jax.tree_util.keystr(path)} is a {type(leaf).__name__} that does not hold "
                "numbers. Encode it, or leave it out of the batch."
            )
        return array

    if not jax.tree.leaves(batch):
        raise ValueError(f"It is {batch!r}, which holds no array.")
    return jax.tree.map_with_path(as_array, batch)


def _shapes(batch: PyTree) -> PyTree:
    return jax.tree.map(np.shape, batch)


def _has_fewer_rows(arrays: list[np.ndarray], full_batch: list[np.ndarray]) -> bool:
    """Whether the only difference is that all arrays have the same, smaller number of rows."""
    pairs = list(zip(arrays, full_batch, strict=True))
    if any(x.ndim != full.ndim or x.shape[1:] != full.shape[1:] for x, full in pairs):
        return False
    rows = {(len(x), len(full)) for x, full in pairs if x.ndim}
    return len(rows) == 1 and all(0 < short < full for short, full in rows)
