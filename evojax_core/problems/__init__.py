"""Ready-made problems, built from the same public parts as your own."""

from evojax_core.problems.bbob import bbob, bbob_mixint
from evojax_core.problems.binary import knapsack, leading_ones, onemax, parabola, trap
from evojax_core.problems.changing import drifting, moving_peaks, shifting
from evojax_core.problems.constrained import cec2006
from evojax_core.problems.continuous import (
    ackley,
    ellipsoid,
    griewank,
    levy5,
    rastrigin,
    rosenbrock,
    sphere,
)
from evojax_core.problems.engineering import engineering
from evojax_core.problems.neural.architectures import architecture_search
from evojax_core.problems.neural.control import rollout
from evojax_core.problems.neural.environments import brax, gymnasium, gymnax
from evojax_core.problems.neural.features import feature_selection
from evojax_core.problems.neural.supervised import supervised
from evojax_core.problems.objectives import arm, dtlz, zdt
from evojax_core.problems.pbo import pbo
from evojax_core.problems.planning import job_shop, timetable, vehicle_routing
from evojax_core.problems.regression import nguyen, size_front, symbolic_regression
from evojax_core.problems.steel import steelworks
from evojax_core.problems.tours import plot_tour, tsp, tsplib, tsplib_tour
from evojax_core.problems.wfg import wfg

__all__ = [
    "ackley",
    "architecture_search",
    "arm",
    "bbob",
    "bbob_mixint",
    "brax",
    "cec2006",
    "drifting",
    "dtlz",
    "ellipsoid",
    "engineering",
    "feature_selection",
    "griewank",
    "gymnasium",
    "gymnax",
    "job_shop",
    "knapsack",
    "leading_ones",
    "levy5",
    "moving_peaks",
    "nguyen",
    "onemax",
    "parabola",
    "pbo",
    "plot_tour",
    "rastrigin",
    "rollout",
    "rosenbrock",
    "shifting",
    "size_front",
    "sphere",
    "steelworks",
    "supervised",
    "symbolic_regression",
    "timetable",
    "trap",
    "tsp",
    "tsplib",
    "tsplib_tour",
    "vehicle_routing",
    "wfg",
    "zdt",
]
