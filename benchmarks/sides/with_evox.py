"""EvoX, compiled. It has no cheap batch of runs, so it gets one population of the same total size."""

import torch
from evox import algorithms, core, workflows

from benchmarks.sides.common import BOUND, sphere


class _Sphere(core.Problem):
    def evaluate(self, population):
        return sphere(population)


def _compiled(kind, runs, population, size, generations, **settings):
    torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")
    bounds = torch.full((size,), BOUND)
    workflow = workflows.StdWorkflow(
        kind(runs * population, -bounds, bounds, **settings), _Sphere()
    )
    start = {name: value.clone() for name, value in workflow.state_dict().items()}
    step = core.compile(workflow.step)

    @torch.no_grad()
    def work():
        workflow.load_state_dict(start)
        workflow.init_step()
        for _ in range(generations - 1):
            step()
        # The best of each run's worth of members is what compares with a run's best.
        costs = getattr(workflow.algorithm, "local_best_fit", workflow.algorithm.fit)
        return runs * population * generations, costs.reshape(runs, -1).amin(dim=1).tolist()

    return work


def de(**sizes):
    return _compiled(algorithms.DE, differential_weight=0.5, cross_probability=0.9, **sizes)


def pso(**sizes):
    return _compiled(algorithms.PSO, w=0.7298, phi_p=1.49618, phi_g=1.49618, **sizes)
