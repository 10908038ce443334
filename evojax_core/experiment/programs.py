"""Compiled chunk programs, kept by structure so that new numbers never compile again."""

import contextlib
import dataclasses
import functools
import math
import re
import threading
from collections.abc import Hashable
from typing import Any, NamedTuple

import jax
import numpy as np

from evojax_core.engine.loop import Job, Progress, run_chunk
from evojax_core.kernels.threefry import is_key, plain

# On JAX 0.10 two LAPACK calls at once can take all of XLA's CPU threads, and then wait for each
# other for good. Any foreign call might do the same, so programs that make one take turns.
_FOREIGN_CALLS = threading.Lock()
_HARMLESS_CALLS = {"mhlo.topk", "Sharding"}

_CPU_OPTIONS: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512}


class Structure(NamedTuple):
    """All of a job that its program depends on."""

    tree: Any
    # For each leaf, its shape and dtype in one run.
    leaves: tuple[jax.ShapeDtypeStruct, ...]
    x64: bool
    # A digest of the numbers that users' operators and metrics read from around them.
    surroundings: str

    def at_stage(self, stage: int) -> "Structure":
        job = dataclasses.replace(self.tree.unflatten(self.leaves), stage=stage)
        return self._replace(tree=jax.tree.structure(job))


class Layout:
    """The shapes of what one run keeps."""

    def __init__(self, structure: Structure) -> None:
        job: Job = structure.tree.unflatten(structure.leaves)

        def begin(job: Job, key: jax.Array) -> Any:
            search = job.search
            run = search.begin(key)
            self.record_type = job.recorder.record_type(search, run)
            return run, search.mean(run)

        with jax.enable_x64(structure.x64):
            run, mean = jax.eval_shape(begin, job, jax.ShapeDtypeStruct((2,), np.uint32))
        words = self.record_type.itemsize // 4
        history = jax.ShapeDtypeStruct((job.recorder.slots + 1, words), np.uint32)
        self.progress: Any = Progress(run, history, mean, jax.ShapeDtypeStruct((), np.int32))
        self._likes: list[Any] = jax.tree.leaves(self.progress)
        self.tree: Any = jax.tree.structure(self.progress)
        self.leaves = [
            jax.eval_shape(plain, leaf) if is_key(leaf) else leaf for leaf in self._likes
        ]

    def typed(self, leaves: list[Any]) -> Progress:
        """The progress that plain arrays stand for. A state may hold keys; NumPy cannot."""
        return self.tree.unflatten(
            jax.random.wrap_key_data(leaf, dtype=like.dtype) if is_key(like) else leaf
            for leaf, like in zip(leaves, self._likes, strict=True)
        )

    def flat(self, progress: Progress) -> list[Any]:
        return [plain(leaf) for leaf in jax.tree.leaves(progress)]


class ChunkProgram:
    """`run_chunk` for a block of `lanes` runs, on flat lists of NumPy arrays."""

    def __init__(
        self, structure: Structure, batched: tuple[bool, ...], lanes: int, device: Any
    ) -> None:
        self.device, self.x64 = device, structure.x64
        # Seconds a generation, as last measured.
        self.pace = math.inf
        self._shapes = structure, batched, lanes
        self._building = threading.RLock()
        self._lowered: Any = None
        self._executable: Any = None

    def lower(self) -> None:
        """Trace the program, under the calling thread's JAX settings."""
        with self._building:
            if self._lowered is None and self._executable is None:
                self._lower(*self._shapes)

    def _lower(self, structure: Structure, batched: tuple[bool, ...], lanes: int) -> None:
        layout = layout_of(structure)
        axes = structure.tree.unflatten([0 if varies else None for varies in batched])

        def chunk(inputs: list[Any], state: list[Any], present: Any, generations: Any) -> Any:
            job = structure.tree.unflatten(inputs)
            progress, made = run_chunk(job, axes, layout.typed(state), present, generations)
            return layout.flat(progress), made

        def like_input(like: Any, varies: bool = True) -> jax.ShapeDtypeStruct:
            shape = (lanes, *like.shape) if varies else like.shape
            return jax.ShapeDtypeStruct(shape, like.dtype)

        with jax.enable_x64(self.x64), jax.default_device(self.device):
            self._lowered = jax.jit(chunk).lower(
                list(map(like_input, structure.leaves, batched)),
                list(map(like_input, layout.leaves)),
                like_input(np.bool(True)),
                like_input(np.int32(1), varies=False),
            )
        calls = set(re.findall(r"custom_call @([\w.$]+)", self._lowered.as_text()))
        self._turn = _FOREIGN_CALLS if calls - _HARMLESS_CALLS else contextlib.nullcontext()

    def compile(self) -> None:
        with self._building:
            self.lower()
            if self._executable is None:
                options = _CPU_OPTIONS if self.device.platform == "cpu" else None
                self._executable = self._lowered.compile(options)
                self._lowered = None

    def __call__(
        self, inputs: list[Any], state: list[np.ndarray], present: np.ndarray, generations: int
    ) -> tuple[list[np.ndarray], int]:
        with self._turn, jax.enable_x64(self.x64):
            state, made = self._executable(inputs, state, present, np.int32(generations))
            return [np.asarray(leaf) for leaf in state], int(np.asarray(made))


@functools.lru_cache(maxsize=128)
def layout_of(structure: Structure) -> Layout:
    return Layout(structure)


_cached_program = functools.lru_cache(maxsize=128)(ChunkProgram)
_CACHE = threading.Lock()


def program_of(
    structure: Structure, batched: tuple[bool, ...], lanes: int, device: Hashable
) -> ChunkProgram:
    with _CACHE:
        return _cached_program(structure, batched, lanes, device)


def forget_all() -> None:
    """Drop every compiled program."""
    layout_of.cache_clear()
    _cached_program.cache_clear()
