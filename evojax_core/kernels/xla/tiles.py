"""Long vectors reshaped into rows, so that a CPU kernel vectorises however XLA partitions it.

XLA splits a kernel among threads along its first axes. If that is the only axis and does not divide
evenly, the last thread runs scalar code, and takes 20 times as long.
"""

import functools
import math

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from evojax_core._compat import Kernel
from evojax_core.kernels.xla.primitives import platform_kernel, unfused
from evojax_core.kernels.xla.target import current_target

_MIN_SIZE = 512
_TARGET_ROWS = 64
_MIN_WIDTH = 64
_MAX_WIDTH = 1024


def tile_shape(size: int) -> tuple[int, ...]:
    """A shape with room for `size` elements, which stays flat if no kernel will be split."""
    if size < _MIN_SIZE or current_target().platform != "cpu" or not current_target().multithreaded:
        return (size,)
    width = min(max(1 << (size // _TARGET_ROWS // 2).bit_length(), _MIN_WIDTH), _MAX_WIDTH)
    return -(-size // width), width


def tiled(flat: Array, shape: tuple[int, ...]) -> Array:
    """`flat`, padded with zeros and reshaped."""
    return jnp.pad(flat, (0, math.prod(shape) - len(flat))).reshape(shape)


def in_tiles(function: Kernel, *flat: Array) -> Array:
    """`unfused` on vectors, for a function that gives a fixed number of outputs per element."""
    size = len(flat[0])
    shape = tile_shape(len(flat[0]))
    result = unfused(function, *(tiled(array, shape) for array in flat))
    return result.reshape(-1)[: size * (result.shape[-1] // max(shape[-1], 1))]


def elementwise(name: str, function: Kernel, on_cpu: Kernel | None = None) -> Kernel:
    """`function` as one flat kernel on CPU, which vectorises whatever the shape and compiles once.

    Fused into a sum over a short axis, it would run one element at a time. `on_cpu` is another
    form of it, for a vector.
    """
    on_cpu = on_cpu or functools.partial(in_tiles, function)
    kernel = platform_kernel(name, on_cpu, function, lambda first, *_: first)

    @functools.wraps(function)
    def on_any_shape(*arrays: ArrayLike) -> Array:
        inputs = jnp.broadcast_arrays(*arrays)
        return kernel(*(array.reshape(-1) for array in inputs)).reshape(inputs[0].shape)

    return on_any_shape
