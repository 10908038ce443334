"""Threefry-2x32 at its full 20 rounds (Salmon, Moraes, Dror and Shaw, 2011).

This is JAX's default generator, word for word. JAX runs it on CPU as a loop that does not
vectorise well, and folds each pair of output words into one. Here it is unrolled and both
words are kept, which is about four times as fast.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from evojax_core.kernels.control import by_rows, unfused

_ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24)
_PARITY = np.uint32(0x1BD11BDA)
_IMPLEMENTATION = "threefry2x32"
# Up to here, encrypting each block twice costs less than compiling a second kernel.
_FEW_BLOCKS = 1024

Transform = Callable[[Array, Array, Array], Array]


def encrypt(key0: Any, key1: Any, word0: Any, word1: Any) -> tuple[Any, Any]:
    """The block cipher itself, on uint32 arrays from either NumPy or JAX."""
    schedule = (key0, key1, key0 ^ key1 ^ _PARITY)
    word0, word1 = word0 + key0, word1 + key1
    for index in range(20):
        turn = _ROTATIONS[index % 8]
        word0 = word0 + word1
        word1 = ((word1 << np.uint32(turn)) | (word1 >> np.uint32(32 - turn))) ^ word0
        if index % 4 == 3:
            injection = index // 4 + 1
            word0 = word0 + schedule[injection % 3]
            word1 = word1 + (schedule[(injection + 1) % 3] + np.uint32(injection))
    return word0, word1


def key_words(key: Array) -> Array:
    """The two words of a Threefry key. Any other kind of JAX key is asked for two."""
    words = jax.random.key_data(key)
    return words if words.shape == (2,) else jax.random.bits(key, (2,), jnp.uint32)


def as_key(words: Array) -> Array:
    return jax.random.wrap_key_data(words, impl=_IMPLEMENTATION)


def split(key: Array, count: int = 2, stream: Any = 0) -> Array:
    """`count` new keys. Stream 0 is `jax.random.split`; each other stream is independent of it."""
    # Small splits share one size, so that they share one compiled kernel.
    return as_key(draw(key, max(count, 4), stream=stream)[:, :count].T)


def draw(key: Array, pairs: int, transform: Transform | None = None, stream: Any = 0) -> Array:
    """An array of shape (2, pairs) made from the first `pairs` blocks of a key's stream.

    `transform(first, second, lower)` turns each block's two words into two float32s, and must
    give the second output where `lower` is true. By default the outputs are the words.
    """
    counter = jnp.asarray(stream).astype(jnp.uint32).reshape(1)
    return _drawing(pairs, transform or _either_word)(key_words(key)[None], counter)[0]


def _either_word(first: Array, second: Array, lower: Array) -> Array:
    return jnp.where(lower, second, first)


@functools.cache
def _drawing(pairs: int, transform: Transform) -> Callable[[Array, Array], Array]:
    """`draw` for rows of keys and streams. `vmap` adds rows, so the kernels keep their form."""

    def blocks(keys: Array, streams: Array, shape: tuple[int, ...]) -> tuple[Array, Array]:
        def spread(column: Array) -> Array:
            return lax.broadcast_in_dim(column, shape, (0,))

        places = lax.broadcasted_iota(jnp.uint32, shape, len(shape) - 1)
        return encrypt(spread(keys[:, 0]), spread(keys[:, 1]), spread(streams), places)

    def finish(first: Array, second: Array) -> Array:
        return transform(first, second, lax.broadcasted_iota(jnp.int32, first.shape, 1) == 1)

    def in_one_kernel(keys: Array, streams: Array) -> Array:
        return finish(*blocks(keys, streams, (len(keys), 2, pairs)))

    # A CPU kernel has one output, so a block's two words travel as the halves of a complex number.
    def pack(keys: Array, streams: Array) -> Array:
        halves = blocks(keys, streams, (len(keys), pairs))
        return lax.complex(*(lax.bitcast_convert_type(half, jnp.float32) for half in halves))

    def unpack(both: Array) -> Array:
        both = lax.broadcast_in_dim(both, (len(both), 2, pairs), (0, 2))
        return finish(*(lax.bitcast_convert_type(h, jnp.uint32) for h in (both.real, both.imag)))

    def on_cpu(keys: Array, streams: Array) -> Array:
        if len(keys) * pairs <= _FEW_BLOCKS:
            return unfused(in_one_kernel, keys, streams)
        return unfused(unpack, unfused(pack, keys, streams))

    def elsewhere(keys: Array, streams: Array) -> Array:
        return finish(*(jnp.stack([h, h], axis=1) for h in blocks(keys, streams, (len(keys), pairs))))

    def outline(keys: Array, streams: Array) -> Array:
        words = lax.broadcast_in_dim(keys[:, 0] ^ streams, (len(keys), 2, pairs), (0,))
        return words if transform is _either_word else words.astype(jnp.float32)

    return by_rows(on_cpu, elsewhere, outline)
