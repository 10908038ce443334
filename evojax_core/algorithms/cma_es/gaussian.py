"""What strategies that adapt a normal distribution share: the start, bounds and restarts."""

import abc
import dataclasses
import functools
import math
from typing import Any, TypeVar, cast

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from evojax_core.algorithms.base import Algorithm, Population, require
from evojax_core.algorithms.cma_es.bounds import fold, mirror, unfold
from evojax_core.algorithms.cma_es.constants import default_population_size, parent_weights
from evojax_core.algorithms.cma_es.stagnation import Stagnation
from evojax_core.algorithms.wrappers.restarts import Restarts
from evojax_core.kernels.linalg import column_sums
from evojax_core.kernels.records import record
from evojax_core.kernels.sorting import ranks
from evojax_core.kernels.trees import select, take
from evojax_core.kernels.xla.cond import cond_any
from evojax_core.operators.mutation.numeric import absolute_scale
from evojax_core.settings import Number, choice, count, positive
from evojax_core.spaces import Continuous, Genomes, Space

# The logarithm of the factor on sigma after a generation whose costs all tie.
GROWTH_ON_TIES = 0.2
# The largest standard deviation of a variable, as a fraction of its range.
_MAX_STD = 0.25
# A random start lies in this central fraction of the box. The default sigma shrinks to match.
_START_FRACTION = 0.8
# The search has converged once its steps are below these fractions of a variable's scale: in all
# variables, or in any one direction.
_MIN_STEP_IN_ALL = 1e-11
_MIN_STEP_IN_ANY = 1e-14


@record
class GaussianState:
    """The fields that the state of every `GaussianStrategy` has.

    Attributes:
        mean: (n,), before it is folded into the bounds.
        sigma: (), the step size, as a multiple of the initial one.
        stagnation: A summary of the costs so far, for the termination criteria.
        at_precision_limit: (), whether the step size has reached the limits of the dtype.
    """

    mean: Float[Array, " n"]
    sigma: Float[Array, ""]
    stagnation: Stagnation
    at_precision_limit: Bool[Array, ""]


S = TypeVar("S", bound=GaussianState)


def restarts_field() -> Any:
    return choice("auto", "ipop", "bipop", "same", None, False, kw_only=True)


class GaussianStrategy(Algorithm[Continuous, S]):
    """A strategy whose candidates are mean + sigma · scale · step, folded into the bounds.

    `scale` is the setting `sigma`. A subclass draws the steps, and adapts their covariance.
    """

    _: dataclasses.KW_ONLY
    population_size: Any = count(None, least=2, most=10**6)
    sigma: Number = positive(None, vector=True)
    # Not a field here: each subclass declares it as its last setting.
    restarts = cast("str | None", None)

    @abc.abstractmethod
    def deviations(self, state: S) -> Float[Array, " n"]:
        """Returns the standard deviation of a step in each variable."""

    def conditional_deviations(self, state: S) -> Float[Array, " n"]:
        """Returns deviations of which one vanishes if steps have collapsed in any direction."""
        return self.deviations(state)

    @abc.abstractmethod
    def rescaled(self, state: S, squeeze: Float[Array, " n"], signs: Float[Array, " n"]) -> S:
        """Returns `state` with each variable's steps multiplied by `squeeze` × `signs`."""

    def default_size(self, n: int) -> int:
        return default_population_size(n)

    def fitted(self, space: Space) -> Algorithm:
        require(self, space, Continuous)
        size = self.population_size or self.default_size(space.size)
        return self.restarting(self.replace(population_size=size, restarts=None))

    def restarting(self, single: Algorithm) -> Algorithm:
        """Returns `single`, the fitted strategy, with the restarts that the settings ask for."""
        if not self.restarts:
            return single
        growth = {"auto": None if self.population_size else "ipop", "same": None}
        return Restarts(single, growth=growth.get(self.restarts, self.restarts))

    def start(self, space: Continuous, seeds: Population, key: PRNGKeyArray) -> GaussianState:
        """Returns the shared fields of the first state."""
        start = seeds.genomes[0] if len(seeds) else space.start
        if start is None:
            centre = space.low / 2 + space.high / 2
            start = centre + _START_FRACTION * (space.sample(key, 1)[0] - centre)
        mean = unfold(space, jnp.broadcast_to(start, space.size))
        stagnation = Stagnation.start(seeds.costs.dtype)
        return GaussianState(mean, jnp.ones((), mean.dtype), stagnation, jnp.array(False))

    def scale(self, space: Continuous) -> Array:
        """Returns the initial standard deviations, of which the state's `sigma` is a multiple."""
        return absolute_scale(self.sigma, space, _START_FRACTION)

    def candidates(self, space: Continuous, state: S, steps: Array) -> Genomes:
        """Returns the genomes that `steps` lead to. A space without bounds skips the folding."""
        largest = np.finfo(steps.dtype).max
        is_bounded = jnp.any((space.low > -largest) | (space.high < largest))
        points = self.point(space, state, steps)
        return cond_any(is_bounded, functools.partial(fold, space), points)

    def point(self, space: Continuous, state: S, step: Array) -> Array:
        """Returns the point that `step` leads to from the mean, before it is folded."""
        return state.mean + state.sigma * self.scale(space) * step

    def accepted(self, space: Continuous, old: S, new: S, scored: Population) -> S:
        """Returns the state after a generation whose update gave `new`.

        If all costs tie, the ranks say nothing, so only sigma grows. If the update has overflowed,
        it is dropped and the search has converged.
        """
        lowest = scored.costs.min()
        has_signal = lowest < scored.costs.max()
        is_finite = jnp.isfinite(new.sigma + self.deviations(new).sum())
        wider = dataclasses.replace(old, sigma=old.sigma * math.exp(GROWTH_ON_TIES))
        state = dataclasses.replace(
            select(has_signal & is_finite, new, wider),
            stagnation=old.stagnation.after(lowest),
            at_precision_limit=old.at_precision_limit | (has_signal & ~is_finite),
        )
        return self.within_limits(space, state, old.mean)

    def within_limits(self, space: Continuous, state: S, old_mean: Array) -> S:
        """Keeps the search finite and narrower than the box, and sets `at_precision_limit`."""
        finfo = np.finfo(space.step_dtype)
        min_sigma = finfo.tiny / finfo.eps
        max_sigma = np.sqrt(finfo.max)
        sigma = jnp.clip(state.sigma, min_sigma, max_sigma)
        # A step that is mirrored across the box many times lands at random.
        std = sigma * self._unit_deviations(space, state)
        max_std = _MAX_STD * space.width
        squeeze = jnp.where(std > max_std, max_std / std, 1)
        overflowed = ~jnp.isfinite(state.mean).all()
        at_limit = state.at_precision_limit | self._is_too_fine(space, state) | overflowed
        at_limit |= (sigma == min_sigma) | (sigma == max_sigma)
        # The mean moves back into the box, and the steps flip with it. In a mirror image it would
        # be large, and its rounding would hide an optimum near 0.
        mean, mirrored = mirror(space, jnp.where(overflowed, old_mean, state.mean))
        state = dataclasses.replace(state, mean=mean, sigma=sigma, at_precision_limit=at_limit)
        return self.rescaled(state, squeeze, 1 - 2 * mirrored.astype(sigma.dtype))

    def narrowed(self, state: S, factor: Float[Array, ""]) -> S:
        return dataclasses.replace(state, sigma=state.sigma * factor.astype(state.sigma.dtype))

    def inheriting(self, space: Continuous, state: S, asked: Genomes, learnt: Population) -> S:
        by_rank = parent_weights(self.population_size).astype(space.step_dtype)
        weights = take(by_rank, ranks(learnt.costs))
        moved = fold(space, state.mean) + column_sums(weights[:, None] * (learnt.genomes - asked))
        return dataclasses.replace(state, mean=unfold(space, space.repair(moved)))

    def mean(self, space: Continuous, state: S) -> Genomes:
        return fold(space, state.mean)

    def step_size(self, space: Continuous, state: S) -> Float[Array, ""]:
        return state.sigma * self._unit_deviations(space, state).mean()

    def converged(self, space: Space, state: S) -> Bool[Array, ""]:
        has_stalled = state.stagnation.has_stalled(space.size, self.population_size)
        return state.at_precision_limit | has_stalled

    def _unit_deviations(self, space: Continuous, state: S) -> Array:
        """Returns the standard deviation of each variable, for a `sigma` of 1."""
        return self.scale(space) * self.deviations(state)

    def _is_too_fine(self, space: Continuous, state: S) -> Bool[Array, ""]:
        """Returns whether steps are negligible beside the mean, in all directions or in one."""
        size = jnp.abs(state.mean)
        scale = self.scale(space)
        unit = jnp.minimum(size, scale)
        min_step = jnp.maximum(np.finfo(size.dtype).eps / 4 * size, _MIN_STEP_IN_ALL * unit)
        narrowest = state.sigma * scale * self.conditional_deviations(state)
        is_negligible = state.sigma * self._unit_deviations(space, state) <= min_step
        return is_negligible.all() | (narrowest < _MIN_STEP_IN_ANY * unit).any()


def cumulated(path: Array, step: Array, rate: float | np.ndarray, mu_eff: float) -> Array:
    """Returns an evolution path after one more step. `rate` may be a column, for several paths."""
    decay = np.asarray(1 - rate, path.dtype)
    return decay * path + np.sqrt(rate * (2 - rate) * mu_eff).astype(path.dtype) * step
