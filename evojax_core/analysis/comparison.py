"""Fixed-budget statistics: ranks, winners, and tests corrected for the number of comparisons."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from evojax_core.analysis.pooling import By, names_in
from evojax_core.analysis.ranking import Ranking, algorithms_in, complete, mean_ranks, partitioned
from evojax_core.analysis.significance import bonferroni, holm, is_significant, normal_p, wilcoxon


class _Tests(NamedTuple):
    """Mann-Whitney tests of each pair of algorithms on each family of problems.

    Attributes:
        algorithms: Their names.
        family, first, second: Shape (tests,): indices into the rankings and into `algorithms`.
        effect: Shape (tests,): the probability that a run of the first algorithm beats a run of
            the second, with ties counted as half, minus 1/2.
        p: Shape (tests,): the uncorrected p-values.
    """

    algorithms: np.ndarray
    family: np.ndarray
    first: np.ndarray
    second: np.ndarray
    effect: np.ndarray
    p: np.ndarray


def on_each_problem(rankings: list[Ranking], alpha: float) -> pd.DataFrame:
    """A Mann-Whitney test of each pair of algorithms on each family, with Holm's correction."""
    tests = _pairwise_tests(rankings)
    pairs = {"first": tests.algorithms[tests.first], "second": tests.algorithms[tests.second]}
    table = pd.DataFrame(pairs).assign(superiority=0.5 + tests.effect, p=tests.p)
    table = _corrected(table, tests.effect > 0, alpha)
    families = np.array([ranking.first_cell.family for ranking in rankings], object)
    table.insert(0, "problem", families[tests.family])
    budgets = np.array([ranking.budget for ranking in rankings], float)
    if np.isfinite(budgets).any():
        budgets = np.where(np.isfinite(budgets), budgets, np.nan)
        table["evaluations"] = pd.array(budgets[tests.family], "Int64")
    return table


def across_problems(rankings: list[Ranking], alpha: float) -> pd.DataFrame:
    """A Wilcoxon signed-rank test of each pair of algorithms, with Holm's correction.

    Values on different problems cannot be compared, so each family contributes its effect size.
    """
    tests = _pairwise_tests(rankings)
    rows = [
        (*tests.algorithms[list(pair)], 0.5 + effects.values.mean(), *wilcoxon(effects.values))
        for pair, effects in pd.Series(tests.effect).groupby([tests.first, tests.second])
    ]
    table = pd.DataFrame(rows, columns=["first", "second", "superiority", "p", "favours_first"])
    # The ranks decide, since a few large effects can pull the mean to the other side.
    favours_first = table.pop("favours_first").to_numpy(bool)
    return _corrected(table, favours_first, alpha)


def ranks(rankings: list[Ranking], by: By, alpha: float) -> pd.DataFrame:
    """Each algorithm's mean rank, with its significant wins and losses, in each part."""
    tables = []
    for key, part in partitioned(rankings, by).items():
        scores = mean_ranks(part)
        tests = _pairwise_tests(complete(part))
        is_decided = is_significant(holm(tests.p), alpha)
        winning = np.where(tests.effect > 0, tests.first, tests.second)[is_decided]
        losing = np.where(tests.effect > 0, tests.second, tests.first)[is_decided]
        columns = {"algorithm": scores.index, "mean_rank": scores.to_numpy()}
        columns["wins"] = np.bincount(winning, minlength=len(scores))
        columns["losses"] = np.bincount(losing, minlength=len(scores))
        table = pd.DataFrame(dict(zip(names_in(by), key, strict=True)) | columns)
        tables.append(table.sort_values("mean_rank", kind="stable"))
    return pd.concat(tables or [pd.DataFrame()], ignore_index=True)


def winners(rankings: list[Ranking], by: By, alpha: float) -> pd.DataFrame:
    """In each part, the algorithm of the best mean rank, and those not significantly behind it."""
    rows = []
    for key, part in partitioned(rankings, by).items():
        if not (usable := complete(part)):
            continue
        scores = mean_ranks(usable)
        order = np.argsort(scores.to_numpy(), kind="stable")
        is_behind = _is_behind(usable, order[0], alpha)
        tied = tuple(scores.index[[index for index in order[1:] if not is_behind[index]]])
        rows.append([*key, len(usable), scores.index[order[0]], scores.iloc[order[0]], tied])
    return pd.DataFrame(rows, columns=[*names_in(by), "problems", "best", "mean_rank", "tied_with"])


def _is_behind(rankings: list[Ranking], best: int, alpha: float) -> np.ndarray:
    """Stratified rank-sum tests against one algorithm, in which each family has equal weight."""
    tests = [ranking.samples.mann_whitney(best) for ranking in rankings]
    effect, variance, step, p_values = map(np.array, zip(*tests, strict=True))
    total = effect.sum(axis=0)
    p = normal_p(total, variance.sum(axis=0), step.max(axis=0)) if len(tests) > 1 else p_values[0]
    return is_significant(bonferroni(p, len(p)), alpha) & (total > 0)


def _pairwise_tests(rankings: list[Ranking]) -> _Tests:
    # The largest ranking has its algorithms in the study's order, as every ranking does.
    names = algorithms_in(sorted(rankings, key=lambda ranking: -len(ranking.cells)))
    indices = {name: number for number, name in enumerate(names)}
    # An empty first entry gives each column its dtype when there is nothing to test.
    columns = [(*np.zeros((3, 0), np.int32), *np.zeros((2, 0)))]
    for family, ranking in enumerate(rankings):
        members = np.array([indices[name] for name in ranking.cells], np.int32)
        rows = map(ranking.samples.mann_whitney, range(len(members)))
        effects, p_values = np.stack([(row.effect, row.p) for row in rows], axis=1)
        pairs = np.nonzero(members[:, None] < members)
        families = np.full(len(pairs[0]), family, np.int32)
        columns.append((families, *members[np.stack(pairs)], effects[pairs], p_values[pairs]))
    return _Tests(np.array(names, object), *map(np.concatenate, zip(*columns, strict=True)))


def _corrected(tests: pd.DataFrame, favours_first: np.ndarray, alpha: float) -> pd.DataFrame:
    p_values = holm(tests["p"].to_numpy(float))
    better = tests["first"].where(favours_first, tests["second"])
    return tests.assign(p_holm=p_values, better=better.where(is_significant(p_values, alpha)))
