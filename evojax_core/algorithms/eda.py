"""Estimation of distribution algorithms with independent genes: PBIL, UMDA and CEM."""

import dataclasses
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from evojax_core.algorithms.base import Hypermutating, Population
from evojax_core.algorithms.base.algorithm import Algorithm, SpaceT, StateT
from evojax_core.algorithms.base.initial_population import initial_mean
from evojax_core.algorithms.base.refusals import require, wrong_space
from evojax_core.kernels import bits, random
from evojax_core.kernels.records import record
from evojax_core.kernels.sorting import best_first
from evojax_core.kernels.trees import take
from evojax_core.operators.mutation.numeric import absolute_scale
from evojax_core.settings import Number, choice, count, number, positive
from evojax_core.spaces import BitString, Categorical, Continuous, Genomes, Space

_Discrete = BitString | Categorical


class _EDA(Algorithm[SpaceT, StateT]):
    _: dataclasses.KW_ONLY
    population_size: int = count(100, least=2)
    fraction: Number = number(0.25, 0, 1, above=True)

    def _mean_of_best(self, costs: Array, rows: Array) -> Array:
        """Returns the mean of the best `fraction` of `rows`, which is at least one row.

        Rows that tie with the last selected one share the remaining weight equally.
        """
        selected = jnp.maximum(jnp.round(jnp.float32(self.fraction) * len(costs)), 1)
        threshold = take(costs, take(best_first(costs), selected.astype(jnp.int32) - 1))
        better = (costs < threshold).astype(jnp.float32)
        tied = (costs == threshold).astype(jnp.float32)
        weights = (better + tied * (selected - better.sum()) / tied.sum()) / selected
        return jnp.matmul(weights.astype(rows.dtype), rows, precision="highest")


@record
class PBILState:
    """The state of `PBIL` and `UMDA`.

    Attributes:
        probabilities: (bits,), of a 1 in each; or (genes, options), of each option of each gene.
    """

    probabilities: Float[Array, "genes ..."]


class PBIL(_EDA[_Discrete, PBILState]):
    """Population-based incremental learning, on bits and on `Categorical`.

    Each gene has its own distribution p, and p ← p + learning_rate (f - p), where f holds the
    gene's frequencies among the best samples. With `initial`, p starts halfway between the uniform
    distribution and the best initial solution. The state is a `PBILState`.

    Args:
        population_size: The number of samples per generation.
        fraction: The best fraction of a generation, from which the frequencies are taken.
        learning_rate: How far the probabilities move towards the frequencies.
        margin: The least probability that a gene's other options keep between them, so that none
            is ever lost. By default 1 / n for n genes, and at most 1 / 4. The papers have 0.

    Example:
        evo.run(evo.PBIL(), evo.Problem(jnp.sum, evo.Bits(100), maximize=True), generations=100)

    References:
        Baluja, "Population-based incremental learning", 1994.
    """

    fraction: Number = number(0.05, 0, 1, above=True, kw_only=True)
    learning_rate: Number = number(0.2, 0, 1, above=True, kw_only=True)
    margin: Number = number(None, 0, 0.5, kw_only=True)

    def fitted(self, space: Space) -> Self:
        if not isinstance(space, _Discrete):
            raise wrong_space(self, space, "bits and categories")
        return self

    def init(self, space: _Discrete, seeds: Population, key: PRNGKeyArray) -> PBILState:
        options = _options(space)
        shape = (space.size,) if isinstance(space, BitString) else (space.size, options)
        probabilities = jnp.full(shape, 1 / options, jnp.float32)
        if len(seeds):
            best = _indicators(space, seeds.genomes[:1]).reshape(shape)
            probabilities = (probabilities + best) / 2
        return PBILState(probabilities)

    def ask(
        self, space: _Discrete, state: PBILState, key: PRNGKeyArray
    ) -> tuple[Genomes, PBILState]:
        if isinstance(space, BitString):
            draws = random.uniform(key, (self.population_size, space.size))
            return bits.pack(draws < state.probabilities), state
        return random.categorical(key, self.population_size, state.probabilities), state

    def tell(
        self, space: _Discrete, pending: PBILState, scored: Population, key: PRNGKeyArray
    ) -> PBILState:
        old = pending.probabilities
        frequencies = self._mean_of_best(scored.costs, _indicators(space, scored.genomes))
        new = old + jnp.float32(self.learning_rate) * (frequencies.reshape(old.shape) - old)
        margin = jnp.float32(min(1 / space.size, 0.25) if self.margin is None else self.margin)
        return PBILState(jnp.clip(new, margin / max(_options(space) - 1, 1), 1 - margin))


class UMDA(PBIL):
    """The univariate marginal distribution algorithm, on bits and on `Categorical`.

    Each gene's probabilities are its frequencies among the best samples. That is `PBIL` with a
    learning rate of 1, and a larger `fraction`. The state is a `PBILState`.

    Args:
        population_size: The number of samples per generation.
        fraction: The best fraction of a generation, from which the frequencies are taken.
        learning_rate: How far the probabilities move towards the frequencies.
        margin: As for `PBIL`.

    Example:
        evo.run(evo.UMDA(), evo.Problem(jnp.sum, evo.Bits(100), maximize=True), generations=100)

    References:
        Mühlenbein and Paaß, "From recombination of genes to the estimation of distributions I.
        Binary parameters", 1996.
    """

    fraction: Number = number(0.3, 0, 1, above=True, kw_only=True)
    learning_rate: Number = number(1.0, 0, 1, above=True, kw_only=True)


def _options(space: _Discrete) -> int:
    return 2 if isinstance(space, BitString) else space.option_count


def _indicators(space: _Discrete, genomes: Genomes) -> Float[Array, "population features"]:
    """Returns the bits, or the flattened one-hot encoding of the categories."""
    if isinstance(space, BitString):
        return bits.unpack(genomes, space.size).astype(jnp.float32)
    return jax.nn.one_hot(genomes, _options(space), dtype=jnp.float32).reshape(len(genomes), -1)


@record
class CEMState:
    """The state of `CEM`.

    Attributes:
        mean: (variables,), the mean of the search distribution.
        std: (variables,), its standard deviations.
    """

    mean: Float[Array, " variables"]
    std: Float[Array, " variables"]


class CEM(_EDA[Continuous, CEMState], Hypermutating[Continuous, CEMState]):
    """The cross-entropy method, with an independent normal distribution for each real variable.

    The mean and the variance each move by `learning_rate` towards those of the best samples. The
    state is a `CEMState`.

    Args:
        population_size: The number of samples per generation.
        fraction: The best fraction of a generation, to which the distribution is fitted.
        sigma: The initial standard deviation, or one per variable. By default each variable's
            spread, which is a quarter of its range if it is bounded.
        learning_rate: How far the mean and the variance move.
        centre: The point around which the variance of the best is measured. Around the "old" mean
            it does not shrink on a slope. The classical method uses their own, "new" mean.
        hypermutation: As for `DE`.

    Example:
        evo.run(evo.CEM(fraction=0.1), evo.problems.sphere(5), generations=100)

    References:
        Rubinstein, "The cross-entropy method for combinatorial and continuous optimization", 1999.
    """

    _: dataclasses.KW_ONLY
    sigma: Number = positive(None, vector=True)
    learning_rate: Number = number(0.7, 0, 1, above=True)
    centre: str = choice("old", "new")

    def fitted(self, space: Space) -> Self:
        require(self, space, Continuous)
        return self

    def init(self, space: Continuous, seeds: Population, key: PRNGKeyArray) -> CEMState:
        mean = initial_mean(space, seeds, key)
        return CEMState(mean, jnp.broadcast_to(absolute_scale(self.sigma, space, 1), space.size))

    def ask(
        self, space: Continuous, state: CEMState, key: PRNGKeyArray
    ) -> tuple[Genomes, CEMState]:
        noise = random.normal(key, (self.population_size, space.size), space.step_dtype)
        candidates = space.move(state.mean, state.std * noise)
        return self.hypermutated(space, state, candidates, key), state

    def tell(
        self, space: Continuous, pending: CEMState, scored: Population, key: PRNGKeyArray
    ) -> CEMState:
        finfo = np.finfo(space.step_dtype)
        rate = jnp.asarray(self.learning_rate, space.step_dtype)
        unit = jnp.maximum(pending.std, finfo.tiny)
        steps = (scored.genomes - pending.mean) / unit
        shift = self._mean_of_best(scored.costs, steps)
        centred = steps if self.centre == "old" else steps - shift
        variance = self._mean_of_best(scored.costs, centred * centred)
        # If all costs tie, selection says nothing, so the distribution stays as it is.
        rate *= (scored.costs.min() < scored.costs.max()).astype(rate.dtype)
        mean = space.move(pending.mean, rate * unit * shift)
        # The standard deviation stays large enough to change the mean's last digit, and finite.
        min_std = jnp.maximum(finfo.eps * jnp.abs(mean), finfo.eps**2 * space.spread)
        std = unit * jnp.sqrt(1 + rate * (variance - 1))
        max_std = jnp.maximum(np.sqrt(finfo.max), 2 * space.spread)
        return CEMState(mean, jnp.clip(std, min_std, max_std))

    def narrowed(self, state: CEMState, factor: Float[Array, ""]) -> CEMState:
        return CEMState(state.mean, state.std * factor.astype(state.mean.dtype))

    def mean(self, space: Space, state: CEMState) -> Genomes:
        return state.mean

    def step_size(self, space: Space, state: CEMState) -> Float[Array, ""]:
        return state.std.mean()
