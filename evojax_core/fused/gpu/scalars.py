"""The C++ expression for one element of each elementwise operation, with XLA's semantics.

Integers wrap, dividing by zero does not trap, shifts may be of any size, and a conversion to an
integer saturates. The functions that are not C++'s own are in `scalars.h`.
"""

from collections.abc import Sequence

import numpy as np

from evojax_core.fused.graph import Node, UnsupportedError
from evojax_core.fused.operations import LIBRARY

# In a form, {0} is the first operand, {all} all of them, {U} the unsigned type of their width, {S}
# the signed one, and {W} an unsigned type that C++ does not promote to int.
_FLOAT = {
    **{op: function + "({all})" for op, function in LIBRARY.items()},
    "abs": "fabs({0})",
    "add": "{0} + {1}",
    "ceil": "ceil({0})",
    "divide": "{0} / {1}",
    "erf_inv": "erfinv({0})",
    "floor": "floor({0})",
    "fma": "fma({0}, {1}, {2})",
    "is_finite": "isfinite({0})",
    "logistic": "1 / (1 + exp(-{0}))",
    "multiply": "{0} * {1}",
    "negate": "-{0}",
    "round_nearest_afz": "round({0})",
    "round_nearest_even": "rint({0})",
    "rsqrt": "rsqrt({0})",
    "sign": "{0} > 0 ? 1 : {0} < 0 ? -1 : {0}",
    "sqrt": "sqrt({0})",
    "square": "{0} * {0}",
    "subtract": "{0} - {1}",
}
_BITWISE = {"and": "{0} & {1}", "or": "{0} | {1}", "xor": "{0} ^ {1}"}
_UNSIGNED = {
    **_BITWISE,
    "abs": "{0}",
    "add": "({W}){0} + ({W}){1}",
    "count_leading_zeros": "leading_zeros(({W})({U}){0}) - (8 * sizeof({W}) - {bits})",
    "divide": "{1} == 0 ? ~({W})0 : {0} / {1}",
    "multiply": "({W}){0} * ({W}){1}",
    "negate": "0 - ({W}){0}",
    "not": "~{0}",
    "popcnt": "count_ones(({W})({U}){0})",
    "remainder": "{1} == 0 ? {0} : {0} % {1}",
    "shift_left": "({U}){1} < {bits} ? ({W}){0} << {1} : 0",
    "shift_right_arithmetic": "({S}){0} >> (({U}){1} < {bits} ? {1} : {bits} - 1)",
    "shift_right_logical": "({U}){1} < {bits} ? ({U}){0} >> {1} : 0",
    "sign": "{0} != 0",
    "square": "({W}){0} * ({W}){0}",
    "subtract": "({W}){0} - ({W}){1}",
}
_SIGNED = {
    **_UNSIGNED,
    "abs": "{0} < 0 ? 0 - ({W}){0} : {0}",
    "divide": "{1} == 0 ? -1 : {1} == -1 ? ({S})(0 - ({W}){0}) : {0} / {1}",
    "remainder": "{1} == 0 ? {0} : {1} == -1 ? 0 : {0} % {1}",
    "sign": "({0} > 0) - ({0} < 0)",
}
_BOOL = {**_BITWISE, "add": "{0} | {1}", "multiply": "{0} & {1}", "not": "!{0}"}
_ANY_TYPE = {
    "clamp": "minimum(maximum({0}, {1}), {2})",
    "maximum": "maximum({0}, {1})",
    "minimum": "minimum({0}, {1})",
    "select": "{0} ? {1} : {2}",
}
_FORMS = {"f": _FLOAT, "u": _UNSIGNED, "i": _SIGNED, "b": _BOOL}
_COMPARISONS = {"EQ": "==", "NE": "!=", "LT": "<", "LE": "<=", "GT": ">", "GE": ">="}


def c_type(dtype: np.dtype) -> str:
    return "bool" if dtype.kind == "b" else f"{dtype.kind}{8 * dtype.itemsize}"


def bits_literal(value: np.generic) -> str:
    """A scalar's bits, as an unsigned integer."""
    return hex(value.view(f"u{value.itemsize}")) + ("ull" if value.itemsize == 8 else "u")


def literal(value: np.generic) -> str:
    if value.dtype.kind != "f":
        return f"({c_type(value.dtype)}){bits_literal(value)}"
    if np.isfinite(value):
        return f"({c_type(value.dtype)}){float(value.item())!r}"
    return f"bit_cast<{c_type(value.dtype)}>({bits_literal(value)})"


def expression(node: Node, operands: Sequence[str]) -> str:
    """The node's value before conversion to its own type. Operands are names or literals."""
    dtype = node.args[0].dtype
    if node.op == "compare":
        if dtype.kind == "f" and node.attrs.get("compare_type") == "TOTALORDER":
            operands = [f"total_order({operand})" for operand in operands]
        return f" {_COMPARISONS[node.attrs['comparison_direction']]} ".join(operands)
    if node.op == "bitcast_convert":
        return f"bit_cast<{c_type(node.dtype)}>({operands[0]})"
    if node.op == "convert":
        return _converted(operands[0], dtype, node.dtype)
    form = _ANY_TYPE.get(node.op) or _FORMS[dtype.kind].get(node.op)
    if form is None:
        raise UnsupportedError(f"the operation {node.op!r} on {dtype}")
    bits = 8 * dtype.itemsize
    types = {"U": f"u{bits}", "S": f"i{bits}", "W": f"u{max(bits, 32)}"}
    return form.format(*operands, all=", ".join(operands), bits=bits, **types)


def _converted(value: str, source: np.dtype, target: np.dtype) -> str:
    if source.kind != "f" or target.kind not in "iu":
        return value
    limits = np.iinfo(target)
    low, high = (literal(target.type(limit)) for limit in (limits.min, limits.max))
    return f"saturate({value}, {low}, {high})"
