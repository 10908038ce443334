"""Ant colony optimisation: the Ant System and the MAX-MIN Ant System."""

import dataclasses
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from evojax_core.algorithms.base import Population
from evojax_core.algorithms.base.algorithm import Algorithm, Learning, Traits
from evojax_core.algorithms.base.refusals import wrong_space
from evojax_core.kernels import random
from evojax_core.kernels.costs import float_type, is_valid
from evojax_core.kernels.records import record
from evojax_core.kernels.sorting import argbest
from evojax_core.kernels.trees import select, take
from evojax_core.kernels.xla.cond import batched_cond
from evojax_core.operators.learning import Learner, TwoOpt
from evojax_core.settings import Number, choice, count, number, part, positive
from evojax_core.spaces import Genomes, Space, Tour

# MAX-MIN's schedule with local search: from _AGES[i] generations after a restart, the restart-best
# tour deposits once in _PERIODS[i] generations. The iteration-best tour deposits in the others.
_AGES = np.array([0, 25, 75, 125, 250], np.int32)
_PERIODS = np.array([25, 5, 3, 2, 1], np.int32)
# In the last period, the best-so-far tour deposits after this many generations without improvement.
_STAGNATION = 50
# The paper's p_best, which sets the lower limit on pheromone when there is no local search.
_PROBABILITY_OF_BEST = 0.05
# Old pheromone is rescaled by (new best length / old best length), but by no less than this. An
# objective that is not a length can fall so fast that the ratio would erase the trails.
_MIN_RESCALING = 0.9


@record
class AntColonyState:
    """The state of `AntColony`.

    Attributes:
        pheromone: (cities, cities), as a multiple of MAX-MIN's upper limit 1 / (evaporation × L),
            or for the Ant System of ants / L, where L is the length of `restart_best`.
        best_so_far: The best tour of all, as a population of one.
        restart_best: The best tour since the pheromone was last reset.
        generations_since_restart: (), since the pheromone was last reset.
        generations_since_improvement: (), since `restart_best` last improved.
    """

    pheromone: Float[Array, "cities cities"]
    best_so_far: Population
    restart_best: Population
    generations_since_restart: Int[Array, ""]
    generations_since_improvement: Int[Array, ""]


class AntColony(Algorithm[Tour, AntColonyState]):
    """Ant colony optimisation, on an `evo.Tour` space.

    Each ant builds a tour, and takes an edge with probability ∝ pheromone^alpha / distance^beta. It
    chooses among the city's 20 nearest neighbours. If all of those are visited, it takes the edge
    of highest weight. Then τ ← (1 - evaporation) τ + Σ 1 / length, over the depositing tours that
    use the edge. The state is an `AntColonyState`.

    Args:
        population_size: The number of ants.
        variant: In "ant-system" all ants deposit. In "max-min" pheromone stays between two limits,
            and one tour deposits: the best of the generation, of the time since the last reset, or
            of all, on the paper's schedule.
        alpha: The exponent of the pheromone.
        beta: The exponent of the inverse distance.
        evaporation: The fraction of pheromone lost per generation. By default 0.2 for "max-min",
            0.02 for "max-min" without local search, and 0.5 for "ant-system".
        local_search: One of `evo.learning`, which improves each tour before it is evaluated, or
            None.
        patience: The generations without a better tour after which "max-min" resets its pheromone.

    Example:
        cities = jax.random.uniform(jax.random.key(0), (30, 2))
        evo.run(evo.AntColony(), evo.problems.tsp(cities), generations=20)

    References:
        Dorigo, Maniezzo and Colorni, "Ant system: optimization by a colony of cooperating agents",
        1996.
        Stützle and Hoos, "MAX-MIN Ant System", 2000.
    """

    _: dataclasses.KW_ONLY
    population_size: int = count(25)
    variant: str = choice("max-min", "ant-system")
    alpha: Number = number(1.0, 0)
    beta: Number = number(2.0, 0)
    evaporation: Number = number(None, 0, 1, above=True)
    local_search: Learner | None = part(TwoOpt(), Learner, optional=True)
    patience: Number = positive(250.0)

    def fitted(self, space: Space) -> Self:
        if not isinstance(space, Tour):
            raise wrong_space(self, space, "an evo.Tour(distances), which evo.problems.tsp has")
        evaporation = 0.5 if self.variant != "max-min" else 0.2 if self.local_search else 0.02
        return self.replace(
            local_search=self.local_search and self.local_search.fitted(space),
            evaporation=np.float64(evaporation) if self.evaporation is None else self.evaporation,
        )

    @property
    def traits(self) -> Traits:
        learner = self.local_search
        return Traits(learning=None if learner is None else Learning(learner, inherited=True))

    def init(self, space: Space, seeds: Population, key: PRNGKeyArray) -> AntColonyState:
        best = take(seeds, slice(1)) if len(seeds) else seeds.blank(space, 1)
        pheromone = jnp.ones((space.size, space.size), jnp.float32)
        return AntColonyState(pheromone, best, best, jnp.int32(0), jnp.int32(0))

    def ask(
        self, space: Tour, state: AntColonyState, key: PRNGKeyArray
    ) -> tuple[Genomes, AntColonyState]:
        start_key, choice_key = random.split(key)
        size = space.size
        distances = space.distances.astype(jnp.float32)
        # Two cities at distance 0 must not get an infinite weight.
        shortest = jnp.where(distances > 0, distances, distances.max() + 1).min()
        log_distances = jnp.log(jnp.maximum(distances, shortest / 10))
        log_pheromone = jnp.log(jnp.maximum(state.pheromone, np.finfo(np.float32).tiny))
        # The negative logarithm of each edge's weight, pheromone^alpha / distance^beta.
        energy = jnp.float32(self.beta) * log_distances - jnp.float32(self.alpha) * log_pheromone
        near_energy = jnp.take_along_axis(energy, space.neighbours, axis=1)

        def step(carry: tuple[Array, Array], noise: Array) -> tuple[tuple[Array, Array], Array]:
            city, visited = carry
            visited = visited.at[city].set(True)
            near = take(space.neighbours, city)
            # The Gumbel-max trick, negated: each edge is lowest with probability ∝ its weight.
            perturbed = jnp.where(take(visited, near), jnp.inf, take(near_energy, city) + noise)
            next_city = take(near, argbest(perturbed))

            def greedy(_: Array) -> Array:
                return argbest(jnp.where(visited, jnp.inf, take(energy, city)))

            if size - 1 > len(near):
                # If all near cities are visited, take the unvisited one with the highest weight.
                next_city = batched_cond(take(visited, next_city), greedy, next_city)
            return (next_city, visited), city

        def build_tour(start: Array, noise: Array) -> Array:
            return lax.scan(step, (start, jnp.zeros(size, bool)), noise)[1]

        draws = random.uniform(choice_key, (size, self.population_size, space.neighbours.shape[1]))
        noise = jnp.log(-jnp.log(jnp.maximum(draws, 2.0**-25)))
        starts = random.indices(start_key, (self.population_size,), size)
        return jax.vmap(build_tour, (0, 1))(starts, noise), state

    def tell(
        self, space: Tour, pending: AntColonyState, scored: Population, key: PRNGKeyArray
    ) -> AntColonyState:
        best = scored.best(1)
        rate = jnp.float32(self.evaporation)
        improved = best.costs[0] < pending.restart_best.costs[0]
        stagnation = jnp.where(improved, 0, pending.generations_since_improvement + 1)
        state = AntColonyState(
            pending.pheromone,
            best_so_far=select(pending.best_so_far.matches(best), pending.best_so_far, best),
            restart_best=select(improved, best, pending.restart_best),
            generations_since_restart=pending.generations_since_restart + 1,
            generations_since_improvement=stagnation,
        )
        shortest = state.restart_best.costs[0]
        # Pheromone is stored in units ∝ 1 / shortest, so old trails are converted to the new unit.
        previous = pending.restart_best.costs[0]
        rescaling = jnp.maximum(_ratios(shortest, previous), _MIN_RESCALING)
        remaining = (1 - rate) * jnp.where(is_valid(previous), rescaling, 1) * state.pheromone
        if self.variant == "ant-system":
            deposits = _deposits(space, scored, shortest) / len(scored)
            return dataclasses.replace(state, pheromone=remaining + deposits)

        deposits = rate * _deposits(space, self._depositor(state, best), shortest)
        pheromone = jnp.clip(remaining + deposits, self._lower_limit(space), 1)

        def restarted(state: AntColonyState) -> AntColonyState:
            fresh = self.init(space, take(best, slice(0)), key)
            return dataclasses.replace(fresh, best_so_far=state.best_so_far)

        is_stalled = stagnation.astype(jnp.float32) >= jnp.float32(self.patience)
        return batched_cond(is_stalled, restarted, dataclasses.replace(state, pheromone=pheromone))

    def _depositor(self, state: AntColonyState, iteration_best: Population) -> Population:
        """Returns the one tour that deposits pheromone in MAX-MIN."""
        age = state.generations_since_restart
        period = _PERIODS[0]
        if self.local_search:
            period = take(_PERIODS, (age >= _AGES).sum(dtype=jnp.int32) - 1)
        is_stagnant = (period == 1) & (state.generations_since_improvement > _STAGNATION)
        elite = select(is_stagnant, state.best_so_far, state.restart_best)
        return select(age % period == 0, elite, iteration_best)

    def _lower_limit(self, space: Tour) -> float:
        """Returns MAX-MIN's τ_min / τ_max."""
        if self.local_search:
            return 1 / (2 * space.size)
        p_step = _PROBABILITY_OF_BEST ** (1 / space.size)
        return min((1 - p_step) / (p_step * (space.neighbours.shape[1] + 1) / 2), 0.5)


def _ratios(shortest: Array, lengths: Array) -> Array:
    """Returns shortest / lengths, at most 1. If shortest ≤ 0, any greater length gets 0."""
    dtype = float_type(lengths)
    ratios = jnp.where(shortest > 0, shortest.astype(dtype) / lengths.astype(dtype), 0)
    return jnp.where(lengths <= shortest, 1, ratios).astype(jnp.float32)


def _deposits(space: Tour, ants: Population, shortest: Array) -> Float[Array, "cities cities"]:
    """Returns for each edge the sum of `shortest` / length over the ants that took it."""
    # In fixed point, since a scatter-add of floats is not deterministic on a GPU.
    units = 2**30 // len(ants)
    deposits = jnp.where(is_valid(ants.costs), units * _ratios(shortest, ants.costs), 0)
    deposits = deposits.astype(jnp.uint32)[:, None]
    edges = ants.genomes, jnp.roll(ants.genomes, -1, axis=1)
    total = jnp.zeros((space.size, space.size), jnp.uint32).at[edges].add(deposits)
    total = total.at[edges[::-1]].add(deposits) if space.symmetric else total
    return total.astype(jnp.float32) * (1 / units)
