"""The space of expression trees, and the tree operations that its operators share.

A genome is a pair (opcodes, constants) of arrays of shape (..., nodes), in prefix order, so a
subtree is a contiguous range.
"""

import functools
from collections.abc import Sequence
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, DTypeLike, PRNGKeyArray, PyTree

from evojax_core._compat import Tracer
from evojax_core.kernels import random
from evojax_core.kernels.linalg import running_sums
from evojax_core.kernels.trees import take, take_along
from evojax_core.kernels.xla.primitives import platform_kernel, unfused
from evojax_core.settings import check_integer
from evojax_core.spaces.base import Genomes, Space
from evojax_core.spaces.programs.formula import Formula
from evojax_core.spaces.programs.interpreter import node_counts
from evojax_core.spaces.programs.language import DEFAULT_PRIMITIVES, Language
from evojax_core.spaces.programs.opcodes import CONSTANT, FIRST_VARIABLE, PADDING

_MAX_NODES = 1024
# The start and the end of one subtree in each tree.
Range = Sequence[Array]


class Program(Space):
    """Expression trees for genetic programming.

    A solution is a `Formula`, which can be called on rows of inputs and prints as an expression.

    Args:
        inputs: Their number, or their names. One is called x, and more x0, x1 and so on.
        primitives: Any of + - * / sin cos exp log sqrt tanh abs square **, by default the first
            eight; and elementwise JAX functions of your own. A dict gives them names.
        constants: The range that new constants are drawn from, or None for no constants.
        nodes: The maximum size of a tree. A child that would be larger is a copy of its parent.
        depths: The minimum and maximum depth of the initial trees, which are ramped half-and-half.
        dtype: float32 or float64. By default it is chosen as for `Real`.

    Example:
        space = evo.Program(["mass", "speed"], ["+", "*", jnp.maximum], nodes=31)

    References:
        Koza, "Genetic Programming", 1992.
    """

    constants: Any
    language: Language = eqx.field(static=True)
    nodes: int = eqx.field(static=True)
    depths: tuple[int, ...] = eqx.field(static=True)
    dtype: np.dtype = eqx.field(static=True)
    _has_default_dtype: bool = eqx.field(static=True)

    # The probability that a random subtree's root is an inner node, as in Koza's GP.
    inner_probability: ClassVar[float] = 0.9

    def __init__(
        self,
        inputs: int | Sequence[str] = 1,
        primitives: Any = DEFAULT_PRIMITIVES,
        *,
        constants: tuple[float, float] | None = (-1, 1),
        nodes: int = 48,
        depths: tuple[int, int] = (2, 4),
        dtype: DTypeLike | None = None,
    ) -> None:
        if isinstance(inputs, str | Sequence):
            names = (inputs,) if isinstance(inputs, str) else tuple(inputs)
        else:
            count = check_integer(inputs, "Program's inputs", 1)
            names = ("x",) if count == 1 else tuple(f"x{index}" for index in range(count))
        self.language = Language.of(names, primitives)
        self.nodes = check_integer(nodes, "Program's nodes", 1, _MAX_NODES)
        self.depths = tuple(check_integer(depth, "Each of Program's depths", 0) for depth in depths)
        self.dtype = np.dtype(jax.dtypes.canonicalize_dtype(float) if dtype is None else dtype)
        self._has_default_dtype = dtype is None
        if self.dtype not in (np.float32, np.float64):
            raise ValueError(f"Program's dtype must be float32 or float64, not {dtype}.")
        self.constants = None if constants is None else np.asarray(constants, self.dtype)
        for name, pair in (("depths", self.depths), ("constants", self.constants)):
            if pair is None or (np.shape(pair) == (2,) and -np.inf < pair[0] <= pair[1] < np.inf):
                continue
            raise ValueError(f"Program's {name} must be the least and the greatest, not {pair}.")

    @property
    def size(self) -> int:
        return self.nodes

    @property
    def x64(self) -> bool:
        return self.dtype.itemsize == 8

    def widened(self) -> "Program":
        if not self._has_default_dtype:
            return self
        constants = None if self.constants is None else self.constants.astype(np.float64)
        return self.replace(dtype=np.dtype(np.float64), constants=constants)

    def definition(self) -> dict[str, object]:
        return {
            "inputs": self.language.variables,
            "primitives": [f"{p.name} of {p.arity}" for p in self.language.primitives],
            "constants": self.constants,
            "nodes": self.nodes,
            "depths": self.depths,
            "dtype": self.dtype.name,
        }

    def blank(self, count: int) -> Genomes:
        codes = jnp.zeros((count, self.nodes), jnp.int32).at[:, 0].set(FIRST_VARIABLE)
        return codes, jnp.zeros(codes.shape, self.dtype)

    def sample(self, key: PRNGKeyArray, count: int) -> Genomes:
        return self.grown(key, count, *self.depths)

    def decode(self, genomes: Genomes) -> Formula:
        return Formula(genomes[0], genomes[1], self.language)

    def encode(self, solutions: Formula) -> Genomes:
        return solutions.codes, solutions.constants

    def read(self, solution: PyTree) -> Formula:
        if isinstance(solution, Formula) and solution.codes.ndim == 1:
            if isinstance(solution.codes, Tracer):
                return solution
            solution = str(solution)
        if not isinstance(solution, str):
            raise ValueError("a solution of this space is a program, or a formula as text")
        nodes = self.language.parse(solution)
        if len(nodes) > self.nodes:
            raise ValueError(f"{solution!r} has {len(nodes)} nodes, more than {self.nodes}")
        codes, constants = np.pad(nodes, ((0, self.nodes - len(nodes)), (0, 0))).T
        return Formula(codes.astype(np.int32), constants.astype(self.dtype), self.language)

    def distance(self, first: Genomes, second: Genomes) -> Array:
        return (first[0] != second[0]).mean(dtype=jnp.float32)

    def random_leaves(self, words: Array) -> Genomes:
        """A random variable or constant for each pair of words along the first axis."""
        kinds = len(self.language.variables) + (self.constants is not None)
        codes = self.language.first_primitive - 1 - random.scale_word(words[0], kinds)
        if self.constants is None:
            return codes, jnp.zeros(codes.shape, self.dtype)
        low, high = self.constants
        fraction = random.unit(words[1]).astype(self.dtype)
        return codes, jnp.where(codes == CONSTANT, low + (high - low) * fraction, 0)

    def random_primitives(self, words: Array) -> Array:
        """A random primitive's opcode for each word."""
        language = self.language
        return language.first_primitive + random.scale_word(words, len(language.primitives))

    def variation_points(self, codes: Array) -> Array:
        """Which nodes crossover and mutation may pick."""
        return codes != PADDING

    def grown(self, key: PRNGKeyArray, count: int, min_depth: int, max_depth: int) -> Genomes:
        """Random trees by ramped half-and-half: half by the full method and half by grow."""
        language = self.language
        max_arity = int(self.language.arities.max())
        length = min(sum(max_arity**depth for depth in range(max_depth + 1)), self.nodes)
        words = random.words(key, (4, length, count))
        functions = len(language.primitives)
        depth_word, method_word = random.words(key, (2, count), stream=1)
        limits = min_depth + random.scale_word(depth_word, max_depth - min_depth + 1)
        terminals = len(language.variables) + (self.constants is not None)
        leaf_probability = jnp.where(method_word % 2 == 0, terminals / (terminals + functions), 0)
        inner = self.random_primitives(words[2])
        stops = random.unit(words[3]) < jnp.minimum(leaf_probability, 0.5).astype(jnp.float32)
        levels = np.arange(max_depth + 2, dtype=np.int32)[:, None]

        def add_node(open_slots: Array, node: PyTree) -> PyTree:
            """`open_slots` counts the missing children at each depth. The deepest is next."""
            position, arity, stop = node
            depth = jnp.where(open_slots > 0, levels, -1).max(axis=0)
            fits = position + open_slots.sum(axis=0, dtype=jnp.int32) + arity <= length
            is_inner = (depth >= 0) & (depth < limits) & fits & (~stop | (position == 0))
            open_slots += jnp.where(is_inner & (levels == depth + 1), arity, 0)
            return open_slots - (levels == depth).astype(jnp.int32), (is_inner, depth >= 0)

        start = jnp.broadcast_to((levels == 0).astype(np.int32), (len(levels), count))
        nodes = jnp.arange(length, dtype=jnp.int32), take(language.arities, inner), stops
        is_inner, present = lax.scan(add_node, start, nodes)[1]
        codes, constants = self.random_leaves(words)
        tree = jnp.where(is_inner, inner, codes), jnp.where(is_inner, 0, constants)
        padding = (0, 0), (0, self.nodes - length)
        return tuple(jnp.pad(jnp.where(present, part, 0).T, padding) for part in tree)

    def subtrees(self, key: PRNGKeyArray, codes: Array) -> tuple[Array, Array]:
        """The start and the end (exclusive) of a random subtree of each tree."""
        arities = take(self.language.arities, codes)
        kind_word, index_word = random.words(key, (2, *codes.shape[:-1], 1))
        points = self.variation_points(codes)
        has_inner = (points & (arities > 0)).any(axis=-1, keepdims=True)
        is_inner = (random.unit(kind_word) < self.inner_probability) & has_inner
        start = random_index(index_word, points & ((arities > 0) == is_inner))
        positions = jnp.arange(self.nodes, dtype=jnp.int32)
        # A subtree ends at the first node where the running sum of arity - 1 turns negative.
        balance = running_sums(jnp.where(positions >= start[..., None], arities - 1, 0))
        return start, jnp.where(balance < 0, positions, self.nodes).min(axis=-1) + 1

    def splice(self, trees: Genomes, cut: Range, donors: Genomes, insert: Range) -> Genomes:
        """Each tree with its range `cut` replaced by the donor's range `insert`, if that fits."""
        start, end, donor_start, donor_end = *cut, *insert
        after = start + donor_end - donor_start
        fits = node_counts(trees[0]) + after - end <= self.nodes
        # An empty insertion in place of an empty range leaves the tree as it is.
        bounds = jnp.where(fits[..., None], jnp.stack([start, end, donor_start, after], -1), 0)

        def combine(tree: Array, donor: Array) -> Array:
            rows = (x.reshape(-1, x.shape[-1]) for x in (tree, donor, bounds))
            return _splice(*rows).reshape(tree.shape)

        return jax.tree.map(combine, trees, donors)

    def __repr__(self) -> str:
        primitives = " ".join(primitive.name for primitive in self.language.primitives)
        return f"Program({list(self.language.variables)}, {primitives!r}, nodes={self.nodes})"


def random_index(word: Array, eligible: Array) -> Array:
    """The index of a uniformly chosen eligible entry in each row."""
    counts = running_sums(eligible.astype(jnp.int32))
    return (counts <= random.scale_word(word, counts[..., -1:])).sum(axis=-1, dtype=jnp.int32)


def _spliced(trees: Array, donors: Array, bounds: Array) -> Array:
    start, end, donor_start, after = jnp.split(bounds, 4, axis=1)
    size = trees.shape[1]
    positions = jnp.arange(size, dtype=jnp.int32)
    sources = jnp.where(positions < start, positions, positions + end - after)
    old = take_along(trees, jnp.clip(sources, 0, size - 1))
    new = take_along(donors, jnp.clip(positions - start + donor_start, 0, size - 1))
    is_inserted = (start <= positions) & (positions < after)
    return jnp.where(is_inserted, new, jnp.where(sources < size, old, 0))


# With `materialize` on the inputs instead, XLA's CPU backend may overwrite a tree as it reads it.
_splice = platform_kernel(
    "splice",
    functools.partial(unfused, _spliced),
    lambda *inputs: _spliced(*lax.optimization_barrier(inputs)),
    _spliced,
)
