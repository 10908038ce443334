"""Holland's schemata: which bit patterns a population holds, and what the theorem promises."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from evojax_core.operators.selection import shares
from evojax_core.spaces import BinaryCoded


class Schema:
    """A pattern over 0, 1 and *, such as `Schema("1**0")`.

    Its methods take a population's solutions, one a row, and their values, and can be traced.
    For solutions that are numbers, pass the `BinaryCoded` space that spells them.

    Example:
        >>> schema = evo.Schema("11******")
        >>> result = evo.run(ga, problem, generations=20, metrics=schema.metrics(0.8, 0.01))
        >>> result.history["11****** count"]
    """

    def __init__(self, pattern: str, space: BinaryCoded | None = None) -> None:
        if not isinstance(pattern, str) or not pattern or set(pattern) - set("01*"):
            raise ValueError(
                f"A schema is a string of 0, 1 and *, such as '1**0', not {pattern!r}."
            )
        self.pattern, self._space = pattern, space
        self._fixed = np.flatnonzero([symbol != "*" for symbol in pattern])

    @property
    def order(self) -> int:
        """The number of fixed bits."""
        return len(self._fixed)

    @property
    def diameter(self) -> int:
        """The length of the shortest stretch that holds all fixed bits."""
        return int(np.ptp(self._fixed)) + 1 if self.order else 0

    def matches(self, solutions: Any) -> Array:
        solutions = jnp.asarray(solutions)
        bits = solutions.astype(bool) if self._space is None else self._space.to_bits(solutions)
        if bits.shape[-1] != len(self.pattern):
            raise ValueError(
                f"{self} has {len(self.pattern)} bits, but solutions have {bits.shape[-1]}."
            )
        wanted = np.array([symbol == "1" for symbol in self.pattern])
        return (bits == wanted)[..., self._fixed].all(axis=-1)

    def count(self, solutions: Any) -> Array:
        """How many solutions match."""
        return self.matches(solutions).sum(axis=-1)

    def fitness(self, solutions: Any, values: Any) -> Array:
        """The mean value of the solutions that match, or NaN if none does."""
        return jnp.nanmean(jnp.asarray(values, float), where=self.matches(solutions), axis=-1)

    def bound(
        self,
        solutions: Any,
        values: Any,
        crossover_rate: float,
        mutation_rate: float,
        *,
        maximize: bool = True,
    ) -> Array:
        """The schema theorem's lower bound on the expected count in the next generation.

        With P the matching solutions' share of the roulette wheel, it is
        N P [1 - c (1 - P) (d - 1) / (l - 1)] (1 - p)^order. It holds for roulette selection,
        one-point crossover at rate c, bit flips at rate p and no elites; not for uniform crossover.
        """
        wheel = jnp.vectorize(lambda row: shares(row, maximize=maximize), signature="(n)->(n)")
        matches = self.matches(solutions)
        share = wheel(jnp.asarray(values)).sum(where=matches, axis=-1)
        exposed = max(self.diameter - 1, 0) / max(len(self.pattern) - 1, 1)
        survives_crossover = 1 - crossover_rate * (1 - share) * exposed
        return matches.shape[-1] * share * survives_crossover * (1 - mutation_rate) ** self.order

    def metrics(
        self, crossover_rate: float, mutation_rate: float, *, maximize: bool = True
    ) -> dict[str, Callable[[Any, Any], Array]]:
        """Count, fitness and bound, for `run(metrics=...)`. Each name starts with the pattern."""
        return {
            f"{self.pattern} count": lambda solutions, values: self.count(solutions),
            f"{self.pattern} fitness": self.fitness,
            f"{self.pattern} bound": lambda solutions, values: self.bound(
                solutions, values, crossover_rate, mutation_rate, maximize=maximize
            ),
        }

    def __repr__(self) -> str:
        return f"Schema({self.pattern!r})"
