"""CMA-MAE: instances of CMA-ES that are ranked by how much they improve an archive."""

import dataclasses
import functools
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from evojax_core.algorithms.base import Population, require
from evojax_core.algorithms.base.archive import ArchiveState, Archiving, stored
from evojax_core.algorithms.cma_es.strategy import CMAES, CMAESState
from evojax_core.kernels import random
from evojax_core.kernels.costs import float_type, highest_feasible, is_feasible, rescored
from evojax_core.kernels.records import record
from evojax_core.kernels.trees import select, take
from evojax_core.kernels.xla.cond import cond_any
from evojax_core.operators.mutation.numeric import absolute_scale
from evojax_core.settings import Number, choice, count, number, positive, probability
from evojax_core.spaces import Continuous, Genomes, Space

_MAX_VARIABLES = 2000
# The default sigma, as a fraction of each variable's spread, which is a quarter of its range.
_DEFAULT_STEP = 0.2


@record
class CMAMAEState(ArchiveState):
    """The state of `CMAMAE`: an `ArchiveState` with these further fields.

    Attributes:
        emitters: A `CMAESState` with a leading axis of emitters.
        initial_threshold: (), min_f as a cost. By default it rises with the worst cost so far.
        initial_weights: (cells,), the weight that `initial_threshold` still has in each threshold.
        accepted_costs: (cells,), the rest of each threshold: a weighted sum of accepted costs.
    """

    emitters: CMAESState
    initial_threshold: Float[Array, ""]
    initial_weights: Float[Array, " cells"]
    accepted_costs: Float[Array, " cells"]


class _Emitter(CMAES):
    def scale(self, space: Continuous) -> Array:
        return absolute_scale(self.sigma, space, _DEFAULT_STEP)


class CMAMAE(Archiving[Continuous, CMAMAEState]):
    """CMA-MAE, a quality-diversity algorithm for up to 2,000 real variables.

    Each cell has a threshold. Several emitters, each a CMA-ES, rank their candidates by how far
    they beat the thresholds of their cells. A candidate that beats one moves it towards its own
    value, by `learning_rate`. Emitters start as `CMAES` does, and restart from a random elite. The
    result's `archive` has the best solution ever found in each cell. The state is a `CMAMAEState`.

    Args:
        low: As for `MAPElites`.
        high: As for `MAPElites`.
        grid: As for `MAPElites`.
        centroids: As for `MAPElites`.
        baseline: As for `MAPElites`.
        emitters: The number of emitters.
        population_size: λ of each emitter.
        sigma: An emitter's initial step size, or one per variable. By default 5 % of each range.
        learning_rate: α. At 0 the emitters only optimise, and at 1 they are CMA-ME's.
        threshold: min_f, the value at which every threshold starts. By default `baseline`, or the
            worst feasible value so far if that is worse.
        restart: When an emitter restarts: once it has "converged", or as in CMA-ME also after a
            generation with "no-improvement" on any threshold.

    Example:
        evo.run(evo.CMAMAE(grid=20), evo.problems.arm(8), generations=100).archive

    References:
        Fontaine and Nikolaidis, "Covariance matrix adaptation MAP-annealing", 2023.
        Fontaine, Togelius, Nikolaidis and Hoover, "Covariance matrix adaptation for the rapid
        illumination of behavior space", 2020.
    """

    _: dataclasses.KW_ONLY
    emitters: int = count(15, most=10_000)
    population_size: int = count(36, least=2, most=10_000)
    sigma: Number = positive(None, vector=True)
    learning_rate: Number = probability(0.01)
    threshold: Number = number(None)
    restart: str = choice("converged", "no-improvement")
    # The factor from a value to its cost.
    _sign: int = eqx.field(default=1, static=True, repr=False)

    def for_maximised_problem(self) -> Self:
        return self.replace(_sign=-1)

    def fitted(self, space: Space) -> Self:
        require(self, space, Continuous)
        if space.size > _MAX_VARIABLES:
            raise ValueError(
                f"CMAMAE keeps a matrix of {space.size:,} × {space.size:,} entries for each "
                f"emitter, and takes at most {_MAX_VARIABLES:,} variables. Use evo.MAPElites()."
            )
        return self

    def init(self, space: Continuous, seeds: Population, key: PRNGKeyArray) -> CMAMAEState:
        start = self.first_archive(space, seeds)
        dtype = float_type(seeds.costs)
        initial = self.baseline if self.threshold is None else self.threshold
        start_emitter = functools.partial(self._emitter(space).init, space, _as_floats(seeds))
        return CMAMAEState(
            **vars(start),
            emitters=jax.vmap(start_emitter)(random.split(key, self.emitters)),
            initial_threshold=self._sign * jnp.asarray(initial, dtype),
            initial_weights=jnp.ones(len(start.archive), dtype),
            accepted_costs=jnp.zeros(len(start.archive), dtype),
        )

    def ask(
        self, space: Continuous, state: CMAMAEState, key: PRNGKeyArray
    ) -> tuple[Genomes, PyTree]:
        ask = functools.partial(self._emitter(space).ask, space)
        genomes, pending = jax.vmap(ask)(state.emitters, random.split(key, self.emitters))
        return genomes.reshape(-1, space.size), (state, pending)

    def tell(
        self, space: Continuous, pending: PyTree, scored: Population, key: PRNGKeyArray
    ) -> CMAMAEState:
        state, emitters_pending = pending
        emitter = self._emitter(space)
        cells = self.cells(scored)
        state, _ = self.inserted(state, scored, cells)
        state, shortfalls = self._annealed(state, scored.costs, cells)

        costs = rescored(scored.costs, shortfalls).reshape(self.emitters, -1)
        ranked = Population(scored.genomes.reshape(*costs.shape, -1), costs)
        keys = random.split(key, self.emitters)
        emitters = jax.vmap(functools.partial(emitter.tell, space))(emitters_pending, ranked, keys)
        lowest = costs.min(axis=1)
        is_done = jax.vmap(functools.partial(emitter.converged, space))(emitters)
        is_done |= lowest == costs.max(axis=1)
        if self.restart == "no-improvement":
            is_done |= (lowest >= 0) & is_feasible(lowest)

        def fresh(key: PRNGKeyArray) -> CMAESState:
            cell = take(state.filled_cells, random.indices(key, (1,), state.filled_count))
            from_elite = emitter.init(space, _as_floats(take(state.archive, cell)), key)
            from_nothing = emitter.init(space, _as_floats(take(scored, slice(0))), key)
            return select(state.filled_count > 0, from_elite, from_nothing)

        def restarted(emitters: CMAESState) -> CMAESState:
            return select(is_done, jax.vmap(fresh)(keys), emitters)

        return dataclasses.replace(state, emitters=cond_any(is_done.any(), restarted, emitters))

    def step_size(self, space: Continuous, state: CMAMAEState) -> Float[Array, ""]:
        step_size = functools.partial(self._emitter(space).step_size, space)
        return jax.vmap(step_size)(state.emitters).mean()

    def _emitter(self, space: Continuous) -> Any:
        emitter = _Emitter(population_size=self.population_size, active=False, restarts=None)
        return emitter.replace(sigma=self.sigma).fitted(space)

    def _annealed(
        self, state: CMAMAEState, costs: Array, cells: Int[Array, " n"]
    ) -> tuple[CMAMAEState, Float[Array, " n"]]:
        """Returns the state with new thresholds, and how far each cost lay above its old one.

        The k costs that a cell accepts in one generation count as k times their mean, so that
        their order does not matter.
        """
        feasible = is_feasible(costs)
        dtype = float_type(costs)
        limit = highest_feasible(dtype) / 4
        costs = jnp.clip(costs.astype(dtype), -limit, limit)
        initial = state.initial_threshold
        if self.threshold is None:
            initial = jnp.where(feasible, jnp.maximum(costs, initial), initial).max()
        weights, sums = take((state.initial_weights, state.accepted_costs), cells)
        shortfalls = costs - (weights * initial + sums)

        accepted = feasible & (shortfalls < 0)
        size = len(state.archive)
        counts, means = _means_by_cell(costs, accepted, cells, size)
        decay = (1 - jnp.asarray(self.learning_rate, dtype)) ** counts.astype(dtype)
        weights, sums = stored(
            (state.initial_weights, state.accepted_costs),
            (decay * weights, decay * sums + (1 - decay) * means),
            jnp.where(accepted, cells, size),
        )
        changes = {"initial_threshold": initial, "initial_weights": weights, "accepted_costs": sums}
        return dataclasses.replace(state, **changes), shortfalls


def _as_floats(members: Population) -> Population:
    """Returns the genomes with costs of the dtype that emitters are told."""
    return Population(members.genomes, members.costs.astype(float_type(members.costs)))


def _means_by_cell(
    costs: Array, accepted: Bool[Array, " n"], cells: Int[Array, " n"], size: int
) -> tuple[Int[Array, " n"], Float[Array, " n"]]:
    """Returns for each accepted cost how many its cell accepted, and their mean.

    They are summed as integers, since a GPU would add floats in no fixed order.
    """
    targets = jnp.where(accepted, cells, size)
    extremes = jnp.full((size + 1, 2), -jnp.inf, costs.dtype).at[targets]
    highest, negated = take(extremes.max(jnp.stack([costs, -costs], axis=1)), targets).T
    step = (highest + negated) / (2**30 // len(costs))
    steps = jnp.where(step > 0, (highest - costs) / step, 0).round().astype(jnp.int32)
    totals = jnp.zeros((size + 1, 2), jnp.int32).at[targets]
    counts, steps = take(totals.add(jnp.stack([jnp.ones_like(steps), steps], axis=1)), targets).T
    return counts, highest - step * (steps.astype(costs.dtype) / counts.astype(costs.dtype))
