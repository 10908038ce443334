"""Random draws. Each takes an ordinary JAX key, and uses as few random 32-bit words as it can.

Where a function takes a `stream`, each value of it gives independent numbers from the same key.
"""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, DTypeLike, PRNGKeyArray

from evojax_core.kernels.elementary import logarithm, sin_half_pi, square_root
from evojax_core.kernels.random.threefry import WORDS, Transform, draw
from evojax_core.kernels.sorting import ranks
from evojax_core.kernels.typing import Shape


def words(key: PRNGKeyArray, shape: Shape, stream: ArrayLike = 0) -> Array:
    """Uniform uint32 words."""
    return _fill(key, shape, WORDS, stream)


def unit(word: Array) -> Array:
    """A word's top 24 bits as a float32 in [0, 1)."""
    return (word >> 8).astype(jnp.int32).astype(jnp.float32) * 2.0**-24


def uniform(key: PRNGKeyArray, shape: Shape, dtype: DTypeLike = jnp.float32) -> Array:
    """Uniform on [0, 1), with as many random bits as `dtype` has digits."""
    if np.dtype(dtype) != np.float64:
        return unit(words(key, shape))
    high, low = words(key, (2, *shape))
    return high.astype(dtype) * 2.0**-32 + (low >> 11).astype(dtype) * 2.0**-53


def coarse_uniform_pair(key: PRNGKeyArray, shape: Shape, dtype: DTypeLike) -> tuple[Array, Array]:
    """Two arrays uniform on (0, 1) in steps of 2^-16, for the price of one."""
    word = words(key, shape)
    first, second = (half.astype(jnp.int32).astype(dtype) for half in (word >> 16, word & 0xFFFF))
    return (first + 0.5) * 2.0**-16, (second + 0.5) * 2.0**-16


def bernoulli(key: PRNGKeyArray, shape: Shape, probability: ArrayLike) -> Array:
    """Booleans that are true with `probability`, which may differ from one to the next."""
    probability = jnp.asarray(probability)
    threshold = jnp.minimum(probability.astype(jnp.float32) * 2.0**32, 2.0**32 - 256)
    return (words(key, shape) < threshold.astype(jnp.uint32)) | (probability >= 1)


def normal(
    key: PRNGKeyArray, shape: Shape, dtype: DTypeLike = jnp.float32, stream: ArrayLike = 0
) -> Array:
    """Standard normal, to float32 resolution, with tails out to 6.66."""
    return _fill(key, shape, Transform("normal", _box_muller), stream).astype(dtype)


def cauchy(key: PRNGKeyArray, shape: Shape, dtype: DTypeLike = jnp.float32) -> Array:
    """Standard Cauchy, to float32 resolution, with tails out to 1e9."""
    return _fill(key, shape, Transform("cauchy", _tangent)).astype(dtype)


def scale_word(word: Array, count: ArrayLike) -> Array:
    """A word as an index below `count`, which is uniform to within count / 2^32."""
    return _multiply_high(word, jnp.asarray(count).astype(jnp.uint32)).astype(jnp.int32)


def indices(key: PRNGKeyArray, shape: Shape, count: ArrayLike) -> Array:
    """Indices below `count`, with replacement."""
    return scale_word(words(key, shape), count)


def categorical(key: PRNGKeyArray, count: int, weights: Array) -> Array:
    """`count` rows of indices, with column i drawn in proportion to row i of `weights`."""
    cdf = weights.cumsum(axis=1)[None]
    draws = uniform(key, (count, len(weights)))
    return ((draws * cdf[..., -1])[..., None] >= cdf[..., :-1]).sum(axis=-1, dtype=jnp.int32)


def distinct(
    key: PRNGKeyArray, shape: Shape, count: ArrayLike | list[Any], avoid: Array | None = None
) -> list[Array]:
    """`shape[0]` arrays of indices below `count` that differ from each other, and from `avoid`.

    `count` may be a non-decreasing list, one for each array. Each index is drawn from one value
    fewer than the one before, and then shifted past the earlier ones.
    """
    counts = count if isinstance(count, list) else [count] * shape[0]
    draws = [] if avoid is None else [avoid]
    for word, limit in zip(words(key, shape), counts, strict=True):
        draws.append(scale_word(word, jnp.maximum(limit - len(draws), 1)))
    for earlier in reversed(range(len(draws))):
        for later in range(earlier + 1, len(draws)):
            draws[later] += (draws[later] >= draws[earlier]).astype(jnp.int32)
    pairs = zip(draws[-shape[0] :], counts, strict=True)
    return [jnp.minimum(index, limit - 1) for index, limit in pairs]


def integers(key: PRNGKeyArray, shape: Shape, count: Array) -> Array:
    """Integers below `count`, in its dtype. Twice its width is drawn, to make bias negligible."""
    if count.dtype.itemsize == 8:
        upper, lower = words(key, (2, 2, *shape)).astype(jnp.uint64)
        high, low = (upper << 32) | lower
    else:
        high, low = words(key, (2, *shape))
    span = count.astype(high.dtype)
    middle = high * span
    carry = middle + _multiply_high(low, span) < middle
    return (_multiply_high(high, span) + carry.astype(high.dtype)).astype(count.dtype)


def permutations(key: PRNGKeyArray, shape: Shape) -> Array:
    """Independent orderings of 0, 1, ... along the last axis."""
    return ranks(sort_keys(key, shape))


def sort_keys(key: PRNGKeyArray, shape: Shape) -> Array:
    """Random non-negative int32s, whose ranks are a random permutation."""
    return (words(key, shape) >> 1).astype(jnp.int32)


def _fill(key: PRNGKeyArray, shape: Shape, transform: Transform, stream: ArrayLike = 0) -> Array:
    size = math.prod(shape)
    return draw(key, (size + 1) // 2, transform, stream).reshape(-1)[:size].reshape(shape)


def _multiply_high(first: Array, second: Array) -> Array:
    """The upper half of an unsigned product, without a wider type."""
    half = first.dtype.itemsize * 4
    mask = first.dtype.type((1 << half) - 1)
    (a_high, a_low), (b_high, b_low) = ((x >> half, x & mask) for x in (first, second))
    middle = a_high * b_low + ((a_low * b_low) >> half)
    other = a_low * b_high + (middle & mask)
    return a_high * b_high + (middle >> half) + (other >> half)


def _open_unit(word: Array) -> Array:
    """A word's top 31 bits as a float32 in (0, 1]. Values near 0, which give tails, are finest."""
    return ((word >> 1).astype(jnp.int32).astype(jnp.float32) + 0.5) * 2.0**-31


def _with_random_sign(value: Array, word: Array) -> Array:
    """`value`, negated where the word's lowest bit is set."""
    bits = lax.bitcast_convert_type(value, jnp.uint32) ^ (word << 31)
    return lax.bitcast_convert_type(bits, jnp.float32)


def _box_muller(first: Array, second: Array, is_second: Array) -> Array:
    """The angle covers one quadrant, and two spare bits of `second` give the signs."""
    radius = square_root(-2 * logarithm(_open_unit(first)))
    angle = unit(second)
    coordinate = radius * sin_half_pi(jnp.where(is_second, 1 - angle, angle))
    return _with_random_sign(coordinate, jnp.where(is_second, second >> 1, second))


def _tangent(first: Array, second: Array, is_second: Array) -> Array:
    word = jnp.where(is_second, second, first)
    angle = _open_unit(word)
    return _with_random_sign(sin_half_pi(1 - angle) / sin_half_pi(angle), word)
