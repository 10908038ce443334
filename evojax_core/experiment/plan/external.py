"""`External`, another library's optimiser, and the algorithm that stands for it in a cell."""

import inspect
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from evojax_core.algorithms.base.algorithm import Algorithm
from evojax_core.algorithms.base.population import Population
from evojax_core.algorithms.base.refusals import NeedsVector
from evojax_core.engine.objective import Objective
from evojax_core.engine.problem import Problem
from evojax_core.experiment.plan.call import Call
from evojax_core.settings.base import describe
from evojax_core.spaces import Genomes, Space, Weights
from evojax_core.spaces.joined import Joined

UNSUPPORTED = "an External needs one objective, and no noise, time, model or validation."


class External:
    """Another library's optimiser, for `run` and `sweep`. It is measured as any algorithm is.

    Each run calls `optimise(fn, space, budget, seed)` once, and ignores what it returns. At the
    budget or the target, `fn` ends the run with an exception that `except Exception` does not
    catch. A run that returns earlier has the stop reason "converged". Each call of `fn` counts as
    one evaluation and one generation.

    - `fn(x)` returns a float to minimise, without the problem's `offset`. A failed evaluation is
      infinity, and an infeasible solution a huge number that grows with its violation.
    - `space` is the problem's. If it is `Real`, `Integer` or a `Mixed` of them, `x` is a flat
      vector of length `space.size`, which is clipped to the arrays `space.low` and `space.high`,
      and rounded where it must be. On any other space `x` is a solution.
    - `budget` is the number of evaluations, and `seed` an integer from 1 to 2^31 - 1.

    Args:
        optimise: The function that runs the optimiser. Its name is the algorithm's.
        settings: Further keywords for `optimise`, which `evo.grid` can vary.

    Example:
        from scipy.optimize import minimize

        def nelder_mead(fn, space, budget, seed):
            start = np.random.default_rng(seed).uniform(space.low, space.high)
            minimize(fn, start, method="Nelder-Mead", options={"maxfev": budget})

        evo.run(evo.External(nelder_mead), evo.problems.sphere(3), evaluations=200, runs=3)
    """

    def __init__(self, optimise: Callable[..., object], **settings: object) -> None:
        try:
            inspect.signature(optimise).bind("fn", "space", "budget", "seed", **settings)
        except (TypeError, ValueError) as error:
            raise TypeError(
                "External takes a function optimise(fn, space, budget, seed) and any further "
                f"keywords of it, but for {describe(optimise)}: {error}."
            ) from None
        self.name = describe(getattr(optimise, "func", optimise))
        self._algorithm = ExternalAlgorithm(self.name, settings, optimise)

    def __repr__(self) -> str:
        return repr(self._algorithm)


class ExternalAlgorithm(Algorithm[Space, Array]):
    """Gives the runs of an `External` the shapes of a state. `blackbox/external.py` fills it in.

    Its own state says whether the optimiser has returned. Once fitted it holds no code, so all
    optimisers have one structure.
    """

    name: str = eqx.field(static=True, default="")
    settings: dict[str, object] | None = None
    optimise: Any = eqx.field(static=True, default=None, repr=False)

    def fitted(self, space: Space) -> "ExternalAlgorithm":
        if Joined.can_join(space):
            raise NeedsVector
        return ExternalAlgorithm()

    def init(self, space: Space, seeds: Population, key: PRNGKeyArray) -> Array:
        return jnp.array(False)

    def ask(self, space: Space, state: Array, key: PRNGKeyArray) -> tuple[Genomes, Array]:
        return space.blank(1), state

    def tell(self, space: Space, pending: Array, scored: Population, key: PRNGKeyArray) -> Array:
        return pending

    def check_call(self, call: Call, problem: Problem, objective: Objective) -> None:
        """Refuse what an optimiser that runs its own loop cannot honour."""
        budget = call.budget
        if budget.on(1).evaluations is None:
            raise ValueError(f"{self} needs evaluations= or evaluations_per_variable=.")
        rules = {r: getattr(budget, r) for r in ("generations", "patience", "seconds", "stop")}
        for keyword, value in (rules | {"initial": call.initial}).items():
            if value is not None:
                raise ValueError(
                    f"{self} runs its own loop, to which {keyword}= cannot apply. Sweep it "
                    "separately, and add the studies."
                )
        has_model = isinstance(problem.space, Weights) or objective.validation is not None
        if objective.changes or has_model or objective.output_spec.objectives > 1:
            raise ValueError(f"{self} cannot run on {problem.name}: {UNSUPPORTED}")
        context = getattr(call.executor, "_mp_context", None)
        if not problem.host and context is not None and context.get_start_method() == "fork":
            raise ValueError(
                f"{self} would run {problem.name} with JAX in a forked process, which hangs. Use "
                "ProcessPoolExecutor(mp_context=multiprocessing.get_context('spawn'))."
            )

    def __repr__(self) -> str:
        settings = (f"{name}={describe(value)}" for name, value in (self.settings or {}).items())
        return f"External({', '.join([self.name, *settings])})"


def as_algorithm(value: Algorithm | External) -> Algorithm:
    return value._algorithm if isinstance(value, External) else value
