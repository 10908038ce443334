"""OpenES, PGPE and SNES. They differ in their utilities, and in how their step sizes adapt."""

import dataclasses
import math
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray, PyTree

from evojax_core.algorithms.base import Hypermutating
from evojax_core.algorithms.base.population import Implicit, Population
from evojax_core.algorithms.cma_es.constants import default_population_size
from evojax_core.algorithms.nes.base import NaturalES, NESState
from evojax_core.algorithms.nes.perturbations import MIRRORED
from evojax_core.kernels.costs import excess, is_feasible, worst
from evojax_core.kernels.sorting import argbest
from evojax_core.kernels.trees import take
from evojax_core.settings import Number, count, flag, number
from evojax_core.spaces import Continuous, Genomes, Space, Weights

# No normal draw lies this many standard deviations out, so such a candidate was hypermutated.
_OUTLIER_STDS = 10


class OpenES(NaturalES):
    """OpenAI's evolution strategy, for very many real variables such as a network's weights.

    Candidates are mean ± σ ε, with standard normal ε. The optimiser moves the mean along the
    gradient estimate Σ u ε / (λ σ), where the utilities u are the λ candidates' ranks, scaled from
    1/2 for the best to -1/2 for the worst. The search starts at the best of `initial`, or at the
    model given to `Weights`. A large population is evaluated in microbatches and never held in
    memory, and a result then has only its values. The state is an `NESState`.

    Args:
        population_size: λ, an even number, since candidates come in mirrored pairs.
        sigma: σ, or one per variable. By default half of each variable's spread. On a `Weights`
            space, the first generations scale that and the default rate down for a trained model.
        learning_rate: A number or a schedule. By default half of each variable's sigma, falling
            with the cube root of the number of variables once that exceeds 2 λ.
        optimizer: A function of the learning rate, or a ready optimiser. By default `optax.adam`,
            or to save memory on a model of 2²⁴ weights or more, SGD with normalised steps.
        weight_decay: Adds weight_decay / 2 × ‖mean‖² to the expected rank that is minimised, and
            so weight_decay × mean to its gradient.
        rank: Gives each matrix of a `Weights` space noise of this rank, so that the population
            shares the products with the mean's matrices. The model needs no change.

    Example:
        es = evo.OpenES(population_size=256, sigma=0.1, learning_rate=0.05)
        evo.run(es, evo.problems.sphere(100), generations=200)

    References:
        Salimans, Ho, Chen, Sidor and Sutskever, "Evolution strategies as a scalable alternative to
        reinforcement learning", 2017.
    """

    rank: int | None = count(None, most=10**4, kw_only=True)

    sigma_per_spread = 0.5
    rate_per_sigma = 0.5
    adapts_sigma = False

    def check(self) -> None:
        super().check()
        if self.rank and np.ndim(self.sigma) > 0:
            raise ValueError("With a rank, OpenES's sigma is one number, not one per variable.")

    def fitted(self, space: Space) -> Self:
        if self.rank and not isinstance(space, Weights):
            raise TypeError(f"A rank needs the matrices of an evo.Weights space, not {space}.")
        return super().fitted(space)

    def gradient(self, slope: Array, scale: Array) -> Array:
        """Returns the plain gradient, given that with respect to mean / sigma."""
        return slope / scale

    @property
    def _rank(self) -> int | None:
        return self.rank


class _SigmaAdapting(NaturalES, Hypermutating[Continuous, NESState]):
    """A strategy whose step sizes shrink, so that it needs hypermutation on a timed problem."""

    def ask(self, space: Continuous, state: NESState, key: PRNGKeyArray) -> tuple[Genomes, PyTree]:
        candidates, pending = super().ask(space, state, key)
        candidates = self.hypermutated(space, state, candidates, key)
        return candidates, (pending, candidates if isinstance(candidates, Implicit) else None)

    def tell(
        self, space: Continuous, pending: PyTree, scored: Population, key: PRNGKeyArray
    ) -> NESState:
        (old, noise), implicit = pending
        state = super().tell(space, (old, noise), scored, key)
        if self.hypermutation is None:
            return state
        # A hypermutated candidate that wins from far outside shows that sigma is too small.
        row = argbest(scored.costs)
        best = take(scored.genomes, row) if implicit is None else implicit.genome(space, row)
        distances = jnp.abs(best - old.mean)
        is_far = (distances > _OUTLIER_STDS * self._scale(space, old)).any()
        is_far &= (scored.costs.min() < scored.costs.max()) & (self.hypermutation > 0)
        needed = jnp.minimum((distances / self._initial_scale(space)).max(), 1)
        sigmas = jnp.maximum(state.relative_sigma, jnp.where(is_far, needed, 0))
        return dataclasses.replace(state, relative_sigma=sigmas)


class PGPE(_SigmaAdapting):
    """Policy gradients with parameter-based exploration, for very many real variables.

    It samples like `OpenES`, but each variable has its own σ, which adapts too. The optimiser moves
    the mean along σ Σ u ε / λ, and σ ← σ (1 + sigma_rate Σ u (ε² - 1) / λ), changing by at most a
    fifth per generation. The state is an `NESState`.

    Args:
        population_size: λ, an even number, since candidates come in mirrored pairs.
        sigma: The initial σ, or one per variable. By default each variable's spread, scaled down
            for a trained model as in `OpenES`.
        learning_rate: A number or a schedule. By default 0.4 of each variable's σ, falling with the
            number of variables as for `OpenES`.
        optimizer: A function of the learning rate, by default `optax.adam`, or a ready optimiser.
        weight_decay: As for `OpenES`.
        sigma_rate: The learning rate of σ. Under noise, a higher one lets σ drift until a trained
            policy degrades.
        fitness_shaping: Whether the utilities u are ranks. If not, as in the paper, both rates
            depend on the scale of the objective, and a failure counts as the worst value.
        hypermutation: As for `DE`. A mutant that wins from far outside the distribution widens σ.

    Example:
        evo.run(evo.PGPE(), evo.problems.sphere(100), generations=200)

    References:
        Sehnke, Osendorfer, Rückstieß, Graves, Peters and Schmidhuber, "Parameter-exploring policy
        gradients", 2010.
    """

    sigma_rate: Number = number(0.1, 0, kw_only=True)
    fitness_shaping: bool = flag(True, kw_only=True)

    sigma_per_spread = 1.0
    rate_per_sigma = 0.4

    def shaped(self, costs: Array, dtype: np.dtype) -> Array:
        if self.fitness_shaping:
            return super().shaped(costs, dtype)
        usable = jnp.isfinite(costs) & is_feasible(costs)
        losses = excess(costs, costs.min(where=usable, initial=worst(costs.dtype)))
        losses = jnp.minimum(losses, losses.max(where=usable, initial=0)) / len(costs)
        return (losses.mean() - losses).astype(dtype)

    def sigma_factor(self, space: Space, moment: Array) -> Array:
        return 1 + jnp.clip(jnp.asarray(self.sigma_rate, moment.dtype) * moment, -0.2, 0.2)


class SNES(_SigmaAdapting):
    """The separable natural evolution strategy, for very many real variables.

    Candidates are mean + σ ε, with one σ per variable. With utilities u that fall with the
    logarithm of the rank and sum to 0, mean ← mean + σ Σ u ε and
    σ ← σ exp(sigma_rate / 2 × Σ u (ε² - 1)). The state is an `NESState`.

    Args:
        population_size: By default 128, or without mirroring the paper's 4 + ⌊3 ln n⌋.
        sigma: The initial σ, or one per variable. By default as for `OpenES`.
        learning_rate: A number or a schedule for the mean's step. By default 1.
        optimizer: A function of the learning rate, or a ready optimiser. By default `optax.sgd`,
            which gives the paper's plain step.
        weight_decay: As for `OpenES`.
        mirrored: Whether candidates come in mirrored pairs. The paper's do not.
        sigma_rate: The learning rate of σ. By default (3 + ln n) / (5 √n) for n variables.
        hypermutation: As for `PGPE`.

    Example:
        evo.run(evo.SNES(mirrored=False), evo.problems.sphere(100), generations=200)

    References:
        Schaul, Glasmachers and Schmidhuber, "High dimensions and heavy tails for natural evolution
        strategies", 2011.
    """

    _: dataclasses.KW_ONLY
    population_size: Any = count(None, least=2, most=10**7)
    mirrored: bool = flag(True)
    sigma_rate: Number = number(None, 0)

    default_optimizer = "sgd"
    sigma_per_spread = 0.5
    rate_per_sigma = 1.0
    fine_tuning_rate = 1.0

    def fitted(self, space: Space) -> Self:
        default = 128 if self.mirrored else default_population_size(space.size)
        return super().fitted(space).replace(population_size=self.population_size or default)

    @property
    def _signs(self) -> tuple[int, ...]:
        return MIRRORED if self.mirrored else (1,)

    def default_rate(self, space: Space) -> float:
        return self.rate_per_sigma

    def utilities(self) -> np.ndarray:
        size = self.population_size
        weights = np.maximum(math.log(size / 2 + 1) - np.log(np.arange(1, size + 1)), 0)
        return weights / weights.sum() - 1 / size

    def sigma_factor(self, space: Space, moment: Array) -> Array:
        default = (3 + math.log(space.size)) / (5 * math.sqrt(space.size))
        rate = jnp.asarray(default if self.sigma_rate is None else self.sigma_rate, moment.dtype)
        return jnp.exp(rate / 2 * moment)
