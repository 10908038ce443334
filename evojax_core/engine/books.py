"""The books of one run: counts, the best so far, and when each milestone was reached."""

import dataclasses

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from evojax_core.algorithms.protocol import Population
from evojax_core.kernels.control import rarely, select, take
from evojax_core.kernels.costs import is_valid, worst
from evojax_core.kernels.counting import Count
from evojax_core.kernels.ordering import lowest
from evojax_core.spaces import Genomes


class Hits(eqx.Module):
    """For each milestone, the first evaluation that reached it (0 if none has) and its cost."""

    evaluations: Count
    costs: Array


class Books(eqx.Module):
    generation: Array
    evaluations: Count
    failures: Count
    # One genome and its cost, with no leading axis.
    best: Population
    # The lowest cost that `best` has had at the end of a generation, and when that was.
    record: Array
    improved: Array
    hits: Hits | None

    @staticmethod
    def open(genome: Genomes, milestones: Array | None, cost_type: jnp.dtype) -> "Books":
        nothing, none = jnp.asarray(worst(cost_type)), Count(jnp.uint32(0), jnp.uint32(0))
        hits = None
        if milestones is not None:
            never = jnp.zeros(milestones.shape, jnp.uint32)
            hits = Hits(Count(never, never), jnp.full(milestones.shape, nothing))
        start = jnp.int32(0)
        return Books(start, none, none, Population(genome, nothing), nothing, start, hits)

    def enter(self, scored: Population, used: Array, milestones: Array | None) -> "Books":
        """Enter the first `used` rows as evaluations. The others must have the worst cost."""
        cost, index, valid = lowest(scored.costs, is_valid(scored.costs))
        champion = Population(take(scored.genomes, index), cost)
        hits = self.hits
        if hits is not None and milestones is not None:
            hits = self._with_hits(hits, scored.costs, milestones, cost)
        return dataclasses.replace(
            self,
            evaluations=self.evaluations + used,
            failures=self.failures + (used - valid),
            best=select(champion.costs < self.best.costs, champion, self.best),
            hits=hits,
        )

    def forget_best(self, condition: Array) -> "Books":
        """The same books, in which any valid cost will replace the best if `condition` holds."""
        return dataclasses.replace(self, best=self.best.only(~condition))

    def close_generation(self) -> "Books":
        generation = self.generation + 1
        return dataclasses.replace(
            self,
            generation=generation,
            record=jnp.minimum(self.best.costs, self.record),
            improved=jnp.where(self.best.costs < self.record, generation, self.improved),
        )

    def _with_hits(self, hits: Hits, costs: Array, milestones: Array, best: Array) -> Hits:
        is_new = (best <= milestones) & is_valid(best) & ~is_valid(hits.costs)

        def find(hits: Hits) -> Hits:
            rows = jnp.arange(len(costs), dtype=jnp.int32)
            first = jnp.where(costs[:, None] <= milestones, rows[:, None], rows[-1]).min(axis=0)
            return select(is_new, Hits(self.evaluations + (first + 1), take(costs, first)), hits)

        return rarely(is_new.any(), find, hits)
