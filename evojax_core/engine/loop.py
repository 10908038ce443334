"""A chunk of generations for a batch of runs: the one function that `run` and `sweep` compile."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Bool, Int32, PyTree, UInt32

from evojax_core.engine.history import Recorder
from evojax_core.engine.step import RunState, Search
from evojax_core.engine.stopping import Limits, Stop
from evojax_core.kernels.records import record
from evojax_core.kernels.xla.cond import batched_cond, cond_any
from evojax_core.kernels.xla.fusion import select_rows, while_loop
from evojax_core.kernels.xla.target import is_fused
from evojax_core.settings import Bundle
from evojax_core.spaces import Genomes

T = TypeVar("T")


@record
class ChunkInputs:
    """Everything that a run needs besides its own state.

    Attributes:
        bare: The search, without its objective's `data` and `chosen`. Those come last among the
            leaves, so that the cells of a sweep can differ in them and still share a compilation.
        data: The arrays that the objective reads.
        chosen: The index of this run's function among the objective's variants.
        stage: How many times the population has doubled, under restarts.
    """

    bare: Bundle[Search]
    limits: Limits
    data: tuple[ArrayLike, ...]
    chosen: ArrayLike
    recorder: Recorder = eqx.field(static=True)
    stage: int = eqx.field(static=True, default=0)

    @property
    def search(self) -> Search:
        search = self.bare.open()
        objective = dataclasses.replace(search.objective, data=self.data, chosen=self.chosen)
        algorithm = search.algorithm.at_stage(self.stage)
        return dataclasses.replace(search, algorithm=algorithm, objective=objective)


class ChunkState(NamedTuple):
    """What a chunk takes and returns for each run.

    Attributes:
        history: The run's records, each packed into words.
        mean: The algorithm's mean, kept here so that reading a result needs no device.
        stop_reason: A `Stop`.
    """

    run: RunState
    history: UInt32[Array, "slots words"]
    mean: Genomes | None
    stop_reason: Int32[Array, ""]


class _Carry(NamedTuple):
    run: RunState
    stop_reason: Int32[Array, " runs"]
    history: UInt32[Array, "runs slots words"]
    completed: Int32[Array, ""]


def run_chunk(
    inputs: ChunkInputs,
    in_axes: PyTree,
    state: ChunkState,
    active: Bool[Array, " runs"],
    generations: Int32[Array, ""],
) -> tuple[ChunkState, Int32[Array, ""]]:
    """Advance each `active` run by up to `generations`. Returns the state, and how many were run.

    `in_axes` is as for `vmap`: it says which leaves of `inputs` differ from run to run. The state
    of a run at generation 0 needs only its key.

    Masking stopped runs in every generation would cost a pass over all populations. So the inner
    loop exits whenever a run stops, and the outer loop copies that run's state aside. The run is
    then advanced with the others as padding, and the copy is what is returned.
    """

    def per_run(function: Callable[..., T]) -> Callable[..., T]:
        def one(inputs: ChunkInputs, *args: PyTree) -> T:
            return function(inputs.search, inputs.limits, *args)

        if is_fused():
            # The batch is of one run, and without `vmap` its branches stay branches.
            return lambda *args: jax.tree.map(
                _with_axis, one(inputs, *jax.tree.map(_without_axis, args))
            )
        return lambda *args: jax.vmap(one, (in_axes, *[0] * len(args)))(inputs, *args)

    @per_run
    def begin(search: Search, limits: Limits, run: RunState) -> RunState:
        return batched_cond(run.stats.generation == 0, lambda run: search.begin(run.key), run)

    @per_run
    def stop_reason_of(search: Search, limits: Limits, run: RunState) -> Array:
        return limits.stop_reason(search, run, inputs.stage)

    @per_run
    def stop_reason_after(search: Search, limits: Limits, run: RunState) -> Array:
        return limits.stop_reason(search, run, inputs.stage, after_generation=True)

    @per_run
    def log(search: Search, limits: Limits, run: RunState, history: Array, active: Array) -> Array:
        return inputs.recorder.write(history, search, run, active)

    @per_run
    def algorithm_stops(search: Search, limits: Limits, run: RunState) -> PyTree:
        return search.converged(run), search.algorithm.wanted_stage(run.algorithm_state)

    advance = per_run(lambda search, limits, run: search.advance(run))
    mean_of = per_run(lambda search, limits, run: search.mean(run))

    def until_one_stops(carry: _Carry, active: Array) -> _Carry:
        limit = jnp.where(active.any(), generations, 0)

        def condition(carry: _Carry) -> Array:
            return (carry.completed < limit) & ~(active & (carry.stop_reason != Stop.RUNNING)).any()

        def generation(carry: _Carry) -> _Carry:
            run = advance(carry.run)
            count = carry.completed + 1
            stop_reason = stop_reason_after(run)
            is_due = inputs.recorder.is_due(run.stats.generation) | (stop_reason != Stop.RUNNING)
            any_due = ((active & is_due) | (count == generations)).any()
            history = cond_any(any_due, lambda old: log(run, old, active), carry.history)
            return _Carry(run, stop_reason, history, count)

        gathers = inputs.search.algorithm.traits.gathers_population
        return while_loop(condition, generation, carry, run.algorithm_state if gathers else None)

    def until_all_stop(carry: _Carry) -> _Carry:
        def body(outer: tuple[_Carry, Array, PyTree]) -> tuple[_Carry, Array, PyTree]:
            carry, active, final = outer
            carry = until_one_stops(carry, active)
            running = carry.stop_reason == Stop.RUNNING
            is_final = active & (~running | (carry.completed == generations))
            return carry, active & running, select_rows(is_final, carry[:2], final)

        carry, _, (run, stop_reason) = lax.while_loop(
            lambda outer: (outer[0].completed < generations) & outer[1].any(),
            body,
            (carry, active, carry[:2]),
        )
        return carry._replace(run=run, stop_reason=stop_reason)

    run = begin(state.run)
    carry = _Carry(run, stop_reason_of(run), state.history, jnp.int32(0))
    # The outer loop is a fifth of the compile time, and a fixed budget does not need it.
    stops_early = inputs.limits.stops_early or jax.eval_shape(algorithm_stops, run) != (None, None)
    # Nor does a fused kernel, which is traced for a batch of one run.
    stops_early = stops_early and not is_fused()
    carry = until_all_stop(carry) if stops_early else until_one_stops(carry, active)
    return ChunkState(
        carry.run, carry.history, mean_of(carry.run), carry.stop_reason
    ), carry.completed


_with_axis = functools.partial(lax.expand_dims, dimensions=[0])
_without_axis = functools.partial(lax.squeeze, dimensions=[0])
