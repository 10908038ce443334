"""Tree-based genetic programming."""

import dataclasses
import functools
from typing import Any, Self

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, Real

from evojax_core.algorithms.base import Population, Traits
from evojax_core.algorithms.base.algorithm import Learning
from evojax_core.algorithms.base.population import concatenated
from evojax_core.algorithms.base.refusals import wrong_space
from evojax_core.algorithms.ga import GA
from evojax_core.kernels import random
from evojax_core.kernels.costs import float_type, highest_feasible, is_feasible, is_valid, worst
from evojax_core.kernels.records import record
from evojax_core.kernels.sorting import best_first
from evojax_core.kernels.trees import take, with_tail
from evojax_core.kernels.xla.cond import batched_replace
from evojax_core.operators import crossover, mutation
from evojax_core.operators.defaults import AUTO, Auto
from evojax_core.operators.learning import Learner, LeastSquares
from evojax_core.operators.selection import Selection, Tournament
from evojax_core.settings import Number, count, number, part, positive
from evojax_core.settings.fields import DefaultCount, checked_field
from evojax_core.spaces import Genomes, Program, Space
from evojax_core.spaces.programs.interpreter import node_counts
from evojax_core.spaces.programs.regression import RegressionProgram

_REGRESSION_POPULATION = 100
# An attempt makes progress when its lowest error falls by this fraction.
_MIN_PROGRESS = 0.3
_PATIENCE_GROWTH = 1.2
# Programs whose errors differ by less than this fraction are taken to be the same function.
_SAME_ERROR = 0.01
# In parent selection, a node counts as much as this many dominating programs.
_RANK_PER_NODE = 0.15
# The generations in which an exact formula may still shrink.
_SHRINKING_GENERATIONS = 10


def _checked_learner(value: object, name: str) -> object:
    if value is None or isinstance(value, Auto | Learner):
        return value
    raise TypeError(f"{name} must be one of evo.learning, or None, not {value!r}.")


class GP(GA):
    """Genetic programming on an `evo.Program` space.

    On `evo.problems.symbolic_regression`, each program's constants are fitted by least squares.
    Parents and offspring survive by how few others are both smaller and better, the search restarts
    when it stagnates, and it stops once a formula is exact. The state is a `RegressionState`.

    On any other problem, or if `elites` is given, it is the generational GA, with a `GAState`.

    Selection compares cost + parsimony × nodes × |cost|. Reported values never include the penalty,
    and lexicase selection ignores it.

    Args:
        population_size: The number of programs: by default 100 in regression, and else 500.
        selection: How parents are chosen: one of `evo.selection`.
        crossover: By default subtree crossover. None switches it off.
        mutation: By default a chain of `Hoist`, `Node` and `Wrap` in regression,
            and else of `Subtree`, `Node`, `Hoist` and `Constants`.
        elites: How many of the best pass on unchanged in the generational GA. By default one.
        parsimony: The penalty per node, as a fraction of the cost.
        local_search: One of `evo.learning`, or None. By default `LeastSquares()` in regression.
        patience: In regression, the generations without a 30 % lower error that lead to the first
            restart. It grows by a fifth with each restart.
        hypermutation: The probability that a candidate gets the default mutation once more.

    Example:
        x = jnp.linspace(-1, 1, 20)[:, None]
        problem = evo.problems.symbolic_regression(x, x[:, 0] ** 2 + x[:, 0])
        evo.run(evo.GP(), problem, generations=20).best.solution

    References:
        Koza, "Genetic Programming", 1992.
    """

    _: dataclasses.KW_ONLY
    population_size: int = count(500)
    selection: Selection = part(Tournament(5), Selection)
    parsimony: Number = number(0.01, 0)
    local_search: Any = checked_field(AUTO, _checked_learner)
    patience: Number = positive(20)

    def fitted(self, space: Space) -> "GP":
        if not isinstance(space, Program):
            raise wrong_space(self, space, "an evo.Program space")
        is_regression = isinstance(space, RegressionProgram)
        learner = self.local_search
        if isinstance(learner, Auto):
            learner = LeastSquares() if is_regression else None
        gp = self.replace(local_search=learner and learner.fitted(space))
        # A user's subclass keeps its own loop.
        if is_regression and self.elites is None and not self.asynchronous and type(self) is GP:
            settings = {field.name: getattr(gp, field.name) for field in dataclasses.fields(gp)}
            return RegressionGP(**settings).fitted(space)
        fitted = GA.fitted(gp, space)
        return fitted.replace(elites=min(1, fitted.elites or 0)) if self.elites is None else fitted

    @property
    def traits(self) -> Traits:
        if not isinstance(self.local_search, Learner):
            return super().traits
        return super().traits._replace(learning=Learning(self.local_search, inherited=True))

    def mating_costs(self, parents: Population) -> Real[Array, "parents ..."]:
        return parents.case_costs if self.selection.uses_cases else self._penalised(parents)

    def _penalised(self, members: Population) -> Float[Array, " members"]:
        dtype = float_type(members.costs)
        costs = members.costs.astype(dtype)
        nodes = node_counts(members.genomes[0]).astype(dtype)
        penalised = costs + jnp.asarray(self.parsimony, dtype) * nodes * jnp.abs(costs)
        # The penalty must not push a feasible program among the infeasible ones.
        penalised = jnp.minimum(penalised, dtype.type(highest_feasible(members.costs.dtype)))
        return jnp.where(is_feasible(members.costs) & jnp.isfinite(costs), penalised, costs)


@record
class RegressionState:
    """The state of `GP` on symbolic regression.

    Attributes:
        population: The programs, among them the front of size against error of all attempts.
        is_active: (population,), whether a program is of this attempt. Only those are parents.
        ranks: (population,), how many programs of this attempt dominate each.
        milestone: (), the attempt's lowest error when it last made progress.
        stagnation: (), the generations since then.
        restarts: (), the number of restarts.
    """

    population: Population
    is_active: Bool[Array, " population"]
    ranks: Int[Array, " population"]
    milestone: Float[Array, ""]
    stagnation: Int[Array, ""]
    restarts: Int[Array, ""]


class RegressionGP(GP):
    """`GP` on symbolic regression: (μ + μ) survival by size and error, with restarts."""

    public_name = "GP"

    def fitted(self, space: Space) -> Self:
        gp = self
        if isinstance(self.population_size, DefaultCount):
            gp = gp.replace(population_size=min(self.population_size, _REGRESSION_POPULATION))
        return GA.fitted(gp, space)

    def default_crossover(self, space: Space) -> crossover.Crossover:
        return crossover.Subtree(rate=0.3)

    def default_mutation(self, space: Space) -> mutation.Mutation:
        rates = {mutation.Hoist: 0.12, mutation.Node: 0.15, mutation.Wrap: 0.6}
        return mutation.Chain(tuple(kind(child_rate=rate) for kind, rate in rates.items()))

    def init(self, space: Space, seeds: Population, key: PRNGKeyArray) -> Any:
        size = self.population_size
        population = with_tail(seeds.blank(space, size), take(seeds, slice(size)))
        zero = jnp.int32(0)
        milestone = jnp.asarray(worst(float_type(seeds.costs)))
        ranks = jnp.zeros(size, jnp.int32)
        return RegressionState(population, is_valid(population.costs), ranks, milestone, zero, zero)

    def ask(self, space: Space, state: Any, key: PRNGKeyArray) -> tuple[Genomes, Any]:
        selection_key, *mating_keys, sample_key = random.split(key, 4)
        size = self.population_size
        parents = state.population
        if self.selection.uses_cases:
            costs = parents.only(state.is_active).case_costs
        else:
            nodes = node_counts(parents.genomes[0]).astype(jnp.float32)
            costs = state.ranks.astype(jnp.float32) + _RANK_PER_NODE * nodes
            costs = jnp.where(state.is_active, costs, worst(costs.dtype))
        pick = functools.partial(self.select_parents, selection_key, costs)
        children = self.mate(space, (parents.genomes, None), pick, size, mating_keys)[0]
        is_first = ~is_valid(state.milestone)
        children = batched_replace(is_first, lambda: space.sample(sample_key, size), children)
        return self.hypermutated(space, state, children, key), state

    def tell(self, space: Any, pending: Any, scored: Population, key: PRNGKeyArray) -> Any:
        size = self.population_size
        pool = concatenated(scored, pending.population)
        is_active = jnp.append(jnp.ones(size, bool), pending.is_active) & is_valid(pool.costs)
        # Exact formulas tie, so that the smallest of them wins.
        errors = pool.costs.astype(pending.milestone.dtype)
        is_exact = _is_exact(space, errors)
        errors = jnp.where(is_exact, 0, errors)
        ranks, is_on_front = self._ranked(Population(pool.genomes, errors), is_active)
        priority = jnp.where(is_active, ranks, worst(jnp.int32))
        survivors = best_first(jnp.where(is_on_front, -1, priority), size)

        lowest = errors.min(where=is_active, initial=worst(errors.dtype))
        improves = lowest < pending.milestone - _MIN_PROGRESS * jnp.abs(pending.milestone)
        milestone = jnp.where(improves, lowest, pending.milestone)
        stagnation = jnp.where(improves, 0, pending.stagnation + 1)
        growth = _PATIENCE_GROWTH ** pending.restarts.astype(jnp.float32)
        is_stagnant = stagnation.astype(jnp.float32) >= jnp.float32(self.patience) * growth
        restarts = is_stagnant & ~is_exact.any()
        return RegressionState(
            *take((pool, is_active & ~restarts, ranks), survivors),
            milestone=jnp.where(restarts, worst(milestone.dtype), milestone),
            stagnation=jnp.where(restarts, 0, stagnation),
            restarts=pending.restarts + restarts.astype(jnp.int32),
        )

    def _ranked(self, pool: Population, is_active: Array) -> tuple[Array, Array]:
        """How many active programs dominate each, and which are on the front of all programs.

        A program with nearly the error of one that dominates it is a duplicate, and ranks last.
        """
        errors = pool.costs
        nodes = node_counts(pool.genomes[0])
        # The index breaks ties in size, so that exactly one of equal programs is not dominated.
        order = nodes * len(pool) + jnp.arange(len(pool), dtype=jnp.int32)

        def dominators(costs: Array) -> Bool[Array, "program dominator"]:
            is_better = (nodes <= nodes[:, None]) & (costs < costs[:, None])
            return is_better | ((order < order[:, None]) & (costs == costs[:, None]))

        is_same = jnp.abs(errors - errors[:, None]) <= _SAME_ERROR * jnp.abs(errors)
        dominates = dominators(self._penalised(pool)) & is_active
        is_duplicate = (dominates & is_same).any(axis=1)
        ranks = dominates.sum(axis=1, dtype=jnp.int32)
        ranks = jnp.where(is_duplicate, ranks + len(pool), ranks)
        return ranks, is_valid(errors) & ~dominators(errors).any(axis=1)

    def wanted(self, state: Any) -> Any:
        return None

    def step_size(self, space: Space, state: Any) -> None:
        return None

    def converged(self, space: Any, state: Any) -> Bool[Array, ""]:
        errors = state.population.costs.astype(state.milestone.dtype)
        return _is_exact(space, errors).any() & (state.stagnation >= _SHRINKING_GENERATIONS)


def _is_exact(space: RegressionProgram, errors: Array) -> Array:
    rounding = space.resolution**2 * jnp.var(space.targets)
    return jnp.abs(errors) <= rounding.astype(errors.dtype)
