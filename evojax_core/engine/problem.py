"""`Problem`: an objective function with its space and its settings."""

import contextlib
import functools
import inspect
import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PyTree

from evojax_core._compat import Tracer
from evojax_core.algorithms.asynchronous import check_asynchronous
from evojax_core.algorithms.base.algorithm import Algorithm
from evojax_core.algorithms.base.population import Population
from evojax_core.algorithms.base.refusals import NeedsVector
from evojax_core.engine.batches import Batches
from evojax_core.engine.direct_call import output_of
from evojax_core.engine.foreign import ForeignProblem, arguments_of, package_of
from evojax_core.engine.scores import (
    checked_batch,
    evaluation_of,
    parts_of,
    rows_of_batch,
    values_of,
)
from evojax_core.engine.tracing import objective as tracing
from evojax_core.engine.validation import DEFAULT_INTERVAL, is_maximized
from evojax_core.kernels.records import Module
from evojax_core.settings import Bundle, check_integer
from evojax_core.settings.base import describe
from evojax_core.settings.bundle import LiveBundle, Untraced
from evojax_core.spaces import Space
from evojax_core.spaces.joined import Joined

# The tolerance on equality constraints in the CEC 2006 benchmark.
DEFAULT_SLACK = 1e-4
# Operating systems cannot wait for much longer at once.
_MAX_TIMEOUT = 2_000_000
# A function and its `args`.
_Call = tuple[Callable, tuple]


class Problem(Module):
    """A function to minimise or maximise over a space.

    Args:
        fn: `fn(solution, *args)` scores one solution with a number, a vector of objectives or
            an `evo.Score`. NaN, or an infinity in the bad direction, is a failed evaluation.
            A problem of `ioh` or `cocoex` is a host function that needs no other argument.
        space: The set of solutions, such as `evo.Real(-5, 5, shape=10)`.
        maximize: Whether higher values are better, or a list with that for each objective.
        args: Data for `fn`. Arrays and floats are traced; ints and other objects are static.
        batches: Any iterable of pytrees of arrays, such as a list, a generator or a data loader.
            Each generation takes the next, as `fn(solution, *args, batch)`, so the problem has
            shared noise. At its end the iterable is started again, if it can be.
        validation: A JAX function of one solution, and of `key=` if it has that parameter. It
            scores the starting solution, and the best so far after each `every` generations of
            `run`. Results report the best by this score, and `patience` applies to it.
        maximize_validation: Whether a higher validation score is better. It may be left out if
            the function's name says so, with a word such as "accuracy", "loss" or "error".
        host: Whether `fn` is plain Python, to be called one solution at a time with NumPy
            arrays and Python values. Its floats, in and out, are float64.
        batched: Whether `fn` scores many solutions at once. Each array that it gets and returns
            then has a leading axis of solutions, whose length varies. So has `key`, unless shared.
        timeout: The seconds after which a host function's call is a failed evaluation.
        catch: An exception class, or several, that make a host function's call a failed evaluation.
        trials: Whether a host function's calls are kept for `result.trials`. Without noise or
            time, a repeated candidate is then answered from them.
        noise: Passes `key=` to `fn`. "independent" gives each candidate its own key, and "shared"
            gives one key to a whole generation (common random numbers).
        timed: Whether to pass `generation=`, which is 1 for the first population.
        reevaluate: Whether survivors are evaluated again in each generation of a noisy or timed
            problem, so that they are compared with their offspring on equal terms.
        optimum: The best value, if it is known. Results then report the error.
        optimal_solution: A solution with that value, if one is known.
        front: `(points, objectives)`. Points on the true Pareto front, for IGD+.
        reference: `(objectives,)`. The reference point for hypervolume.
        slack: How far from 0 an equality constraint may be and still be met.
        held_out: A test score: a function of one solution, and of `key=` under noise, that the
            search never sees. Results give its value on their best solution, and do not count that
            call. Under noise it may be an integer n instead, for the mean of n fresh calls of `fn`.
        offset: A constant added to `fn` in float64 on the host, so that it costs no precision.
        x64: Whether `fn` runs with JAX's 64-bit dtypes. By default it does if the space, `args`,
            the data that `fn` captures or its integer arithmetic need them.
        encoded: Whether to pass `fn` the genome itself, such as the packed uint32 words of `Bits`.
        version: Any text that stands for what a checkpoint cannot inspect of a host function,
            such as files and compiled objects. Change it when one of those has changed.
        name: The name in tables and plots; by default the function's.
        labels: More columns for a sweep's table. Problems with the same "family" label are
            instances of one problem, and their runs are pooled in statistics.

    Example:
        def distance(x, centre):
            return jnp.sum((x - centre) ** 2)

        problem = evo.Problem(distance, evo.Real(-5, 5, shape=3), args=(jnp.ones(3),), optimum=0)
        problem.evaluate([1, 1, 3])  # 4.0
        evo.run(evo.DE(), problem, generations=50).best.error
    """

    space: Space
    # With `batches`, the arguments end with the first batch.
    _call: LiveBundle[_Call]
    _batches: Untraced[Batches | None] = eqx.field(static=True)
    _validation: LiveBundle[Callable[..., PyTree] | None]
    maximize_validation: bool = eqx.field(static=True)
    validation_interval: int = eqx.field(static=True)
    optimum: float | None
    optimal_solution: PyTree
    offset: float | None
    front: Float[np.ndarray, "points objectives"] | None
    reference: Float[np.ndarray, " objectives"] | None
    _held_out: LiveBundle[Callable[..., PyTree] | None]
    # The number of evaluations that the held-out score averages: of `_held_out`, or else of `fn`.
    held_out_draws: int = eqx.field(static=True)
    slack: float = eqx.field(static=True)
    maximize: bool | tuple[bool, ...] = eqx.field(static=True)
    host: bool = eqx.field(static=True)
    batched: bool = eqx.field(static=True)
    timeout: float | None = eqx.field(static=True)
    catch: tuple[type[Exception], ...] = eqx.field(static=True)
    trials: bool = eqx.field(static=True)
    version: str | None = eqx.field(static=True)
    # It is "shared" with `batches`, even if `fn` takes no key.
    noise: str | None = eqx.field(static=True)
    takes_key: bool = eqx.field(static=True)
    timed: bool = eqx.field(static=True)
    reevaluate: bool = eqx.field(static=True)
    x64: bool | None = eqx.field(static=True)
    encoded: bool = eqx.field(static=True)
    name: str = eqx.field(static=True)
    _labels: tuple[tuple[str, str | int | float], ...] = eqx.field(static=True)

    def __init__(
        self,
        fn: Callable[..., PyTree],
        space: Space | None = None,
        *,
        maximize: bool | Sequence[bool] = False,
        args: tuple[PyTree, ...] = (),
        batches: Iterable[PyTree] | Batches | None = None,
        validation: Callable[..., PyTree] | None = None,
        maximize_validation: bool | None = None,
        host: bool = False,
        batched: bool = False,
        timeout: float | None = None,
        catch: type[Exception] | Sequence[type[Exception]] = (),
        trials: bool = True,
        noise: str | None = None,
        timed: bool = False,
        reevaluate: bool = True,
        optimum: float | None = None,
        optimal_solution: PyTree = None,
        front: ArrayLike | Sequence | None = None,
        reference: ArrayLike | Sequence[float] | None = None,
        slack: float = DEFAULT_SLACK,
        held_out: Callable[..., PyTree] | int | None = None,
        offset: float | None = None,
        x64: bool | None = None,
        encoded: bool = False,
        version: str | int | None = None,
        name: str | None = None,
        labels: Mapping[str, str | int | float] | None = None,
    ) -> None:
        if (given := arguments_of(fn)) is not None:
            fn = given.fn
            host = True
            space = given.space if space is None else space
            maximize = maximize or given.maximize
            optimum = given.optimum if optimum is None else optimum
            version = given.name if version is None else version
            name = given.name if name is None else name
            labels = given.labels | dict(labels or {})
        if not callable(fn) or not isinstance(space, Space):
            raise TypeError(
                "Problem takes a function and then a space, as in "
                f"Problem(f, evo.Real(-5, 5, shape=10)), not {describe(fn)} and {describe(space)}."
            )
        if not isinstance(args, tuple | list):
            raise TypeError("Problem's args must be a tuple. For one argument, write args=(data,).")
        if noise not in (None, "independent", "shared"):
            raise ValueError(f"noise must be None, 'independent' or 'shared', not {noise!r}.")
        directions = np.asarray(maximize).reshape(-1).tolist()
        if not directions or any(direction not in (True, False) for direction in directions):
            raise TypeError(f"maximize must be True, False or a list of them, not {maximize!r}.")
        if not 0 <= slack < np.inf:
            raise ValueError(f"slack must be 0 or more, not {slack}.")
        if held_out is not None and not (callable(held_out) or noise):
            raise TypeError("held_out must be a function of one solution, or under noise a count.")
        _check_training(batches, validation, held_out, host=host)
        self._validation = LiveBundle(validation)
        self.maximize_validation = validation is not None and is_maximized(
            validation, maximize_validation
        )
        self.validation_interval = DEFAULT_INTERVAL
        self.timeout = _checked_timeout(timeout)
        self.catch = _checked_catch(catch)
        if not host and (self.timeout or self.catch):
            raise TypeError(
                "timeout and catch need host=True. A JAX function is compiled, so it cannot be "
                "interrupted and raises nothing: let it return NaN for a failure."
            )
        self.batched = bool(batched)
        self.trials = bool(trials)
        self._held_out = LiveBundle(held_out if callable(held_out) else None)
        draws = int(callable(held_out)) if held_out is None or callable(held_out) else held_out
        self.held_out_draws = check_integer(draws, "held_out, unless it is a function,", 0)
        self.maximize = tuple(map(bool, directions)) if directions[1:] else bool(directions[0])
        self.front = None if front is None else np.array(front, np.float64, ndmin=2)
        self.reference = None if reference is None else np.array(reference, np.float64, ndmin=1)
        self.slack = float(slack)
        self.space = space.widened() if host and x64 is not False else space
        if batches is not None:
            batches = batches if isinstance(batches, Batches) else Batches(batches)
            args = *args, batches.first
        self._batches = Untraced(batches)
        self._call = LiveBundle((fn, tuple(args)))
        self.optimum = None if optimum is None else float(optimum)
        self.optimal_solution = optimal_solution
        self._labels = tuple((labels or {}).items())
        self.offset = None if offset is None else float(offset)
        self.noise = noise or (None if batches is None else "shared")
        self.takes_key = noise is not None
        self.timed = bool(timed)
        self.reevaluate = bool(reevaluate)
        self.encoded = bool(encoded)
        self.host = bool(host)
        self.version = None if version is None else str(version)
        self.x64 = True if host else None if x64 is None else bool(x64 or space.x64)
        self.name = describe(getattr(fn, "func", fn)) if name is None else str(name)

    @property
    def call(self) -> Bundle[_Call]:
        """`fn` and `args`, flattened on each access so that in-place edits to them are seen."""
        return self._call.now()

    @property
    def fn(self) -> Callable[..., PyTree]:
        return self._call.open()[0]

    @property
    def args(self) -> tuple[PyTree, ...]:
        args = self._call.open()[1]
        return args if self.batches is None else args[:-1]

    @property
    def batches(self) -> Batches | None:
        return self._batches.value

    @property
    def labels(self) -> dict[str, str | int | float]:
        return dict(self._labels)

    @property
    def held_out(self) -> "Problem | None":
        """The held-out function as a problem of its own."""
        fn = self._held_out.open()
        if fn is None:
            return None
        noise = self.noise if self.takes_key else None
        return Problem(fn, self.space, host=self.host, noise=noise, x64=self.x64)

    @property
    def validation(self) -> "Problem | None":
        """The validation function as a problem of its own."""
        fn = self._validation.open()
        if fn is None:
            return None
        noise = "shared" if "key" in inspect.signature(fn).parameters else None
        return Problem(fn, self.space, maximize=self.maximize_validation, noise=noise, x64=self.x64)

    def without_loader(self) -> "Problem":
        """A copy for caches, which must not keep a loader and its worker processes alive."""
        return self.replace(_batches=Untraced(None))

    def labelled(self, labels: Mapping[str, object]) -> "Problem":
        """A copy with more labels. Its existing labels take precedence."""
        return self.replace(_labels=tuple((self.labels | dict(labels) | self.labels).items()))

    def suited_to(self, algorithm: Algorithm) -> "Problem":
        """This problem, with a numeric `Mixed` space as one vector if the algorithm needs that."""
        check_asynchronous(algorithm, is_host=self.host, changes=self.timed or bool(self.noise))
        if self.encoded or not Joined.can_join(self.space):
            return self
        try:
            algorithm.fitted(self.space)
        except NeedsVector:
            return self.replace(space=Joined(self.space))  # type: ignore[arg-type]
        return self

    def adapted(self, algorithm: Algorithm) -> Algorithm:
        """The algorithm as it suits this problem's direction, and its changes if it is timed."""
        if np.size(self.maximize) == 1 and np.all(self.maximize):
            algorithm = algorithm.for_maximised_problem()
        return algorithm.for_timed_problem() if self.timed else algorithm

    def with_precision(self, cache: tracing.TraceCache | None = None) -> "Problem":
        """This problem with `x64` decided, and with a 64-bit space if its data needs one."""
        if self.x64 is not None:
            return self
        wide_space = self.space.widened()
        if wide_space is self.space and wide_space.x64:
            return self.replace(x64=True)
        cache = {} if cache is None else cache
        with self.precision():
            functions = filter(None, (self, self.held_out, self.validation))
            needs_x64 = any(tracing.needs_64_bits(problem, cache) for problem in functions)
        if not needs_x64:
            return self.replace(x64=self.space.x64)
        widened = self.replace(x64=True, space=wide_space)
        try:
            with widened.precision():
                tracing.trace(widened, cache)
        except Exception as error:
            error.add_note(
                f"{self.name} was traced with 64-bit types, since its data or its arithmetic would "
                "lose digits or overflow in 32 bits. To keep 32 bits, pass Problem(x64=False)."
            )
            raise
        return widened

    def precision(self) -> contextlib.AbstractContextManager[object]:
        """A context manager that enables JAX's 64-bit mode if this problem needs it."""
        return jax.enable_x64(self.x64 or self.space.x64 or jax.enable_x64.value)

    def bound(
        self, argument: PyTree, key: object, generation: ArrayLike, call: _Call | None = None
    ) -> Callable[[], PyTree]:
        """`fn` with `argument` and `args` bound, and `key` and `generation` if it takes them.

        `call` replaces the problem's own `(fn, args)`.
        """
        fn, args = call or self._call.open()
        extras = {"key": key} if self.takes_key else {}
        if self.timed:
            extras["generation"] = generation
        return functools.partial(fn, argument, *args, **extras)

    def output_on(
        self, solution: PyTree, key: Array | None, generation: ArrayLike, call: _Call | None = None
    ) -> PyTree:
        """What `fn` returns for one solution. A batched one is given a batch of one."""
        if not self.batched:
            return self.bound(solution, key, generation, call)()
        if self.noise == "independent" and key is not None:
            key = key[None]
        batch = jax.tree.map(lambda leaf: leaf[None] if eqx.is_array(leaf) else leaf, solution)
        output = self.bound(batch, key, generation, call)()
        if self.host:
            return rows_of_batch(output, 1, self.name)[0]
        return jax.tree.map(lambda leaf: leaf[0], checked_batch(output, 1, self.name, host=False))

    def evaluation(self, output: object) -> Population:
        """An output of `fn`, as a cost with its `Details`."""
        parts = parts_of(output, self.name, host=self.host)
        return evaluation_of(parts, self.name, self.maximize, self.slack)

    def evaluate(
        self,
        solution: PyTree,
        *,
        key: Array | None = None,
        generation: int = 1,
        batch: PyTree = None,
    ) -> Any:
        """Evaluate one solution.

        Args:
            solution: The solution. Its numbers may lie outside their bounds.
            key: The key for a noisy problem; by default `jax.random.key(0)`.
            generation: The generation for a timed problem.
            batch: The batch for a problem with `batches`; by default its first.

        Returns:
            Its value as a NumPy scalar, or an array of shape `(objectives,)`. Inside a JAX
            transformation it is a traced array.
        """
        with output_of(self._on(batch), solution, key, generation) as output:
            value = values_of(output, self.name, host=self.host).squeeze()
        if isinstance(value, Tracer):
            return value if self.offset is None else value + self.offset
        number = np.asarray(value)[()]
        return number if self.offset is None else np.float64(number) + self.offset

    def violation(
        self,
        solution: PyTree,
        *,
        key: Array | None = None,
        generation: int = 1,
        batch: PyTree = None,
    ) -> float:
        """A solution's total constraint violation: 0 if feasible. Arguments as in `evaluate`."""
        with output_of(self._on(batch), solution, key, generation) as output:
            details = self.evaluation(output).details
        return 0.0 if details is None or details.violation is None else float(details.violation)

    def _on(self, batch: PyTree) -> "Problem":
        """This problem on one batch, by default the first."""
        if self.batches is None:
            if batch is not None:
                raise TypeError(f"{self.name} has no `batches`, so it takes no batch.")
            return self
        batch = self.batches.first if batch is None else self.batches.prepared(batch)
        return self.without_loader().replace(_call=LiveBundle((self.fn, (*self.args, batch))))

    def __repr__(self) -> str:
        direction = f", maximize={self.maximize}" if self.maximize else ""
        return f"Problem({self.name}, {self.space}{direction})"


def as_problem(value: Problem | ForeignProblem) -> Problem:
    """A problem of `ioh` or `cocoex` as a `Problem`. Anything else is left for `check_types`."""
    return Problem(value) if package_of(value) and callable(value) else value  # type: ignore[return-value]


def as_problems(value: Any) -> list[Problem]:
    """As `as_problem`, but a suite of `cocoex` or `ioh` gives all of its problems."""
    package = package_of(value)
    if package is None or callable(value):
        return [as_problem(value)]
    # Iterating over a `cocoex.Suite` would free each problem as the next one is made.
    members = map(value.get_problem, range(len(value))) if package == "cocoex" else value
    return list(map(as_problem, members))


def _check_training(batches: object, validation: object, held_out: object, *, host: bool) -> None:
    if host and (batches is not None or validation is not None):
        raise TypeError(
            "batches and validation need a JAX function. A host function can load its own data: "
            "with timed=True it gets the generation, and a callback can validate."
        )
    if validation is not None and not callable(validation):
        raise TypeError(
            f"validation must be a function of one solution, not {describe(validation)}. For a "
            "validation set, see problems.supervised."
        )
    if batches is not None and not (held_out is None or callable(held_out)):
        raise TypeError("With batches, held_out must be a function of one solution.")


def _checked_timeout(timeout: object) -> float | None:
    if timeout is None:
        return None
    is_number = isinstance(timeout, numbers.Real) and not isinstance(timeout, bool)
    if not is_number or not 0 < (seconds := float(timeout)) <= _MAX_TIMEOUT:  # type: ignore[arg-type]
        raise ValueError(
            f"timeout is a number of seconds above 0 and up to {_MAX_TIMEOUT:,}, or None for no "
            f"limit, not {timeout!r}."
        )
    return seconds


def _checked_catch(catch: Any) -> tuple[type[Exception], ...]:
    kinds = tuple(catch) if isinstance(catch, list | tuple) else () if catch is None else (catch,)
    if not all(isinstance(kind, type) and issubclass(kind, Exception) for kind in kinds):
        raise TypeError(
            "catch takes exception classes, as in catch=ValueError, catch=(OSError, KeyError) or "
            f"catch=Exception, not {catch!r}."
        )
    return kinds
