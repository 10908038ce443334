"""Least-squares fitting of one tree's constants to data.

The offset and the factor of the whole tree are solved in closed form (linear scaling), and the
other weights by Levenberg-Marquardt with those two projected out (variable projection).
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from evojax_core._compat import Kernel
from evojax_core.kernels import random
from evojax_core.kernels.trees import index_at, select, with_row
from evojax_core.kernels.xla.serial import serial_on_cpu
from evojax_core.spaces.base import Genomes
from evojax_core.spaces.programs.interpreter import (
    children_first,
    children_of,
    node_counts,
    node_value,
)
from evojax_core.spaces.programs.language import Language
from evojax_core.spaces.programs.opcodes import CONSTANT
from evojax_core.spaces.programs.regression import RegressionProgram
from evojax_core.spaces.programs.weighted import (
    ARGUMENT,
    EXPONENT,
    FIXED,
    TERM,
    Exponents,
    WeightedTree,
    plain,
    simplified,
)

# The rows of the design matrix: ones, the output, a derivative for each weight, the residuals.
_DESIGN_ROWS = 16
_MAX_WEIGHTS = _DESIGN_ROWS - 3
# The rows of data on which the sizes of terms are compared.
_PROBE_ROWS = 16
_REDRAW_PROBABILITY = 0.1
_FIRST_DAMPING = 1e-3
# A fit ends at a step that lowers the error by less than this fraction, or at the second failure.
_MIN_GAIN = 0.05
_MAX_FAILURES = 2
# A tree is fitted again once its exponents are fixed, and an exact one to remove terms of weight 0.
_MAX_FITS = 3
# The probabilities that a tree's exponents are fitted, and that they are then rounded.
_FIT_EXPONENTS = 0.7
_ROUND_EXPONENTS = 0.75


class _Scaling(NamedTuple):
    """The best fit of `offset + factor * output` to standardised targets.

    Attributes:
        error: Its mean squared error, or infinity if the output is constant or not finite.
        unit: `(rows,)`. The output, standardised.
        residuals: `(rows,)`. The targets minus the fit.
        size: The largest absolute output.
    """

    error: Array
    offset: Array
    factor: Array
    unit: Array
    residuals: Array
    size: Array


class _Descent(NamedTuple):
    """The state of Levenberg-Marquardt.

    Attributes:
        weights, scaling: The best point so far.
        values: `(nodes + 1, rows)`. The outputs of the nodes at the latest point.
        adjoints: In the same shape, the derivatives of the fit by those outputs.
        design: The design matrix, with derivatives by the relative change of each free weight.
        gram: Its products with itself.
        anchor: The weights at which it was computed.
        is_new: Whether the latest point is the best, so that the design matrix is out of date.
        passes: The evaluations of the tree and of its derivatives so far.
    """

    weights: Array
    scaling: _Scaling
    values: Array
    adjoints: Array
    design: Array
    gram: Array
    anchor: Array
    damping: Array
    is_new: Array
    failures: Array
    passes: Array
    is_done: Array


class _Fit(NamedTuple):
    """A tree after some `fits`, which took `passes`. Its error is of standardised targets."""

    tree: WeightedTree
    offset: Array
    error: Array
    passes: Array
    fits: Array


def max_passes(steps: int) -> int:
    """The most evaluations of a tree and of its derivatives that `fit` can take."""
    return 2 * (1 + 2 * steps) + 1


def fit(key: Array, tree: Genomes, space: RegressionProgram, steps: int) -> tuple[Genomes, Array]:
    """The tree with fitted constants, and how many passes over the data that took.

    A tree that is not finite on the data, or whose constants do not fit in, becomes the mean.
    """
    language = space.language.for_fitting
    draws = random.uniform(key, (2, space.nodes + 3)).astype(space.dtype)
    function = _kernel if language.is_built_in else _function
    packed = function(language, steps, space.resolution)(space.columns, space.targets, *tree, draws)
    codes, constants, counts = packed
    fitted = codes.astype(jnp.int32), constants
    return select(codes[0] > 0, fitted, space.baseline), counts[0].astype(jnp.int32)


def _function(language: Language, steps: int, resolution: float) -> Kernel:
    return functools.partial(_fit, language, steps, resolution)


@functools.cache
def _kernel(language: Language, steps: int, resolution: float) -> Kernel:
    def prototype(*inputs: Array) -> Array:
        return jnp.stack([inputs[3]] * 3)

    name = f"fit[{language.signature}, {steps}]"
    return serial_on_cpu(name, _function(language, steps, resolution), prototype, shared=2)


def _fit(
    language: Language,
    steps: int,
    resolution: float,
    columns: Array,
    targets: Array,
    codes: Array,
    constants: Array,
    draws: Array,
) -> Array:
    """Rows of opcodes (0 on failure), constants and the count of passes: a kernel's one output."""
    mean = targets.mean()
    spread = targets.std()
    standardised = (targets - mean) / spread

    frees_exponents = draws[0, -1] < _FIT_EXPONENTS
    rounds_exponents = draws[0, -2] < _ROUND_EXPONENTS

    def fit_once(last: _Fit) -> _Fit:
        is_first = last.fits == 0
        is_exact = last.error < resolution**2
        exponents = Exponents(
            are_free=is_first & frees_exponents,
            are_rounded=jnp.where(is_first, ~frees_exponents, rounds_exponents & ~is_exact),
            default=4 * draws[1, -2] - 2,
        )
        tree = simplified(language, last.tree, exponents)
        tree, children = _balanced(language, columns[:, :_PROBE_ROWS], tree, draws, is_first)
        limit = last.passes + jnp.where(is_exact, 1, 1 + 2 * steps)
        weights, sensitivities, scaling, passes = _descend(
            language, columns, standardised, tree, children, last.passes, limit
        )
        weights = with_row(weights, 0, spread * scaling.factor * weights[0])
        sensitivities = with_row(sensitivities, 0, scaling.size / (spread * tree.weights[0]))
        return _Fit(
            tree._replace(weights=_rounded(weights, sensitivities, resolution)),
            _rounded(mean + spread * scaling.offset, 1 / spread, resolution),
            scaling.error,
            passes,
            last.fits + 1,
        )

    def needs_another(last: _Fit) -> Array:
        is_unfinished = (last.tree.roles == EXPONENT).any() | (last.error < resolution**2)
        return (last.fits == 0) | (
            is_unfinished & jnp.isfinite(last.error) & (last.fits < _MAX_FITS)
        )

    zero = jnp.int32(0)
    start = _Fit(WeightedTree.of(codes, constants), mean, jnp.full_like(mean, jnp.inf), zero, zero)
    tree, offset, error, passes, _ = lax.while_loop(needs_another, fit_once, start)
    codes, constants, fits = plain(language, tree, offset)
    codes = jnp.where(fits & jnp.isfinite(error) & jnp.isfinite(constants).all(), codes, 0)
    passes = jnp.broadcast_to(passes.astype(constants.dtype), constants.shape)
    return jnp.stack([codes.astype(constants.dtype), constants, passes])


def _rounded(weights: Array, sensitivities: Array, resolution: float) -> Array:
    """Each weight as a small multiple of 1/2, if that changes the fit only by rounding."""
    nearest = jnp.round(2 * weights) / 2
    is_harmless = jnp.abs(weights - nearest) * sensitivities < resolution
    nearest = jnp.where(is_harmless & (jnp.abs(nearest) < 1000), nearest, weights)
    return jnp.where(jnp.abs(weights) * sensitivities < resolution, 0, nearest)


def _balanced(
    language: Language, columns: Array, tree: WeightedTree, draws: Array, is_enabled: Array
) -> tuple[WeightedTree, Array]:
    """The tree with starting weights that suit the data's units, and each node's children.

    A term that is far from the size of the other in its sum, or a function's argument that is far
    from 1, gets a random weight that brings it near. So do a few others, to leave local minima.
    A child that a node lacks has the index `nodes`.
    """
    size = len(tree.codes)
    tolerance = 3 * 100 ** draws[1, -1]
    signed = 2 * draws[0] - 1

    def visit(index: Array, carry: Any) -> Any:
        values, weights, ends, table = carry
        code = index_at(tree.codes, index)
        children, ends = children_of(language, code, index, ends)
        inputs = [index_at(values, child) for child in children]
        sizes = [jnp.abs(value).mean() for value in inputs]
        # With a base near 1, a change of the exponent does not change the power's size.
        is_power = (code == language.opcode("**")) & (index_at(tree.roles, children[1]) == EXPONENT)
        base = jnp.where(is_power, sizes[0], 1)
        weight = index_at(weights, index) * base ** inputs[1][0]
        weights = with_row(weights, index, weight)
        for argument, child in enumerate(children):
            is_child = argument < index_at(language.arities, code)
            role = jnp.where(is_child, index_at(tree.roles, child), FIXED)
            ratio = sizes[argument] / jnp.where(role == TERM, sizes[argument == 0], 3)
            is_off = (ratio > tolerance) | (ratio * tolerance < 1)
            is_off |= index_at(draws[1], child) < _REDRAW_PROBABILITY
            factor = index_at(signed, child) / ratio
            changes = is_enabled & is_off & ((role == TERM) | (role == ARGUMENT))
            factor = jnp.where(changes & jnp.isfinite(factor) & (factor != 0), factor, 1)
            factor = factor / base if argument == 0 else factor
            inputs[argument] *= factor
            weights = with_row(weights, child, factor * index_at(weights, child))
            children[argument] = jnp.where(is_child, child, size)
        value = weight * node_value(language, columns, code, one, inputs)
        table = with_row(table, index, jnp.stack(children))
        return with_row(values, index, value), weights, ends, table

    one = jnp.ones((), columns.dtype)
    values = jnp.zeros((size, columns.shape[1]), columns.dtype)
    table = jnp.full((size, language.arities.max()), size, jnp.int32)
    start = values, tree.weights, jnp.zeros_like(tree.codes), table
    _, weights, _, table = children_first(node_counts(tree.codes), visit, start)
    return tree._replace(weights=weights), table


def _descend(
    language: Language,
    columns: Array,
    targets: Array,
    tree: WeightedTree,
    children: Array,
    passes: Array,
    limit: Array,
) -> tuple[Array, Array, _Scaling, Array]:
    """The best weights, the fit's derivative by each, its scaling, and the new count of passes."""
    dtype = columns.dtype
    eps = float(np.finfo(dtype).eps)
    zero = jnp.int32(0)
    count = node_counts(tree.codes)
    free, slots, free_count = _free_weights(tree, count)
    is_free = slots > 0

    def forward(weights: Array, values: Array) -> Array:
        def visit(index: Array, values: Array) -> Array:
            inputs = [index_at(values, child) for child in index_at(children, index)]
            code = index_at(tree.codes, index)
            value = node_value(language, columns, code, jnp.ones((), dtype), inputs)
            return with_row(values, index, index_at(weights, index) * value)

        return children_first(count, visit, values)

    def linearised(state: _Descent) -> _Descent:
        """The state with an up-to-date design matrix. Otherwise its loops run no iteration."""
        pullbacks = [functools.partial(_pullback, branch) for branch in language.branches]

        def propagate(index: Array, adjoints: Array) -> Array:
            below = index_at(children, index)
            adjoint = index_at(state.weights, index) * index_at(adjoints, index)
            inputs = [index_at(state.values, child) for child in below]
            branch = language.branch_of(index_at(tree.codes, index))
            for child, row in zip(
                below, lax.switch(branch, pullbacks, adjoint, *inputs), strict=True
            ):
                adjoints = with_row(adjoints, child, row)
            return adjoints

        def add_derivative(slot: Array, design: Array) -> Array:
            node = index_at(free, slot)
            row = index_at(adjoints, node) * index_at(state.values, node)
            return with_row(design, slot, jnp.where(jnp.isfinite(row), row, 0))

        def add_products(slot: Array, gram: Array) -> Array:
            row = jnp.matmul(design, index_at(design, slot), precision="highest")
            return with_row(gram, slot, row / len(targets))

        # The nodes after the last free weight need no derivative.
        last = jnp.where(state.is_new, index_at(free, free_count + 1), 0)
        used = jnp.where(state.is_new, free_count + 2, 0)
        adjoints = with_row(state.adjoints, 0, jnp.full_like(targets, state.scaling.factor))
        adjoints = lax.fori_loop(zero, last, propagate, adjoints)
        design = with_row(state.design, 1, state.scaling.unit)
        design = with_row(design, _DESIGN_ROWS - 1, state.scaling.residuals)
        design = lax.fori_loop(zero + 2, used, add_derivative, design)
        return state._replace(
            adjoints=adjoints,
            design=design,
            gram=lax.fori_loop(zero, used, add_products, state.gram),
            anchor=jnp.where(state.is_new, state.weights, state.anchor),
            passes=state.passes + state.is_new.astype(jnp.int32),
        )

    def step(state: _Descent) -> _Descent:
        is_first = jnp.isinf(state.scaling.error)
        state = linearised(state)
        change = _solved(state.gram, state.damping, jnp.where(is_first, 0, free_count))
        weights = state.weights * (1 + jnp.where(is_free, change[slots], 0))
        values = forward(weights, state.values)
        scaling = _scaled(values[0], targets)
        is_better = scaling.error < state.scaling.error
        failures = state.failures + (~is_better).astype(jnp.int32)
        stalls = scaling.error > (1 - _MIN_GAIN) * state.scaling.error
        is_done = jnp.where(is_better, stalls, is_first | (failures >= _MAX_FAILURES))
        is_done |= (free_count == 0) | (scaling.error < (10 * eps) ** 2)
        damping = jnp.where(is_better, state.damping / 30, jnp.maximum(30 * state.damping, 1))
        weights, scaling = select(is_better, (weights, scaling), (state.weights, state.scaling))
        return state._replace(
            weights=weights,
            scaling=scaling,
            values=values,
            damping=jnp.where(is_first, state.damping, damping),
            is_new=is_better,
            failures=failures,
            passes=state.passes + 1,
            is_done=is_done | (state.passes + 3 > limit),
        )

    nothing = jnp.zeros((), dtype)
    values = jnp.zeros((len(tree.codes) + 1, len(targets)), dtype)
    start = _Descent(
        weights=tree.weights,
        scaling=_Scaling(nothing + jnp.inf, nothing, nothing, targets, targets, nothing),
        values=values,
        adjoints=values,
        design=jnp.ones((_DESIGN_ROWS, len(targets)), dtype),
        gram=jnp.zeros((_DESIGN_ROWS, _DESIGN_ROWS), dtype),
        anchor=jnp.zeros_like(tree.weights),
        damping=nothing + _FIRST_DAMPING,
        is_new=jnp.array(False),
        failures=zero,
        passes=passes,
        is_done=tree.codes[0] == CONSTANT,
    )
    state = lax.while_loop(lambda state: ~state.is_done, step, start)
    # Without a derivative this is NaN, and then no weight is rounded.
    sensitivities = jnp.sqrt(state.gram[slots, slots]) / jnp.abs(state.anchor)
    return state.weights, jnp.where(is_free, sensitivities, jnp.nan), state.scaling, state.passes


def _free_weights(tree: WeightedTree, count: Array) -> tuple[Array, Array, Array]:
    """The node of each row of the design matrix, each node's row or 0, and how many are fitted."""

    def note(index: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        nodes, slots, used = carry
        is_free = (index_at(tree.roles, index) != FIXED) & (used < _MAX_WEIGHTS)
        slots = with_row(slots, index, jnp.where(is_free, used + 2, 0))
        return with_row(nodes, used + 2, index), slots, used + is_free.astype(jnp.int32)

    start = jnp.zeros(_DESIGN_ROWS, jnp.int32), jnp.zeros_like(tree.codes), jnp.int32(0)
    return lax.fori_loop(jnp.int32(0), count, note, start)


def _pullback(branch: Kernel, adjoint: Array, *inputs: Array) -> tuple[Array, ...]:
    return jax.vjp(branch, *inputs)[1](adjoint)


def _scaled(output: Array, targets: Array) -> _Scaling:
    # Dividing first keeps the squares of very large and very small outputs in range.
    size = jnp.abs(output).max()
    output = output * (1 / size)
    mean = output.mean()
    spread = jnp.sqrt(jnp.square(output - mean).mean())
    unit = (output - mean) * (1 / spread)
    slope = (unit * targets).mean()
    residuals = targets - slope * unit
    # Scaling up a tiny variation on a large offset would mostly scale up rounding errors.
    varies = spread > float(np.finfo(output.dtype).eps) ** 0.5
    error = jnp.where(varies, jnp.square(residuals).mean(), jnp.inf)
    return _Scaling(error, -slope * mean / spread, slope / (spread * size), unit, residuals, size)


def _solved(gram: Array, damping: Array, count: Array) -> Array:
    """The damped step of each weight, by Gauss-Jordan elimination on the normal equations."""
    rows = jnp.arange(_DESIGN_ROWS, dtype=jnp.int32)
    info = np.finfo(gram.dtype)

    def eliminate(pivot: Array, matrix: Array) -> Array:
        row = index_at(matrix, pivot)
        # The floor covers a derivative that depends on the others.
        floor = float(100 * info.eps) * index_at(index_at(gram, pivot), pivot) + float(info.tiny)
        diagonal = jnp.abs(index_at(row, pivot)) * jnp.where(pivot < 2, 1, 1 + damping) + floor
        row = row / diagonal
        others = matrix - index_at(matrix, pivot, axis=1)[:, None] * row
        return jnp.where((rows == pivot)[:, None], row, others)

    return lax.fori_loop(jnp.int32(0), jnp.where(count > 0, count + 2, 0), eliminate, gram)[:, -1]
