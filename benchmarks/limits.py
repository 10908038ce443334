"""Time and peak memory of whole scripts, each in a new process: `python -m benchmarks.limits`.

Words after it pick jobs by name.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TIMEOUT = 900
STUDY = """
evaluations = 10_000
algorithms = ["CMAES", "DE", "PSO", "GA"]
problems = [{ type = "bbob", function = "1-24", dimension = 10, instance = "1-15" }]
"""
_LONG = (
    "evo.run(evo.GA(population_size=256), evo.problems.sphere(100), generations=1000, runs=1000)"
)
_MANY = """
algorithms = evo.grid(evo.DE, population_size=20, weight=[0.4, 0.5, 0.6, 0.7, 0.8])
problems = evo.grid(evo.problems.bbob, function=[1, 3, 8, 15], dimension=10)
evo.sweep(algorithms, problems, generations=50, runs=5000, checkpoint="many").summary()
"""
_COMMAND = "from evojax_core.cli.app import app; app(['sweep', 'study.toml', '--out', '{}'])"
_MODEL = """
import equinox as eqx, jax, numpy as np
model, rows = eqx.nn.MLP(784, 10, 2816, 2, key=jax.random.key(0)), np.arange(256)
problem = evo.problems.supervised(model, np.ones((256, 784)), rows % 10, batch_size=16, held_out=0)
evo.run(evo.OpenES(population_size=1024, rank={}), problem, generations=1)
"""
_FRONTS = "evo.run(evo.NSGA2(population_size=32_768), evo.problems.dtlz(2), generations=3)"
_FIRST = "evo.run(evo.{}(), evo.problems.rastrigin(10), generations=100)"
JOBS = {
    "A first result, by GA()": _FIRST.format("GA"),
    "A first result, by GA(), when the script is run again": _FIRST.format("GA"),
    "A first result, by CMAES()": _FIRST.format("CMAES"),
    "A first result, by CMAES(), when the script is run again": _FIRST.format("CMAES"),
    "A generation of OpenES: 10.2 M parameters, population 1,024": _MODEL.format(None),
    "The same with rank 1": _MODEL.format(1),
    "Three generations of NSGA-II with a population of 32,768": _FRONTS,
    "1,000 runs × 256 × 100 variables × 1,000 generations": _LONG,
    "100,000 runs of 1,000 evaluations, with checkpoint and summary": _MANY,
    "Command line: 360 problems × 4 algorithms × 10,000 evaluations": _COMMAND.format("cold"),
    "The same into another folder, with compilations cached": _COMMAND.format("warm"),
}


def measure(code: str, folder: str) -> tuple[float, float]:
    """Seconds and peak megabytes."""
    report = (
        "import atexit, resource; atexit.register(lambda: print(resource.getrusage(0).ru_maxrss))"
    )
    script = f"{report}\nimport evojax_core as evo\n{code}"
    environment = os.environ | {"EVOJAX_CORE_CACHE": folder}
    start = time.perf_counter()
    printed = subprocess.check_output(
        [sys.executable, "-c", script], cwd=folder, env=environment, timeout=TIMEOUT
    )
    return time.perf_counter() - start, int(printed.split()[-1]) / (
        2**20 if sys.platform == "darwin" else 2**10
    )


if __name__ == "__main__":
    print("| Job | Seconds | Peak MB |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "study.toml").write_text(STUDY)
        for name, code in JOBS.items():
            if sys.argv[1:] and not any(word in name for word in sys.argv[1:]):
                continue
            seconds, megabytes = measure(code, folder)
            print(f"| {name} | {seconds:.1f} | {megabytes:,.0f} |", flush=True)
