"""The compiled steps of a run whose values come from the host.

A generation may evaluate several batches of candidates, each depending on the values of the last.
It is a pure function of those values. So it is first run with placeholder values, which reveals the
first batch; then again with that batch's true values, which reveals the next; and so on until all
are true. The engine's one generation function thus serves host functions too, and they are called
outside XLA, where a callback could deadlock.
"""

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
from evojax_core.engine.loop import ChunkInputs, ChunkState
from evojax_core.engine.objective import EvalRequest, HostAnswer
from evojax_core.engine.step import Search
from evojax_core.experiment.plan.structure import Structure, layout_of
from evojax_core.kernels.xla.target import Target, traced_for

Step = Callable[[ChunkInputs, Search, ChunkState], ChunkState]


class CompiledSteps:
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
            if step is advance:
                # The previous step has already returned it, as its `next_request`.
                requests[0] = None
            next_request = replay(advance, inputs, state, [])[1][0]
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


steps_of = functools.lru_cache(maxsize=32)(CompiledSteps)


def begin(inputs: ChunkInputs, search: Search, state: ChunkState) -> ChunkState:
    return check_stop(inputs, search, state._replace(run=search.begin(state.run.key)))


def advance(inputs: ChunkInputs, search: Search, state: ChunkState) -> ChunkState:
    run = search.advance(state.run)
    history = inputs.recorder.write(state.history, search, run, jnp.array(True))
    return check_stop(inputs, search, state._replace(run=run, history=history), True)


def check_stop(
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
