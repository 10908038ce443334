"""A problem as the engine uses it: costs for a batch of genomes."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from evojax_core.engine.problem import Problem
from evojax_core.engine.tracing import Traced, cost_of, trace
from evojax_core.kernels import random
from evojax_core.kernels.control import length
from evojax_core.kernels.costs import float_type, is_valid
from evojax_core.spaces import Genomes, Space


class Variant(NamedTuple):
    """A program, and where in the objective's data its inputs stand."""

    program: Any
    slots: tuple[int, ...]


class Question(eqx.Module):
    """A batch for the host to score, of which only the first `used` count."""

    genomes: Genomes
    used: Any
    # The words of each row's key.
    keys: Any
    generation: Any

    @property
    def size(self) -> int:
        return length(self.genomes)


def _no_answers(question: Question) -> Array:
    return jnp.zeros(question.size, np.float64)


class Objective(eqx.Module):
    """Scores genomes.

    It can hold the programs of several problems on one kind of space, of which `chosen` picks
    one. A sweep then compiles its algorithm once for all of them.
    """

    space: Space
    data: tuple[Any, ...]
    chosen: Any
    # A value is sign * cost + offset.
    sign: Any
    offset: Any
    variants: tuple[Variant, ...] = eqx.field(static=True)
    cost_type: np.dtype = eqx.field(static=True)
    noise: str | None = eqx.field(static=True)
    timed: bool = eqx.field(static=True)
    reevaluate: bool = eqx.field(static=True)
    encoded: bool = eqx.field(static=True)
    # For a host function, what stands in for it while a generation is traced.
    oracle: Callable[[Question], Array] | None = eqx.field(static=True)

    @staticmethod
    def of(problem: Problem, traced: Traced | None = None, *, live: bool = False) -> "Objective":
        """With `live`, the function is traced where it is used, as a user's shard_map needs."""
        variant, cost_type = Variant(None, ()), np.dtype(np.float64)
        data: list[Any] = []
        if not problem.host:
            program, data = trace(problem, {} if traced is None else traced)
            variant, cost_type = Variant(program, tuple(range(len(data)))), program.cost_type
        if live:
            variant, data = Variant(lambda _, *inputs: cost_of(problem, *inputs), ()), []
        return Objective(
            problem.space,
            tuple(data),
            chosen=np.int32(0),
            sign=np.int32(-1 if problem.maximize else 1),
            offset=problem.offset,
            variants=(variant,),
            cost_type=cost_type,
            noise=problem.noise,
            timed=problem.timed,
            reevaluate=problem.reevaluate,
            encoded=problem.encoded,
            oracle=_no_answers if problem.host else None,
        )

    @property
    def changes(self) -> bool:
        """Whether a solution's cost can differ from one generation to the next."""
        return self.timed or self.noise is not None

    def costs(
        self, genomes: Genomes, used: Array, key: Array, generation: Array, batch: int
    ) -> Array:
        """The costs of `genomes`. Each `batch` of a generation has its own independent noise."""
        independent = self.noise == "independent"
        keys = random.split(key, length(genomes), stream=batch) if independent else key
        if self.oracle is not None:
            words = jnp.broadcast_to(jax.random.key_data(keys), (length(genomes), 2))
            return self.oracle(Question(genomes, used, words, generation))

        def evaluate(variant: Variant) -> Array:
            data = [self.data[slot] for slot in variant.slots]

            def one(genome: Genomes, key: Array) -> Array:
                solution = genome if self.encoded else self.space.decode(genome)
                return variant.program(data, solution, key, generation)

            return jax.vmap(one, in_axes=(0, 0 if independent else None))(genomes, keys)

        return lax.switch(self.chosen, [functools.partial(evaluate, v) for v in self.variants])

    def values(self, costs: Array) -> Array:
        """Costs in the user's sign, with NaN for failures."""
        if self.offset is None and costs.dtype.kind == "i":
            return costs * jnp.asarray(self.sign, costs.dtype)
        dtype = float_type(costs)
        values = jnp.asarray(self.sign, dtype) * costs.astype(dtype)
        if self.offset is not None:
            values += jnp.asarray(self.offset, dtype)
        return jnp.where(is_valid(costs), values, jnp.nan)
