"""Programs together with the data that their constants are fitted to."""

from collections.abc import Sequence
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from evojax_core.kernels import random
from evojax_core.kernels.trees import take
from evojax_core.spaces.base import Genomes
from evojax_core.spaces.programs.opcodes import CONSTANT, PADDING
from evojax_core.spaces.programs.space import Program

_MAX_FITTED_ROWS = 1024
# How often a primitive is drawn, relative to the others' 1. Laws are mostly products and sums.
_FREQUENCIES = {"*": 6, "/": 6, "+": 4, "-": 2, "**": 4, "square": 2, "exp": 2}


class RegressionProgram(Program):
    """The space of `symbolic_regression`: programs, and the data that `LeastSquares` needs.

    Args:
        inputs: As in `Program`.
        rows: `(rows, variables)`. The inputs of the examples.
        targets: `(rows,)`. Their targets.
        options: The other arguments of `Program`.

    Attributes:
        columns: `(variables, rows)`. The inputs of up to 1,024 examples, in random order.
        targets: `(rows,)`. Their targets.
        mean: The mean of all targets.
    """

    columns: Any
    targets: Any
    mean: Any

    inner_probability: ClassVar[float] = 0.5

    def __init__(
        self, inputs: int | Sequence[str], rows: np.ndarray, targets: np.ndarray, **options: Any
    ) -> None:
        super().__init__(inputs, **options)
        sample = np.random.default_rng(0).permutation(len(rows))[:_MAX_FITTED_ROWS]
        self.columns = np.ascontiguousarray(rows[sample].T, self.dtype)
        self.targets = targets[sample].astype(self.dtype)
        self.mean = np.asarray(targets.mean(dtype=float), self.dtype)

    @property
    def baseline(self) -> Genomes:
        """The constant that predicts the mean."""
        is_root = np.arange(self.nodes) == 0
        return np.int32(CONSTANT) * is_root, is_root.astype(self.dtype) * self.mean

    @property
    def resolution(self) -> float:
        """An error below this fraction of the targets' standard deviation is rounding."""
        return float(np.finfo(self.dtype).eps) ** 0.75

    def definition(self) -> dict[str, object]:
        return super().definition() | {"columns": self.columns, "targets": self.targets}

    def random_primitives(self, words: Array) -> Array:
        frequencies = [_FREQUENCIES.get(p.built_in or "", 1) for p in self.language.primitives]
        table = np.repeat(np.arange(len(frequencies), dtype=np.int32), frequencies)
        return self.language.first_primitive + take(
            jnp.asarray(table), random.scale_word(words, len(table))
        )

    def variation_points(self, codes: Array) -> Array:
        """All nodes but the offset and the coefficients, which a fit would only put back."""
        is_product = codes == self.language.opcode("*")
        is_constant = codes == CONSTANT
        is_scaling = is_product & jnp.roll(is_constant, -1, axis=-1)
        is_offset = is_constant & (np.arange(self.nodes) == 1)
        is_offset &= codes[..., :1] == self.language.opcode("+")
        return (codes != PADDING) & ~(is_scaling | jnp.roll(is_scaling, 1, axis=-1) | is_offset)
