"""One generation of one run. Everything here is pure, and is vmapped over runs by the caller."""

import functools
import itertools
from dataclasses import replace

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Int, PRNGKeyArray, PyTree, Real, UInt32

from evojax_core.algorithms.base import population as populations
from evojax_core.algorithms.base.algorithm import Algorithm
from evojax_core.algorithms.base.population import Implicit, Population, batch_size
from evojax_core.engine.baseline import Baseline
from evojax_core.engine.checks import (
    cast_to_space,
    check_compatible,
    check_same_shapes,
    checked_pair,
)
from evojax_core.engine.fronts import EvaluationLog, FrontTracking, PastFronts
from evojax_core.engine.initial import RunStarts
from evojax_core.engine.objective import EvalContext, Objective
from evojax_core.engine.tracking import RunStats
from evojax_core.engine.validation import Validated
from evojax_core.kernels import random
from evojax_core.kernels.costs import is_feasible, is_valid
from evojax_core.kernels.random.threefry import as_key
from evojax_core.kernels.records import record
from evojax_core.kernels.trees import length, select, take, with_tail
from evojax_core.kernels.xla.cond import batched_cond
from evojax_core.kernels.xla.fusion import materialize_on_gpu
from evojax_core.settings.schedules import at_time
from evojax_core.spaces import Genomes, Weights

# Values of `EvalContext.batch`. Re-evaluated populations count up from `_SURVIVORS`.
_SEEDS, _CANDIDATES, _EXTRA_CANDIDATES, _CONFIRMATION, _SURVIVORS = range(5)


@record
class RunState:
    """The complete state of one run.

    Attributes:
        key: `(2,)`. The run's raw key data. It never changes: generation g draws from stream g.
        stats: Its counts and its best solution.
        algorithm_state: What `Algorithm.init` and `Algorithm.tell` return.
        latest: The latest candidates if the algorithm has no population of its own, or else None.
        context: The space's running state, if it has one. See `Space.context`.
        best_context: The context in which the best solution was evaluated.
        baseline: On a noisy problem with a starting solution, the comparison with that solution.
        validated: With a validation function, the best solution by it.
        position: `(2,)`. With `batches`, the loader's `Position` after the latest generation.
        fronts: With several objectives, what the host needs to measure the front over time.
    """

    key: UInt32[Array, "2"]
    stats: RunStats
    algorithm_state: PyTree
    latest: Population | None
    context: PyTree = None
    best_context: PyTree = None
    baseline: Baseline | None = None
    validated: Validated | None = None
    position: UInt32[Array, "2"] | None = None
    fronts: PastFronts | EvaluationLog | None = None

    def population(self, algorithm: Algorithm) -> Population:
        """The algorithm's population, or else its latest candidates."""
        members = algorithm.population(self.algorithm_state) if self.latest is None else self.latest
        assert members is not None
        return members


@record
class Search:
    """An algorithm and an objective: everything that stays fixed during a run.

    Attributes:
        algorithm: The algorithm, fitted to the objective's space.
        objective: Evaluates the candidates.
        initial: The genomes of the user's `initial` solutions, each run's own, or None.
        milestones: `(milestones,)`. The costs whose hitting times are recorded, or None.
        context: The space's context at the start of a run.
        triggers: `(triggers,)`. The evaluation counts at which the best cost is recorded, or None.
        front_tracking: What to keep of the past if there are several objectives, or None.
    """

    algorithm: Algorithm
    objective: Objective
    initial: Genomes | RunStarts | None = None
    milestones: Real[Array, " milestones"] | None = None
    context: PyTree = None
    triggers: UInt32[Array, " triggers"] | None = None
    front_tracking: FrontTracking | None = eqx.field(static=True, default=None)

    def begin(self, key: UInt32[Array, "2"]) -> RunState:
        """The state before the first generation, with `initial` evaluated."""
        check_compatible(self.algorithm, self.objective)
        objective = self.objective
        space = objective.space
        stats = RunStats.start(take(objective.blank(1), 0), self.milestones, self.triggers)
        seeds = objective.blank(0)
        initial, count, context = self._start(key)
        if initial is None and not objective.noise:
            initial = take(space.baseline, None)
        if initial is not None:
            eval_context = EvalContext(_keys(key, stats)[1], jnp.int32(1), _SEEDS, context)
            used = length(initial) if count is None else count
            seeds, stats = self._evaluate(initial, used, stats, eval_context)
            seeds = seeds.best(len(seeds))
        start = take(seeds.genomes, 0) if len(seeds) else None
        has_baseline = objective.noise and (start is not None or space.baseline is not None)
        baseline = Baseline(start, jnp.float32(0), jnp.float32(0)) if has_baseline else None
        algorithm = self.scheduled(stats)
        algorithm_state = algorithm.init(space, seeds, random.split(as_key(key), 1)[0])
        fields = algorithm_state, None, context, context, baseline
        position = None if objective.window is None else jnp.zeros(2, jnp.uint32)
        run = RunState(key, stats, *jax.tree.map(jnp.asarray, fields))
        run = self._validated(replace(run, position=position))
        if algorithm.population(run.algorithm_state) is None:
            candidates, _ = self._ask_shapes(run)
            size = batch_size(candidates)
            is_implicit = isinstance(candidates, Implicit)
            run = replace(
                run, latest=seeds.unscored(None, size) if is_implicit else objective.blank(size)
            )
        if self.front_tracking is None or objective.output_spec.objectives == 1:
            return run
        if not self.front_tracking.is_unbounded:
            return replace(
                run, fronts=PastFronts.start(self.front_tracking.slots, run.population(algorithm))
            )
        size = batch_size(self._ask_shapes(run)[0])
        return replace(run, fronts=EvaluationLog.start(objective, seeds, size))

    def advance(self, run: RunState) -> RunState:
        """One generation: ask, evaluate, tell, and update the statistics."""
        objective = self.objective
        stats = run.stats
        algorithm = self.scheduled(stats)
        ask_key, evaluation_key, tell_key = _keys(run.key, stats)
        eval_context = EvalContext(evaluation_key, stats.generation + 1, _CANDIDATES, run.context)
        if objective.changes:
            # The old best cost is out of date, so only this generation's evaluations compete.
            stats = stats.reset_best(stats.generation > 0)

        candidates, pending = self._ask(algorithm, run.algorithm_state, ask_key)
        wanted = algorithm.wanted(run.algorithm_state)
        used = batch_size(candidates) if wanted is None else wanted
        scored, stats = self._evaluate(candidates, used, stats, eval_context)
        if objective.changes and objective.reevaluate:
            pending, stats = self._reevaluate(pending, stats, eval_context)
        state = algorithm.tell(objective.space, pending, scored, tell_key)
        check_same_shapes(algorithm, run.algorithm_state, state)
        # A loop's carry must keep its dtypes, which a user's `tell` may have promoted.
        state = jax.tree.map(lambda x, old: jnp.asarray(x, old.dtype), state, run.algorithm_state)

        context = run.context
        if context is not None and scored.details is not None:
            context = objective.space.gathered(context, scored.details.aux, is_valid(scored.costs))
        latest = None if run.latest is None else scored
        new = RunState(run.key, stats, state, latest, context, context, run.baseline, run.validated)
        if run.fronts is not None:
            fronts = run.fronts.after(eval_context.generation, new.population(algorithm), scored)
            new = replace(new, fronts=fronts)
        if objective.window is not None:
            new = replace(new, position=objective.window.position_after(eval_context.generation))
        if objective.noise:
            new = self._confirm(self._recommended(algorithm, run, new), new, eval_context)
        if objective.changes:
            # Keep the previous best if the new one failed or, under noise, lost feasibility.
            is_usable = is_valid(new.stats.best.costs)
            if objective.noise and objective.output_spec.is_constrained:
                is_usable &= is_feasible(new.stats.best.costs) | ~is_feasible(run.stats.best.costs)
            previous = run.stats.best, run.best_context
            best, best_context = select(is_usable, (new.stats.best, new.best_context), previous)
            new = replace(new, stats=replace(new.stats, best=best), best_context=best_context)
        return self._validated(replace(new, stats=new.stats.end_generation()))

    def max_evaluations(self, run: RunState) -> Int[Array, ""]:
        """The most evaluations that the next generation can use."""
        objective = self.objective
        wanted: int | Array | None = self.scheduled(run.stats).wanted(run.algorithm_state)
        if wanted is None:
            wanted = batch_size(self._ask_shapes(run)[0]) if run.latest is None else len(run.latest)
        count = jnp.asarray(wanted, jnp.int32)
        if objective.changes and objective.reevaluate:
            pending = populations.populations_in(self._ask_shapes(run)[1])
            survivors = sum(len(members) for members in pending if members.genomes is not None)
            count += jnp.where(run.stats.generation > 0, jnp.int32(survivors), 0)
        if (learning := self.algorithm.traits.learning) is not None:
            count *= 1 + learning.learner.most(objective.space)
        # `_confirm` evaluates one solution, and the baseline if there is one.
        return count + int(objective.noise is not None) + int(run.baseline is not None)

    def mean(self, run: RunState) -> Genomes | None:
        """The repaired centre of the search distribution, if the algorithm has one."""
        mean = self.scheduled(run.stats).mean(self.objective.space, run.algorithm_state)
        return None if mean is None else self.objective.space.repair(mean)

    def converged(self, run: RunState) -> Array | None:
        return self.scheduled(run.stats).converged(self.objective.space, run.algorithm_state)

    def scheduled(self, stats: RunStats) -> Algorithm:
        """The algorithm with each schedule replaced by its current value."""
        return at_time(self.algorithm, stats.generation, stats.evaluations.approximately())

    def _start(self, key: UInt32[Array, "2"]) -> tuple[Genomes | None, Array | None, PyTree]:
        """A run's initial genomes, how many of them count (None for all), and its first context."""
        if isinstance(self.initial, RunStarts):
            return self.initial.of_run(key)
        return self.initial, None, self.context

    def _ask_shapes(self, run: RunState) -> tuple[Genomes, PyTree]:
        algorithm = self.scheduled(run.stats)
        return jax.eval_shape(lambda: self._ask(algorithm, run.algorithm_state, as_key(run.key)))

    def _ask(self, algorithm: Algorithm, state: PyTree, key: Array) -> tuple[Genomes, PyTree]:
        """`algorithm.ask`, with its candidates checked and repaired unless they stay implicit."""
        space = self.objective.space
        candidates, pending = checked_pair(algorithm, algorithm.ask(space, state, key))
        if isinstance(candidates, Implicit):
            if not (self.objective.host or self.objective.encoded or algorithm.traits.learning):
                return candidates, pending
            candidates = candidates.built(space)
        candidates = space.repair(cast_to_space(space, candidates))
        # XLA does not vectorise a GPU reduction over rows of odd length. Fused into the objective's
        # sum, the sampling would then produce one gene per thread instead of four.
        return materialize_on_gpu(candidates) if space.size % 2 else candidates, pending

    def _evaluate(
        self, candidates: Genomes, used: int | Array, stats: RunStats, eval_context: EvalContext
    ) -> tuple[Population, RunStats]:
        """Evaluate the first `used` candidates, after any local search, and count them.

        Returns:
            The population for `tell`, in which padding has the worst cost, and the new statistics.
        """
        objective = self.objective
        size = batch_size(candidates)
        used = jnp.asarray(used, jnp.int32)
        is_used = jnp.arange(size, dtype=jnp.int32) < used
        learning = None if eval_context.batch == _SEEDS else self.algorithm.traits.learning
        genomes = candidates
        counts = None
        if learning is not None:
            genomes, counts = objective.local_search(learning.learner, candidates, eval_context)
            genomes, counts = select(is_used, (genomes, counts + 1), (candidates, 0 * counts))

        usual = self.algorithm.traits.usual_batch_size
        if objective.host:
            # A repeated candidate takes no call, so it does not count.
            scored, is_call = objective.evaluate_on_host(genomes, used, eval_context)
            counts = jnp.where(is_used & is_call, jnp.int32(1) if counts is None else counts, 0)
        elif usual is None or eval_context.batch != _CANDIDATES or 2 * usual > size:
            scored = objective.evaluate(genomes, used, eval_context)
        else:
            # A steady-state algorithm needs the rows after `usual` only in its first generation,
            # so they are evaluated in a branch that later generations skip.
            def with_extra(head: Population) -> Population:
                extra_context = eval_context._replace(batch=_EXTRA_CANDIDATES)
                extra = objective.evaluate(take(genomes, slice(usual, None)), used, extra_context)
                return with_tail(head, extra.evaluation)

            head = objective.evaluate(take(genomes, slice(usual)), used, eval_context).evaluation
            head = take(head, jnp.arange(size, dtype=jnp.int32) % usual)
            scored = batched_cond(used > usual, with_extra, head).with_genomes(genomes)
        scored = scored.only(is_used)

        def genome_at(row: Array) -> Genomes:
            if isinstance(candidates, Implicit):
                return candidates.genome(objective.space, row)
            return take(scored.genomes, row)

        # A lucky draw must not count as a hit, so under noise only `_confirm` records hits.
        milestones = None if objective.noise else self.milestones
        stats = stats.after_batch(scored, genome_at, used, counts, milestones, self.triggers)
        is_baldwinian = learning is not None and not learning.inherited
        return scored.with_genomes(candidates) if is_baldwinian else scored, stats

    def _reevaluate(
        self, pending: PyTree, stats: RunStats, eval_context: EvalContext
    ) -> tuple[PyTree, RunStats]:
        """Evaluate again each population in `pending`, which `tell` compares the offspring with."""
        batches = itertools.count(_SURVIVORS)

        def reevaluate(survivors: Population) -> Population:
            nonlocal stats
            if survivors.genomes is None or not len(survivors):
                return survivors
            # Placeholders and failed members keep the worst cost.
            is_stale = is_valid(survivors.costs) & (stats.generation > 0)
            used = jnp.where(is_stale, jnp.arange(1, len(survivors) + 1, dtype=jnp.int32), 0).max()
            batch_context = eval_context._replace(batch=next(batches))
            scored, stats = self._evaluate(survivors.genomes, used, stats, batch_context)
            return select(is_stale, scored, survivors)

        pending = populations.map_populations(reevaluate, pending)
        return pending, stats

    def _validated(self, run: RunState) -> RunState:
        if (validation := self.objective.validation) is None:
            return run
        inputs = self.objective.space, run.key, run.stats, run.best_context
        return replace(run, validated=validation.if_due(run.validated, *inputs))

    def _recommended(self, algorithm: Algorithm, before: RunState, after: RunState) -> Genomes:
        """The distribution's mean, or else the generation's best candidate.

        With `batches` it is the previous generation's, for which this generation's batch is fresh.
        """
        space = self.objective.space
        run = after if self.objective.window is None else before
        best = after.stats.best.genomes
        # The mean has had no local search, and under constraints it may be infeasible.
        if algorithm.traits.learning:
            return best
        is_constrained = self.objective.output_spec.is_constrained
        mean = None if is_constrained else algorithm.mean(space, run.algorithm_state)
        if mean is not None:
            return space.repair(mean)
        if run is after or (members := run.population(algorithm)).genomes is None:
            return best
        earlier = take(members.best(1), 0)
        return select(is_valid(earlier.costs), earlier.genomes, best)

    def _confirm(self, genome: Genomes, run: RunState, eval_context: EvalContext) -> RunState:
        """Under noise, evaluate the recommended solution with a fresh key and make it the best.

        The lowest cost in a noisy batch is biased low, so it is never reported. If there is
        a baseline, that is reported instead until the search has beaten it.
        """
        space = self.objective.space
        stats = run.stats
        baseline = run.baseline
        context = run.context
        rows = [(genome, context)]
        if baseline is not None:
            _, _, first_context = self._start(run.key)
            start = space.baseline if baseline.genome is None else baseline.genome
            rows.append((start, first_context))
        key = random.split(eval_context.key, 2, stream=2**31)[1]
        eval_context = EvalContext(key, eval_context.generation, _CONFIRMATION, context)
        scored = self._evaluate_rows(rows, eval_context)
        if context is not None and scored.details is not None:
            new_context = space.after_confirmation(context, take(scored.details.aux, 0))
            context = select(is_valid(scored.costs[0]), new_context, context)
        best = take(scored, slice(1))
        best_context = context
        if baseline is not None:
            # Only earlier comparisons choose between the two, so the reported cost is unbiased.
            is_beaten = baseline.is_beaten | ~is_feasible(scored.costs[1])
            start = take(scored, slice(1, 2)), first_context
            best, best_context = select(is_beaten, (best, context), start)
            other_cost = jnp.where(is_beaten, scored.costs[1], scored.costs[0])
            stats = stats.counting(1, ~is_valid(other_cost))
            baseline = baseline.update(*scored.costs)
        # Nothing reads the batch's own best after this, so an implicit one is never even built.
        stats = replace(stats, best=take(best, 0)).reset_best(jnp.array(True))
        genome_at = functools.partial(take, best.genomes)
        stats = stats.after_batch(best, genome_at, jnp.int32(1), None, self.milestones)
        run = replace(run, stats=stats, baseline=baseline)
        return replace(run, context=context, best_context=best_context)

    def _evaluate_rows(
        self, rows: list[tuple[Genomes, PyTree]], eval_context: EvalContext
    ) -> Population:
        """Evaluate one or two genomes, each in its own context."""
        objective = self.objective
        genomes, contexts = jax.tree.map(lambda *leaves: jnp.stack(leaves), *rows)
        is_large = isinstance(objective.space, Weights) and objective.space.is_large
        if objective.host or not is_large:
            return objective.evaluate(genomes, jnp.int32(len(rows)), eval_context, contexts)

        # One after the other, so that XLA need not copy a large model into a stack.
        def evaluate(is_first: Array) -> Population:
            genome, context = take(select(is_first, rows[0], rows[-1]), None)
            return take(
                objective.evaluate(genome, jnp.int32(1), eval_context, context).evaluation, 0
            )

        return jax.lax.map(evaluate, jnp.arange(len(rows)) == 0).with_genomes(genomes)


def _keys(key: UInt32[Array, "2"], stats: RunStats) -> PRNGKeyArray:
    """The next generation's three keys: to ask, to evaluate and to tell."""
    return random.split(as_key(key), 3, stream=stats.generation + 1)
