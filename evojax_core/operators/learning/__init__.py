"""Lifetime learning: local searches for `evo.Baldwinian` and `evo.Lamarckian`."""

from evojax_core.operators.learning.general import Climb, Custom, Gradient, Learner
from evojax_core.operators.learning.tours import TwoOpt
from evojax_core.operators.learning.trees import LeastSquares

__all__ = ["Climb", "Custom", "Gradient", "Learner", "LeastSquares", "TwoOpt"]
