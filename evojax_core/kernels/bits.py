"""Bit strings packed into uint32 words: bit i is bit i % 32 of word i // 32."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Int, PRNGKeyArray, UInt32

from evojax_core.kernels import random
from evojax_core.kernels.typing import ArrayT, Shape
from evojax_core.kernels.xla.primitives import max_over_runs, platform_kernel
from evojax_core.kernels.xla.tiles import in_tiles, tile_shape, tiled

WORD = 32
_SHIFTS = np.arange(WORD, dtype=np.uint32)
_ONES = np.uint32(0xFFFFFFFF)

# See `biased_words`. One random word supplies six 5-bit positions, so hits come in rounds of six.
# At a rate of 1/2, more than 60 hits has probability 1e-11.
_HITS_PER_ROUND = 6
_ROUNDS = 10
_HITS = np.arange(_ROUNDS * _HITS_PER_ROUND + 1, dtype=np.float32)
_LOG_FACTORIALS = np.array([math.lgamma(hits + 1) for hits in _HITS], np.float32)


def word_count(bits: int) -> int:
    return -(-bits // WORD)


def pack(bits: ArrayT) -> ArrayT:
    """Booleans along the last axis as words, in NumPy or JAX. Spare bits are 0."""
    xp = bits.__array_namespace__()
    *batch, size = bits.shape
    padded = xp.pad(bits, [(0, 0)] * len(batch) + [(0, -size % WORD)])
    grouped = padded.reshape(*batch, word_count(size), WORD).astype(np.uint32)
    return (grouped << _SHIFTS).sum(axis=-1, dtype=np.uint32)


def unpack(words: ArrayT, size: int) -> ArrayT:
    """The first `size` bits along the last axis as booleans, in NumPy or JAX."""
    if isinstance(words, np.ndarray):
        octets = np.ascontiguousarray(words, "<u4").view(np.uint8)
        return np.unpackbits(octets, axis=-1, count=size, bitorder="little").view(bool)
    return _to_booleans(words).reshape(*words.shape[:-1], words.shape[-1] * WORD)[..., :size]


def _to_booleans(words: Array) -> Array:
    shape = *words.shape, WORD
    return (words[..., None] >> lax.broadcasted_iota(jnp.uint32, shape, words.ndim)) & 1 != 0


def _to_booleans_flat(words: Array) -> Array:
    """On CPU, one long loop is seven times as fast as a short one for each word."""
    repeated = jnp.repeat(words, WORD, axis=-1)
    positions = lax.broadcasted_iota(jnp.uint32, repeated.shape, words.ndim - 1) % WORD
    return (repeated >> positions) & 1 != 0


def _unpack_on_cpu(words: Array) -> Array:
    return in_tiles(_to_booleans_flat, words).reshape(-1, WORD)


_unpack_kernel = platform_kernel("unpack_bits", _unpack_on_cpu, _to_booleans)


def head_mask(sites: ArrayLike, size: int) -> UInt32[Array, "*batch words"]:
    """For each site k, the string of `size` bits whose first k are set."""
    starts = np.arange(word_count(size), dtype=np.int32) * WORD
    inside = jnp.clip(jnp.asarray(sites, jnp.int32)[..., None] - starts, 0, WORD)
    return ~lax.shift_left(jnp.full(inside.shape, _ONES), inside.astype(jnp.uint32))


def bit_mask(positions: Int[Array, "*batch"], size: int) -> UInt32[Array, "*batch words"]:
    """For each position, the string of `size` bits in which only that bit is set."""
    starts = np.arange(word_count(size), dtype=np.int32) * WORD
    # XLA gives 0 for a shift by 32 or more, which includes a negative shift cast to uint32.
    return np.uint32(1) << (positions[..., None] - starts).astype(jnp.uint32)


def count_ones(words: UInt32[Array, "*batch words"]) -> Int[Array, "*batch"]:
    return lax.population_count(words).astype(jnp.int32).sum(axis=-1, dtype=jnp.int32)


def count_leading_ones(words: UInt32[Array, " words"]) -> Array:
    trailing = lax.population_count(words & ~(words + 1)).astype(jnp.int32)
    ends = WORD * jnp.arange(len(words), dtype=jnp.int32) + trailing
    return jnp.where(trailing < WORD, ends, WORD * len(words)).min()


def coin_flips(key: PRNGKeyArray, shape: Shape, rate: ArrayLike | None = None) -> Array:
    """Booleans that are true with probability `rate`. A fair coin, the default, costs one bit."""
    size = math.prod(shape)
    packed = (word_count(size),)
    words = random.words(key, packed) if rate is None else biased_words(key, packed, rate)
    return _unpack_kernel(words).reshape(-1)[:size].reshape(shape)


def biased_words(key: PRNGKeyArray, shape: Shape, rate: ArrayLike) -> Array:
    """Words whose bits are set independently with probability `rate`.

    Each word gets a Poisson(-32 ln(1 - rate)) number of hits at uniformly random positions, which
    sets each bit independently with exactly that probability. A rate above 1/2 is the complement of
    a lower one. So a low rate costs two random words per 32 bits, and the worst case costs eleven.
    """
    rate = jnp.asarray(rate)
    mean_hits = -WORD * jnp.log1p(-jnp.minimum(rate, 1 - rate).astype(jnp.float32))
    size = math.prod(shape)
    words = _poisson_hits(key, mean_hits, size, tile_shape(size)).reshape(shape)
    return jnp.where(rate > 0.5, ~words, words)


@jax.jit(static_argnums=(2, 3))
def _poisson_hits(key: PRNGKeyArray, mean: Array, size: int, tiles: Shape) -> Array:
    """`size` words, each with the bits set that a Poisson(`mean`) number of random hits reach."""
    uniforms, positions = (tiled(words, tiles) for words in random.words(key, (2, size)))
    thresholds = _thresholds(mean).reshape(_ROUNDS, _HITS_PER_ROUND)

    def add_hits(index: Array | int, positions: Array, result: Array) -> Array:
        for slot in range(_HITS_PER_ROUND):
            position = (positions >> (5 * slot)) & np.uint32(WORD - 1)
            result |= (uniforms < thresholds[index, slot]).astype(jnp.uint32) << position
        return result

    def later_round(index: Array, result: Array) -> Array:
        return add_hits(index, random.words(key, tiles, stream=index), result)

    rounds = max_over_runs((thresholds[:, 0] > 0).sum(dtype=jnp.int32))
    first = add_hits(0, positions, jnp.zeros_like(uniforms))
    return lax.fori_loop(jnp.int32(1), rounds, later_round, first).reshape(-1)[:size]


def _thresholds(mean: Array) -> Array:
    """2^32 P(count ≥ k) for k = 1, 2, ..., summed from whichever end keeps its precision."""
    pmf = jnp.exp(_HITS * jnp.log(jnp.maximum(mean, 1e-30)) - mean - _LOG_FACTORIALS) * 2.0**32
    is_tail = _HITS[:, None] >= _HITS[1:]
    above, below = (jnp.where(side, pmf[:, None], 0).sum(axis=0) for side in (is_tail, ~is_tail))
    smaller = jnp.round(jnp.minimum(above, below)).astype(jnp.uint32)
    return jnp.where(above < below, smaller, ~smaller)
