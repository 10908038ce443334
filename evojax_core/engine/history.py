"""A run's history in a fixed-size buffer, however long the run turns out to be.

Its K slots hold generations at a stride that doubles, as `stride.py` describes.
One more slot holds the latest generation.

The fields of a record are bit-cast to uint32 and concatenated, so one scatter writes them all.
"""

from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import ArrayLike, PyTree

from evojax_core.algorithms.base.population import Population
from evojax_core.engine.fronts import meets_constraints
from evojax_core.engine.objective import Objective
from evojax_core.engine.state import StateFunction, apply_record
from evojax_core.engine.step import RunState, Search
from evojax_core.engine.stride import is_on_stride, stride_after
from evojax_core.kernels.costs import float_type, is_valid
from evojax_core.kernels.trees import take
from evojax_core.spaces import Space

# A user's function of the population's solutions and values.
Metric = Callable[[PyTree, Array], ArrayLike]
# The fields of stored records by name, each of shape (runs, records, ...).
Records = dict[str, np.ndarray]

_DIVERSITY_PAIRS = 16
# The mean distance between two draws of a standard normal: 2 / √π.
_NORMAL_DISTANCE = 1.1283792


class Recorder(NamedTuple):
    """Writes a run's history.

    Attributes:
        slots: K, the odd number of slots in the buffer besides that of the latest generation.
        metrics: The user's metrics, with their names.
        records: The user's functions of the `State`, with their names.
    """

    slots: int
    metrics: tuple[tuple[str, Metric], ...] = ()
    records: tuple[tuple[str, StateFunction], ...] = ()

    def observe(self, search: Search, run: RunState) -> dict[str, Array]:
        """The record of the current generation. Its "best" and "mean" are costs."""
        algorithm = search.scheduled(run.stats)
        space = search.objective.space
        population = run.population(algorithm)
        best = run.stats.best
        objectives = population.objectives
        record = {
            "evaluations high": run.stats.evaluations.high,
            "evaluations low": run.stats.evaluations.low,
            "best": objectives.min(axis=0) if best.is_multi_objective else best.objectives,
            "mean": _mean(objectives),
        }
        if (step_size := algorithm.step_size(space, run.algorithm_state)) is not None:
            record["step_size"] = jnp.asarray(step_size)
        if population.genomes is None:
            record["diversity"] = _NORMAL_DISTANCE * record["step_size"]
        else:
            record["diversity"] = _diversity(space, population)
        if best.details is not None and best.details.violation is not None:
            record["violation"] = jnp.where(is_valid(best.costs), best.details.violation, jnp.nan)
        if (niches := algorithm.niches(run.algorithm_state)) is not None:
            record |= _archive_scores(search.objective, population, niches["baseline"])
        if (validation := search.objective.validation) and run.validated:
            record["validation"] = validation.value(run.validated.latest_cost)
        own = {
            name: apply_metric(name, f, search.objective, population) for name, f in self.metrics
        }
        own |= {name: apply_record(name, f, search, run) for name, f in self.records}
        for name, value in own.items():
            record[name] = value if value.dtype.itemsize >= 4 else value.astype(jnp.float32)
        return record

    def is_due(self, generation: Array) -> Array:
        """Whether `generation` lies on the current stride, and so gets a slot."""
        return is_on_stride(generation, self.slots)

    def write(self, history: Array, search: Search, run: RunState, active: Array) -> Array:
        """Write the current record to the last slot, and to its own if it is due.

        `history` is uint32 of shape `(slots + 1, words)`. It is unchanged unless `active`.
        """
        fields = jax.tree.leaves(self.observe(search, run))
        words = [lax.bitcast_convert_type(field, jnp.uint32).ravel() for field in fields]
        generation = run.stats.generation
        out_of_range = self.slots + 1
        slot = jnp.where(self.is_due(generation), (generation - 1) % self.slots, out_of_range)
        rows = jnp.where(active, jnp.stack([slot, jnp.int32(self.slots)]), out_of_range)
        return history.at[rows].set(jnp.concatenate(words), mode="drop")

    def record_type(self, search: Search, run: RunState) -> np.dtype:
        """The structured dtype through which the words of one slot are read as named fields."""
        record = jax.eval_shape(self.observe, search, run)
        return np.dtype([(name, record[name].dtype, record[name].shape) for name in sorted(record)])


def apply_metric(name: str, metric: Metric, objective: Objective, population: Population) -> Array:
    """Call a user's metric with the population's solutions and values."""
    values = objective.values(population)
    if population.genomes is not None:
        solutions = eqx.filter_vmap(objective.space.decode)(population.genomes)
        return jnp.asarray(metric(solutions, values))
    try:
        return jnp.asarray(metric(None, values))
    except (AttributeError, TypeError, ValueError) as error:
        raise TypeError(
            f"The metric {name!r} failed with `solutions=None`. A population is never built "
            "if it has a `rank`, or over two million genes, so metrics get only its values."
        ) from error


def align_records(records: Records, generations: np.ndarray) -> tuple[np.ndarray, Records]:
    """Put the buffers of several runs in order, on the stride of the longest run.

    Args:
        records: Each field's buffers, of shape `(runs, slots + 1, ...)`.
        generations: `(runs,)`. The length of each run. A shorter run repeats its last record.

    Returns:
        The generation of each record, and the fields with shape `(runs, records, ...)`.
    """
    slots = records["best"].shape[1] - 1
    longest = max(int(generations.max()), 1)
    stride = stride_after(longest, slots)
    axis = np.append(np.arange(1, longest, stride), longest)
    if stride == 1 and (generations == longest).all():
        return axis, {name: values[:, :longest] for name, values in records.items()}
    columns = np.where(axis < generations[:, None], (axis - 1) % slots, slots)
    rows = np.arange(len(generations))[:, None]
    return axis, {name: values[rows, columns] for name, values in records.items()}


def _archive_scores(objective: Objective, elites: Population, baseline: Array) -> dict[str, Array]:
    is_filled = meets_constraints(elites)
    dtype = float_type(elites.costs)
    offset = 0 if objective.offset is None else jnp.asarray(objective.offset, dtype)
    baseline_cost = jnp.asarray(objective.sign, dtype) * (baseline.astype(dtype) - offset)
    gains = jnp.where(is_filled, baseline_cost - elites.objectives.astype(dtype), 0)
    return {"coverage": is_filled.mean(dtype=jnp.float32), "qd_score": gains.sum()}


def _diversity(space: Space, population: Population) -> Array:
    """The mean distance over a sample of pairs whose indices are a third of the population apart.

    Other offsets would be biased: adjacent members of a sorted population are alike, and
    crossover often puts siblings half the population apart.
    """
    size = len(population)
    offset = max(size // 3, min(size - 1, 1))
    step = -(-(size - offset) // _DIVERSITY_PAIRS)
    first = take(population.genomes, slice(0, size - offset, step))
    return space.distance(first, take(population.genomes, slice(offset, size, step)))


def _mean(costs: Array) -> Array:
    """The mean of the valid costs, in one reduction. Scaling by 2^-k keeps the sum finite."""
    valid = is_valid(costs)
    dtype = float_type(costs)
    terms = jnp.where(valid, costs.astype(dtype) * 2.0 ** -len(costs).bit_length(), 0)
    operands = terms, valid.astype(jnp.int32)
    zeros = dtype.type(0), np.int32(0)
    # The lambda's qualified name is in the jaxpr, so renaming `_mean` changes stored code digests.
    total, count = lax.reduce(operands, zeros, lambda a, b: (a[0] + b[0], a[1] + b[1]), (0,))
    return total / count.astype(dtype) * 2.0 ** len(costs).bit_length()
