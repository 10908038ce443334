"""Memetic algorithms: a local search improves each candidate before it is evaluated."""

from typing import ClassVar, Self

from jaxtyping import PRNGKeyArray, PyTree

from evojax_core.algorithms.base.algorithm import Learning, Traits
from evojax_core.algorithms.base.population import Implicit, Population
from evojax_core.algorithms.wrappers.wrapper import Wrapper
from evojax_core.operators.learning import Climb, Gradient, Learner, TwoOpt
from evojax_core.settings import part
from evojax_core.spaces import Continuous, Genomes, Space, Tour


def _default_learner(space: Space) -> Learner:
    if isinstance(space, Tour):
        return TwoOpt()
    return Gradient() if isinstance(space, Continuous) else Climb()


class _Memetic(Wrapper):
    learner: Learner = part(None, Learner)

    inherited: ClassVar[bool]

    def fitted(self, space: Space) -> Self:
        fitted = super().fitted(space)
        if fitted.algorithm.traits.learning is not None:
            raise ValueError(
                f"The algorithm within {type(self).__name__} has a local search already, and can "
                "have only one. Remove one of the wrappers, or give AntColony or GP "
                "local_search=None."
            )
        return fitted.replace(learner=(self.learner or _default_learner(space)).fitted(space))

    @property
    def traits(self) -> Traits:
        return self.algorithm.traits._replace(learning=Learning(self.learner, self.inherited))


class Baldwinian(_Memetic):
    """Baldwinian learning: a candidate gets its cost after local search, but keeps its genome.

    The result's best solution is the improved one. Its population holds the original genomes with
    their improved values. The learner's evaluations count towards the budget.

    Args:
        algorithm: The algorithm to wrap.
        learner: One of `evo.learning`. By default `Gradient()` on real variables, `TwoOpt()` on
            tours, and `Climb()` on other spaces.

    Example:
        algorithm = evo.Baldwinian(evo.GA(), evo.learning.Gradient(5, learning_rate=0.1))
        evo.run(algorithm, evo.problems.sphere(5), generations=20)

    References:
        Hinton and Nowlan, "How learning can guide evolution", 1987.
    """

    inherited = False


class Lamarckian(_Memetic):
    """Lamarckian learning: each candidate is replaced by the result of its local search.

    A method that keeps only a mean, such as CMA-ES, moves it by the average of what local search
    did to the candidates. The learner's evaluations count towards the budget. CMA-ES weights that
    average by rank, so put a constraint handler outside `Lamarckian` for its ranking to apply.

    Args:
        algorithm: The algorithm to wrap.
        learner: One of `evo.learning`. By default `Gradient()` on real variables, `TwoOpt()` on
            tours, and `Climb()` on other spaces.

    Example:
        algorithm = evo.Lamarckian(evo.DE(), evo.learning.Gradient(5))
        evo.run(algorithm, evo.problems.sphere(5), generations=20)
    """

    inherited = True

    def ask(self, space: Space, state: PyTree, key: PRNGKeyArray) -> tuple[Genomes, PyTree]:
        genomes, pending = self.algorithm.ask(space, state, key)
        genomes = genomes.built(space) if isinstance(genomes, Implicit) else genomes
        return genomes, (pending, space.repair(genomes))

    def tell(self, space: Space, pending: PyTree, scored: Population, key: PRNGKeyArray) -> PyTree:
        inner, asked = pending
        state = self.algorithm.tell(space, inner, scored, key)
        return self.algorithm.inheriting(space, state, asked, scored)
