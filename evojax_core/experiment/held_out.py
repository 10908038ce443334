"""A problem's held-out score, of each run's best solution."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from evojax_core.engine.generation import Run
from evojax_core.engine.objective import Objective, Occasion
from evojax_core.kernels import random
from evojax_core.kernels.control import take
from evojax_core.kernels.pieces import map_rows
from evojax_core.kernels.threefry import as_key

# No generation draws from this stream of a run's key.
_STREAM = np.uint32(2**32 - 1)


def held_out_values(objective: Objective, runs: Run) -> np.ndarray:
    return np.asarray(_values(objective, (runs.key, runs.books.best.genomes, runs.context)))


@jax.jit
def _values(objective: Objective, rows: Any) -> jax.Array:
    def one(row: Any) -> jax.Array:
        key, genome, context = row
        occasion = Occasion(random.split(as_key(key), 1, _STREAM)[0], jnp.int32(1), 0, context)
        return objective.values(objective.scored(take(genome, None), jnp.int32(1), occasion))[0]

    return map_rows(one, rows, objective.variants[0].program.widest)
