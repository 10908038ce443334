"""CMA-ES's sampling and update. Equation numbers are those of Hansen's tutorial (2016)."""

import dataclasses
import functools
import math
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from evojax_core.algorithms.base import Algorithm, Population
from evojax_core.algorithms.base.refusals import wrong_space
from evojax_core.algorithms.cma_es.bounds import fold
from evojax_core.algorithms.cma_es.constants import constants
from evojax_core.algorithms.cma_es.gaussian import (
    GROWTH_ON_TIES,
    GaussianState,
    GaussianStrategy,
    cumulated,
    restarts_field,
)
from evojax_core.algorithms.cma_es.learning_rates import (
    COVARIANCE_SMOOTHING,
    MEAN_SMOOTHING,
    LearningRate,
)
from evojax_core.algorithms.cma_es.mixed_integer import MixedInteger
from evojax_core.algorithms.cma_es.relaxation import can_relax
from evojax_core.kernels import random
from evojax_core.kernels.linalg import cholesky, column_sums, outer_sum
from evojax_core.kernels.records import record
from evojax_core.kernels.sorting import ranks
from evojax_core.kernels.trees import select, take
from evojax_core.kernels.xla.cond import batched_cond
from evojax_core.kernels.xla.primitives import materialize
from evojax_core.settings import Number, flag, number
from evojax_core.spaces import Continuous, Genomes, Mixed, Real, Space

_MAX_VARIABLES = 10_000


@record
class CMAESState(GaussianState):
    """The state of `CMAES` and `SepCMAES`. With restarts, it is the `inner` of a `RestartsState`.

    Candidates are mean + sigma · scale · z U, folded into the bounds, where `scale` is the setting
    `sigma` and z is standard normal. The covariance is Uᵀ M U, and is never formed. Updates go to
    M, which stays near the identity and is moved into U every few generations. That is the same
    arithmetic as on the covariance itself, but needs only half the digits: float32 copes with a
    condition of 1e8.

    Attributes:
        mean: (n,), before it is folded into the bounds.
        sigma: (), the step size, as a multiple of the initial one.
        cholesky_factor: (n, n), the upper triangular U. For `SepCMAES` its diagonal, (n,).
        column_norms: (n,), of U, which are the relative standard deviations of the variables.
        covariance_update: M, in the shape of U.
        covariance_path: (n,), the evolution path p_c, in the coordinates of z.
        sigma_path: (n,), the evolution path p_σ, likewise.
        generation: (), since the start or the last restart.
        stagnation: A summary of the costs so far, for the termination criteria.
        at_precision_limit: (), whether the step size has reached the limits of the dtype.
        mean_rate: With `lr_adapt`, the mean's `LearningRate`, whose `rate` is η_m. Else None.
        covariance_rate: Likewise for the covariance, η_Σ.
    """

    cholesky_factor: Float[Array, "n ..."]
    column_norms: Float[Array, " n"]
    covariance_update: Float[Array, "n ..."]
    covariance_path: Float[Array, " n"]
    sigma_path: Float[Array, " n"]
    generation: Int[Array, ""]
    mean_rate: LearningRate | None = None
    covariance_rate: LearningRate | None = None

    @property
    def covariance(self) -> Float[Array, "n ..."]:
        """C = Uᵀ M U, of shape (n, n), or for `SepCMAES` its diagonal, (n,).

        Candidates have the covariance C, with each variable scaled by sigma · scale.
        """
        factor = self.cholesky_factor
        if factor.ndim == self.mean.ndim:
            return factor * self.covariance_update * factor
        product = jnp.matmul(self.covariance_update, factor, precision="highest")
        return jnp.matmul(factor.mT, product, precision="highest")


class CMAES(GaussianStrategy[CMAESState]):
    """The covariance matrix adaptation evolution strategy, for up to 10,000 variables.

    Candidates are drawn from N(m, σ² C). The mean m moves to a weighted mean of the better half, σ
    follows cumulative step-size adaptation, and C gets the rank-one and rank-μ updates. Bounds are
    kept by a smooth mirroring map. The search starts at the best of `initial`, or else at the
    space's `start`, or else at a random point. The state is a `CMAESState`, which with restarts is
    the `inner` of a `RestartsState`.

    It also takes `Integer`, `Bits`, `Categorical` and any `Mixed` of them with reals. Integers and
    bits are rounded, categories have a distribution of their own, and a margin keeps each of them
    mutating. The `CMAESState` is then the `inner` of a `MixedIntegerState`.

    Args:
        population_size: λ. By default 4 + ⌊3 ln n⌋ for n variables.
        sigma: The initial step size, or one per variable that is not categorical. By default a
            fifth of each range.
        active: Whether the worse half of a generation shrinks the covariance (active CMA-ES).
        lr_adapt: Whether the learning rates of m and σ² C fall as their updates get noisy
            (LRA-CMA-ES). That suits noisy and rugged functions, and is slower on smooth ones.
        margin: The least probability that a discrete variable differs from the mean's. By default
            1 - 0.73^(1/d) for d discrete variables.
        restarts: What follows convergence. "ipop" and "bipop" start again with a growing
            population (see `Restarts`), "same" with the same one, and None stops the run.
            "auto" is "ipop", or "same" if you gave a `population_size`.

    Example:
        evo.run(evo.CMAES(), evo.problems.bbob(10, 20), evaluations=50_000, tolerance=1e-8)

    References:
        Hansen, "The CMA evolution strategy: a tutorial", 2016.
        Hamano et al., "CatCMA with margin: stochastic optimization for continuous, integer, and
        categorical variables", 2025.
        Nomura, Akimoto and Ono, "CMA-ES with learning rate adaptation: can CMA-ES with default
        population size solve multimodal and noisy problems?", 2023.
    """

    active: bool = flag(True, kw_only=True)
    lr_adapt: bool = flag(False, kw_only=True)
    margin: Number = number(None, 0, 0.4, above=True, kw_only=True)
    restarts: str | None = restarts_field()

    diagonal: ClassVar[bool] = False

    def fitted(self, space: Space) -> Algorithm:
        if not self.diagonal and space.size > _MAX_VARIABLES:
            raise ValueError(
                f"CMAES keeps a matrix of {space.size:,} × {space.size:,} entries, and takes at "
                f"most {_MAX_VARIABLES:,} variables. Use evo.SepCMAES."
            )
        if not can_relax(space):
            raise wrong_space(self, space, "Real, Integer, Bits, Categorical and a Mixed of them")
        parts = space.parts.values() if isinstance(space, Mixed) else [space]
        if isinstance(space, Continuous) or all(isinstance(part, Real) for part in parts):
            return super().fitted(space)
        size = self.population_size or self.default_size(space.size)
        single = self.replace(population_size=size, restarts=None)
        return self.restarting(MixedInteger(single).fitted(space))

    def init(self, space: Continuous, seeds: Population, key: PRNGKeyArray) -> CMAESState:
        start = self.start(space, seeds, key)
        mean = start.mean
        return CMAESState(
            **vars(start),
            cholesky_factor=self._identity(space),
            column_norms=jnp.ones_like(mean),
            covariance_update=self._identity(space),
            covariance_path=jnp.zeros_like(mean),
            sigma_path=jnp.zeros_like(mean),
            generation=jnp.int32(0),
            mean_rate=LearningRate.start(mean) if self.lr_adapt else None,
            covariance_rate=LearningRate.start(self._identity(space)) if self.lr_adapt else None,
        )

    def ask(
        self, space: Continuous, state: CMAESState, key: PRNGKeyArray
    ) -> tuple[Genomes, PyTree]:
        normals = random.normal(key, (self.population_size, space.size), space.step_dtype)  # (38)
        steps = self._transform(state.cholesky_factor, normals)  # (39)
        return fold(space, self.point(space, state, steps)), (state, normals, steps)  # (40)

    def tell(
        self, space: Continuous, pending: PyTree, scored: Population, key: PRNGKeyArray
    ) -> CMAESState:
        old, normals, steps = pending
        n = space.size
        dtype = space.step_dtype
        c = constants(n, self.population_size, diagonal=self.diagonal, active=self.active)
        lowest = scored.costs.min()
        # If all costs tie, the ranks say nothing: the weights become 0, and sigma grows.
        has_signal = (lowest < scored.costs.max()).astype(dtype)
        weights = has_signal * take(c.weights.astype(dtype), ranks(scored.costs))
        mean_weights = jnp.maximum(weights, 0)[:, None]
        step = column_sums(mean_weights * steps)  # (41)
        normal = column_sums(mean_weights * normals)
        mean = self.point(space, old, step)  # (42)

        age = old.generation + 1
        sigma_path = cumulated(old.sigma_path, normal, c.c_sigma, c.mu_eff)  # (43)
        length = jnp.sqrt((sigma_path * sigma_path).sum()) / c.chi
        growth = jnp.minimum(c.c_sigma / c.damping * (length - 1), 1)
        sigma = old.sigma * jnp.exp(jnp.where(has_signal > 0, growth, GROWTH_ON_TIES))  # (44)

        # h_σ stalls the covariance path while the step size's path is long. `warm_up` is the
        # variance that a path from 0 has reached.
        warm_up = -jnp.expm1(2 * math.log1p(-c.c_sigma) * age.astype(dtype))
        h_sigma = (length * length < warm_up * (1.4 + 2 / (n + 1)) ** 2).astype(dtype)
        path = cumulated(old.covariance_path, h_sigma * normal, c.c_path, c.mu_eff)  # (45)
        squares = jnp.maximum(column_sums((normals * normals).T), np.finfo(dtype).eps)
        weights = c.c_mu * jnp.where(weights < 0, weights * n / squares, weights)  # (46)
        decay = c.c_one * ((1 - h_sigma) * c.c_path * (2 - c.c_path) - 1)
        decay -= c.c_mu * float(c.weights.sum())
        weights = jnp.concatenate([weights, c.c_one * has_signal[None]])
        scatter = self._scatter(weights, jnp.concatenate([normals, path[None]]))
        update = (1 + has_signal * decay) * old.covariance_update + scatter  # (47)

        state = dataclasses.replace(
            old,
            mean=mean,
            sigma=sigma,
            covariance_update=update,
            covariance_path=path,
            sigma_path=sigma_path,
            generation=age,
        )
        if self.lr_adapt:
            state = select(has_signal > 0, self._slowed(space, old, state, normal, step), state)
        # The factorisation costs O(n³), so it is done only as often as M changes appreciably.
        interval = 0 if self.diagonal else int(0.5 / (n * (c.c_one + c.c_mu)))
        factorise = functools.partial(self._factorised, space)
        if interval < 2:
            state = factorise(state)
        else:
            state = batched_cond(age % interval == 0, factorise, state)
        state = dataclasses.replace(state, stagnation=old.stagnation.after(lowest))
        return self.within_limits(space, state, old.mean)

    def converged(self, space: Space, state: CMAESState) -> Bool[Array, ""]:
        if not self.lr_adapt:
            return super().converged(space, state)
        # At low learning rates, a long wait for a better cost is no sign of a stall.
        return state.at_precision_limit | state.stagnation.is_flat(space.size, self.population_size)

    def deviations(self, state: CMAESState) -> Float[Array, " n"]:
        return state.column_norms

    def conditional_deviations(self, state: CMAESState) -> Float[Array, " n"]:
        # U is triangular, so its diagonal is each variable's deviation given those before it.
        factor = state.cholesky_factor
        return jnp.abs(factor if self.diagonal else jnp.diagonal(factor))

    def rescaled(self, state: CMAESState, squeeze: Array, signs: Array) -> CMAESState:
        factor = state.cholesky_factor * materialize(squeeze * signs)
        norms = state.column_norms * squeeze
        return dataclasses.replace(state, cholesky_factor=factor, column_norms=norms)

    def _slowed(
        self, space: Continuous, old: CMAESState, new: CMAESState, normal: Array, step: Array
    ) -> CMAESState:
        """Returns `new` with the mean and σ² C moved from `old` only at the adapted rates.

        `step` is the mean's whole step, and `normal` the same in the coordinates of z.
        """
        assert old.mean_rate is not None
        assert old.covariance_rate is not None
        change = (new.sigma / old.sigma) ** 2 * new.covariance_update - old.covariance_update
        mean_rate = old.mean_rate.after(normal, MEAN_SMOOTHING)
        covariance_rate = old.covariance_rate.after(change * math.sqrt(0.5), COVARIANCE_SMOOTHING)
        update = old.covariance_update + covariance_rate.rate * change
        # M is near the identity, so its mean diagonal stands in for det(M)^(1/n).
        variance = (update * self._identity(space)).sum() / space.size
        return dataclasses.replace(
            new,
            mean=self.point(space, old, mean_rate.rate * step),
            # The best step size is inversely proportional to the mean's learning rate.
            sigma=old.sigma * jnp.sqrt(variance) * (old.mean_rate.rate / mean_rate.rate),
            covariance_update=update / variance,
            mean_rate=mean_rate,
            covariance_rate=covariance_rate,
        )

    def _factorised(self, space: Continuous, state: CMAESState) -> CMAESState:
        """Returns the same distribution, with M moved into U and U's largest norm into `sigma`."""
        root, path = self._root(state.covariance_update, state.covariance_path)
        factor = self._transform(state.cholesky_factor, root)
        norms = self._column_norms(factor)
        size = norms.max()
        is_valid = jnp.isfinite(norms.sum() + path.sum()) & (size > 0)
        new = state.sigma * size, factor * (1 / size), norms / size, path
        old = state.sigma, state.cholesky_factor, state.column_norms, state.covariance_path
        sigma, factor, norms, path = select(is_valid, new, old)
        return dataclasses.replace(
            state,
            sigma=sigma,
            cholesky_factor=factor,
            column_norms=norms,
            covariance_update=self._identity(space),
            covariance_path=path,
            at_precision_limit=state.at_precision_limit | ~is_valid,
        )

    # The linear algebra on U and M, which `SepCMAES` replaces by that of their diagonals.

    def _identity(self, space: Continuous) -> Array:
        return jnp.eye(space.size, dtype=space.step_dtype)

    def _transform(self, factor: Array, normals: Array) -> Array:
        """Returns z U for each row z of `normals`."""
        return outer_sum(normals.T, factor)

    def _scatter(self, weights: Array, rows: Array) -> Array:
        """Returns Σ w y yᵀ over the rows y."""
        return outer_sum(weights[:, None] * rows, rows)

    def _column_norms(self, factor: Array) -> Array:
        return jnp.sqrt(column_sums(factor * factor))

    def _root(self, update: Array, path: Array) -> tuple[Array, Array]:
        """Returns an R with RᵀR = `update`, and `path` R⁻¹."""
        # Any square root will do, and Cholesky's costs a tenth of an eigendecomposition.
        return cholesky(update, path)


class SepCMAES(CMAES):
    """CMA-ES with a diagonal covariance, in time and memory linear in the number of variables.

    It learns each variable's scale but no correlations, at (n + 2) / 3 times the learning rates of
    `CMAES`. The state is a `CMAESState`, which with restarts is the `inner` of a `RestartsState`.

    Args:
        population_size: λ. By default 4 + ⌊3 ln n⌋ for n variables.
        sigma: The initial step size, or one per variable. By default a fifth of each range.
        active: Whether the worse half of a generation shrinks the variances.
        lr_adapt: As for `CMAES`.
        margin: As for `CMAES`, whose spaces it takes.
        restarts: As for `CMAES`.

    Example:
        evo.run(evo.SepCMAES(), evo.problems.sphere(1000), generations=100)

    References:
        Ros and Hansen, "A simple modification in CMA-ES achieving linear time and space
        complexity", 2008.
    """

    diagonal = True

    def _identity(self, space: Continuous) -> Array:
        return jnp.ones(space.size, space.step_dtype)

    def _transform(self, factor: Array, normals: Array) -> Array:
        return normals * factor

    def _scatter(self, weights: Array, rows: Array) -> Array:
        return column_sums(weights[:, None] * rows * rows)

    def _column_norms(self, factor: Array) -> Array:
        return jnp.abs(factor)

    def _root(self, update: Array, path: Array) -> tuple[Array, Array]:
        return jnp.sqrt(update), path / jnp.sqrt(update)
