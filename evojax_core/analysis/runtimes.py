"""Fixed-target statistics: success rates, expected running times, and how those scale."""

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from evojax_core.analysis import pooling
from evojax_core.analysis.trials import Trials
from evojax_core.settings.grouping import grouped

Errors = float | Sequence[float] | None

NO_TARGET = (
    "Running times need runs with a target: a problem with one objective and no noise that knows "
    "its optimum, as in Problem(optimum=...), or a sweep with target=."
)
_RESAMPLES = 2000
_MAX_DRAWS_PER_BATCH = 1 << 22
_MAX_CACHED_RUNS = 200
_USUAL_ERRORS = (1e1, 1e-1, 1e-3, 1e-5)


def expected_running_time(hitting_times: np.ndarray, evaluations: np.ndarray) -> np.ndarray:
    """ERT along the last axis: evaluations until success or their end, per success."""
    missed = np.isnan(hitting_times)
    spent = np.where(missed, evaluations, hitting_times).sum(-1)
    successes = (~missed).sum(-1)
    return np.where(successes > 0, spent / np.maximum(successes, 1), np.inf)


def ert_interval(
    hitting_times: np.ndarray, evaluations: np.ndarray, cost_of_failure: float, confidence: float
) -> tuple[float, float]:
    """A Bayesian bootstrap interval, in which each end allows for one unobserved run.

    That run succeeds at once for the lower end, and fails for the upper. A plain bootstrap knows
    nothing of outcomes that the sample lacks, such as a failure, and covers far too seldom. For a
    rate of success alone, this construction gives the Clopper-Pearson interval.
    """
    succeeded = ~np.isnan(hitting_times)
    outcomes = np.column_stack([np.where(succeeded, hitting_times, evaluations), succeeded])
    # Sorted, so that the draws below give one interval whatever the order of the runs.
    outcomes = outcomes[np.lexsort(outcomes.T)]
    is_small = len(outcomes) <= _MAX_CACHED_RUNS
    batches = _cached_weights(len(outcomes)) if is_small else _weights(len(outcomes))
    # The last column of the weights is the unobserved run's.
    totals = [(weights[:, :-1] @ outcomes, weights[:, -1].copy()) for weights in batches]
    sums, extra_weight = map(np.concatenate, zip(*totals, strict=True))
    spent, successes = sums.T
    tail = round((1 - confidence) / 2 * (len(spent) - 1))
    low = np.partition((spent + extra_weight) / (successes + extra_weight), tail)[tail]
    if not succeeded.any():
        return float(low), np.inf
    highs = (spent + extra_weight * cost_of_failure) / successes
    return float(low), float(np.partition(highs, -1 - tail)[-1 - tail])


def _weights(runs: int) -> Iterator[np.ndarray]:
    generator = np.random.default_rng(0)
    batch = min(max(_MAX_DRAWS_PER_BATCH // runs, 1), _RESAMPLES)
    return (generator.standard_exponential((batch, runs + 1)) for _ in range(0, _RESAMPLES, batch))


@functools.lru_cache(maxsize=4)
def _cached_weights(runs: int) -> list[np.ndarray]:
    return list(_weights(runs))


def quartiles(values: np.ndarray, *, higher_is_better: bool) -> np.ndarray:
    """Along the first axis. A run with no value counts as the worst, so that it is not hidden."""
    worst = -np.inf if higher_is_better else np.inf
    ordered = np.sort(np.where(np.isnan(values), worst, values), axis=0)
    positions = (len(values) - 1) * np.array([0.25, 0.5, 0.75])
    below = ordered[np.floor(positions).astype(int)]
    above = ordered[np.ceil(positions).astype(int)]
    with np.errstate(invalid="ignore"):
        levels = below + (above - below) * (positions % 1).reshape(-1, *[1] * (values.ndim - 1))
    return np.where(np.isfinite(levels), levels, np.nan)


def listed(errors: Errors) -> list[float | None] | None:
    return None if errors is None else np.asarray(errors, float).reshape(-1).tolist()


def summary(cells: list[Trials], error: Errors, confidence: float) -> pd.DataFrame:
    """The table of `Study.summary`: one row per family, algorithm and target error."""
    if not 0 < confidence < 1:
        raise ValueError(f"confidence must lie between 0 and 1, not {confidence}.")
    errors = listed(error) or [None]
    is_list = error is not None and np.ndim(error) > 0
    rows = []
    for family, algorithms in pooling.by_family(cells).items():
        for algorithm, members in algorithms.items():
            budget = pooling.known_budget(members) if members[0].has_records else np.inf
            lower, median, upper = score_quartiles(members, budget)
            scores = {"runs": sum(len(c.runs) for c in members), "measure": members[0].measure}
            scores |= {"median": median, "lower_quartile": lower, "upper_quartile": upper}
            unfinished = min(budget, pooling.evaluations_reached(members))
            for level in errors:
                row: dict[str, object] = {"problem": family, "algorithm": algorithm}
                row |= {"error": level} if is_list else {}
                row |= scores | _success_columns(members, level, budget, confidence)
                row |= {"unfinished_at": unfinished} if np.isfinite(unfinished) else {}
                rows.append(row)
    return pd.DataFrame(rows)


def score_quartiles(cells: list[Trials], budget: float) -> np.ndarray:
    """Shape (3,): the quartiles of these cells' pooled scores within a budget."""
    scores = np.concatenate([cell.scores_at(budget) for cell in cells])
    return quartiles(scores, higher_is_better=cells[0].higher_is_better)


def pooled_runtimes(
    cells: list[Trials], error: float | None, budget: float
) -> tuple[np.ndarray, np.ndarray] | None:
    """All runs' hitting times and evaluations within a budget, or None if there is no target."""
    times = [cell_times for cell in cells if (cell_times := cell.hitting_times(error)) is not None]
    if len(times) < len(cells):
        return None
    hits = np.concatenate(times)
    evaluations = np.concatenate([cell.evaluations for cell in cells])
    return np.where(hits <= budget, hits, np.nan), np.minimum(evaluations, budget)


def _success_columns(
    cells: list[Trials], error: float | None, budget: float, confidence: float
) -> dict[str, float]:
    if (runtimes := pooled_runtimes(cells, error, budget)) is None:
        return {}
    hits, evaluations = runtimes
    cost_of_failure = min(max(cell.cost_of_failure for cell in cells), budget)
    low, high = ert_interval(hits, evaluations, cost_of_failure, confidence)
    ert = float(expected_running_time(hits, evaluations))
    return {"success_rate": np.isfinite(hits).mean(), "ert": ert, "ert_low": low, "ert_high": high}


def has_target(cell: Trials) -> bool:
    return cell.milestones is not None or cell.result.hitting_time is not None


class ERT(NamedTuple):
    """One algorithm's expected running time to one error on one family."""

    problem: str
    function: str
    dimension: int
    error: float
    algorithm: str
    runs: int
    successes: int
    ert: float


def ert(cells: list[Trials], errors: Sequence[float | None] | None) -> pd.DataFrame:
    """The table of `Study.ert`. An error of None is each problem's goal."""
    families = pooling.by_family(filter(has_target, cells)).values()
    rows = [row for algorithms in families for row in family_ert(algorithms, errors)]
    if not rows:
        raise ValueError(NO_TARGET)
    table = pd.DataFrame(rows)
    best = table.groupby(["problem", "error"], dropna=False)["ert"].transform("min")
    return table.assign(ratio=table["ert"] / best)


def family_ert(
    algorithms: dict[str, list[Trials]], errors: Sequence[float | None] | None
) -> list[ERT]:
    first = next(iter(algorithms.values()))[0]
    problem = first.family, first.function, first.dimension
    budgets = {name: pooling.known_budget(members) for name, members in algorithms.items()}
    rows = []
    for error in default_errors(first) if errors is None else errors:
        level = _goal(first) if error is None else error
        for name, members in algorithms.items():
            if (runtimes := pooled_runtimes(members, error, budgets[name])) is not None:
                is_hit = np.isfinite(runtimes[0])
                expected = float(expected_running_time(*runtimes))
                rows.append(ERT(*problem, level, name, len(is_hit), int(is_hit.sum()), expected))
    return rows


def _goal(cell: Trials) -> float:
    """The error that counts as a success by default, or NaN if the goal is a target value."""
    if cell.result.hitting_time is None:
        return float(cell.milestones.levels[-1])
    return np.nan if cell.tolerance is None else cell.tolerance


def default_errors(cell: Trials) -> list[float | None]:
    """Up to four of the errors that were recorded, and then None for the goal."""
    if cell.milestones is None:
        return [None]
    levels = cell.milestones.levels[1:]
    levels = levels[~(levels <= _goal(cell) * (1 + 1e-6))]
    usual = [error for error in _USUAL_ERRORS if np.isclose(levels, error, atol=0).any()]
    spread = levels[:: max(-(-len(levels) // len(_USUAL_ERRORS)), 1)].tolist()
    return [*(usual if len(usual) > 1 else spread), None]


def scaling(table: pd.DataFrame) -> pd.DataFrame:
    """From an `ert` table of one error, each algorithm's ERT on each function, by dimension."""
    dimensions = sorted(set(table["dimension"]))
    rows = []
    series = grouped(table.itertuples(), lambda row: (row.function, row.algorithm))
    for (function, algorithm), points in series.items():
        erts = {point.dimension: point.ert for point in points}
        solved = np.log([point for point in erts.items() if np.isfinite(point[1])])
        exponent = np.polyfit(solved[:, 0], solved[:, 1], 1)[0] if len(solved) > 1 else np.nan
        rows.append([function, algorithm, *(erts.get(d, np.nan) for d in dimensions), exponent])
    columns = ["function", "algorithm", *(f"{d}-D" for d in dimensions), "exponent"]
    return pd.DataFrame(rows, columns=columns)
