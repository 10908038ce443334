"""Choosing a network's layers and their widths."""

import functools
import itertools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, PyTree
from numpy.typing import ArrayLike

from evojax_core.engine.problem import Problem
from evojax_core.engine.scores import Score
from evojax_core.kernels import random
from evojax_core.kernels.trees import take
from evojax_core.operators.optimizers import build_optimizer
from evojax_core.problems.neural.data import (
    Examples,
    HeldOut,
    default_loss,
    default_measure,
    standardised_splits,
)
from evojax_core.settings import check_integer
from evojax_core.settings.fields import MAX_COUNT
from evojax_core.spaces import Categorical, Integer, Mixed

_Design = dict[str, Array]

_MAX_LAYERS = 100


def architecture_search(
    inputs: ArrayLike,
    targets: ArrayLike,
    *,
    layers: int = 3,
    widths: Sequence[int] = (4, 8, 16, 32, 64),
    steps: int = 200,
    batch_size: int = 64,
    learning_rate: float = 0.01,
    penalty: float = 1e-5,
    held_out: HeldOut = 0.2,
) -> Problem:
    """Architecture search: the number and the widths of a ReLU network's hidden layers.

    Every design is trained by Adam from the same initial weights and on the same batches. Its value
    is loss + penalty × parameters, on a validation split of 30 %. The loss is the cross-entropy, or
    MSE / var(targets).

    Args:
        inputs: One row per example.
        targets: Classes as integers from 0, or floats to regress on.
        layers: The largest number of hidden layers.
        widths: The widths that a layer may have.
        steps: The number of Adam steps in one evaluation.
        batch_size: The number of examples in each step.
        learning_rate: Adam's learning rate.
        penalty: The cost of each parameter.
        held_out: A fraction of the examples, or `(inputs, targets)`, that the search never sees.
            `result.best.held_out` is the accuracy or the mean squared error on them.

    Returns:
        A problem to minimise. A solution is `{"layers": n, "widths": [...]}`, of which the first
        n widths count. `aux["parameters"]` is its number of parameters.

    Example:
        x = jnp.sin(jnp.arange(300.0) ** 2).reshape(100, 3)
        problem = evo.problems.architecture_search(x, x[:, 0] > 0, layers=2)
        problem.evaluate({"layers": 1, "widths": [8, 4]})
    """
    layers = check_integer(layers, "layers", 1, _MAX_LAYERS)
    widths = [check_integer(width, "Each of widths", 1) for width in widths]
    check_integer(len(widths), "The number of widths", 1)
    training, validation, test_set, scale = standardised_splits(inputs, targets, held_out)
    sizes = [training.inputs.shape[1], *[max(widths)] * layers]
    sizes.append(max(training.outputs, validation.outputs))
    parameters = sum(fan_in * fan_out for fan_in, fan_out in itertools.pairwise(sizes))
    check_integer(parameters, "The number of weights of the largest design", 1, MAX_COUNT)
    steps = check_integer(steps, "steps", 1)
    batch_size = check_integer(batch_size, "batch_size", 1)
    check_integer(steps * batch_size, "steps times batch_size", 1, MAX_COUNT)
    trained = functools.partial(_trained, sizes, steps, batch_size, float(learning_rate))

    def value(design: _Design, training: Examples, validation: Examples, penalty: float) -> Score:
        loss = default_loss(trained(design, training)(validation.inputs), validation.targets)
        is_active = jnp.arange(layers) < design["layers"]
        fan_ins = jnp.append(sizes[0], design["widths"])
        count = jnp.where(is_active, (fan_ins[:-1] + 1) * fan_ins[1:], 0).sum()
        count += (fan_ins[design["layers"]] + 1) * sizes[-1]
        return Score(loss + penalty * count.astype(loss.dtype), aux={"parameters": count})

    def measure(design: _Design) -> Array:
        return scale * default_measure(trained(design, training)(test_set.inputs), test_set.targets)

    return Problem(
        value,
        Mixed(layers=Integer(1, layers), widths=Categorical(widths, shape=layers)),
        args=(training, validation, float(penalty)),
        held_out=test_set and measure,
        x64=False,
        name="architecture_search",
    )


def _trained(
    sizes: list[int], steps: int, batch_size: int, rate: float, design: _Design, examples: Examples
) -> Callable[[Array], Array]:
    """Train a design, and return its forward pass. Masking the largest gives all one shape."""
    widths = design["widths"]
    masks = [jnp.arange(sizes[1]) < width for width in widths]
    fan_ins = jnp.float32([sizes[0], *widths[:-1], widths[design["layers"] - 1]])
    keys = random.split(jax.random.key(0), len(sizes))
    start = [
        (random.normal(keys[i], shape) * jnp.sqrt(2 / fan_ins[i]), jnp.zeros(shape[1], jnp.float32))
        for i, shape in enumerate(itertools.pairwise(sizes))
    ]

    def predict(parameters: PyTree, x: Array) -> Array:
        for layer, (weight, bias) in enumerate(parameters[:-1]):
            active = jnp.where(masks[layer], jax.nn.relu(x @ weight + bias), 0)
            x = jnp.where(layer < design["layers"], active, x) if layer else active
        return x @ parameters[-1][0] + parameters[-1][1]

    optimizer = build_optimizer(None, rate, "adam")[0]

    def train(carry: PyTree, rows: Array) -> tuple[PyTree, None]:
        parameters, optimizer_state = carry
        batch = take(examples, rows)
        grads = jax.grad(lambda p: default_loss(predict(p, batch.inputs), batch.targets))(
            parameters
        )
        updates, optimizer_state = optimizer.update(grads, optimizer_state)
        return (jax.tree.map(jnp.add, parameters, updates), optimizer_state), None

    batches = random.indices(keys[-1], (steps, batch_size), len(examples.inputs))
    (parameters, _), _ = lax.scan(train, (start, optimizer.init(start)), batches)
    return functools.partial(predict, parameters)
