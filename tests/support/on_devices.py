"""Runs the same calls on one virtual CPU device and on 2 and 8, and prints what came of them."""

import json

import equinox as eqx
import jax
import numpy as np
import optax

jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 8)

import evojax_core as evo  # noqa: E402
from evojax_core.experiment import arranging, execution, programs  # noqa: E402

used, call = [], programs.ChunkProgram.__call__
programs.ChunkProgram.__call__ = lambda self, *given: used.append(self) or call(self, *given)


def bits():
    grid = evo.grid(
        evo.GA, population_size=10, mutation=evo.grid(evo.mutation.BitFlip, rate=[0.02, 0.1])
    )
    study = evo.sweep(grid, evo.problems.onemax(30), generations=40, target=29, runs=5)
    return [result.population.solutions.tolist() for result in study.results]


def network():
    inputs = np.random.default_rng(0).normal(size=(256, 20))
    model = eqx.nn.MLP(20, 1, 64, 1, key=jax.random.key(0))
    problem = evo.problems.supervised(model, inputs, inputs[:, 0], held_out=0)
    algorithm = evo.OpenES(population_size=102, rank=1, learning_rate=0.01, optimizer=optax.sgd)
    return problem.space.encode(evo.run(algorithm, problem, generations=1).mean).tolist()


def islands():
    def looping(genes):
        return jax.lax.scan(lambda total, gene: (total + abs(gene - 3), None), 0, genes)[0]

    algorithm = evo.Islands(evo.DE(population_size=7), islands=3, interval=2)
    problem = evo.Problem(looping, evo.Integer(0, 99, 6))
    return evo.run(algorithm, problem, generations=20).population.solutions.tolist()


report = {}
for work, counts in ((bits, (1, 2, 8)), (network, (1, 8)), (islands, (1, 2))):
    for count in counts:
        devices = tuple(jax.devices()[:count])
        arranging.local_devices = execution.local_devices = lambda devices=devices: devices
        outcome = work()
        report[f"{work.__name__} {count}"] = (
            outcome,
            len(used[-1].placement.devices),
            sum(used[-1].exchanges) // 4,
        )
print(json.dumps(report))
