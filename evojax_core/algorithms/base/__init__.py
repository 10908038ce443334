"""The algorithm protocol, and the parts that several algorithms share."""

from evojax_core.algorithms.base.algorithm import Algorithm, Traits
from evojax_core.algorithms.base.hypermutation import Hypermutating
from evojax_core.algorithms.base.initial_population import InitialPopulation
from evojax_core.algorithms.base.population import Population
from evojax_core.algorithms.base.refusals import require

__all__ = ["Algorithm", "Hypermutating", "InitialPopulation", "Population", "Traits", "require"]
