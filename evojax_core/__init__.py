"""A fast and trustworthy evolution engine on JAX: `evo.run(evo.GA(), problem, generations=500)`."""

from evojax_core import problems
from evojax_core._version import __version__ as __version__
from evojax_core.algorithms.aco import AntColony
from evojax_core.algorithms.ars import ARS
from evojax_core.algorithms.base.algorithm import Algorithm, Traits
from evojax_core.algorithms.base.population import Details, Population
from evojax_core.algorithms.clonal_selection import ClonalSelection
from evojax_core.algorithms.cma_es import CMAES, SepCMAES
from evojax_core.algorithms.cma_mae import CMAMAE
from evojax_core.algorithms.cr_fm_nes import CRFMNES
from evojax_core.algorithms.de import DE
from evojax_core.algorithms.eda import CEM, PBIL, UMDA
from evojax_core.algorithms.es import EP, ES
from evojax_core.algorithms.ga import GA
from evojax_core.algorithms.gp import GP
from evojax_core.algorithms.lm_ma_es import LMMAES
from evojax_core.algorithms.local_search import OnePlusOne, SimulatedAnnealing
from evojax_core.algorithms.map_elites import MAPElites
from evojax_core.algorithms.moead import MOEAD
from evojax_core.algorithms.neat import NEAT
from evojax_core.algorithms.nes import PGPE, SNES, OpenES
from evojax_core.algorithms.novelty_search import NoveltySearch
from evojax_core.algorithms.nsga import NSGA2, NSGA3
from evojax_core.algorithms.pso import PSO
from evojax_core.algorithms.random_search import RandomSearch
from evojax_core.algorithms.rvea import RVEA
from evojax_core.algorithms.shade import SHADE
from evojax_core.algorithms.sms_emoa import SMSEMOA
from evojax_core.algorithms.wrappers.constraints import EpsilonLevel, Penalty, StochasticRanking
from evojax_core.algorithms.wrappers.islands import Islands
from evojax_core.algorithms.wrappers.memetic import Baldwinian, Lamarckian
from evojax_core.algorithms.wrappers.restarts import Restarts
from evojax_core.algorithms.xnes import XNES
from evojax_core.analysis.schema import Schema
from evojax_core.engine.problem import Problem
from evojax_core.engine.pure import init, population, step
from evojax_core.engine.scores import Score
from evojax_core.engine.state import State
from evojax_core.experiment.api import load, run, sweep
from evojax_core.experiment.ask_tell import AskTell
from evojax_core.experiment.grid import grid
from evojax_core.experiment.plan.external import External
from evojax_core.experiment.results.result import Result
from evojax_core.experiment.results.study import Study
from evojax_core.experiment.storage import CheckpointError
from evojax_core.kernels.costs import is_feasible, is_valid
from evojax_core.kernels.pareto import crowding as crowding_distance
from evojax_core.operators import crossover, learning, mutation, selection, survival
from evojax_core.problems.neural import load_policy
from evojax_core.settings import schedules
from evojax_core.spaces import (
    BinaryCoded,
    Bits,
    Categorical,
    Integer,
    Mixed,
    Network,
    Permutation,
    Program,
    Real,
    Space,
    Tour,
    Weights,
)

__all__ = [
    "ARS",
    "CEM",
    "CMAES",
    "CMAMAE",
    "CRFMNES",
    "DE",
    "EP",
    "ES",
    "GA",
    "GP",
    "LMMAES",
    "MOEAD",
    "NEAT",
    "NSGA2",
    "NSGA3",
    "PBIL",
    "PGPE",
    "PSO",
    "RVEA",
    "SHADE",
    "SMSEMOA",
    "SNES",
    "UMDA",
    "XNES",
    "Algorithm",
    "AntColony",
    "AskTell",
    "Baldwinian",
    "BinaryCoded",
    "Bits",
    "Categorical",
    "CheckpointError",
    "ClonalSelection",
    "Details",
    "EpsilonLevel",
    "External",
    "Integer",
    "Islands",
    "Lamarckian",
    "MAPElites",
    "Mixed",
    "Network",
    "NoveltySearch",
    "OnePlusOne",
    "OpenES",
    "Penalty",
    "Permutation",
    "Population",
    "Problem",
    "Program",
    "RandomSearch",
    "Real",
    "Restarts",
    "Result",
    "Schema",
    "Score",
    "SepCMAES",
    "SimulatedAnnealing",
    "Space",
    "State",
    "StochasticRanking",
    "Study",
    "Tour",
    "Traits",
    "Weights",
    "crossover",
    "crowding_distance",
    "grid",
    "init",
    "is_feasible",
    "is_valid",
    "learning",
    "load",
    "load_policy",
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
