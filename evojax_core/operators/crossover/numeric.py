"""Crossovers that place children on the line through their parents, gene by gene."""

import abc
from typing import Any

import jax.numpy as jnp
from jax import Array

from evojax_core.kernels import random
from evojax_core.operators.crossover.base import Crossover
from evojax_core.settings import Number, flag, number, probability
from evojax_core.spaces import Genomes, Numeric


class _Interpolating(Crossover):
    fits = (Numeric,)

    @abc.abstractmethod
    def towards_mate(self, key: Array, pairs: int, genes: int) -> Any:
        """How far each child moves from its own parent (0) to the other (1)."""

    def cross(self, key: Array, own: Genomes, mate: Genomes, space: Any) -> Genomes:
        share = jnp.asarray(self.towards_mate(key, *own.shape[1:]), space.step_dtype)
        return space.move(own, share * space.offset(own, mate))


class Intermediate(_Interpolating):
    """(1 - weight) x + weight y. At 1/2 this is local intermediate recombination."""

    weight: Number = probability(0.5)

    def towards_mate(self, key: Array, pairs: int, genes: int) -> Any:
        return self.weight


class Blend(_Interpolating):
    """BLX-α: uniform on the parents' interval, widened by `alpha` of its length at both ends.

    With `per_gene=False` one draw serves all genes, so children stay on the parents' line.
    """

    alpha: Number = number(0.5, 0)
    per_gene: bool = flag(True)

    def towards_mate(self, key: Array, pairs: int, genes: int) -> Any:
        alpha = jnp.float32(self.alpha)
        return random.uniform(key, (pairs, genes if self.per_gene else 1)) * (1 + 2 * alpha) - alpha


class SBX(_Interpolating):
    """Simulated binary crossover (Deb and Agrawal, 1995).

    In each gene the children lie β times as far apart as their parents, about the same mean,
    with P(β ≤ b) = b^(eta + 1) / 2 up to 1 and the same for 1 / β. A larger `eta` stays closer.
    """

    eta: Number = number(15.0, 0)

    def towards_mate(self, key: Array, pairs: int, genes: int) -> Any:
        level = 2 * random.uniform(key, (pairs, genes))
        inner = level < 1
        exponent = jnp.log(jnp.where(inner, level, 2 - level)) / (jnp.float32(self.eta) + 1)
        return (1 - jnp.exp(jnp.where(inner, exponent, -exponent))) / 2
