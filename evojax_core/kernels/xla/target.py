"""The devices that the function being traced will run on. Kernels choose their forms by it."""

import contextlib
import contextvars
from collections.abc import Iterator
from typing import NamedTuple

import jax

_CPU_MICROBATCH_BYTES = 1 << 23
_ACCELERATOR_MICROBATCH_BYTES = 1 << 30


class Target(NamedTuple):
    """What tracing needs to know about the devices.

    Attributes:
        microbatch_bytes: The most that the largest array of one microbatch may take.
        devices: How many devices divide each population among them.
        multithreaded: Whether XLA may split a CPU kernel among threads.
    """

    microbatch_bytes: int
    devices: int = 1
    platform: str = "cpu"
    multithreaded: bool = True

    @staticmethod
    def on(platform: str) -> "Target":
        """One device of a platform."""
        size = _CPU_MICROBATCH_BYTES if platform == "cpu" else _ACCELERATOR_MICROBATCH_BYTES
        return Target(size, 1, platform)


# One run in a fused kernel, which needs none of the workarounds for XLA.
FUSED_GPU = Target(_ACCELERATOR_MICROBATCH_BYTES, 1, "fused_gpu")
FUSED_CPU = Target(_CPU_MICROBATCH_BYTES, 1, "fused_cpu")

_target: contextvars.ContextVar[Target | None] = contextvars.ContextVar("target", default=None)


@contextlib.contextmanager
def traced_for(target: Target) -> Iterator[None]:
    token = _target.set(target)
    try:
        yield
    finally:
        _target.reset(token)


def current_target() -> Target:
    return _target.get() or Target.on(jax.default_backend())


def on_gpu() -> bool:
    """Whether what is being traced is meant for a GPU. Only speed may depend on it."""
    return current_target().platform == "gpu"


def is_fused() -> bool:
    """Whether what is being traced will become a fused kernel. Only speed may depend on it."""
    return current_target() in (FUSED_CPU, FUSED_GPU)


def is_traced_by_engine() -> bool:
    """Whether the trace is for `run` or `sweep`, and so is inside none of a user's transforms."""
    return _target.get() is not None
