"""A problem's `validation`: scores a run's best solution at intervals, and keeps the winner."""

import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Int, PyTree, Real, UInt32

from evojax_core.algorithms.base.population import Population
from evojax_core.kernels import random
from evojax_core.kernels.costs import float_type, is_valid, worst
from evojax_core.kernels.random.threefry import as_key
from evojax_core.kernels.records import record
from evojax_core.kernels.trees import select
from evojax_core.kernels.xla.cond import batched_cond
from evojax_core.spaces import Space

if TYPE_CHECKING:
    from evojax_core.engine.tracking import RunStats

DEFAULT_INTERVAL = 10
# No generation draws from this stream of the run's key, and nor does the held-out score.
_STREAM = np.uint32(2**32 - 2)
_HIGHER_IS_BETTER = {"accuracy", "acc", "reward"}
_LOWER_IS_BETTER = {"loss", "error", "mse", "perplexity"}
_NEGATIONS = {"neg", "negative", "negated", "minus", "inverse"}


def is_maximized(function: Callable[..., PyTree], maximize: object) -> bool:
    """`maximize` if it is given, and otherwise the direction that the function's name states."""
    if maximize in (True, False):
        return bool(maximize)
    if maximize is not None:
        raise TypeError(f"maximize_validation must be True or False, not {maximize!r}.")
    name = getattr(getattr(function, "func", function), "__name__", type(function).__name__)
    words = set(re.findall("[a-z]+", name.lower()))
    is_higher = bool(words & _HIGHER_IS_BETTER)
    if is_higher == bool(words & _LOWER_IS_BETTER) or words & _NEGATIONS:
        raise ValueError(
            f"Is a higher value of {name} better, or a lower? Pass maximize_validation=True for a "
            "score such as an accuracy, or maximize_validation=False for a loss."
        )
    return is_higher


@record
class Validated:
    """What validation has found in one run. Checkpoints store these field names.

    Attributes:
        best: The genome with the lowest validation cost, and the ordinary cost that it had then.
        context: The `Space.context` in which it was validated.
        lowest_cost: `()`. Its validation cost, or the worst cost if none has been valid.
        last_improvement: `()`. The generation in which it was validated.
        latest_cost: `()`. The cost of the latest validation.
        generation: `()`. The generation of the latest validation, or -1 before the first.
    """

    best: Population
    context: PyTree
    lowest_cost: Real[Array, ""]
    last_improvement: Int[Array, ""]
    latest_cost: Real[Array, ""]
    generation: Int[Array, ""]


@record
class Validation:
    """The validation function.

    Attributes:
        data: The arrays that it reads.
        interval: `()`. The generations between validations.
        traced: Its `TracedObjective`.
        maximize: Whether higher values are better.
    """

    data: tuple[ArrayLike, ...]
    interval: Int[ArrayLike, ""]
    traced: Any = eqx.field(static=True)
    maximize: bool = eqx.field(static=True)

    def if_due(
        self,
        old: Validated | None,
        space: Space,
        key: UInt32[Array, "2"],
        stats: "RunStats",
        context: PyTree,
    ) -> Validated:
        """Validate `stats.best` if it is time to, or if it is the run's first feasible solution.

        That first one is the starting solution, if the run has one.
        """
        if old is None:
            cost = jnp.asarray(worst(self.traced.output_spec.cost_type))
            old = Validated(stats.best, context, cost, jnp.int32(0), cost, jnp.int32(-1))
        is_due = (stats.generation % self.interval == 0) | (old.generation < 0)
        details = stats.best.details
        is_due &= is_valid(stats.best.costs)
        if details is not None and details.violation is not None:
            is_due &= details.violation == 0
        return batched_cond(is_due, lambda old: self._update(old, space, key, stats, context), old)

    def value(self, costs: Array) -> Array:
        """Validation costs in the user's sign, with NaN for failures."""
        values = costs.astype(float_type(costs))
        return jnp.where(is_valid(costs), 0 - values if self.maximize else values, jnp.nan)

    def _update(
        self, old: Validated, space: Space, key: Array, stats: "RunStats", context: PyTree
    ) -> Validated:
        solution = space.in_context(space.decode(stats.best.genomes), context)
        # Every validation of a run has the same key, so that they can be compared.
        key = random.split(as_key(key), 1, _STREAM)[0]
        cost = self.traced(list(self.data), solution, key, stats.generation).costs
        winner = select(
            cost < old.lowest_cost,
            (stats.best, context, cost, stats.generation),
            (old.best, old.context, old.lowest_cost, old.last_improvement),
        )
        return Validated(*winner, cost, stats.generation)
