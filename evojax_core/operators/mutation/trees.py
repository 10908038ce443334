"""Mutations of expression trees."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from evojax_core.kernels import random
from evojax_core.kernels.linalg import running_sums
from evojax_core.kernels.trees import select, take
from evojax_core.operators.mutation.base import Mutation
from evojax_core.settings import Number, count, number
from evojax_core.spaces import Genomes, Program
from evojax_core.spaces.programs.interpreter import node_counts
from evojax_core.spaces.programs.opcodes import CONSTANT
from evojax_core.spaces.programs.space import random_index


class Subtree(Mutation[Program]):
    """Subtree mutation: a random subtree is replaced by a new random tree.

    Args:
        depth: The maximum depth of the new tree.
        child_rate: The probability that a child is mutated at all; by default all are.

    Example:
        evo.GA(mutation=evo.mutation.Subtree(depth=3, child_rate=0.2))
    """

    depth: int = count(2, least=0, most=100)

    def vary(self, key: PRNGKeyArray, genomes: Genomes, space: Program) -> Genomes:
        cut_key, grow_key = random.split(key)
        new = space.grown(grow_key, len(genomes[0]), 0, self.depth)
        everything = jnp.zeros(len(new[0]), jnp.int32), node_counts(new[0])
        return space.splice(genomes, space.subtrees(cut_key, genomes[0]), new, everything)


class Wrap(Mutation[Program]):
    """Wrap mutation: a random subtree becomes one argument of a new random primitive.

    The primitive's other arguments are new random trees. Of a power, the subtree is the base.

    Args:
        depth: The maximum depth of those trees.
        child_rate: The probability that a child is mutated at all; by default all are.

    Example:
        evo.GA(mutation=evo.mutation.Wrap(child_rate=0.5))
    """

    depth: int = count(1, least=0, most=100)

    def vary(self, key: PRNGKeyArray, genomes: Genomes, space: Program) -> Genomes:
        cut_key, grow_key, place_key = random.split(key, 3)
        new = space.grown(grow_key, len(genomes[0]), 1, self.depth + 1)
        arities = take(space.language.arities, new[0])
        argument = random.scale_word(random.words(place_key, (len(arities),)), arities[:, 0])
        argument = jnp.where(new[0][:, 0] == space.language.opcode("**"), 0, argument)
        # The root's k-th child ends where the running sum of arity - 1 below it first reaches -k.
        positions = jnp.arange(space.nodes, dtype=jnp.int32)
        balance = running_sums(jnp.where(positions > 0, arities - 1, 0))
        place = [
            jnp.where(balance <= -k[:, None], positions, space.nodes - 1).min(axis=1) + 1
            for k in (argument, argument + 1)
        ]
        cut = space.subtrees(cut_key, genomes[0])
        wrapped = space.splice(new, place, genomes, cut)
        everything = jnp.zeros_like(cut[0]), node_counts(wrapped[0])
        size = node_counts(genomes[0]) + node_counts(new[0]) - (place[1] - place[0])
        fits = jnp.logical_and(arities[:, 0] > 0, size <= space.nodes)
        return select(fits, space.splice(genomes, cut, wrapped, everything), genomes)


class Hoist(Mutation[Program]):
    """Hoist mutation: a random subtree is replaced by one of its own, so a tree cannot grow.

    Args:
        child_rate: The probability that a child is mutated at all; by default all are.

    Example:
        evo.GA(mutation=evo.mutation.Hoist(child_rate=0.05))
    """

    def vary(self, key: PRNGKeyArray, genomes: Genomes, space: Program) -> Genomes:
        outer_key, inner_key = random.split(key)
        start, end = space.subtrees(outer_key, genomes[0])
        positions = jnp.arange(space.nodes, dtype=jnp.int32)
        inside = (start[:, None] <= positions) & (positions < end[:, None])
        inner = space.subtrees(inner_key, jnp.where(inside, genomes[0], 0))
        return space.splice(genomes, (start, end), genomes, inner)


class Node(Mutation[Program]):
    """Point mutation: one random node is replaced by a random node of the same arity.

    Args:
        child_rate: The probability that a child is mutated at all; by default all are.

    Example:
        evo.GA(mutation=evo.mutation.Node())
    """

    def vary(self, key: PRNGKeyArray, genomes: Genomes, space: Program) -> Genomes:
        codes, constants = genomes
        arities = space.language.arities
        words = random.words(key, (3, len(codes), 1))
        position = random_index(words[2], space.variation_points(codes))[:, None]
        arity = take(arities, jnp.take_along_axis(codes, position, axis=1))
        leaf, constant = space.random_leaves(words)
        new = jnp.where(arity > 0, random_index(words[0], arity == arities)[:, None], leaf)
        is_target = np.arange(space.nodes, dtype=np.int32) == position
        is_leaf = is_target & (arity == 0)
        return jnp.where(is_target, new, codes), jnp.where(is_leaf, constant, constants)


class Constants(Mutation[Program]):
    """Adds Gaussian noise to one random constant c of a tree.

    The standard deviation is max(|c|, 0.1) times a factor that is log-uniform between sigma / 1000
    and sigma.

    Args:
        sigma: The largest relative standard deviation.
        child_rate: The probability that a child is mutated at all; by default all are.

    Example:
        evo.GA(mutation=evo.mutation.Constants(sigma=0.5))
    """

    sigma: Number = number(1.0, 0)

    def vary(self, key: PRNGKeyArray, genomes: Genomes, space: Program) -> Genomes:
        codes, constants = genomes
        position_word, scale_word = random.words(key, (2, len(codes), 1))
        steps = random.normal(key, (len(codes), 1), stream=1) * 1e-3 ** random.unit(scale_word)
        steps = (jnp.float32(self.sigma) * steps).astype(constants.dtype)
        position = random_index(position_word, codes == CONSTANT)
        is_target = np.arange(space.nodes, dtype=np.int32) == position[:, None]
        # The floor of 0.1 lets a constant cross 0.
        moved = constants + steps * jnp.maximum(jnp.abs(constants), 0.1)
        return codes, jnp.where(is_target & jnp.isfinite(moved), moved, constants)
