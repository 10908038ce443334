"""Clonal selection, an artificial immune system."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Int, PRNGKeyArray

from evojax_core.algorithms.base import Algorithm, InitialPopulation, Population
from evojax_core.algorithms.base.refusals import wrong_space
from evojax_core.kernels import bits, random
from evojax_core.kernels.records import record
from evojax_core.kernels.trees import select, take, with_tail
from evojax_core.kernels.xla.cond import batched_replace
from evojax_core.settings import Number, count, number
from evojax_core.spaces import BitString, Continuous, Genomes, Space

# On real variables, each clone's step is halved up to this many times at random, so that the same
# settings can both explore and converge.
_HALVINGS = 12


@record
class ClonalSelectionState:
    """The state of `ClonalSelection`.

    Attributes:
        antibodies: `population_size` of them, best first.
        initial_population: Whether the next generation is the first, and its number of samples.
    """

    antibodies: Population
    initial_population: InitialPopulation


class ClonalSelection(Algorithm[BitString | Continuous, ClonalSelectionState]):
    """CLONALG, the clonal selection algorithm, on bits and on real variables.

    The antibody of rank i gets clones / i clones, and at least one. Their mutation strength grows
    with the rank, as exp(decay (i - 1) / (population_size - 1)). On bits the best antibody's clones
    flip one bit in n. On real variables the worst one's steps reach the spread of the space. Each
    antibody is replaced by its best clone if that is no worse, and the worst antibodies by random
    newcomers. The state is a `ClonalSelectionState`.

    Args:
        population_size: The number of antibodies.
        clones: The number of clones of the best antibody.
        newcomers: The random antibodies of each generation. By default a tenth of the population.
        decay: The worst antibody's clones mutate e^decay times as much as the best one's.

    Example:
        evo.run(evo.ClonalSelection(), evo.problems.sphere(5), generations=100)

    References:
        de Castro and Von Zuben, "Learning and optimization using the clonal selection principle",
        2002.
    """

    _: dataclasses.KW_ONLY
    population_size: int = count(20, most=10**5)
    clones: int = count(30, most=10**5)
    newcomers: Any = count(None, least=0)
    decay: Number = number(2.0, 0)

    def check(self) -> None:
        if self.newcomers is not None and self.newcomers >= self.population_size:
            raise ValueError(
                f"ClonalSelection's newcomers ({self.newcomers}) must be fewer than its "
                f"population_size ({self.population_size})."
            )

    def fitted(self, space: Space) -> Self:
        if not isinstance(space, BitString | Continuous):
            raise wrong_space(self, space, "bits and reals")
        default = self.population_size // 10
        return self.replace(newcomers=default if self.newcomers is None else self.newcomers)

    def init(self, space: Space, seeds: Population, key: PRNGKeyArray) -> ClonalSelectionState:
        return ClonalSelectionState(*InitialPopulation.start(space, seeds, self.population_size, 0))

    def ask(
        self, space: BitString | Continuous, state: ClonalSelectionState, key: PRNGKeyArray
    ) -> tuple[Genomes, ClonalSelectionState]:
        step_key, scale_key, new_key, initial_key = random.split(key, 4)
        parents = np.pad(self._parent_ranks, (0, self.newcomers), "edge")
        clones = take(state.antibodies.genomes, parents)
        size = len(parents)
        relative_ranks = (parents / max(self.population_size - 1, 1)).astype(np.float32)[:, None]
        strength = jnp.exp(jnp.float32(self.decay) * relative_ranks)
        if isinstance(space, BitString):
            rates = jnp.minimum(strength / space.size, 0.5)
            clones ^= bits.pack(random.bernoulli(step_key, (size, space.size), rates))
        else:
            strength *= jnp.exp2(-_HALVINGS * random.uniform(scale_key, (size, 1)) ** 2)
            strength *= jnp.exp(-jnp.float32(self.decay))
            steps = strength * random.normal(step_key, clones.shape)
            clones = space.move(clones, space.spread * steps.astype(clones.dtype))
        if self.newcomers:
            clones = with_tail(clones, space.sample(new_key, self.newcomers))
        is_first = state.initial_population.is_due
        return batched_replace(is_first, lambda: space.sample(initial_key, size), clones), state

    def tell(
        self, space: Space, pending: ClonalSelectionState, scored: Population, key: PRNGKeyArray
    ) -> ClonalSelectionState:
        parents = self._parent_ranks
        size = self.population_size
        costs = scored.costs[: len(parents)]
        is_best = costs == jax.ops.segment_min(costs, parents, size)[parents]
        best_rows = jnp.where(is_best, jnp.arange(len(parents), dtype=jnp.int32), 0)
        best = take(scored, jax.ops.segment_max(best_rows, parents, size))
        survivors = select(best.matches(pending.antibodies), best, pending.antibodies).best(size)
        renewed = with_tail(survivors, take(scored, slice(len(parents), None)))
        return ClonalSelectionState(renewed.best(size), pending.initial_population.done())

    def population(self, state: ClonalSelectionState) -> Population:
        return state.antibodies

    @property
    def _parent_ranks(self) -> Int[np.ndarray, " clones"]:
        """For each clone, the rank of its antibody."""
        ranks = np.arange(self.population_size, dtype=np.int32)
        return ranks.repeat(np.maximum(np.round(self.clones / (ranks + 1)), 1).astype(int))
