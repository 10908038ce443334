"""Advances one run of a host problem, from each request for evaluations to the next."""

import contextlib
from collections.abc import Callable

import jax
import numpy as np

from evojax_core.engine.fronts import EvaluationLog
from evojax_core.engine.objective import EvalRequest, HostAnswer
from evojax_core.engine.stopping import Stop
from evojax_core.experiment.blackbox.steps import Step, advance, begin, check_stop, steps_of
from evojax_core.experiment.plan.grouping import Group
from evojax_core.experiment.plan.placement import local_devices
from evojax_core.experiment.plan.seeds import run_keys
from evojax_core.experiment.plan.structure import StateLayout, layout_of
from evojax_core.experiment.results.trials import Batch
from evojax_core.kernels.digests import digest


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
        # Caches `batch` until the request is answered.
        self._batch: Batch | None = None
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
        if self._batch is None:
            leaves = jax.tree.leaves((self.request.genomes, self.request.keys))
            content = digest(*(leaf[: self.request.used] for leaf in leaves))[:12]
            self._batch = Batch(self.generations + 1, len(self.answers), content)
        return self._batch

    @property
    def has_begun(self) -> bool:
        """Whether the `initial` solutions, if there are any, have been evaluated."""
        return self._step is not begin

    @property
    def evaluations(self) -> int:
        state = self._steps.unpacked(list(map(np.asarray, self._packed)))
        return int(self.layout.tree.unflatten(state).run.stats.evaluations)

    def answer(self, answer: HostAnswer) -> None:
        """Take the evaluations of `request`, or of `upcoming` if the run has stopped."""
        if self.request is None:
            self._host_stop = None
            self._begin_step(advance, self.upcoming)
        self._batch = None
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
        executable, placeholders = self._compiled(advance)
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
        self._steps = steps_of(self._structure.at_stage(stage), _device())
        self._last_generation = self._packed = self._steps.packed(state, np)
        self._begin_step(check_stop if self.generations else begin, None)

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
        if self._step is begin and stop_reason == Stop.EVALUATIONS:
            raise self.cell.budget_too_small()
        if answered < len(placeholders):
            self.request = jax.tree.map(np.asarray, requests[answered])
            return
        self._packed = packed
        self.request = None
        self.upcoming: EvalRequest = jax.tree.map(np.asarray, next_request)
        if self._step is not begin:
            self._last_generation = packed
            self.answers = []
        self.generations += self._step is advance
        if self._step is advance and isinstance(self.layout.shapes.run.fronts, EvaluationLog):
            self.logs.append(self.layout.tree.unflatten(self.state()).run.fronts)
        if stop_reason == Stop.RUNNING:
            self._begin_step(advance, self.upcoming)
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


def _device() -> jax.Device:
    """The default device, or the CPU in place of a TPU, which lacks full float64."""
    device = local_devices()[0]
    return jax.local_devices(backend="cpu")[0] if device.platform == "tpu" else device
