"""Digests of the jaxprs of a user's own operators, algorithms, spaces, schedules and metrics.

Executables and checkpoints are keyed on these digests, so neither is reused after a change to that
code or to anything that it reads.
"""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Iterator

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from evojax_core._compat import Tracer, fresh_traces
from evojax_core.algorithms.base.population import OutputSpec, Population
from evojax_core.engine.history import Recorder, apply_metric
from evojax_core.engine.objective import EvalContext, Variant
from evojax_core.engine.state import StateFunction, apply_record, apply_stop
from evojax_core.engine.step import RunState, Search
from evojax_core.engine.tracing.inspection import is_ours
from evojax_core.engine.tracing.objective import content_of, without_addresses
from evojax_core.engine.tracing.options import refusing_comparisons
from evojax_core.kernels.digests import digest
from evojax_core.kernels.random.threefry import as_key
from evojax_core.kernels.trees import take
from evojax_core.kernels.xla import jaxprs
from evojax_core.kernels.xla.target import Target, traced_for
from evojax_core.operators.crossover import Crossover
from evojax_core.operators.mutation import Mutation
from evojax_core.settings import Bundle, Part, Schedule
from evojax_core.settings.schedules import at_time
from evojax_core.spaces import Mixed, Space

_KEY = np.zeros(2, np.uint32)
_TRACED_SETTINGS_HINT = (
    "Your operators and algorithms are traced, and so are their float and array settings. Use "
    "jnp.where in place of `if`; or make a setting static, with `= equinox.field(static=True)`, "
    "so that each of its values is compiled separately."
)
# An operator that overrides only these methods sees one solution or one pair at a time.
_PER_SOLUTION = {"mutate", "recombine", "check", "__init__", "__repr__", "__eq__", "__hash__"}


class UserCode:
    """Digests the user's code in one call's searches. Those of equal structure share a trace."""

    def __init__(self, recorder: Recorder | None = None, stop: StateFunction | None = None) -> None:
        self._metrics = dict(recorder.metrics if recorder else ())
        self._records = dict(recorder.records if recorder else ())
        self._stop = stop
        self._cache: dict[Hashable, dict[str, str]] = {}

    def digests(self, search: Search) -> dict[str, str]:
        """Digests by the name that error messages show. Empty if the search has no user code."""
        parts = list(own_parts([search.algorithm, search.objective.space]))
        digests = self._derivative_digests(search)
        if not (parts or self._metrics or self._records or self._stop):
            return digests
        bundle = Bundle.of(_with_stub_objective(search))
        structure = bundle.layout, tuple(map(jax.typeof, bundle.arrays)), jax.enable_x64.value
        if structure not in self._cache:
            try:
                with refusing_comparisons(search.objective.space):
                    self._cache[structure] = self._trace_parts(bundle, parts, structure)
            except jax.errors.ConcretizationTypeError as error:
                error.add_note(_TRACED_SETTINGS_HINT)
                raise
        return digests | self._cache[structure]

    def _trace_parts(self, bundle: Bundle, parts: list[Part], key: tuple) -> dict[str, str]:
        search = bundle.open()
        digests = {}
        if parts:
            probes = [_probe(part, search.objective.space) for part in parts]
            if all(probes):
                texts = [_digest(*probe) for probe in probes if probe]
            else:
                batch_size = search.algorithm.traits.usual_batch_size
                texts = [_digest(_one_generation, bundle), str(batch_size)]
            digests["algorithm's code"] = digest(*texts)[:12]
        run_at = functools.partial(_run_shape, *key, tuple(digests.values()))
        if self._metrics:
            members = run_at(0)[1]
        for name, metric in self._metrics.items():
            measure = functools.partial(apply_metric, name, metric)
            digests[f"metrics.{name}"] = _digest(measure, Bundle.of(search.objective), members)[:12]
        for name, function in self._records.items():
            observe = functools.partial(apply_record, name, function)
            digests[f"record.{name}"] = _digest(observe, bundle, run_at(0)[0])[:12]
            _check_fixed_shape(name, observe, search, run_at)
        if self._stop is not None:
            test = functools.partial(apply_stop, self._stop)
            digests["stop"] = _digest(test, bundle, run_at(0)[0])[:12]
        return digests

    def _derivative_digests(self, search: Search) -> dict[str, str]:
        """A digest of the objective's custom derivative rules, which only a local search uses."""
        traced = search.objective.variants[0].traced
        learning = search.algorithm.traits.learning
        if not (learning and traced and jaxprs.has_custom_derivatives(traced.jaxpr)):
            return {}

        def local_search(search: Search) -> PyTree:
            eval_context = EvalContext(as_key(_KEY), jnp.int32(1), 0, search.context)
            learner = at_time(search.algorithm, 0, 0).traits.learning.learner  # type: ignore[union-attr]
            genomes = search.objective.space.blank(1)
            return search.objective.local_search(learner, genomes, eval_context)

        return {"problem's derivatives": _digest(local_search, Bundle.of(search))[:12]}


def own_parts(value: object) -> Iterator[Part]:
    """The parts within `value` that are of a user's class, or that hold a user's function."""
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from own_parts(item)
    elif isinstance(value, Part):
        members = [getattr(value, field.name) for field in dataclasses.fields(value)]
        if not is_ours(type(value)) or any(map(_is_user_function, members)):
            yield value
        yield from own_parts(members)


def _is_user_function(value: object) -> bool:
    if isinstance(value, Part):
        return False
    is_optax_optimizer = isinstance(value, tuple) and hasattr(value, "update")
    is_optax = str(getattr(value, "__module__", "")).startswith("optax.")
    is_optax_function = is_optax and "<locals>" not in getattr(value, "__qualname__", "<locals>")
    return is_optax_optimizer or (callable(value) and not is_optax_function)


def _probe(part: Part, space: Space) -> tuple | None:
    """A small function, followed by its arguments, that runs all the user's code in `part`.

    Returns None if only a whole generation would, which is slower to trace.
    """
    if isinstance(part, Schedule):
        return (lambda part: part.at(jnp.int32(0), jnp.float32(0))), Bundle.of(part)
    if not isinstance(part, Mutation | Crossover) or isinstance(space, Mixed):
        return None
    classes = [cls for cls in type(part).__mro__ if issubclass(cls, Part) and not is_ours(cls)]
    inherited = set(dir(Mutation if isinstance(part, Mutation) else Crossover))
    overridden = {name for cls in classes for name in vars(cls) if not name.startswith("_")}
    if (overridden & inherited) - _PER_SOLUTION:
        return None

    def vary(operator: Mutation | Crossover, space: Space) -> PyTree:
        operator = at_time(operator, jnp.int32(0), jnp.float32(0))
        solution = space.decode(take(space.blank(1), 0))
        if isinstance(operator, Mutation):
            return operator.mutate(as_key(_KEY), solution)
        return operator.recombine(as_key(_KEY), solution, solution)

    return vary, Bundle.of(part), Bundle.of(space)


def _one_generation(search: Search) -> PyTree:
    """Calls every hook that a run calls, so that all of them appear in one jaxpr."""
    run = search.advance(search.begin(jnp.asarray(_KEY)))
    rules = search.max_evaluations(run), search.converged(run)
    stage = search.algorithm.wanted_stage(run.algorithm_state)
    return run, rules, stage, search.mean(run), Recorder(1).observe(search, run)


def _digest(function: Callable[..., PyTree], *arguments: PyTree) -> str:
    """A digest of the jaxpr of `function` and of the constants that it captures."""

    def call_unbundled(*arguments: PyTree) -> PyTree:
        inputs = [item.open() if isinstance(item, Bundle) else item for item in arguments]
        return eqx.filter(function(*inputs), eqx.is_array_like)

    # Kernels differ by platform. Always tracing for the CPU lets a checkpoint move between devices.
    with fresh_traces(), traced_for(Target.on("cpu")):
        closed = jax.make_jaxpr(call_unbundled)(*arguments)
    text, constants = content_of(closed.jaxpr)
    captured_constants = [value for value in closed.consts if not isinstance(value, Tracer)]
    return digest(without_addresses(text), constants, *captured_constants)


@functools.lru_cache(maxsize=128)
def _run_shape(
    layout: tuple, avals: tuple, x64: bool, code: Hashable, stage: int
) -> tuple[RunState, Population]:
    """The abstract state of a run, and its population. `x64` and `code` only key the cache."""

    def begin(arrays: tuple[Array, ...]) -> tuple[RunState, Population]:
        search = _at_stage(Bundle(arrays, layout).open(), stage)
        run = search.begin(jnp.asarray(_KEY))
        return run, run.population(search.algorithm)

    return jax.eval_shape(begin, tuple(jax.ShapeDtypeStruct(a.shape, a.dtype) for a in avals))


def _at_stage(search: Search, stage: int) -> Search:
    return dataclasses.replace(search, algorithm=search.algorithm.at_stage(stage))


def _check_fixed_shape(
    name: str,
    observe: Callable[[Search, RunState], Array],
    search: Search,
    run_at: Callable[[int], tuple[RunState, Population]],
) -> None:
    """Refuse a record whose shape would change when a restart grows the population."""

    def shape_at(stage: int) -> tuple[int, ...]:
        function = functools.partial(observe, _at_stage(search, stage))
        return jax.eval_shape(function, run_at(stage)[0]).shape

    has_stages = search.algorithm.wanted_stage(run_at(0)[0].algorithm_state) is not None
    if has_stages and shape_at(0) != shape_at(1):
        raise ValueError(
            f"record[{name!r}] has shape {shape_at(0)}, but {shape_at(1)} once a restart has "
            "grown the population. Reduce over the members, or use `state.population`, whose size "
            "is fixed."
        )


@dataclasses.dataclass(frozen=True)
class _StubObjective:
    """Replaces the objective function while parts are traced, since it has a digest of its own."""

    output_spec: OutputSpec
    widest = 1
    repeated = 0

    def __call__(self, data: list, solution: PyTree, key: Array, generation: Array) -> Population:
        return take(self.output_spec.unscored(1), 0)


def _with_stub_objective(search: Search) -> Search:
    stub = Variant(_StubObjective(search.objective.output_spec), ())
    objective = dataclasses.replace(search.objective, data=(), variants=(stub,))
    # Hitting times and past fronts are left out too, so that a digest does not depend on them.
    return dataclasses.replace(search, objective=objective, milestones=None, front_tracking=None)
