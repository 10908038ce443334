"""The sides of `benchmarks.quality_diversity`, with the tasks and settings of the CMA-MAE paper.

Values reach from 0 to 100. Both sides start from 0, without bounds.
"""

import functools

import numpy as np

from benchmarks.sides.common import over_processes

VARIABLES = 100
GRID = 100
EMITTERS = 15
POPULATION = 36
LEARNING_RATE = 0.01
# The initial step size, and how far the descriptors reach on either side of 0.
TASKS = {"sphere": (0.5, 5.12 * VARIABLES / 2), "arm": (0.2, VARIABLES)}
_PARTIAL_SUMS = np.tri(VARIABLES, dtype=np.float32).T


def sphere(xp, x):
    """A shifted sphere. Each descriptor sums half of the variables, shrunk if beyond 5.12."""
    value = 100 * (1 - ((x - 2.048) ** 2).mean(-1) / (5.12 + 2.048) ** 2)
    shrunk = xp.where(abs(x) > 5.12, 5.12 / xp.maximum(abs(x), 1) * xp.sign(x), x)
    return value, shrunk.reshape(*x.shape[:-1], 2, -1).sum(-1)


def arm(xp, x):
    angles = x @ _PARTIAL_SUMS
    return 100 * (1 - x.var(-1)), xp.stack([xp.cos(angles).sum(-1), xp.sin(angles).sum(-1)], -1)


def pyribs_score(task, generations, seed):
    """The QD score for each cell of the grid."""
    from ribs.archives import GridArchive
    from ribs.emitters import EvolutionStrategyEmitter
    from ribs.schedulers import Scheduler

    sigma, reach = TASKS[task]
    cells = {"solution_dim": VARIABLES, "dims": [GRID] * 2, "ranges": [(-reach, reach)] * 2}
    soft = GridArchive(**cells, learning_rate=LEARNING_RATE, threshold_min=0, seed=seed)
    best = GridArchive(**cells)
    rules = {"ranker": "imp", "selection_rule": "mu", "restart_rule": "basic"}
    start = {"x0": np.zeros(VARIABLES), "sigma0": sigma, "batch_size": POPULATION}
    seeds = range(seed * EMITTERS, (seed + 1) * EMITTERS)
    emitters = [EvolutionStrategyEmitter(soft, **start, **rules, seed=each) for each in seeds]
    scheduler = Scheduler(soft, emitters, result_archive=best)
    for _ in range(generations):
        scheduler.tell(*globals()[task](np, scheduler.ask()))
    return np.maximum(best.data("objective"), 0).sum() / GRID**2


def pyribs(task, runs, generations):
    # Numba compiles here, so that no forked process does while it is timed.
    pyribs_score(task, 2, 0)
    one_run = functools.partial(pyribs_score, task, generations)
    return over_processes(one_run, runs, generations * EMITTERS * POPULATION)


def ours(task, **options):
    import jax.numpy as jnp

    import evojax_core as evo
    from benchmarks.sides.ours import _running

    def score(x):
        value, descriptor = globals()[task](jnp, x)
        return evo.Score(value, descriptor=descriptor)

    def quality(result):
        return np.nansum(np.maximum(result.archive.values, 0), axis=-1) / GRID**2

    sigma, reach = TASKS[task]
    algorithm = evo.CMAMAE(grid=GRID, low=-reach, high=reach, sigma=sigma, threshold=0)
    problem = evo.Problem(score, evo.Real(shape=VARIABLES, start=0), maximize=True)
    return _running(algorithm, problem, quality, **options)
