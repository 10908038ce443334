"""Mutations that add a random step to numbers. A step past a bound ends on it."""

import abc
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from evojax_core.kernels import random
from evojax_core.kernels.control import computed
from evojax_core.kernels.elementary import exp32, logarithm
from evojax_core.operators.mutation.base import Mutation, gene_rate
from evojax_core.settings import Number, number, probability
from evojax_core.spaces import Genomes, Integer, Numeric

# The default step, as a share of a variable's spread: a twentieth of its range.
_DEFAULT_STEP = 0.2


def absolute_scale(given: Number, space: Numeric, share: float = _DEFAULT_STEP) -> Array:
    """A step size that the user gave, or else `share` of each variable's spread."""
    if given is None:
        scale = share * jnp.asarray(space.spread)
        return jnp.maximum(scale, 0.5) if isinstance(space, Integer) else scale
    scale = jnp.asarray(given, space.step_dtype)
    try:
        return jnp.broadcast_to(scale, space.shape).reshape(-1) if scale.ndim else scale
    except ValueError:
        raise ValueError(
            f"A step size is one number, or one a variable in shape {space.shape}, "
            f"but this one has shape {scale.shape}."
        ) from None


class _Stepping(Mutation):
    fits = (Numeric,)

    @abc.abstractmethod
    def draw(self, key: Array, shape: tuple[int, int], space: Numeric) -> Array:
        """A step for every gene."""

    @abc.abstractmethod
    def share_of_genes(self, space: Numeric) -> Number:
        """The probability that a gene takes its step, or None if all do."""

    def vary(self, key: Array, genomes: Genomes, space: Any) -> Genomes:
        rate = self.share_of_genes(space)
        if rate is None:
            return space.move(genomes, self.draw(key, genomes.shape, space))
        step_key, mask_key = random.split(key)
        moved = space.move(genomes, self.draw(step_key, genomes.shape, space))
        return space.mix(space.random_mask(mask_key, len(genomes), rate), moved, genomes)


class Gaussian(_Stepping):
    """x + N(0, sigma) in each gene with probability `rate`, by default in all.

    `sigma` is a number, one a variable, or a schedule. By default it is a twentieth of each range.
    """

    sigma: Number = number(None, 0, vector=True)
    rate: Number = probability(None)

    def draw(self, key: Array, shape: tuple[int, int], space: Numeric) -> Array:
        sigma = absolute_scale(self.sigma, space)
        return sigma * random.normal(key, shape, sigma.dtype)

    def share_of_genes(self, space: Numeric) -> Number:
        return self.rate

    def step_size(self, space: Any, steps: Any) -> Array:
        return absolute_scale(self.sigma, space).mean()


class UniformStep(_Stepping):
    """x + U(-radius, radius) in each gene with probability `rate`, by default in all."""

    radius: Number = number(None, 0, vector=True)
    rate: Number = probability(None)

    def draw(self, key: Array, shape: tuple[int, int], space: Numeric) -> Array:
        radius = absolute_scale(self.radius, space, 2 * _DEFAULT_STEP)
        return radius * (2 * random.uniform(key, shape, radius.dtype) - 1)

    def share_of_genes(self, space: Numeric) -> Number:
        return self.rate

    def step_size(self, space: Any, steps: Any) -> Array:
        return absolute_scale(self.radius, space, 2 * _DEFAULT_STEP).mean()


class Polynomial(_Stepping):
    """A step δ times the range, with density ∝ (1 - |δ|)^eta, at `rate` a gene (default 1 / n)."""

    eta: Number = number(20.0, 0)
    rate: Number = probability(None)

    def draw(self, key: Array, shape: tuple[int, int], space: Numeric) -> Array:
        level = 2 * random.uniform(key, shape) - 1
        tail = jnp.maximum(1 - jnp.abs(level), 2.0**-24)
        length = 1 - exp32(logarithm(tail) * (1 / (jnp.float32(self.eta) + 1)))
        return computed(4 * jnp.sign(level) * length).astype(space.step_dtype) * space.spread

    def share_of_genes(self, space: Numeric) -> Number:
        return gene_rate(self.rate, space)


class Multiscale(Mutation):
    """One random gene takes a step whose length may be of any order of magnitude.

    A share `coarse` of the steps are half the variable's range times U(0, 1)². The rest are
    uniform in their logarithm, from there down to `finest` of the range, or to 1 for integers.
    So it both leaves local optima and polishes, with no step size to tune.
    """

    fits = (Numeric,)
    coarse: Number = probability(0.5)
    finest: Number = number(1e-6, 0, 0.5, above=True)

    def vary(self, key: Array, genomes: Genomes, space: Any) -> Genomes:
        place_word, length_word, kind_word = random.words(key, (3, len(genomes)))
        place, dtype = random.scale_word(place_word, space.size), space.step_dtype
        reach = 2 * jnp.broadcast_to(space.spread, space.size)[place]
        level, whole = random.unit(length_word).astype(dtype), isinstance(space, Integer)
        shortest = 0.5 / reach if whole else 2 * jnp.asarray(self.finest, dtype)
        is_coarse = random.unit(kind_word) < jnp.float32(self.coarse)
        length = reach * jnp.where(is_coarse, level * level, jnp.exp(level * jnp.log(shortest)))
        if whole:
            length = jnp.maximum(length, 1)
        step = jnp.where((kind_word & np.uint32(1)) == 1, length, -length)
        return space.move(genomes, jnp.where(space.gene_mask(place), step[:, None], 0))
