"""A fast and trustworthy evolution engine on JAX: `evo.run(evo.GA(), problem, generations=500)`."""

from evojax_core import problems
from evojax_core.algorithms.cma import CMAES, SepCMAES
from evojax_core.algorithms.differential import DE
from evojax_core.algorithms.genetic import GA
from evojax_core.algorithms.local import OnePlusOne, SimulatedAnnealing
from evojax_core.algorithms.protocol import Algorithm, Population
from evojax_core.algorithms.random_search import RandomSearch
from evojax_core.algorithms.restarts import Restarts
from evojax_core.algorithms.shade import SHADE
from evojax_core.algorithms.strategies import EP, ES
from evojax_core.algorithms.swarm import PSO
from evojax_core.analysis.schema import Schema
from evojax_core.engine.problem import Problem
from evojax_core.engine.pure import State, init, population, step
from evojax_core.experiment.loading import load
from evojax_core.experiment.results import Result
from evojax_core.experiment.running import run
from evojax_core.experiment.storage import CheckpointError
from evojax_core.experiment.study import Study
from evojax_core.experiment.sweeping import grid, sweep
from evojax_core.operators import crossover, mutation, selection, survival
from evojax_core.settings import schedules
from evojax_core.spaces import (
    BinaryCoded,
    Bits,
    Categorical,
    Integer,
    Mixed,
    Permutation,
    Real,
    Space,
    Weights,
)

__version__ = "0.1.0"

__all__ = [
    "CMAES",
    "DE",
    "EP",
    "ES",
    "GA",
    "PSO",
    "SHADE",
    "Algorithm",
    "BinaryCoded",
    "Bits",
    "Categorical",
    "CheckpointError",
    "Integer",
    "Mixed",
    "OnePlusOne",
    "Permutation",
    "Population",
    "Problem",
    "RandomSearch",
    "Real",
    "Restarts",
    "Result",
    "Schema",
    "SepCMAES",
    "SimulatedAnnealing",
    "Space",
    "State",
    "Study",
    "Weights",
    "crossover",
    "grid",
    "init",
    "load",
    "mutation",
    "population",
    "problems",
    "run",
    "schedules",
    "selection",
    "step",
    "survival",
    "sweep",
]
