"""A chunk of generations for a block of runs: the one program that `run` and `sweep` compile."""

import dataclasses
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax

from evojax_core.engine.generation import Run, Search
from evojax_core.engine.history import Recorder
from evojax_core.engine.stopping import Limits, Stop
from evojax_core.kernels.branches import if_any, rarely
from evojax_core.kernels.records import record
from evojax_core.kernels.rooms import on_gpu
from evojax_core.kernels.traffic import overwritten
from evojax_core.settings import Bundle

# Below this, copying a block's state costs less than compiling a second generation.
_LEAST_BYTES_IN_PAIRS = 1 << 24


@record
class Job:
    """Everything that a run needs besides its own state."""

    # The search without its objective's `data` and `chosen`, which follow.
    bare: Bundle[Search]
    limits: Limits
    data: tuple[Any, ...]
    chosen: Any
    recorder: Recorder = eqx.field(static=True)
    stage: int = eqx.field(static=True, default=0)

    @property
    def search(self) -> Search:
        search = self.bare.open()
        objective = dataclasses.replace(search.objective, data=self.data, chosen=self.chosen)
        algorithm = search.algorithm.at_stage(self.stage)
        return dataclasses.replace(search, algorithm=algorithm, objective=objective)


class Progress(NamedTuple):
    """What a chunk takes and gives back for each run."""

    run: Run
    history: Any
    # The algorithm's mean, kept here so that reading a result needs no device.
    mean: Any
    verdict: Any


class _Block(NamedTuple):
    run: Run
    verdict: Array
    history: Array
    made: Array


def run_chunk(
    job: Job, axes: Any, progress: Progress, present: Array, generations: Array
) -> tuple[Progress, Array]:
    """Advance each `present` run by up to `generations`, and say how many were made.

    `axes` says which of the job's leaves differ from run to run. A run at generation 0 needs
    only its key.

    Selecting between the old and the new state in every generation would cost a pass over all
    populations. So a run that stops is copied out at that moment, and its lane idles on.
    """

    def for_each_run(function: Any) -> Any:
        def on_one(job: Job, *arguments: Any) -> Any:
            return function(job.search, job.limits, *arguments)

        return lambda *arguments: jax.vmap(on_one, (axes, *[0] * len(arguments)))(job, *arguments)

    @for_each_run
    def begin(search: Search, limits: Limits, run: Run) -> Run:
        return rarely(run.books.generation == 0, lambda run: search.begin(run.key), run)

    @for_each_run
    def verdict_of(search: Search, limits: Limits, run: Run) -> Array:
        return limits.verdict(search, run, job.stage)

    @for_each_run
    def advance(search: Search, limits: Limits, run: Run) -> Run:
        return search.advance(run)

    @for_each_run
    def recorded(search: Search, limits: Limits, run: Run, history: Array, active: Array) -> Array:
        return job.recorder.write(history, search, run, active)

    @for_each_run
    def mean_of(search: Search, limits: Limits, run: Run) -> Any:
        return search.mean(run)

    @for_each_run
    def own_rules(search: Search, limits: Limits, run: Run) -> Any:
        return search.converged(run), search.algorithm.wanted_stage(run.memory)

    def until_one_stops(block: _Block, active: Array) -> _Block:
        limit = jnp.where(active.any(), generations, 0)

        def goes_on(block: _Block) -> Array:
            return (block.made < limit) & ~(active & (block.verdict != Stop.RUNNING)).any()

        def generation(block: _Block) -> _Block:
            run, made = advance(block.run), block.made + 1
            verdict = verdict_of(run)
            due = job.recorder.is_due(run.books.generation) | (verdict != Stop.RUNNING)
            needed = ((active & due) | (made == generations)).any()
            history = if_any(needed, lambda old: recorded(run, old, active), block.history)
            return _Block(run, verdict, history, made)

        def two_generations(block: _Block) -> _Block:
            block = generation(block)
            return lax.cond(goes_on(block), generation, lambda block: block, block)

        return lax.while_loop(goes_on, two_generations if in_pairs else generation, block)

    def until_all_stop(block: _Block) -> _Block:
        def stretch(carry: tuple[_Block, Array, Any]) -> tuple[_Block, Array, Any]:
            block, active, kept = carry
            block = until_one_stops(block, active)
            running = block.verdict == Stop.RUNNING
            kept = overwritten(active & (~running | (block.made == generations)), block[:2], kept)
            return block, active & running, kept

        block, _, (run, verdict) = lax.while_loop(
            lambda carry: (carry[0].made < generations) & carry[1].any(),
            stretch,
            (block, present, block[:2]),
        )
        return block._replace(run=run, verdict=verdict)

    run = begin(progress.run)
    # A loop ends each turn in the buffers that it began in. Two generations get there uncopied.
    is_large = sum(leaf.nbytes for leaf in jax.tree.leaves(run.memory)) >= _LEAST_BYTES_IN_PAIRS
    in_pairs = on_gpu() and is_large and job.search.algorithm.mixes_rows
    block = _Block(run, verdict_of(run), progress.history, jnp.int32(0))
    # The outer loop is a fifth of the compile time, and a fixed budget does not need it.
    staggered = job.limits.staggered or jax.eval_shape(own_rules, run) != (None, None)
    block = until_all_stop(block) if staggered else until_one_stops(block, present)
    return Progress(block.run, block.history, mean_of(block.run), block.verdict), block.made
