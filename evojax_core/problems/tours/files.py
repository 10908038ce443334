"""Reading TSPLIB files (Reinelt, 1991)."""

import array
import dataclasses
import math
import re
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from evojax_core.problems.tours.metrics import METRICS, distances_between
from evojax_core.spaces.tours import check_size

_KEYWORD = re.compile(r"([A-Za-z][A-Za-z_]*)\s*:?\s*(.*)")
_SECTIONS = ("NODE_COORD_SECTION", "EDGE_WEIGHT_SECTION", "DISPLAY_DATA_SECTION", "TOUR_SECTION")
# Each layout as the triangle that it fills row by row, and that triangle's offset. A triangle by
# columns is its mirror image by rows.
_TRIANGLES: dict[str, tuple[Any, int]] = {
    "UPPER_ROW": (np.triu, 1),
    "LOWER_ROW": (np.tril, -1),
    "UPPER_DIAG_ROW": (np.triu, 0),
    "LOWER_DIAG_ROW": (np.tril, 0),
    "UPPER_COL": (np.tril, -1),
    "LOWER_COL": (np.triu, 1),
    "UPPER_DIAG_COL": (np.tril, 0),
    "LOWER_DIAG_COL": (np.triu, 0),
}


@dataclasses.dataclass
class _Section:
    start: int
    numbers: array.array = dataclasses.field(default_factory=lambda: array.array("d"))
    # The number of each of its lines, and how many numbers it holds.
    lines: list[tuple[int, int]] = dataclasses.field(default_factory=list)

    def line_of(self, index: int) -> int:
        """The line that holds a number, or the last if there are not so many."""
        ends = np.cumsum([count for _, count in self.lines])
        place = min(int(np.searchsorted(ends, index, "right")), len(ends) - 1)
        return self.lines[place][0] if self.lines else self.start


class _File:
    def __init__(self, path: Path) -> None:
        self.path, self.last = path, 1
        self.fields: dict[str, tuple[int, str]] = {}
        self.sections: dict[str, _Section] = {}
        section = None
        # Only comments hold more than ASCII, so a wrong guess at their encoding does no harm.
        with path.open(encoding="utf-8-sig", errors="replace") as lines:
            for self.last, line in enumerate(map(str.strip, lines), 1):
                if line.upper() == "EOF":
                    break
                if match := _KEYWORD.fullmatch(line):
                    section = self._open(match[1].upper(), match[2], section)
                elif line:
                    self._add(line, section)

    def refuse(self, line: int, reason: str) -> NoReturn:
        raise ValueError(f"{self.path}, line {line}: {reason}")

    def word(self, name: str, allowed: Any, default: str | None = None) -> str:
        if name not in self.fields and default is None:
            self.refuse(self.last, f"the file ends with no {name}. Is it cut off?")
        line, text = self.fields.get(name, (0, default or ""))
        word = next(iter(text.upper().split()), "")
        if allowed and word not in allowed:
            self.refuse(line, f"{name} {text!r} is not supported. Use {', '.join(allowed)}.")
        return word

    @property
    def size(self) -> int:
        word = self.word("DIMENSION", ())
        try:
            return check_size(int(word))
        except ValueError as error:
            reason = (
                str(error) if word.isdecimal() else f"DIMENSION {word!r} is not a whole number."
            )
            self.refuse(self.fields["DIMENSION"][0], reason)

    def numbers(self, name: str, count: int, each: int = 1) -> np.ndarray:
        """A section's `count` rows of `each` numbers."""
        if name not in self.sections:
            self.refuse(self.last, f"the file ends with no {name}. Is it cut off?")
        section = self.sections[name]
        for line, held in section.lines if each > 1 else ():
            if held != each:
                self.refuse(line, f"a city has a number, x and y, but here are {held} numbers.")
        if len(section.numbers) != count * each:
            cause = "The file is cut off, or" if len(section.numbers) < count * each else "Perhaps"
            self.refuse(
                section.line_of(count * each),
                f"{name} has {len(section.numbers) // each:,} entries, but DIMENSION {self.size} "
                f"on line {self.fields['DIMENSION'][0]} needs {count:,}. "
                f"{cause} DIMENSION is wrong.",
            )
        return np.asarray(section.numbers).reshape(count, each)

    def order(self, name: str, cities: np.ndarray, each: int = 1) -> np.ndarray:
        """Cities numbered from 1, each once, as indices."""
        left = set(range(1, len(cities) + 1))
        for index, city in enumerate(cities.tolist()):
            if city not in left:
                reason = f"city {city:g} is repeated, or is not one of 1 to {len(cities)}."
                self.refuse(self.sections[name].line_of(index * each), reason)
            left.remove(city)
        return cities.astype(np.int32) - 1

    def places(self, name: str) -> np.ndarray:
        rows = self.numbers(name, self.size, 3)
        return rows[np.argsort(self.order(name, rows[:, 0], 3)), 1:]

    def _open(self, name: str, text: str, section: _Section | None) -> _Section | None:
        if name in self.sections or (name in self.fields and name != "COMMENT"):
            self.refuse(self.last, f"{name} is given twice.")
        if name.endswith("_SECTION"):
            if name not in _SECTIONS:
                self.word("TYPE", ("TSP", "ATSP", "TOUR"), "TSP")
                self.refuse(self.last, f"{name} is not supported.")
            self.sections[name] = section = _Section(self.last)
            if text:
                self._add(text, section)
            return section
        if section is not None and name in ("NAN", "INF"):
            self.refuse(self.last, f"{name} is not a finite number.")
        self.fields[name] = self.last, text
        if name == "DIMENSION":
            # Too large an instance is refused before its numbers are read.
            _ = self.size
        return None

    def _add(self, line: str, section: _Section | None) -> None:
        if section is None:
            self.refuse(self.last, f"{line[:40]!r} is not a keyword, and stands in no section.")
        try:
            numbers = [float(word) for word in line.split()]
        except ValueError:
            numbers = [math.nan]
        if not all(map(math.isfinite, numbers)):
            self.refuse(self.last, f"{line[:60]!r} is not all numbers, with spaces between.")
        section.numbers.extend(numbers)
        section.lines.append((self.last, len(numbers)))


def read_instance(path: Path) -> tuple[str, np.ndarray, np.ndarray | None]:
    """The name, the distances, and the coordinates to draw at."""
    file = _File(path)
    file.word("TYPE", ("TSP", "ATSP"), "TSP")
    name = file.fields.get("NAME", (0, ""))[1].removesuffix(".tsp") or path.stem
    metric = file.word("EDGE_WEIGHT_TYPE", (*METRICS, "EXPLICIT"))
    if metric == "EXPLICIT":
        drawn = [n for n in ("DISPLAY_DATA_SECTION", "NODE_COORD_SECTION") if n in file.sections]
        return name, _explicit(file), file.places(drawn[0]) if drawn else None
    places = file.places("NODE_COORD_SECTION")
    return name, distances_between(places, metric), places[:, ::-1] if metric == "GEO" else places


def read_tour(path: Path) -> np.ndarray:
    file = _File(path)
    file.word("TYPE", ("TOUR",), "TOUR")
    section = file.sections.get("TOUR_SECTION", _Section(0))
    is_closed = -1 in section.numbers
    if is_closed:
        del section.numbers[section.numbers.index(-1) :]
    elif "DIMENSION" not in file.fields:
        file.refuse(file.last, "the file ends with no -1 after a tour. Is it cut off?")
    count = file.size if "DIMENSION" in file.fields else len(section.numbers)
    return file.order("TOUR_SECTION", file.numbers("TOUR_SECTION", count)[:, 0])


def _explicit(file: _File) -> np.ndarray:
    layout, size = file.word("EDGE_WEIGHT_FORMAT", ("FULL_MATRIX", *_TRIANGLES)), file.size
    if layout == "FULL_MATRIX":
        return file.numbers("EDGE_WEIGHT_SECTION", size * size).reshape(size, size)
    triangle, offset = _TRIANGLES[layout]
    weights = file.numbers("EDGE_WEIGHT_SECTION", size * (size + 1) // 2 - abs(offset) * size)
    distances = np.zeros((size, size))
    distances[triangle(np.ones((size, size), bool), offset)] = weights[:, 0]
    return distances + distances.T
