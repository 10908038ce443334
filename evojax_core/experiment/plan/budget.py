"""The stopping rules that a user gives, checked and turned into the engine's limits."""

import dataclasses
import math
import numbers
from collections.abc import Iterable
from typing import Any

import numpy as np

from evojax_core.algorithms.base.population import OutputSpec
from evojax_core.engine.problem import Problem
from evojax_core.engine.state import StateFunction
from evojax_core.engine.stopping import MAX_GENERATIONS, Limits
from evojax_core.kernels import counting
from evojax_core.settings import check_integer

# COCO's 51 targets: five a decade, from 100 down to 1e-8.
DEFAULT_ERRORS = tuple(float(f"{10 ** (exponent / 5):.15g}") for exponent in range(10, -41, -1))
# With a target as its only rule, a run gives up after this long with no valid, feasible value.
_MAX_FAILED_GENERATIONS = 1000
# The rules that fix the length of a run. Checkpoints store their limits in this order.
_LENGTHS = "generations", "evaluations", "evaluations_per_variable"
Lengths = tuple[int | None, ...]


@dataclasses.dataclass(kw_only=True)
class Budget:
    generations: int | None = None
    evaluations: int | None = None
    target: float | None = None
    tolerance: float | None = None
    patience: int | None = None
    seconds: float | None = None
    stop: StateFunction | None = None
    evaluations_per_variable: int | None = None

    def __post_init__(self) -> None:
        for name in (*_LENGTHS, "patience"):
            if (value := getattr(self, name)) is not None:
                setattr(self, name, check_integer(value, name, 1))
        for name, minimum in (("target", -math.inf), ("tolerance", 0), ("seconds", 0)):
            if (value := getattr(self, name)) is not None:
                setattr(self, name, check_real(value, name, minimum))
        if all(value is None for value in vars(self).values()):
            raise ValueError(
                "There is no stopping rule, so this would never end. Give at least one of "
                "generations=, evaluations=, evaluations_per_variable=, target=, tolerance=, "
                "patience=, seconds= or stop=."
            )
        if self.target is not None and self.tolerance is not None:
            raise ValueError("Give target= (a value) or tolerance= (from the optimum), not both.")

    @staticmethod
    def of(lengths: Lengths) -> "Budget":
        """The budget with these `lengths`. The last ones may be left out."""
        rules: dict[str, Any] = dict(zip(_LENGTHS, lengths, strict=False))
        return Budget(**rules, seconds=math.inf)

    @property
    def lengths(self) -> Lengths:
        return tuple(getattr(self, name) for name in _LENGTHS)

    def on(self, variables: int) -> "Budget":
        """The budget of a problem with this many variables, whose `evaluations` is the total."""
        if self.evaluations_per_variable is None:
            return self
        total = self.evaluations_per_variable * variables
        evaluations = min(total, self.evaluations or total)
        return dataclasses.replace(self, evaluations=evaluations, evaluations_per_variable=None)

    @property
    def has_goal(self) -> bool:
        return self.target is not None or self.tolerance is not None

    def limits(self, problem: Problem, output_spec: OutputSpec) -> Limits:
        if output_spec.objectives > 1 and (self.has_goal or self.patience is not None):
            raise ValueError(
                f"{problem.name} has {output_spec.objectives} objectives, so there is no one best "
                "value for target, tolerance or patience. Stop by generations, evaluations or "
                "seconds."
            )
        bounded = any((self.generations, self.evaluations, self.patience, self.seconds))

        def at_most(value: int | None, maximum: int = MAX_GENERATIONS) -> int:
            return maximum if value is None else min(value, maximum)

        return Limits(
            generations=np.int32(at_most(self.generations)),
            evaluations=counting.Count.of(at_most(self.evaluations, counting.LARGEST)),
            target=np.minimum(
                self.target_cost(problem, output_spec.cost_type), output_spec.highest_cost
            ),
            patience=np.int32(at_most(self.patience)),
            failure_patience=np.int32(MAX_GENERATIONS if bounded else _MAX_FAILED_GENERATIONS),
            highest_cost=output_spec.highest_cost,
            has_target=self.has_goal,
            stops_early=self.has_goal or self.patience is not None or self.stop is not None,
            stop=self.stop,
        )

    def target_cost(self, problem: Problem, cost_type: np.dtype) -> np.ndarray:
        """The highest cost that meets the target. Without a target, the lowest possible cost."""
        if self.tolerance is not None:
            cost = costs_within(np.float64(self.tolerance), problem, cost_type)
            if (
                self.tolerance > 0
                and cost_type.kind == "f"
                and cost == costs_within(0.0, problem, cost_type)
            ):
                raise ValueError(
                    f"{problem.name} returns {cost_type}, which cannot tell its optimum "
                    f"{problem.optimum} from a value {self.tolerance} away. Use a float64 space, "
                    "or move the constant part of the function into Problem(offset=...)."
                )
            return cost
        if self.target is None:
            return _as_cost(-math.inf, cost_type)
        expected = _cost_of(self.target, problem)
        if (
            problem.offset
            and problem.optimum is not None
            and expected < _cost_of(problem.optimum, problem)
        ):
            raise ValueError(
                f"target={self.target} is a value, and lies beyond the optimum {problem.optimum} "
                f"of {problem.name}. For a distance from the optimum, use tolerance={self.target}."
            )
        return _as_cost(expected, cost_type)


def error_levels(errors: Iterable[float]) -> list[float]:
    """The keyword `errors`, checked and descending."""
    if isinstance(errors, str) or not np.iterable(errors):
        raise TypeError(f"errors takes a list of numbers, such as [1e-2, 1e-8], not {errors!r}.")
    levels = sorted({float(error) for error in errors}, reverse=True)
    if not all(0 <= error < np.inf for error in levels):
        raise ValueError(f"errors are distances from the optimum, so none is negative: {levels}.")
    return levels


def costs_within(errors: np.ndarray | float, problem: Problem, cost_type: np.dtype) -> np.ndarray:
    """The highest costs that lie within `errors` of the problem's optimum."""
    if problem.optimum is None:
        raise ValueError(
            f"The optimum of {problem.name} is not known, so there is no distance from it. "
            "Give Problem(optimum=...), or stop at a value with target=."
        )
    return np.vectorize(_as_cost, otypes=[cost_type], excluded={1})(
        _cost_of(problem.optimum, problem) + errors, cost_type
    )


def _cost_of(value: float, problem: Problem) -> float:
    shifted = value - problem.offset if problem.offset else value
    return -shifted if problem.maximize else shifted


def _as_cost(cost: float, cost_type: np.dtype) -> np.ndarray:
    if cost_type.kind == "f":
        with np.errstate(over="ignore"):
            return np.asarray(cost, np.float64).astype(cost_type)
    limits = np.iinfo(cost_type)
    return np.asarray(math.floor(max(limits.min, min(cost, limits.max))), cost_type)


def check_real(value: object, name: str, minimum: float) -> float:
    value = np.asarray(value).item() if getattr(value, "shape", None) == () else value
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}.")
    if not float(value) >= minimum:
        expected = "a number" if minimum == -math.inf else f"at least {minimum}"
        raise ValueError(f"{name} must be {expected}, not {value}.")
    # An int stays one, since a float would round it beyond 2^53.
    return value if isinstance(value, int) else float(value)
