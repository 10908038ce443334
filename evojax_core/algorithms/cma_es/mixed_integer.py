"""CMA-ES with margin, on integers, bits and categories, alone or beside reals."""

import dataclasses
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from evojax_core._compat import Tracer
from evojax_core.algorithms.base import Algorithm, Population
from evojax_core.algorithms.cma_es.bounds import fold, unfold
from evojax_core.algorithms.cma_es.categories import Categories
from evojax_core.algorithms.cma_es.constants import parent_weights
from evojax_core.algorithms.cma_es.margin import Cell, corrected, default_margin
from evojax_core.algorithms.cma_es.relaxation import Relaxation, parts_of
from evojax_core.algorithms.wrappers.wrapper import StatefulWrapper
from evojax_core.kernels.records import record
from evojax_core.kernels.sorting import ranks
from evojax_core.kernels.trees import select, take
from evojax_core.settings import part
from evojax_core.spaces import Categorical, Genomes, Integer, Space


@record
class MixedIntegerState:
    """The state of `CMAES` and `SepCMAES` on a space with discrete variables.

    Attributes:
        inner: The `CMAESState` of the n variables that are not categorical.
        mutation_rates: (n,), the probability that a candidate's integer differs from the mean's.
        categories: The distributions of the categorical variables, or None if there are none.
    """

    inner: PyTree
    mutation_rates: Float[Array, " n"]
    categories: Categories | None


class _Pending(NamedTuple):
    """What `ask` passes to `tell`.

    Attributes:
        state: The state that `ask` got.
        gaussian: What the `ask` of CMA-ES passes on.
        is_mutated: Whether each variable of each candidate differs from the mean's.
        indices: The options that were drawn, for each `Categorical` part.
    """

    state: MixedIntegerState
    gaussian: PyTree
    is_mutated: Bool[Array, "population n"]
    indices: list[Int[Array, "population variables"]]


class MixedInteger(StatefulWrapper[MixedIntegerState]):
    """Runs CMA-ES on the `Relaxation` of a space. `CMAES.fitted` adds this wrapper."""

    algorithm: Any = part(None, Algorithm)

    def fitted(self, space: Space) -> Self:
        # Up to this, the floats hold each integer with bits to spare.
        limit = 2 ** (np.finfo(jnp.result_type(float)).nmant - 2)
        linear = [one for one in parts_of(space) if isinstance(one, Integer) and not one.log]
        for integers in linear:
            if not isinstance(integers.low, Tracer) and integers.largest_integer >= limit:
                raise ValueError(
                    f"{type(self.algorithm).__name__} searches integers as floats, which are too "
                    f"coarse for {integers}. Pass Problem(x64=True) for bounds up to 10^15, or use "
                    "evo.SHADE() or evo.GA()."
                )
        return self

    def init(self, space: Space, seeds: Population, key: PRNGKeyArray) -> MixedIntegerState:
        relaxed = Relaxation(space)
        initial = None
        if len(seeds):
            vectors, indices = relaxed.split(seeds.genomes)
            seeds = dataclasses.replace(seeds, genomes=vectors)
            initial = take(indices, 0)
        inner = self.algorithm.init(relaxed.box, seeds, key)
        categories = Categories.start(relaxed.categorical, initial) if relaxed.categorical else None
        return MixedIntegerState(inner, jnp.ones_like(inner.mean), categories)

    def ask(
        self, space: Space, state: MixedIntegerState, key: PRNGKeyArray
    ) -> tuple[Genomes, _Pending]:
        relaxed = Relaxation(space)
        vectors, gaussian = self.algorithm.ask(relaxed.box, state.inner, key)
        indices = state.categories.sample(key, len(vectors)) if state.categories else []
        centre = relaxed.rounded(fold(relaxed.box, state.inner.mean))
        is_mutated = relaxed.rounded(vectors) != centre
        return relaxed.join(vectors, indices), _Pending(state, gaussian, is_mutated, indices)

    def tell(
        self, space: Space, pending: _Pending, scored: Population, key: PRNGKeyArray
    ) -> MixedIntegerState:
        relaxed = Relaxation(space)
        box = relaxed.box
        strategy = self.algorithm
        old, gaussian, is_mutated, indices = pending
        by_rank = jnp.asarray(parent_weights(len(scored)), box.step_dtype)
        weights = take(by_rank, ranks(scored.costs))
        has_signal = scored.costs.min() < scored.costs.max()
        margin = self._margin(relaxed)
        categories = old.categories
        if categories:
            categories = select(
                has_signal, categories.updated(indices, weights, margin), categories
            )
        inner = strategy.tell(box, gaussian, scored, key)
        if not relaxed.is_discrete.any():
            return MixedIntegerState(inner, old.mutation_rates, categories)

        # A mutation rate may rise only if a parent of the new mean has that mutation.
        may_rise = (is_mutated & (weights > 0)[:, None]).any(axis=0) | ~has_signal
        max_rates = jnp.where(may_rise, 1, jnp.maximum(old.mutation_rates, margin))
        std = inner.sigma * strategy.scale(box) * strategy.deviations(inner)
        new = corrected(inner.mean, std, _cell(relaxed, inner.mean), margin, max_rates)
        stretch = jnp.where(std > 0, new.std / std, 1)
        inner = strategy.rescaled(inner, stretch, jnp.ones_like(std))
        inner = dataclasses.replace(inner, mean=new.mean)
        return MixedIntegerState(inner, new.mutation_rate, categories)

    def mean(self, space: Space, state: MixedIntegerState) -> Genomes:
        relaxed = Relaxation(space)
        indices = state.categories.most_likely() if state.categories else []
        return relaxed.join(self.algorithm.mean(relaxed.box, state.inner), indices)

    def step_size(self, space: Space, state: MixedIntegerState) -> Float[Array, ""] | None:
        if all(isinstance(one, Categorical) for one in parts_of(space)):
            return None
        return self.algorithm.step_size(Relaxation(space).box, state.inner)

    def converged(self, space: Space, state: MixedIntegerState) -> Bool[Array, ""]:
        return self.algorithm.converged(space, state.inner)

    def inheriting(
        self, space: Space, state: MixedIntegerState, asked: Genomes, learnt: Population
    ) -> MixedIntegerState:
        relaxed = Relaxation(space)
        before = relaxed.split(asked)[0]
        after = dataclasses.replace(learnt, genomes=relaxed.split(learnt.genomes)[0])
        inner = self.algorithm.inheriting(relaxed.box, state.inner, before, after)
        return self.with_inner(state, inner)

    def _margin(self, relaxed: Relaxation) -> Array:
        count = relaxed.is_discrete.sum() + sum(part.size for part in relaxed.categorical)
        margin = self.algorithm.margin
        margin = default_margin(int(count)) if margin is None else margin
        return jnp.asarray(margin, relaxed.box.step_dtype)


def _cell(relaxed: Relaxation, mean: Array) -> Cell:
    """Returns the mean's cell, in the coordinates that it has before it is folded."""
    box = relaxed.box
    values = relaxed.rounded(fold(box, mean))
    low, centre, high = (
        unfold(box, box.repair(relaxed.scaled(values + half))) for half in (-0.5, 0, 0.5)
    )
    can_fall, can_rise = relaxed.has_neighbours(values)
    # On a log scale the floats can be too coarse for large integers, which then count as reals.
    is_resolved = (low < centre) & (centre < high)
    return Cell(low, centre, high, can_fall & is_resolved, can_rise & is_resolved)
