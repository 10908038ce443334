"""Starting any algorithm again when it has got stuck, for as long as budget is left."""

import dataclasses
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from evojax_core.algorithms.population import Form, Implicit, Population
from evojax_core.algorithms.wrapping import Nested
from evojax_core.kernels import random
from evojax_core.kernels.branches import rarely
from evojax_core.kernels.control import length, take
from evojax_core.kernels.costs import excess, worst
from evojax_core.kernels.records import record
from evojax_core.settings import Number, choice, count, positive
from evojax_core.spaces import Genomes, Space

_MOST_DOUBLINGS = 9
_USUAL_PATIENCE = 100
# An attempt is outclassed once it trails an earlier one by this many times its own spread of costs.
_OUTCLASSED = 1e5


@record
class _Attempt:
    # The best cost of this attempt, and of any.
    best: Array
    record: Array
    # Generations since `best` improved, and candidates since the attempt began.
    idle: Array
    spent: Array
    over: Array


@record
class _Regimes:
    """The doublings of the population that the next attempt has, and BIPOP's accounts."""

    stage: Array
    largest: Array
    narrowing: Array
    # The candidates that small attempts may still use, and the most that this one may.
    credit: Array
    allowance: Array


@record
class Restarting:
    inner: Any
    attempt: _Attempt
    regimes: _Regimes
    # With growth, the first rows of the population, so that results keep one shape.
    shown: Population | None
    batch: int = eqx.field(static=True)
    form: Form = eqx.field(static=True)


class Restarts(Nested):
    """Run `algorithm` until it converges or stalls, then again from a new random start.

    An attempt also ends once it is only polishing a result far worse than an earlier one's.

    Args:
        patience: The generations without improvement that end an attempt. By default the
            algorithm's own rules decide, or 100 if it has none.
        growth: None keeps the population size. "ipop" doubles it each time, up to nine times.
            "bipop" also gives equal budget to attempts with smaller populations, at the nearest
            doubling, and narrower first steps. Sizes change in `run` and `sweep`; `step` keeps one.

    Example:
        >>> evo.Restarts(evo.DE(), patience=50, growth="ipop")
    """

    _: dataclasses.KW_ONLY
    patience: Number = positive(None)
    growth: str | None = choice(None, "ipop", "bipop")
    stage: int = count(0, least=0, repr=False)

    def fitted(self, space: Space) -> Self:
        inner = self.algorithm.fitted(space)
        if isinstance(inner, Restarts):
            inner = inner.algorithm
        if self.growth:
            inner.scaled(2)
        return self.replace(algorithm=inner)

    def at_stage(self, stage: int) -> Self:
        return (
            self.replace(algorithm=self.algorithm.scaled(2**stage), stage=stage) if stage else self
        )

    def init(self, space: Space, seeds: Population, key: Array) -> Restarting:
        inner = jax.tree.map(jnp.asarray, self.algorithm.init(space, seeds, key))
        asked = jax.eval_shape(lambda: self.algorithm.ask(space, inner, key))[0]
        batch = len(asked) if isinstance(asked, Implicit) else length(asked)
        zero, nothing = jnp.float32(0), jnp.asarray(worst(seeds.costs.dtype))
        regimes = _Regimes(jnp.int32(0), jnp.int32(0), zero + 1, zero, zero)
        shown = None
        if self.growth:
            blank = seeds.blank(space, batch)
            shown = self._shown(inner, blank.marks if isinstance(asked, Implicit) else blank)
        attempt = _Attempt(nothing, nothing, zero, zero, jnp.array(False))
        return Restarting(
            inner, attempt, regimes, shown, batch, Form.of(take(seeds.unscored(None, 1), 0))
        )

    def ask(self, space: Space, state: Restarting, key: Array) -> tuple[Genomes, Restarting]:
        ask_key, init_key = random.split(key)

        def afresh(old: Any) -> Any:
            seeds = state.form.unscored(0).blank(space, 0)
            new = self.algorithm.narrowed(
                self.algorithm.init(space, seeds, init_key), state.regimes.narrowing
            )
            return jax.tree.map(lambda leaf, like: jnp.asarray(leaf, like.dtype), new, old)

        inner = rarely(state.attempt.over, afresh, state.inner)
        genomes, pending = self.algorithm.ask(space, inner, ask_key)
        return genomes, dataclasses.replace(state, inner=pending, shown=None)

    def tell(self, space: Space, pending: Restarting, scored: Population, key: Array) -> Restarting:
        tell_key, regime_key = random.split(key)
        inner = self.algorithm.tell(space, pending.inner, scored, tell_key)
        before, regimes, lowest = pending.attempt, pending.regimes, scored.costs.min()
        improved = before.over | (lowest < before.best)
        idle = jnp.where(improved, 0, before.idle + 1)
        spent = jnp.where(before.over, 0, before.spent) + len(scored)

        over = self.algorithm.converged(space, inner)
        if over is None or self.patience is not None:
            stalled = idle >= jnp.float32(
                _USUAL_PATIENCE if self.patience is None else self.patience
            )
            over = stalled if over is None else over | stalled
        over |= (regimes.narrowing < 1) & (spent >= regimes.allowance)
        best, spread = jnp.where(improved, lowest, before.best), excess(scored.costs.max(), lowest)
        over |= (spread > 0) & (excess(best, before.record) / _OUTCLASSED > spread)
        attempt = _Attempt(best, jnp.minimum(best, before.record), idle, spent, over)
        if not self.growth:
            return dataclasses.replace(pending, inner=inner, attempt=attempt)
        regimes = rarely(over, lambda old: self._next_regime(old, spent, regime_key), regimes)
        return Restarting(
            inner, attempt, regimes, self._shown(inner, scored), pending.batch, pending.form
        )

    def wanted(self, state: Restarting) -> Array:
        wanted = self.algorithm.wanted(state.inner)
        return jnp.where(state.attempt.over, state.batch, state.batch if wanted is None else wanted)

    def wanted_stage(self, state: Restarting) -> Array | None:
        return state.regimes.stage if self.growth else None

    @property
    def takes_several_objectives(self) -> bool:
        """An attempt would lose the front of the one before."""
        return False

    def converged(self, space: Space, state: Restarting) -> None:
        return None

    def population(self, state: Restarting) -> Population | None:
        return state.shown if self.growth else self.algorithm.population(state.inner)

    def _shown(self, inner: Any, scored: Population) -> Population:
        population = self.algorithm.population(inner)
        population = scored if population is None else population
        return take(population, slice(len(population) >> self.stage))

    def _next_regime(self, old: _Regimes, spent: Array, key: Array) -> _Regimes:
        largest = jnp.minimum(old.largest + 1, _MOST_DOUBLINGS)
        if self.growth == "ipop":
            return dataclasses.replace(old, stage=largest, largest=largest)
        # Hansen (2009): the first attempt belongs to neither regime.
        was_small = old.narrowing < 1
        credit = old.credit + jnp.where(was_small, -spent, jnp.where(old.largest > 0, spent, 0))
        small, (size_draw, step_draw) = credit > 0, 1 - random.uniform(key, (2,))
        stage = jnp.round(size_draw**2 * (old.largest - 1).astype(jnp.float32)).astype(jnp.int32)
        return _Regimes(
            stage=jnp.where(small, stage, largest),
            largest=jnp.where(small, old.largest, largest),
            narrowing=jnp.where(small, jnp.minimum(10 ** (-2 * step_draw), 0.999), 1),
            credit=credit,
            allowance=jnp.where(was_small, old.allowance, spent / 2),
        )
