"""Which settings of an algorithm matter, from a grid or from settings drawn at random."""

import itertools
import numbers
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from evojax_core.analysis import ranking
from evojax_core.analysis.ranking import Ranking
from evojax_core.analysis.runtimes import score_quartiles
from evojax_core.analysis.significance import holm
from evojax_core.analysis.trials import Trials
from evojax_core.settings.base import brief
from evojax_core.settings.grouping import grouped

# A numeric setting with more values than this is cut into ranges of equally many algorithms.
_MAX_VALUES = 12
_MAX_RANGES = 6
_ALGORITHMS_PER_RANGE = 4
_RANGES_IN_PAIRS = 4


class Tuned(NamedTuple):
    """The algorithms of one class, which differ in some settings.

    Attributes:
        kind: The name of the class.
        settings: By each setting that varies, its value in each algorithm that has it.
        ranks: Each algorithm's mean rank in the whole study.
    """

    kind: str
    settings: dict[str, pd.Series]
    ranks: pd.Series


def settings_table(rankings: list[Ranking]) -> pd.DataFrame:
    """One row per algorithm, best first, with its mean rank and its swept settings."""
    ranks = ranking.mean_ranks(rankings).sort_values(kind="stable")
    cells = _first_cells(rankings)
    table = pd.DataFrame({"algorithm": ranks.index, "mean_rank": ranks.to_numpy()})
    columns = pd.DataFrame([cells[name].settings for name in ranks.index])
    return table.join(columns.rename(columns={name: f"{name}_" for name in table}))


def tuned_classes(rankings: list[Ranking]) -> list[Tuned]:
    ranks = ranking.mean_ranks(rankings).dropna()
    cells = _first_cells(rankings)
    classes = []
    for kind, names in grouped(ranks.index, lambda name: cells[name].kind).items():
        values: dict[str, dict[str, object]] = {}
        for name in names:
            for setting, value in cells[name].settings.items():
                values.setdefault(setting, {})[name] = value
        settings = {
            setting: pd.Series(column, dtype=object)
            for setting, column in values.items()
            if len(set(column.values())) > 1
        }
        if settings:
            classes.append(Tuned(kind, settings, ranks[names]))
    return classes


def _first_cells(rankings: list[Ranking]) -> dict[str, Trials]:
    """A cell of each algorithm, which has its class and its settings."""
    return {name: cells[0] for each in rankings for name, cells in each.cells.items()}


def is_numeric(values: pd.Series) -> bool:
    return all(isinstance(v, numbers.Real) and not isinstance(v, bool) for v in values)


def levels(values: pd.Series, max_ranges: int = _MAX_RANGES) -> pd.Series:
    """A setting as ordered categories: its values, or ranges of them if it has many."""
    names = values.map(brief)
    if not is_numeric(values):
        return names.astype(pd.CategoricalDtype(list(dict.fromkeys(names))))
    values = values.infer_objects()
    if values.nunique() > _MAX_VALUES:
        count = min(max(len(values) // _ALGORITHMS_PER_RANGE, 2), max_ranges)
        ranges = values.groupby((values.rank() - 0.5) * count // len(values))
        names = (
            ranges.transform("min").map(_rounded) + " to " + ranges.transform("max").map(_rounded)
        )
    return names.astype(pd.CategoricalDtype(list(dict.fromkeys(names[values.sort_values().index]))))


def _rounded(value: float) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def importance(rankings: list[Ranking]) -> pd.DataFrame:
    """The table of `Study.importance`: one row per class and setting, or pair of settings."""
    rows = [row for tuned in tuned_classes(rankings) for row in effects(tuned)]
    if not rows:
        raise ValueError(
            "No setting varies among the algorithms of one class, on a problem that all ran on. "
            "Sweep a list of them, such as evo.grid(evo.DE, weight=[0.5, 0.8])."
        )
    table = pd.DataFrame(rows, columns=["algorithm", "setting", "explained", "chance", "p", "best"])
    table.insert(5, "p_holm", holm(table["p"].fillna(1).to_numpy()))
    table["p_holm"] = table["p_holm"].where(table["p"].notna())
    order = np.argsort((table["chance"] - table["explained"]).to_numpy(), kind="stable")
    return table.iloc[order].reset_index(drop=True)


def effects(tuned: Tuned) -> list[tuple[object, ...]]:
    fine = {name: levels(values) for name, values in tuned.settings.items()}
    coarse = {name: levels(values, _RANGES_IN_PAIRS) for name, values in tuned.settings.items()}
    rows: list[tuple[object, ...]] = []
    for name, factor in fine.items():
        others = [other for other in fine.values() if other is not factor]
        rows.append((tuned.kind, name, *_anova(tuned.ranks, [factor], others)))
    for pair in itertools.combinations(coarse, 2):
        effect = _anova(tuned.ranks, [coarse[name] for name in pair], list(fine.values()))
        # Nested settings, such as an operator and its rate, have no interaction.
        if effect.chance > 0:
            rows.append((tuned.kind, " × ".join(pair), *effect))
    return rows


class _Effect(NamedTuple):
    """A row of `importance`, without its names."""

    explained: float = 0.0
    chance: float = 0.0
    p: float = np.nan
    best: str = ""


def _anova(ranks: pd.Series, factors: list[pd.Series], others: list[pd.Series]) -> _Effect:
    """What one factor explains, or two beyond their own effects, allowing for the others."""
    table = pd.concat(factors, axis=1, join="inner", ignore_index=True)
    scores = ranks[table.index]
    if scores.nunique() < 2:
        return _Effect()
    groups = scores.groupby([table[column] for column in table], observed=True)
    base = [pd.Series(0, table.index), *(table[c] for c in table if len(factors) > 1)]
    # Other settings are allowed for only if that leaves enough algorithms to estimate the noise,
    # and if the factors do not merely repeat them.
    shared = [other[table.index] for other in others if table.index.isin(other.index).all()]
    if sum(other.nunique() - 1 for other in shared) + groups.ngroups >= 0.75 * len(scores):
        shared = []
    for terms in (base + shared, base):
        before, degrees_before = _residuals(scores, terms)
        after, degrees_after = _residuals(scores, [*terms, groups.ngroup()])
        if degrees := degrees_before - degrees_after:
            break
    else:
        return _Effect()
    explained = max(before - after, 0)
    p = np.nan
    if degrees_after:
        p = stats.f.sf(explained / degrees / (after / degrees_after), degrees, degrees_after)
    total = scores.var() * (len(scores) - 1)
    best = ", ".join(np.atleast_1d(groups.mean().idxmin()))
    return _Effect(explained / total, before * degrees / degrees_before / total, p, best)


def _residuals(scores: pd.Series, factors: list[pd.Series]) -> tuple[float, int]:
    """The residual sum of squares and degrees of freedom of an additive model of the factors."""
    codes = [pd.factorize(factor)[0] for factor in factors]
    design = np.hstack([code[:, None] == np.arange(code.max() + 1) for code in codes]).astype(float)
    coefficients, _, rank, _ = np.linalg.lstsq(design, scores.to_numpy())
    # Ranks are rounded, so a smaller sum is a perfect fit.
    squares = max(float(np.square(scores - design @ coefficients).sum()), 1e-12)
    return squares, len(scores) - int(rank)


def by_settings(rankings: list[Ranking], names: list[str]) -> tuple[pd.DataFrame, str]:
    """A table of a score by one or two settings that all algorithms have, and what the score is."""
    if not (cells := _first_cells(rankings)):
        raise ValueError("No run has begun, so there is nothing to plot.")
    values = pd.DataFrame([cell.settings for cell in cells.values()], list(cells), dtype=object)
    factors = [levels(values[name]) for name in names]
    # A mean of medians over many algorithms would show only the worst of them.
    has_ranges = any(values[n].nunique() > f.nunique() for n, f in zip(names, factors, strict=True))
    medians = None if has_ranges else _medians(rankings)
    scores = ranking.mean_ranks(rankings) if medians is None else medians
    rows = factors[1] if len(names) > 1 else pd.Series("", values.index, name="")
    groups = scores.groupby([rows, factors[0]], observed=False)
    # Skipping NaN would favour a setting whose failed runs drop out of the mean.
    table = groups.mean().where(groups.count() == groups.size()).unstack()
    return table, "mean rank" if medians is None else f"median {rankings[0].first_cell.measure}"


def _medians(rankings: list[Ranking]) -> pd.Series | None:
    """Each algorithm's median, if there is one family and medians can order the algorithms."""
    if len(rankings) != 1:
        return None
    (only,) = rankings
    losses, times = only.median_keys
    # Equal medians that differ in hitting time would look alike.
    if len(set(losses[np.isfinite(times)])) < np.isfinite(times).sum():
        return None
    return pd.Series({n: score_quartiles(cells, only.budget)[1] for n, cells in only.cells.items()})
