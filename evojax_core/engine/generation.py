"""One run, one generation at a time. Everything here is pure and is traced for a single run."""

import dataclasses
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from evojax_core.algorithms.protocol import Algorithm, Population
from evojax_core.engine.books import Books
from evojax_core.engine.objective import Objective
from evojax_core.kernels import random
from evojax_core.kernels.control import length, rarely, select, take, with_tail
from evojax_core.kernels.costs import is_valid, worst
from evojax_core.kernels.threefry import as_key
from evojax_core.settings.schedules import at_time
from evojax_core.spaces import Genomes

# The batches that a generation can evaluate, each with its own noise.
_SEEDS, _CANDIDATES, _RARE_CANDIDATES, _CONFIRMATION, _SURVIVORS = range(5)


class Run(eqx.Module):
    """All that one run remembers."""

    # The words of the run's key. Generation g draws from stream g of it.
    key: Array
    books: Books
    memory: Any
    # The latest candidates, if the algorithm has no population of its own.
    latest: Population | None

    def population(self, algorithm: Algorithm) -> Population:
        population = self.latest if self.latest is not None else algorithm.population(self.memory)
        assert population is not None
        return population


class Search(eqx.Module):
    """An algorithm, fitted to an objective's space, at work on it."""

    algorithm: Algorithm
    objective: Objective
    initial: Genomes | None = None
    # Costs whose first hitting time is recorded.
    milestones: Array | None = None

    def begin(self, key: Array) -> Run:
        """The run before its first generation, with `initial` scored."""
        objective, space = self.objective, self.objective.space
        blank = space.repair(space.blank(1))
        books = Books.open(take(blank, 0), self.milestones, objective.cost_type)
        seeds = Population(take(blank, slice(0)), jnp.zeros(0, objective.cost_type))
        if self.initial is not None:
            everyone = jnp.int32(length(self.initial))
            seeds, books = self._score(
                self.initial, everyone, books, self._keys(key, books), _SEEDS
            )
            seeds = seeds.best(len(seeds))
        algorithm = self.now(books)
        memory = algorithm.init(space, seeds, random.split(as_key(key), 1)[0])
        run = Run(key, books, jax.tree.map(jnp.asarray, memory), None)
        if algorithm.population(run.memory) is not None:
            return run
        size = self._batch_size(run)
        unscored = jnp.full(size, worst(objective.cost_type))
        return dataclasses.replace(
            run, latest=Population(space.repair(space.blank(size)), unscored)
        )

    def advance(self, run: Run) -> Run:
        """The run one generation later."""
        objective, space = self.objective, self.objective.space
        algorithm, books = self.now(run.books), run.books
        keys = ask_key, _, tell_key = self._keys(run.key, books)
        if objective.changes:
            books = books.forget_best(books.generation > 0)

        genomes, pending = algorithm.ask(space, run.memory, ask_key)
        genomes = space.repair(_like(space, genomes))
        wanted = algorithm.wanted(run.memory)
        used = jnp.asarray(length(genomes) if wanted is None else wanted, jnp.int32)
        scored, books = self._score(genomes, used, books, keys, _CANDIDATES)
        if objective.changes and objective.reevaluate:
            pending, books = self._score_survivors(pending, books, keys)
        memory = algorithm.tell(space, pending, scored, tell_key)
        memory = jax.tree.map(lambda new, old: jnp.asarray(new, old.dtype), memory, run.memory)

        if objective.noise:
            books = self._confirm(algorithm.mean(space, memory), books, keys)
        if objective.changes:
            best = select(is_valid(books.best.costs), books.best, run.books.best)
            books = dataclasses.replace(books, best=best)
        return Run(
            run.key, books.close_generation(), memory, None if run.latest is None else scored
        )

    def demand(self, run: Run) -> Array:
        """The most evaluations that the next generation can use."""
        objective = self.objective
        wanted = self.now(run.books).wanted(run.memory)
        demand = jnp.asarray(self._batch_size(run) if wanted is None else wanted, jnp.int32)
        if objective.changes and objective.reevaluate:
            survivors = sum(map(len, _populations(self._asked_shapes(run)[1])))
            demand += jnp.where(run.books.generation > 0, jnp.int32(survivors), 0)
        return demand + int(objective.noise is not None)

    def mean(self, run: Run) -> Genomes | None:
        space = self.objective.space
        mean = self.now(run.books).mean(space, run.memory)
        return None if mean is None else space.repair(mean)

    def converged(self, run: Run) -> Array | None:
        return self.now(run.books).converged(self.objective.space, run.memory)

    def now(self, books: Books) -> Algorithm:
        """The algorithm with its schedules at their present values."""
        return at_time(self.algorithm, books.generation, books.evaluations.approximately())

    def _keys(self, key: Array, books: Books) -> Array:
        """The next generation's keys: for asking, for evaluating and for telling."""
        return random.split(as_key(key), 3, stream=books.generation + 1)

    def _batch_size(self, run: Run) -> int:
        return length(self._asked_shapes(run)[0]) if run.latest is None else len(run.latest)

    def _asked_shapes(self, run: Run) -> tuple[Genomes, Any]:
        algorithm, space = self.now(run.books), self.objective.space
        return jax.eval_shape(lambda: algorithm.ask(space, run.memory, as_key(run.key)))

    def _score(
        self, genomes: Genomes, used: Array, books: Books, keys: Array, batch: int
    ) -> tuple[Population, Books]:
        def costs_of(rows: slice, batch: int) -> Array:
            return self.objective.costs(
                take(genomes, rows), used, keys[1], books.generation + 1, batch
            )

        size = length(genomes)
        usual = self.algorithm.usually_wanted if batch == _CANDIDATES else None
        if usual is None or 2 * usual > size or self.objective.oracle is not None:
            costs = costs_of(slice(None), batch)
        else:
            # A steady-state method wants most rows only in its first generation.
            costs = jnp.resize(costs_of(slice(usual), batch), (size,))
            rest = slice(usual, None)
            costs = rarely(
                used > usual, lambda c: with_tail(c, costs_of(rest, _RARE_CANDIDATES)), costs
            )
        scored = Population(genomes, costs).only(jnp.arange(size, dtype=jnp.int32) < used)
        # Under noise, only the confirming evaluation can reach a milestone.
        judged = self.objective.noise is None or batch == _CONFIRMATION
        return scored, books.enter(scored, used, self.milestones if judged else None)

    def _score_survivors(self, pending: Any, books: Books, keys: Array) -> tuple[Any, Books]:
        """Score again each population that the algorithm will compare the candidates with."""
        nodes, structure = jax.tree.flatten(pending, is_leaf=_is_population)
        for index, node in enumerate(nodes):
            if _is_population(node) and len(node):
                # Rows that only hold a place, or have failed, stay as they are.
                stale = is_valid(node.costs) & (books.generation > 0)
                used = jnp.where(stale, jnp.arange(1, len(node) + 1, dtype=jnp.int32), 0).max()
                fresh, books = self._score(node.genomes, used, books, keys, _SURVIVORS + index)
                nodes[index] = select(stale, fresh, node)
        return jax.tree.unflatten(structure, nodes), books

    def _confirm(self, mean: Genomes | None, books: Books, keys: Array) -> Books:
        """Score the chosen solution once more, since the draw that made it best was a lucky one."""
        chosen = books.best.genomes if mean is None else self.objective.space.repair(mean)
        genomes = jax.tree.map(lambda leaf: leaf[None], chosen)
        fresh_keys = random.split(keys[1], 2, stream=2**31)
        books = books.forget_best(jnp.array(True))
        return self._score(genomes, jnp.int32(1), books, fresh_keys, _CONFIRMATION)[1]


def _is_population(node: Any) -> bool:
    return isinstance(node, Population)


def _populations(tree: Any) -> list[Population]:
    return [node for node in jax.tree.leaves(tree, is_leaf=_is_population) if _is_population(node)]


def _like(space: Any, genomes: Genomes) -> Genomes:
    """`genomes` in the space's own dtypes, or an error if their shape is not the space's."""
    wanted = jax.eval_shape(lambda: space.blank(length(genomes)))
    if jax.tree.map(jnp.shape, genomes) != jax.tree.map(lambda leaf: leaf.shape, wanted):
        raise ValueError(
            f"The candidates have shape {jax.tree.map(jnp.shape, genomes)}, but genomes of {space} "
            f"have shape {jax.tree.map(lambda leaf: leaf.shape, wanted)}. Check `ask` and any "
            "operator of your own."
        )
    return jax.tree.map(lambda leaf, like: leaf.astype(like.dtype), genomes, wanted)
