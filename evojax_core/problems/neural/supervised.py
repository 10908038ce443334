"""Fitting a model to examples."""

import functools
import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
from jax import Array

from evojax_core.engine.problem import Problem
from evojax_core.kernels import random
from evojax_core.kernels.control import take
from evojax_core.problems.neural.data import Examples, usual_loss, usual_measure
from evojax_core.problems.neural.models import Apply, output_of, with_apply
from evojax_core.settings import whole_number
from evojax_core.spaces import Weights


def supervised(
    model: Any,
    inputs: Any,
    targets: Any,
    *,
    batch_size: int | None = 128,
    held_out: Any = 0.2,
    loss: Callable[[Array, Array], Array] | None = None,
    measure: Callable[[Array, Array], Array] | None = None,
    apply: Apply | None = None,
    frozen: Any = (),
    name: str = "supervised",
) -> Problem:
    """Minimise a model's loss. A solution is the model, or a Linen module's variables.

    Args:
        model: An Equinox model of one example, a Flax model of a batch, or parameters for `apply`.
        targets: Classes as whole numbers from 0, or floats to regress on. The model gives a logit
            for each class; for two classes, one will also do.
        batch_size: The examples that a generation draws, and shares among its candidates. None
            takes them all.
        held_out: A share of the examples, or `(inputs, targets)`, that the search never sees.
        loss: Of a batch's outputs and targets. By default cross-entropy or mean squared error.
        measure: What `result.best.held_out` gives. By default accuracy or mean squared error, or
            `loss` if you gave one.
        apply: `apply(model, inputs)`, on a batch.
        frozen: Parameters to leave as they are; see `evo.Weights`.
    """
    examples, unseen = Examples.of(inputs, targets).split(held_out)
    if isinstance(model, eqx.Module) and apply is None:
        apply = _on_each
    sample = examples.inputs[:2]
    model, apply = with_apply(model, apply, sample)
    outputs = output_of(apply, model, sample, source="the data")
    if loss is None:
        _check_outputs(outputs, examples, len(sample))
    size = None if batch_size is None else whole_number(batch_size, "batch_size", 1)
    is_sampled = size is not None and size < len(examples.inputs)
    measure = functools.partial(_scored, apply, measure or loss or usual_measure, None)
    return Problem(
        functools.partial(_scored, apply, loss or usual_loss, size if is_sampled else None),
        Weights(model, frozen=frozen),
        args=(examples,),
        noise="shared" if is_sampled else None,
        held_out=unseen and jax.tree_util.Partial(measure, examples=unseen),
        name=name,
    )


def _on_each(model: Any, inputs: Array) -> Array:
    return jax.vmap(model)(inputs)


def _scored(
    apply: Apply, loss: Any, size: int | None, model: Any, examples: Examples, key: Any = None
) -> Array:
    if size is not None:
        examples = take(examples, random.indices(key, (size,), len(examples.inputs)))
    return loss(apply(model, examples.inputs), examples.targets)


def _check_outputs(outputs: Any, examples: Examples, rows: int) -> None:
    shape: Any = getattr(outputs, "shape", ())
    fits = math.prod(shape) == rows * examples.outputs
    if examples.has_classes:
        is_log_odds = math.prod(shape) == rows and examples.outputs <= 2
        fits = is_log_odds or (len(shape) == 2 and shape[1] >= examples.outputs)
    if not fits:
        wanted = "one for each class" if examples.has_classes else "as many as a target has"
        raise ValueError(
            f"The model does not fit the data, which needs {examples.outputs} outputs an example, "
            f"{wanted}, but it gives shape {shape[1:]}. Change its last layer, or pass a loss."
        )
