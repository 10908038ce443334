"""Problems of the benchmark suites `ioh` and `cocoex`, which bring their own bounds and names.

Neither package is imported here: an object is recognised by the module of its class.
"""

import re
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from evojax_core.engine.scores import Score
from evojax_core.spaces import Bits, Integer, Mixed, Real, Space


class ForeignProblem(Protocol):
    """A problem of `ioh` or `cocoex`."""

    def __call__(self, x: Any, /) -> Any: ...


class Arguments(NamedTuple):
    """Such a problem, as arguments of `Problem`."""

    fn: Callable[[Any], object]
    space: Space
    name: str
    maximize: bool | list[bool]
    optimum: float | None
    labels: dict[str, str | int | float]


def package_of(value: object) -> str | None:
    """The package, "ioh" or "cocoex", that `value` is an object of, or else None."""
    packages = {cls.__module__.partition(".")[0] for cls in type(value).__mro__}
    return next(iter(packages & {"ioh", "cocoex"}), None)


def arguments_of(problem: Any) -> Arguments | None:
    package = package_of(problem)
    if package is None or not callable(problem):
        return None
    return _ioh_arguments(problem) if package == "ioh" else _coco_arguments(problem)


class CocoFunction:
    """A `cocoex` problem with its constraints, on the space that `arguments_of` gives it."""

    def __init__(self, problem: Any) -> None:
        self.problem = problem

    def __call__(self, x: np.ndarray | dict[str, np.ndarray]) -> object:
        x = np.hstack([x["integers"], x["reals"]]) if isinstance(x, dict) else x
        value = self.problem(x)
        has_constraints = self.problem.number_of_constraints
        return Score(value, self.problem.constraint(x)) if has_constraints else value


def _ioh_arguments(problem: Any) -> Arguments:
    meta = problem.meta_data
    low = np.asarray(problem.bounds.lb)
    high = np.asarray(problem.bounds.ub)
    space: Space = Real(low, high)
    if low.dtype.kind == "i":
        space = Bits(len(low)) if (low == 0).all() and (high == 1).all() else Integer(low, high)
    family = f"{meta.name}({meta.n_variables})"
    optimum = problem.optimum.y
    return Arguments(
        problem,
        space,
        name=f"{meta.name}({meta.n_variables}, instance={meta.instance})",
        maximize=meta.optimization_type.name == "MAX",
        optimum=optimum if np.isfinite(optimum) else None,
        labels={"family": family, "dimension": meta.n_variables, "instance": meta.instance},
    )


def _coco_arguments(problem: Any) -> Arguments:
    low = problem.lower_bounds
    high = problem.upper_bounds
    count = problem.number_of_integer_variables
    space: Space = Real(low, high)
    if count:
        integers = Integer(low[:count], high[:count])
        space = Mixed(integers=integers, reals=Real(low[count:], high[count:]))
    family = re.sub(r"_i[0-9]+", "", problem.id)
    labels = {"family": family, "dimension": problem.dimension, "instance": problem.id_instance}
    maximize = [False] * problem.number_of_objectives
    return Arguments(CocoFunction(problem), space, problem.id, maximize, None, labels)
