"""Restart strategies for any algorithm: at the same population size, IPOP and BIPOP."""

import dataclasses
import itertools
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree, Real

from evojax_core.algorithms.base import Algorithm
from evojax_core.algorithms.base.population import Implicit, OutputSpec, Population, batch_size
from evojax_core.algorithms.wrappers.islands import Islands
from evojax_core.algorithms.wrappers.wrapper import StatefulWrapper, Wrapper
from evojax_core.kernels import random
from evojax_core.kernels.costs import excess, worst
from evojax_core.kernels.records import record
from evojax_core.kernels.trees import take
from evojax_core.kernels.xla.cond import batched_cond
from evojax_core.settings import Number, choice, count, positive
from evojax_core.spaces import Genomes, Space

_MAX_DOUBLINGS = 9
_DEFAULT_PATIENCE = 100
# An attempt ends once it trails an earlier one by this many times the range of its latest costs: it
# is then only refining a worse local optimum.
_MAX_LAG = 1e5


@record
class Attempt:
    """The search since the last restart. Every field has shape ().

    Attributes:
        best_cost: The lowest cost of this attempt.
        overall_best_cost: The lowest cost of any attempt.
        generations_since_improvement: Since `best_cost` fell.
        evaluations: The number of candidates in this attempt.
        is_finished: Whether the next generation begins a new attempt.
    """

    best_cost: Real[Array, ""]
    overall_best_cost: Real[Array, ""]
    generations_since_improvement: Float[Array, ""]
    evaluations: Float[Array, ""]
    is_finished: Bool[Array, ""]


@record
class Regime:
    """The population size and step size of an attempt, and BIPOP's budgets. All have shape ().

    Attributes:
        doublings: How often the population size is doubled in this attempt. It is the stage.
        max_doublings: The most in any attempt so far.
        sigma_factor: The factor on the initial step size. It is below 1 in BIPOP's small regime.
        small_regime_budget: The evaluations of the large regime minus those of the small one.
        small_attempt_budget: The most evaluations of one attempt in the small regime.
    """

    doublings: Int[Array, ""]
    max_doublings: Int[Array, ""]
    sigma_factor: Float[Array, ""]
    small_regime_budget: Float[Array, ""]
    small_attempt_budget: Float[Array, ""]


@record
class RestartsState:
    """The state of `Restarts`.

    Attributes:
        inner: The wrapped algorithm's state.
        attempt: The search since the last restart.
        regime: The settings of that attempt, or of the next once it has finished.
        reported_population: With `growth`, as many members as the first population had, so that
            results keep one shape. Else None.
        batch: Static, the number of candidates that the wrapped algorithm asks for.
        output_spec: Static, the structure of an evaluation, which `init` needs at a restart.
    """

    inner: PyTree
    attempt: Attempt
    regime: Regime
    reported_population: Population | None
    batch: int = eqx.field(static=True)
    output_spec: OutputSpec = eqx.field(static=True)


class Restarts(StatefulWrapper[RestartsState]):
    """Runs an algorithm until it converges or stalls, and then again from a new random start.

    An attempt also ends once its best cost trails an earlier attempt's by 100,000 times the range
    of its latest costs. The state is a `RestartsState`.

    Args:
        algorithm: The algorithm to restart. It must have one objective, and no archive.
        patience: The generations without improvement that end an attempt. By default the
            algorithm's `converged` decides, or 100 if it has no such test.
        growth: None keeps the population size. "ipop" doubles it at each restart, up to nine times.
            "bipop" also gives an equal budget to attempts with a smaller initial step size and a
            smaller population, rounded to a doubling. Sizes change in `run` and `sweep`, while
            `evo.step` keeps the first.
        stage: Set by `at_stage`, to the number of doublings. Leave it at 0.

    Example:
        restarts = evo.Restarts(evo.DE(), patience=50, growth="ipop")
        evo.run(restarts, evo.problems.bbob(15, 5), evaluations=20_000)

    References:
        Auger and Hansen, "A restart CMA evolution strategy with increasing population size", 2005.
        Hansen, "Benchmarking a BI-population CMA-ES on the BBOB-2009 function testbed", 2009.
    """

    _: dataclasses.KW_ONLY
    patience: Number = positive(None)
    growth: str | None = choice(None, "ipop", "bipop")
    stage: int = count(0, least=0, repr=False)

    def check(self) -> None:
        super().check()
        if self.traits.descriptor_size:
            raise TypeError(
                f"A restart would empty the archive of {type(self.layers[-1]).__name__}. "
                "Run it without Restarts."
            )
        outside_islands = itertools.takewhile(lambda a: not isinstance(a, Islands), self.layers)
        if any(isinstance(layer, Restarts) for layer in outside_islands):
            raise TypeError("Two Restarts would decide on the same search. Use one of them.")

    def fitted(self, space: Space) -> Self:
        inner = _without_restarts(self.algorithm.fitted(space))
        if self.growth:
            # Raises now, and not at the first restart, if the population cannot grow.
            inner.scaled(2)
        return self.replace(algorithm=inner)

    def at_stage(self, stage: int) -> Self:
        if not (self.growth and stage):
            return super().at_stage(stage)
        return self.replace(algorithm=self.algorithm.scaled(2**stage), stage=stage)

    def init(self, space: Space, seeds: Population, key: PRNGKeyArray) -> RestartsState:
        self.require_one_objective(seeds, "a restart would lose the Pareto front")
        inner = jax.tree.map(jnp.asarray, self.algorithm.init(space, seeds, key))
        asked = jax.eval_shape(lambda: self.algorithm.ask(space, inner, key))[0]
        batch = batch_size(asked)
        zero = jnp.float32(0)
        no_cost = jnp.asarray(worst(seeds.costs.dtype))
        regime = Regime(jnp.int32(0), jnp.int32(0), zero + 1, zero, zero)
        reported = None
        if self.growth:
            if self.algorithm.wanted_stage(inner) is not None:
                name = type(self.layers[-1]).__name__
                raise TypeError(f"{name} changes its own size. Give Restarts growth=None.")
            blank = seeds.blank(space, batch)
            latest = blank.evaluation if isinstance(asked, Implicit) else blank
            reported = self._reported(inner, latest)
        attempt = Attempt(no_cost, no_cost, zero, zero, jnp.array(False))
        output_spec = OutputSpec.of(take(seeds.unscored(None, 1), 0))
        return RestartsState(inner, attempt, regime, reported, batch, output_spec)

    def ask(
        self, space: Space, state: RestartsState, key: PRNGKeyArray
    ) -> tuple[Genomes, RestartsState]:
        ask_key, init_key = random.split(key)

        def restarted(old: PyTree) -> PyTree:
            seeds = state.output_spec.unscored(0).blank(space, 0)
            new = self.algorithm.init(space, seeds, init_key)
            new = self.algorithm.narrowed(new, state.regime.sigma_factor)
            return jax.tree.map(lambda leaf, like: jnp.asarray(leaf, like.dtype), new, old)

        inner = batched_cond(state.attempt.is_finished, restarted, state.inner)
        genomes, pending = self.algorithm.ask(space, inner, ask_key)
        # Left in `pending`, the reported population would be evaluated again on a noisy problem.
        return genomes, dataclasses.replace(state, inner=pending, reported_population=None)

    def tell(
        self, space: Space, pending: RestartsState, scored: Population, key: PRNGKeyArray
    ) -> RestartsState:
        tell_key, regime_key = random.split(key)
        inner = self.algorithm.tell(space, pending.inner, scored, tell_key)
        old = pending.attempt
        regime = pending.regime
        lowest = scored.costs.min()
        improved = old.is_finished | (lowest < old.best_cost)
        stagnation = jnp.where(improved, 0, old.generations_since_improvement + 1)
        used = jnp.where(old.is_finished, 0, old.evaluations) + len(scored)

        done = self.algorithm.converged(space, inner)
        if done is None or self.patience is not None:
            patience = _DEFAULT_PATIENCE if self.patience is None else self.patience
            stalled = stagnation >= jnp.float32(patience)
            done = stalled if done is None else done | stalled
        done |= (regime.sigma_factor < 1) & (used >= regime.small_attempt_budget)
        best = jnp.where(improved, lowest, old.best_cost)
        spread = excess(scored.costs.max(), lowest)
        lag = excess(best, old.overall_best_cost)
        done |= (spread > 0) & (lag / _MAX_LAG > spread) & jnp.isfinite(old.overall_best_cost)
        attempt = Attempt(best, jnp.minimum(best, old.overall_best_cost), stagnation, used, done)
        state = dataclasses.replace(pending, inner=inner, attempt=attempt)
        if not self.growth:
            return state
        regime = batched_cond(done, lambda old: self._next_regime(old, used, regime_key), regime)
        reported = self._reported(inner, scored)
        return dataclasses.replace(state, regime=regime, reported_population=reported)

    def wanted(self, state: RestartsState) -> Int[Array, ""]:
        inner_wanted = self.algorithm.wanted(state.inner)
        wanted = state.batch if inner_wanted is None else inner_wanted
        # The inner state is that of the finished attempt, and a new one evaluates every candidate.
        return jnp.where(state.attempt.is_finished, state.batch, wanted)

    def wanted_stage(self, state: RestartsState) -> Int[Array, ""] | None:
        return state.regime.doublings if self.growth else super().wanted_stage(state)

    def converged(self, space: Space, state: RestartsState) -> None:
        return None

    def population(self, state: RestartsState) -> Population | None:
        return state.reported_population if self.growth else self.algorithm.population(state.inner)

    def _reported(self, inner: PyTree, scored: Population) -> Population:
        """Returns the leading members of the population, as many as there are at stage 0."""
        population = self.algorithm.population(inner)
        population = scored if population is None else population
        return take(population, slice(len(population) >> self.stage))

    def _next_regime(self, old: Regime, used: Array, key: PRNGKeyArray) -> Regime:
        largest = jnp.minimum(old.max_doublings + 1, _MAX_DOUBLINGS)
        if self.growth == "ipop":
            return dataclasses.replace(old, doublings=largest, max_doublings=largest)
        # BIPOP runs the regime that has used fewer evaluations. The first attempt is in neither.
        was_small = old.sigma_factor < 1
        change = jnp.where(was_small, -used, jnp.where(old.max_doublings > 0, used, 0))
        budget = old.small_regime_budget + change
        small = budget > 0
        size_draw, step_draw = 1 - random.uniform(key, (2,))
        stage = jnp.round(size_draw**2 * (old.max_doublings - 1).astype(jnp.float32))
        return Regime(
            doublings=jnp.where(small, stage.astype(jnp.int32), largest),
            max_doublings=jnp.where(small, old.max_doublings, largest),
            # Strictly below 1, since that is how the small regime is recognised.
            sigma_factor=jnp.where(small, jnp.minimum(10 ** (-2 * step_draw), 0.999), 1),
            small_regime_budget=budget,
            small_attempt_budget=jnp.where(was_small, old.small_attempt_budget, used / 2),
        )


def _without_restarts(algorithm: Algorithm) -> Algorithm:
    """Removes the `Restarts` that CMA-ES adds when it is fitted. Those within `Islands` stay."""
    if isinstance(algorithm, Restarts):
        return algorithm.algorithm
    if isinstance(algorithm, Wrapper) and not isinstance(algorithm, Islands):
        return algorithm.replace(algorithm=_without_restarts(algorithm.algorithm))
    return algorithm
