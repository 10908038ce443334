"""What problems on models share, and a small network as the default policy."""

import itertools
from collections.abc import Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from evojax_core.problems.neural.modes import Apply
from evojax_core.settings import Number


class Network(eqx.Module):
    """A multilayer perceptron with tanh activations. It takes one input, or a batch of them.

    `Weights` derives its default step sizes from the initial values. The weights start large enough
    to reach tanh's nonlinear range, which swinging up a pendulum needs, and the biases small enough
    not to mask a weak input.

    Attributes:
        weights: For each layer, shape (inputs, outputs).
        biases: For each layer, shape (outputs,).
    """

    weights: list[Number]
    biases: list[Number]

    def __init__(self, sizes: Sequence[int]) -> None:
        generator = np.random.default_rng(0)
        shapes = list(itertools.pairwise(sizes))
        self.weights = [np.float32(generator.normal(0, 2 * n**-0.5, (n, m))) for n, m in shapes]
        self.biases = [np.float32(generator.normal(0, 0.4, m)) for _, m in shapes[:-1]]
        self.biases.append(np.zeros(sizes[-1], np.float32))

    def __call__(self, x: Array) -> Array:
        for layer, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            x = (jnp.tanh(x) if layer else x) @ weight + bias
        return x


def broadcast_context(context: PyTree, target: PyTree, leading_axes: int) -> PyTree:
    """A run's `context` arrays, broadcast to the shapes of the `target` arrays that they replace.

    Both start with the same `leading_axes` axes, such as one of runs. The target's further axes,
    such as one of candidates, are inserted after those.
    """

    def repeated(new: Array, old: Array) -> Array | np.ndarray:
        xp = np if isinstance(new, np.ndarray | np.generic) else jnp
        new_axes = tuple(range(leading_axes, leading_axes + old.ndim - new.ndim))
        return xp.broadcast_to(xp.expand_dims(new, new_axes), old.shape)

    return jax.tree.map(repeated, context, target)


def output_shapes(apply: Apply, tree: PyTree, *inputs: PyTree, source: str) -> PyTree:
    """The shapes of a model's outputs. Raises ValueError if it cannot take the inputs."""
    try:
        return eqx.filter_eval_shape(apply, tree, *inputs)
    except Exception as error:
        shape = jax.tree.map(jnp.shape, inputs[0])
        raise ValueError(
            f"The model does not fit {source}, which gives it inputs of shape {shape}: "
            f"{str(error).splitlines()[0]} Give its first layer that size."
        ) from error
