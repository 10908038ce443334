"""Friedman's test of several algorithms over several problems, and Nemenyi's post-hoc test."""

import dataclasses
import functools

import numpy as np
import pandas as pd
from scipy import stats

from evojax_core.analysis.ranking import Ranking, complete, dense_ranks
from evojax_core.analysis.significance import check_level
from evojax_core.settings.base import counted


@dataclasses.dataclass(frozen=True, repr=False)
class Friedman:
    """Friedman's test of whether any algorithm differs from the others over a set of problems.

    Attributes:
        statistic: Friedman's χ², corrected for ties.
        p: Its p-value.
        alpha: The significance level.
        ranks: A Series of each algorithm's rank, averaged over problems, best first.
        problem_ranks: A DataFrame of the ranks, with a row per problem and a column per algorithm.
        critical_difference: The least difference of `ranks` that Nemenyi's test finds significant.
        pairs: A DataFrame of Nemenyi's test of each pair: `first`, `second`, the `difference` of
            their ranks, its `p`, and the `better` one. That is NaN unless both this test and
            Friedman's are significant.

    References:
        Demšar (2006), "Statistical Comparisons of Classifiers over Multiple Data Sets".
    """

    statistic: float
    p: float
    alpha: float
    problem_ranks: pd.DataFrame

    @functools.cached_property
    def ranks(self) -> pd.Series:
        return self.problem_ranks.mean().sort_values(kind="stable").rename("mean_rank")

    @functools.cached_property
    def critical_difference(self) -> float:
        quantile = stats.studentized_range.isf(self.alpha, len(self.ranks), np.inf)
        return float(quantile * self._standard_error)

    @functools.cached_property
    def pairs(self) -> pd.DataFrame:
        ranks = self.ranks
        first, second = np.triu_indices(len(ranks), 1)
        differences = ranks.to_numpy()[second] - ranks.to_numpy()[first]
        # Each p-value is a numerical integral, and many differences are equal.
        distinct, indices = np.unique(differences.round(12), return_inverse=True)
        p = stats.studentized_range.sf(distinct / self._standard_error, len(ranks), np.inf)[indices]
        table = pd.DataFrame({"first": ranks.index[first], "second": ranks.index[second]})
        better = table["first"].where(np.maximum(p, self.p) < self.alpha)
        return table.assign(difference=differences, p=p, better=better)

    @property
    def _standard_error(self) -> float:
        problems, algorithms = self.problem_ranks.shape
        return np.sqrt(algorithms * (algorithms + 1) / (12 * problems))

    def __repr__(self) -> str:
        problems, algorithms = self.problem_ranks.shape
        return (
            f"Friedman's test of {algorithms} algorithms on {counted(problems, 'problem')}: "
            f"χ² = {self.statistic:.4g}, p = {self.p:.3g}. Mean ranks, with a critical difference "
            f"of {self.critical_difference:.3g}:\n"
            + self.ranks.to_string(max_rows=20, header=False, float_format="{:.2f}".format)
        )


def friedman(rankings: list[Ranking], alpha: float) -> Friedman:
    """Each family is a block, in which the algorithms rank by their median runs."""
    check_level(alpha)
    rankings = complete(rankings)
    count = len(rankings[0].cells) if rankings else 0
    if len(rankings) < 2 or count < 2:
        raise ValueError(
            "Friedman's test needs at least two algorithms, and two problems that all of them ran "
            "on. The instances of a function count as one. On one problem, use compare()."
        )
    ranks = stats.rankdata([dense_ranks(ranking.median_keys) for ranking in rankings], axis=1)
    centred = ranks - (count + 1) / 2
    spread = np.square(centred).sum()
    statistic = (count - 1) * np.square(centred.sum(axis=0)).sum() / spread if spread else 0.0
    table = pd.DataFrame(
        ranks,
        pd.Index([ranking.first_cell.family for ranking in rankings], name="problem"),
        pd.Index(rankings[0].algorithms, name="algorithm"),
    )
    return Friedman(float(statistic), float(stats.chi2.sf(statistic, count - 1)), alpha, table)
