"""One run of an `External` optimiser, in this process or on an executor's worker."""

import dataclasses
import functools
import math
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import PyTree

from evojax_core._compat import TracingOptions, compiler_options, synchronous_cpu
from evojax_core.algorithms.base.population import Population
from evojax_core.engine.objective import EvalContext, EvalRequest, Objective
from evojax_core.engine.problem import Problem
from evojax_core.engine.scores import Score
from evojax_core.experiment.blackbox.candidates import Candidates, solution_key, trial_on_vector
from evojax_core.experiment.blackbox.evaluator import POLL_SECONDS
from evojax_core.experiment.blackbox.outputs import OutputCheck, answer_to, output_spec_of
from evojax_core.experiment.blackbox.timeouts import GuardedCall, Outcome
from evojax_core.experiment.plan.budget import Budget
from evojax_core.experiment.plan.external import UNSUPPORTED, ExternalAlgorithm
from evojax_core.experiment.results.trials import Batch, Output, Trial
from evojax_core.kernels.costs import worst
from evojax_core.kernels.xla.target import Target, traced_for
from evojax_core.spaces import Genomes, Real, Space
from evojax_core.spaces.numeric import Numeric


class RunEnded(BaseException):
    """Leaves the optimiser. It is not an `Exception`, so that the optimiser does not catch it."""


@dataclasses.dataclass
class Progress:
    """What a run has done so far.

    Attributes:
        counts: The evaluation at which each new best was found.
        outputs: For each, a host function's `Output`, or the leaves of a traced one's evaluation.
        genome: The last of them.
        calls: A host function's calls that the log does not hold yet.
        has_returned: Whether the optimiser ended by itself.
        error: What ended it before its time, if anything did.
    """

    evaluations: int = 0
    failures: int = 0
    counts: list[int] = dataclasses.field(default_factory=list)
    outputs: list[PyTree] = dataclasses.field(default_factory=list)
    genome: Genomes = None
    calls: dict[Batch, Trial] = dataclasses.field(default_factory=dict)
    has_returned: bool = False
    error: BaseException | None = None


class Caller(NamedTuple):
    """What a run in the calling thread shares with its call. A worker has the defaults.

    Attributes:
        objective: The traced function, which cannot be sent to another process.
        log: Takes each new call of a host function, in place of `Progress.calls`.
        make_call: Makes a call of a host function.
        poll: Called about ten times a second.
    """

    objective: Objective | None = None
    log: Callable[[Batch, Trial], None] | None = None
    make_call: Callable[[GuardedCall], Outcome] = GuardedCall.__call__
    poll: Callable[[], None] | None = None


@dataclasses.dataclass
class ExternalRun:
    """Calls the optimiser with a function that counts. `logged` calls are not made again."""

    algorithm: ExternalAlgorithm
    problem: Problem
    options: TracingOptions
    budget: Budget
    seed: int
    logged: Mapping[Batch, Trial]

    def __call__(self, caller: Caller | None = None) -> Progress:
        progress = Progress()
        arguments = _with_bounds_broadcast(self.problem.space), self.budget.evaluations, self.seed
        try:
            fn = _CountingFunction(self, progress, caller or Caller())
            self.algorithm.optimise(fn, *arguments, **(self.algorithm.settings or {}))
            if not progress.evaluations:
                raise ValueError(f"{self.algorithm} returned without calling its function.")
            progress.has_returned = progress.error is None
        except RunEnded:
            pass
        except (Exception, KeyboardInterrupt) as error:
            # Some libraries wrap whatever their objective raises in an error of their own.
            if not isinstance(error.__cause__ or error.__context__, RunEnded):
                progress.error = progress.error or error
        if isinstance(progress.error, Exception):
            progress.error.add_note(f"This came from {self.algorithm} on {self.problem.name}.")
        return progress


class _CountingFunction:
    """The `fn` that an optimiser gets. After the end of the run, every call raises `RunEnded`."""

    def __init__(self, run: ExternalRun, progress: Progress, caller: Caller) -> None:
        self._progress = progress
        self._poll = caller.poll
        self._next_poll = -math.inf
        self._genome_of = _genome_reader(run.problem)
        self._left = run.budget.evaluations or 0
        self._lowest = math.inf
        self._score: Callable[[Genomes], tuple[float, PyTree]]
        if run.problem.host:
            self._score = _HostScorer(run, progress, caller)
            cost_type = np.dtype(np.float64)
        else:
            with run.options.applied():
                objective = caller.objective or Objective.of(run.problem)
            self._score = _traced_scorer(objective, run.options)
            cost_type = objective.output_spec.cost_type
        self._worst = float(worst(cost_type))
        has_goal = run.budget.has_goal
        # No cost is at most NaN.
        self._target = float(run.budget.target_cost(run.problem, cost_type) if has_goal else "nan")

    def __call__(self, x: PyTree) -> float:
        progress = self._progress
        if not self._left:
            raise RunEnded
        try:
            # Not before the first call: a checkpoint's first save must find that in the log.
            if self._poll and progress.evaluations and time.monotonic() >= self._next_poll:
                self._poll()
                self._next_poll = time.monotonic() + POLL_SECONDS
            genome = self._genome_of(x)
            cost, output = self._score(genome)
        except (Exception, KeyboardInterrupt) as error:
            # It is raised again outside the optimiser, which might hide it.
            progress.error = error
            self._left = 0
            raise RunEnded from None
        self._left -= 1
        progress.evaluations += 1
        if cost >= self._worst:
            progress.failures += 1
            return math.inf
        if cost < self._lowest:
            self._lowest = cost
            progress.counts.append(progress.evaluations)
            progress.outputs.append(output)
            progress.genome = genome
            if cost <= self._target:
                self._left = 0
        return cost

    def __deepcopy__(self, memo: object) -> "_CountingFunction":
        """Libraries copy their problems, and a copy would count by itself."""
        return self

    def __reduce__(self) -> str:
        raise TypeError(
            "The function of an External cannot be sent to another process, where its calls would "
            "not be counted. Switch off the optimiser's own workers, and pass executor= instead."
        )


class _HostScorer:
    def __init__(self, run: ExternalRun, progress: Progress, caller: Caller) -> None:
        self._run = run
        self._progress = progress
        self._make_call = caller.make_call
        self._log = caller.log or progress.calls.__setitem__
        problem = run.problem
        self._check = OutputCheck(problem, None)
        space = problem.space
        is_plain = type(space) is Real and not space.log and len(space.shape) == 1
        self._takes_genomes = is_plain and space.x64 and not (problem.batched or problem.encoded)

    def __call__(self, genome: Genomes) -> tuple[float, Output]:
        problem = self._run.problem
        number = self._progress.evaluations + 1
        content = b"".join(leaf.tobytes() for leaf in jax.tree.leaves(genome))
        batch = Batch(number, 0, solution_key(content).decode())
        if (trial := self._run.logged.get(batch)) is None:
            trial = self._new_trial(genome)
            if isinstance(trial.output, Score) and trial.output.value.size > 1:
                raise ValueError(f"{problem.name} has several objectives, but {UNSUPPORTED}")
            self._check(trial.output, 0)
            self._log(batch, trial)
        output = trial.output
        if isinstance(output, float):
            cost = -output if problem.maximize else output
            return math.inf if math.isnan(cost) else cost, output
        spec = output_spec_of(problem, [output])
        assert spec is not None, "Only a float is a bare failure."
        scored = answer_to(request_for(np.zeros(1)), problem, spec, {0: output})
        return float(scored.costs[0]), output

    def _new_trial(self, genome: Genomes) -> Trial:
        if self._takes_genomes:
            return trial_on_vector(self._run.problem, genome, self._make_call)
        batch = jax.tree.map(lambda leaf: leaf[None], genome)
        candidates = Candidates(self._run.problem, request_for(batch))
        return candidates.trials([0], self._make_call(candidates.call([0])))[0]


def request_for(genomes: Genomes) -> EvalRequest:
    used = len(jax.tree.leaves(genomes)[0])
    return EvalRequest(genomes, np.int32(used), None, np.int32(1), None)  # type: ignore[arg-type]


def _traced_scorer(
    objective: Objective, options: TracingOptions
) -> Callable[[Genomes], tuple[float, list[np.ndarray]]]:
    """One compiled call per evaluation, on the CPU, since a GPU's latency would be most of it."""
    leaves, tree = jax.tree.flatten(objective)
    with options.applied():
        leaves = jax.device_put(leaves, synchronous_cpu())
        compiled = _compiled(tree, tuple(map(_like, leaves)), options)

    def score(genome: Genomes) -> tuple[float, list[np.ndarray]]:
        with jax.enable_x64(options.x64):
            evaluation = list(map(np.asarray, compiled(genome, *leaves)))
        return float(evaluation[0]), evaluation

    return score


@functools.lru_cache(maxsize=256)
def _compiled(
    tree: PyTree, shapes: tuple[jax.ShapeDtypeStruct, ...], options: TracingOptions
) -> Callable[..., list[jax.Array]]:
    """A function of a genome and the objective's leaves. Instances of a function share it."""

    def evaluate(genome: Genomes, *leaves: jax.Array) -> list[jax.Array]:
        batch = jax.tree.map(lambda leaf: leaf[None], genome)
        context = EvalContext(jax.random.key(0), jax.numpy.int32(1))
        scored: Population = tree.unflatten(leaves).evaluate(batch, 1, context)
        return [leaf[0] for leaf in jax.tree.leaves(scored.evaluation)]

    blank = jax.eval_shape(lambda objective: objective.space.blank(1), tree.unflatten(shapes))
    genome = jax.tree.map(lambda like: jax.ShapeDtypeStruct(like.shape[1:], like.dtype), blank)
    with traced_for(Target.on("cpu")):
        lowered = jax.jit(evaluate).lower(genome, *shapes)
    return lowered.compile(compiler_options("cpu", threads=False, autotune=False))


def _like(leaf: jax.Array) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=leaf.sharding)


def _with_bounds_broadcast(space: Space) -> Space:
    """A numeric space with bounds of its own for each variable, as other libraries want them."""
    if not isinstance(space, Numeric):
        return space
    return space.replace(low=np.full(space.size, space.low), high=np.full(space.size, space.high))


def _genome_reader(problem: Problem) -> Callable[[PyTree], Genomes]:
    space = problem.space

    def admit(solution: PyTree) -> Genomes:
        with problem.precision():
            return jax.tree.map(np.array, space.admit(solution))

    if not isinstance(space, Numeric):
        return admit
    low, high, shape = space.low, space.high, (space.size,)
    is_integer = low.dtype.kind == "i"

    def clip(x: PyTree) -> Genomes:
        x = np.asarray(x)
        if x.shape != shape and (x.ndim or shape != (1,)):
            raise ValueError(f"fn takes one vector of shape {shape}, not of shape {x.shape}.")
        if is_integer and x.dtype.kind == "f":
            x = np.rint(x)
        # Unlike `clip`, these leave no NaN.
        return np.fmin(np.fmax(x, low), high).astype(low.dtype, copy=False).reshape(shape)

    return clip
