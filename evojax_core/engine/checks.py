"""Checks, while a generation is traced, that an algorithm suits its problem and the protocol."""

import jax
import jax.numpy as jnp
from jaxtyping import PyTree

from evojax_core.algorithms.base.algorithm import Algorithm, Traits
from evojax_core.algorithms.base.refusals import for_objectives
from evojax_core.algorithms.wrappers.wrapper import name_of
from evojax_core.engine.objective import Objective
from evojax_core.kernels.trees import length
from evojax_core.spaces import Genomes, Space


def check_compatible(algorithm: Algorithm, objective: Objective) -> None:
    count = objective.output_spec.objectives
    if count > 1 and _needs_one_objective(algorithm.traits):
        raise ValueError(
            f"{name_of(algorithm, _needs_one_objective)} needs one number for one solution, but "
            f"the function returned {count}. It is given a single solution, never a population. "
            "Combine several terms with a sum or a mean, or keep them as objectives with "
            f"{for_objectives(count)}. An algorithm of your own that ranks several objectives must "
            "return evo.Traits(multi_objective=True) from its `traits`."
        )
    if objective.host and _calls_objective(algorithm.traits):
        raise TypeError(
            f"{name_of(algorithm, _calls_objective)} calls the function from compiled code, which "
            "a host function cannot be. Do the local search inside the function, or write the "
            "function in JAX."
        )


def _needs_one_objective(traits: Traits) -> bool:
    return traits.learning is not None or not traits.multi_objective


def _calls_objective(traits: Traits) -> bool:
    return traits.learning is not None and traits.learning.learner.evaluates


def checked_pair(algorithm: Algorithm, asked: object) -> tuple[Genomes, PyTree]:
    """The two results of `ask`."""
    if not isinstance(asked, tuple | list) or len(asked) != 2:
        raise TypeError(
            f"`ask` of {name_of(algorithm)} must return two things: the candidates, and whatever "
            "`tell` needs, which may be None."
        )
    return asked[0], asked[1]


def check_same_shapes(algorithm: Algorithm, before: PyTree, after: PyTree) -> None:
    """Refuse a state from `tell` that a compiled loop could not carry."""
    rule = f"`tell` of {name_of(algorithm)} must return a state like that of `init`"
    new_tree: object
    old, old_tree = jax.tree.flatten_with_path(before)
    new, new_tree = jax.tree.flatten(after)
    if new_tree != old_tree:
        raise TypeError(f"{rule}, but its structure was {old_tree} and is now {new_tree}.")
    for (path, leaf), new_leaf in zip(old, new, strict=True):
        if jnp.shape(new_leaf) != jnp.shape(leaf):
            raise TypeError(
                f"{rule}, but state{jax.tree_util.keystr(path)} had shape {jnp.shape(leaf)} and "
                f"now has {jnp.shape(new_leaf)}."
            )


def cast_to_space(space: Space, genomes: Genomes) -> Genomes:
    """`genomes` in the space's dtypes, or an error if their shapes are not the space's."""
    template = jax.eval_shape(lambda: space.blank(length(genomes)))
    shapes = jax.tree.map(jnp.shape, genomes)
    expected = jax.tree.map(lambda leaf: leaf.shape, template)
    if shapes != expected:
        raise ValueError(
            f"The candidates have shape {shapes}, but genomes of {space} have shape {expected}. "
            "Check `ask` and any operator of your own."
        )
    return jax.tree.map(lambda leaf, like: leaf.astype(like.dtype), genomes, template)
