"""A run's history in bounded memory, however long the run turns out to be.

With K slots, the first K generations are all recorded, then every second, every fourth, and so
on. Generation g goes to slot (g - 1) mod K. K is odd, so the multiples of any power of two fall
into different slots, and a new record only ever replaces one that the wider stride has dropped.
One more slot holds the latest generation.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from evojax_core.engine.generation import Run, Search
from evojax_core.kernels.control import take
from evojax_core.kernels.costs import float_type, is_valid

Metric = Callable[[Any, Array], Any]

_DIVERSITY_PAIRS = 32


class Recorder(NamedTuple):
    """What is recorded, and in how many slots."""

    slots: int
    metrics: tuple[tuple[str, Metric], ...] = ()

    def observe(self, search: Search, run: Run) -> dict[str, Array]:
        """One record. `best` and `mean` are costs."""
        algorithm, space, books = search.now(run.books), search.objective.space, run.books
        population = run.population(algorithm)
        costs, valid = population.costs, is_valid(population.costs)
        dtype = float_type(costs)
        first, second = (take(population.genomes, rows) for rows in _pairs(len(population)))
        record = {
            "evaluations high": books.evaluations.high,
            "evaluations low": books.evaluations.low,
            "best": books.best.costs,
            "mean": jnp.where(valid, costs.astype(dtype) / len(costs), 0).sum()
            / valid.mean(dtype=dtype),
            "diversity": (space.distance(first, second) / _DIVERSITY_PAIRS).sum(),
        }
        if (step_size := algorithm.step_size(space, run.memory)) is not None:
            record["step_size"] = jnp.asarray(step_size)
        for name, metric in self.metrics:
            solutions = eqx.filter_vmap(space.decode)(population.genomes)
            value = jnp.asarray(metric(solutions, search.objective.values(costs)))
            record[name] = value if value.dtype.itemsize >= 4 else value.astype(jnp.float32)
        return record

    def is_due(self, generation: Array) -> Array:
        elapsed = generation - 1
        # The stride is the least power of two whose `slots` multiples reach past `elapsed`.
        stride = 1 << (32 - lax.clz(elapsed // self.slots))
        return elapsed & (stride - 1) == 0

    def write(self, history: Array, search: Search, run: Run, active: Array) -> Array:
        """`history` with the present record as the latest, and in its own slot if it is due."""
        record = self.observe(search, run)
        words = [
            lax.bitcast_convert_type(record[name], jnp.uint32).ravel() for name in sorted(record)
        ]
        generation, nowhere = run.books.generation, self.slots + 1
        slot = jnp.where(self.is_due(generation), (generation - 1) % self.slots, nowhere)
        rows = jnp.where(active, jnp.stack([slot, jnp.int32(self.slots)]), nowhere)
        return history.at[rows].set(jnp.concatenate(words), mode="drop")

    def record_type(self, search: Search, run: Run) -> np.dtype:
        """The layout of the words in one slot."""
        record = jax.eval_shape(self.observe, search, run)
        return np.dtype([(name, record[name].dtype, record[name].shape) for name in sorted(record)])


def read(records: np.ndarray, generations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Several runs' records on one axis of generations. A run that has stopped stays as it ended.

    `records` has a row a run and a column a slot, and `generations` each run's length.
    """
    slots, longest = records.shape[1] - 1, max(int(generations.max()), 1)
    stride = 1 << ((longest - 1) // slots).bit_length()
    axis = np.union1d(np.arange(1, longest, stride), [longest])
    columns = np.where(axis < generations[:, None], (axis - 1) % slots, slots)
    return axis, np.take_along_axis(records, columns, axis=1)


def _pairs(size: int) -> np.ndarray:
    """Fixed pairs of different rows, spread over the population, as an array of shape (2, pairs)."""
    generator = np.random.default_rng(0)
    first = np.arange(_DIVERSITY_PAIRS) * size // _DIVERSITY_PAIRS
    second = (first + generator.integers(1, max(size, 2), _DIVERSITY_PAIRS)) % size
    return np.stack([first, second]).astype(np.int32)
