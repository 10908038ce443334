"""The runs on each family of problems in order of merit, at a budget that is fair to all."""

import dataclasses
import functools
import itertools

import numpy as np
import pandas as pd

from evojax_core.analysis import pooling
from evojax_core.analysis.significance import RankedSamples
from evojax_core.analysis.trials import Trials
from evojax_core.settings import check_integer

# A run stopped by one of these limits might have improved with more evaluations.
_OTHER_BUDGETS = ("generations", "seconds")
_BUDGETS = ("evaluations", "evaluations_per_variable", *_OTHER_BUDGETS)


@dataclasses.dataclass(frozen=True)
class Ranking:
    """The runs of all algorithms on one family.

    Attributes:
        cells: Each algorithm's cells.
        budget: The evaluations at which they are compared, or infinity for each run's end.
        error: The error that counts as a success, if it is not the sweep's own goal.
    """

    cells: dict[str, list[Trials]]
    budget: float
    error: float | None = None

    @property
    def algorithms(self) -> list[str]:
        return list(self.cells)

    @property
    def first_cell(self) -> Trials:
        """It stands for what all cells share, such as the family and the dimension."""
        return next(iter(self.cells.values()))[0]

    def among(self, algorithms: list[str]) -> "Ranking":
        """Some of the algorithms, in a new order, at the same budget."""
        cells = {name: self.cells[name] for name in algorithms if name in self.cells}
        return self if list(cells) == self.algorithms else dataclasses.replace(self, cells=cells)

    @functools.cached_property
    def keys(self) -> list[np.ndarray]:
        """For each algorithm, the `sort_keys` of its runs."""
        return [
            np.concatenate([cell.sort_keys(self.budget, self.error) for cell in members], axis=1)
            for members in self.cells.values()
        ]

    @functools.cached_property
    def samples(self) -> RankedSamples:
        ranks = dense_ranks(np.concatenate(self.keys, axis=1))
        return RankedSamples(
            np.split(ranks, np.cumsum([k.shape[1] for k in self.keys[:-1]], 0, int))
        )

    @functools.cached_property
    def median_keys(self) -> np.ndarray:
        """Shape (2, algorithms): the loss and the hitting time of each one's median run."""
        middles = [
            keys[:, np.lexsort(keys[::-1])[[(keys.shape[1] - 1) // 2, keys.shape[1] // 2]]]
            for keys in self.keys
        ]
        # Midway between a success and a run with no value there is no number: it ranks last.
        with np.errstate(invalid="ignore"):
            return np.fmin((np.stack(middles, axis=1) / 2).sum(axis=2), np.inf)


def dense_ranks(keys: np.ndarray) -> np.ndarray:
    """The rank of each column from 0, by the first row and then the second, with ties equal."""
    order = np.lexsort(keys[::-1])
    ordered = keys[:, order]
    dense = np.zeros(len(order), np.int64)
    dense[order[1:]] = (ordered[:, 1:] != ordered[:, :-1]).any(axis=0).cumsum()
    return dense


def rank(
    cells: list[Trials], evaluations: int | None = None, per_variable: int | None = None
) -> list[Ranking]:
    """A ranking on each family, after some evaluations in all or per variable, or at the end."""
    if evaluations is not None and per_variable is not None:
        raise ValueError("Give evaluations or evaluations_per_variable, not both.")
    if evaluations is not None:
        evaluations = check_integer(evaluations, "evaluations", 1)
    if per_variable is not None:
        per_variable = check_integer(per_variable, "evaluations_per_variable", 1)
    rankings = []
    for family, algorithms in pooling.balanced_families(cells).items():
        members = list(itertools.chain(*algorithms.values()))
        requested = per_variable * members[0].variables if per_variable else evaluations
        budget = pooling.known_budget(members, _shared_limit(members, requested))
        if all(budget >= cell.longest or cell.has_records for cell in members):
            rankings.append(Ranking(algorithms, budget))
        elif all(cell.is_finished for cell in members):
            raise ValueError(
                f"These runs hold their {members[0].measure_name} on {family} only at their end, "
                "so they compare only at their whole budget, which must be the same."
            )
    return rankings


def _shared_limit(cells: list[Trials], requested: int | None) -> float:
    """The evaluations, up to those requested, that every algorithm was allowed on a family."""
    distinct = {id(cell.limits): cell.limits for cell in cells}.values()
    rules_differ = len({tuple(map(limits.get, _BUDGETS)) for limits in distinct}) > 1
    if requested is None and (not rules_differ or any(cell.is_final_only for cell in cells)):
        return np.inf
    limit = pooling.evaluations_reached(cells, _OTHER_BUDGETS)
    for cell in cells if rules_differ else ():
        # An imported cell's limit is a guess, which a requested budget overrides.
        is_stated = cell.result.seed is not None
        if cell.stop_reasons != {"target"} and (is_stated or requested is None):
            limit = min(limit, cell.evaluation_limit or np.inf)
    if requested is None:
        return limit if any(limit < cell.longest for cell in cells) else np.inf
    return min(limit, requested)


def algorithms_in(rankings: list[Ranking]) -> list[str]:
    return list(dict.fromkeys(name for ranking in rankings for name in ranking.cells))


def complete(rankings: list[Ranking]) -> list[Ranking]:
    """The rankings that all algorithms take part in."""
    count = len(algorithms_in(rankings))
    return [ranking for ranking in rankings if len(ranking.cells) == count]


def mean_ranks(rankings: list[Ranking]) -> pd.Series:
    """By algorithm, the mean over `complete` rankings of 1 + Σ P(another one's run is better)."""
    usable = complete(rankings)
    if not usable:
        return pd.Series(np.nan, algorithms_in(rankings), float)
    ranks = np.mean([ranking.samples.mean_ranks() for ranking in usable], axis=0)
    return pd.Series(ranks.round(9), usable[0].algorithms)


def best_first(rankings: list[Ranking]) -> list[str]:
    return list(mean_ranks(rankings).sort_values(kind="stable").index)


def partitioned(rankings: list[Ranking], by: pooling.By) -> dict[tuple[object, ...], list[Ranking]]:
    return pooling.partitions(rankings, by, lambda ranking: ranking.first_cell)
