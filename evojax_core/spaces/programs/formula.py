"""One program: it can be called, and prints as a formula."""

from typing import Any

import equinox as eqx
import jax
import numpy as np
from jax import Array

from evojax_core._compat import Tracer, broadcasting, eval_jaxpr, fresh_traces
from evojax_core.kernels.digests import digest
from evojax_core.kernels.records import Module
from evojax_core.kernels.xla import jaxprs
from evojax_core.settings import check_integer
from evojax_core.settings.arrays import as_numbers
from evojax_core.spaces.programs.interpreter import interpret
from evojax_core.spaces.programs.language import Language, Primitive, variable_name
from evojax_core.spaces.programs.opcodes import PADDING
from evojax_core.spaces.programs.symbolic import to_sympy


class Formula(Module):
    """A solution of a `Program` space: an expression tree that can be called and printed.

    `str(formula)` is a Python expression. A batch of formulas, as with `runs`, can be indexed.

    No primitive is protected: wherever any node is not finite, such as log(-1) or 1 / 0, the result
    is NaN. So the printed formula describes exactly what is computed.

    Attributes:
        codes: The opcode of each node in prefix order, then padding, of shape (..., nodes).
        constants: The value of each node that is a constant, in the same shape.
        language: The variables and primitives that the opcodes refer to.

    Example:
        formula = evo.Program(["x", "y"]).read("x * y + 1")
        assert formula([[2.0, 3.0]]) == 7
    """

    codes: Any
    constants: Any
    language: Language = eqx.field(static=True)

    @broadcasting()
    def __call__(self, inputs: Any) -> Any:
        """The output for each row of an array or a DataFrame, which has one column per input."""
        self._check_single()
        names = self.language.variables
        columns = {variable_name(column): column for column in getattr(inputs, "columns", ())}
        if set(names) <= set(columns):
            inputs = inputs[[columns[name] for name in names]]
        is_traced = any(isinstance(x, Tracer) for x in (inputs, self.codes, self.constants))
        rows = inputs
        if not isinstance(inputs, jax.Array):
            rows = as_numbers(inputs, "The program's inputs").astype(self.constants.dtype)
        if len(names) == 1 and rows.ndim < 2:
            rows = rows[..., None]
        if rows.shape[-1:] != (len(names),):
            raise ValueError(f"The program takes the columns {names}, not shape {rows.shape}.")
        arguments = rows.reshape(-1, len(names)).T, self.codes, self.constants
        if is_traced:
            return interpret(self.language, *arguments).reshape(rows.shape[:-1])
        with jax.enable_x64(self.constants.dtype.itemsize == 8):
            column = jax.ShapeDtypeStruct(arguments[0].shape[1:], self.constants.dtype)
            language = _with_primitives_traced(self.language, column)
            return np.array(_compiled(language, *arguments)).reshape(rows.shape[:-1])[()]

    @property
    def nodes(self) -> Any:
        """The number of nodes in each tree."""
        return (self.codes != PADDING).sum(axis=-1)

    def __getitem__(self, index: Any) -> "Formula":
        if np.ndim(self.codes) < 2:
            raise IndexError("This is one program, not several.")
        return Formula(self.codes[index], self.constants[index], self.language)

    def to_sympy(self, digits: int | None = None) -> Any:
        """The formula as a SymPy expression, in which like terms and factors are collected.

        It needs the extra `sympy`. A primitive of your own becomes an undefined function.

        Args:
            digits: The significant digits to round the constants to. By default all are kept.
        """
        self._check_single()
        digits = None if digits is None else check_integer(digits, "digits", 1, 17)
        return to_sympy(self.language, np.asarray(self.codes), np.asarray(self.constants), digits)

    def _check_single(self) -> None:
        if np.ndim(self.codes) > 1:
            raise ValueError("These are several programs. Pick one first, as in solution[0].")

    def as_plain(self) -> np.ndarray:
        """The formulas as an array of strings, which is what `evo.load` returns for them."""
        rows = (np.reshape(x, (-1, self.codes.shape[-1])) for x in (self.codes, self.constants))
        return np.reshape(list(map(self.language.unparse, *rows)), self.codes.shape[:-1])

    def __repr__(self) -> str:
        if not isinstance(self.codes, np.ndarray | jax.Array) or isinstance(self.codes, Tracer):
            return "Formula(<traced>)"
        return str(self.as_plain())

    __str__ = __repr__


class _TracedPrimitive:
    """A user's primitive, traced once. Two are equal if their jaxprs and constants are."""

    def __init__(self, primitive: Primitive, column: jax.ShapeDtypeStruct) -> None:
        with fresh_traces():
            self._traced = jax.make_jaxpr(primitive.function)(*[column] * primitive.arity)
        constants = [*self._traced.consts, *jaxprs.constants(self._traced.jaxpr)]
        self._digest = digest(jaxprs.canonical_text(self._traced.jaxpr), *constants)

    def __call__(self, *inputs: Array) -> Array:
        return eval_jaxpr(self._traced.jaxpr, self._traced.consts, *inputs)[0]

    def __hash__(self) -> int:
        return hash(self._digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _TracedPrimitive) and self._digest == other._digest


def _with_primitives_traced(language: Language, column: jax.ShapeDtypeStruct) -> Language:
    """`jit` keys a function on its identity, and would miss a change to a global that it reads."""

    def traced(primitive: Primitive) -> Primitive:
        return primitive._replace(function=_TracedPrimitive(primitive, column))

    primitives = tuple(p if p.built_in else traced(p) for p in language.primitives)
    return language._replace(primitives=primitives)


_compiled = jax.jit(interpret, static_argnums=0)
