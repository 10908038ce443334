"""`init` and `step`: the engine as pure functions, for your own jit, vmap, scan or shard_map."""

import contextlib
import dataclasses

import equinox as eqx
import jax
from jaxtyping import Array, ArrayLike, PRNGKeyArray, PyTree

from evojax_core._compat import broadcasting, fresh_traces, without_varying_types
from evojax_core.algorithms.base.algorithm import Algorithm
from evojax_core.engine.initial import initial_context, initial_genomes
from evojax_core.engine.objective import Objective
from evojax_core.engine.problem import Problem
from evojax_core.engine.state import Scored, State, best_of, population_of
from evojax_core.engine.step import RunState, Search
from evojax_core.engine.tracing.objective import TraceCache, TracedObjective, trace
from evojax_core.engine.tracing.recent import RecentTraces
from evojax_core.engine.user_code import UserCode
from evojax_core.kernels.random.threefry import key_words
from evojax_core.kernels.records import record
from evojax_core.settings import Bundle
from evojax_core.settings.schedules import with_budget


def check_types(algorithm: object, problem: object) -> None:
    if not isinstance(algorithm, Algorithm):
        hint = f" Call it: {algorithm.__name__}()." if isinstance(algorithm, type) else ""
        raise TypeError(f"The algorithm comes first, as in evo.GA(), not {algorithm!r}.{hint}")
    if not isinstance(problem, Problem):
        raise TypeError(f"The problem must be an evo.Problem(function, space), not {problem!r}.")


def init(algorithm: Algorithm, problem: Problem, key: Array, *, initial: PyTree = None) -> State:
    """Start a run, and evaluate its first population.

    Args:
        algorithm: The algorithm. Pass the same one to `step`.
        problem: A problem with a traced function.
        key: A JAX random key. Run i of `evo.run(..., seed=s)` has the key
            `jax.random.fold_in(jax.random.key(s), i)`.
        initial: Solutions to start from, as in `evo.run`.

    Returns:
        The `State` after generation 1.

    Example:
        import jax

        keys = jax.random.split(jax.random.key(0), 4)
        states = jax.vmap(lambda key: evo.init(evo.GA(), evo.problems.sphere(3), key))(keys)
        states.best.value  # shape (4,)
    """
    _check_arguments(algorithm, problem)
    if isinstance(key, int):
        raise TypeError(f"init takes a JAX key: jax.random.key({key}).")
    cache: TraceCache = {}
    with broadcasting():
        with fresh_traces():
            resolved = problem.with_precision(cache)
            _check_precision(resolved)
            is_widened = resolved.space is not problem.space
            inputs = _inputs(algorithm, problem, is_widened, cache)
        space = resolved.suited_to(algorithm).space
        start = initial_genomes(initial, space), initial_context(initial, space)
        return without_varying_types(lambda arguments: _init(*arguments), (inputs, key, *start))


def step(algorithm: Algorithm, problem: Problem, state: State) -> State:
    """Advance a run by one generation. No stopping rule applies.

    Args:
        algorithm: The algorithm that `init` was given.
        problem: The problem that `init` was given.
        state: The state from `init` or from an earlier `step`.

    Returns:
        The `State` one generation later.

    Example:
        import jax

        algorithm = evo.GA()
        problem = evo.problems.sphere(3)
        state = evo.init(algorithm, problem, jax.random.key(0))
        state = jax.lax.fori_loop(0, 99, lambda _, s: evo.step(algorithm, problem, s), state)
    """
    _check_arguments(algorithm, problem)
    with broadcasting():
        inputs = _inputs(algorithm, problem, state._is_widened)
        run, best = without_varying_types(lambda arguments: _step(*arguments), (inputs, state.run))
    return dataclasses.replace(state, run=run, _best=best)


def population(algorithm: Algorithm, problem: Problem, state: State) -> Scored:
    """Decode the current population of one run.

    Args:
        algorithm: The algorithm that `init` was given.
        problem: The problem that `init` was given.
        state: The state from `init` or `step`.

    Returns:
        The named tuple `(solution, value, violation)`, each with a leading population axis.

    Example:
        import jax

        algorithm = evo.GA()
        problem = evo.problems.sphere(3)
        state = evo.init(algorithm, problem, jax.random.key(0))
        solutions, values, _ = evo.population(algorithm, problem, state)
    """
    with broadcasting():
        search = _inputs(algorithm, problem, state._is_widened).search()
        return population_of(search, state.run)


def _check_arguments(algorithm: Algorithm, problem: Problem) -> None:
    check_types(algorithm, problem)
    if problem.host:
        raise TypeError(f"{problem.name} is a host function. Use evo.run or evo.AskTell.")
    if problem.batches is not None or problem.validation is not None:
        raise TypeError(
            f"{problem.name} has `batches` or `validation`, which need evo.run. In a loop of your "
            "own, give each step a Problem(fn, space, args=(batch,), noise='shared')."
        )
    _check_precision(problem)


def _check_precision(problem: Problem) -> None:
    if (problem.x64 or problem.space.x64) and not jax.enable_x64.value:
        raise RuntimeError(
            f"The problem {problem.name} needs 64-bit types, which `init` and `step` cannot switch "
            "on from inside your own transformations. Put your whole loop under "
            "`with jax.enable_x64():`, or use evo.run, which does that itself."
        )


@record
class _Inputs:
    """The argument of the jitted `_init` and `_step`.

    JAX keys its cache on the static fields, so it compiles again when the user's code changes.

    Attributes:
        algorithm: The algorithm as the user passed it.
        problem: The problem, with its space as the algorithm needs it.
        constants: The arrays that the objective function captures.
        traced: The objective function's jaxpr.
        code: The digests of the user's own operators and other parts. See `UserCode`.
        is_widened: As in `State`.
    """

    algorithm: Bundle[Algorithm]
    problem: Problem
    constants: tuple[ArrayLike, ...]
    traced: TracedObjective = eqx.field(static=True)
    code: tuple[str, ...] = eqx.field(static=True)
    is_widened: bool = eqx.field(static=True)

    def search(self, initial: PyTree = None, context: PyTree = None) -> Search:
        problem = self.problem
        data = [*self.constants, *problem.call.arrays]
        objective = Objective.build(problem, self.traced, data, self.traced.output_spec)
        algorithm = problem.adapted(self.algorithm.open()).fitted(problem.space)
        return Search(with_budget(algorithm, None, None), objective, initial, context=context)

    def tracing(self) -> contextlib.AbstractContextManager[None]:
        return fresh_traces() if self.code else contextlib.nullcontext()


_recent_inputs: RecentTraces[_Inputs] = RecentTraces()


def _inputs(
    algorithm: Algorithm, problem: Problem, is_widened: bool, cache: TraceCache | None = None
) -> _Inputs:
    """The inputs for one call. `init` passes a `cache`, and always traces the user's code.

    Tracing takes far longer than a generation, so `step` reuses the last trace until something
    that the code reads has changed.
    """
    if is_widened:
        problem = problem.replace(space=problem.space.widened(), x64=True)
        _check_precision(problem)
    problem = problem.suited_to(algorithm)
    bundle = Bundle.of(algorithm)

    def retrace() -> _Inputs:
        traced, data = trace(problem, {} if cache is None else cache)
        constants = tuple(data[: len(traced.jaxpr.constvars)])
        inputs = _Inputs(bundle, problem, constants, traced, (), is_widened)
        return dataclasses.replace(inputs, code=tuple(UserCode().digests(inputs.search()).values()))

    cached = _recent_inputs.get((bundle, problem), retrace, refresh=cache is not None)
    return _Inputs(bundle, problem, cached.constants, cached.traced, cached.code, is_widened)


@jax.jit
def _init(inputs: _Inputs, key: PRNGKeyArray, *start: PyTree) -> State:
    with inputs.tracing():
        search = inputs.search(*start)
        return State.of(search, search.advance(search.begin(key_words(key))), inputs.is_widened)


@jax.jit
def _step(inputs: _Inputs, run: RunState) -> tuple[RunState, Bundle[Scored]]:
    with inputs.tracing():
        search = inputs.search()
        run = search.advance(run)
        return run, best_of(search, run)
