"""Crossover of programs."""

from typing import Any

from jax import Array

from evojax_core.operators.crossover.base import Crossover
from evojax_core.spaces import Genomes, Program


class Subtree(Crossover):
    """The parents exchange random subtrees, nine in ten of which are more than a leaf."""

    fits = (Program,)

    def cross(self, key: Array, own: Genomes, mate: Genomes, space: Any) -> Genomes:
        cut = space.subtrees(key, own[0])
        return space.grafted(own, cut, mate, [bound[::-1] for bound in cut])
