"""Times the sides of a row in turn, each in a process of its own."""

import dataclasses
import importlib
import itertools
import multiprocessing
import os
import resource
import signal
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection
from typing import Any

# One repeat of the work: the evaluations that it made, and each run's best value.
Work = Callable[[], tuple[int, Any]]


@dataclasses.dataclass(frozen=True)
class Side:
    """`maker`, as "module:function", imports its library and returns the work."""

    name: str
    maker: str
    arguments: dict[str, Any] = dataclasses.field(default_factory=dict)
    # Whether the floor is set against it.
    counts: bool = True
    environment: dict[str, str] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass
class Measurement:
    side: str
    evaluations_per_second: float
    # From the start of importing to the first result.
    cold_seconds: float
    steady_seconds: float
    peak_megabytes: float
    # The quartiles of the runs' best values.
    quality: list[float]


class Unavailable(Exception):
    """A side whose library is missing, or that failed or ran out of time."""


@dataclasses.dataclass(frozen=True)
class Job:
    sides: list[Side]
    sizes: dict[str, Any]
    repeats: int


def measure(jobs: list[Job], timeout: float, together: int) -> Iterator[list[Any]]:
    """For each job, a `Measurement` or an `Unavailable` for each side.

    With several jobs `together`, their first calls overlap, which spoils only the cold times.
    """
    for start in range(0, len(jobs), together):
        batch = jobs[start : start + together]
        teams = [[_Worker(side, job.sizes, timeout) for side in job.sides] for job in batch]
        everyone = list(itertools.chain(*teams))
        try:
            with ThreadPoolExecutor(len(everyone) if together > 1 else 1) as pool:
                list(pool.map(_Worker.repeat, everyone))
            for job, team in zip(batch, teams, strict=True):
                for worker in team * job.repeats:
                    worker.repeat()
                yield [worker.outcome() for worker in team]
        finally:
            for worker in everyone:
                worker.stop()


def print_speeds(rows, quality):
    """A table from each row's title and its sides' outcomes, of which the first is ours."""
    print(f"| Work | Side | Evaluations a second | Ours is | {quality} |\n|---|---|---|---|---|")
    for title, outcomes in rows:
        for outcome in outcomes:
            cells = [str(outcome), "", "", ""]
            if isinstance(outcome, Measurement) and isinstance(outcomes[0], Measurement):
                speed = outcome.evaluations_per_second
                ratio = outcomes[0].evaluations_per_second / speed
                cells = [
                    outcome.side,
                    f"{speed:,.0f}",
                    f"{ratio:.1f}x",
                    f"{outcome.quality[1]:.4g}",
                ]
            print("|", " | ".join([title, *cells]), "|", flush=True)


class _Worker:
    def __init__(self, side: Side, sizes: dict[str, Any], timeout: float) -> None:
        self._side, self._timeout = side, timeout
        self._reports: list[dict[str, Any]] = []
        self._failure: Unavailable | None = None
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(side, sizes, theirs))
        self._process.start()
        theirs.close()
        self._pipe.recv()

    def repeat(self) -> None:
        if self._failure is not None:
            return
        self._pipe.send("go")
        try:
            report = self._pipe.recv() if self._pipe.poll(self._timeout) else "timed out"
        except EOFError:
            report = "its process died"
        if isinstance(report, str):
            self._failure = Unavailable(f"{self._side.name}: {report}")
            self.stop()
        else:
            self._reports.append(report)

    def outcome(self) -> Measurement | Unavailable:
        if self._failure is not None:
            return self._failure
        first, steady = self._reports[0], self._reports[1:] or self._reports
        seconds = statistics.median(report["seconds"] for report in steady)
        return Measurement(
            self._side.name,
            steady[-1]["evaluations"] / seconds,
            first["setup"] + first["seconds"],
            seconds,
            first["peak"],
            first["quality"],
        )

    def stop(self) -> None:
        if self._process.is_alive() and self._process.pid is not None:
            # The worker leads its own group, which holds any processes that a peer started.
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.join()


def _serve(side: Side, sizes: dict[str, Any], pipe: Connection) -> None:
    os.setpgid(0, 0)
    # Several sides share one GPU, so none may claim most of its memory in advance.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    # A cold start compiles, on every side.
    os.environ.update({"JAX_ENABLE_COMPILATION_CACHE": "false"} | side.environment)
    pipe.send("ready")
    work, values = None, None
    while pipe.recv():
        try:
            start = time.perf_counter()
            if work is None:
                module, function = side.maker.split(":")
                maker = getattr(importlib.import_module(f"benchmarks.sides.{module}"), function)
                work = maker(**(sizes | side.arguments))
            ready = time.perf_counter()
            evaluations, best = work()
            seconds = time.perf_counter() - ready
        except Exception as error:
            pipe.send(f"{type(error).__name__}: {error}"[:200])
            return
        values = values or sorted(float(value) for value in best)
        pipe.send(
            {
                "setup": ready - start,
                "seconds": seconds,
                "evaluations": int(evaluations),
                "peak": peak_megabytes(),
                "quality": [values[len(values) * quarter // 4] for quarter in (1, 2, 3)],
            }
        )


def peak_megabytes() -> float:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (2**20 if sys.platform == "darwin" else 2**10)
