"""Bit strings, plain or encoding numbers. Genomes are packed into 32-bit words."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, PRNGKeyArray, PyTree

from evojax_core.kernels import bits as packed
from evojax_core.kernels import random
from evojax_core.settings.fields import MAX_COUNT, check_integer
from evojax_core.spaces.base import Genomes, Sequence, as_array
from evojax_core.spaces.numeric import Integer, Real

_MAX_BITS = 31


class BitString(Sequence):
    """A space of `n` bits. Genomes are uint32 words, whose spare bits are 0 once repaired."""

    n: int = eqx.field(static=True)

    @property
    def size(self) -> int:
        return self.n

    def blank(self, count: int) -> Genomes:
        return jnp.zeros((count, packed.word_count(self.n)), np.uint32)

    def sample(self, key: PRNGKeyArray, count: int) -> Genomes:
        return self.repair(self.random_mask(key, count))

    def repair(self, genomes: Genomes) -> Genomes:
        return genomes & packed.pack(np.ones(self.n, bool))

    def distance(self, first: Genomes, second: Genomes) -> Array:
        return packed.count_ones(first ^ second).mean(dtype=jnp.float32) / self.n

    def head_mask(self, sites: Array) -> Array:
        return packed.head_mask(sites, self.n)

    def gene_mask(self, positions: Array) -> Array:
        return packed.bit_mask(positions, self.n)

    def random_mask(self, key: PRNGKeyArray, count: int, rate: ArrayLike | None = None) -> Array:
        shape = (count, packed.word_count(self.n))
        return random.words(key, shape) if rate is None else packed.biased_words(key, shape, rate)

    def mix(self, mask: Array, inside: Genomes, outside: Genomes) -> Genomes:
        return (inside & mask) | (outside & ~mask)


class Bits(BitString):
    """Bit strings. A solution is an array of booleans.

    Args:
        n: The number of bits.

    Example:
        onemax = evo.Problem(jnp.sum, evo.Bits(64), maximize=True)
    """

    def __init__(self, n: int) -> None:
        self.n = check_integer(n, "The number of bits", 1, MAX_COUNT)

    def decode(self, genomes: Genomes) -> PyTree:
        return packed.unpack(genomes, self.n)

    def encode(self, solutions: PyTree) -> Genomes:
        return packed.pack(solutions.astype(bool))

    def read(self, solution: PyTree) -> PyTree:
        return as_array(solution, (self.n,), bool)

    def __repr__(self) -> str:
        return f"Bits({self.n})"


class BinaryCoded(BitString):
    """A bounded `Real` or an `Integer` space, searched as a bit string.

    Each variable's bits, most significant first, encode an integer k, which stands for low + (high
    - low) k / (2^bits - 1), rounded for an `Integer`.

    Args:
        space: The space of the solutions.
        bits: The number of bits per variable, at most 31.
        gray: Whether to encode k in reflected Gray code, where adjacent values differ in one bit.

    Example:
        coded = evo.BinaryCoded(evo.Real(-1, 1, shape=3), bits=10, gray=True)
    """

    space: Real | Integer
    bits: int = eqx.field(static=True)
    gray: bool = eqx.field(static=True)

    def __init__(self, space: Real | Integer, bits: int, gray: bool = False) -> None:
        if not isinstance(space, Real | Integer):
            raise TypeError(f"BinaryCoded codes a Real or an Integer space, not {space!r}.")
        if isinstance(space, Integer) and space.log:
            raise ValueError(
                f"BinaryCoded spaces integers evenly, so it cannot code {space}. Code a "
                "Real(..., log=True), and round it in the function."
            )
        largest = np.finfo(space.step_dtype).max
        if (space.low == -largest).any() or (space.high == largest).any():
            raise ValueError(f"BinaryCoded needs both bounds of every variable of {space}.")
        self.bits = check_integer(bits, "BinaryCoded's bits", 1)
        if self.bits > _MAX_BITS:
            raise ValueError(
                f"BinaryCoded takes at most {_MAX_BITS} bits per variable, not {bits}."
            )
        self.space = space
        self.gray = bool(gray)
        self.n = space.size * self.bits

    @property
    def x64(self) -> bool:
        return self.space.x64

    @property
    def largest_integer(self) -> int:
        return self.space.largest_integer

    def widened(self) -> "BinaryCoded":
        return self.replace(space=self.space.widened())

    def decode(self, genomes: Genomes) -> PyTree:
        return self.from_bits(packed.unpack(genomes, self.n))

    def encode(self, solutions: PyTree) -> Genomes:
        return packed.pack(self.to_bits(solutions))

    def from_bits(self, bits: PyTree) -> PyTree:
        """The solutions that strings of booleans encode."""
        xp = bits.__array_namespace__()
        space = self.space
        digits = bits.reshape(*bits.shape[:-1], space.size, self.bits).astype(np.uint32)
        level = (digits << self._shifts).sum(axis=-1, dtype=np.uint32)
        if self.gray:
            for shift in (1, 2, 4, 8, 16):
                level = level ^ (level >> np.uint32(shift))
        if isinstance(space, Integer):
            values = space.low + self._scale_exactly(level)
        else:
            t = level.astype(space.step_dtype) / self._max_level
            values = xp.clip(space.low * (1 - t) + space.high * t, space.low, space.high)
        return space.decode(values)

    def to_bits(self, solutions: PyTree) -> PyTree:
        """The strings of booleans whose values are nearest to the solutions."""
        xp = solutions.__array_namespace__()
        space = self.space
        width = space.offset(space.low, space.high)
        offset = space.offset(space.low, space.encode(solutions))
        fraction = xp.clip(offset / xp.where(width > 0, width, 1), 0, 1)
        level = xp.minimum(xp.round(fraction * self._max_level).astype(np.uint32), self._max_level)
        if self.gray:
            level = level ^ (level >> np.uint32(1))
        digits = ((level[..., None] >> self._shifts) & np.uint32(1)).astype(bool)
        return digits.reshape(*level.shape[:-1], self.n)

    def read(self, solution: PyTree) -> PyTree:
        return self.space.read(solution)

    def admit(self, solution: PyTree) -> Genomes:
        space = self.space
        wanted = space.decode(space.admit(solution))
        genome = self.encode(wanted)
        nearest = self.decode(genome)
        rounding = 0 if isinstance(space, Integer) else 16 * np.finfo(space.step_dtype).eps
        tolerance = rounding * np.maximum(np.abs(space.low), np.abs(space.high))
        if (np.abs(space.encode(nearest) - space.encode(wanted)) > tolerance).any():
            raise ValueError(f"{self.bits} bits cannot encode {wanted}; the nearest is {nearest}")
        return genome

    @property
    def _max_level(self) -> int:
        return 2**self.bits - 1

    @property
    def _shifts(self) -> np.ndarray:
        return np.arange(self.bits - 1, -1, -1, dtype=np.uint32)

    def _scale_exactly(self, level: Array) -> Array:
        """round(level × width / max_level) by long multiplication, as floats skip integers."""
        xp = level.__array_namespace__()
        width = self.space.high - self.space.low
        top = np.uint32(self._max_level)
        steps = width // self._max_level
        excess = (width % self._max_level).astype(np.uint32)
        quotient = remainder = xp.zeros_like(level)
        for shift in self._shifts:
            quotient = quotient * np.uint32(2)
            for addend in (remainder, excess * ((level >> shift) & np.uint32(1))):
                total = remainder + addend
                quotient = quotient + (total >= top).astype(np.uint32)
                remainder = xp.where(total >= top, total - top, total)
        rounded = quotient + (remainder > top // 2).astype(np.uint32)
        return steps * level.astype(steps.dtype) + rounded.astype(steps.dtype)

    def __repr__(self) -> str:
        return f"BinaryCoded({self.space}, bits={self.bits}, gray={self.gray})"
