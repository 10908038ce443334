"""Choosing a model's inputs."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from numpy.typing import ArrayLike

from evojax_core.engine.problem import Problem
from evojax_core.kernels.linalg import outer_sum
from evojax_core.problems.neural.data import (
    Examples,
    HeldOut,
    default_loss,
    default_measure,
    standardised_splits,
)
from evojax_core.settings import check_integer
from evojax_core.spaces import Bits

# What a ridge regression needs of its data: XᵀX / n, Xᵀ(y - mean y) / n, and mean y.
_Moments = tuple[Array, Array, Array]

_RIDGE = 1e-3
_MAX_COLUMNS = 10_000


def feature_selection(
    inputs: ArrayLike, targets: ArrayLike, *, penalty: float = 0.002, held_out: HeldOut = 0.2
) -> Problem:
    """Feature selection: the columns with which a ridge regression predicts best.

    The value is MSE / var(targets) + penalty × columns, on a validation split of 30 %. Classes are
    regressed on as one-hot vectors.

    Args:
        inputs: One row per example, with up to 10,000 columns.
        targets: Classes as integers from 0, or floats to regress on.
        penalty: The cost of each selected column.
        held_out: A fraction of the examples, or `(inputs, targets)`, that the search never sees.
            `result.best.held_out` is the accuracy or the mean squared error on them.

    Returns:
        A problem to minimise. A solution has one bit per column.

    Example:
        x = jnp.sin(jnp.arange(300.0) ** 2).reshape(100, 3)
        evo.problems.feature_selection(x, x[:, 1]).evaluate([0, 1, 0])  # about the penalty
    """
    training, validation, test_set, scale = standardised_splits(inputs, targets, held_out)
    outputs = max(training.outputs, validation.outputs)
    check_integer(training.inputs.shape[1], "The number of columns", 1, _MAX_COLUMNS)

    def regression_targets(examples: Examples) -> np.ndarray:
        rows = examples.targets.reshape(len(examples.targets), -1)
        return (rows == np.arange(outputs) if examples.has_classes else rows).astype(float)

    x = training.inputs.astype(float)
    y = regression_targets(training)
    moments = x.T @ x / len(x), x.T @ (y - y.mean(axis=0)) / len(x), y.mean(axis=0)
    moments = jax.tree.map(np.float32, moments)
    validation = Examples(validation.inputs, np.float32(regression_targets(validation)))
    variance = float(y.var(axis=0).mean()) or 1.0

    def value(mask: Array, moments: _Moments, validation: Examples, penalty: float) -> Array:
        error = default_loss(_ridge(mask, moments, validation.inputs), validation.targets)
        return error / variance + penalty * mask.sum(dtype=jnp.float32)

    def measure(mask: Array) -> Array:
        return scale * default_measure(_ridge(mask, moments, test_set.inputs), test_set.targets)

    return Problem(
        value,
        Bits(x.shape[1]),
        args=(moments, validation, float(penalty)),
        held_out=test_set and measure,
        x64=False,
        name="feature_selection",
    )


def _ridge(mask: Array, moments: _Moments, inputs: Array) -> Array:
    gram, covariance, mean = moments
    is_used = mask.astype(gram.dtype)
    gram = gram * is_used * is_used[:, None] + _RIDGE * jnp.eye(len(is_used), dtype=gram.dtype)
    weights = jax.scipy.linalg.solve(gram, covariance * is_used[:, None], assume_a="pos")
    return outer_sum(inputs.T, weights) + mean
