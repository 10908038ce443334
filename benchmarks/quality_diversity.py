"""CMA-MAE beside pyribs', on the sphere and the arm in 100 variables.

`python -m benchmarks.quality_diversity` prints the speed and the median QD score of each cell.
"""

import argparse

from benchmarks.harness import Job, Side, measure, print_speeds
from benchmarks.sides.quality_diversity import TASKS


def rows(runs, generations, repeats):
    team = [Side(name, f"quality_diversity:{name}") for name in ("ours", "pyribs")]
    for task in TASKS:
        job = Job(team, {"task": task, "runs": runs, "generations": generations}, repeats)
        yield f"CMA-MAE on the {task}", *measure([job], timeout=3600, together=1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=4)
    parser.add_argument("--generations", type=int, default=200, help="the paper has 10,000")
    parser.add_argument("--repeats", type=int, default=1)
    given = parser.parse_args()
    print_speeds(rows(given.runs, given.generations, given.repeats), "QD score")
