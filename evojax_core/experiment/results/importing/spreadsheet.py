"""The named columns of a DataFrame or of a CSV file, as text or as numbers."""

import csv
import io
import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

_DELIMITERS = ",;\t|"
_MAX_TITLE_ROWS = 50
_MISSING = ("", "nan", "na", "n/a", "#n/a", "none", "null", "-", "–", "—")
_GROUP_MARKS = " '’\u00a0\u202f"
# The apostrophe with which `to_csv` keeps a name from being read as a formula.
_ESCAPE = r"^'(?=[=+\-@])"


class Spreadsheet:
    """A table whose columns go by their roles. Errors name the line, or the row.

    Args:
        names: For each role, the names that its column may have, the preferred one first.
        numeric: The roles that hold numbers.
        decimal: The decimal mark of numbers written as text, or None to tell it from them.
    """

    def __init__(
        self,
        table: object,
        names: Mapping[str, Sequence[str]],
        numeric: Sequence[str],
        decimal: str | None,
    ) -> None:
        if decimal not in (None, ".", ","):
            raise ValueError(f"decimal is '.' or ',', not {decimal!r}.")
        self._names = {role: list(map(_plain, options)) for role, options in names.items()}
        self.name, self._row_word, delimiter = "The table", "row", None
        if isinstance(table, str | os.PathLike):
            self.name, self._row_word = str(table), "line"
            frame, delimiter = self._read(Path(table).expanduser())
        else:
            frame = pd.DataFrame(table)
            frame = frame.reset_index() if any(frame.index.names) else frame
        self._places = frame.index
        self.headers = list(map(str, frame.columns))
        self._columns = {
            role: frame.iloc[:, position].reset_index(drop=True)
            for role, position in self._positions(self.headers).items()
        }
        written = [r for r in numeric if r in self and not is_numeric_dtype(self._columns[r])]
        self._numbers = self._columns | self._parsed(written, decimal, delimiter)

    def __contains__(self, role: str) -> bool:
        return role in self._columns

    def __len__(self) -> int:
        return len(self._places)

    def text(self, role: str) -> pd.Series:
        """A column as text, with "" where a cell is empty."""
        column = self._columns[role]
        return column.astype(str).where(column.notna(), "").str.strip().str.normalize("NFC")

    def check_spelling(self, role: str) -> None:
        """Refuse two names that were probably meant as one."""
        names = self.text(role).drop_duplicates()
        plain = names.str.normalize("NFKC").str.casefold().str.rstrip(".")
        first = names.groupby(plain).transform("first")
        if rows := list(names.index[names != first]):
            pair = f"{names[rows[0]]!r} and the earlier {first[rows[0]]!r}"
            raise self.error(rows[0], f"{pair} are nearly the same {role}. Rename one")

    def numbers(self, role: str) -> np.ndarray:
        return self._numbers[role].to_numpy(float, na_value=np.nan)

    def refuse_number(self, role: str, is_bad: np.ndarray | pd.Series, rule: str) -> None:
        """As `refuse`, with the cell's text, and advice if its decimal mark may group thousands."""

        def message(row: int) -> str:
            text = self.text(role)[row]
            broken = f"{role} must be {rule}, not {text!r}"
            grouped = re.fullmatch(r"[1-9]\d{0,2}([.,])\d{3}", text)
            if grouped is None:
                return broken
            other = "," if grouped[1] == "." else "."
            return (
                f"{broken}. If {grouped[1]!r} separates thousands there, remove it; or if it does "
                f"so in all columns, pass decimal={other!r}"
            )

        self.refuse(is_bad, message)

    def refuse(self, is_bad: np.ndarray | pd.Series, message: str | Callable[[int], str]) -> None:
        """Raise an error about the first row of a mask, if there is one."""
        if (rows := np.flatnonzero(is_bad)).size:
            raise self.error(rows[0], message(rows[0]) if callable(message) else message)

    def error(self, row: int, message: str) -> ValueError:
        return ValueError(f"{self.name}, {self._row_word} {self._places[row]}: {message}.")

    def _positions(self, headers: Sequence[str]) -> dict[str, int]:
        plain = list(map(_plain, headers))
        chosen = {
            role: name
            for role, options in self._names.items()
            if (name := next((option for option in options if option in plain), None))
        }
        if repeated := [name for name in chosen.values() if plain.count(name) > 1]:
            raise ValueError(f"{self.name} has two columns named {repeated[0]!r}. Rename one.")
        return {role: plain.index(name) for role, name in chosen.items()}

    def _read(self, path: Path) -> tuple[pd.DataFrame, str]:
        """The rows below the header, by their line numbers, and the delimiter."""
        try:
            text = path.read_text("utf-8-sig")
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            raise ValueError(
                f"{path}, line {line}: it is not UTF-8. Save it as CSV UTF-8."
            ) from None
        start, delimiter = self._header_in(text)
        reader = csv.reader(
            io.StringIO(text).readlines()[start:], delimiter=delimiter, skipinitialspace=True
        )
        rows = {}
        try:
            header = next(reader)
            width = max(index for index, name in enumerate(header, 1) if name.strip())
            for row in reader:
                if not "".join(row).strip() or row == header:
                    continue
                if len(row) < width or "".join(row[len(header) :]).strip():
                    raise csv.Error(f"it has {len(row)} fields, but the header has {width}")
                rows[start + reader.line_num] = row[:width]
        except csv.Error as error:
            raise ValueError(f"{path}, line {start + reader.line_num}: {error}.") from None
        frame = pd.DataFrame(list(rows.values()), list(rows), header[:width], dtype=object)
        return frame.replace(_ESCAPE, "", regex=True), delimiter

    def _header_in(self, text: str) -> tuple[int, str]:
        """The index and the delimiter of the first line that names the most columns."""
        lines = text.split("\n", _MAX_TITLE_ROWS)[:_MAX_TITLE_ROWS]
        known = {name for options in self._names.values() for name in options}
        counts = {
            (index, delimiter): len(known.intersection(map(_plain, line.split(delimiter))))
            for index, line in enumerate(lines)
            for delimiter in _DELIMITERS
        }
        best = max(counts, key=counts.__getitem__)
        if not counts[best]:
            raise ValueError(
                f"{self.name}, line 1: {lines[0][:80]!r} is not a header with the columns "
                "algorithm and problem, nor is a line after it. To use other names, pass columns=."
            )
        return best

    def _parsed(
        self, roles: list[str], decimal: str | None, delimiter: str | None
    ) -> dict[str, pd.Series]:
        """Numbers from text. All columns have one decimal mark, which most cells give away."""
        texts = pd.DataFrame({role: self.text(role) for role in roles})
        is_missing = texts.apply(lambda column: column.str.lower().isin(_MISSING))
        readings = {mark: texts.apply(_numbers, args=(mark,)) for mark in decimal or ".,"}
        failures = {mark: (n.isna() & ~is_missing).to_numpy() for mark, n in readings.items()}
        mark = min(failures, key=lambda mark: failures[mark].sum())

        def first_of(cells: np.ndarray, row: int) -> str:
            column = cells[row].argmax()
            return f"{roles[column]} is {texts.iat[row, column]!r}"

        bad = failures[mark]
        self.refuse(bad.any(axis=1), lambda row: f"{first_of(bad, row)}, which is not a number")
        # A spreadsheet that writes decimal commas separates its fields with something else.
        if not decimal and delimiter != "," and not any(map(np.any, failures.values())):
            differs = ((readings["."] != readings[","]) & ~is_missing).to_numpy()
            advice = "which can be read in two ways. Pass decimal='.' or decimal=','"
            self.refuse(differs.any(axis=1), lambda row: f"{first_of(differs, row)}, {advice}")
        return dict(readings[mark].items())


def _numbers(texts: pd.Series, decimal: str) -> pd.Series:
    """NaN where a text is not a number with this decimal mark."""
    group = f"[{_GROUP_MARKS}{'.' if decimal == ',' else ','}]"
    whole = rf"(?:[1-9]\d{{0,2}}(?:{group}\d{{3}})+|\d+)"
    pattern = rf"[-+]?(?:(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:e[-+]?\d+)?|inf(?:inity)?)"
    texts = texts.str.lower().str.replace("−", "-")
    plain = texts.str.replace(group, "", regex=True).str.replace(",", ".")
    return plain.where(texts.str.fullmatch(pattern), "nan").astype(object).astype(float)


def _plain(name: object) -> str:
    """A column's name, whatever its letter case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", str(name)).lower()
