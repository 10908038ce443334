"""Crossovers that place children on the line through their parents, gene by gene."""

import abc
from typing import Any

import jax.numpy as jnp
from jax import Array

from evojax_core.kernels import random
from evojax_core.kernels.control import computed
from evojax_core.kernels.elementary import exp32, logarithm
from evojax_core.operators.crossover.base import Crossover
from evojax_core.operators.mutation.numeric import absolute_scale
from evojax_core.settings import Number, number, probability
from evojax_core.spaces import Genomes, Numeric


class Intermediate(Crossover):
    """(1 - weight) x + weight y. At 1/2 this is local intermediate recombination."""

    fits = (Numeric,)
    weight: Number = probability(0.5)

    def cross(self, key: Array, own: Genomes, mate: Genomes, space: Any) -> Genomes:
        return space.move(own, jnp.asarray(self.weight, space.step_dtype) * space.offset(own, mate))


class IsoLine(Crossover):
    """x + N(0, sigma) in each gene + N(0, line) × (y - x) (Vassiliades and Mouret, 2018).

    `sigma` is by default a hundredth of each range.
    """

    fits = (Numeric,)
    sigma: Number = number(None, 0, vector=True, kw_only=True)
    line: Number = number(0.2, 0, kw_only=True)

    def cross(self, key: Array, own: Genomes, mate: Genomes, space: Any) -> Genomes:
        dtype = space.step_dtype
        along = jnp.asarray(self.line, dtype) * random.normal(key, (*own.shape[:2], 1), dtype, 1)
        around = absolute_scale(self.sigma, space, 0.04) * random.normal(key, own.shape, dtype)
        return space.move(own, around + along * space.offset(own, mate))


class _Spreading(Crossover):
    """With probability `gene_rate` a gene is spread. Else it comes whole from either parent."""

    fits = (Numeric,)
    gene_rate: Number = probability(1.0, kw_only=True)

    @abc.abstractmethod
    def towards_mate(self, level: Array) -> Array:
        """The quantile of how far a child moves from its own parent (0) to the other (1)."""

    def cross(self, key: Array, own: Genomes, mate: Genomes, space: Any) -> Genomes:
        level, gene_rate = random.uniform(key, own.shape[1:]), jnp.float32(self.gene_rate)
        # Given that it lies below or above the rate, the draw is uniform again, and serves twice.
        share = self.towards_mate(level * (1 / gene_rate)).astype(space.step_dtype)
        whole = jnp.where(level < (1 + gene_rate) / 2, own, mate)
        return jnp.where(level < gene_rate, space.move(own, share * space.offset(own, mate)), whole)


class Blend(_Spreading):
    """BLX-α: uniform on the parents' interval, widened by `alpha` of its length at both ends.

    Genes left out by `gene_rate` come whole from either parent.
    """

    alpha: Number = number(0.5, 0)

    def towards_mate(self, level: Array) -> Array:
        alpha = jnp.float32(self.alpha)
        return level * (1 + 2 * alpha) - alpha


class SBX(_Spreading):
    """Simulated binary crossover (Deb and Agrawal, 1995).

    In each gene the children lie β times as far apart as their parents, about the same mean,
    with P(β ≤ b) = b^(eta + 1) / 2 up to 1 and the same for 1 / β. A larger `eta` stays closer.
    Genes left out by `gene_rate` come whole from either parent.
    """

    eta: Number = number(15.0, 0)

    def towards_mate(self, level: Array) -> Array:
        inner = level < 0.5
        tail = jnp.maximum(2 * jnp.where(inner, level, 1 - level), 2.0**-24)
        exponent = logarithm(tail) * (1 / (jnp.float32(self.eta) + 1))
        return computed((1 - exp32(jnp.where(inner, exponent, -exponent))) / 2)
