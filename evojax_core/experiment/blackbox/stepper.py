"""Runs whose values come from the host, between calls of a compiled generation.

A generation may evaluate several batches of candidates, each depending on the values of the last.
It is a pure function of those values. So it is first run with placeholder values, which reveals the
first batch; then again with that batch's true values, which reveals the next; and so on until all
are true. The engine's one generation function thus serves host functions too, and they are called
outside XLA, where a callback could deadlock.
"""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable
from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from evojax_core._cache import cached_on_disk
from evojax_core.algorithms.asynchronous import is_asynchronous
from evojax_core.engine.fronts import EvaluationLog
from evojax_core.engine.loop import ChunkInputs, ChunkState
from evojax_core.engine.objective import EvalRequest, HostAnswer
from evojax_core.engine.step import Search
from evojax_core.engine.stopping import Stop
from evojax_core.experiment.plan.grouping import Group
from evojax_core.experiment.plan.placement import local_devices
from evojax_core.experiment.plan.seeds import run_keys
from evojax_core.experiment.plan.structure import StateLayout, Structure, layout_of
from evojax_core.experiment.results.trials import Batch
from evojax_core.kernels.digests import digest
from evojax_core.kernels.xla.target import Target, traced_for

Step = Callable[[ChunkInputs, Search, ChunkState], ChunkState]


class HostStepper:
    """One run of a host problem. It has a `request` until it stops.

    Args:
        group: The group of this cell alone.
        state: The run after a completed generation, at `stage`. By default, run `run` starts anew.
        compiling: A context that is entered around each compilation.

    Attributes:
        upcoming: The first request of the next generation, even if the run has stopped.
        logs: For an unbounded archive, one for each completed generation that it has yet to get.
    """

    def __init__(
        self,
        group: Group,
        run: int,
        state: list[np.ndarray] | None = None,
        stage: int = 0,
        compiling: Callable[[], contextlib.AbstractContextManager[object]] = contextlib.nullcontext,
    ) -> None:
        self.cell = group.first_cell
        self.run = run
        self._structure = group.structure
        self._compiling = compiling
        with jax.enable_x64():
            self._inputs = jax.device_put(group.shared_inputs[0].inputs, _device())
        self.request: EvalRequest | None = None
        # The answers given since the last completed generation.
        self.answers: list[HostAnswer] = []
        self.logs: list[EvaluationLog] = []
        self._host_stop: Stop | None = None
        self._keyed: tuple[EvalRequest, Batch] | None = None
        layout = layout_of(self._structure)
        if state is None:
            state = [np.zeros(like.shape, like.dtype) for like in layout.leaves]
            state[layout.indices.run.key] = run_keys([self.cell.seed], run + 1)[run]
        self.generations = int(state[layout.indices.run.stats.generation])
        self._start(state, stage)

    @property
    def layout(self) -> StateLayout:
        return self._steps.layout

    @property
    def batch(self) -> Batch:
        """The log's key for the current request."""
        assert self.request is not None
        if self._keyed is None or self._keyed[0] is not self.request:
            batch = batch_of(self.request, self.generations + 1, len(self.answers))
            self._keyed = self.request, batch
        return self._keyed[1]

    @property
    def has_begun(self) -> bool:
        """Whether the `initial` solutions, if there are any, have been evaluated."""
        return self._step is not _begin

    @property
    def evaluations(self) -> int:
        state = self._steps.unpacked(list(map(np.asarray, self._packed)))
        return int(self.layout.tree.unflatten(state).run.stats.evaluations)

    def answer(self, answer: HostAnswer) -> None:
        """Take the evaluations of `request`, or of `upcoming` if the run has stopped."""
        if self.request is None:
            self._host_stop = None
            self._begin_step(_advance, self.upcoming)
        self._keyed = None
        self.answers.append(answer)
        self._step_answers.append(answer)
        self._run_step()

    def stop(self, reason: Stop) -> None:
        """End the run after its last completed generation, for a reason that only the host sees."""
        self._host_stop = reason
        self.request = None

    def another_request(self, draw: int) -> EvalRequest:
        """As `upcoming`, but from other random numbers for each `draw` above 0.

        It comes from a generation that evaluates nothing, on a copy of the state with another key.
        """
        state = self._steps.unpacked(list(map(np.array, self._packed)))
        state[self.layout.indices.run.key][0] ^= np.uint32(draw % 2**32)
        executable, placeholders = self._compiled(_advance)
        with jax.enable_x64():
            request = executable(self._inputs, self._steps.packed(state, np), placeholders)[-1]
        return jax.tree.map(np.asarray, request)

    def state(self) -> list[np.ndarray]:
        """The leaves of the run's state after its last completed generation."""
        state = self._steps.unpacked(list(map(np.asarray, self._last_generation)))
        if self._host_stop is not None:
            state[self.layout.indices.stop_reason] = np.array(self._host_stop, np.int32)
        return state

    def _start(self, state: list[np.ndarray], stage: int) -> None:
        self.stage = stage
        self._steps = _steps_of(self._structure.at_stage(stage), _device())
        self._last_generation = self._packed = self._steps.packed(state, np)
        self._begin_step(_check_stop if self.generations else _begin, None)

    def _begin_step(self, step: Step, first: EvalRequest | None) -> None:
        self._step = step
        self._step_answers: list[HostAnswer] = []
        if first is None:
            self._run_step()
        else:
            self.request = first

    def _compiled(self, step: Step) -> tuple[jax.stages.Compiled, list[HostAnswer]]:
        if step not in self._steps.compiled:
            with self._compiling():
                self._steps.compile(step, self._inputs, self._packed)
        return self._steps.compiled[step]

    def _run_step(self) -> None:
        executable, placeholders = self._compiled(self._step)
        answered = len(self._step_answers)
        with jax.enable_x64():
            packed, stop_reason, requests, next_request = executable(
                self._inputs, self._packed, [*self._step_answers, *placeholders[answered:]]
            )
        stop_reason = Stop(np.asarray(stop_reason).item())
        # Checked before `initial` is evaluated, so that no call is made beyond the budget.
        if self._step is _begin and stop_reason == Stop.EVALUATIONS:
            raise self.cell.budget_too_small()
        if answered < len(placeholders):
            self.request = jax.tree.map(np.asarray, requests[answered])
            return
        self._packed = packed
        self.request = None
        self.upcoming: EvalRequest = jax.tree.map(np.asarray, next_request)
        if self._step is not _begin:
            self._last_generation = packed
            self.answers = []
        self.generations += self._step is _advance
        if self._step is _advance and isinstance(self.layout.shapes.run.fronts, EvaluationLog):
            self.logs.append(self.layout.tree.unflatten(self.state()).run.fronts)
        if stop_reason == Stop.RUNNING:
            self._begin_step(_advance, self.upcoming)
        elif stop_reason == Stop.RESIZING:
            self._resize()

    def _resize(self) -> None:
        """Continue with a population of another size. Arrays that keep their shape carry over."""
        state = self.state()
        algorithm_state = self._steps.layout.tree.unflatten(state).run.algorithm_state
        stage = int(self.cell.search.algorithm.wanted_stage(algorithm_state))  # type: ignore[arg-type]
        with self._compiling():
            likes = layout_of(self._structure.at_stage(stage)).leaves
        carried = [
            leaf if leaf.shape == like.shape else np.zeros(like.shape, like.dtype)
            for leaf, like in zip(state, likes, strict=True)
        ]
        self._start(carried, stage)


def batch_of(request: EvalRequest, generation: int, number: int) -> Batch:
    candidates = jax.tree.leaves((request.genomes, request.keys))
    return Batch(generation, number, digest(*(leaf[: request.used] for leaf in candidates))[:12])


def _device() -> jax.Device:
    """The default device, or the CPU in place of a TPU, which lacks full float64."""
    device = local_devices()[0]
    return jax.local_devices(backend="cpu")[0] if device.platform == "tpu" else device


class _CompiledSteps:
    """The compiled steps of one structure. For fast dispatch, state is one array per dtype."""

    def __init__(self, structure: Structure, device: jax.Device) -> None:
        self._platform = device.platform
        self._structure = structure
        self.layout = layout_of(structure)
        self._dtypes = list(dict.fromkeys(leaf.dtype for leaf in self.layout.leaves))
        self.compiled: dict[Step, tuple[jax.stages.Compiled, list[HostAnswer]]] = {}

    def packed(self, state: PyTree, xp: ModuleType) -> PyTree:
        return [
            xp.concatenate([leaf.reshape(-1) for leaf in state if leaf.dtype == dtype])
            for dtype in self._dtypes
        ]

    def unpacked(self, packed: PyTree) -> PyTree:
        state = []
        starts = dict.fromkeys(self._dtypes, 0)
        for like in self.layout.leaves:
            start = starts[like.dtype]
            starts[like.dtype] = end = start + math.prod(like.shape)
            state.append(packed[self._dtypes.index(like.dtype)][start:end].reshape(like.shape))
        return state

    def compile(self, step: Step, leaves: PyTree, packed: PyTree) -> None:
        def replay(step: Step, inputs: ChunkInputs, state: ChunkState, answers: PyTree) -> PyTree:
            requests: list[EvalRequest] = []

            def oracle(request: EvalRequest) -> HostAnswer:
                requests.append(request)
                if len(requests) <= len(answers):
                    return jax.tree.map(jnp.asarray, answers[len(requests) - 1])
                blank = inputs.search.objective.blank(request.size)
                return HostAnswer(blank, jnp.ones(request.size, bool))

            objective = dataclasses.replace(inputs.search.objective, oracle=oracle)
            search = dataclasses.replace(inputs.search, objective=objective)
            return step(inputs, search, state), requests

        def function(leaves: PyTree, packed: PyTree, answers: PyTree) -> PyTree:
            inputs = self._structure.tree.unflatten(leaves)
            state = self.layout.unflatten(self.unpacked(packed))
            state, requests = replay(step, inputs, state, answers)
            if step is _advance:
                # The previous step has already returned it, as its `next_request`.
                requests[0] = None
            next_request = replay(_advance, inputs, state, [])[1][0]
            packed = self.packed(self.layout.flatten(state), jnp)
            return packed, state.stop_reason, requests, next_request

        inputs: ChunkInputs = self._structure.tree.unflatten(self._structure.leaves)
        with self._structure.tracing():
            requests = jax.eval_shape(
                lambda inputs, state: replay(step, inputs, state, [])[1], inputs, self.layout.shapes
            )
        output_spec = inputs.search.objective.output_spec
        placeholders = []
        for request in requests:
            genomes = jax.tree.map(lambda like: np.zeros(like.shape, like.dtype), request.genomes)
            scored = output_spec.unscored(request.size).with_genomes(genomes)
            placeholders.append(HostAnswer(scored, np.zeros(request.size, bool)))
        with self._structure.tracing(), traced_for(Target.on(self._platform)), cached_on_disk():
            self.compiled[step] = (
                jax.jit(function).lower(leaves, packed, placeholders).compile(),
                placeholders,
            )


_steps_of = functools.lru_cache(maxsize=32)(_CompiledSteps)


def _begin(inputs: ChunkInputs, search: Search, state: ChunkState) -> ChunkState:
    return _check_stop(inputs, search, state._replace(run=search.begin(state.run.key)))


def _advance(inputs: ChunkInputs, search: Search, state: ChunkState) -> ChunkState:
    run = search.advance(state.run)
    history = inputs.recorder.write(state.history, search, run, jnp.array(True))
    return _check_stop(inputs, search, state._replace(run=run, history=history), True)


def _check_stop(
    inputs: ChunkInputs, search: Search, state: ChunkState, after_generation: bool = False
) -> ChunkState:
    limits = inputs.limits
    if is_asynchronous(search.algorithm):
        # Of each batch that it asks for, only one candidate is evaluated.
        unused = search.max_evaluations(state.run) - 1
        limits = dataclasses.replace(limits, evaluations=limits.evaluations + unused)
    stop_reason = limits.stop_reason(
        search, state.run, inputs.stage, after_generation=after_generation
    )
    return state._replace(mean=search.mean(state.run), stop_reason=stop_reason)
