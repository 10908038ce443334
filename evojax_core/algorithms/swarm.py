"""Particle swarm optimisation (Kennedy and Eberhart, 1995)."""

import dataclasses
from typing import Any, Self

import jax.numpy as jnp
from jax import Array

from evojax_core.algorithms.founding import Founding
from evojax_core.algorithms.population import Population
from evojax_core.algorithms.protocol import Algorithm, require
from evojax_core.kernels import random
from evojax_core.kernels.control import computed, take
from evojax_core.kernels.ordering import argbest
from evojax_core.kernels.records import record
from evojax_core.kernels.traffic import overwritten
from evojax_core.settings import Number, choice, count, number
from evojax_core.spaces import Genomes, Numeric, Space


@record
class Swarm:
    positions: Genomes
    velocities: Array
    # The best place that each particle has been.
    bests: Population
    founding: Founding


class PSO(Algorithm):
    """v ← inertia v + cognitive r₁ (own best - x) + social r₂ (neighbours' best - x); x ← x + v.

    r₁ and r₂ are drawn for each variable; one draw a particle would confine the swarm to the
    span of its first positions. A particle that meets a bound turns back at half its speed.
    The defaults are Clerc and Kennedy's constriction. The result's population is the own bests.

    Args:
        topology: "global" makes all particles neighbours. On a "ring" each has two, which is
            slower and less easily trapped.
    """

    _: dataclasses.KW_ONLY
    population_size: int = count(40, least=2)
    inertia: Number = number(0.7298)
    cognitive: Number = number(1.49618, 0)
    social: Number = number(1.49618, 0)
    topology: str = choice("global", "ring")

    def fitted(self, space: Space) -> Self:
        require(self, space, Numeric)
        return self

    def init(self, space: Any, seeds: Population, key: Array) -> Swarm:
        bests, founding = Founding.start_diverse(space, seeds, self.population_size)
        return Swarm(
            bests.genomes, jnp.zeros(bests.genomes.shape, space.step_dtype), bests, founding
        )

    def ask(self, space: Any, state: Swarm, key: Array) -> tuple[Genomes, Swarm]:
        pull_key, found_key = random.split(key)
        here, bests, dtype = state.positions, state.bests, space.step_dtype
        inertia, cognitive, social = (
            jnp.asarray(s, dtype) for s in (self.inertia, self.cognitive, self.social)
        )
        first, second = random.coarse_uniform_pair(pull_key, here.shape, dtype)
        is_on_bound = (here == space.low) | (here == space.high)
        velocities = (
            inertia * jnp.where(is_on_bound, -0.5, 1).astype(dtype) * state.velocities
            + cognitive * first * space.offset(here, bests.genomes)
            + social * second * space.offset(here, take(bests.genomes, self._leaders(bests.costs)))
        )
        # Only the step that is possible is kept, so that no speed builds up against a bound. The
        # margin lets it end on the bound itself, however the sum rounds.
        margin = 1 + 4 * jnp.finfo(dtype).eps
        down, up = (margin * space.offset(here, bound) for bound in (space.low, space.high))
        velocities = computed(jnp.where(state.founding.due, 0, jnp.clip(velocities, down, up)))
        there = state.founding.candidates(
            space, found_key, bests.genomes, space.move(here, velocities)
        )
        return there, dataclasses.replace(state, velocities=velocities)

    def tell(self, space: Any, pending: Swarm, scored: Population, key: Array) -> Swarm:
        bests = overwritten(scored.matches(pending.bests), scored, pending.bests)
        return Swarm(scored.genomes, pending.velocities, bests, pending.founding.done())

    def wanted(self, state: Swarm) -> Array:
        return state.founding.wanted(self.population_size)

    @property
    def collapses(self) -> bool:
        return True

    def population(self, state: Swarm) -> Population:
        return state.bests

    def _leaders(self, costs: Array) -> Array:
        if self.topology == "global":
            return argbest(costs)
        leaders = own = jnp.arange(len(costs), dtype=jnp.int32)
        for neighbours in (jnp.roll(own, 1), jnp.roll(own, -1)):
            leaders = jnp.where(take(costs, neighbours) < take(costs, leaders), neighbours, leaders)
        return leaders
