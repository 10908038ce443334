"""Settings that change over a run: `Gaussian(sigma=Linear(1.0, 0.1))`.

Time is the number of generations already made, so the first generation sees `start`.
"""

import abc
import math
from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from evojax_core.settings.fields import Number, Schedule, number, positive

__all__ = ["Geometric", "Linear", "Logarithmic", "Schedule"]

T = TypeVar("T")


class Ramp(Schedule):
    """From `start` to `end` over `horizon` generations, and `end` from then on.

    Without a horizon it follows the run's budget of generations or evaluations, whichever is
    spent sooner. With no budget either, it takes `fallback` generations, if that is given.
    """

    start: Number = number(1.0)
    end: Number = number(0.1)
    horizon: Number = positive(None)
    fallback: Number = positive(None, kw_only=True)
    evaluations: Number = eqx.field(default=math.inf, kw_only=True, repr=False)

    def at(self, elapsed: Any, evaluations: Any) -> Any:
        horizon = jnp.asarray(self.horizon)
        by_generations = jnp.asarray(elapsed, horizon.dtype) / horizon
        by_evaluations = jnp.asarray(evaluations, horizon.dtype) / self.evaluations
        return self.between(jnp.minimum(jnp.maximum(by_generations, by_evaluations), 1))

    @abc.abstractmethod
    def between(self, progress: Any) -> Any:
        """The value once a share `progress` of the horizon has passed."""

    def extremes(self) -> tuple[Any, ...]:
        return self.start, self.end


class Linear(Ramp):
    """start + (end - start) t / T. See `Ramp` for the horizon T."""

    def between(self, progress: Any) -> Any:
        return self.start * (1 - progress) + self.end * progress


class Geometric(Ramp):
    """start (end / start)^(t / T): the same factor every generation. See `Ramp` for T."""

    start: Number = positive(1.0)
    end: Number = positive(0.1)

    def between(self, progress: Any) -> Any:
        return self.start * (self.end / self.start) ** progress


class Logarithmic(Schedule):
    """start / (1 + ln k) in generation k. It takes 8,104 generations to fall to a tenth."""

    start: Number = positive(1.0)

    def at(self, elapsed: Any, evaluations: Any) -> Any:
        start = jnp.asarray(self.start)
        return start / (1 + jnp.log1p(jnp.asarray(elapsed, start.dtype)))

    def extremes(self) -> tuple[Any, ...]:
        return (self.start,)


def _is_schedule(node: Any) -> bool:
    return isinstance(node, Schedule)


def with_budget(tree: T, generations: int | None, evaluations: int | None) -> T:
    """`tree`, with every ramp that has no horizon of its own following the budget."""

    def settle(node: Any) -> Any:
        if not isinstance(node, Ramp) or node.horizon is not None:
            return node
        if generations is not None or evaluations is not None:
            return node.replace(
                horizon=np.float64(generations or math.inf),
                evaluations=np.float64(evaluations or math.inf),
            )
        if node.fallback is None:
            raise ValueError(
                f"{node} has no horizon, and there is no budget of generations or evaluations "
                f"for it to follow. Give it one: {type(node).__name__}(..., horizon=1000)."
            )
        return node.replace(horizon=node.fallback)

    return jax.tree.map(settle, tree, is_leaf=_is_schedule)


def at_time(tree: T, elapsed: Any, evaluations: Any) -> T:
    """`tree`, with every schedule replaced by its present value."""

    def evaluate(node: Any) -> Any:
        return node.at(elapsed, evaluations) if _is_schedule(node) else node

    return jax.tree.map(evaluate, tree, is_leaf=_is_schedule)
