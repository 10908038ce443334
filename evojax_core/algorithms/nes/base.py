"""The sampling and the update that OpenES, PGPE, SNES and ARS share."""

import dataclasses
from typing import Any, ClassVar, Self, TypeGuard

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from evojax_core.algorithms.base import Algorithm, require
from evojax_core.algorithms.base.initial_population import initial_mean
from evojax_core.algorithms.base.population import Population
from evojax_core.algorithms.nes.calibration import MIN_DRAWS, Calibration, Phase, reinitialisation
from evojax_core.algorithms.nes.perturbations import MIRRORED, DenseNoise, Perturbations
from evojax_core.kernels import random
from evojax_core.kernels.costs import float_type, is_valid
from evojax_core.kernels.records import record
from evojax_core.kernels.sorting import rank_utilities
from evojax_core.kernels.trees import select
from evojax_core.kernels.xla.cond import batched_cond
from evojax_core.operators.mutation.numeric import absolute_scale
from evojax_core.operators.optimizers import build_optimizer, check_rate, optimizer_field
from evojax_core.settings import Number, count, number, positive
from evojax_core.spaces import Continuous, Genomes, Space, Weights

# A population with more genes than this in all is `Implicit`, and never held in memory.
_MAX_DENSE_GENES = 1 << 21
# The largest standard deviation of a variable, as a fraction of its range.
_MAX_STD = 0.25


@record
class NESState:
    """The state of the natural evolution strategies `OpenES`, `PGPE` and `SNES`.

    Attributes:
        mean: (variables,), the centre of the search distribution.
        relative_sigma: (variables,), each standard deviation as a multiple of the setting `sigma`.
            For `OpenES`, which does not adapt them, ().
        optimizer_state: The state of the optax optimiser that moves the mean.
        calibration: On a `Weights` space with no `sigma`, how the default one is fitted to the
            starting model. Its `sigma_factor` is part of `relative_sigma`. Otherwise None.
    """

    mean: Float[Array, " variables"]
    relative_sigma: Float[Array, "..."]
    optimizer_state: PyTree
    calibration: Calibration | None = None


class NaturalES(Algorithm[Continuous, NESState]):
    """Moves a mean along a sampled gradient. Subclasses choose the utilities and the steps."""

    _: dataclasses.KW_ONLY
    population_size: Any = count(128, least=2, most=10**7)
    sigma: Number = positive(None, vector=True)
    learning_rate: Number = number(None, 0)
    optimizer: Any = optimizer_field()
    weight_decay: Number = number(0.0, 0)

    default_optimizer: ClassVar[str] = "adam"
    # The default sigma and the default learning rate.
    sigma_per_spread: ClassVar[float]
    rate_per_sigma: ClassVar[float]
    # The default learning rate for a trained model, per unit of the noise that it hardly notices.
    fine_tuning_rate: ClassVar[float] = 0.3
    adapts_sigma: ClassVar[bool] = True

    def utilities(self) -> Float[np.ndarray, " population"]:
        """Returns the utility of each rank, best first. They sum to 0."""
        return np.linspace(0.5, -0.5, self.population_size) / self.population_size

    def shaped(self, costs: Array, dtype: np.dtype) -> Float[Array, " population"]:
        """Returns each candidate's utility (fitness shaping)."""
        return rank_utilities(self.utilities().astype(dtype), costs)

    def sigma_factor(self, space: Space, moment: Array) -> Array:
        """Returns the factor on each step size, given Σ utility × (noise² - 1)."""
        return jnp.ones_like(moment)

    def default_rate(self, space: Space) -> float:
        """Returns the default learning rate, as a multiple of sigma.

        With many more variables than candidates the gradient estimate is mostly noise, and Adam's
        steps are no shorter for that, so the rate must fall. The square root of the ratio would
        keep the mean within a sigma of a sphere's optimum, but trains networks too slowly.
        """
        return self.rate_per_sigma * min(2 * self.population_size / space.size, 1) ** (1 / 3)

    def check(self) -> None:
        check_rate(self)
        if (self.population_size or 0) % len(self._signs):
            raise ValueError(
                f"{type(self).__name__} samples mirrored pairs, so its population_size must be "
                f"even, not {self.population_size}."
            )

    def fitted(self, space: Space) -> Self:
        require(self, space, Continuous)
        return self

    def init(self, space: Continuous, seeds: Population, key: PRNGKeyArray) -> NESState:
        mean = initial_mean(space, seeds, key)
        sigmas = jnp.ones(space.size if self.adapts_sigma else (), mean.dtype)
        has_model = isinstance(space, Weights) and (space.may_be_trained or len(seeds) > 0)
        calibration = None
        if has_model and self.sigma is None and self._draws >= MIN_DRAWS:
            calibration = Calibration.start(mean.dtype, float_type(seeds.costs))
        optimizer_state = self._optimizer(space)[0].init(self._arrays(space, mean))
        return NESState(mean, sigmas, optimizer_state, calibration)

    def ask(self, space: Continuous, state: NESState, key: PRNGKeyArray) -> tuple[Genomes, PyTree]:
        draws = self._draws
        scale = self._scale(space, state)
        mean = state.mean
        is_perturbed = None
        if state.calibration is not None and isinstance(space, Weights):
            is_perturbed = state.calibration.is_perturbed(draws)
            if not space.is_large:
                is_due = state.calibration.phase == Phase.REINITIALISE
                mean, scale = batched_cond(
                    is_due, lambda usual: reinitialisation(space, usual[0]), (mean, scale)
                )
        if self._rank or self.population_size * space.size > _MAX_DENSE_GENES:
            keys = random.split(key, draws)
            candidates = Perturbations(mean, scale, keys, self._rank, self._signs, is_perturbed)
            return candidates, (state, candidates)
        noise = DenseNoise(random.normal(key, (draws, space.size), space.step_dtype))
        return noise.around(mean, scale, self._signs, is_perturbed), (state, noise)

    def tell(
        self, space: Continuous, pending: PyTree, scored: Population, key: PRNGKeyArray
    ) -> NESState:
        state, noise = pending
        # One column per sign. A mirrored pair has opposite noise, and the same noise².
        columns = list(self.shaped(scored.costs, space.step_dtype).reshape(-1, len(self._signs)).T)
        signed = columns[0] - sum(columns[1:])
        total = columns[0] + sum(columns[1:])
        calibration = state.calibration
        sigmas = state.relative_sigma
        moves: Array | bool = True
        if state.calibration is not None and isinstance(space, Weights):
            old = state.calibration
            costs = scored.costs.reshape(self._draws, -1)
            calibration = batched_cond(~old.is_done, lambda old: old.update(space, costs), old)
            sigmas *= calibration.sigma_factor / old.sigma_factor
            moves = old.is_done | ((old.phase == Phase.PROBE) & calibration.is_done)
            is_used = moves & old.is_perturbed(self._draws)
            signed = jnp.where(is_used, signed, 0)
            total = jnp.where(is_used, total, 0)
        ascent, squares = noise.moments(space, signed, total if self.adapts_sigma else None)
        mean, optimizer_state = self._moved(space, state, ascent, moves)
        if not self.adapts_sigma:
            return NESState(mean, sigmas, optimizer_state, calibration)

        finfo = np.finfo(space.step_dtype)
        initial = self._initial_scale(space)
        sigmas *= self.sigma_factor(space, squares - total.sum())
        upper = jnp.maximum(_MAX_STD * space.width / initial, state.relative_sigma)
        # Steps below the mean's last digit would give equal costs, and sigma could not grow again.
        lower = jnp.maximum(finfo.eps * jnp.abs(mean) / initial, finfo.eps**2)
        sigmas = jnp.clip(jnp.minimum(sigmas, upper), lower, 1 / finfo.eps)
        return NESState(mean, sigmas, optimizer_state, calibration)

    def _moved(
        self, space: Continuous, state: NESState, ascent: Array, moves: Array | bool
    ) -> tuple[Array, PyTree]:
        """Returns the next mean and optimiser state, given Σ utility × noise, if it `moves`."""
        mean = self._arrays(space, state.mean)
        scale = self._scale(space, state)
        optimizer, is_relative = self._optimizer(space)
        decay = jnp.asarray(self.weight_decay, space.step_dtype)
        # The gradient with respect to mean / sigma, which does not depend on the variables' units.
        slope = jax.tree.map(
            lambda s, m, a: s * (decay * m) - a, scale, mean, self._arrays(space, ascent)
        )
        if is_relative:
            relative_mean = jax.tree.map(jnp.divide, mean, scale)
            step, optimizer_state = optimizer.update(slope, state.optimizer_state, relative_mean)
            rate = self._calibrated_rate(space, state.calibration)
            step = jax.tree.map(lambda step, scale: step * (rate * scale), step, scale)
        else:
            # Adam ignores a constant factor on the gradient, unless that brings it near epsilon. So
            # the initial sigma, which may be tiny or huge, is left out.
            if self.optimizer is None and self.default_optimizer == "adam":
                scale = jax.tree.map(lambda _: state.relative_sigma, scale)
            slope = jax.tree.map(self.gradient, slope, scale)
            step, optimizer_state = optimizer.update(slope, state.optimizer_state, mean)

        def moved(mean: Array, step: Array) -> Array:
            return space.move(mean, jnp.where(moves & jnp.isfinite(step), step, 0)).reshape(-1)

        mean = jnp.concatenate(jax.tree.leaves(jax.tree.map(moved, mean, step)))
        if not isinstance(moves, bool):
            optimizer_state = select(moves, optimizer_state, state.optimizer_state)
        return mean, optimizer_state

    def _calibrated_rate(self, space: Space, calibration: Calibration | None) -> Number:
        """Returns `default_rate`, except for a trained model. Its steps are never longer."""
        rate = self.default_rate(space)
        if calibration is None:
            return rate
        step = jnp.minimum(rate, self.fine_tuning_rate * calibration.unnoticed)
        return jnp.where(
            calibration.phase == Phase.FINE_TUNE, step / calibration.sigma_factor, rate
        )

    def gradient(self, slope: Array, scale: Array) -> Array:
        """Returns the natural gradient, given the gradient with respect to mean / sigma."""
        return slope * scale

    def inheriting(
        self, space: Continuous, state: NESState, asked: Genomes, learnt: Population
    ) -> NESState:
        valid = is_valid(learnt.costs)[:, None]
        if state.calibration is not None:
            valid &= state.calibration.is_done
        moves = jnp.where(valid, learnt.genomes - asked, 0).sum(axis=0)
        average = moves / jnp.maximum(valid.sum(dtype=moves.dtype), 1)
        return dataclasses.replace(state, mean=space.move(state.mean, average))

    def narrowed(self, state: NESState, factor: Float[Array, ""]) -> NESState:
        relative_sigma = state.relative_sigma * factor.astype(state.relative_sigma.dtype)
        return dataclasses.replace(state, relative_sigma=relative_sigma)

    def mean(self, space: Space, state: NESState) -> Genomes:
        return state.mean

    def step_size(self, space: Continuous, state: NESState) -> Float[Array, ""]:
        scale = self._scale(space, state)
        if isinstance(scale, list):
            shares = [array.size / space.size for array in self._arrays(space, state.mean)]
            return jnp.stack([share * s for share, s in zip(shares, scale, strict=True)]).sum()
        return scale.mean()

    @property
    def _rank(self) -> int | None:
        return None

    @property
    def _signs(self) -> tuple[int, ...]:
        return MIRRORED

    @property
    def _draws(self) -> int:
        return self.population_size // len(self._signs)

    def _initial_scale(self, space: Continuous) -> Array:
        scale = absolute_scale(self.sigma, space, self.sigma_per_spread)
        # A variable with equal bounds has a scale of 0, which must not be divided by.
        return jnp.where(scale > 0, scale, np.finfo(scale.dtype).tiny ** 0.5)

    def _scale(self, space: Continuous, state: NESState) -> PyTree:
        """Returns the standard deviations, in the structure that `_arrays` gives."""
        if not self._is_by_array(space):
            return self._initial_scale(space) * state.relative_sigma
        if self.sigma is not None:
            return [self._initial_scale(space) * state.relative_sigma] * len(space.slots)
        return [self.sigma_per_spread * s * state.relative_sigma for s in space.array_spreads]

    def _is_by_array(self, space: Space) -> TypeGuard[Weights]:
        """Whether each array has one sigma, which is not worth a vector the size of the model."""
        return _is_large_model(space) and not self.adapts_sigma and np.ndim(self.sigma) == 0

    def _arrays(self, space: Continuous, vector: Array) -> PyTree:
        """Returns what the optimiser works on: the vector, or a list of the model's arrays."""
        return space.split(vector) if self._is_by_array(space) else vector

    def _optimizer(self, space: Continuous) -> tuple[Any, bool]:
        """Returns the optimiser, and whether its steps still need the default rate."""
        rate = self.learning_rate
        rate = None if rate is None else jnp.asarray(rate, space.step_dtype)
        optimizer = self.optimizer
        if optimizer is None and self.default_optimizer == "adam" and _is_large_model(space):
            optimizer = _normalised_sgd
        return build_optimizer(optimizer, rate, self.default_optimizer)


def _is_large_model(space: Space) -> bool:
    return isinstance(space, Weights) and space.is_large


def _normalised_sgd(rate: Number) -> Any:
    """Steps whose root mean square is `rate`, without Adam's two copies of the model."""
    # Imported here to keep `import evojax_core` quick.
    import optax

    def normalised(gradient: Array, _: object) -> Array:
        size = jnp.sqrt(jnp.mean(gradient * gradient))
        return gradient * jnp.where(size > 0, -rate / size, 0)

    return optax.stateless_with_tree_map(normalised)
