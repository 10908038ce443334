"""Time and memory of analysing a large tuning study: `python -m benchmarks.analysis`.

The study is synthetic, so that nothing but the analysis is timed. Its settings are drawn at random,
and only `weight` and `population_size` affect the runs. Each size is measured in a new process.
"""

import argparse
import itertools
import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import evojax_core as evo
from benchmarks.harness import peak_megabytes
from evojax_core.engine.snapshots import coco_triggers
from evojax_core.engine.stopping import Stop
from evojax_core.experiment.plan.metadata import CellMetadata

ERRORS = np.logspace(2, -8, 51)
PER_VARIABLE = 10_000
RECORDS = 101
START = 3  # log10 of every run's first error


def synthetic_study(settings, dimensions=(5, 10, 20), instances=5):
    """Random settings on 24 functions, with one run on each instance."""
    generator = np.random.default_rng(0)
    drawn = [
        {
            "weight": generator.uniform(0.1, 1),
            "crossover_rate": generator.uniform(0, 1),
            "population_size": int(10 ** generator.uniform(1, 3)),
            "strategy": str(generator.choice(["rand/1", "best/1", "current-to-best/1"])),
        }
        for _ in range(settings)
    ]
    merit = np.array(
        [1 - 5 * (s["weight"] - 0.6) ** 2 - 0.4 * np.log10(s["population_size"]) for s in drawn]
    )
    errors = ERRORS.tolist()
    columns = []
    for dimension, function, instance in itertools.product(
        dimensions, range(1, 25), range(1, instances + 1)
    ):
        name = f"bbob_f{function:03}_i{instance:02}_d{dimension:02}"
        labels = {"family": f"f{function} in {dimension}-D", "suite": "bbob"}
        labels |= {"function": function, "dimension": dimension, "instance": instance}
        problem = name, labels, dimension, False, 0.0, None, errors, None, 1e-8
        metadata = [
            CellMetadata("DE", "DE", None, values, *problem, str(index), name, seed=0)
            for index, values in enumerate(drawn)
        ]
        rows = _runs(merit, dimension, function, generator)
        columns.append(list(zip(metadata, rows, strict=True)))
    budget = {"evaluations_per_variable": PER_VARIABLE, "tolerance": 1e-8}
    call = {"kind": "sweep", "budget": budget, "runs": 1, "seed": 0}
    cells = [cell for row in zip(*columns, strict=True) for cell in row]
    return evo.Study.of(cells, Stop.RUNNING, call)


def _runs(merit, dimension, function, generator):
    """The stored form of one run per setting. Its error falls geometrically until it stalls."""
    size = len(merit), 1
    rate = np.exp(merit[:, None] + generator.normal(0, 0.4, size)) / (60 * dimension**1.5)
    stalls = generator.random(size) < function / 26 - merit[:, None] / 5
    floor = np.where(stalls, generator.uniform(-3, 2, size), -np.inf)

    def error(evaluations):
        return 10 ** np.maximum(START - rate * (evaluations - 1), floor)

    budget = PER_VARIABLE * dimension
    levels = np.log10([10.0**START, *ERRORS, 1e-8])
    hits = np.ceil((START - levels) / rate).astype(np.int64) + 1
    hits = np.where((hits <= budget) & (levels >= floor), hits, 0)
    ends = np.where(hits[:, -1:] > 0, hits[:, -1:], budget)
    recorded = np.minimum(np.arange(1, RECORDS + 2) * ends // RECORDS, ends)
    best = error(recorded)
    history = {"best": best, "mean": best.copy(), "diversity": np.ones(best.shape, np.float32)}
    history["evaluations high"] = np.zeros(best.shape, np.uint32)
    history["evaluations low"] = recorded.astype(np.uint32)
    triggers = coco_triggers(dimension).astype(np.int64)
    table = {
        "best_solution": np.zeros((len(merit), dimension)),
        "best_cost": best[:, -1],
        "solutions": np.zeros((len(merit), 1, dimension)),
        "costs": best[:, -1:],
        "evaluations": ends[:, 0],
        "failures": np.zeros(len(merit), np.int64),
        "generations": np.full(len(merit), RECORDS),
        "stop_code": np.where(hits[:, -1] > 0, Stop.TARGET, Stop.EVALUATIONS),
        "hit_evaluations": hits,
        "hit_costs": error(np.maximum(hits, 1)),
        "snapshots": error(np.minimum(triggers, ends)),
    }

    def row(arrays, index):
        return {name: array[index : index + 1] for name, array in arrays.items()}

    return [row(table, i) | {"history": row(history, i), "mean": None} for i in range(len(merit))]


def measure(settings):
    study = synthetic_study(settings)
    held = peak_megabytes()
    start = time.perf_counter()
    study.summary()
    study.ranks()
    study.winners()
    study.ert()
    study.friedman()
    effects = study.importance()
    tables = time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        study.to_html(page := Path(folder) / "report.html")
        megabytes = page.stat().st_size / 1e6
    return (
        f"| {settings} × {len(study.problems)} | {tables - start:.1f} s "
        f"| {time.perf_counter() - tables:.1f} s | {megabytes:.1f} MB | {held:,.0f} MB "
        f"| {peak_megabytes():,.0f} MB | {', '.join(effects['setting'][:2])} |"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", type=int, nargs="*", default=[50, 200])
    print("| Settings × problems | Tables | Report | Page | Study | Peak | Most important |")
    print("|---|---|---|---|---|---|---|")
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    ) as pool:
        for line in pool.map(measure, parser.parse_args().settings):
            print(line, flush=True)
