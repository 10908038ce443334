"""The first generation of a method that keeps a population.

It goes through the same `ask` and `tell` as any other, so that the objective is compiled once
and a restart is only a fresh state. Its candidates are random, except that the last rows are
the seeds, which have their costs already.
"""

from typing import Any

import jax.numpy as jnp
from jax import Array

from evojax_core.algorithms.population import Population
from evojax_core.kernels.branches import replaced_rarely
from evojax_core.kernels.control import length, select, take, with_tail
from evojax_core.kernels.records import record
from evojax_core.spaces import Continuous, Genomes, Numeric, Space


@record
class Founding:
    """Whether the first generation is yet to come, and how many random members it needs."""

    due: Array
    missing: Array

    @staticmethod
    def start(
        space: Space, seeds: Population, size: int, batch: int
    ) -> tuple[Population, "Founding"]:
        """A population of `size` that ends with the best seed, for `batch` candidates a time."""
        last = take(take(seeds, slice(size)), slice(None, None, -1))
        population = with_tail(seeds.blank(space, size), last)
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

        def found() -> Genomes:
            is_random = jnp.arange(batch, dtype=jnp.int32) < self.missing
            drawn = space.sample(key, batch)
            return select(is_random, drawn, with_tail(drawn, held))

        return replaced_rarely(self.due, found, later)

    def known(self, held: Population, batch: int) -> Population:
        """For each candidate, the marks that it has as a seed, or else the worst cost."""
        return with_tail(held.unscored(None, batch), held.marks.only(self.due))

    def done(self) -> "Founding":
        return Founding(jnp.zeros_like(self.due), self.missing)


def first_mean(space: Continuous, seeds: Population, key: Array) -> Array:
    """For a method with one centre: the best seed, the space's start, or a random point."""
    start = seeds.genomes[0] if len(seeds) else space.start
    return jnp.broadcast_to(space.sample(key, 1)[0] if start is None else start, space.size)
