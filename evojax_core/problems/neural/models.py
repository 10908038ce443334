"""Calling a model from any library, and a small network for those who bring none."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from evojax_core.spaces.parameters import is_linen_module

Apply = Callable[..., Any]


class Network(eqx.Module):
    """Dense layers with tanh between them. It takes one input, or a batch of them.

    Its first values set the default steps. These are far enough from linear to swing up a pendulum,
    and their biases small enough not to drown a faint input.
    """

    weights: list[Any]
    biases: list[Any]

    def __init__(self, sizes: Sequence[int]) -> None:
        generator, pairs = np.random.default_rng(0), list(itertools.pairwise(sizes))
        self.weights = [np.float32(generator.normal(0, 2 * n**-0.5, (n, m))) for n, m in pairs]
        self.biases = [np.float32(generator.normal(0, 0.4, m)) for _, m in pairs[:-1]]
        self.biases.append(np.zeros(sizes[-1], np.float32))

    def __call__(self, x: Array) -> Array:
        for layer, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            x = (jnp.tanh(x) if layer else x) @ weight + bias
        return x


def with_apply(model: Any, apply: Apply | None, *example: Any) -> tuple[Any, Apply]:
    """The tree of a model's arrays, and the function of that tree and the inputs.

    A Linen module is given its variables here, from the `example` inputs and the key of seed 0.
    """
    if is_linen_module(model):
        return model.init(jax.random.key(0), *example), apply or model.apply
    if apply is None and not callable(model):
        raise TypeError(
            f"A {type(model).__name__} cannot be called. Pass an Equinox or Flax model, or with "
            "these parameters pass apply=, a function of them and the input."
        )
    return model, apply or called


def called(model: Any, *inputs: Any) -> Any:
    return model(*inputs)


def output_of(apply: Apply, tree: Any, *inputs: Any, source: str) -> Any:
    """The shapes that a model gives, or an error if it cannot take the inputs."""
    try:
        return eqx.filter_eval_shape(apply, tree, *inputs)
    except Exception as error:
        shape = jax.tree.map(jnp.shape, inputs[0])
        raise ValueError(
            f"The model does not fit {source}, which gives it inputs of shape {shape}: "
            f"{str(error).splitlines()[0]} Give its first layer that size."
        ) from error
