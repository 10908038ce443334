"""RVEA: selection by the angle-penalised distance from reference vectors."""

import dataclasses
from typing import Self

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from evojax_core.algorithms.base import InitialPopulation, Population
from evojax_core.algorithms.base.decomposition import Decomposition
from evojax_core.algorithms.base.generational import GAState
from evojax_core.algorithms.base.multi_objective import (
    extent_of,
    lowest_of,
    most_feasible,
    points_of,
    relative,
    scaled,
)
from evojax_core.kernels import random
from evojax_core.kernels.costs import float_type, is_valid, rescored
from evojax_core.kernels.nearest import nearest
from evojax_core.kernels.records import record
from evojax_core.kernels.sorting import best_first, best_in_groups
from evojax_core.kernels.trees import take
from evojax_core.kernels.xla.cond import batched_cond
from evojax_core.kernels.xla.microbatch import map_rows
from evojax_core.operators.crossover import SBX, Crossover
from evojax_core.settings import Number, number, positive
from evojax_core.settings.schedules import Linear
from evojax_core.spaces import Genomes, Real, Space

_SMALLEST_ANGLE = 1e-12


@record
class RVEAState(GAState):
    """The state of `RVEA`.

    Attributes:
        population: The member of each reference vector. One without any has the worst cost.
        step_sizes: As in `GAState`.
        initial_population: As in `GAState`.
        vectors: (population, objectives), the adapted reference vectors, of length 1.
        gaps: (population,), γ, the angle from each vector to the nearest other.
        period: (), the interval of the run in which the vectors were last adapted, from 0.
    """

    vectors: Float[Array, "population objectives"]
    gaps: Float[Array, " population"]
    period: Float[Array, ""]


class RVEA(Decomposition[RVEAState]):
    """The reference vector guided evolutionary algorithm, for many objectives on any space.

    Members mate in random pairs. Parents and offspring then join the reference vector at the least
    angle θ. Each vector keeps its feasible member of least ‖f‖ (1 + M (t / T)^α θ / γ), for
    objectives f above the ideal point, or else its member of least violation. A vector that nobody
    joins stays empty, so the `front` may be smaller than the population. The state is an
    `RVEAState`.

    Args:
        population_size: The number of reference vectors, and of offspring per generation. By
            default 100, or the number of `directions`.
        directions: As for `MOEAD`.
        crossover: By default `SBX(eta=30, gene_rate=0.5)` on `Real`, and the GA's on other spaces.
        mutation: By default `Polynomial()` on `Real`, and the GA's on other spaces.
        penalty: M. By default the number of objectives, as in the paper, but 1 if there are two.
        alpha: α. The larger it is, the later selection turns from convergence to spread.
        adaptation_interval: f_r, the fraction of the horizon after which the vectors are stretched
            again to the extent of the population.
        horizon: T, in generations. By default the budget, or 1,000 if there is none.
        hypermutation: As for `GA`.

    Example:
        evo.run(evo.RVEA(), evo.problems.dtlz(2, 5), generations=200).front

    References:
        Cheng, Jin, Olhofer and Sendhoff, "A reference vector guided evolutionary algorithm for
        many-objective optimization", 2016.
    """

    _: dataclasses.KW_ONLY
    penalty: Number = number(None, 0)
    alpha: Number = positive(2.0)
    adaptation_interval: Number = number(0.1, 0, 1, above=True)
    horizon: Number = positive(None)
    # t / T, which `fitted` makes a schedule.
    _progress: Number = eqx.field(default=None, repr=False)

    def fitted(self, space: Space) -> Self:
        return super().fitted(space).replace(_progress=Linear(0, 1, self.horizon, fallback=1000))

    def default_crossover(self, space: Space) -> Crossover | None:
        is_real = isinstance(space, Real)
        return SBX(eta=30, gene_rate=0.5) if is_real else super().default_crossover(space)

    def init(self, space: Space, seeds: Population, key: PRNGKeyArray) -> RVEAState:
        size = self.population_size
        members, initial = InitialPopulation.start(space, seeds, size, size)
        dtype = float_type(seeds.costs)
        vectors = self.all_directions(points_of(seeds).shape[1], dtype)
        steps = self.initial_step_sizes(space, size)
        return RVEAState(members, steps, initial, vectors, jnp.ones(size, dtype), jnp.float32(0))

    def children(
        self, space: Space, state: RVEAState, keys: PRNGKeyArray
    ) -> tuple[Genomes, PyTree]:
        is_member = is_valid(state.population.costs)
        members_first = best_first((~is_member).astype(jnp.int32))
        members = jnp.where(is_member.any(), is_member.sum(dtype=jnp.int32), len(is_member))

        def pick(count: int) -> Array:
            # Each member mates equally often.
            return take(members_first, random.permutations(keys[0], (count,)) % members)

        pool = state.population.genomes, state.step_sizes
        return self.mate(space, pool, pick, self.population_size, keys[1:])

    def winners(
        self, state: RVEAState, pool: Population
    ) -> tuple[Int[Array, " directions"], RVEAState]:
        size, objectives = state.vectors.shape
        dtype = state.vectors.dtype
        points = points_of(pool)
        counts = most_feasible(pool.costs)
        ideal = lowest_of(points, counts)
        is_parent = state.initial_population.is_due | (jnp.arange(len(pool)) < size)
        extent = extent_of(points, counts & is_parent, ideal)
        period = jnp.floor(jnp.float32(self._progress) / jnp.float32(self.adaptation_interval))

        def adapted(_: tuple[Array, Array]) -> tuple[Array, Array]:
            # The first population is random, so its extent says little about the front's.
            stretch = jnp.where((extent > 0) & (period > 0), relative(extent), 1)
            vectors = _units(self.all_directions(objectives, dtype) * stretch[None])[0]
            return vectors, _gaps(vectors)

        is_due = state.initial_population.is_due | (period != state.period)
        vectors, gaps = batched_cond(is_due, adapted, (state.vectors, state.gaps))

        units, lengths = _units(scaled(points, ideal, extent.max(keepdims=True)))
        # Between unit vectors, the least distance is the least angle.
        groups = nearest(units, vectors)
        angles = _angles(((units - take(vectors, groups)) ** 2).sum(axis=1))
        default_penalty = objectives if objectives > 2 else 1
        penalty = jnp.asarray(default_penalty if self.penalty is None else self.penalty, dtype)
        weight = penalty * jnp.asarray(self._progress, dtype) ** jnp.asarray(self.alpha, dtype)
        distances = lengths * (1 + weight * angles / take(gaps, groups))
        winners = best_in_groups(rescored(pool.costs, distances), groups, size)
        return winners, dataclasses.replace(state, vectors=vectors, gaps=gaps, period=period)


def _units(rows: Float[Array, "n m"]) -> tuple[Float[Array, "n m"], Float[Array, " n"]]:
    """Returns the rows scaled to length 1, and their lengths."""
    lengths = jnp.sqrt((rows * rows).sum(axis=1))
    return rows / jnp.where(lengths > 0, lengths, 1)[:, None], lengths


def _angles(squared_chords: Array) -> Array:
    """Returns the angles between unit vectors. The arccosine would lose small ones to rounding."""
    return 2 * jnp.arcsin(jnp.sqrt(squared_chords) / 2)


def _gaps(vectors: Float[Array, "n m"]) -> Float[Array, " n"]:
    """Returns the angle from each vector to the nearest other."""
    rows = jnp.arange(len(vectors), dtype=jnp.int32)

    def squared_chord(row: Array) -> Array:
        pairs = zip(vectors.T, take(vectors, row), strict=True)
        squares = sum((column - entry) ** 2 for column, entry in pairs)
        return jnp.where(rows != row, squares, 2).min()

    return jnp.maximum(_angles(map_rows(squared_chord, rows)), _SMALLEST_ANGLE)
