"""Empirical distributions of running times, with or without COCO's simulated restarts."""

import itertools
import math
import zlib
from typing import NamedTuple

import numpy as np
import pandas as pd

from evojax_core.analysis import pooling
from evojax_core.analysis.pooling import By
from evojax_core.analysis.trials import Trials

# Past this many rises of the curves, rows are evenly spaced on a logarithmic scale.
_MAX_EXACT_ROWS = 5000
_ROWS_PER_DECADE = 100
# How many simulated runs stand for the failed runs on one target.
_SIMULATED_RUNS = 100
_MAX_RUNS_AT_ONCE = 500
# Curves with restarts go on to this multiple of the longest run.
_RESTART_HORIZON = 100

Algorithms = dict[str, list[Trials]]


class Curves(NamedTuple):
    """The ECDFs on some families of problems.

    Attributes:
        fractions: A row for each number of evaluations, and a column for each algorithm.
        budgets: For each algorithm, the median over families of its longest failed run, in the
            units of the rows. NaN if none failed.
        families: The number of families.
    """

    fractions: pd.DataFrame
    budgets: pd.Series
    families: int


def table(cells: list[Trials], by: By, *, per_variable: bool, restarts: bool) -> pd.DataFrame:
    """The table of `Study.ecdf`."""
    parts = curves(cells, by, per_variable=per_variable, restarts=restarts)
    tables = {key: part.fractions for key, part in parts.items()}
    return pd.concat(tables, names=pooling.names_in(by)) if by else tables[()]


def curves(
    cells: list[Trials], by: By, *, per_variable: bool, restarts: bool
) -> dict[tuple[object, ...], Curves]:
    """The ECDFs of each part of a study, in which every family has equal weight."""
    usable = [cell for cell in cells if cell.milestones is not None]
    if not usable:
        raise ValueError(
            "An ECDF needs problems with one objective and no noise that know their optimum, as in "
            "Problem(optimum=...). Fronts are compared by hypervolume, in summary() and compare()."
        )
    families = [
        _Family(algorithms, per_variable)
        for algorithms in pooling.balanced_families(usable).values()
    ]
    order = list(pooling.by_algorithm(usable))
    parts = pooling.partitions(families, by, lambda family: family.first_cell)
    steps = {key: _steps(part, restarts) for key, part in parts.items()}
    names = {
        key: [n for n in order if any(n in f.algorithms for f in p)] for key, p in parts.items()
    }
    # A part counts only the families that all of its algorithms ran on.
    members = {
        key: {family for family in part if len(family.algorithms) == len(names[key])}
        for key, part in parts.items()
    }
    totals = {key: np.zeros((len(steps[key]), len(names[key]))) for key in parts}
    for family in families:
        keys = [key for key in parts if family in members[key]]
        for column, name in enumerate(family.algorithms):
            distribution = family.distribution(name, restarts)
            for key in keys:
                totals[key][:, column] += distribution.at(steps[key])
    index_name = "evaluations_per_variable" if per_variable else "evaluations"
    result = {}
    for key, total in totals.items():
        index = pd.Index(
            steps[key] if per_variable else steps[key].astype(np.int64), name=index_name
        )
        columns = pd.Index(names[key], name="algorithm")
        fractions = pd.DataFrame(total / (len(members[key]) or np.nan), index, columns)
        budgets = pd.DataFrame([family.budgets for family in members[key]], columns=columns)
        result[key] = Curves(fractions, budgets.astype(float).median(), len(members[key]))
    return result


class _Distribution(NamedTuple):
    """Ascending running times, and the fraction reached before the first and after each."""

    times: np.ndarray
    fractions: np.ndarray
    # Where the curve ends, because a run has not finished.
    known_until: float

    def at(self, steps: np.ndarray) -> np.ndarray:
        fractions = self.fractions[self.times.searchsorted(steps, "right")]
        return np.where(steps > self.known_until, np.nan, fractions)


class _Family:
    """The runs on one family, with times in the units of the rows."""

    def __init__(self, algorithms: Algorithms, per_variable: bool) -> None:
        self.algorithms = algorithms
        self.first_cell = next(iter(algorithms.values()))[0]
        self.unit = self.first_cell.variables if per_variable else 1
        self.longest = (
            max(cell.longest for cell in itertools.chain(*algorithms.values())) / self.unit
        )
        # The first milestone is the first valid evaluation, and not a target.
        self.hits = {
            name: np.concatenate([cell.milestones.evaluations[cell.runs, 1:] for cell in members])
            for name, members in algorithms.items()
        }
        self.evaluations = {
            name: np.concatenate([cell.evaluations for cell in members])
            for name, members in algorithms.items()
        }
        failed = {name: self.evaluations[name][np.isnan(h[:, -1])] for name, h in self.hits.items()}
        self.budgets = {name: ends.max() / self.unit for name, ends in failed.items() if len(ends)}

    def distribution(self, algorithm: str, restarts: bool) -> _Distribution:
        hits = self.hits[algorithm]
        times = hits[np.isfinite(hits)]
        weights = np.ones(len(times))
        known_until = pooling.evaluations_reached(self.algorithms[algorithm])
        if restarts and known_until == np.inf:
            generator = np.random.default_rng(zlib.crc32(self.first_cell.family.encode()))
            later, later_weights = simulated_restarts(hits, self.evaluations[algorithm], generator)
            times = np.append(times, later)
            weights = np.append(weights, later_weights)
        order = np.argsort(times)
        fractions = np.append(0, weights[order].cumsum()) / hits.size
        return _Distribution(times[order] / self.unit, fractions, known_until / self.unit)


def simulated_restarts(
    hits: np.ndarray, evaluations: np.ndarray, generator: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The running times of failed runs that are restarted, for each target that any run reached.

    After a failure, runs are drawn uniformly until one succeeds, and their evaluations are added.

    Args:
        hits: Shape (runs, targets): the hitting times, or NaN.
        evaluations: Shape (runs,): the length of each run.
        generator: The source of the draws.

    Returns:
        The times, and for each the number of failed runs that it stands for.
    """
    runs = len(hits)
    failures = np.isnan(hits).sum(axis=0)
    is_mixed = (failures > 0) & (failures < runs)
    if not is_mixed.any():
        return np.zeros(0), np.zeros(0)
    hits = hits[:, is_mixed].T
    failures = failures[is_mixed]
    # One row per target: the failed runs' lengths, negated, and then the hitting times. Sorted, so
    # that the order of the runs does not matter.
    lengths = np.abs(np.sort(np.where(np.isnan(hits), -evaluations, hits), axis=1))
    # The draws grow with the runs, so with many runs they are made for a few targets at a time.
    pieces = np.array_split(np.arange(len(hits)), min(runs // _MAX_RUNS_AT_ONCE, len(hits)) + 1)
    times = [_restarted(lengths[rows], failures[rows], generator) for rows in pieces]
    return np.concatenate(times), np.repeat(failures / _SIMULATED_RUNS, _SIMULATED_RUNS)


def _restarted(
    lengths: np.ndarray, failures: np.ndarray, generator: np.random.Generator
) -> np.ndarray:
    """Simulated running times for each row of `lengths`, which starts with that many failures."""
    targets, runs = lengths.shape
    starts = np.repeat(np.arange(targets) * runs, _SIMULATED_RUNS)
    failed = np.repeat(failures, _SIMULATED_RUNS)

    def drawn(fractions: np.ndarray, first: np.ndarray, count: np.ndarray) -> np.ndarray:
        return lengths.ravel()[first + (fractions * count).astype(int)]

    # Every failed run is the first equally often, as in COCO.
    spread = (np.arange(_SIMULATED_RUNS) + generator.random((targets, 1))) / _SIMULATED_RUNS
    times = drawn(spread.ravel(), starts, failed)
    owners = np.repeat(np.arange(len(times)), generator.geometric(1 - failed / runs) - 1)
    further = drawn(generator.random(len(owners)), starts[owners], failed[owners])
    last = drawn(generator.random(len(times)), starts + failed, runs - failed)
    return times + np.bincount(owners, further, len(times)) + last


def _steps(families: list[_Family], restarts: bool) -> np.ndarray:
    """The rows of a table: where a fraction rises, or evenly spaced on a logarithmic scale."""
    start = 1 / max((family.unit for family in families), default=1)
    end = max((family.longest for family in families), default=1)
    steps = np.unique([start, end])
    for family in () if restarts else families:
        hits = np.concatenate(list(family.hits.values()), axis=None)
        steps = np.union1d(steps, hits[np.isfinite(hits)] / family.unit)
        if len(steps) > _MAX_EXACT_ROWS:
            break
    if not restarts and len(steps) <= _MAX_EXACT_ROWS:
        return steps
    last = end * _RESTART_HORIZON if restarts else end
    exponents = np.arange(math.ceil(_ROWS_PER_DECADE * math.log10(last / start)))
    counts = np.floor(10 ** (exponents / _ROWS_PER_DECADE))
    return np.union1d(counts / round(1 / start), [end, last])
