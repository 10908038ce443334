"""`run_chunk`, compiled for one batch of runs. Executables are cached by structure, and on disk."""

import contextlib
import functools
import math
import re
import threading
import time
from collections.abc import Callable, Sequence
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, ShapeDtypeStruct
from jax.sharding import PartitionSpec
from jax.typing import ArrayLike

from evojax_core._cache import cached_on_disk
from evojax_core._compat import compiler_options
from evojax_core.engine.loop import run_chunk
from evojax_core.experiment.plan.gc_control import gc_disabled
from evojax_core.experiment.plan.placement import Placement
from evojax_core.experiment.plan.structure import Structure, layout_of
from evojax_core.kernels.xla.microbatch import DEVICES
from evojax_core.kernels.xla.target import traced_for

T = TypeVar("T")
# On JAX 0.10, two LAPACK calls at once can occupy all of XLA's CPU threads and deadlock. Any
# custom call might do the same, so executables that make one run one at a time.
_CUSTOM_CALL_LOCK = threading.Lock()
_HARMLESS_CALLS = {"mhlo.topk", "Sharding"}


def advance_batch(
    structure: Structure,
    batched: tuple[bool, ...],
    inputs: list[Array],
    leaves: list[Array],
    active: Array,
    generations: Array,
) -> tuple[list[Array], Array]:
    """`run_chunk` on flat lists. The generation count gets an axis, for one entry per device."""
    tree = structure.tree
    layout = layout_of(structure)
    in_axes = tree.unflatten([0 if is_batched else None for is_batched in batched])
    state = layout.unflatten(leaves)
    state, count = run_chunk(tree.unflatten(inputs), in_axes, state, active, generations)
    return layout.flatten(state), count[None]


class Executable:
    """Advances a batch of runs. Its arguments and results are flat lists of arrays.

    Call its methods in 64-bit mode, so that JAX converts no array on the way in.

    Args:
        batched: For each leaf of the inputs, whether it has a leading axis of runs.

    Attributes:
        seconds_per_generation: As measured in the latest call, for each of its `passes`.
    """

    backend = "xla"
    keeps_state_on_device = True

    def __init__(
        self, structure: Structure, batched: tuple[bool, ...], placement: Placement
    ) -> None:
        self.placement = placement
        self.seconds_per_generation = math.inf
        self._structure = structure
        self._batched = batched
        self._lock = threading.RLock()
        self._lowered: jax.stages.Lowered | None = None
        self._has_custom_calls = False
        self._compiled: jax.stages.Compiled | None = None
        self._mesh = jax.sharding.Mesh(np.array(placement.devices), (DEVICES,))

    @property
    def is_compiled(self) -> bool:
        return self._compiled is not None

    def lower(self) -> None:
        with self._lock:
            if self._lowered is None and self._compiled is None:
                self._lowered = self._lower()
                calls = set(re.findall(r"custom_call @([\w.$]+)", self._lowered.as_text()))
                self._has_custom_calls = bool(calls - _HARMLESS_CALLS)

    def compile(self) -> jax.stages.Compiled:
        with self._lock:
            self.lower()
            if self._lowered is not None:
                placement = self.placement
                options = compiler_options(
                    placement.platform,
                    threads=placement.multithreaded,
                    autotune=placement.autotunes,
                )
                with cached_on_disk():
                    self._compiled = self._lowered.compile(options)
                self._lowered = None
            assert self._compiled is not None
            return self._compiled

    @property
    def has_custom_calls(self) -> bool:
        """Whether it calls a library or the host, and so must not run beside another that does."""
        self.lower()
        return self._has_custom_calls

    @functools.cached_property
    def device_bytes(self) -> int:
        """The memory that it needs on each device."""
        sizes = self.compile().memory_analysis()
        assert sizes is not None
        return sizes.argument_size_in_bytes + sizes.output_size_in_bytes + sizes.temp_size_in_bytes

    @property
    def collective_bytes(self) -> list[int]:
        """The bytes that each collective operation in it delivers to a device."""
        pattern = r"= (.*?) (?:all-gather|all-reduce|all-to-all|collective-permute)(?:-done)?\("
        return [
            sum(
                int(bits or 8) // 8 * math.prod(map(int, re.findall(r"\d+", shape)))
                for bits, shape in re.findall(r"(\d*)\[([\d,]*)\]", result)
            )
            for result in re.findall(pattern, self.compile().as_text() or "")
        ]

    def zeros(self, like: ShapeDtypeStruct) -> Array:
        """A leaf of the batch's state, allocated on the devices."""
        shape = self.placement.batch_size, *like.shape
        return jnp.zeros(shape, like.dtype, device=self._sharding(batched=True))

    def replicate(self, leaf: ArrayLike) -> Array:
        """An input that all runs share, on every device."""
        return jax.device_put(leaf, self._sharding(batched=False))

    def __call__(
        self,
        inputs: Sequence[ArrayLike],
        state: Sequence[ArrayLike],
        active: np.ndarray,
        generations: int,
    ) -> tuple[list[Array], int]:
        """The state after at most `generations` more, and how many were run."""
        with _CUSTOM_CALL_LOCK if self._has_custom_calls else contextlib.nullcontext():
            start = time.perf_counter()
            new_state, counts = self._execute(inputs, state, active, np.int32(generations))
        if count := int(counts.max()):
            total = int(counts.sum()) if self.passes(active) > 1 else count
            self.seconds_per_generation = (time.perf_counter() - start) / total
        return new_state, count

    def passes(self, active: np.ndarray) -> int:
        """How many times a batch with these active runs takes `seconds_per_generation`."""
        return 1

    def _execute(
        self,
        inputs: Sequence[ArrayLike],
        state: Sequence[ArrayLike],
        active: np.ndarray,
        generations: np.int32,
    ) -> tuple[list[Array], np.ndarray]:
        new_state, counts = self.compile()(inputs, state, active, generations)
        return jax.block_until_ready(new_state), np.asarray(counts)

    def _chunk(
        self, inputs: list[Array], leaves: list[Array], active: Array, generations: Array
    ) -> tuple[list[Array], Array]:
        return advance_batch(self._structure, self._batched, inputs, leaves, active, generations)

    def _sharding(self, *, batched: bool) -> jax.NamedSharding:
        is_split = batched and not self.placement.splits_population
        return jax.NamedSharding(
            self._mesh, PartitionSpec(DEVICES) if is_split else PartitionSpec()
        )

    @gc_disabled()
    def _lower(self) -> jax.stages.Lowered:
        def argument(like: ShapeDtypeStruct | np.generic, batched: bool = True) -> ShapeDtypeStruct:
            shape = (self.placement.batch_size, *like.shape) if batched else like.shape
            return ShapeDtypeStruct(shape, like.dtype, sharding=self._sharding(batched=batched))

        arguments = (
            list(map(argument, self._structure.leaves, self._batched)),
            list(map(argument, layout_of(self._structure).leaves)),
            argument(np.bool(True)),
            argument(np.int32(1), batched=False),
        )
        outputs = self._sharding(batched=True)

        def chunk(*arguments: object) -> object:
            return self._chunk(*arguments)  # type: ignore[arg-type]

        if len(self.placement.devices) > 1:
            # Each device runs its own loop. They communicate only if they split a population.
            specs = jax.tree.map(lambda like: like.sharding.spec, arguments)
            chunk = jax.shard_map(
                chunk, mesh=self._mesh, in_specs=specs, out_specs=outputs.spec, check_vma=False
            )
        with self._structure.tracing(), traced_for(self.placement.target):
            return jax.jit(chunk, out_shardings=outputs).lower(*arguments)


_CACHE_LOCK = threading.Lock()
_cache_clearers: list[Callable[[], None]] = [layout_of.cache_clear]


def cached_until_cleared(function: Callable[..., T]) -> Callable[..., T]:
    """An LRU cache that `clear_caches` empties."""
    cached = functools.lru_cache(maxsize=128)(function)
    _cache_clearers.append(cached.cache_clear)
    return cached


@cached_until_cleared
def _cached(kind: Callable[..., Executable], *arguments: object) -> Executable:
    return kind(*arguments)


def executable_of(
    kind: Callable[..., Executable],
    structure: Structure,
    batched: tuple[bool, ...],
    placement: Placement,
) -> Executable:
    with _CACHE_LOCK:
        return _cached(kind, structure, batched, placement)


def clear_caches() -> None:
    """Drop every executable, so that the next call compiles again."""
    for clear in _cache_clearers:
        clear()
