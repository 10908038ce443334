"""Default population sizes that suit a host function's small budget."""

import contextlib

from evojax_core.algorithms.asynchronous import is_asynchronous
from evojax_core.algorithms.base import Algorithm
from evojax_core.algorithms.es import ES
from evojax_core.algorithms.ga import GA
from evojax_core.algorithms.wrappers.islands import Islands
from evojax_core.algorithms.wrappers.wrapper import Wrapper
from evojax_core.engine.tracing.inspection import is_ours
from evojax_core.experiment.plan.budget import Budget
from evojax_core.operators.defaults import Auto
from evojax_core.settings.fields import DefaultCount
from evojax_core.spaces import Mixed, Space

# A default population shrinks until the budget covers this many generations, but not below a size.
_GENERATIONS = 15
_SMALLEST = 8
# So small a GA has too few calls to tune mixed variables one at a time. It also does
# better with more members and fewer generations, since such functions have plateaus.
_FEW_MEMBERS = 20
_MUTATED_GENES = 3


def sized_for(budget: Budget, algorithm: Algorithm, space: Space) -> Algorithm:
    """The algorithm with a smaller population, if it has its default one and that is too large."""
    evaluations = budget.evaluations
    generations = min(budget.generations or _GENERATIONS, _GENERATIONS)
    if is_asynchronous(algorithm):
        # Each of its generations is one call.
        evaluations = min(filter(None, (evaluations, budget.generations)), default=None)
        generations = _GENERATIONS
    if evaluations is None:
        return algorithm
    limit = max(evaluations // generations, _SMALLEST)
    while True:
        # The user's other settings, such as the elites, may need a larger population.
        with contextlib.suppress(_TooSmallError):
            return _limited(algorithm, space, limit)
        limit *= 2


class _TooSmallError(Exception):
    pass


def _limited(algorithm: Algorithm, space: Space, limit: int) -> Algorithm:
    # Mirrored sampling needs an even number.
    size = max(limit - limit % 2, _SMALLEST)
    if isinstance(algorithm, Wrapper):
        parts = algorithm.islands if isinstance(algorithm, Islands) else 1
        inner = _limited(algorithm.algorithm, space, limit // parts)
        if inner is algorithm.algorithm:
            return algorithm
        smaller: Algorithm = algorithm.replace(algorithm=inner)
    elif _default_size(algorithm, space) <= size:
        return algorithm
    else:
        name = "offspring" if isinstance(algorithm, ES) else "population_size"
        smaller = algorithm.replace(**{name: size})
        is_small_and_mixed = isinstance(space, Mixed) and size <= _FEW_MEMBERS
        if is_small_and_mixed and isinstance(smaller, GA) and isinstance(smaller.mutation, Auto):
            mutation = Auto(genes=_MUTATED_GENES)
            smaller = smaller.replace(population_size=size * 3 // 2, mutation=mutation)
    try:
        smaller.check()
        smaller.fitted(space)
    except ValueError:
        raise _TooSmallError from None
    return smaller


def _default_size(algorithm: Algorithm, space: Space) -> int:
    """The size that the user has left at its default, or else 0."""
    if isinstance(algorithm, ES):
        is_default = algorithm.parents is None and algorithm.offspring is None
        return algorithm.replacement.offspring if is_default else 0
    if getattr(algorithm, "directions", None) is not None:
        return 0
    size = getattr(algorithm, "population_size", 0)
    if size is None and is_ours(type(algorithm)):
        # CMA-ES is then wrapped in `Restarts`, and keeps its population, which is small already.
        return getattr(algorithm.fitted(space), "population_size", None) or 0
    return size if isinstance(size, DefaultCount) else 0
