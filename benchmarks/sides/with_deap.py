"""DEAP, with a process a core."""

import functools
import random

from deap import algorithms, base, creator, tools

from benchmarks.sides.common import over_processes

creator.create("Fitness", base.Fitness, weights=(1.0,))
creator.create("Individual", list, fitness=creator.Fitness)


def _one_run(population, size, generations, seed):
    random.seed(seed)
    toolbox = base.Toolbox()
    toolbox.register("clone", creator.Individual)
    toolbox.register("evaluate", lambda bits: (sum(bits),))
    toolbox.register("select", tools.selTournament, tournsize=2)
    toolbox.register("mate", tools.cxUniform, indpb=0.5)
    toolbox.register("mutate", tools.mutFlipBit, indpb=1 / size)
    members = [creator.Individual(random.choices((0, 1), k=size)) for _ in range(population)]
    statistics = tools.Statistics(lambda member: member.fitness.values[0])
    statistics.register("best", max)
    log = algorithms.eaSimple(members, toolbox, 1, 1, generations - 1, statistics, verbose=False)[1]
    return max(log.select("best"))


def bit_ga(runs, population, size, generations):
    one_run = functools.partial(_one_run, population, size, generations)
    return over_processes(one_run, runs, population * generations)
