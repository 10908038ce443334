"""evojax_core, through its public calls, with default bookkeeping and a user's own function."""

import jax
import jax.numpy as jnp
import numpy as np

import evojax_core as evo
from benchmarks.sides.common import (
    CMA_POPULATION,
    CMA_START,
    DE_WEIGHTS,
    GA_SIGMA,
    GRID,
    SPHERE,
    after,
    arm,
    hypervolume,
    sphere,
)
from evojax_core.experiment.runtime import executable


def _running(algorithm, problem, quality=lambda result: result.best.value, **options):
    """`options` are for `evo.run`: the runs, the generations, and perhaps a backend."""
    jax.devices()

    def work():
        result = evo.run(algorithm, problem, progress=False, **options)
        return result.evaluations.sum(), quality(result)

    return work


def _on_task(algorithm, size, task=SPHERE, **options):
    problem = evo.Problem(task.function(jnp), evo.Real(*task.bounds, shape=size, dtype=task.dtype))
    return _running(algorithm, problem, **options)


def real_ga(population, **sizes):
    algorithm = evo.GA(
        population_size=population,
        selection=evo.selection.Truncation(0.5),
        crossover=evo.crossover.Uniform(),
        mutation=evo.mutation.Gaussian(GA_SIGMA),
        elites=0,
    )
    return _on_task(algorithm, **sizes)


def default_ga(population, **sizes):
    return _on_task(evo.GA(population_size=population), **sizes)


def bit_ga(population, size, built_in, **options):
    algorithm = evo.GA(
        population_size=population,
        selection=evo.selection.Tournament(2),
        crossover=evo.crossover.Uniform(),
        mutation=evo.mutation.BitFlip(1 / size),
        elites=0,
    )
    own = evo.Problem(lambda bits: bits.sum(), evo.Bits(size), maximize=True)
    return _running(algorithm, evo.problems.onemax(size) if built_in else own, **options)


def adaptive_es(population, **sizes):
    mutation = evo.mutation.SelfAdaptive(1.0, per_variable=False)
    algorithm = evo.ES(
        parents=population // 4, offspring=population, crossover=None, mutation=mutation
    )
    return _on_task(algorithm, **sizes)


def de(population, **sizes):
    return _on_task(evo.DE(population_size=population, weight=0.5, crossover_rate=0.9), **sizes)


def pso(population, **sizes):
    return _on_task(evo.PSO(population_size=population), **sizes)


def annealing(population, **sizes):
    return _on_task(evo.SimulatedAnnealing(), **sizes)


def cma(population, size, task=SPHERE, **options):
    space = evo.Real(shape=size, start=CMA_START, dtype=task.dtype)
    problem = evo.Problem(task.function(jnp), space)
    return _running(evo.CMAES(population_size=population, sigma=1), problem, **options)


def ask_tell(runs, population, size, generations):
    algorithm = evo.CMAES(population_size=population, sigma=1)

    def one_run(seed):
        search = evo.AskTell(
            algorithm, evo.Real(shape=size, start=CMA_START, dtype="float64"), seed=seed
        )
        for _ in range(generations):
            search.tell(sphere(np.array(search.ask())))
        return search.result().best.value

    return lambda: (runs * population * generations, list(map(one_run, range(runs))))


def nsga2(problem, population, size, dtype="float32", **options):
    suite = getattr(evo.problems, problem[:-1])
    problem = suite(int(problem[-1]), n=size, dtype=dtype)
    algorithm = evo.NSGA2(population_size=population)
    return _running(algorithm, problem, lambda r: map(hypervolume, r.front.values), **options)


def map_elites(population, size, **options):
    def score(x):
        value, descriptor = arm(jnp, x)
        return evo.Score(value, descriptor=descriptor)

    algorithm = evo.MAPElites(population_size=population, grid=GRID)
    problem = evo.Problem(score, evo.Real(0, 1, size), maximize=True)
    return _running(algorithm, problem, lambda result: result.archive.qd_score, **options)


def regression(population, size, **options):
    return _running(evo.GP(population_size=population), evo.problems.nguyen(4), **options)


def bit_distribution(population, size, fraction, rate, **options):
    algorithm = evo.PBIL(population_size=population, fraction=fraction, learning_rate=rate)
    problem = evo.Problem(lambda bits: bits.sum(), evo.Bits(size), maximize=True)
    return _running(algorithm, problem, **options)


def cem(population, **sizes):
    return _on_task(evo.CEM(population_size=population), **sizes)


def clonal(population, **sizes):
    return _on_task(evo.ClonalSelection(), **sizes)


def compiling(**sizes):
    def clear():
        executable.clear_caches()
        jax.clear_caches()

    return after(clear, real_ga(**sizes))


def bbob_sweep(runs, population, size, generations):
    def work():
        algorithms = [
            evo.CMAES(population_size=CMA_POPULATION, sigma=2),
            *evo.grid(evo.DE, population_size=population, weight=DE_WEIGHTS),
        ]
        instances = range(1, runs + 1)
        problems = evo.grid(
            evo.problems.bbob, function=range(1, 25), dimension=size, instance=instances
        )
        study = evo.sweep(
            algorithms, problems, evaluations=population * generations, progress=False
        )
        table = study.to_dataframe()
        return table["evaluations"].sum(), table["error"]

    return work


def bbob_cma(runs, population, size, generations, backend):
    instances = range(1, runs // 24 + 1)
    problems = evo.grid(
        evo.problems.bbob, function=range(1, 25), dimension=size, instance=instances
    )
    algorithm = evo.CMAES(population_size=population, sigma=2)

    def work():
        study = evo.sweep(
            algorithm, problems, generations=generations, backend=backend, progress=False
        )
        table = study.to_dataframe()
        return table["evaluations"].sum(), table["error"]

    return work
