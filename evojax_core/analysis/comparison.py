"""Fixed-budget statistics: ranks, and tests corrected for the number of comparisons."""

import itertools

import numpy as np
import pandas as pd
from scipy import stats

from evojax_core.analysis.runtimes import quartiles
from evojax_core.analysis.trials import Trials, by_family
from evojax_core.settings.base import brief
from evojax_core.settings.grouping import grouped


def holm(p_values: np.ndarray) -> np.ndarray:
    """Holm's adjusted p-values, which bound the chance of any false finding."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1)


def on_each_problem(cells: list[Trials], evaluations: int | None, alpha: float) -> pd.DataFrame:
    """`superiority` is the chance that a run of the first beats one of the second, ties halved."""
    rows = []
    for family, losses in _losses(cells, evaluations).items():
        for (first, ours), (second, theirs) in itertools.combinations(losses.items(), 2):
            # Ranks stand in for losses, which may be infinite.
            places = stats.rankdata(np.concatenate([ours, theirs]))
            superiority, p = 0.5, 1.0
            if np.ptp(places):
                test = stats.mannwhitneyu(places[len(ours) :], places[: len(ours)])
                superiority, p = test.statistic / (len(ours) * len(theirs)), test.pvalue
            rows.append((family, first, second, superiority, p))
    return _corrected(
        pd.DataFrame(rows, columns=["problem", "first", "second", "superiority", "p"]), alpha
    )


def across_problems(cells: list[Trials], evaluations: int | None, alpha: float) -> pd.DataFrame:
    """Each problem counts once, with its superiority, since values on two cannot be compared."""
    rows = []
    pairs = on_each_problem(cells, evaluations, alpha).groupby(["first", "second"], sort=False)
    for (first, second), problems in pairs:
        leads = problems["superiority"].to_numpy() - 0.5
        p = stats.wilcoxon(leads[leads != 0]).pvalue if leads.any() else 1.0
        rows.append((first, second, 0.5 + leads.mean(), p))
    return _corrected(pd.DataFrame(rows, columns=["first", "second", "superiority", "p"]), alpha)


def ranks(cells: list[Trials], evaluations: int | None, alpha: float) -> pd.DataFrame:
    table = _mean_ranks(cells, evaluations).to_frame()
    tests = on_each_problem(cells, evaluations, alpha).dropna(subset="better")
    losers = tests["first"].where(tests["better"] != tests["first"], tests["second"])
    for column, names in (("wins", tests["better"]), ("losses", losers)):
        table[column] = names.value_counts().reindex(table.index, fill_value=0)
    return table.sort_values("mean_rank", kind="stable").reset_index()


def by_settings(cells: list[Trials], names: list[str]) -> tuple[pd.DataFrame, str]:
    """A table of a score by one or two settings, and what the score is."""
    cells = [cell for cell in cells if all(name in cell.settings for name in names)]
    if not cells:
        raise ValueError(f"No algorithm has all of the settings {names}.")
    algorithms = grouped(cells, lambda cell: cell.algorithm)
    if len({cell.family for cell in cells}) > 1:
        scores, title = _mean_ranks(cells, None).to_dict(), "mean rank"
    else:
        is_value = cells[0].optimum is None
        title = "median value" if is_value else "median error"
        finals = {
            name: np.concatenate([c.curves[:, -1] for c in m]) for name, m in algorithms.items()
        }
        higher = is_value and cells[0].maximize
        scores = {name: quartiles(v, higher_is_better=higher)[1] for name, v in finals.items()}
    rows = pd.DataFrame(
        {
            **{name: brief(members[0].settings[name]) for name in names},
            "": "",
            title: scores[algorithm],
        }
        for algorithm, members in algorithms.items()
    )
    down = names[1] if len(names) > 1 else ""
    return rows.pivot_table(title, down, names[0], "mean", sort=False, dropna=False), title


def _losses(cells: list[Trials], evaluations: int | None) -> dict[str, dict[str, np.ndarray]]:
    """For each family and algorithm, the losses of the runs that have begun."""
    families = {}
    for family, algorithms in by_family(cells).items():
        losses = {
            algorithm: np.concatenate(
                [c.losses(evaluations)[c.result.generations > 0] for c in members]
            )
            for algorithm, members in algorithms.items()
        }
        families[family] = {
            algorithm: values for algorithm, values in losses.items() if len(values)
        }
    return families


def _mean_ranks(cells: list[Trials], evaluations: int | None) -> pd.Series:
    """On each problem, an algorithm's rank is 1 plus the chance that each other's run is better."""
    columns = {}
    for family, losses in _losses(cells, evaluations).items():
        ordered = [np.sort(values) for values in losses.values()]
        columns[family] = {
            algorithm: 0.5 + sum(_share_below(other, values) for other in ordered)
            for algorithm, values in losses.items()
        }
    return pd.DataFrame(columns).mean(axis=1).rename("mean_rank").rename_axis("algorithm")


def _share_below(ordered: np.ndarray, values: np.ndarray) -> float:
    both = np.searchsorted(ordered, values, "left") + np.searchsorted(ordered, values, "right")
    return float(both.mean() / (2 * len(ordered)))


def _corrected(tests: pd.DataFrame, alpha: float) -> pd.DataFrame:
    tests["p_holm"] = holm(tests["p"].to_numpy(float))
    leader = tests["first"].where(tests["superiority"] > 0.5, tests["second"])
    return tests.assign(better=leader.where(tests["p_holm"] < alpha))
