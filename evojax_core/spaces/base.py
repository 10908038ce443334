"""The base classes of search spaces."""

import abc
import dataclasses
import math
from typing import TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, DTypeLike, PRNGKeyArray, PyTree

from evojax_core._compat import Tracer
from evojax_core.kernels.bits import coin_flips
from evojax_core.kernels.random.threefry import is_key
from evojax_core.settings.fields import MAX_COUNT, Part, check_integer

# How an algorithm holds solutions: a pytree of arrays, with any leading batch axes.
Genomes: TypeAlias = PyTree
ShapeLike: TypeAlias = int | tuple[int, ...] | list[int]


class Space(Part):
    """A set of solutions, and the genomes that represent them inside an algorithm.

    A space of your own needs only `sample`, and `repair` if not every genome is allowed. Genomes
    are pytrees of arrays, and every method must accept any leading batch axes. By default a
    solution is its own genome.

    Example:
        import jax

        class Sphere(evo.Space):
            def sample(self, key, count):
                return self.repair(jax.random.normal(key, (count, 3)))

            def repair(self, genomes):
                return genomes / jnp.linalg.norm(genomes, axis=-1, keepdims=True)
    """

    @abc.abstractmethod
    def sample(self, key: PRNGKeyArray, count: int) -> Genomes:
        """`count` random genomes, to start a search from."""

    def decode(self, genomes: Genomes) -> PyTree:
        """The solutions as a traced function sees them."""
        return genomes

    def encode(self, solutions: PyTree) -> Genomes:
        """The inverse of `decode`."""
        return solutions

    def repair(self, genomes: Genomes) -> Genomes:
        """The nearest genomes inside the space. Every candidate passes through this."""
        return genomes

    def distance(self, first: Genomes, second: Genomes) -> Array:
        """The mean distance between paired rows, for the history. By default, 1 if they differ."""
        unequal = jax.tree.map(lambda a, b: (a != b).reshape(len(a), -1).any(axis=1), first, second)
        return jax.tree.reduce(jnp.logical_or, unequal).mean(dtype=jnp.float32)

    def present(self, genomes: Genomes) -> PyTree:
        """Decode NumPy genomes into the solutions that results and host functions get."""

        def on_host(leaf: object) -> object:
            return np.asarray(leaf) if eqx.is_array(leaf) and not is_key(leaf) else leaf

        return jax.tree.map(on_host, self.decode(genomes))

    def delivered(self, solution: PyTree) -> PyTree:
        """Convert a result's best solution or mean to its final form, such as JAX arrays."""
        return solution

    def read(self, solution: PyTree) -> PyTree:
        """Convert one solution from a user to the form that `decode` gives, ignoring bounds."""
        return solution

    def admit(self, solution: PyTree) -> Genomes:
        """The genome of one solution from a user, or a ValueError if it is outside the space."""
        genome = self.encode(self.read(solution))
        if not eqx.tree_equal(*jax.tree.map(jnp.asarray, (genome, self.repair(genome)))):
            raise ValueError(f"it lies outside {self}")
        return genome

    def context(self, solution: PyTree = None) -> PyTree:
        """The context of a solution, or without one the initial context.

        A context is the part of a solution that is estimated from evaluations and not evolved, such
        as a policy's observation statistics. Each run of a noisy problem keeps one.
        """
        return None

    def gathered(self, context: PyTree, aux: PyTree, valid: Array) -> PyTree:
        """The context, updated with the `aux` outputs of a generation's `valid` evaluations."""
        return context

    def after_confirmation(self, context: PyTree, aux: PyTree) -> PyTree:
        """The context to report a new best solution with, given the `aux` of its re-evaluation."""
        return context

    def in_context(self, solutions: PyTree, context: PyTree) -> PyTree:
        """Decoded solutions with `context` inserted. Its batch axes are their first batch axes."""
        return solutions

    @property
    def size(self) -> int:
        """The number of genes."""
        return sum(leaf.size for leaf in jax.tree.leaves(jax.eval_shape(lambda: self.blank(1))))

    @property
    def x64(self) -> bool:
        """Whether genomes or solutions need JAX's 64-bit types."""
        return False

    def widened(self) -> "Space":
        """This space with 64-bit numbers, except where its dtype was given."""
        return self

    @property
    def largest_integer(self) -> int:
        """A bound on the magnitude of the integers in a solution."""
        return self.size

    @property
    def baseline(self) -> Genomes | None:
        """The genome of the solution that the space was built from. No result is worse."""
        return None

    def check_traceable(self) -> None:
        """Raise an error if a traced function could not be given this space's solutions."""

    def definition(self) -> dict[str, object]:
        """The settings, by name, that a checkpoint compares to tell whether the space changed."""
        fields = dataclasses.fields(self)
        return {f.name: getattr(self, f.name) for f in fields if f.repr and f.name[0] != "_"}

    def blank(self, count: int) -> Genomes:
        """`count` placeholder genomes of the right shapes and dtypes; by default zeros."""
        shapes = jax.eval_shape(lambda: self.sample(jax.random.key(0), count))
        return jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), shapes)


class Sequence(Space):
    """A space whose genome is a vector of genes that can be inherited one by one, through masks.

    A mask has the genome's layout: one boolean per gene, or packed bits for a `BitString`.
    """

    def head_mask(self, sites: Array) -> Array:
        """For each site k, the mask of the first k genes."""
        return jnp.arange(self.size, dtype=jnp.int32) < sites[..., None]

    def gene_mask(self, positions: Array) -> Array:
        """For each position, the mask of that gene alone. It is empty for -1."""
        return jnp.arange(self.size, dtype=jnp.int32) == positions[..., None]

    def random_mask(self, key: PRNGKeyArray, count: int, rate: ArrayLike | None = None) -> Array:
        """`count` masks that select each gene with probability `rate`, by default 1/2."""
        return coin_flips(key, (count, self.size), rate)

    def mix(self, mask: Array, inside: Genomes, outside: Genomes) -> Genomes:
        """Genes from `inside` where the mask is set, and from `outside` elsewhere."""
        return jnp.where(mask, inside, outside)

    def distance(self, first: Genomes, second: Genomes) -> Array:
        return (first != second).mean(dtype=jnp.float32)


def as_shape(shape: object, owner: str) -> tuple[int, ...]:
    """Validate the `shape` argument of the space called `owner`."""
    sizes = shape if isinstance(shape, tuple | list) else (shape,)
    result = tuple(check_integer(size, f"Each size in {owner}'s shape", 1) for size in sizes)
    check_integer(math.prod(result), f"The number of variables of {owner}", 1, MAX_COUNT)
    return result


def as_array(solution: PyTree, shape: tuple[int, ...], dtype: DTypeLike) -> PyTree:
    """One solution as an array, refusing a wrong shape and any rounding to a discrete dtype."""
    is_traced = isinstance(solution, Tracer)
    array = solution if is_traced else np.asarray(solution)
    if array.dtype.kind in "OSU":
        raise ValueError(f"a solution of this space holds numbers, not {solution!r}")
    if array.shape != shape:
        raise ValueError(f"a solution of this space has shape {shape}, not {array.shape}")
    with np.errstate(invalid="ignore", over="ignore"):
        converted = array.astype(dtype)
    if not is_traced and np.dtype(dtype).kind in "biu" and (converted != array).any():
        raise ValueError(f"{array} does not hold values of type {np.dtype(dtype)}")
    return converted


def flatten(solutions: PyTree, shape: tuple[int, ...]) -> PyTree:
    """Solutions of the given shape as rows, keeping their leading axes."""
    leading = solutions.shape[: solutions.ndim - len(shape)]
    return solutions.reshape(*leading, math.prod(shape))
