"""A tree as a SymPy expression. It is built node by node, and no text is evaluated."""

import operator
from typing import Any

import numpy as np

from evojax_core.settings.extras import extra
from evojax_core.spaces.programs.language import Language, Primitive

_OPERATORS: dict[str, Any] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "**": operator.pow,
    "square": lambda x: x**2,
    "abs": abs,
}
# Larger integers stay floats, which print briefly and cannot make an exact power huge.
_MAX_RATIONAL = 100


def to_sympy(
    language: Language, codes: np.ndarray, constants: np.ndarray, digits: int | None
) -> Any:
    sympy = extra("sympy", "Formula.to_sympy")

    def number(value: float) -> Any:
        if abs(value) <= _MAX_RATIONAL and (2 * value).is_integer():
            return sympy.Rational(int(2 * value), 2)
        return sympy.Float(value, 17)

    def apply(primitive: Primitive, inputs: list[Any]) -> Any:
        if primitive.built_in is None:
            return sympy.Function(primitive.name)(*inputs)
        name = primitive.built_in
        return (_OPERATORS[name] if name in _OPERATORS else getattr(sympy, name))(*inputs)

    expression = language.fold(codes, constants, number, sympy.Symbol, apply)
    if digits is None:
        return expression
    floats = expression.atoms(sympy.Float)
    rounded = {x: number(float(f"{float(x):.{digits}g}")) for x in floats}
    return expression.xreplace({x: y if y.is_Rational else y.n(digits) for x, y in rounded.items()})
