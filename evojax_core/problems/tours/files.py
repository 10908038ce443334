"""Reading TSPLIB files (Reinelt, 1991)."""

import array
import dataclasses
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

import numpy as np

from evojax_core.problems.tours.metrics import METRICS, distances_between
from evojax_core.spaces.tours import check_size

_KEYWORD = re.compile(r"([A-Za-z][A-Za-z_]*)\s*:?\s*(.*)")
_SECTIONS = ("NODE_COORD_SECTION", "EDGE_WEIGHT_SECTION", "DISPLAY_DATA_SECTION", "TOUR_SECTION")
_TRIANGLES = (
    *("UPPER_ROW", "LOWER_ROW", "UPPER_DIAG_ROW", "LOWER_DIAG_ROW"),
    *("UPPER_COL", "LOWER_COL", "UPPER_DIAG_COL", "LOWER_DIAG_COL"),
)


@dataclasses.dataclass
class _Section:
    """A data section of a file.

    Attributes:
        start: The line number of its keyword.
        numbers: All its numbers, in order.
        lines: For each of its lines, the line number and the count of numbers on it.
    """

    start: int
    numbers: array.array = dataclasses.field(default_factory=lambda: array.array("d"))
    lines: list[tuple[int, int]] = dataclasses.field(default_factory=list)

    def line_of(self, index: int) -> int:
        """The line number of `numbers[index]`, or of the last line if `index` is past the end."""
        ends = np.cumsum([count for _, count in self.lines])
        position = min(int(np.searchsorted(ends, index, "right")), len(ends) - 1)
        return self.lines[position][0] if self.lines else self.start


class _TsplibFile:
    """A file's keywords and sections, with their line numbers for error messages."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.line_number = 1
        self.fields: dict[str, tuple[int, str]] = {}
        self.sections: dict[str, _Section] = {}
        section = None
        # Only comments hold more than ASCII, so a wrong guess at their encoding does no harm.
        with path.open(encoding="utf-8-sig", errors="replace") as lines:
            for self.line_number, line in enumerate(map(str.strip, lines), 1):
                if line.upper() == "EOF":
                    break
                if match := _KEYWORD.fullmatch(line):
                    section = self._read_keyword(match[1].upper(), match[2], section)
                elif line:
                    self._read_numbers(line, section)

    def fail(self, line: int, reason: str) -> NoReturn:
        raise ValueError(f"{self.path}, line {line}: {reason}")

    def word(self, name: str, allowed: Sequence[str], default: str | None = None) -> str:
        """The first word of a keyword's value, in capitals. An empty `allowed` accepts any."""
        if name not in self.fields and default is None:
            self.fail(self.line_number, f"the file ends with no {name}. Is it cut off?")
        line, text = self.fields.get(name, (0, default or ""))
        word = next(iter(text.upper().split()), "")
        if allowed and word not in allowed:
            self.fail(line, f"{name} {text!r} is not supported. Use {', '.join(allowed)}.")
        return word

    @property
    def size(self) -> int:
        word = self.word("DIMENSION", ())
        try:
            return check_size(int(word))
        except ValueError as error:
            reason = error if word.isdecimal() else f"DIMENSION {word!r} is not an integer."
            self.fail(self.fields["DIMENSION"][0], str(reason))

    def numbers(self, name: str, count: int, columns: int = 1) -> np.ndarray:
        """A section's `count` rows of `columns` numbers."""
        if name not in self.sections:
            self.fail(self.line_number, f"the file ends with no {name}. Is it cut off?")
        section = self.sections[name]
        for line, length in section.lines if columns > 1 else ():
            if length != columns:
                self.fail(line, f"a city has a number, x and y, not {length} numbers.")
        rows = len(section.numbers) // columns
        if rows != count:
            cause = "The file is cut off, or" if rows < count else "Perhaps"
            self.fail(
                section.line_of(count * columns),
                f"{name} has {rows:,} entries, but DIMENSION {self.size} on line "
                f"{self.fields['DIMENSION'][0]} needs {count:,}. {cause} DIMENSION is wrong.",
            )
        return np.asarray(section.numbers).reshape(count, columns)

    def permutation(self, name: str, cities: np.ndarray, columns: int = 1) -> np.ndarray:
        """Indices from 0 for `cities`, which must be a permutation of 1 to n."""
        unvisited = set(range(1, len(cities) + 1))
        for index, city in enumerate(cities.tolist()):
            if city not in unvisited:
                reason = f"city {city:g} is repeated, or is not one of 1 to {len(cities)}."
                self.fail(self.sections[name].line_of(index * columns), reason)
            unvisited.remove(city)
        return cities.astype(np.int32) - 1

    def coordinates(self, name: str) -> np.ndarray:
        rows = self.numbers(name, self.size, 3)
        return rows[np.argsort(self.permutation(name, rows[:, 0], 3)), 1:]

    def _read_keyword(self, name: str, text: str, section: _Section | None) -> _Section | None:
        """Record a keyword's line, and return the section that it opens, if any."""
        if name in self.sections or (name in self.fields and name != "COMMENT"):
            self.fail(self.line_number, f"{name} is given twice.")
        if name.endswith("_SECTION"):
            if name not in _SECTIONS:
                self.word("TYPE", ("TSP", "ATSP", "TOUR"), "TSP")
                self.fail(self.line_number, f"{name} is not supported.")
            self.sections[name] = section = _Section(self.line_number)
            if text:
                self._read_numbers(text, section)
            return section
        if section is not None and name in ("NAN", "INF"):
            self.fail(self.line_number, f"{name} is not a finite number.")
        self.fields[name] = self.line_number, text
        if name == "DIMENSION":
            # Too large an instance is refused before its numbers are read.
            _ = self.size
        return None

    def _read_numbers(self, line: str, section: _Section | None) -> None:
        if section is None:
            self.fail(self.line_number, f"{line[:40]!r} is not a keyword, and is in no section.")
        try:
            numbers = [float(word) for word in line.split()]
        except ValueError:
            numbers = [math.nan]
        if not all(map(math.isfinite, numbers)):
            self.fail(self.line_number, f"{line[:60]!r} is not all numbers, with spaces between.")
        section.numbers.extend(numbers)
        section.lines.append((self.line_number, len(numbers)))


def read_instance(path: Path) -> tuple[str, np.ndarray, np.ndarray | None]:
    """The name, the distances, and the coordinates to draw at."""
    file = _TsplibFile(path)
    file.word("TYPE", ("TSP", "ATSP"), "TSP")
    name = file.fields.get("NAME", (0, ""))[1].removesuffix(".tsp") or path.stem
    metric = file.word("EDGE_WEIGHT_TYPE", (*METRICS, "EXPLICIT"))
    if metric == "EXPLICIT":
        sections = [n for n in ("DISPLAY_DATA_SECTION", "NODE_COORD_SECTION") if n in file.sections]
        return name, _explicit_distances(file), file.coordinates(sections[0]) if sections else None
    points = file.coordinates("NODE_COORD_SECTION")
    # GEO lists latitude first, and a map has it on the y axis.
    return name, distances_between(points, metric), points[:, ::-1] if metric == "GEO" else points


def read_tour(path: Path) -> np.ndarray:
    file = _TsplibFile(path)
    file.word("TYPE", ("TOUR",), "TOUR")
    section = file.sections.get("TOUR_SECTION", _Section(0))
    is_closed = -1 in section.numbers
    if is_closed:
        del section.numbers[section.numbers.index(-1) :]
    elif "DIMENSION" not in file.fields:
        file.fail(file.line_number, "the file ends with no -1 after a tour. Is it cut off?")
    count = file.size if "DIMENSION" in file.fields else len(section.numbers)
    return file.permutation("TOUR_SECTION", file.numbers("TOUR_SECTION", count)[:, 0])


def _explicit_distances(file: _TsplibFile) -> np.ndarray:
    layout = file.word("EDGE_WEIGHT_FORMAT", ("FULL_MATRIX", *_TRIANGLES))
    size = file.size
    if layout == "FULL_MATRIX":
        return file.numbers("EDGE_WEIGHT_SECTION", size * size).reshape(size, size)
    mask = np.tri(size, k=0 if "DIAG" in layout else -1, dtype=bool)
    # A triangle listed by columns is its mirror image listed by rows.
    mask = mask.T if layout.startswith("UPPER") == layout.endswith("ROW") else mask
    distances = np.zeros((size, size))
    distances[mask] = file.numbers("EDGE_WEIGHT_SECTION", int(mask.sum()))[:, 0]
    return distances + distances.T
