"""Ready-made problems, built from the same public parts as your own."""

from evojax_core.problems.bbob import bbob
from evojax_core.problems.binary import knapsack, leading_ones, onemax, parabola, trap
from evojax_core.problems.continuous import (
    ackley,
    ellipsoid,
    griewank,
    levy5,
    rastrigin,
    rosenbrock,
    sphere,
)

__all__ = [
    "ackley",
    "bbob",
    "ellipsoid",
    "griewank",
    "knapsack",
    "leading_ones",
    "levy5",
    "onemax",
    "parabola",
    "rastrigin",
    "rosenbrock",
    "sphere",
    "trap",
]
