"""MAP-Elites, with a grid or a centroidal Voronoi tessellation (CVT) as its archive."""

import dataclasses

import jax.numpy as jnp
from jaxtyping import Array, Bool, PRNGKeyArray, PyTree

from evojax_core.algorithms.base import Population
from evojax_core.algorithms.base.archive import ArchiveState, Archiving, stored
from evojax_core.algorithms.base.mating import Mating
from evojax_core.kernels import random
from evojax_core.kernels.records import record
from evojax_core.kernels.trees import take
from evojax_core.kernels.xla.cond import batched_replace
from evojax_core.operators.crossover import Crossover, IsoLine
from evojax_core.operators.defaults import Choice, operator_field
from evojax_core.operators.mutation import Mutation
from evojax_core.settings import count
from evojax_core.spaces import Continuous, Genomes, Space


@record
class MAPElitesState(ArchiveState):
    """The state of `MAPElites`: an `ArchiveState` with these further fields.

    Attributes:
        step_sizes: Those of the elites, as in `GAState`.
        has_started: (), whether the first, random generation has been made.
    """

    step_sizes: PyTree
    has_started: Bool[Array, ""]


class MAPElites(Mating[MAPElitesState], Archiving[Space, MAPElitesState]):
    """MAP-Elites, a quality-diversity algorithm on any space.

    An archive keeps the best solution in each cell of a space of descriptors. Parents are drawn
    uniformly from the filled cells. The objective returns `evo.Score(value, descriptor=...)`, and
    the result has an `archive`. The state is a `MAPElitesState`.

    Args:
        population_size: The number of offspring per generation. The first generation is random.
        low: The lower end of every descriptor's range, or of each. A descriptor outside the range
            goes to the nearest cell.
        high: The upper end, likewise.
        grid: The number of cells along every descriptor, or along each.
        centroids: The number of cells of a CVT archive, up to 50,000, in place of a grid. With
            neither, there are about 1,024: a grid for up to three descriptors, and a CVT for more.
        crossover: By default `IsoLine()` on real variables, and the GA's on others.
        mutation: By default none on real variables unless `crossover` is None, and else the GA's.
        baseline: The value from which the QD score counts. Choose one that all solutions beat.
        hypermutation: As for `GA`.

    Example:
        evo.run(evo.MAPElites(grid=(20, 20)), evo.problems.arm(8), generations=500).archive

    References:
        Mouret and Clune, "Illuminating search spaces by mapping elites", 2015.
        Vassiliades, Chatzilygeroudis and Mouret, "Using centroidal Voronoi tessellations to scale
        up the multidimensional archive of phenotypic elites algorithm", 2018.
    """

    _: dataclasses.KW_ONLY
    population_size: int = count(100)
    crossover: Choice = operator_field(Crossover)
    mutation: Choice = operator_field(Mutation)

    def default_crossover(self, space: Space) -> Crossover | None:
        return IsoLine() if isinstance(space, Continuous) else super().default_crossover(space)

    def default_mutation(self, space: Space) -> Mutation | None:
        # Iso+line crossover adds Gaussian noise of its own.
        is_enough = isinstance(space, Continuous) and self.crossover is not None
        return None if is_enough else super().default_mutation(space)

    def init(self, space: Space, seeds: Population, key: PRNGKeyArray) -> MAPElitesState:
        start = self.first_archive(space, seeds)
        steps = self.initial_step_sizes(space, len(start.archive))
        return MAPElitesState(**vars(start), step_sizes=steps, has_started=jnp.array(False))

    def ask(self, space: Space, state: MAPElitesState, key: PRNGKeyArray) -> tuple[Genomes, PyTree]:
        pick_key, initial_key, *keys = random.split(key, 4)
        size = self.population_size

        def pick(count: int) -> Array:
            return take(state.filled_cells, random.indices(pick_key, (count,), state.filled_count))

        mating_pool = state.archive.genomes, state.step_sizes
        genomes, steps = self.mate(space, mating_pool, pick, size, keys)
        is_first = ~state.has_started | (state.filled_count == 0)
        genomes = batched_replace(is_first, lambda: space.sample(initial_key, size), genomes)
        return self.hypermutated(space, state, genomes, key), (state, steps)

    def tell(
        self, space: Space, pending: PyTree, scored: Population, key: PRNGKeyArray
    ) -> MAPElitesState:
        state, steps = pending
        state, targets = self.inserted(state, scored, self.cells(scored))
        steps = stored(state.step_sizes, steps, targets)
        return dataclasses.replace(state, step_sizes=steps, has_started=jnp.array(True))
