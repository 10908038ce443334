"""The statistics of one run: its counts, its best solution so far, and its hitting times."""

from collections.abc import Callable
from dataclasses import replace

import jax.numpy as jnp
from jax import Array
from jaxtyping import Int, Real

from evojax_core.algorithms.base.population import Population
from evojax_core.engine.snapshots import Snapshots
from evojax_core.kernels.costs import is_valid, worst
from evojax_core.kernels.counting import Count
from evojax_core.kernels.records import record
from evojax_core.kernels.sorting import lowest
from evojax_core.kernels.trees import select, take
from evojax_core.kernels.xla.cond import batched_cond
from evojax_core.spaces import Genomes


@record
class Hits:
    """When a run first reached each milestone, a cost level. Checkpoints store these names.

    Attributes:
        evaluations: `(milestones,)`. The hitting time in evaluations, or 0 if not reached.
        costs: `(milestones,)`. The cost of that evaluation, or the worst cost if not reached.
    """

    evaluations: Count
    costs: Real[Array, " milestones"]


@record
class RunStats:
    """What the engine tracks for one run, whatever its algorithm.

    Attributes:
        generation: `()`. The number of completed generations.
        evaluations: `()`. The number of evaluations.
        failures: `()`. The number of failed evaluations.
        best: The best genome with its cost, with no leading axis. On a noisy or timed problem it
            is replaced in each generation, so its cost can rise.
        lowest_cost: `()`. The lowest cost that `best` has had at the end of a generation.
        last_improvement: `()`. The generation in which `lowest_cost` last fell.
        hits: The hitting times, or None without milestones.
        snapshots: The best cost at fixed evaluation counts, or None without triggers.
    """

    generation: Int[Array, ""]
    evaluations: Count
    failures: Count
    best: Population
    lowest_cost: Real[Array, ""]
    last_improvement: Int[Array, ""]
    hits: Hits | None
    snapshots: Snapshots | None

    @staticmethod
    def start(blank: Population, milestones: Array | None, triggers: Array | None) -> "RunStats":
        """The statistics before any evaluation. `blank` is one placeholder with the worst cost."""
        no_count = Count(jnp.uint32(0), jnp.uint32(0))
        hits = snapshots = None
        if milestones is not None:
            zeros = jnp.zeros(milestones.shape, jnp.uint32)
            hits = Hits(Count(zeros, zeros), jnp.full(milestones.shape, blank.costs))
        zero = jnp.int32(0)
        if triggers is not None:
            snapshots = Snapshots(jnp.full(len(triggers), worst(blank.costs.dtype)), jnp.int32(0))
        return RunStats(zero, no_count, no_count, blank, blank.costs, zero, hits, snapshots)

    def after_batch(
        self,
        scored: Population,
        genome_at: Callable[[Array], Genomes],
        used: Array,
        counts: Int[Array, " batch"] | None,
        milestones: Array | None,
        triggers: Array | None = None,
    ) -> "RunStats":
        """The statistics after one batch.

        Args:
            scored: The batch. Rows after the first `used` are padding, with the worst cost.
            genome_at: Gives the genome of a row, since an implicit population stores none.
            used: `()`. The number of rows that were evaluated.
            counts: The evaluations that each row took: more in a local search, and none if a host
                function has seen it before. None means 1.
            milestones, triggers: As in `Search`. None leaves `hits` or `snapshots` unchanged.
        """
        costs = scored.costs
        best_cost = self.best.costs
        cost, index, num_valid = lowest(costs, is_valid(costs))
        batch_best = Population(genome_at(index), cost, take(scored.details, index))
        hits = self.hits
        if hits is not None and milestones is not None:
            is_new = (cost <= milestones) & is_valid(cost) & ~is_valid(hits.costs)

            def add_hits(hits: Hits) -> Hits:
                rows = jnp.arange(len(costs), dtype=jnp.int32)
                first = jnp.where(costs[:, None] <= milestones, rows[:, None], rows[-1]).min(axis=0)
                end = first + 1 if counts is None else take(counts.cumsum(), first)
                return select(is_new, Hits(self.evaluations + end, take(costs, first)), hits)

            hits = batched_cond(is_new.any(), add_hits, hits)
        total = used if counts is None else counts.sum()
        snapshots = self.snapshots
        if snapshots is not None and triggers is not None:
            ends = jnp.arange(1, len(costs) + 1) if counts is None else counts.cumsum()
            snapshots = snapshots.update(triggers, self.evaluations, ends, total, costs, best_cost)
        evaluations = self.evaluations + total
        failures = used - num_valid if counts is None else ((counts > 0) & ~is_valid(costs)).sum()
        stats = replace(self, evaluations=evaluations, failures=self.failures + failures)
        best = select(cost < best_cost, batch_best, self.best)
        return replace(stats, best=best, hits=hits, snapshots=snapshots)

    def counting(self, evaluations: int, failures: Array) -> "RunStats":
        """Count evaluations that cannot become the best."""
        total = self.evaluations + evaluations
        return replace(self, evaluations=total, failures=self.failures + failures)

    def reset_best(self, condition: Array) -> "RunStats":
        """If `condition`, give the best the worst cost, so that any valid one replaces it."""
        return replace(self, best=self.best.only(~condition))

    def end_generation(self) -> "RunStats":
        generation = self.generation + 1
        lowest_cost = jnp.minimum(self.best.costs, self.lowest_cost)
        last = jnp.where(self.best.costs < self.lowest_cost, generation, self.last_improvement)
        return replace(self, generation=generation, lowest_cost=lowest_cost, last_improvement=last)
