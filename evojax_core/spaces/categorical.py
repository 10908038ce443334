"""Choices that have no order."""

import math
import numbers
from collections.abc import Iterable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray, PyTree

from evojax_core._compat import Tracer
from evojax_core.kernels import random
from evojax_core.kernels.precision import magnitude
from evojax_core.settings import Bundle
from evojax_core.spaces.base import Genomes, Sequence, ShapeLike, as_shape, flatten


class _Options(Bundle[list[object]]):
    """Compares by value, so that a space that is written again needs no new compilation."""

    def __hash__(self) -> int:
        return hash(self.layout)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Options) and self.layout == other.layout


class Categorical(Sequence):
    """A choice among unordered options, or an array of such choices.

    Results hold the options themselves. So does a traced function's solution if all options are
    numbers. If none is, it holds their indices, ready for `lax.switch` or a lookup table, and
    comparing one with an option, as in `x == "relu"`, is an error. Only a host function can take a
    mixture.

    Args:
        options: A list of any Python values.
        shape: The shape of the array of choices; by default there is one choice.

    Example:
        activation = evo.Categorical(["relu", "tanh", "gelu"])
        widths = evo.Categorical([16, 32, 64], shape=3)
    """

    options: Bundle[list[object]] = eqx.field(static=True)
    shape: tuple[int, ...] = eqx.field(static=True)

    def __init__(self, options: Iterable[object], shape: ShapeLike = ()) -> None:
        if isinstance(options, str | set | frozenset) or not isinstance(options, Iterable):
            raise TypeError(f"Categorical takes a list of options, not {options!r}.")
        values = list(options.tolist() if isinstance(options, np.ndarray | jax.Array) else options)
        if not values:
            raise ValueError("Categorical needs at least one option.")
        self.options = _Options((), Bundle.of(values, is_traced=lambda _: False).layout)
        self.shape = as_shape(shape, "Categorical")

    @property
    def option_count(self) -> int:
        return len(self.options.open())

    @property
    def is_indexed(self) -> bool:
        """Whether a traced function gets indices, since not all options are numbers."""
        return not all(map(_is_number, self.options.open()))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def x64(self) -> bool:
        """True if 32 bits would overflow an option, or merge two."""
        table = self._traced_table()
        if table.dtype.kind not in "iuf":
            return False
        with np.errstate(over="ignore"):
            narrow = table.astype(np.float32 if table.dtype.kind == "f" else np.int32)
        is_preserved = np.allclose(narrow, table, rtol=1e-7, atol=0)
        return not is_preserved or len(set(narrow)) < len(set(table))

    @property
    def largest_integer(self) -> int:
        return int(magnitude(self._traced_table()))

    def check_traceable(self) -> None:
        options = self.options.open()
        if 0 < sum(map(_is_number, options)) < len(options):
            raise TypeError(
                f"A JAX function cannot be given the options of {self}, since only some are "
                "numbers. Replace the others with numbers, such as 0 or inf; or use "
                f"Categorical(range({len(options)})) as an index; or pass Problem(host=True)."
            )

    def blank(self, count: int) -> Genomes:
        return jnp.zeros((count, self.size), np.int32)

    def sample(self, key: PRNGKeyArray, count: int) -> Genomes:
        return random.indices(key, (count, self.size), self.option_count)

    def repair(self, genomes: Genomes) -> Genomes:
        return jnp.clip(genomes, 0, self.option_count - 1)

    def decode(self, genomes: Genomes) -> PyTree:
        return jnp.asarray(self._traced_table())[self._reshape(genomes)]

    def encode(self, solutions: PyTree) -> Genomes:
        table = jnp.asarray(self._traced_table())
        matches = flatten(jnp.asarray(solutions, table.dtype), self.shape)[..., None] == table
        return matches.argmax(axis=-1).astype(jnp.int32)

    def present(self, genomes: Genomes) -> PyTree:
        return self._table()[self._reshape(genomes)]

    def read(self, solution: PyTree) -> PyTree:
        if isinstance(solution, Tracer):
            return solution
        return self.decode(self.admit(solution))

    def admit(self, solution: PyTree) -> Genomes:
        choices = [solution]
        for size in self.shape:
            if any(not hasattr(row, "__len__") or len(row) != size for row in choices):
                raise ValueError(f"a solution of this space has shape {self.shape}")
            choices = [choice for row in choices for choice in row]
        return np.array([self.index(choice) for choice in choices], np.int32)

    def index(self, choice: object) -> int:
        """The position of an option, or a ValueError if it is not one."""
        if isinstance(choice, np.ndarray | jax.Array) and choice.shape == ():
            choice = np.asarray(choice)[()]
        options = self.options.open()
        is_equal = [x is choice or np.array_equal(x == choice, True) for x in options]
        matches = np.flatnonzero(is_equal).tolist()
        if matches:
            # 1, 1.0 and True are equal, and may all be options.
            return min(matches, key=lambda index: _kind(options[index]) is not _kind(choice))
        raise ValueError(f"{choice!r} is not one of the options {options}")

    def _reshape(self, genomes: Genomes) -> Genomes:
        return genomes.reshape(genomes.shape[:-1] + self.shape)

    def _table(self) -> np.ndarray:
        """The options, as objects unless NumPy has one dtype that keeps the type of each."""
        options = self.options.open()
        kinds = set(map(_kind, options))
        is_uniform = len(kinds) == 1 and None not in kinds
        return np.array(options) if is_uniform else np.fromiter(options, object)

    def _traced_table(self) -> np.ndarray:
        options = self.options.open()
        if self.is_indexed:
            return np.arange(len(options), dtype=np.int32)
        table = np.array(options)
        return table.astype(np.float64) if table.dtype == object else table

    def __repr__(self) -> str:
        names = [getattr(x, "__name__", None) or repr(x) for x in self.options.open()]
        shape = f", shape={self.shape}" if self.shape else ""
        return f"Categorical([{', '.join(names)}]{shape})"


def _is_number(option: object) -> bool:
    return isinstance(option, numbers.Real | np.bool_)


def _kind(option: object) -> type | None:
    """The Python type (bool, int, float or str) of a Python or NumPy scalar, or else None."""
    kinds = {bool: np.bool_, int: np.integer, float: np.floating, str: np.str_}
    matches = (k for k, scalar in kinds.items() if type(option) is k or isinstance(option, scalar))
    return next(matches, None)
