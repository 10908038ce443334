"""The files of COCO's single-objective logger: an index in `.info`, runs in `.dat` and `.tdat`."""

import functools
import itertools
import posixpath
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from evojax_core.experiment.results.importing.files import Block, Files
from evojax_core.experiment.results.importing.runs import LoggedRun, coco_problem

_SETTING = re.compile(r"(\w+)\s*=\s*(?:'(.*?)'\s*(?=,|$)|([^,]*))")
_RUN = re.compile(r"(\d+):(\d+)\s*\|\s*[-+]?(?:[\d.]+(?:e[-+]?\d+)?|inf|nan)", re.IGNORECASE)
_OPTIMUM = re.compile(r"Fopt \(([-+]?\d+\.?\d*(?:e[-+]?\d+)?)\)")
_FIRST_NOISY_FUNCTION = 101
# A `.dat` file gets a line at least whenever the error falls by this factor, down to 1e-8.
_TARGET_STEP = 1.001 * 10**0.2
_FINAL_TARGET = 1e-8


def indices_in(files: Files) -> list[str]:
    return files.ending_in(".info")


def read_coco(root: Path) -> list[LoggedRun]:
    files = Files(root, (".info", ".dat", ".tdat"))
    if not (names := indices_in(files)):
        raise ValueError(f"{root} holds no .info file, which COCO's logger writes.")
    runs = [run for name in names for run in _Index(files, name).runs()]
    labels = ("dimension", "function", "instance")
    return sorted(runs, key=lambda run: [run.problem.labels[label] for label in labels])


class _Index:
    """An `.info` file: lines of settings, each followed by comments and by a list of runs."""

    def __init__(self, files: Files, name: str) -> None:
        self._files = files
        self._name = name
        self._line = 1
        # Several lists of runs can go on in one data file.
        self._blocks: dict[str, Iterator[Block]] = {}

    def runs(self) -> Iterator[LoggedRun]:
        settings = None
        for self._line, line in self._files.lines(self._name):  # noqa: B020
            if line.startswith("%"):
                continue
            if settings is None:
                settings = self._settings(line)
            else:
                yield from self._listed_runs(line, settings)
                settings = None
        if settings is not None or not self._blocks:
            raise self._error("the file is cut off before a list of runs")
        for blocks in self._blocks.values():
            if (extra := next(blocks, None)) is not None:
                location = self._files.location(extra.file)
                raise self._error(f"the file is cut off, since {location} has more runs")

    def _settings(self, line: str) -> dict[str, str]:
        settings = {key: quoted or bare.strip() for key, quoted, bare in _SETTING.findall(line)}
        if re.search("biobj|constrained", settings.get("suite", "")):
            raise self._error("only suites with one objective and no constraints can be read")
        numbers = (settings.get(key, "") for key in ("funcId", "DIM"))
        if "algId" not in settings or not all(n.isdecimal() and int(n) for n in numbers):
            raise self._error(f"COCO writes funcId, DIM and algId here, not {line[:80]!r}")
        return settings

    def _listed_runs(self, line: str, settings: dict[str, str]) -> Iterator[LoggedRun]:
        items = [item for item in map(str.strip, line.split(",")) if item and "=" not in item]
        stems = [item.removesuffix(".dat") for item in items if item.endswith(".dat")]
        entries = [item for item in items if not item.endswith(".dat")]
        if not stems or not entries:
            raise self._error(f"COCO lists a .dat file and its runs here, not {line[:80]!r}")
        by_target, by_time = (
            itertools.chain(*(self._data(stem + suffix) for stem in stems))
            for suffix in (".dat", ".tdat")
        )
        function = int(settings["funcId"])
        suite = settings.get("suite") or ("bbob", "bbob-noisy")[function >= _FIRST_NOISY_FUNCTION]
        problem = functools.partial(coco_problem, suite, function, int(settings["DIM"]))
        origin = self._files.location(posixpath.dirname(self._name))
        for entry in entries:
            if (match := _RUN.fullmatch(entry)) is None:
                raise self._error(f"the run {entry[:80]!r} is cut off, or was never finished")
            targets = self._next(by_target, f"{stems[-1]}.dat", entry)
            times = self._next(by_time, f"{stems[-1]}.tdat", entry)
            self._check_whole(targets, times, int(match[2]))
            optimum = _OPTIMUM.search(targets.header)
            yield LoggedRun(
                settings["algId"],
                problem(int(match[1]), float(optimum[1]) if optimum else 0.0),
                origin,
                np.append(targets.counts, times.counts),
                np.append(targets.values, times.values),
            )

    def _data(self, relative: str) -> Iterator[Block]:
        if (name := self._files.beside(self._name, relative)) is None:
            raise self._error(f"{relative!r} is missing, or lies outside the folder")
        if name not in self._blocks:
            # The third field is the best error so far, and the fifth is the last in every version.
            self._blocks[name] = self._files.blocks(name, "%", lambda header: (2, 5))
        return self._blocks[name]

    def _next(self, blocks: Iterator[Block], file: str, entry: str) -> Block:
        if (block := next(blocks, None)) is None:
            raise self._error(f"{file} is cut off before the run {entry!r}")
        return block

    def _check_whole(self, targets: Block, times: Block, evaluations: int) -> None:
        if times.counts[-1] < evaluations:
            message = f"the file is cut off, since this run had {evaluations} evaluations"
            raise self._files.error(times.file, times.end, message)
        if targets.values[-1] > _TARGET_STEP * max(times.values[-1], _FINAL_TARGET):
            message = f"the file is cut off, since this run reached {times.values[-1]:g}"
            raise self._files.error(targets.file, targets.end, message)

    def _error(self, message: str) -> ValueError:
        return self._files.error(self._name, self._line, message)
