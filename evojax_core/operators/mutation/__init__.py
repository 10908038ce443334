"""Mutation. `mutation(key, solutions)` returns the mutated solutions, one per row."""

from evojax_core.operators.mutation.adaptive import SelfAdaptive
from evojax_core.operators.mutation.base import Chain, Custom, Mutation, PerPart
from evojax_core.operators.mutation.discrete import BitFlip, FewBits, InOrder, Point, Resample, flip
from evojax_core.operators.mutation.networks import AddConnection, AddNode, ConnectionWeights
from evojax_core.operators.mutation.numeric import Gaussian, Multiscale, Polynomial, UniformStep
from evojax_core.operators.mutation.orders import Insert, Invert, Relocate, Shuffle, Swap
from evojax_core.operators.mutation.trees import Constants, Hoist, Node, Subtree, Wrap

__all__ = [
    "AddConnection",
    "AddNode",
    "BitFlip",
    "Chain",
    "ConnectionWeights",
    "Constants",
    "Custom",
    "FewBits",
    "Gaussian",
    "Hoist",
    "InOrder",
    "Insert",
    "Invert",
    "Multiscale",
    "Mutation",
    "Node",
    "PerPart",
    "Point",
    "Polynomial",
    "Relocate",
    "Resample",
    "SelfAdaptive",
    "Shuffle",
    "Subtree",
    "Swap",
    "UniformStep",
    "Wrap",
    "flip",
]
