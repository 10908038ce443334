"""Examples with their targets: checked, split and scored."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array
from numpy.typing import ArrayLike

from evojax_core.kernels.precision import needs_64_bits
from evojax_core.kernels.trees import take
from evojax_core.settings import Number
from evojax_core.settings.arrays import checked_numbers

# A fraction of the examples, or further (inputs, targets).
HeldOut = float | tuple[ArrayLike, ArrayLike] | None

# Up to this many classes, the cross-entropy is unrolled over them.
_MAX_UNROLLED_CLASSES = 16
_MAX_CLASSES = 10_000
_VALIDATION_FRACTION = 0.3


class Examples(NamedTuple):
    """A data set, as NumPy or JAX arrays.

    Attributes:
        inputs: Shape (examples, ...).
        targets: Floats of shape (examples, ...); or integer classes from 0, of shape (examples,);
            or sequences of classes, (examples, positions, ...), in which a negative one is padding.
    """

    inputs: Number
    targets: Number

    @staticmethod
    def of(inputs: ArrayLike, targets: ArrayLike, *, sequences: bool = False) -> "Examples":
        inputs, targets = checked_numbers(inputs, targets)
        if targets.dtype.kind == "f":
            return Examples(inputs, targets)
        if sequences and targets.size != len(targets):
            if (targets < 0).all():
                raise ValueError("All targets are negative, which marks them as padding.")
            return Examples(inputs, targets.astype(np.int64))
        if targets.size != len(targets) or (targets < 0).any():
            raise ValueError(
                "Integer targets are classes, one per example and counted from 0. For a "
                "regression, pass floats."
            )
        return Examples(inputs, targets.astype(np.int64).reshape(-1))

    def narrowed(self) -> "Examples":
        """In 32 bits, except for inputs or targets that would lose digits."""
        inputs = self.inputs
        # JAX would multiply large integers, such as Unix times, by a model's weights in float32.
        if inputs.dtype.kind in "iu" and needs_64_bits(np.array([inputs.min(), inputs.max()], int)):
            inputs = inputs.astype(np.float64)
        return Examples(_narrowed(inputs), _narrowed(self.targets))

    @property
    def x64(self) -> bool:
        return any(array.dtype.itemsize == 8 for array in self)

    @property
    def has_classes(self) -> bool:
        return self.targets.dtype.kind == "i"

    @property
    def outputs(self) -> int:
        """How many numbers a model must give for each example, or each position of one."""
        return int(self.targets.max()) + 1 if self.has_classes else self.targets[0].size

    def split(
        self, held_out: HeldOut, *, any_targets: bool = False
    ) -> tuple["Examples", "Examples | None"]:
        """The examples to use, and those to hold out: a fraction of these, or a pair of arrays.

        Unless `any_targets`, the pair's must be of the same kind, which sets the default measure.
        """
        if isinstance(held_out, tuple | list):
            other = Examples.of(*held_out, sequences=self.targets.ndim > 1)
            if other.inputs.shape[1:] != self.inputs.shape[1:]:
                raise ValueError(
                    f"An input has shape {self.inputs.shape[1:]}, but a held-out one has "
                    f"{other.inputs.shape[1:]}."
                )
            if other.has_classes != self.has_classes and not any_targets:
                kind = "integer classes" if self.has_classes else "floats"
                raise ValueError(
                    f"The targets are {kind}, but those for validation or held_out are not. Give "
                    "classes as integers in both, or values to regress on as floats in both."
                )
            return self, other
        if not held_out:
            return self, None
        order = np.random.default_rng(0).permutation(len(self.inputs))
        count = round(held_out * len(order))
        if not 0 < count < len(order):
            raise ValueError(
                f"Holding out {held_out} of {len(order)} examples leaves one side empty."
            )
        return self.at(order[count:]), self.at(order[:count])

    def at(self, rows: np.ndarray) -> "Examples":
        return Examples(self.inputs[rows], self.targets[rows])


def standardised_splits(
    inputs: ArrayLike, targets: ArrayLike, held_out: HeldOut
) -> tuple[Examples, Examples, Any, float]:
    """The training, validation and held-out examples in float32, and a scale.

    All are standardised by the training examples. The held-out ones may be None. The scale takes a
    mean squared error back to the targets' own units, and is 1 for classes.
    """
    examples, test_set = Examples.of(inputs, targets).split(held_out)
    if examples.has_classes and examples.outputs > _MAX_CLASSES:
        raise ValueError(
            f"Integer targets are classes, at most {_MAX_CLASSES:,}, but these reach "
            f"{examples.outputs - 1:,}. For a regression, pass floats."
        )
    training, validation = examples.split(_VALIDATION_FRACTION)
    assert validation is not None
    mean = training.inputs.mean(axis=0, dtype=float)
    deviation = training.inputs.std(axis=0, dtype=float)
    # A constant column's deviation is only the rounding error of its mean.
    deviation = np.where(training.inputs.min(axis=0) < training.inputs.max(axis=0), deviation, 1)
    centre = training.targets.mean(axis=0, dtype=float)
    variance = float(training.targets.var(axis=0, dtype=float).mean())
    scale = variance if variance and not examples.has_classes else 1.0

    def standardise(part: Examples) -> Examples:
        inputs = np.float32((part.inputs - mean) / deviation).reshape(len(part.inputs), -1)
        if examples.has_classes:
            return Examples(inputs, part.targets.astype(np.int32))
        return Examples(inputs, np.float32((part.targets - centre) / scale**0.5))

    test = None if test_set is None else standardise(test_set)
    return standardise(training), standardise(validation), test, scale


def _narrowed(array: np.ndarray) -> np.ndarray:
    if needs_64_bits(array):
        return array
    if array.dtype.kind == "f":
        return array.astype(np.float32, copy=False)
    return array.astype(np.int32) if array.dtype.itemsize == 8 else array


def default_loss(outputs: Array, targets: Array) -> Array:
    """Cross-entropy of logits for classes, and else the mean squared error."""
    if targets.dtype.kind == "f":
        return ((outputs.reshape(targets.shape).astype(targets.dtype) - targets) ** 2).mean()
    return _mean_without_padding(
        _cross_entropy(_logits(outputs, targets), targets.reshape(-1)), targets
    )


def _cross_entropy(outputs: Array, targets: Array) -> Array:
    if outputs.shape[-1] > _MAX_UNROLLED_CLASSES:
        rows = jnp.arange(len(targets))
        return -take(jax.nn.log_softmax(outputs), (rows, jnp.maximum(targets, 0)))
    # XLA's CPU reductions over a short axis cost more than the model, so this one is unrolled.
    logits = list(outputs.T)
    max_logit = lax.stop_gradient(functools.reduce(jnp.maximum, logits))
    target_logit = sum(jnp.where(targets == label, logit, 0) for label, logit in enumerate(logits))
    log_sum = jnp.log(sum(jnp.exp(logit - max_logit) for logit in logits))
    return log_sum + max_logit - target_logit


def default_measure(outputs: Array, targets: Array) -> Array:
    """Accuracy for classes, and else the mean squared error."""
    if targets.dtype.kind == "f":
        return default_loss(outputs, targets)
    is_right = _logits(outputs, targets).argmax(axis=-1) == targets.reshape(-1)
    return _mean_without_padding(is_right.astype(jnp.float32), targets)


def _mean_without_padding(values: Array, targets: Array) -> Array:
    if targets.ndim == 1:
        return values.mean()
    is_target = targets.reshape(-1) >= 0
    return jnp.where(is_target, values, 0).sum() / jnp.maximum(is_target.sum(dtype=values.dtype), 1)


def _logits(outputs: Array, targets: Array) -> Array:
    """Shape (targets, classes), in at least 32 bits. A single output is the log-odds of class 1."""
    logits = outputs.reshape(targets.size, -1)
    logits = logits.astype(jnp.float32) if logits.dtype.itemsize < 4 else logits
    return jnp.pad(logits, ((0, 0), (1, 0))) if logits.shape[1] == 1 else logits
