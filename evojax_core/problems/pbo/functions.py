"""The 25 functions of PBO, on n bits that are packed into words. All are maximised.

The definitions are those of Doerr, Ye, Horesh, Wang, Shir and Bäck, "Benchmarking Discrete
Optimization Heuristics with IOHprofiler". Where the code of `ioh` differs, it is followed.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from evojax_core.kernels import bits as packed
from evojax_core.problems.pbo import generator

_TRAP_SIZE = 5
# What functions 4 to 10 add to OneMax, and 11 to 17 to LeadingOnes.
_LAYERS = "Dummy1", "Dummy2", "Neutrality", "Epistasis", "Ruggedness1", "Ruggedness2", "Ruggedness3"


class Function(NamedTuple):
    """One function in one dimension, before an instance transforms it.

    Attributes:
        name: Its name in IOHprofiler.
        group: The functions with which studies pool it.
        of_words: Gives the value of a packed bit string.
        optimum: The highest value, if it is known.
        solution: `(n,)`. Bits with that value, if they are known.
    """

    name: str
    group: str
    of_words: Callable[[Array], Array]
    optimum: float | None = None
    solution: np.ndarray | None = None


def build(number: int, n: int) -> Function:
    """The function of this number, from 1 to 25, on n bits."""
    ones = np.ones(n, bool)
    if number in (1, 2):
        return _counting(is_onemax=number == 1, layer="", n=n)
    if 4 <= number <= 17:
        return _counting(is_onemax=number <= 10, layer=_LAYERS[(number - 4) % 7], n=n)
    side = math.isqrt(n)
    if number in (20, 21, 23) and side * side != n:
        raise ValueError(
            f"pbo's function {number} is on a square grid, so its dimension must be a square such "
            f"as {side**2} or {(side + 1) ** 2}, not {n}."
        )

    def of_bits(function: Callable[..., Array], *args: object) -> Callable[[Array], Array]:
        return lambda words: function(packed.unpack(words, n).astype(jnp.int32), *args)

    def ising(name: str, shape: tuple[int, ...], *steps: tuple[int, ...]) -> Function:
        return Function(
            f"Ising{name}", "Ising", of_bits(_ising, shape, steps), n * len(steps), ones
        )

    builders: dict[int, Callable[[], Function]] = {
        3: lambda: Function("Linear", "other", of_bits(_linear), n * (n + 1) // 2, ones),
        18: lambda: Function("LABS", "other", functools.partial(_merit_factor, n=n)),
        19: lambda: ising("Ring", (n,), (1,)),
        20: lambda: ising("Torus", (side, side), (1, 0), (0, 1)),
        21: lambda: ising("Triangular", (side, side), (1, 0), (0, 1), (1, 1)),
        22: lambda: Function("MIS", "other", of_bits(_independent_set), 2 * math.ceil(n // 2 / 2)),
        # Boards of side 2 and 3 have room for one queen fewer.
        23: lambda: Function("NQueens", "other", of_bits(_queens), side - (side < 4)),
        24: lambda: Function("ConcatenatedTrap", "other", of_bits(_traps), _best_of_traps(n)),
        25: lambda: Function("NKLandscapes", "other", of_bits(_nk, *generator.nk_landscape(n))),
    }
    return builders[number]()


def _counting(is_onemax: bool, layer: str, n: int) -> Function:
    """OneMax or LeadingOnes, with one layer of the W-model or none."""
    base = "OneMax" if is_onemax else "LeadingOnes"
    count = packed.count_ones if is_onemax else packed.count_leading_ones

    def function(
        of_words: Callable[[Array], Array], optimum: int, solution: np.ndarray | None = None
    ) -> Function:
        solution = np.ones(n, bool) if solution is None else solution
        return Function(base + layer, base, of_words, optimum, solution)

    if layer.startswith("Dummy"):
        positions = generator.relevant_bits(n, 0.5 if layer == "Dummy1" else 0.9)
        mask = packed.pack(np.isin(np.arange(n), positions))
        return function(functools.partial(_count_within, is_onemax, mask), len(positions))
    if layer.startswith("Ruggedness"):
        table = _ruggedness(int(layer[-1]), n)
        return function(lambda words: jnp.asarray(table)[count(words)], int(table[n]))
    if layer == "Neutrality":
        return function(lambda words: count(_majorities(words, n)), n // 3)
    if layer == "Epistasis":
        return function(lambda words: count(_epistasis(words, n)), n, np.arange(n) % 4 == 0)
    return function(count, n)


def _count_within(is_onemax: bool, mask: np.ndarray, words: Array) -> Array:
    """OneMax or LeadingOnes of the bits in `mask` alone."""
    if not is_onemax:
        words = packed.head_mask(packed.count_leading_ones(words | ~mask), packed.WORD * len(mask))
    return packed.count_ones(words & mask)


def _ruggedness(kind: int, n: int) -> np.ndarray:
    """The value of each count from 0 to n."""
    counts = np.arange(n, dtype=np.int32)
    if kind == 1:
        return np.append((counts + n % 2) // 2 + 1, np.int32((n + 1) // 2 + 1))
    # Counted from the top, the counts are reversed in blocks of 2 or 5.
    size = 2 if kind == 2 else 5
    ends = n - (n - 1 - counts) // size * size
    starts = ends - size if kind == 2 else np.maximum(ends - size, 0)
    return np.append(np.maximum(starts + ends - 1 - counts, 0), np.int32(n))


def _majorities(words: Array, n: int) -> Array:
    """The majority of each three bits, packed."""
    first, second, third = packed.unpack(words, n - n % 3).reshape(-1, 3).T
    return packed.pack((first & second) | (third & (first | second)))


def _epistasis(words: Array, n: int) -> Array:
    """Each bit becomes the parity of its block of four, without the bit after it in the block."""
    pairs = words ^ (words >> 1)
    parities = ((pairs ^ (pairs >> 2)) & 0x11111111) * 0xF
    return (parities ^ ((words >> 1) & 0x77777777)) & packed.pack(np.ones(n, bool))


def _linear(bits: Array) -> Array:
    return (bits * np.arange(1, len(bits) + 1, dtype=np.int32)).sum()


def _merit_factor(words: Array, n: int) -> Array:
    """n² / 2E, where E sums the squared autocorrelations of the bits as ±1."""
    count = len(words)
    windows = jnp.pad(words, (0, count))[np.arange(count)[:, None, None] + np.arange(count + 1)]
    shifts = np.arange(packed.WORD, dtype=np.uint32)[:, None]
    # XLA gives 0 for a shift by 32.
    shifted = (windows[..., :-1] >> shifts) | (windows[..., 1:] << (packed.WORD - shifts))
    overlaps = n - jnp.arange(1, n, dtype=jnp.int32)
    differing = (shifted.reshape(-1, count)[1:n] ^ words) & packed.head_mask(overlaps, n)
    correlations = (overlaps - 2 * packed.count_ones(differing)).astype(float)
    return n * n / 2 / (correlations**2).sum()


def _ising(bits: Array, shape: tuple[int, ...], steps: tuple[tuple[int, ...], ...]) -> Array:
    """The number of equal pairs that lie one of `steps` apart on a periodic lattice."""
    spins = bits.reshape(shape)
    neighbours = jnp.stack([jnp.roll(spins, step, range(len(shape))) for step in steps])
    return (neighbours == spins).sum()


def _independent_set(bits: Array) -> Array:
    """The graph has two rows of vertices, each joined to both vertices of the adjacent columns."""
    vertices = len(bits) // 2 * 2
    columns = bits[:vertices].reshape(2, -1).sum(axis=0)
    return columns.sum() - vertices * (columns[:-1] * columns[1:]).sum()


def _queens(bits: Array) -> Array:
    side = math.isqrt(len(bits))
    board = bits.reshape(side, side)

    def diagonal_sums(board: Array) -> Array:
        # Read with one column fewer, each padded row moves one place further than the last.
        padded = jnp.pad(board, ((0, 0), (0, side))).reshape(-1)
        return padded[:-side].reshape(side, -1).sum(axis=0)

    lines = [board.sum(axis=0), board.sum(axis=1), diagonal_sums(board), diagonal_sums(board[::-1])]
    return bits.sum() - side * jnp.maximum(jnp.concatenate(lines) - 1, 0).sum()


def _traps(bits: Array) -> Array:
    def trap(ones: Array, size: int) -> Array:
        return jnp.where(ones == size, size, size - 1 - ones)

    blocks, rest = divmod(len(bits), _TRAP_SIZE)
    ones = bits[: len(bits) - rest].reshape(blocks, _TRAP_SIZE).sum(axis=1)
    total = trap(ones, _TRAP_SIZE).sum().astype(float) / _TRAP_SIZE
    # In `ioh`, the last, shorter trap also counts the last fifth of the bits before it.
    return total + trap(bits[4 * blocks :].sum(), rest).astype(float) / rest if rest else total


def _best_of_traps(n: int) -> float:
    """A shorter last trap needs exactly its size in ones, so most blocks in its reach are zeros."""
    blocks, rest = divmod(n, _TRAP_SIZE)
    covered, partly_covered_bits = divmod(blocks, _TRAP_SIZE)
    zero_blocks = covered + (partly_covered_bits > rest)
    return (_TRAP_SIZE * blocks - zero_blocks) / _TRAP_SIZE + 1 if rest else blocks


def _nk(bits: Array, neighbours: np.ndarray, contributions: np.ndarray) -> Array:
    is_chosen = (bits + 2 * bits[neighbours])[:, None] == np.arange(4, dtype=np.int32)
    return -jnp.where(is_chosen, contributions, 0).sum() / len(bits)
