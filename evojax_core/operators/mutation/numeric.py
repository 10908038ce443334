"""Mutations that add a random step to numbers."""

import abc
import math

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray, PyTree

from evojax_core.kernels import random
from evojax_core.kernels.elementary import exp32, logarithm
from evojax_core.kernels.trees import take
from evojax_core.kernels.xla.primitives import materialize
from evojax_core.operators.mutation.base import Mutation, gene_rate
from evojax_core.settings import Number, number, probability
from evojax_core.spaces import Genomes, Integer, Numeric

# The default step, as a fraction of a variable's spread: a twentieth of its range.
_DEFAULT_STEP = 0.2
# A polynomial density that falls by less than this fraction up to the bound counts as uniform.
_FLAT_DENSITY = 2.0**-10
# The genome sizes at which sampling the gaps between mutated genes is faster than a mask, and still
# precise in float32.
_SPARSE_SIZES = range(5, 2**16)


def absolute_scale(size: Number, space: Numeric, fraction: float = _DEFAULT_STEP) -> Array:
    """`size` as a scalar or one value per gene; if None, `fraction` of each spread."""
    if size is None:
        scale = fraction * jnp.asarray(space.spread)
        return jnp.maximum(scale, 0.5) if isinstance(space, Integer) else scale
    scale = jnp.asarray(size, space.step_dtype)
    try:
        return jnp.broadcast_to(scale, space.shape).reshape(-1) if scale.ndim else scale
    except ValueError:
        raise ValueError(
            f"A step size is one number, or one per variable in shape {space.shape}, "
            f"but this one has shape {scale.shape}."
        ) from None


def power32(base: Array, exponent: Array) -> Array:
    """A float32 power, for a base from 0 to 1. Any lower base, or NaN, counts as nearly 0."""
    tiny = np.finfo(np.float32).tiny
    return exp32(logarithm(jnp.where(base > tiny, base, tiny)) * exponent)


class _Additive(Mutation[Numeric]):
    """A mutation that adds an independent random step to each mutated gene."""

    @abc.abstractmethod
    def draw(self, key: PRNGKeyArray, genomes: Genomes, space: Numeric) -> Array:
        """A step for every gene. A gene that it takes past a bound is clipped."""

    def gene_probability(self, space: Numeric) -> Number:
        """The probability that a gene takes its step, or None if all do. Subclasses have `rate`."""
        return vars(self)["rate"]

    def vary(self, key: PRNGKeyArray, genomes: Genomes, space: Numeric) -> Genomes:
        rate = self.gene_probability(space)
        if rate is None:
            return space.move(genomes, self.draw(key, genomes, space))
        step_key, mask_key = random.split(key)
        moved = space.move(genomes, self.draw(step_key, genomes, space))
        return space.mix(space.random_mask(mask_key, len(genomes), rate), moved, genomes)


class Gaussian(_Additive):
    """Gaussian mutation: x + N(0, sigma²) in each mutated gene, clipped to the bounds.

    Args:
        sigma: The standard deviation: a number, one per variable, or a schedule. By default it is a
            twentieth of each variable's range.
        rate: The probability per gene; by default all genes mutate.
        child_rate: The probability that a child is mutated at all; by default all are.

    Example:
        evo.GA(mutation=evo.mutation.Gaussian(sigma=0.1, rate=0.2))
    """

    scale_setting = "sigma"
    sigma: Number = number(None, 0, vector=True)
    rate: Number = probability(None)

    def draw(self, key: PRNGKeyArray, genomes: Genomes, space: Numeric) -> Array:
        sigma = absolute_scale(self.sigma, space)
        return sigma * random.normal(key, genomes.shape, sigma.dtype)

    def step_size(self, space: Numeric, steps: PyTree) -> Array:
        return absolute_scale(self.sigma, space).mean()


class UniformStep(_Additive):
    """Uniform mutation: x + U(-radius, radius) in each mutated gene, clipped to the bounds.

    Args:
        radius: The largest step: a number, one per variable, or a schedule. By default it is a
            tenth of each variable's range.
        rate: The probability per gene; by default all genes mutate.
        child_rate: The probability that a child is mutated at all; by default all are.

    Example:
        evo.GA(mutation=evo.mutation.UniformStep(radius=0.5))
    """

    scale_setting = "radius"
    radius: Number = number(None, 0, vector=True)
    rate: Number = probability(None)

    def draw(self, key: PRNGKeyArray, genomes: Genomes, space: Numeric) -> Array:
        radius = absolute_scale(self.radius, space, 2 * _DEFAULT_STEP)
        return radius * (2 * random.uniform(key, genomes.shape, radius.dtype) - 1)

    def step_size(self, space: Numeric, steps: PyTree) -> Array:
        return absolute_scale(self.radius, space, 2 * _DEFAULT_STEP).mean()


class Polynomial(_Additive):
    """Polynomial mutation, in the bounded form of NSGA-II.

    The step is δ times the range, up or down with equal probability. On each side, δ has a density
    ∝ (1 - |δ|)^eta that is truncated at the bound.

    Args:
        eta: The distribution index. A larger one gives smaller steps.
        rate: The probability per gene; by default 1 / n for n genes.
        child_rate: The probability that a child is mutated at all; by default all are.

    Example:
        evo.GA(mutation=evo.mutation.Polynomial(eta=20))

    References:
        Deb and Goyal, "A combined genetic adaptive search (GeneAS) for engineering design", 1996.
    """

    eta: Number = number(20.0, 0)
    rate: Number = probability(None)

    def check_without_space(self) -> None:
        raise self.needs_space()

    def vary(self, key: PRNGKeyArray, genomes: Genomes, space: Numeric) -> Genomes:
        if self.rate is not None or space.size not in _SPARSE_SIZES or genomes.size > 2**29:
            return super().vary(key, genomes, space)
        # At the default rate few genes mutate, so only their steps are computed.
        index_key, step_key = random.split(key)
        indices = _sparse_indices(index_key, space.size, len(genomes))
        columns = indices % space.size
        names = "low", "high", "spread"
        bounds = [take(jnp.broadcast_to(getattr(space, n), space.size), columns) for n in names]
        subspace = space.replace(**dict(zip(names, bounds, strict=True)))
        flat = jnp.ravel(genomes)
        genes = take(flat, jnp.minimum(indices, len(flat) - 1))
        moved = subspace.move(genes, self.draw(step_key, genes, subspace))
        return flat.at[indices].set(moved, mode="drop", unique_indices=True).reshape(genomes.shape)

    def draw(self, key: PRNGKeyArray, genomes: Genomes, space: Numeric) -> Array:
        """Inverts the truncated distribution function at a uniform u."""
        signed = 2 * random.uniform(key, genomes.shape) - 1 + 2.0**-24
        u = jnp.abs(signed)
        exponent = jnp.float32(self.eta) + 1
        to_bound = jnp.abs(space.offset(genomes, jnp.where(signed < 0, space.low, space.high)))
        max_delta = (to_bound / space.spread / 4).astype(jnp.float32)
        tail = materialize(1 - u * (1 - power32(1 - max_delta, exponent)))
        length = materialize(1 - power32(tail, 1 / exponent))
        length = 4 * length.astype(to_bound.dtype) * space.spread
        # Close to a bound the density is flat, and the powers would round the step onto the bound.
        uniform = u.astype(to_bound.dtype) * to_bound
        is_steep = exponent * max_delta > _FLAT_DENSITY
        length = jnp.where(is_steep, jnp.minimum(length, uniform), uniform)
        return jnp.where(signed < 0, -length, length)

    def gene_probability(self, space: Numeric) -> Number:
        return gene_rate(self.rate, space)


def _sparse_indices(key: PRNGKeyArray, size: int, rows: int) -> Array:
    """Increasing flat indices that include each gene of `rows` rows with probability 1 / `size`.

    The gaps are geometric. Six standard deviations more than the expected number are drawn, so the
    last indices lie past the end.
    """
    uniforms = 1 - random.uniform(key, (rows + 6 * math.isqrt(rows) + 12,))
    gaps = 1 + (logarithm(uniforms) * (1 / math.log1p(-1 / size))).astype(jnp.int32)
    return jnp.cumsum(gaps, dtype=jnp.int32) - 1


class Multiscale(Mutation[Numeric]):
    """Moves one random gene by a step whose length may be of any order of magnitude.

    A coarse step is half the variable's range times U(0, 1)². A fine step is log-uniform, from half
    the range downwards. So it both escapes local optima and refines, with no step size to tune.

    Args:
        coarse: The probability of a coarse step.
        finest: The shortest fine step, as a fraction of the range. For integers it is always 1.
        child_rate: The probability that a child is mutated at all; by default all are.

    Example:
        evo.GA(mutation=evo.mutation.Multiscale(finest=1e-4))
    """

    coarse: Number = probability(0.5)
    finest: Number = number(1e-6, 0, 0.5, above=True)

    def check_without_space(self) -> None:
        raise self.needs_space()

    def vary(self, key: PRNGKeyArray, genomes: Genomes, space: Numeric) -> Genomes:
        position_word, length_word, kind_word = random.words(key, (3, len(genomes)))
        position = random.scale_word(position_word, space.size)
        dtype = space.step_dtype
        longest = 2 * jnp.broadcast_to(space.spread, space.size)[position]
        u = random.unit(length_word).astype(dtype)
        is_integer = isinstance(space, Integer)
        shortest = 0.5 / longest if is_integer else 2 * jnp.asarray(self.finest, dtype)
        is_coarse = random.unit(kind_word) < jnp.float32(self.coarse)
        length = longest * jnp.where(is_coarse, u * u, jnp.exp(u * jnp.log(shortest)))
        if is_integer:
            length = jnp.maximum(length, 1)
        step = jnp.where((kind_word & np.uint32(1)) == 1, length, -length)
        return space.move(genomes, jnp.where(space.gene_mask(position), step[:, None], 0))
