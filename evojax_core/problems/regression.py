"""Finding a formula for data."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from numpy.typing import ArrayLike

from evojax_core.analysis.fronts import non_dominated
from evojax_core.engine.problem import Problem
from evojax_core.engine.scores import Score
from evojax_core.experiment.results.result import Result
from evojax_core.experiment.results.solution_sets import Front
from evojax_core.settings import check_integer
from evojax_core.settings.arrays import checked_numbers
from evojax_core.spaces import Program
from evojax_core.spaces.programs import Formula
from evojax_core.spaces.programs.language import DEFAULT_PRIMITIVES, variable_name
from evojax_core.spaces.programs.regression import RegressionProgram

_POWERS = ("sqrt", "square", "**")


def symbolic_regression(
    inputs: Any,
    targets: ArrayLike | str,
    *,
    cases: bool = False,
    name: str = "symbolic_regression",
    **options: Any,
) -> Problem:
    """Symbolic regression: the program with the least mean squared error on some data.

    A program whose output is not finite on some row is a failed evaluation. With constants and the
    primitives + and *, as by default, `GP` fits the constants, and never loses to the mean.

    Args:
        inputs: An array or a DataFrame, with one row per example. A DataFrame's columns name the
            variables, with an underscore for any character that cannot stand in a formula.
        targets: A number for each row, or the name of the DataFrame's column that holds them.
        cases: Whether to return each row's absolute error too, for `selection.EpsilonLexicase`.
        name: The problem's name in tables and plots.
        options: Those of `evo.Program`, such as `primitives`. The dtype is float64 by default,
            and with constants the default primitives include sqrt, square and **.

    Returns:
        A problem to minimise, for `evo.GP`.

    Example:
        x = jnp.linspace(-1, 1, 20)
        problem = evo.problems.symbolic_regression(x, x**2 + x)
    """
    if isinstance(targets, str):
        if targets not in getattr(inputs, "columns", ()):
            raise ValueError(f"inputs has no column {targets!r} to take the targets from.")
        column = targets
        targets = inputs[column]
        inputs = inputs.drop(columns=column)
    rows, values = checked_numbers(inputs, targets)
    if rows.ndim > 2 or values.size != len(values):
        raise ValueError(
            f"Each row needs a list of inputs and one target, not shapes {rows.shape[1:]} and "
            f"{values.shape[1:]}."
        )
    rows = rows.reshape(len(rows), -1)
    columns = list(getattr(inputs, "columns", ()))
    is_named = columns and all(isinstance(column, str) for column in columns)
    variables = [variable_name(column) for column in columns] if is_named else rows.shape[1]
    if options.get("dtype") is None:
        options["dtype"] = np.float64
    if options.get("primitives") is None:
        has_constants = options.get("constants", ()) is not None
        options["primitives"] = (*DEFAULT_PRIMITIVES, *_POWERS * has_constants)
    values = values.reshape(-1)
    space = Program(variables, **options)
    _check_range(values, space.dtype)
    can_scale = space.language.has("+") and space.language.has("*") and space.nodes >= 3
    if can_scale and space.constants is not None and len(rows) > 1:
        options.setdefault("depths", (1, 3))
        space = RegressionProgram(variables, rows, values, **options)
    args = rows.astype(space.dtype), values.astype(space.dtype)
    function = _with_case_errors if cases else _mean_squared_error
    return Problem(function, space, args=args, x64=space.x64, name=name)


def size_front(result: Result, *, run: int = 0) -> Front:
    """The feasible formulas of a final population that no other beats in both size and error.

    On `symbolic_regression`, `GP` keeps this front of everything that it has evaluated.

    Args:
        result: The result of a search for one objective on an `evo.Program` space.
        run: The run to take, if there are several.

    Returns:
        A `Front`, smallest formula first. Its values are the error, or other value of the problem,
        and the number of nodes.

    Example:
        x = jnp.linspace(-1, 1, 20)
        problem = evo.problems.symbolic_regression(x, jnp.abs(x))
        for member in evo.problems.size_front(evo.run(evo.GP(), problem, generations=10)):
            print(member.value, member.solution)
    """
    formulas = result.population.solutions
    errors = result.population.values
    if not isinstance(formulas, Formula) or errors.shape != formulas.nodes.shape:
        raise TypeError(
            "size_front needs a result of `run` or `sweep` with one objective on an evo.Program "
            "space. `load` gives formulas as text: repeat the call with its checkpoint instead."
        )
    if (violations := result.population.violations) is not None:
        errors = np.where(violations > 0, np.nan, errors)
    if errors.ndim == 2:
        formulas, errors = formulas[run], errors[run]
    points = np.column_stack([errors, formulas.nodes])
    valid = np.flatnonzero(np.isfinite(errors))
    costs = points * [-1 if result.maximize else 1, 1]
    kept = valid[non_dominated(costs[valid])]
    kept = kept[np.argsort(points[kept, 1])]
    maximize = (True, False) if result.maximize else False
    return Front(formulas[kept], points[kept], np.array(len(kept)), maximize, None, None)


def nguyen(function: int, *, seed: int = 0, **options: Any) -> Problem:
    """A symbolic regression benchmark of Nguyen's, on 20 uniform points in [-1, 1].

    Nguyen-1 to 4 are x + x² + … up to degree 3, 4, 5 and 6. Nguyen-5 is sin x² cos x - 1, and
    Nguyen-6 is sin x + sin(x + x²).

    Args:
        function: The benchmark's number, from 1 to 6.
        seed: The seed of the points.
        options: Those of `evo.Program`. By default programs have no constants.

    Returns:
        A problem to minimise, for `evo.GP`.

    Example:
        problem = evo.problems.nguyen(2)
    """
    function = check_integer(function, "nguyen's function", 1, 6)
    x = np.random.default_rng(seed).uniform(-1, 1, 20)
    others = {5: np.sin(x * x) * np.cos(x) - 1, 6: np.sin(x) + np.sin(x + x * x)}
    y = others.get(function, sum(x**power for power in range(1, function + 3)))
    options.setdefault("constants", None)
    return symbolic_regression(x, y, name=f"nguyen{function}", **options)


def _check_range(targets: np.ndarray, dtype: np.dtype) -> None:
    """Refuse targets whose squared errors would overflow, or underflow before they are small."""
    info = np.finfo(dtype)
    size = float(np.abs(targets.astype(float)).max())
    if size and not float(info.tiny) ** 0.5 / float(info.eps) < size < float(info.max) ** 0.45:
        advice = "Leave dtype at float64" if dtype == np.float32 else "Give them in other units"
        raise ValueError(
            f"{dtype} cannot hold the squared errors of targets of {size:g}. {advice}."
        )


def _mean_squared_error(program: Callable[[Array], Array], inputs: Array, targets: Array) -> Array:
    return jnp.mean((program(inputs) - targets) ** 2)


def _with_case_errors(program: Callable[[Array], Array], inputs: Array, targets: Array) -> Score:
    errors = jnp.abs(program(inputs) - targets)
    return Score(jnp.mean(errors**2), cases=errors)
