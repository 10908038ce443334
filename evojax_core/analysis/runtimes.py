"""Fixed-target statistics: success rates, expected running times and their distribution."""

import numpy as np
import pandas as pd

from evojax_core.analysis.trials import Trials, by_family
from evojax_core.settings.grouping import grouped

_RESAMPLES = 2000
_MOST_DRAWS_AT_ONCE = 1 << 22


def expected_running_time(hitting_times: np.ndarray, evaluations: np.ndarray) -> np.ndarray:
    """ERT along the last axis: all evaluations until success or the end, over the successes."""
    missed = np.isnan(hitting_times)
    spent, successes = np.where(missed, evaluations, hitting_times).sum(-1), (~missed).sum(-1)
    return np.where(successes > 0, spent / np.maximum(successes, 1), np.inf)


def ert_interval(
    hitting_times: np.ndarray, evaluations: np.ndarray, confidence: float
) -> np.ndarray:
    """The percentile bootstrap interval. A resample with no success has an infinite ERT."""
    generator, runs = np.random.default_rng(0), len(evaluations)
    batch = min(max(_MOST_DRAWS_AT_ONCE // runs, 1), _RESAMPLES)
    estimates = []
    for _ in range(0, _RESAMPLES, batch):
        picks = generator.integers(runs, size=(batch, runs))
        estimates.append(expected_running_time(hitting_times[picks], evaluations[picks]))
    tail = (1 - confidence) / 2
    return np.quantile(np.concatenate(estimates), [tail, 1 - tail], method="inverted_cdf")


def quartiles(values: np.ndarray, *, higher_is_better: bool) -> np.ndarray:
    """Along the first axis. A run with no value counts as the worst, so that it is not hidden."""
    ordered = np.sort(
        np.where(np.isnan(values), -np.inf if higher_is_better else np.inf, values), axis=0
    )
    places = (len(values) - 1) * np.array([0.25, 0.5, 0.75])
    below, above = ordered[np.floor(places).astype(int)], ordered[np.ceil(places).astype(int)]
    with np.errstate(invalid="ignore"):
        levels = below + (above - below) * (places % 1).reshape(-1, *[1] * (values.ndim - 1))
    return np.where(np.isfinite(levels), levels, np.nan)


def summary(cells: list[Trials], error: float | None, confidence: float) -> pd.DataFrame:
    if not 0 < confidence < 1:
        raise ValueError(f"confidence must lie between 0 and 1, not {confidence}.")
    rows = []
    for family, algorithms in by_family(cells).items():
        for algorithm, members in algorithms.items():
            # A run that never began says nothing about its algorithm.
            begun = np.concatenate([cell.result.generations > 0 for cell in members])
            if not begun.any():
                continue
            finals = np.concatenate([cell.curves[:, -1] for cell in members])[begun]
            evaluations = np.concatenate([cell.result.evaluations for cell in members])[begun]
            is_value = members[0].optimum is None
            lower, median, upper = quartiles(
                finals, higher_is_better=is_value and members[0].maximize
            )
            row = {"problem": family, "algorithm": algorithm, "runs": len(finals)}
            row |= {"measure": members[0].measure, "median": median}
            row |= {"lower_quartile": lower, "upper_quartile": upper}
            times = [t for cell in members if (t := cell.hitting_times(error)) is not None]
            if len(times) == len(members):
                hits = np.concatenate(times)[begun]
                low, high = ert_interval(hits, evaluations, confidence)
                row |= {"success_rate": np.isfinite(hits).mean()}
                row |= {"ert": float(expected_running_time(hits, evaluations))}
                row |= {"ert_low": low, "ert_high": high}
            rows.append(row)
    return pd.DataFrame(rows)


def ecdf(cells: list[Trials]) -> pd.DataFrame:
    """A column an algorithm, with a row at each number of evaluations where a share rises."""
    known = [cell for cell in cells if cell.result.milestones is not None]
    if not known:
        raise ValueError("An ECDF needs problems that know their optimum: Problem(optimum=...).")
    times = {}
    for algorithm, members in grouped(known, lambda cell: cell.algorithm).items():
        rows = [
            cell.result.milestones.evaluations[cell.result.generations > 0, 1:] for cell in members
        ]
        times[algorithm] = np.sort(np.concatenate(rows), axis=None)
    end = max(cell.result.evaluations.max() for cell in known)
    steps = np.unique(np.concatenate([[1, end], *(t[np.isfinite(t)] for t in times.values())]))
    shares = {
        name: np.searchsorted(t, steps, "right") / max(len(t), 1) for name, t in times.items()
    }
    return pd.DataFrame(shares, pd.Index(steps.astype(np.int64), name="evaluations"))
