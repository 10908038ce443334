"""The tables of a paper: running times and final scores, with the best marked."""

import dataclasses

import numpy as np
import pandas as pd

from evojax_core.analysis import ranking, runtimes
from evojax_core.analysis.ranking import Ranking
from evojax_core.analysis.significance import bonferroni, is_significant
from evojax_core.analysis.tables import Entry, Table, number_text
from evojax_core.analysis.trials import Trials
from evojax_core.settings import check_integer

# Longer names head their columns as letters.
_MAX_HEADING = 24


def ert_table(
    rankings: list[Ranking], errors: runtimes.Errors, top: int | None, alpha: float
) -> Table:
    """A row for each family and algorithm, and a column for each error."""
    shown = _shown(rankings, top)
    given = runtimes.listed(errors)
    rows: list[dict[str, object]] = []
    for whole in rankings:
        timed = [n for n in shown if all(map(runtimes.has_target, whole.cells.get(n, ())))]
        part = whole.among(timed)
        family_rows: dict[str, dict[str, object]] = {}
        for error in (given or runtimes.default_errors(part.first_cell)) if part.cells else ():
            # Imported runs may lack the hitting times of some errors.
            if erts := runtimes.family_ert(part.cells, [error]):
                heading = "target" if np.isnan(erts[0].error) else f"{erts[0].error:.3g}"
                names = [row.algorithm for row in erts]
                ranked = dataclasses.replace(part.among(names), error=error)
                entries = _ert_entries(erts, ranked, len(whole.cells), alpha)
                for name, entry in zip(names, entries, strict=True):
                    labels = {"problem": part.first_cell.family, "algorithm": name}
                    family_rows.setdefault(name, dict(labels))[heading] = entry
        rows += family_rows.values()
    if not rows:
        raise ValueError(runtimes.NO_TARGET)
    note = (
        "Expected running time, in evaluations, to the error at the head of each column. If a run "
        "failed, the number of successes follows. "
    )
    note += _marks_note(alpha) + _top_note(shown, rankings)
    return Table(pd.DataFrame(rows).set_index(["problem", "algorithm"]), note)


def _ert_entries(erts: list[runtimes.ERT], part: Ranking, rivals: int, alpha: float) -> list[Entry]:
    values = np.array([row.ert for row in erts])
    texts = [
        f"{row.ert:,.0f}".replace("inf", "∞")
        + (f" ({row.successes}/{row.runs})" if row.successes < row.runs else "")
        for row in erts
    ]
    return _marked(texts, np.isfinite(values) & (values == values.min()), part, rivals, alpha)


def score_table(rankings: list[Ranking], top: int | None, alpha: float) -> Table:
    """A row for each family, and a column for each algorithm."""
    shown = _shown(rankings, top)
    rows = {}
    for whole in rankings:
        part = whole.among(shown)
        if not part.cells:
            continue
        texts = [
            _score_text(cells, part.budget, key)
            for cells, key in zip(part.cells.values(), part.median_keys.T, strict=True)
        ]
        is_best = (ranking.dense_ranks(part.median_keys) == 0) & (part.median_keys[0] < np.inf)
        entries = _marked(texts, is_best, part, len(whole.cells), alpha)
        limit = f" at {part.budget:,.0f}" if np.isfinite(part.budget) else ""
        rows[part.first_cell.family + limit] = dict(zip(part.cells, entries, strict=True))
    if not rows:
        raise ValueError("The algorithms have begun no problem in common, so there is no table.")
    table = pd.DataFrame(rows.values(), pd.Index(rows, name="problem"), shown)
    measures = " or ".join(dict.fromkeys(r.first_cell.measure_name for r in rankings))
    note = f"Median {measures}, with the interquartile range"
    if any(np.isfinite(r.budget) for r in rankings):
        note += ", at the number of evaluations after the problem's name"
    note += ". "
    if any(np.isneginf(r.median_keys[0]).any() for r in rankings):
        note += "A hit is a median run that met the target, with its evaluations. "
    note += _marks_note(alpha) + _top_note(shown, rankings)
    if max(map(len, shown)) > _MAX_HEADING:
        table.columns = pd.Index([f"A{number + 1}" for number in range(len(shown))])
        note += "".join(f" {key}: {name}." for key, name in zip(table, shown, strict=True))
    return Table(table, note)


def _score_text(cells: list[Trials], budget: float, median_key: np.ndarray) -> str:
    loss, time = median_key
    if loss == -np.inf and np.isfinite(time):
        return f"hit {time:,.0f}"
    lower, median, upper = runtimes.score_quartiles(cells, budget)
    return f"{number_text(median)} ({number_text(upper - lower, 2)})"


def _marked(
    texts: list[str], is_best: np.ndarray, part: Ranking, rivals: int, alpha: float
) -> list[Entry]:
    tests = part.samples.mann_whitney(int(is_best.argmax()))
    is_worse = is_significant(bonferroni(tests.p, rivals), alpha) & (tests.effect > 0)
    is_worse &= is_best.any() & ~is_best
    return list(map(Entry, texts, is_best.tolist(), is_worse.tolist()))


def _shown(rankings: list[Ranking], top: int | None) -> list[str]:
    names = ranking.algorithms_in(rankings)
    if top is None or check_integer(top, "top", 1) >= len(names):
        return names
    return ranking.best_first(rankings)[:top]


def _marks_note(alpha: float) -> str:
    return (
        "The best algorithm is bold. † marks those that are significantly worse "
        f"(Mann-Whitney test at the {100 * alpha:g} % level, with Bonferroni's correction for all "
        "pairs of algorithms)."
    )


def _top_note(shown: list[str], rankings: list[Ranking]) -> str:
    count = len(ranking.algorithms_in(rankings))
    return f" These are the {len(shown)} of {count} with the best mean rank." * (len(shown) < count)
