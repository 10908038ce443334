"""Constraint handling: alternatives to ranking infeasible solutions after all feasible ones.

They change only the costs that the wrapped algorithm compares. The result is still the best
feasible solution.
"""

import abc
import dataclasses
from typing import Any, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree, Real

from evojax_core.algorithms.base.algorithm import Algorithm, StateT
from evojax_core.algorithms.base.population import (
    Population,
    T,
    concatenated,
    map_populations,
    populations_in,
)
from evojax_core.algorithms.wrappers.wrapper import StatefulWrapper, Wrapper
from evojax_core.kernels import random
from evojax_core.kernels.costs import feasible_first, float_type, highest_feasible, is_valid, worst
from evojax_core.kernels.records import record
from evojax_core.kernels.sorting import best_first, invert
from evojax_core.kernels.trees import take
from evojax_core.settings import Number, number, positive, probability
from evojax_core.settings.schedules import Linear
from evojax_core.spaces import Genomes, Space


class _ConstraintHandling(Wrapper[StateT]):
    def check(self) -> None:
        super().check()
        for layer in self.layers:
            if isinstance(layer, _ConstraintHandling):
                raise TypeError(
                    f"{type(self).__name__} and {type(layer).__name__} both decide how infeasible "
                    "solutions rank, so the outer one would have no effect. Use one of them."
                )

    def for_equalities(self, space: Space) -> Self:
        return self.replace(algorithm=_without_handling(self.algorithm.for_equalities(space)))


def _without_handling(algorithm: Algorithm) -> Algorithm:
    """Removes the constraint handling that `for_equalities` adds, in favour of the user's."""
    if isinstance(algorithm, _ConstraintHandling):
        return algorithm.algorithm
    if isinstance(algorithm, Wrapper):
        return algorithm.replace(algorithm=_without_handling(algorithm.algorithm))
    return algorithm


class _Reranking(_ConstraintHandling):
    """Replaces the costs of the candidates, and of every population in `pending`, before `tell`."""

    @abc.abstractmethod
    def costs(self, key: PRNGKeyArray, pool: Population) -> Real[Array, " pool"]:
        """Returns the new cost of each member of `pool`."""

    def init(self, space: Space, seeds: Population, key: PRNGKeyArray) -> PyTree:
        self.require_one_objective(seeds, "it weighs the violation against a single value")
        return self.algorithm.init(space, seeds, key)

    def tell(self, space: Space, pending: PyTree, scored: Population, key: PRNGKeyArray) -> PyTree:
        if scored.is_constrained:
            rank_key = random.split(key, 1, stream=1)[0]
            pool = _pooled((pending, scored))
            pending, scored = _with_costs((pending, scored), pool, self.costs(rank_key, pool))
        return self.algorithm.tell(space, pending, scored, key)


class Penalty(_Reranking):
    """A penalty method: the wrapped algorithm ranks by value + weight × violation.

    The result is still the best feasible solution.

    Args:
        algorithm: The algorithm to wrap. It must have one objective.
        weight: The penalty per unit of violation. A schedule gives a dynamic penalty.

    Example:
        disc = evo.Problem(lambda x: evo.Score(x.sum(), (x * x).sum() - 1), evo.Real(-2, 2, 2))
        penalty = evo.Penalty(evo.DE(), weight=evo.schedules.Geometric(1, 1000))
        evo.run(penalty, disc, generations=100)
    """

    weight: Number = number(1000.0, 0, kw_only=True)

    def costs(self, key: PRNGKeyArray, pool: Population) -> Real[Array, " pool"]:
        values, violations = _values_and_violations(pool)
        dtype = violations.dtype
        # The penalty is kept finite, since the value may be -inf and their sum must not be NaN.
        penalty = jnp.minimum(jnp.asarray(self.weight, dtype) * violations, worst(dtype))
        total = values.astype(dtype) + penalty
        total = jnp.minimum(total, dtype.type(highest_feasible(values.dtype)))
        total = total if values.dtype.kind == "f" else jnp.ceil(total)
        return jnp.where(violations > 0, total.astype(values.dtype), values)


class StochasticRanking(_Reranking):
    """Stochastic ranking: a bubble sort that sometimes ignores the constraints.

    Two neighbours are compared by value if both are feasible or with `probability`, and otherwise
    by violation. All neighbouring pairs of one parity are compared at once. The time grows with the
    square of the population size. The result is still the best feasible solution.

    Args:
        algorithm: The algorithm to wrap, which is `ES` in the paper. It must have one objective.
        probability: P_f, the probability that a comparison ignores the violations.

    Example:
        disc = evo.Problem(lambda x: evo.Score(x.sum(), (x * x).sum() - 1), evo.Real(-2, 2, 2))
        evo.run(evo.StochasticRanking(evo.ES()), disc, generations=100)

    References:
        Runarsson and Yao, "Stochastic ranking for constrained evolutionary optimization", 2000.
    """

    probability: Number = probability(0.45, kw_only=True)

    def costs(self, key: PRNGKeyArray, pool: Population) -> Real[Array, " pool"]:
        shuffle_key, coin_key = random.split(key)
        values, violations = _values_and_violations(pool)
        # The sort starts from a random order, with the failed evaluations last.
        order = random.permutations(shuffle_key, (len(pool),))
        order = take(order, best_first((~is_valid(take(pool.costs, order))).astype(jnp.int32)))
        strict = jnp.where(is_valid(pool.costs), feasible_first(values, violations), pool.costs)
        values = jnp.where(is_valid(pool.costs), values, pool.costs)
        order = take(order, self._bubble_sort(coin_key, take(values, order), take(strict, order)))
        # Rank k gets the k-th lowest cost and not k itself, since stopping rules read the costs.
        return take(take(strict, best_first(strict)), invert(order))

    def _bubble_sort(self, key: PRNGKeyArray, values: Array, strict: Array) -> Int[Array, " pool"]:
        """Returns the order after an odd-even transposition sort with random comparisons.

        `values` are the objective values, and `strict` the costs with feasible members first. Each
        member is a column of those two and its original index, so that a swap moves all three.
        """
        size = len(values)

        def padded(columns: Array, count: int) -> Array:
            return jnp.pad(columns, ((0, 0), (0, count)), constant_values=worst(values.dtype))

        def compare_and_swap(first: Array, second: Array, words: Array) -> tuple[Array, Array]:
            by_value = random.unit(words) < jnp.float32(self.probability)
            swaps = jnp.where(by_value, first[0] > second[0], first[1] > second[1])
            return jnp.where(swaps, second, first), jnp.where(swaps, first, second)

        def two_sweeps(i: Array, halves: tuple[Array, Array]) -> tuple[Array, Array]:
            words = random.words(key, (2, halves[0].shape[1]), i)
            even, odd = compare_and_swap(*halves, words[0])
            odd, next_even = compare_and_swap(odd[:, :-1], even[:, 1:], words[1, 1:])
            return jnp.hstack([even[:, :1], next_even]), padded(odd, 1)

        # Padding makes the length even, and the last column one that never swaps.
        columns = jnp.stack([values, strict, jnp.arange(size).astype(values.dtype)])
        columns = padded(columns, 2 - size % 2)
        halves = columns[:, ::2], columns[:, 1::2]
        halves = lax.fori_loop(jnp.int32(0), jnp.int32(size), two_sweeps, halves)
        return jnp.stack([half[2] for half in halves], axis=1).reshape(-1)[:size].astype(jnp.int32)


@record
class EpsilonLevelState:
    """The state of `EpsilonLevel`.

    Attributes:
        inner: The wrapped algorithm's state.
        initial_epsilon: (), the level ε(0). It is infinite until the first generation sets it,
            unless `start` is given.
        epsilon: (), the current level.
    """

    inner: PyTree
    initial_epsilon: Float[Array, ""]
    epsilon: Float[Array, ""]


class EpsilonLevel(_ConstraintHandling[EpsilonLevelState], StatefulWrapper[EpsilonLevelState]):
    """The ε-constrained method: a violation up to ε counts as none, and ε falls to 0.

    At generation t, ε is at most start × (1 - t / T)^power. That lets a search move along equality
    constraints. The result is still the best feasible solution. The state is an
    `EpsilonLevelState`.

    Args:
        algorithm: The algorithm to wrap.
        start: The initial ε. By default the 20 % quantile of the first generation's violations.
        share: T, as a fraction of the horizon.
        power: How steeply ε falls.
        tolerated: ε also falls to this quantile of the violations of the parents and candidates, so
            that they cannot converge on a relaxed optimum. 1 switches that off, as in the paper.
        horizon: In generations. By default the budget, or 1,000 if there is none.

    Example:
        disc = evo.Problem(lambda x: evo.Score(x.sum(), (x * x).sum() - 1), evo.Real(-2, 2, 2))
        evo.run(evo.EpsilonLevel(evo.SHADE()), disc, generations=100)

    References:
        Takahama and Sakai, "Constrained optimization by the ε constrained differential evolution
        with gradient-based mutation and feasible elites", 2006.
    """

    _: dataclasses.KW_ONLY
    start: Number = number(None, 0)
    share: Number = number(0.5, 0, 1, above=True)
    power: Number = positive(5.0)
    tolerated: Number = probability(0.37)
    horizon: Number = positive(None)
    # The fraction of the horizon that has passed, which `fitted` makes a schedule.
    _progress: Number = eqx.field(default=None, repr=False)

    def fitted(self, space: Space) -> Self:
        return super().fitted(space).replace(_progress=Linear(0, 1, self.horizon, fallback=1000))

    def init(self, space: Space, seeds: Population, key: PRNGKeyArray) -> EpsilonLevelState:
        start = jnp.asarray(jnp.inf if self.start is None else self.start, float_type(seeds.costs))
        return EpsilonLevelState(self.algorithm.init(space, seeds, key), start, start)

    def ask(
        self, space: Space, state: EpsilonLevelState, key: PRNGKeyArray
    ) -> tuple[Genomes, EpsilonLevelState]:
        genomes, pending = self.algorithm.ask(space, state.inner, key)
        return genomes, self.with_inner(state, pending)

    def tell(
        self, space: Space, pending: EpsilonLevelState, scored: Population, key: PRNGKeyArray
    ) -> EpsilonLevelState:
        inner = pending.inner
        start = pending.initial_epsilon
        epsilon = pending.epsilon
        if scored.is_constrained:
            pool = _pooled((inner, scored))
            values, violations = _values_and_violations(pool)
            fractions = jnp.stack([jnp.float32(0.2), jnp.float32(self.tolerated)])
            quantiles = _quantiles(violations, is_valid(pool.costs), fractions)
            default_start, cap = quantiles.astype(epsilon.dtype)
            cap = jnp.where(jnp.float32(self.tolerated) < 1, cap, jnp.inf)
            start = jnp.where(jnp.isfinite(start), start, default_start)
            left = jnp.maximum(1 - jnp.float32(self._progress) / jnp.float32(self.share), 0)
            factor = (left ** jnp.float32(self.power)).astype(start.dtype)
            scheduled = jnp.where(factor > 0, start * factor, 0)
            epsilon = jnp.minimum(jnp.minimum(epsilon, cap), scheduled)
            relaxed = jnp.where(violations > epsilon.astype(violations.dtype), violations, 0)
            inner, scored = _with_costs((inner, scored), pool, feasible_first(values, relaxed))
        return EpsilonLevelState(self.algorithm.tell(space, inner, scored, key), start, epsilon)


def _quantiles(x: Array, valid: Bool[Array, " pool"], fractions: Array) -> Array:
    """Returns the lower quantiles of the valid entries of `x`, or infinity if there are none."""
    x = jnp.where(valid, x, worst(x.dtype))
    ranks = (fractions * jnp.maximum(valid.sum(dtype=jnp.float32) - 1, 0)).astype(jnp.int32)
    return jnp.where(valid.any(), take(x, take(best_first(x), ranks)), jnp.inf)


def _values_and_violations(members: Population) -> tuple[Array, Array]:
    """Returns each member's first objective value, and its constraint violation."""
    details: Any = members.details
    return details.objectives.reshape(len(members), -1)[:, 0], details.violation


def _pooled(tree: PyTree) -> Population:
    """Returns the evaluations of all the populations in `tree`, concatenated."""
    evaluations = [members.evaluation for members in populations_in(tree)]
    return concatenated(*evaluations)


def _with_costs(tree: T, pool: Population, costs: Array) -> T:
    """Returns `tree` with `costs` for its valid members. `pool` is `_pooled(tree)`."""
    ends = np.cumsum(list(map(len, populations_in(tree))))
    parts = iter(jnp.split(jnp.where(is_valid(pool.costs), costs, pool.costs), ends[:-1]))
    return map_populations(lambda members: dataclasses.replace(members, costs=next(parts)), tree)
