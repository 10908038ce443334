"""From a host function's outputs to costs."""

import dataclasses
import math
from collections.abc import Hashable, Iterable, Mapping

import jax
import numpy as np

from evojax_core.algorithms.base.population import OutputSpec, Population
from evojax_core.engine.objective import EvalRequest
from evojax_core.engine.problem import Problem
from evojax_core.engine.scores import Score, evaluation_of, parts_of
from evojax_core.experiment.results.trials import Output, as_score, is_bare_failure
from evojax_core.experiment.storage.trees import storable
from evojax_core.kernels.costs import is_valid, to_costs
from evojax_core.settings.grouping import grouped


def output_of(returned: object, name: str) -> Output:
    """A copy of what a function returned, since a simulator may fill the same array again."""
    if isinstance(returned, float):
        return float(returned)
    parts = parts_of(returned, name, host=True)
    if len(jax.tree.leaves(parts)) == parts.value.size == 1 and parts.value.dtype.kind == "f":
        return float(parts.value[0])
    # `aux` is converted as a checkpoint would convert it, so that resuming changes nothing.
    return dataclasses.replace(parts, aux=storable(parts.aux))


def assessed(problem: Problem, output: Output) -> tuple[str | None, float | None]:
    """Why an output is a failed evaluation, and its constraint violation. Either may be None."""
    if isinstance(output, float):
        is_perfect = output == (math.inf if problem.maximize is True else -math.inf)
        return None if math.isfinite(output) or is_perfect else f"returned {output}", None
    is_constrained = output.inequalities is not None or output.equalities is not None
    if not is_constrained and output.descriptor is None and np.isfinite(output.value).all():
        return None, None
    evaluation = _evaluation(problem, output, np.dtype(np.float64))
    if not is_valid(evaluation.costs):
        return "returned a part that is not finite", None
    violation = None if evaluation.details is None else evaluation.details.violation
    return None, None if violation is None else float(violation)


def output_spec_of(problem: Problem, outputs: Iterable[Output]) -> OutputSpec | None:
    """The structure of some outputs, or None if all are NaN. Large integers give int64 costs."""
    successes = [as_score(output) for output in outputs if not is_bare_failure(output)]
    if not successes:
        return None
    has_integers = any(score.value.dtype.kind == "i" for score in successes)
    is_exact = has_integers and all((score.value % 1 == 0).all() for score in successes)
    return OutputSpec.of(
        _evaluation(problem, successes[0], np.dtype(np.int64 if is_exact else np.float64))
    )


class OutputCheck:
    """Refuses an output whose structure differs from that of earlier ones."""

    def __init__(self, problem: Problem, output_spec: OutputSpec | None) -> None:
        self._problem = problem
        self._output_spec = output_spec
        self._passed: set[Hashable] = set()

    @property
    def has_seen_success(self) -> bool:
        return bool(self._passed)

    def __call__(self, output: Output, row: int) -> None:
        if is_bare_failure(output):
            return
        cost_type = (
            np.dtype(np.float64) if self._output_spec is None else self._output_spec.cost_type
        )
        if cost_type.kind == "i" and (as_score(output).value % 1 != 0).any():
            raise ValueError(
                f"{self._problem.name} gave {as_score(output).value} for candidate {row}, where "
                "the others gave integers beyond 2^53, which are ranked exactly. Give integers "
                "each time, or a bare NaN; or give floats each time, which rounds them."
            )
        if (shapes := _shapes(output)) in self._passed:
            return
        spec = OutputSpec.of(_evaluation(self._problem, as_score(output), cost_type))
        self._output_spec = self._output_spec or spec
        if spec != self._output_spec:
            raise ValueError(
                f"{self._problem.name} gave {spec} for candidate {row}, where the others gave "
                f"{self._output_spec}. Give the same parts each time, or a bare NaN."
            )
        self._passed.add(shapes)


def answer_to(
    request: EvalRequest, problem: Problem, output_spec: OutputSpec, outputs: Mapping[int, Output]
) -> Population:
    """The requested genomes with the costs of `outputs`, by row. Other rows get the worst."""
    scored = output_spec.unscored(request.size).with_genomes(request.genomes)
    is_plain = scored.details is None and output_spec.cost_type.kind == "f"
    if is_plain and all(isinstance(output, float) for output in outputs.values()):
        scored.costs[list(outputs)] = to_costs(np.array([*outputs.values()]), problem.maximize)
        return scored
    successes = [row for row, output in outputs.items() if is_plain or not is_bare_failure(output)]
    columns = jax.tree.leaves(scored.evaluation)
    for rows in grouped(successes, lambda row: _shapes(outputs[row])).values():
        stacked = jax.tree.map(
            lambda *parts: np.array(parts), *(as_score(outputs[r]) for r in rows)
        )
        _check_rounding(problem, stacked.value, output_spec.cost_type)
        evaluation = _evaluation(problem, stacked, output_spec.cost_type)
        for column, leaf in zip(columns, jax.tree.leaves(evaluation), strict=True):
            column[rows] = leaf
    return scored


def _check_rounding(problem: Problem, values: np.ndarray, cost_type: np.dtype) -> None:
    if values.dtype.kind != "i" or cost_type.kind == "i" or values.shape[1] > 1:
        return
    costs = np.unique(to_costs(values, problem.maximize))
    if len(costs) > 1 and float(costs[0]) == float(costs[1]):
        raise ValueError(
            f"{problem.name} gave integers near {abs(costs[0])} that float64 cannot tell apart, "
            "after smaller values that were ranked as floats. Scale or shift its values, or "
            "return float(value) to accept the rounding."
        )


def _shapes(output: Output) -> Hashable:
    if isinstance(output, float):
        return float
    leaves, tree = jax.tree.flatten(output)
    return tree, output.value.dtype, *map(np.shape, leaves)


def _evaluation(problem: Problem, parts: Score, cost_type: np.dtype) -> Population:
    parts = dataclasses.replace(parts, value=parts.value.astype(cost_type))
    return evaluation_of(parts, problem.name, problem.maximize, problem.slack)
