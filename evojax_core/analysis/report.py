"""A study's tables and plots as one HTML page that needs no other file and runs no script."""

import base64
import io
import math
from collections import Counter
from importlib import resources
from typing import Any

import jinja2
import matplotlib.pyplot as plt
import pandas as pd

from evojax_core.analysis import (
    comparison,
    ecdf,
    paper_tables,
    pooling,
    ranking,
    runtimes,
    study_plots,
    tables,
    trials,
    tuning,
    tuning_plots,
)
from evojax_core.analysis.friedman import friedman
from evojax_core.analysis.ranking import Ranking
from evojax_core.analysis.style import HIGHLIGHTED, MAX_NAMED, Palette
from evojax_core.analysis.trials import Trials
from evojax_core.settings.grouping import grouped

_ALPHA = 0.05
_BY = ("dimension", "group")
# Drawing takes most of the time, so the figures are limited. The page says what they leave out.
_MAX_PLOTTED_DIMENSIONS = 12
_MAX_PANELS = 24
_MAX_HEATMAPS = 2
_MAX_EFFECTS = 10


def page(
    cells: list[Trials], rankings: list[Ranking], palette: Palette, call: dict[str, object]
) -> str:
    """The HTML of a study, given its rankings at the whole budget and its `sweep` arguments."""
    dimensions = pooling.partitions(cells, "dimension", lambda cell: cell)
    ranked = ranking.partitioned(rankings, "dimension")
    plotted = list(dimensions)[:_MAX_PLOTTED_DIMENSIONS]
    winners = [_winners(rankings)]
    winners += [_winners(_ranked_by(cells, name)) for name in _other_measures(cells)]
    reasons = Counter(reason for cell in cells for reason in cell.result.stop_reason.tolist())
    template = resources.files(__package__).joinpath("report.html").read_text("utf-8")
    return jinja2.Template(template, autoescape=True).render(
        call=call,
        algorithms=len({cell.algorithm for cell in cells}),
        problems=len({cell.problem for cell in cells}),
        limits=list({str(cell.limits): cell.limits for cell in cells}.values()),
        reasons=reasons,
        unfinished=sum(reasons[reason] for reason in trials.UNFINISHED),
        lowered=[each.budget for each in rankings if each.budget < math.inf],
        winners=list(filter(None, winners)),
        scaling=_scaling(cells, palette),
        max_panels=_MAX_PANELS,
        sections=[
            _section(members, ranked.get(key, []), palette if key in plotted else None)
            for key, members in dimensions.items()
        ],
    )


def _other_measures(cells: list[Trials]) -> list[str]:
    """The indicators of fronts and archives that are not the default for their problems."""
    # Archives that are not scored by an indicator differ too much for any.
    scored = [cell for cell in cells if cell.indicator]
    names = (name for cell in scored for name in cell.measures if name != cell.measure)
    return [name for name in dict.fromkeys(names) if name in trials.INDICATORS]


def _ranked_by(cells: list[Trials], indicator: str) -> list[Ranking]:
    scored = pooling.scored_by(cells, indicator)
    return ranking.rank(scored) if all(cell.has_records for cell in scored) else []


def _winners(rankings: list[Ranking]) -> dict[str, object] | None:
    """The table that leads the page: a row per dimension, and a column per group."""
    rankings = [each for each in rankings if len(each.cells) > 1]
    rows = list(comparison.winners(rankings, _BY, _ALPHA).itertuples())
    if not rows:
        return None
    dimensions = grouped(rows, lambda row: row.dimension)
    return {
        "measures": list(dict.fromkeys(each.first_cell.measure_name for each in rankings)),
        "groups": sorted(dict.fromkeys(row.group for row in rows), key=lambda g: g != pooling.ALL),
        "rows": {key: {row.group: row for row in found} for key, found in dimensions.items()},
    }


def _scaling(cells: list[Trials], palette: Palette) -> str | None:
    """The scaling plot of the functions that have a target in several dimensions."""
    functions = grouped(filter(runtimes.has_target, cells), lambda cell: cell.function).values()
    series = [some for some in functions if len({c.dimension for c in some if len(c.runs)}) > 1]
    if not series:
        return None
    erts = runtimes.ert([cell for some in series[:_MAX_PANELS] for cell in some], [None])
    return _image(study_plots.scaling(erts, palette))


def _section(
    cells: list[Trials], rankings: list[Ranking], palette: Palette | None
) -> dict[str, object]:
    """All about one dimension. Without a palette it has no figures."""
    order = ranking.best_first(rankings)
    top = HIGHLIGHTED if len(order) > MAX_NAMED else None
    shown = cells if top is None else [cell for cell in cells if cell.algorithm in order[:top]]
    section: dict[str, object] = {
        "dimension": cells[0].dimension,
        "families": len(pooling.by_family(cells)),
        "top": top,
        "summary": tables.html(runtimes.summary(shown, None, 1 - _ALPHA)),
    }
    if rankings:
        section["scores"] = paper_tables.score_table(rankings, top, _ALPHA).to_html()
    if any(runtimes.has_target(each.first_cell) for each in rankings):
        section["erts"] = paper_tables.ert_table(rankings, None, top, _ALPHA).to_html()
    if len(order) > 1 and ranking.complete(rankings):
        section["ranks"] = _ranks_by_group(rankings, order).to_html()
    if _is_tuning(rankings):
        section["importance"] = tables.html(tuning.importance(rankings)[:_MAX_EFFECTS])
    if palette is not None and section["families"]:
        # Among many algorithms, each dimension shows its own best.
        section |= _figures(cells, rankings, Palette(order, order.copy) if top else palette)
    return section


def _ranks_by_group(rankings: list[Ranking], order: list[str]) -> tables.Table:
    groups = ranking.partitioned(rankings, "group")
    columns = {}
    for key in sorted(groups, key=lambda key: key != (pooling.ALL,)):
        ranks = ranking.mean_ranks(groups[key]).dropna()
        best = ranks.min()
        columns[key[0]] = {n: tables.Entry(f"{r:.2f}", r == best, False) for n, r in ranks.items()}
    entries = pd.DataFrame(columns, pd.Index(order[:MAX_NAMED], name="algorithm"))
    listed = f" These are the best {len(entries)}." * (len(entries) < len(order))
    return tables.Table(entries, f"Rank 1 is the best of {len(order):,}.{listed}")


def _figures(cells: list[Trials], rankings: list[Ranking], palette: Palette) -> dict[str, object]:
    figures: dict[str, object] = {}
    if any(each.first_cell.milestones for each in rankings):
        parts = ecdf.curves(cells, "group", per_variable=True, restarts=True)
        figures["ecdf"] = _image(study_plots.ecdf_panels(parts, ["group"], palette))
    if len(usable := ranking.complete(rankings)) > 1 and len(usable[0].cells) > 1:
        diagram = study_plots.critical_difference(friedman(rankings, _ALPHA))
        figures["critical_difference"] = _image(diagram.figure)
    if _is_tuning(rankings):
        figures["settings"] = _image(tuning_plots.settings(rankings))
        figures["heatmaps"] = [
            _image(tuning_plots.heatmap(*tuning.by_settings(some, names)).figure)
            for some, names in _leading_pairs(rankings)
        ]
    families = set(list(pooling.by_family(cells))[:_MAX_PANELS])
    named = list(palette.styles)
    cells = [cell for cell in cells if cell.family in families and cell.algorithm in named]
    if palette.others:
        # The grey curves of all others would take longer than the rest of the page.
        palette = Palette(named, named.copy)
    figures["convergence"] = [
        _image(study_plots.convergence(pooling.scored_by(cells, measure), palette))
        for measure in (None, *_other_measures(cells))
        if pooling.by_family(cells)
    ]
    return figures


def _is_tuning(rankings: list[Ranking]) -> bool:
    """With two algorithms of a class, whatever differs would explain all of the variance."""
    return any(len(tuned.ranks) > 2 for tuned in tuning.tuned_classes(rankings))


def _leading_pairs(rankings: list[Ranking]) -> list[tuple[list[Ranking], list[str]]]:
    """For each class, its own rankings and its two most important settings."""
    effects = tuning.importance(rankings)
    pairs = []
    for tuned in tuning.tuned_classes(rankings)[:_MAX_HEATMAPS]:
        ordered = effects["setting"][effects["algorithm"] == tuned.kind]
        shared = [n for n in ordered if len(tuned.settings.get(n, ())) == len(tuned.ranks)]
        if len(shared) > 1:
            members = list(tuned.ranks.index)
            pairs.append(([each.among(members) for each in ranking.complete(rankings)], shared[:2]))
    return pairs


def _image(figure: Any) -> str:
    """A figure as a data URL. The figure is closed."""
    stream = io.BytesIO()
    figure.savefig(stream, format="svg", dpi=100)
    figure.clear()  # Frees its data now, rather than at the next garbage collection.
    plt.close(figure)
    return "data:image/svg+xml;base64," + base64.b64encode(stream.getvalue()).decode()
