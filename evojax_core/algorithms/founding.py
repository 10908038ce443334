"""The first generation of a method that keeps a population.

It goes through the same `ask` and `tell` as any other, so that the objective is compiled once
and a restart is only a fresh state. Its candidates are random, except that the last rows are
the seeds, which have their costs already.
"""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from evojax_core.algorithms.protocol import Population
from evojax_core.kernels.control import length, rarely, select, take, with_tail
from evojax_core.kernels.costs import worst
from evojax_core.spaces import Genomes, Numeric, Space


class Founding(eqx.Module):
    """Whether the first generation is yet to come, and how many random members it needs."""

    due: Array
    missing: Array

    @staticmethod
    def start(
        space: Space, seeds: Population, size: int, batch: int
    ) -> tuple[Population, "Founding"]:
        """A population of `size` that ends with the best seed, for `batch` candidates a time."""
        unscored = jnp.full(size, worst(seeds.costs.dtype))
        blank = Population(space.repair(space.blank(size)), unscored)
        population = with_tail(blank, take(take(seeds, slice(size)), slice(None, None, -1)))
        return population, Founding(jnp.array(True), jnp.int32(max(batch - len(seeds), 0)))

    @staticmethod
    def start_diverse(
        space: Numeric, seeds: Population, size: int
    ) -> tuple[Population, "Founding"]:
        """As `start`, for methods that move by differences between members.

        If the seeds all agree in a variable, they could never move in it. Then at most half of
        the population is theirs.
        """
        population, founding = Founding.start(space, seeds, size, size)
        if len(seeds) <= size // 2:
            return population, founding
        kept = seeds.genomes[:size]
        flat = ((kept == kept[0]).all(axis=0) & (space.low < space.high)).any()
        missing = jnp.where(flat, size - size // 2, founding.missing)
        population = population.only(jnp.arange(size, dtype=jnp.int32) >= missing)
        return population, Founding(founding.due, missing)

    def wanted(self, later: Any) -> Array:
        return jnp.where(self.due, self.missing, later)

    def candidates(self, space: Space, key: Array, held: Genomes, later: Genomes) -> Genomes:
        """The first generation's candidates if it is due, and otherwise `later`."""
        batch = length(later)

        def found(later: Genomes) -> Genomes:
            is_random = jnp.arange(batch, dtype=jnp.int32) < self.missing
            return select(is_random, space.sample(key, batch), with_tail(later, held))

        return rarely(self.due, found, later)

    def known_costs(self, held: Population, batch: int) -> Array:
        """For each candidate, the cost that it has as a seed, or else the worst."""
        return with_tail(jnp.full(batch, worst(held.costs.dtype)), held.only(self.due).costs)

    def done(self) -> "Founding":
        return Founding(jnp.zeros_like(self.due), self.missing)
