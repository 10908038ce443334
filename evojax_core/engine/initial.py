"""Reading the solutions that a user wants a search to start from."""

import contextlib
from typing import Any

import equinox as eqx
import jax
import numpy as np

from evojax_core.spaces import Genomes, Space


def initial_genomes(initial: Any, space: Space) -> Genomes | None:
    """The genomes of one solution, a list of them, or a stack such as a result's population."""
    if initial is None:
        return None
    genomes = []
    for index, solution in enumerate(_listed(initial, space)):
        try:
            genomes.append(space.admit(solution))
        except ValueError as error:
            raise ValueError(
                f"Solution {index} of `initial` is not in {space}: {error}. "
                "Correct the solution, or widen the space."
            ) from None
    return jax.tree.map(lambda *rows: np.stack(rows), *genomes) if genomes else None


def initial_context(initial: Any, space: Space) -> Any:
    """The context of the first solution of `initial`, or else of a new one."""
    if space.context() is None:
        return None
    first = [] if initial is None else _listed(initial, space)[:1]
    return space.context(*map(space.read, first))


def _listed(initial: Any, space: Space) -> list[Any]:
    with contextlib.suppress(ValueError):
        space.read(initial)
        return [initial]
    if isinstance(initial, list | tuple):
        return list(initial)
    stacked, rest = eqx.partition(initial, lambda leaf: eqx.is_array(leaf) and leaf.ndim > 0)
    stacked = jax.tree.map(np.asarray, stacked)
    sizes = {len(leaf) for leaf in jax.tree.leaves(stacked)}
    if len(sizes) != 1:
        return [initial]
    rows = (jax.tree.map(lambda leaf, row=row: leaf[row], stacked) for row in range(sizes.pop()))
    return [eqx.combine(row, rest) for row in rows]
