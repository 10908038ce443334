"""EvoX, compiled, at its fastest: on one population as large as all runs' together."""

import torch
from evox import algorithms, core, workflows
from evox.problems.numerical import DTLZ2

from benchmarks.sides.common import SPHERE, hypervolume

_QUALITY_RUNS = 32


class _Function(core.Problem):
    def __init__(self, task):
        super().__init__()
        self.function = task.function(torch)

    def evaluate(self, population):
        return self.function(population)


def _workflow(kind, population, size, task, settings):
    low, high = (torch.full((size,), bound) for bound in task.bounds)
    return workflows.StdWorkflow(kind(population, low, high, **settings), _Function(task))


@torch.no_grad()
def _best(workflow, step, generations):
    workflow.init_step()
    for _ in range(generations - 1):
        step()
    return float(getattr(workflow.algorithm, "local_best_fit", workflow.algorithm.fit).min())


def _compiled(kind, runs, population, size, generations, task=SPHERE, **settings):
    torch.set_default_dtype(getattr(torch, task.dtype))
    torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")
    workflow = _workflow(kind, runs * population, size, task, settings)
    start = {name: value.clone() for name, value in workflow.state_dict().items()}
    step = core.compile(workflow.step)

    def quality():
        """From runs of the row's own size, which are not timed."""
        for _ in range(_QUALITY_RUNS):
            small = _workflow(kind, population, size, task, settings)
            yield _best(small, small.step, generations)

    def work():
        workflow.load_state_dict(start)
        _best(workflow, step, generations)
        return runs * population * generations, quality()

    return work


def de(**sizes):
    return _compiled(algorithms.DE, differential_weight=0.5, cross_probability=0.9, **sizes)


def pso(**sizes):
    return _compiled(algorithms.PSO, w=0.7298, phi_p=1.49618, phi_g=1.49618, **sizes)


def nsga2(runs, population, size, generations):
    torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")
    algorithm = algorithms.NSGA2(population, 3, torch.zeros(size), torch.ones(size))
    workflow = workflows.StdWorkflow(algorithm, DTLZ2(d=size, m=3))
    start = {name: value.clone() for name, value in workflow.state_dict().items()}
    step = core.compile(workflow.step)

    def work():
        workflow.load_state_dict(start)
        _best(workflow, step, generations)
        return population * generations, map(hypervolume, [algorithm.fit.cpu()])

    return work
