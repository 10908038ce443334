"""`State`: one run between two generations, as users see it."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PyTree, Real

from evojax_core._compat import broadcasting
from evojax_core.algorithms.base.population import Population
from evojax_core.algorithms.wrappers.wrapper import Wrapper, name_of
from evojax_core.engine.objective import Objective
from evojax_core.engine.step import RunState, Search
from evojax_core.kernels.counting import Count
from evojax_core.kernels.records import record
from evojax_core.settings import Bundle

T = TypeVar("T")


class Scored(NamedTuple):
    """One evaluated solution, or several along a leading `population` axis.

    Attributes:
        solution: The solution as the function sees it. None for a population that is never built.
        value: `(*population)` or `(*population, objectives)`. In the user's sign; NaN if failed.
        violation: `(*population)`. The total constraint violation, or None without constraints.
    """

    solution: PyTree
    value: Real[Array, "..."]
    violation: Float[Array, " *population"] | None = None


@record
class State:
    """A run between two generations. `record` and `stop` get one, and `init` and `step` return one.

    It is a pytree of arrays, so it can be the carry of `lax.scan`. Under `jax.vmap` every shape
    below gains the leading axis. What you do not read is not computed.

    Attributes:
        best: The best solution so far: its `solution`, `value` `()` and `violation` `()`.
        population: The same three for each member, with a leading axis `(population,)`.
        mean: The centre of the search distribution as a solution, or None if there is none.
        step_size: `()`. The typical step in the units of the variables, or None if there is none.
        algorithm: The algorithm's own state, such as a `CMAESState` or a `SHADEState`. It holds
            genomes and costs. Wrappers such as `Restarts` are looked through; under `Islands` each
            array has a leading axis of islands.
        wrappers: The state of each wrapper by its class name, such as `wrappers["Restarts"]`.
        generation: `()`, int32. The number of completed generations, 1 after `init`.
        evaluations: `()`. The number of evaluations, as a 64-bit count in two uint32 words. Read
            it with `int(...)` on the host, and with `.approximately()` in traced code.
        failures: `()`. The number of failed evaluations, as the same kind of count.
        run: The engine's complete state.

    Example:
        result = evo.run(
            evo.SHADE(),
            evo.problems.sphere(3),
            record={"F": lambda state: state.algorithm.memory_f.mean()},
            stop=lambda state: state.population.value.std() < 1e-6,
        )
    """

    run: RunState
    _best: Bundle[Scored]
    # The algorithm and the space, which the properties need, without the objective's data.
    _search: Bundle[Search]
    # Whether `init` widened the space to 64 bits for the problem's data. `step` must do the same.
    _is_widened: bool = eqx.field(static=True, default=False)

    @staticmethod
    def of(search: Search, run: RunState, is_widened: bool = False) -> "State":
        objective = dataclasses.replace(search.objective, data=(), variants=(), oracle=None)
        reader = Bundle.of(Search(search.algorithm, objective))
        return State(run, best_of(search, run), reader, is_widened)

    @property
    def best(self) -> Scored:
        return self._best.open()

    @property
    def population(self) -> Scored:
        return self._read(population_of)

    @property
    def mean(self) -> PyTree:
        def mean(search: Search, run: RunState) -> PyTree:
            return _decoded(search.objective, search.mean(run), run.context)

        return self._read(mean)

    @property
    def step_size(self) -> Float[Array, ""] | None:
        def step_size(search: Search, run: RunState) -> Array | None:
            algorithm = search.scheduled(run.stats)
            return algorithm.step_size(search.objective.space, run.algorithm_state)

        return self._read(step_size)

    @property
    def algorithm(self) -> PyTree:
        return self._layers()[-1][1]

    @property
    def wrappers(self) -> dict[str, PyTree]:
        return dict(self._layers()[:-1])

    @property
    def generation(self) -> Int[Array, ""]:
        return self.run.stats.generation

    @property
    def evaluations(self) -> Count:
        return self.run.stats.evaluations

    @property
    def failures(self) -> Count:
        return self.run.stats.failures

    def _layers(self) -> list[tuple[str, PyTree]]:
        """The class name and the state of each algorithm, from the outermost wrapper inwards."""
        algorithm = self._search.open().algorithm
        layers = [(type(algorithm).__name__, self.run.algorithm_state)]
        while isinstance(algorithm, Wrapper):
            inner = algorithm.inner(layers[-1][1])
            algorithm = algorithm.algorithm
            layers.append((type(algorithm).__name__, inner))
        return layers

    def _read(self, function: Callable[[Search, RunState], T]) -> T:
        """`function` of one run, mapped over any leading axes that `vmap` or `scan` has added."""

        def read(search: Bundle[Search], run: RunState) -> T:
            return function(search.open(), run)

        mapped = read
        for _ in range(self.generation.ndim):
            mapped = eqx.filter_vmap(mapped)
        with broadcasting():
            return mapped(self._search, self.run)


# A user's function of one run's state, which is traced: `stop`, or an entry of `record`.
StateFunction = Callable[[State], ArrayLike]


def best_of(search: Search, run: RunState) -> Bundle[Scored]:
    return Bundle.of(_scored(search.objective, run.stats.best, run.best_context), eqx.is_array)


def population_of(search: Search, run: RunState) -> Scored:
    return _scored(search.objective, run.population(search.algorithm), run.context)


def apply_record(name: str, function: StateFunction, search: Search, run: RunState) -> Array:
    """Call an entry of the user's `record`."""
    value = _apply(f"record[{name!r}]", function, search, run)
    if isinstance(value, Count):
        return value.approximately()
    if value is None:
        raise TypeError(
            f"record[{name!r}] returned None for {name_of(search.algorithm)}. An algorithm "
            "without a `mean` or a `step_size` has None for it: record jnp.nan in that case."
        )
    try:
        return jnp.asarray(value)
    except (TypeError, ValueError):
        raise TypeError(
            f"record[{name!r}] must return one array, not a {type(value).__name__}. Record each "
            "part under a name of its own."
        ) from None


def apply_stop(function: StateFunction, search: Search, run: RunState) -> Array:
    """Call the user's `stop`."""
    value = _apply("stop", function, search, run)
    is_array = eqx.is_array_like(value)
    if not is_array or jnp.shape(value) or jnp.result_type(value) != jnp.bool:
        raise TypeError(
            f"stop must return one boolean, not {jax.typeof(value) if is_array else value}. It "
            "gets the state of one run: compare, and reduce with .any() or .all()."
        )
    return jnp.asarray(value)


def _apply(name: str, function: StateFunction, search: Search, run: RunState) -> PyTree:
    try:
        return function(State.of(search, run))
    except jax.errors.JAXTypeError as error:
        raise TypeError(
            f"JAX cannot trace {name}: {str(error).splitlines()[0]}\nUse jax.numpy, and & and | in "
            "place of `and` and `or`. For plain Python, use callback=."
        ) from error
    except Exception as error:
        error.add_note(f"This came from {name}, on the state of {name_of(search.algorithm)}.")
        raise


def _decoded(objective: Objective, genomes: PyTree, context: PyTree) -> PyTree:
    space = objective.space
    return None if genomes is None else space.in_context(space.decode(genomes), context)


def _scored(objective: Objective, individuals: Population, context: PyTree) -> Scored:
    solution = _decoded(objective, individuals.genomes, context)
    violation = None if individuals.details is None else individuals.details.violation
    return Scored(solution, objective.values(individuals), violation)
