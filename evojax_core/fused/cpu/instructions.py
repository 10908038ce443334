"""The LLVM instructions for each elementwise operation, with XLA's semantics.

Integers wrap, dividing by zero does not trap, shifts may be of any size, and a conversion to an
integer saturates.
"""

from collections.abc import Sequence

import numpy as np
from numpy.polynomial import Polynomial

from evojax_core.fused.cpu import machine
from evojax_core.fused.cpu.assembler import REGISTER_BYTES, Assembler, Value, literal, llvm_type
from evojax_core.fused.graph import BOOL, Node, UnsupportedError
from evojax_core.fused.operations import LIBRARY

_FLOAT = {"add": "fadd", "subtract": "fsub", "multiply": "fmul", "divide": "fdiv"}
_FLOAT_INTRINSICS = {
    **{name: name for name in ("ceil", "floor", "fma", "sqrt")},
    "abs": "fabs",
    "round_nearest_afz": "round",
    "round_nearest_even": "roundeven",
}
_BITWISE = {"and": "and", "or": "or", "xor": "xor"}
_INTEGER = {**_BITWISE, "add": "add", "subtract": "sub", "multiply": "mul"}
_BOOL = {**_BITWISE, "add": "or", "maximum": "or", "multiply": "and", "minimum": "and"}
_SHIFTS = {"shift_left": "shl", "shift_right_logical": "lshr", "shift_right_arithmetic": "ashr"}
_DIVISION_COST = 8
_LIBRARY_COST = 30
# Past this, tanh rounds to 1 in float32.
_TANH_LIMIT = 9


def _lambert(terms: int) -> tuple[np.ndarray, np.ndarray]:
    """The coefficients in x² of P and Q, where x P / Q = x / (1 + x² / (3 + x² / (5 + ...)))."""
    numerator, denominator = Polynomial([0]), Polynomial([1])
    for k in reversed(range(terms)):
        numerator, denominator = (
            denominator,
            (2 * k + 1) * denominator + Polynomial([0, 1]) * numerator,
        )
    return numerator.coef, denominator.coef


_TANH = _lambert(14)


def compute(code: Assembler, node: Node, operands: Sequence[Value]) -> Value:
    if node.op == "compare":
        if operands[0].dtype.kind == "f" and node.attrs.get("compare_type") == "TOTALORDER":
            operands = [_total_order(code, operand) for operand in operands]
        return compare(code, node.attrs["comparison_direction"].lower(), *operands)
    if node.op == "bitcast_convert":
        return code.cast("bitcast", operands[0], node.dtype)
    if node.op == "convert":
        return _convert(code, operands[0], node.dtype)
    return _apply(code, node.op, *operands)


def compare(code: Assembler, direction: str, first: Value, second: Value) -> Value:
    """`direction` is "eq", "ne", "lt", "le", "gt" or "ge"."""
    if first.constant is not None and second.constant is not None:
        return literal(getattr(first.constant, f"__{direction}__")(second.constant), BOOL)
    if first.dtype.kind == "f":
        return code.binary("fcmp une" if direction == "ne" else f"fcmp o{direction}", first, second)
    sign = "" if direction in ("eq", "ne") else _sign(first)
    return code.binary(f"icmp {sign}{direction}", first, second)


def _apply(code: Assembler, op: str, *operands: Value) -> Value:
    if op == "select":
        return code.select(*operands)
    if op == "square":
        return _apply(code, "multiply", *operands, *operands)
    if op == "clamp":
        return _apply(code, "minimum", _apply(code, "maximum", *operands[:2]), operands[2])
    dtype = operands[0].dtype
    result = (_on_floats if dtype.kind == "f" else _on_integers)(code, op, *operands)
    if result is None:
        raise UnsupportedError(f"the operation {op!r} on {dtype}")
    return result


def _on_floats(code: Assembler, op: str, *operands: Value) -> Value | None:
    x, y = operands[0], operands[-1]
    zero, one, infinity = (literal(value, x.dtype) for value in (0, 1, np.inf))
    cost = _DIVISION_COST if op in ("divide", "sqrt") else 1
    if op in _FLOAT:
        return code.binary(_FLOAT[op], x, y, cost)
    if op in _FLOAT_INTRINSICS:
        return code.intrinsic(_FLOAT_INTRINSICS[op], *operands, cost=cost)
    match op:
        case "power" if y.constant in (1, 2):
            return x if y.constant == 1 else _apply(code, "square", x)
        case "tanh" if x.dtype.itemsize == 4:
            return _tanh(code, x)
        case "negate":
            return code.lanewise(x.dtype, "fneg {0}", x)
        case "maximum" | "minimum":
            return _extreme(code, "gt" if op == "maximum" else "lt", x, y)
        case "sign":
            unit = code.intrinsic("copysign", one, x)
            return code.select(code.binary("fcmp one", x, zero), unit, x)
        case "is_finite":
            return compare(code, "lt", _apply(code, "abs", x), infinity)
        case "rsqrt":
            return _apply(code, "divide", one, _apply(code, "sqrt", x))
        case "logistic":
            decay = _apply(code, "exponential", _apply(code, "negate", x))
            return _apply(code, "divide", one, _apply(code, "add", one, decay))
    return _call(code, LIBRARY[op], operands) if op in LIBRARY else None


def _extreme(code: Assembler, direction: str, x: Value, y: Value) -> Value:
    """The maximum or the minimum of floats, which is NaN if either is."""
    # The test for NaN goes to the operand for which it may fold, or leave the loop.
    y, x = sorted((y, x), key=lambda value: (value.constant is None, value.depth))
    # This is one instruction, which gives `x` if either is NaN.
    extreme = code.select(compare(code, direction, y, x), y, x)
    if y.constant is not None and not np.isnan(y.constant):
        return extreme
    integers = np.dtype(f"i{x.dtype.itemsize}")
    nan_bits = code.cast("sext", compare(code, "ne", y, y), integers)
    bits = code.binary("or", code.cast("bitcast", extreme, integers), nan_bits)
    return code.cast("bitcast", bits, x.dtype)


def _tanh(code: Assembler, x: Value) -> Value:
    """By Lambert's continued fraction, for float32. The library's takes three times as long."""
    square = _apply(code, "square", x)

    def polynomial(coefficients: np.ndarray) -> Value:
        total, *rest = (literal(k / _TANH[1][0], x.dtype) for k in coefficients[::-1])
        for coefficient in rest:
            total = _apply(code, "fma", total, square, coefficient)
        return total

    numerator, denominator = map(polynomial, _TANH)
    ratio = _apply(code, "divide", _apply(code, "multiply", x, numerator), denominator)
    one = literal(1, x.dtype)
    size = _apply(code, "minimum", _apply(code, "abs", ratio), one)
    is_saturated = compare(code, "gt", square, literal(_TANH_LIMIT**2, x.dtype))
    return code.intrinsic("copysign", code.select(is_saturated, one, size), x)


def _on_integers(code: Assembler, op: str, *operands: Value) -> Value | None:
    x, y = operands[0], operands[-1]
    zero, one = literal(0, x.dtype), literal(1, x.dtype)
    if instruction := (_BOOL if x.dtype == BOOL else _INTEGER).get(op):
        return code.binary(instruction, x, y)
    if op in _SHIFTS:
        last = literal(8 * x.dtype.itemsize - 1, np.dtype(f"u{x.dtype.itemsize}"))
        is_small = compare(code, "le", code.resize(y, last.dtype), last)
        if op == "shift_right_arithmetic":
            return code.binary("ashr", x, code.select(is_small, y, code.resize(last, x.dtype)))
        return code.select(is_small, code.binary(_SHIFTS[op], x, y), zero)
    match op:
        case "not":
            return code.binary("xor", x, literal(~x.dtype.type(0), x.dtype))
        case "negate":
            return code.binary("sub", zero, x)
        case "abs":
            return code.intrinsic("abs", x, flags=", i1 false") if x.dtype.kind == "i" else x
        case "sign":
            at_most_one = _apply(code, "minimum", x, one)
            is_signed = x.dtype.kind == "i"
            return _apply(code, "maximum", at_most_one, literal(-is_signed, x.dtype))
        case "maximum" | "minimum":
            return code.intrinsic(_sign(x) + op[:3], x, y)
        case "popcnt":
            return code.intrinsic("ctpop", x, cost=_DIVISION_COST)
        case "count_leading_zeros":
            return code.intrinsic("ctlz", x, flags=", i1 false", cost=_DIVISION_COST)
        case "divide" | "remainder":
            return _divide(code, op, x, y)
    return None


def _divide(code: Assembler, op: str, x: Value, y: Value) -> Value:
    """The processor would trap on a divisor of 0, and on the least integer divided by -1."""
    zero, one, all_ones = (literal(k, x.dtype) for k in (0, 1, ~x.dtype.type(0)))
    if y.width > 1:
        # A lane of padding gets some definite value, which is then guarded like any other.
        y = code.lanewise(y.dtype, "freeze {0}", y, cost=0)
    is_zero = compare(code, "eq", y, zero)
    is_minus_one = compare(code, "eq", y, all_ones) if x.dtype.kind == "i" else literal(0, BOOL)
    divisor = code.select(is_zero, one, code.select(is_minus_one, one, y))
    result = code.binary(_sign(x) + op[:3], x, divisor, _DIVISION_COST)
    if op == "remainder":
        return code.select(is_zero, x, result)
    negated = code.select(is_minus_one, _apply(code, "negate", result), result)
    return code.select(is_zero, all_ones, negated)


def _convert(code: Assembler, x: Value, dtype: np.dtype) -> Value:
    if dtype == BOOL:
        return compare(code, "ne", x, literal(0, x.dtype))
    if x.dtype.kind != "f":
        is_float = dtype.kind == "f"
        return code.cast(f"{_sign(x)}itofp", x, dtype) if is_float else code.resize(x, dtype)
    if dtype.kind == "f":
        if dtype == x.dtype:
            return x
        return code.cast("fpext" if dtype.itemsize > x.dtype.itemsize else "fptrunc", x, dtype)
    result = code.cast("fptosi" if dtype.kind == "i" else "fptoui", x, dtype)
    for direction, limit in [("le", np.iinfo(dtype).min), ("ge", np.iinfo(dtype).max)]:
        is_beyond = compare(code, direction, x, literal(limit, x.dtype))
        result = code.select(is_beyond, literal(limit, dtype), result)
    return code.select(compare(code, "ne", x, x), literal(0, dtype), result)


def _total_order(code: Assembler, x: Value) -> Value:
    """Integers that are in IEEE 754's total order of the floats."""
    bits = code.cast("bitcast", x, np.dtype(f"i{x.dtype.itemsize}"))
    signs = code.binary("ashr", bits, literal(8 * x.dtype.itemsize - 1, bits.dtype))
    return code.binary("xor", bits, code.binary("lshr", signs, literal(1, bits.dtype)))


def _call(code: Assembler, function: str, operands: Sequence[Value]) -> Value:
    """A function of the C library. Scalars use its vector form too, which rounds differently."""
    dtype = operands[0].dtype
    width = max(operand.width for operand in operands)
    function += "f" * (dtype.itemsize == 4)
    lanes = REGISTER_BYTES // dtype.itemsize
    name = f"_ZGVdN{lanes}{'v' * len(operands)}_{function}"
    if not machine.has_function(name):
        name, lanes = function, 1
    kind = llvm_type(dtype, lanes)
    code.write(f"declare {kind} @{name}({', '.join([kind] * len(operands))}) memory(none)")
    operands = [code.splat(operand, width) for operand in operands]
    results = []
    # Padding could hold values for which the library is slow.
    active = min(code.active, width)
    for start in range(0, active, lanes):
        taken = [min(lane, active - 1) for lane in range(start, start + lanes)]
        parts = [code.shuffle([operand], taken) for operand in operands]
        text = f"call {kind} @{name}({', '.join(map(str, parts))})"
        results.append(code.make(dtype, lanes, text, parts, _LIBRARY_COST))
    return code.vector(results, width)


def _sign(value: Value) -> str:
    return "s" if value.dtype.kind == "i" else "u"
