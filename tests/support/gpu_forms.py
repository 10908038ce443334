"""Runs the forms of code that are meant for a GPU on a CPU, and prints what came of them."""

import functools
import json
from unittest import mock

import numpy as np
from jax.interpreters import mlir


def pretend():
    """It must come before evojax_core is imported."""
    register = mlir.register_lowering

    def unless_for_cpu(primitive, rule, platform=None, **options):
        if platform != "cpu":
            register(primitive, rule, platform, **options)

    with mock.patch.object(mlir, "register_lowering", unless_for_cpu):
        from evojax_core.kernels.xla import fusion, target
    target.Target.platform = "gpu"
    fusion._MIN_BYTES_TO_UNROLL = 1


def outcomes():
    """Integers give ties, and restarts and targets make the runs of a batch differ."""
    import evojax_core as evo
    from evojax_core.kernels import sorting

    def distance(x):
        return abs(x - 3).round().sum()

    run = functools.partial(evo.run, backend="xla")
    whole, real = (evo.Problem(distance, kind(-9, 9, 5)) for kind in (evo.Integer, evo.Real))
    ga = evo.GA(population_size=12, selection=evo.selection.Truncation())
    results = {
        "GA": run(ga, whole, generations=25, target=1, runs=6, initial=[[0] * 5]),
        "DE": run(evo.Restarts(evo.DE(), patience=2), whole, generations=25, runs=6),
        "CMAES": run(evo.CMAES(population_size=8), real, generations=4, runs=6),
        "OpenES": run(evo.OpenES(population_size=40), real, generations=4, runs=6),
    }
    assert len(set(results["GA"].generations % 2)) == 2
    found = {
        name: [*result.population.solutions.flat, *result.history.mean.flat, *result.evaluations]
        for name, result in results.items()
    }
    costs = np.random.default_rng(0).choice(np.float32([-1, -0.0, 0, 2]), 9000)
    found["long row"] = sorting.best_first(costs)
    return {name: np.float64(numbers).tolist() for name, numbers in found.items()}


if __name__ == "__main__":
    pretend()
    print(json.dumps(outcomes()))
