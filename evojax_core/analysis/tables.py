"""Tables as CSV, LaTeX and HTML, escaped so that a user's names are never read as markup."""

import dataclasses
import html as markup
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from evojax_core.analysis.latex import escaped as latex_text
from evojax_core.settings.grouping import grouped

# A spreadsheet runs a cell that starts with one of these as a formula.
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
# What fits on a page.
_MAX_ROWS = 45
_MAX_COLUMNS = 6


@dataclasses.dataclass(frozen=True)
class Entry:
    """One entry of a `Table`, and whether it is the best or significantly worse than the best."""

    text: str
    is_best: bool
    is_worse: bool

    def __str__(self) -> str:
        return self.text + " *" * self.is_best + " †" * self.is_worse


@dataclasses.dataclass(frozen=True, repr=False)
class Table:
    """A table for a paper, with the best entries in bold and significantly worse ones marked.

    A notebook displays it. Printed as plain text, it has a star in place of bold.

    Attributes:
        entries: A DataFrame whose entries have a `text`, `is_best` and `is_worse`.
        note: What the entries and the marks mean, for a caption.
    """

    entries: pd.DataFrame
    note: str

    def to_latex(self, *, note: bool = True) -> str:
        """The table as LaTeX source, which needs the packages booktabs and longtable.

        It is a `tabular`, or with more than 45 rows a `longtable`, which breaks across pages. More
        than six columns of entries continue in another table.

        Args:
            note: Whether the note follows the table, in small type.
        """
        environment = "longtable" if len(self.entries) > _MAX_ROWS else "tabular"
        starts = range(0, self.entries.shape[1], _MAX_COLUMNS)
        blocks = [self.entries.iloc[:, start : start + _MAX_COLUMNS] for start in starts]
        parts = [_latex(_laid_out(block, is_grouped=True), environment) for block in blocks]
        parts += [f"{{\\footnotesize\\noindent {latex_text(self.note)}\\par}}\n"] * note
        return "\\par\\medskip\n".join(parts)

    def to_html(self) -> str:
        """The table and its note as a fragment of HTML."""
        return f"{_html(_laid_out(self.entries, is_grouped=True))}<p>{markup.escape(self.note)}</p>"

    def _repr_html_(self) -> str:
        return self.to_html()

    def __repr__(self) -> str:
        return f"{self.entries.map(_cell_text).to_string()}\n{self.note}"


class _Layout(NamedTuple):
    """A table's headings, whether each column is of numbers, and its rows in groups."""

    headings: list[str]
    is_numeric: list[bool]
    groups: list[list[list[object]]]


def write_csv(table: pd.DataFrame | Table, path: Path) -> None:
    def escaped(cell: object) -> object:
        cell = _cell_text(cell) if isinstance(cell, tuple | Entry) else cell
        return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell

    flat = _flat(table.entries if isinstance(table, Table) else table)
    for column, dtype in enumerate(flat.dtypes):
        if not is_numeric_dtype(dtype):
            flat.isetitem(column, flat.iloc[:, column].map(escaped))
    flat.rename(columns=escaped).to_csv(path, index=False)


def latex(table: pd.DataFrame | Table) -> str:
    return table.to_latex() if isinstance(table, Table) else _latex(_laid_out(table), "tabular")


def html(table: pd.DataFrame) -> str:
    return _html(_laid_out(table))


def number_text(value: float, digits: int = 4) -> str:
    if np.isnan(value):
        return "–"
    if np.isinf(value):
        return "∞" if value > 0 else "-∞"
    return f"{value:,.0f}" if 10 ** min(digits, 3) <= abs(value) < 1e9 else f"{value:.{digits}g}"


def _cell_text(value: object) -> str:
    if isinstance(value, tuple):
        return "; ".join(map(_cell_text, value))
    if isinstance(value, float) or pd.isna(value):
        return number_text(value if isinstance(value, float) else np.nan)
    return " ".join(str(value).splitlines())


def _flat(table: pd.DataFrame) -> pd.DataFrame:
    return table.reset_index(drop=not any(table.index.names), allow_duplicates=True)


def _laid_out(table: pd.DataFrame, *, is_grouped: bool = False) -> _Layout:
    """If `is_grouped`, all columns hold entries, and the outer of two row labels is shown once."""
    flat = _flat(table)
    # Named columns, as in an ECDF or a pivot table, are the user's own text.
    is_text = is_grouped or any(table.columns.names)
    headings = [str(name) if is_text else str(name).replace("_", " ") for name in flat.columns]
    is_numeric = [
        is_numeric_dtype(dtype) or (is_grouped and column >= table.index.nlevels)
        for column, dtype in enumerate(flat.dtypes)
    ]
    rows = list(map(list, flat.itertuples(index=False, name=None)))
    if not is_grouped or table.index.nlevels == 1:
        return _Layout(headings, is_numeric, [rows])
    groups = list(grouped(rows, lambda row: row[0]).values())
    for row in (row for group in groups for row in group[1:]):
        row[0] = ""
    return _Layout(headings, is_numeric, groups)


def _formatted(cell: object, escape: Callable[[str], str], bold: str, mark: str) -> str:
    if not isinstance(cell, Entry):
        return escape(_cell_text(cell))
    return (bold if cell.is_best else "%s") % escape(cell.text) + mark * cell.is_worse


def _latex(layout: _Layout, environment: str) -> str:
    def line(cells: Sequence[object]) -> str:
        texts = (
            _formatted(cell, latex_text, r"\textbf{%s}", r"\rlap{$^\dagger$}") for cell in cells
        )
        return " & ".join(texts) + " \\\\\n"

    alignment = "".join("r" if is_numeric else "l" for is_numeric in layout.is_numeric)
    head = f"\\toprule\n{line(layout.headings)}\\midrule\n"
    head += "\\endhead\n" * (environment == "longtable")
    body = "\\addlinespace\n".join("".join(map(line, group)) for group in layout.groups)
    begin = f"\\begin{{{environment}}}{{{alignment}}}\n"
    return f"{begin}{head}{body}\\bottomrule\n\\end{{{environment}}}\n"


def _html(layout: _Layout) -> str:
    def line(cells: Sequence[object], tag: str = "td") -> str:
        texts = (_formatted(cell, markup.escape, "<b>%s</b>", "<sup>†</sup>") for cell in cells)
        classes = (' class="number"' * is_numeric for is_numeric in layout.is_numeric)
        pairs = zip(classes, texts, strict=True)
        return f"<tr>{''.join(f'<{tag}{name}>{text}</{tag}>' for name, text in pairs)}</tr>\n"

    body = "".join(f"<tbody>{''.join(map(line, group))}</tbody>" for group in layout.groups)
    return f"<table><thead>{line(layout.headings, 'th')}</thead>{body}</table>"
