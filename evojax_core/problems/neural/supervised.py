"""Fitting a model to examples."""

import functools
import math
from collections.abc import Callable, Iterable, Mapping

import equinox as eqx
import jax
from jaxtyping import Array, PRNGKeyArray, PyTree
from numpy.typing import ArrayLike

from evojax_core._compat import core
from evojax_core.engine.batches import Batches
from evojax_core.engine.problem import Problem
from evojax_core.engine.scores import Score
from evojax_core.engine.validation import is_maximized
from evojax_core.kernels import random
from evojax_core.kernels.trees import take
from evojax_core.problems.neural.data import Examples, HeldOut, default_loss, default_measure
from evojax_core.problems.neural.models import output_shapes
from evojax_core.problems.neural.modes import (
    Apply,
    Forward,
    model_and_forward,
    training_batch_norms,
)
from evojax_core.problems.neural.tracking import TrackedWeights
from evojax_core.settings import Bundle, check_integer
from evojax_core.spaces import Weights
from evojax_core.spaces.parameters import Frozen

Loss = Callable[[Array, Array], Array]

# Running statistics average over about this many of the latest examples. More would lag behind.
_TRACKED_EXAMPLES = 128
_BATCH_SIZE = 128
_HELD_OUT = 0.2


def supervised(
    model: PyTree,
    inputs: ArrayLike | None = None,
    targets: ArrayLike | None = None,
    *,
    batches: Iterable[tuple[ArrayLike, ArrayLike]] | None = None,
    batch_size: int | None = _BATCH_SIZE,
    validation: HeldOut = None,
    held_out: HeldOut = _HELD_OUT,
    loss: Loss | None = None,
    measure: Loss | None = None,
    maximize_validation: bool | None = None,
    apply: Apply | None = None,
    frozen: Frozen = (),
    name: str = "supervised",
) -> Problem:
    """Supervised learning: a model's loss on minibatches of examples.

    Candidates are scored in training mode, with fresh dropout masks in each generation, and the
    result holds its own running batch statistics. `result.best.held_out` is its score in inference
    mode. A model that is passed in inference mode stays in it.

    Args:
        model: An Equinox model of one example, or its pair `(model, state)`; a Flax model of a
            batch; or parameters for `apply`.
        inputs: One row per example.
        targets: Classes as integers from 0, or floats to regress on. The model gives a logit
            for each class; for two classes, one will also do. With a sequence of classes for each
            example, it gives those at each position, and negative targets are ignored as padding.
        batches: In place of `inputs` and `targets`, an iterable of such pairs, as for `Problem`.
            `validation` and `held_out` must then be pairs too, and by default there is neither.
        batch_size: The number of examples that a generation draws and its candidates share. None
            takes them all.
        validation: A fraction of the examples that are not held out, or `(inputs, targets)`. The
            result is the model with the best `measure` on them; see `Problem`.
        held_out: A fraction of the examples, or `(inputs, targets)`, that the search never sees.
        loss: `loss(outputs, targets)` of a batch. By default cross-entropy or mean squared error.
        measure: The same for validation and for `result.best.held_out`. By default `loss` if there
            is one, and otherwise accuracy or mean squared error.
        maximize_validation: Whether a higher `measure` is better, unless its name says so.
        apply: `apply(model, inputs)`, on a batch. For Linen variables, pass `module.apply`.
        frozen: Parameters to leave as they are; see `evo.Weights`.
        name: The problem's name in tables and plots.

    Returns:
        A problem to minimise. A solution is the model, or a Linen module's variables.

    Example:
        x = jnp.linspace(-1, 1, 50)[:, None]
        problem = evo.problems.supervised(jnp.ones(1), x, 3 * x, apply=lambda w, x: w * x)
        evo.run(evo.OpenES(), problem, generations=100).best.held_out
    """
    stream = None
    if batches is not None:
        held_out = None if held_out is _HELD_OUT else held_out
        _check_streamed(inputs, targets, batch_size, held_out, validation)
        stream = Batches(batches, _examples_of)
        examples = stream.first
    elif inputs is None or targets is None:
        raise TypeError("supervised needs inputs and targets, or batches= of such pairs.")
    else:
        examples = Examples.of(inputs, targets, sequences=True)
    has_own_measure = (measure or loss) is not None
    examples, test_set = examples.split(held_out, any_targets=has_own_measure)
    examples, validation_set = examples.split(validation, any_targets=has_own_measure)
    examples = examples.narrowed()
    test_set = test_set and test_set.narrowed()
    validation_set = validation_set and validation_set.narrowed()
    x64 = any(part.x64 for part in (examples, test_set, validation_set) if part is not None)
    sample = examples.inputs[:2]
    with jax.enable_x64(x64 or jax.enable_x64.value):
        model, forward = model_and_forward(model, apply, sample, is_batch=True)
        train = functools.partial(forward.train, key=jax.random.key(0))
        outputs = output_shapes(lambda *args: train(*args)[0], model, sample, source="the data")
        is_random, tracked = _trace_training(forward, model, sample)
    if loss is None:
        check = functools.partial(_check_outputs, outputs, rows=len(sample))
        check(examples)
        if stream is not None:
            # A later batch may hold a class that the first does not.
            stream.check = check
    size = None if batch_size is None else check_integer(batch_size, "batch_size", 1)
    if stream is not None or (size is not None and size >= len(examples.inputs)):
        size = None
    if validation_set is not None and (measure is not None or maximize_validation is not None):
        maximize_validation = is_maximized(measure or default_measure, maximize_validation)
    else:
        maximize_validation = loss is None and examples.has_classes
    if tracked:
        rows = size if stream is None else len(examples.inputs)
        rate = 1.0 if rows is None else min(rows / _TRACKED_EXAMPLES, 1.0)
        space: Weights = TrackedWeights(model, frozen=frozen, tracked=tracked, rate=rate)
    else:
        space = Weights(model, frozen=frozen)
    # Statistics are updated when the best is re-evaluated, which happens only under noise.
    is_noisy = size is not None or is_random or bool(tracked)

    def score(model: PyTree, examples: Examples, key: PRNGKeyArray | None = None) -> Array | Score:
        key = jax.random.key(0) if key is None else key
        if size is not None:
            examples = take(examples, random.indices(key, (size,), len(examples.inputs)))
        outputs, leaves = forward.train(model, examples.inputs, random.split(key, 1, stream=1)[0])
        value = (loss or default_loss)(outputs, examples.targets)
        return Score(value, aux=[leaves[index] for index in tracked]) if tracked else value

    def test_score(model: PyTree, examples: Examples, key: PRNGKeyArray | None = None) -> Array:
        outputs = forward(model, examples.inputs)
        return (measure or loss or default_measure)(outputs, examples.targets)

    return Problem(
        score,
        space,
        args=(examples,) if stream is None else (),
        batches=stream,
        validation=validation_set and jax.tree_util.Partial(test_score, examples=validation_set),
        maximize_validation=maximize_validation,
        noise="shared" if is_noisy else None,
        held_out=test_set and jax.tree_util.Partial(test_score, examples=test_set),
        # A user's own function may capture data that needs 64 bits.
        x64=x64 or (None if loss or measure or apply else False),
        name=name,
    )


def _check_streamed(inputs: object, targets: object, batch_size: object, *sets: HeldOut) -> None:
    if inputs is not None or targets is not None or batch_size not in (None, _BATCH_SIZE):
        raise TypeError("batches= takes the place of inputs, targets and batch_size.")
    if any(part and not isinstance(part, tuple | list) for part in sets):
        raise TypeError(
            "A fraction cannot be split off from batches. Pass validation and held_out as pairs "
            "(inputs, targets)."
        )


def _examples_of(batch: PyTree) -> Examples:
    is_pair = isinstance(batch, tuple | list) and len(batch) == 2
    if not is_pair or not all(map(eqx.is_array, batch)):
        raise ValueError(
            "supervised needs a pair of arrays (inputs, targets), but it has the structure "
            f"{jax.tree.map(lambda leaf: leaf.shape, batch)}."
        )
    return Examples.of(*batch, sequences=True).narrowed()


def _trace_training(forward: Forward, model: PyTree, sample: Array) -> tuple[bool, tuple[int, ...]]:
    """Whether outputs in training mode depend on the key, and which leaves that mode updates."""
    bundle = Bundle.of(model, eqx.is_array)
    tracked: list[int] = []

    def outputs(key: PRNGKeyArray, arrays: list[Array]) -> Array:
        traced = bundle.open(arrays)
        outputs, leaves = forward.train(traced, sample, key)
        pairs = enumerate(zip(leaves, jax.tree.leaves(traced), strict=True))
        tracked.extend(index for index, (new, old) in pairs if new is not old)
        return outputs

    jaxpr = jax.make_jaxpr(outputs)(jax.random.key(0), bundle.arrays).jaxpr
    # Linen's collections are flattened in order of their names, so batch statistics come first.
    statistics = jax.tree.leaves(model.get("batch_stats")) if isinstance(model, Mapping) else []
    is_ignored = statistics and not _depends_on(jaxpr, jaxpr.invars[1 : 1 + len(statistics)])
    if not tracked and (is_ignored or training_batch_norms(model)):
        raise ValueError(
            "The model's BatchNorm layers are in training mode, but their statistics cannot be "
            "tracked through this `apply`. For Equinox pass (model, state) and no apply, and for "
            "Linen pass apply=module.apply. Or put the model in inference mode."
        )
    return _depends_on(jaxpr, jaxpr.invars[:1]), tuple(tracked)


def _depends_on(jaxpr: core.Jaxpr, inputs: list[core.Var]) -> bool:
    dependent = set(map(id, inputs))
    for equation in jaxpr.eqns:
        if not dependent.isdisjoint(map(id, equation.invars)):
            dependent.update(map(id, equation.outvars))
    return not dependent.isdisjoint(map(id, jaxpr.outvars))


def _check_outputs(outputs: PyTree, examples: Examples, rows: int) -> None:
    shape: tuple[int, ...] = getattr(outputs, "shape", ())
    fits = math.prod(shape) == rows * examples.outputs
    positions = examples.targets.shape[1:]
    if examples.has_classes:
        is_log_odds = math.prod(shape) == rows * math.prod(positions) and examples.outputs <= 2
        fits = is_log_odds or (shape[:-1] == (rows, *positions) and shape[-1] >= examples.outputs)
    if not fits and examples.has_classes and positions:
        raise ValueError(
            f"Integer targets of shape {positions} are a sequence of classes, which needs outputs "
            f"of shape {(*positions, examples.outputs)}, but the model gives {shape[1:]}. Change "
            "its last layer, or pass a loss. For a regression, pass floats."
        )
    if not fits:
        reason = "one for each class" if examples.has_classes else "as many as a target has"
        raise ValueError(
            f"The model does not fit the data, which needs {examples.outputs} outputs an example, "
            f"{reason}, but it gives shape {shape[1:]}. Change its last layer, or pass a loss."
        )
