"""Changing children. `mutation(key, solutions)` gives mutated solutions, one a row."""

from evojax_core.operators.mutation.adaptive import SelfAdaptive
from evojax_core.operators.mutation.base import Custom, Mutation, PerPart
from evojax_core.operators.mutation.discrete import BitFlip, FewBits, InOrder, Point, Resample, flip
from evojax_core.operators.mutation.numeric import Gaussian, Multiscale, Polynomial, UniformStep
from evojax_core.operators.mutation.orders import Insert, Invert, Relocate, Shuffle, Swap

__all__ = [
    "BitFlip",
    "Custom",
    "FewBits",
    "Gaussian",
    "InOrder",
    "Insert",
    "Invert",
    "Multiscale",
    "Mutation",
    "PerPart",
    "Point",
    "Polynomial",
    "Relocate",
    "Resample",
    "SelfAdaptive",
    "Shuffle",
    "Swap",
    "UniformStep",
    "flip",
]
