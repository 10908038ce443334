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
from evojax_core.kernels.control import if_any, rarely, select
from evojax_core.settings import Bundle


class Job(eqx.Module):
    """Everything that a run needs besides its own state."""

    # The search without its objective's `data` and `chosen`, which follow.
    bare: Bundle[Search]
    limits: Limits
    data: tuple[Any, ...]
    chosen: Any
    recorder: Recorder = eqx.field(static=True)

    @property
    def search(self) -> Search:
        search = self.bare.open()
        objective = dataclasses.replace(search.objective, data=self.data, chosen=self.chosen)
        return dataclasses.replace(search, objective=objective)


class Progress(NamedTuple):
    """What a chunk takes and gives back for each run."""

    run: Run
    history: Array
    # The algorithm's mean, kept here so that reading a result needs no device.
    mean: Any
    verdict: Array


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
        return limits.verdict(search, run)

    @for_each_run
    def advance(search: Search, limits: Limits, run: Run) -> Run:
        return search.advance(run)

    @for_each_run
    def record(search: Search, limits: Limits, run: Run, history: Array, active: Array) -> Array:
        return job.recorder.write(history, search, run, active)

    @for_each_run
    def mean_of(search: Search, limits: Limits, run: Run) -> Any:
        space = search.objective.space
        mean = search.now(run.books).mean(space, run.memory)
        return None if mean is None else space.repair(mean)

    def until_one_stops(carry: Any) -> Any:
        run, history, made, active, (kept, verdicts) = carry

        def goes_on(carry: Any) -> Array:
            _, _, made, verdict = carry
            return (made < generations) & ~(active & (verdict != Stop.RUNNING)).any()

        def generation(carry: Any) -> Any:
            run, history, made, _ = carry
            run, made = advance(run), made + 1
            verdict = verdict_of(run)
            due = job.recorder.is_due(run.books.generation) | (verdict != Stop.RUNNING)
            needed = (active & due).any() | (made == generations)
            history = if_any(needed, lambda old: record(run, old, active), history)
            return run, history, made, verdict

        run, history, made, verdict = lax.while_loop(
            goes_on, generation, (run, history, made, verdicts)
        )
        kept = select(active, (run, verdict), (kept, verdicts))
        return run, history, made, active & (verdict == Stop.RUNNING), kept

    run = begin(progress.run)
    verdict = verdict_of(run)
    active = present & (verdict == Stop.RUNNING)
    _, history, made, _, (run, verdict) = lax.while_loop(
        lambda carry: (carry[2] < generations) & carry[3].any(),
        until_one_stops,
        (run, progress.history, jnp.int32(0), active, (run, verdict)),
    )
    return Progress(run, history, mean_of(run), verdict), made
