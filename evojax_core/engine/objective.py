"""A problem as the engine uses it: a function from a batch of genomes to their costs."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import ArrayLike, Bool, Int, PRNGKeyArray, PyTree, UInt32

from evojax_core.algorithms.base.population import Implicit, OutputSpec, Population, batch_size
from evojax_core.engine.batches import Window
from evojax_core.engine.problem import Problem
from evojax_core.engine.tracing.errors import UntraceableError
from evojax_core.engine.tracing.objective import BatchedObjective, TraceCache, trace
from evojax_core.engine.validation import Validation
from evojax_core.kernels import random
from evojax_core.kernels.costs import float_type, is_valid
from evojax_core.kernels.records import record
from evojax_core.kernels.trees import length, take
from evojax_core.kernels.xla.microbatch import map_rows
from evojax_core.operators.learning import Learner
from evojax_core.spaces import Genomes, Space

T = TypeVar("T")


class Variant(NamedTuple):
    """One of the functions that an `Objective` can switch between.

    Attributes:
        traced: A `TracedObjective` or a stand-in for one, or None for a host function.
        slots: The indices of its inputs in `Objective.data`.
    """

    traced: Any
    slots: tuple[int, ...]


class EvalContext(NamedTuple):
    """What an evaluation depends on besides its solution.

    Attributes:
        key: The generation's key for noise.
        generation: `()`. The generation that a timed function is given.
        batch: Which of the generation's batches this is. Each has independent noise.
        context: The space's running state, such as observation statistics. See `Space.context`.
    """

    key: PRNGKeyArray
    generation: Int[Array, ""]
    batch: int = 0
    context: PyTree = None


@record
class EvalRequest:
    """A batch of candidates for the host to evaluate.

    Attributes:
        genomes: The candidates, with a leading axis `(batch,)`.
        used: `()`. How many of them, from the front, to evaluate. The rest are padding.
        keys: `(batch, 2)`. Each candidate's raw key data, or None without noise.
        generation: `()`. The generation that a timed function is given.
        contexts: Each candidate's `Space.context`, or None.
    """

    genomes: Genomes
    used: Int[Array, ""]
    keys: UInt32[Array, "batch 2"] | Any
    generation: Int[Array, ""]
    contexts: PyTree

    @property
    def size(self) -> int:
        return length(self.genomes)


class HostAnswer(NamedTuple):
    """The host's reply to an `EvalRequest`.

    Attributes:
        scored: The candidates with their costs.
        is_call: `(batch,)`. Which rows took a call of the function. A repeated candidate does not.
    """

    scored: Population
    is_call: Bool[ArrayLike, " batch"]


@record
class Objective:
    """Evaluates genomes.

    It can hold the traced functions of several problems on one kind of space, and pick one with
    `lax.switch`. A sweep then compiles its algorithm once for all of them.

    Attributes:
        space: The problem's space.
        data: The arrays that the functions read: captured constants and `args`.
        chosen: `()`. The index of this run's function in `variants`.
        sign: `()` or `(objectives,)`. -1 where maximising: value = sign × cost + offset.
        offset: `()`. The problem's offset, or None.
        variants: The functions.
        output_spec: The shapes and dtypes of one evaluation's result.
        noise, timed, reevaluate, encoded, host: As in `Problem`.
        oracle: Is called in place of a host function while a generation is traced.
        window: The problem's `batches` for the coming generations, or None.
        validation: The problem's validation function, or None.
    """

    space: Space
    data: tuple[ArrayLike, ...]
    chosen: Any
    sign: Int[np.ndarray, " *objectives"]
    offset: float | None
    variants: tuple[Variant, ...] = eqx.field(static=True)
    output_spec: OutputSpec = eqx.field(static=True)
    noise: str | None = eqx.field(static=True)
    timed: bool = eqx.field(static=True)
    reevaluate: bool = eqx.field(static=True)
    encoded: bool = eqx.field(static=True)
    host: bool = eqx.field(static=True)
    oracle: Callable[[EvalRequest], HostAnswer] | None = eqx.field(static=True, default=None)
    window: Window | None = None
    validation: Validation | None = None

    @classmethod
    def of(
        cls, problem: Problem, cache: TraceCache | None = None, *, output_spec: Any = None
    ) -> Self:
        """Trace a problem. A host function cannot be traced, and needs its `output_spec`."""
        if problem.host:
            return cls.build(problem, None, [], output_spec)
        cache = {} if cache is None else cache
        traced, data = trace(problem, cache)
        window = None
        if problem.batches is not None:
            count = len(jax.tree.leaves(problem.batches.first))
            window = Window.blank(data[-count:])
            data = data[:-count]
        objective = cls.build(problem, traced, data, traced.output_spec)
        validation = _validation_of(problem, traced.output_spec, cache)
        return dataclasses.replace(objective, window=window, validation=validation)

    @classmethod
    def build(cls, problem: Problem, traced: object, data: Sequence, spec: OutputSpec) -> Self:
        """The objective with one variant, from a function that has been traced already."""
        return cls(
            problem.space,
            tuple(data),
            chosen=np.int32(0),
            sign=np.where(problem.maximize, np.int32(-1), np.int32(1)),
            offset=problem.offset,
            variants=(Variant(traced, tuple(range(len(data)))),),
            output_spec=spec,
            noise=problem.noise,
            timed=problem.timed,
            reevaluate=problem.reevaluate,
            encoded=problem.encoded,
            host=problem.host,
        )

    @property
    def changes(self) -> bool:
        """Whether a solution's cost can differ from one generation to the next."""
        return self.timed or self.noise is not None

    def blank(self, size: int) -> Population:
        """A placeholder population with the worst cost, in the dtypes that `evaluate` returns."""
        return self.output_spec.unscored(0).blank(self.space, size)

    def evaluate(
        self, candidates: Genomes, used: Array, eval_context: EvalContext, contexts: PyTree = None
    ) -> Population:
        """The candidates with their costs.

        Args:
            candidates: Genomes, or an `Implicit` population, whose result has no genomes.
            used: How many candidates a host function must evaluate. A traced one evaluates all.
            eval_context: The key, the generation and the space's context.
            contexts: One context per candidate, in place of the shared one.
        """
        if self.host:
            return self.evaluate_on_host(candidates, used, eval_context, contexts).scored
        is_implicit = isinstance(candidates, Implicit)
        keys = self._candidate_keys(eval_context, batch_size(candidates))

        def evaluate_batch(variant: Variant) -> Population:
            def evaluate_implicit(solution: PyTree, index: Array) -> Population:
                return self._call(variant, eval_context, solution, take(keys, index))

            def evaluate_row(row: tuple[Genomes, Array | None, PyTree]) -> Population:
                genome, key, context = row
                inputs = eval_context if context is None else eval_context._replace(context=context)
                return self._call(variant, inputs, self._argument(genome), key)

            if isinstance(variant.traced, BatchedObjective):
                genomes = candidates.built(self.space) if is_implicit else candidates
                context = eval_context.context if contexts is None else contexts
                solutions = self.space.in_context(self._argument(genomes), context)
                data = self._data(variant, eval_context)
                key = eval_context.key if keys is None else keys
                count = length(genomes)
                return variant.traced.on_batch(data, solutions, count, key, eval_context.generation)
            if is_implicit:
                return candidates.map(self.space, evaluate_implicit)
            rows = candidates, keys, contexts
            return map_rows(evaluate_row, rows, variant.traced.widest, variant.traced.repeated)

        return self._switch(evaluate_batch).with_genomes(None if is_implicit else candidates)

    def evaluate_on_host(
        self, genomes: Genomes, used: Array, eval_context: EvalContext, contexts: PyTree = None
    ) -> HostAnswer:
        """As `evaluate`, for a host function."""
        size = length(genomes)
        if self.oracle is None:
            return HostAnswer(self.blank(size).with_genomes(genomes), np.ones(size, bool))
        keys = self._candidate_keys(eval_context, size)
        key_data = jax.random.key_data(eval_context.key if keys is None else keys)
        keys = jnp.broadcast_to(key_data, (size, 2)) if self.noise else None
        if contexts is None:
            contexts = jax.tree.map(lambda leaf: lax.broadcast(leaf, [size]), eval_context.context)
        return self.oracle(EvalRequest(genomes, used, keys, eval_context.generation, contexts))

    def local_search(
        self, learner: Learner, genomes: Genomes, eval_context: EvalContext
    ) -> tuple[Genomes, Int[Array, " batch"]]:
        """Improve each genome with `learner`. Also returns the evaluations that each took."""
        size = length(genomes)
        # A separate stream, so that the evaluation afterwards does not see the same noise.
        noise_key, search_key = random.split(eval_context.key, 2, stream=2**30 + eval_context.batch)
        eval_context = eval_context._replace(key=noise_key)
        rows = genomes, self._candidate_keys(eval_context, size), random.split(search_key, size)

        def improve(variant: Variant, row: tuple[Genomes, Array, Array]) -> tuple[Genomes, Array]:
            def cost(genome: Genomes) -> Array:
                return self._call(variant, eval_context, self._argument(genome), row[1]).costs

            genome, evaluations = learner.improve(row[2], row[0], cost, self.space)
            return genome, jnp.asarray(evaluations, jnp.int32)

        return self._switch(lambda variant: map_rows(functools.partial(improve, variant), rows))

    def values(self, population: Population) -> Array:
        """The population's costs as values in the user's sign, with NaN for failures."""
        costs = population.objectives
        if self.offset is None and costs.dtype.kind == "i":
            return costs * jnp.asarray(self.sign, costs.dtype)
        dtype = float_type(costs)
        values = jnp.asarray(self.sign, dtype) * costs.astype(dtype)
        if self.offset is not None:
            values += jnp.asarray(self.offset, dtype)
        return jnp.where(is_valid(costs), values, jnp.nan)

    def _argument(self, genome: Genomes) -> PyTree:
        return genome if self.encoded else self.space.decode(genome)

    def _candidate_keys(self, eval_context: EvalContext, size: int) -> PRNGKeyArray | None:
        if self.noise != "independent":
            return None
        return random.split(eval_context.key, size, stream=eval_context.batch)

    def _call(
        self, variant: Variant, eval_context: EvalContext, argument: PyTree, key: Array | None
    ) -> Population:
        """One evaluation. With no `key` of its own, it shares the generation's."""
        argument = self.space.in_context(argument, eval_context.context)
        key = eval_context.key if key is None else key
        return variant.traced(
            self._data(variant, eval_context), argument, key, eval_context.generation
        )

    def _data(self, variant: Variant, eval_context: EvalContext) -> list[ArrayLike]:
        batch = [] if self.window is None else self.window.batch_of(eval_context.generation)
        return [*(self.data[slot] for slot in variant.slots), *batch]

    def _switch(self, branch: Callable[[Variant], T]) -> T:
        return lax.switch(self.chosen, [functools.partial(branch, v) for v in self.variants])


def _validation_of(problem: Problem, spec: OutputSpec, cache: TraceCache) -> Validation | None:
    if (function := problem.validation) is None:
        return None
    try:
        traced, data = trace(function, cache)
    except UntraceableError as error:
        error.add_note("A validation function is always traced. For plain Python, use callback=.")
        raise
    for name, count in (
        (problem.name, spec.objectives),
        (function.name, traced.output_spec.objectives),
    ):
        if count > 1:
            raise ValueError(
                f"Validation chooses one best solution by one number, but {name} returns {count}."
            )
    interval = np.int32(problem.validation_interval)
    return Validation(tuple(data), interval, traced, problem.maximize_validation)
