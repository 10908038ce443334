"""The elementwise operations that both code generators implement, by their StableHLO names."""

# Those that the C library has, with their names there.
LIBRARY = {
    **{name: name for name in ("cbrt", "log", "tan", "tanh", "erf", "erfc", "atan2")},
    **{name: name for name in ("asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh")},
    **{name: name for name in ("exp2", "log2", "lgamma")},
    "cosine": "cos",
    "exponential": "exp",
    "exponential_minus_one": "expm1",
    "log_plus_one": "log1p",
    "next_after": "nextafter",
    "power": "pow",
    "remainder": "fmod",
    "sine": "sin",
}
# These take tens of instructions, and the rest one or two.
EXPENSIVE = {*LIBRARY, "divide", "erf_inv", "logistic", "rsqrt", "sqrt"}
ELEMENTWISE = {
    *EXPENSIVE,
    *("abs", "add", "fma", "multiply", "negate", "sign", "square", "subtract"),
    *("ceil", "floor", "is_finite", "round_nearest_afz", "round_nearest_even"),
    *("and", "count_leading_zeros", "not", "or", "popcnt", "xor"),
    *("shift_left", "shift_right_arithmetic", "shift_right_logical"),
    *("bitcast_convert", "clamp", "compare", "convert", "maximum", "minimum", "select"),
}
