"""What indicators over time cost NSGA-II and MAP-Elites: `python -m benchmarks.indicators`.

The side without them is the same code with that recording patched out. Calls alternate, and their
medians are compared.
"""

import argparse
import contextlib
import functools
import statistics
import time
from unittest import mock

import numpy as np

import evojax_core as evo
from evojax_core.engine import history
from evojax_core.experiment.plan import cells


@contextlib.contextmanager
def without_indicators():
    scores = history._archive_scores

    def coverage_alone(*arguments):
        return {"coverage": scores(*arguments)["coverage"]}

    with (
        mock.patch.object(cells, "FrontTracking", return_value=None),
        mock.patch.object(history, "_archive_scores", coverage_alone),
    ):
        yield


def quality(result):
    if result.front is None:
        return f"QD score {np.median(result.archive.qd_score):.1f}"
    points = np.median(result.front.size)
    return f"IGD+ {np.median(result.front.igd_plus()):.5f}, {points:,.0f} points"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=32)
    parser.add_argument("--generations", type=int, default=250)
    parser.add_argument("--repeats", type=int, default=7)
    parser.add_argument("--cpu-time", action="store_true", help="in place of wall time")
    options = parser.parse_args()
    clock = time.process_time if options.cpu_time else time.perf_counter
    run = functools.partial(evo.run, runs=options.runs, generations=options.generations)
    searches = {
        "NSGA-II, ZDT1": (evo.NSGA2(population_size=100), evo.problems.zdt(1)),
        "MAP-Elites, arm": (evo.MAPElites(grid=32), evo.problems.arm(8)),
    }
    print("| Search | Indicators | Evaluations a second | Time | Quality |\n|---|---|---|---|---|")
    for name, search in searches.items():
        default = functools.partial(run, *search)
        calls = {"none": without_indicators()(default), "default": default}
        if not search[0].traits.descriptor_size:
            calls["unbounded archive"] = functools.partial(default, unbounded_archive=True)
        results = {side: call() for side, call in calls.items()}
        seconds = {side: [] for side in calls}
        for _ in range(options.repeats):
            for side, call in calls.items():
                start = clock()
                call()
                seconds[side].append(clock() - start)
        for side, result in results.items():
            median = statistics.median(seconds[side])
            speed = result.evaluations.sum() / median
            cost = median / statistics.median(seconds["none"]) - 1
            print(f"| {name} | {side} | {speed:,.0f} | {cost:+.1%} | {quality(result)} |")


if __name__ == "__main__":
    main()
