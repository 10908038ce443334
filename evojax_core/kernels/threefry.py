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

from evojax_core.kernels.control import unfused

_ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24)
_PARITY = np.uint32(0x1BD11BDA)
_IMPLEMENTATION = "threefry2x32"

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
    return as_key(_draw(key_words(key), jnp.asarray(stream, jnp.uint32), count, _either_word).T)


def draw(key: Array, pairs: int, transform: Transform | None = None, stream: Any = 0) -> Array:
    """An array of shape (2, pairs) made from the first `pairs` blocks of a key's stream.

    `transform(first, second, lower)` turns each block's two words into two outputs, and must
    give the second output where `lower` is true. By default the outputs are the words.
    """
    counter = jnp.asarray(stream, jnp.uint32)
    return _draw(key_words(key), counter, pairs, transform or _either_word)


def _either_word(first: Array, second: Array, lower: Array) -> Array:
    return jnp.where(lower, second, first)


@functools.partial(jax.jit, static_argnums=(2, 3))
def _draw(words: Array, stream: Array, pairs: int, transform: Transform) -> Array:
    def finish(first: Array, second: Array) -> Array:
        return transform(first[None], second[None], np.array([[False], [True]]))

    def on_cpu(words: Array, stream: Array) -> Array:
        # A CPU kernel has one output, so the two words travel as the halves of a complex number.
        def pack(words: Array, stream: Array) -> Array:
            halves = _blocks(words, stream, pairs)
            return lax.complex(*(lax.bitcast_convert_type(half, jnp.float32) for half in halves))

        def unpack(both: Array) -> Array:
            halves = (both.real, both.imag)
            return finish(*(lax.bitcast_convert_type(half, jnp.uint32) for half in halves))

        return unfused(unpack, unfused(pack, words, stream))

    def elsewhere(words: Array, stream: Array) -> Array:
        return finish(*_blocks(words, stream, pairs))

    return lax.platform_dependent(words, stream, cpu=on_cpu, default=elsewhere)


@functools.partial(jax.jit, static_argnums=2)
def _blocks(words: Array, stream: Array, pairs: int) -> tuple[Array, Array]:
    return encrypt(words[0], words[1], stream, lax.iota(jnp.uint32, pairs))
