"""Success-history adaptive differential evolution: SHADE and L-SHADE."""

import dataclasses
import numbers
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from evojax_core.algorithms.base import Hypermutating, InitialPopulation, Population
from evojax_core.algorithms.base.algorithm import Traits
from evojax_core.algorithms.base.refusals import require
from evojax_core.algorithms.de import bounded_step
from evojax_core.kernels import random
from evojax_core.kernels.costs import excess, is_valid
from evojax_core.kernels.records import record
from evojax_core.kernels.sorting import best_first
from evojax_core.kernels.trees import select, take
from evojax_core.kernels.xla.primitives import materialize
from evojax_core.settings import Number, checked_field, choice, count, flag, number, positive
from evojax_core.settings.schedules import Linear
from evojax_core.spaces import Genomes, Numeric, Space

_SMALLEST_POPULATION = 4
# The scale of the Cauchy distribution of F, and of the normal distribution of CR.
_SCALE = 0.1
# The paper's ⊥. It lies so far below 0 that every CR drawn around it is clipped to 0.
_TERMINAL_CR = -1.0


@record
class SHADEState:
    """The state of `SHADE`.

    Attributes:
        population: `population_size` members, best first. Those that the reduction has dropped
            have the worst cost.
        archive: (archive_ratio × population_size, variables), parents that their trials beat.
        archive_size: (), how many rows of the archive are in use.
        memory_f: (memory_size,), means of the values of F that have succeeded.
        memory_cr: (memory_size,), the same for CR. The terminal value is stored as -1.
        memory_index: (), the entry of the memories to write next.
        initial_population: Whether the next generation is the first, and its number of samples.
    """

    population: Population
    archive: Genomes
    archive_size: Int[Array, ""]
    memory_f: Float[Array, " memory"]
    memory_cr: Float[Array, " memory"]
    memory_index: Int[Array, ""]
    initial_population: InitialPopulation


class _Pending(NamedTuple):
    """What `ask` passes to `tell`.

    Attributes:
        state: The state that `ask` got.
        f: (population_size,), the F of each trial.
        cr: (population_size,), the CR of each trial.
    """

    state: SHADEState
    f: Float[Array, " population"]
    cr: Float[Array, " population"]


def _checked_ratio(value: float | None, name: str) -> float | None:
    """Checks `archive_ratio`, which is a static float since it sets the archive's shape."""
    if value is not None and not (isinstance(value, numbers.Real) and 0 <= value <= 10):
        raise ValueError(f"{name} must be a number between 0 and 10, not {value!r}.")
    return None if value is None else float(value)


class SHADE(Hypermutating[Numeric, SHADEState]):
    """Success-history adaptive differential evolution, on real or integer variables.

    It is DE with current-to-pbest/1/bin, v = x + F (x_pbest - x) + F (x_r1 - x_r2), where x_r2 may
    come from an archive of replaced parents. Each trial draws F ~ Cauchy(M_F, 0.1) and
    CR ~ N(M_CR, 0.1²) around a random entry of a memory. After each generation, one entry becomes
    the mean of the successful values, weighted by their improvements. The state is a `SHADEState`.

    Args:
        population_size: By default ten per variable, but from 20 to 100. With `reduction` it is the
            initial size, by default eighteen per variable, but from 20 to 1,000.
        reduction: Whether the population shrinks linearly to 4 (L-SHADE). Dropped members stay
            in the result's population with the value NaN.
        horizon: The generations that the reduction takes. By default the budget.
        version: "1.1" (2014) takes the Lehmer mean of CR, and fixes an entry of the memory at 0
            once only CR = 0 has succeeded. "1.0" (2013) takes the arithmetic mean, and draws
            each trial's p uniformly from 2 / population_size up to `best_share`.
        memory_size: How many past means of F and CR are kept. By default 6, or in version 1.0
            the population size.
        best_share: p, the top fraction of the population that "pbest" draws from. By default 0.11,
            or in version 1.0 0.2.
        archive_ratio: The archive's capacity, as a multiple of the current population size. By
            default 2.6 with `reduction`, and else 1.
        hypermutation: As for `DE`.

    Example:
        evo.run(evo.SHADE(reduction=True), evo.problems.sphere(5), evaluations=10_000)

    References:
        Tanabe and Fukunaga, "Success-history based parameter adaptation for differential
        evolution", 2013.
        Tanabe and Fukunaga, "Improving the search performance of SHADE using linear population size
        reduction", 2014.
    """

    _: dataclasses.KW_ONLY
    population_size: Any = count(None, least=_SMALLEST_POPULATION)
    reduction: bool = flag(False)
    horizon: Number = positive(None)
    version: str = choice("1.1", "1.0")
    memory_size: Any = count(None)
    best_share: Number = number(None, 0, 1, above=True)
    archive_ratio: Any = checked_field(None, _checked_ratio, static=True)
    # The fraction of the reduction that is yet to come.
    _remaining: Number = eqx.field(default=None, repr=False)

    def fitted(self, space: Space) -> Self:
        require(self, space, Numeric)
        default_size = min(18 * space.size, 1000) if self.reduction else min(10 * space.size, 100)
        size = self.population_size or max(default_size, 20)
        is_first_version = self.version == "1.0"
        default_p = np.float64(0.2 if is_first_version else 0.11)
        default_ratio = 2.6 if self.reduction else 1.0
        return self.replace(
            population_size=size,
            memory_size=self.memory_size or (size if is_first_version else 6),
            best_share=default_p if self.best_share is None else self.best_share,
            archive_ratio=default_ratio if self.archive_ratio is None else self.archive_ratio,
            _remaining=Linear(1, 0, self.horizon) if self.reduction else np.float64(1),
        )

    def init(self, space: Numeric, seeds: Population, key: PRNGKeyArray) -> SHADEState:
        population, initial = InitialPopulation.start_diverse(space, seeds, self.population_size)
        archive = space.blank(max(round(self.archive_ratio * self.population_size), 1))
        memory = jnp.full(self.memory_size, 0.5, jnp.float32)
        return SHADEState(population, archive, jnp.int32(0), memory, memory, jnp.int32(0), initial)

    def ask(self, space: Numeric, state: SHADEState, key: PRNGKeyArray) -> tuple[Genomes, _Pending]:
        f_key, cr_key, index_key, donor_key, mask_key, initial_key = random.split(key, 6)
        genomes = state.population.genomes
        size = self.population_size
        active = self._current_size
        # One draw gives the random bits of four integers or fractions per trial.
        slot_word, p_word, best_word, gene_word = random.words(index_key, (4, size))
        slots = random.scale_word(slot_word, self.memory_size)
        f = _draw_f(f_key, state.memory_f, slots)
        cr = jnp.clip(take(state.memory_cr, slots) + _SCALE * random.normal(cr_key, (size,)), 0, 1)

        eligible = jnp.float32(self.best_share) * active.astype(jnp.float32)
        if self.version == "1.0":
            eligible = 2 + random.unit(p_word) * (eligible - 2)
        pbest = take(genomes, random.scale_word(best_word, jnp.maximum(jnp.round(eligible), 2)))
        # The first donor is a member, and the second a member or an entry of the archive.
        rows = jnp.minimum(jnp.arange(size, dtype=jnp.int32), active - 1)
        with_archive = active + jnp.minimum(state.archive_size, self._capacity(state))
        first, second = random.distinct(donor_key, (2, size), [active, with_archive], rows)
        archived = take(state.archive, jnp.maximum(second - active, 0))
        other = select(second < active, take(genomes, jnp.minimum(second, active - 1)), archived)
        steps = space.offset(genomes, pbest) + space.offset(other, take(genomes, first))
        mutants = bounded_step(space, genomes, genomes, f[:, None].astype(steps.dtype) * steps)

        mask = random.bernoulli(mask_key, genomes.shape, cr[:, None])
        mask |= space.gene_mask(random.scale_word(gene_word, space.size))
        trials = space.mix(mask, mutants, genomes)
        trials = state.initial_population.candidates(space, initial_key, genomes, trials)
        return self.hypermutated(space, state, trials, key), _Pending(state, f, cr)

    def tell(
        self, space: Space, pending: _Pending, scored: Population, key: PRNGKeyArray
    ) -> SHADEState:
        state = pending.state
        initial = state.initial_population
        parents = state.population
        rows = jnp.arange(self.population_size, dtype=jnp.int32)
        active = jnp.where(initial.is_due, self.population_size, self._current_size)
        population = select(scored.matches(parents), scored, parents).only(rows < active)
        # Sorted, so that pbest is a leading row and the reduction drops the trailing ones.
        population = take(population, take(best_first(population.costs), rows % active))

        is_compared = is_valid(parents.costs) & ~initial.is_due & (rows < active)
        gains = jnp.where(is_compared, excess(parents.costs, scored.costs), 0)
        archive, archive_size = self._next_archive(state, gains > 0, key)
        memories = self._next_memories(pending, gains)
        population = population.only(rows < active)
        return SHADEState(population, archive, archive_size, *memories, initial.done())

    def wanted(self, state: SHADEState) -> Int[Array, ""]:
        return state.initial_population.wanted(self._current_size)

    @property
    def traits(self) -> Traits:
        return Traits(gathers_population=True)

    def population(self, state: SHADEState) -> Population:
        return state.population

    @property
    def _current_size(self) -> Int[Array, ""]:
        """The current population size. The arrays keep the initial one."""
        surplus = (self.population_size - _SMALLEST_POPULATION) * self._remaining
        return _SMALLEST_POPULATION + jnp.round(surplus).astype(jnp.int32)

    def _capacity(self, state: SHADEState) -> Int[Array, ""]:
        """Returns the archive's capacity, which shrinks with the population."""
        capacity = jnp.round(self.archive_ratio * self._current_size.astype(jnp.float32))
        return jnp.minimum(capacity.astype(jnp.int32), len(state.archive))

    def _next_archive(self, state: SHADEState, is_beaten: Array, key: PRNGKeyArray) -> PyTree:
        """Returns the archive and its size. Beaten parents fill it, then replace random rows."""
        capacity = self._capacity(state)
        ends = state.archive_size + jnp.cumsum(is_beaten, dtype=jnp.int32)
        slots = jnp.where(ends <= capacity, ends - 1, random.indices(key, ends.shape, capacity))
        rows = jnp.where(is_beaten, jnp.arange(len(ends), dtype=jnp.int32), -1)
        # Of several parents for one slot the last wins, where a plain scatter would be arbitrary.
        sources = jnp.full(len(state.archive), -1, jnp.int32).at[slots].max(rows)
        parents = take(state.population.genomes, jnp.maximum(sources, 0))
        return select(sources >= 0, parents, state.archive), jnp.minimum(ends[-1], capacity)

    def _next_memories(self, pending: _Pending, gains: Array) -> tuple[Array, Array, Array]:
        """Returns the memories of F and CR with the successes' weighted means, and their index."""
        state, f, cr = pending
        succeeded = gains.max() > 0
        weights = _fraction(gains, gains.max()).astype(jnp.float32)
        mean_f = _lehmer_mean(weights, f)
        if self.version == "1.0":
            mean_cr = _fraction((weights * cr).sum(), weights.sum())
        else:
            lehmer = _lehmer_mean(weights, cr)
            is_terminal = (state.memory_cr == _TERMINAL_CR) | (lehmer == 0)
            mean_cr = jnp.where(is_terminal, _TERMINAL_CR, lehmer)
        is_next = succeeded & (jnp.arange(self.memory_size, dtype=jnp.int32) == state.memory_index)
        memory_f = jnp.where(is_next, mean_f, state.memory_f)
        memory_cr = jnp.where(is_next, mean_cr, state.memory_cr)
        index = (state.memory_index + succeeded.astype(jnp.int32)) % self.memory_size
        return memory_f, memory_cr, index


def _draw_f(key: PRNGKeyArray, memory: Array, slots: Array) -> Float[Array, " population"]:
    """Draws from Cauchy distributions around `memory[slots]`, truncated at 0 and clipped at 1."""
    # Inverse transform sampling above 0 is the same as drawing again until F is positive.
    # Not `arctan`, which XLA miscompiles on JAX 0.10 when it prefers 512-bit vectors.
    means, lowest = take((memory, materialize(jnp.arctan2(-memory, _SCALE))), slots)
    angle = lowest + (1.5707 - lowest) * random.uniform(key, slots.shape)
    return materialize(jnp.clip(means + _SCALE * jnp.tan(angle), 0, 1))


def _lehmer_mean(weights: Array, values: Array) -> Array:
    return _fraction((weights * values * values).sum(), (weights * values).sum())


def _fraction(part: Array, whole: Array) -> Array:
    """Returns part / whole for 0 ≤ part ≤ whole, with 0 / 0 = 0 and ∞ / ∞ = 1."""
    return jnp.where(part < whole, part / whole, (whole > 0).astype(part.dtype))
