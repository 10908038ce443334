"""NSGA-II and NSGA-III, which cut the last front by crowding distance and by niching."""

from typing import Any, Self

from jaxtyping import Array, Int, PRNGKeyArray

from evojax_core.algorithms.base import Population
from evojax_core.algorithms.base.directions import are_given, directions_field, reference_directions
from evojax_core.algorithms.base.niching import niche_order
from evojax_core.algorithms.base.pareto_survival import ParetoSurvival, violation_tournaments
from evojax_core.kernels import pareto
from evojax_core.operators.crossover import SBX, Crossover
from evojax_core.operators.defaults import default_crossover
from evojax_core.settings import Number, count
from evojax_core.spaces import Real, Space


class NSGA2(ParetoSurvival):
    """NSGA-II, for two or three objectives on any space. The result has a `front`.

    Parents are chosen by binary tournaments. Parents and offspring then survive in order of their
    Pareto front, and within the last front by crowding distance. The state is a `GAState`.

    Args:
        population_size: The number of parents.
        offspring: The new candidates per generation, by default as many as the parents. 1 gives
            the steady-state form. The first generation has the larger of the two numbers.
        crossover: By default `SBX(0.9, gene_rate=0.5)` on `Real`, and the GA's on other spaces.
        mutation: By default `Polynomial()` on `Real`, and the GA's on other spaces.
        hypermutation: As for `GA`.

    Example:
        evo.run(evo.NSGA2(), evo.problems.zdt(1), generations=200).front.hypervolume()

    References:
        Deb, Pratap, Agarwal and Meyarivan, "A fast and elitist multiobjective genetic algorithm:
        NSGA-II", 2002.
    """

    def survivors(self, key: PRNGKeyArray, pool: Population) -> Int[Array, " parents"]:
        points, _, fronts = self._non_dominated_sort(pool)
        return self._truncate(pool, fronts, -pareto.crowding(points, fronts))


class NSGA3(ParetoSurvival):
    """NSGA-III, for three or more objectives on any space. The result has a `front`.

    Parents and offspring survive in order of their Pareto front, and within the last front by
    niching around reference directions. The state is a `GAState`.

    Args:
        population_size: The number of parents. By default 100, or the number of `directions`
            rounded up to a multiple of four.
        offspring: As for `NSGA2`.
        directions: (directions, objectives). They point away from the ideal point, after each
            objective is scaled to the extent of the front, so a 0 asks for an objective's best
            value. By default the largest Das-Dennis lattice that the population can fill, with an
            inner layer if it has no interior point.
        crossover: By default `SBX(eta=30, gene_rate=0.5)` on `Real`, and the GA's on other spaces.
        mutation: By default `Polynomial()` on `Real`, and the GA's on other spaces.
        hypermutation: As for `GA`.

    Example:
        evo.run(evo.NSGA3(population_size=92), evo.problems.dtlz(2, 3), generations=200).front

    References:
        Deb and Jain, "An evolutionary many-objective optimization algorithm using
        reference-point-based nondominated sorting approach, part I", 2014.
    """

    population_size: Any = count(None, least=2, most=10**6, kw_only=True)
    directions: Number = directions_field(kw_only=True)

    def fitted(self, space: Space) -> Self:
        default = 100 if self.directions is None else -(-len(self.directions) // 4) * 4
        return super().fitted(space).replace(population_size=self.population_size or default)

    def default_crossover(self, space: Space) -> Crossover | None:
        return SBX(eta=30, gene_rate=0.5) if isinstance(space, Real) else default_crossover(space)

    def select_parents(self, key: PRNGKeyArray, costs: Array, count: int) -> Int[Array, " count"]:
        return violation_tournaments(key, costs, count)

    def survivors(self, key: PRNGKeyArray, pool: Population) -> Int[Array, " parents"]:
        points, feasible, fronts = self._non_dominated_sort(pool)
        objectives = points.shape[1]
        directions = self.directions
        if not are_given(self, objectives):
            directions = reference_directions(objectives, self.population_size)
        return self._truncate(pool, fronts, niche_order(key, points, feasible, fronts, directions))
