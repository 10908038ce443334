"""The fused compiler against XLA. The kernels run on the GPU if there is one."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import random_programs
from hypothesis import given, settings
from hypothesis import strategies as st
from jax import lax

from evojax_core import _cache, fused
from evojax_core.fused import indexing
from evojax_core.fused.cpu import machine
from evojax_core.fused.gpu import cuda


def all_pairs(values):
    """Two arguments for one block."""
    return [grid.reshape(1, -1) for grid in np.meshgrid(values, values)]


def comparisons(x, y):
    return [op(x, y) for op in (lax.eq, lax.ne, lax.lt, lax.le, lax.gt, lax.ge, lax.max, lax.min)]


@settings(max_examples=15)
@given(
    random_programs.programs(),
    st.sampled_from([32, 64, 256]),
    st.sampled_from([0, 2000, 200_000]),
)
def test_random_programs_agree_exactly(check, program, threads, shared_bytes):
    function, arguments = program
    kernel = check(function, *arguments, threads=threads, max_shared_bytes=shared_bytes)
    assert kernel.shared_bytes <= shared_bytes


@pytest.mark.parametrize("length", [1, 3, 7, 16, 25, 33, 70])
def test_no_lane_of_a_cpu_vector_is_lost_or_counted_twice(check, length):
    def function(x, rows):
        product = x.T @ x
        reductions = x.sum(0), x.sum(1), x.max(), x.argmin(1), x.cumsum(0), product // (x[0] + 1)
        moved = x.at[rows].add(x[:3]), x[rows, ::-1], x.ravel()[::2], jnp.stack([x, -x], -1)
        return reductions, moved, lax.fori_loop(0, 3, lambda _, y: y * 2 + y[0], x)

    x = np.random.default_rng(length).integers(9, size=(2, 5, length), dtype=np.int32)
    check(function, x, np.int32([[0, 4, 0], [2, 2, 1]]), gpu=False)


def test_an_initial_value_that_is_no_identity_counts_once_on_a_cpu():
    if not machine.is_supported():
        pytest.skip("needs the CPU's kernels")

    def function(x):
        return [lax.reduce(x, np.int32(70), op, (0,)) for op in (lax.add, lax.max)]

    x = np.arange(16, dtype=np.int32)
    total, largest = fused.generate_for_cpu(fused.stablehlo(function, x), [True])([x], 1)
    assert (total, largest) == (190, 70)


def test_tanh_is_within_five_ulps_on_a_cpu():
    if not machine.is_supported():
        pytest.skip("needs the CPU's kernels")
    x = np.float32([*np.linspace(-12, 12, 20_001), 1e-20, 1e30, -np.inf])
    [[ours]] = fused.generate_for_cpu(fused.stablehlo(jnp.tanh, x), [True])([x], 1)
    np.testing.assert_array_max_ulp(ours, np.float32(np.tanh(np.float64(x))), 5)
    assert np.abs(ours).max() == 1


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "uint32", "int64", "uint64"])
def test_integer_arithmetic_wraps_and_never_traps(check, dtype):
    limits = np.iinfo(dtype)
    small = np.array([0, 1, 2, 7, -1, -3, limits.bits - 1, limits.bits, 100]).astype(dtype)
    binary = [lax.add, lax.sub, lax.mul, lax.div, lax.rem, lax.bitwise_and, lax.bitwise_or]
    binary += [lax.bitwise_xor, lax.shift_left, lax.shift_right_logical, lax.shift_right_arithmetic]
    unary = [lax.neg, jnp.abs, lax.sign, lax.bitwise_not, lax.population_count, lax.clz, lax.square]

    def function(x, y):
        converted = [
            x.astype(to) for to in (bool, "uint8", "int32", "uint64", "float32", "float64")
        ]
        results = [*(op(x, y) for op in binary), *(op(x) for op in unary), *converted]
        return results, comparisons(x, y), lax.clamp(y, x, y + y), (x < y) ^ ~(x > 0) & (y > 0)

    check(function, *all_pairs(np.append(small, np.array([limits.min, limits.max], dtype))))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_float_arithmetic_keeps_nan_and_infinity_and_conversions_saturate(check, dtype):
    binary = [lax.add, lax.sub, lax.mul, lax.div, lax.rem]
    unary = [lax.neg, lax.abs, lax.sign, lax.floor, lax.ceil, lax.round, jnp.round, lax.is_finite]

    def function(x, y):
        converted = [x.astype(to) for to in (bool, "int8", "int32", "uint32", "int64", "float32")]
        results = [*(op(x, y + y) for op in binary), *(op(x) for op in unary), *converted]
        halves = lax.bitcast_convert_type(x, jnp.uint16)
        ordered = jnp.sort(x), jnp.argsort(x), lax.top_k(x[:12], 5), jnp.argmax(x), x.max()
        return results, comparisons(x, y), halves, lax.bitcast_convert_type(halves, dtype), ordered

    values = np.array([0, -0.0, 0.5, -1.5, 2.5, 300, 3e9, -1e19, np.inf, -np.inf, np.nan], dtype)
    check(function, *all_pairs(values), tolerance=1)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_library_functions_agree_to_rounding(check, dtype):
    unary = [lax.sqrt, lax.rsqrt, lax.cbrt, lax.exp, lax.expm1, lax.log, lax.log1p, lax.logistic]
    unary += [lax.sin, lax.cos, lax.tan, lax.asin, lax.acos, lax.atan, lax.erf, lax.erfc]
    unary += [lax.sinh, lax.cosh, lax.tanh, lax.asinh, lax.acosh, lax.atanh, lax.erf_inv]

    def function(x, y):
        return (
            [op(x) for op in unary],
            lax.lgamma(jnp.abs(x)),
            lax.pow(x, y),
            lax.atan2(x, y),
            lax.nextafter(x, y),
        )

    values = np.array([0, 1e-3, 0.3, -0.9, 1, 2, -3.5, np.nan], dtype)
    check(function, *all_pairs(values), tolerance=64)


@pytest.mark.parametrize("shape", [(41, 2), (64, 1), (203, 3)])
def test_long_sorts_are_stable(check, shape):
    def function(x):
        return jnp.argsort(x, axis=0), jnp.argsort(x.T, descending=True)

    ties = np.random.default_rng(0).choice([-1, -0.0, 0, 2, 5, np.inf, np.nan], (2, *shape))
    check(function, np.float32(ties))


def test_only_an_index_that_may_be_out_of_range_is_clamped(check):
    def safe(x, at):
        return x.at[(at >> 5).astype("int32") + 2].get(wrap_negative_indices=False)

    def unsafe(x, at):
        indices = (at >> 4, at + np.uint8(250), at.astype("int8") * 2, at.astype("int32") - 3)
        return [jnp.take(x, index, mode="clip") for index in indices]

    arguments = np.arange(10, dtype=np.float32)[None], np.arange(256, dtype=np.uint8)[None]
    assert "clamp_index" not in check(safe, *arguments).body
    check(unsafe, *arguments)


def test_jax_random_numbers_agree(check):
    def function(words):
        first, second = jax.random.split(jax.random.wrap_key_data(words))
        return jax.random.normal(first, (5, 7), "float32"), jax.random.permutation(second, 20)

    check(function, np.arange(6, dtype=np.uint32).reshape(3, 2), tolerance=64)


def test_constants_and_empty_arrays(check):
    table = np.array([1.5, np.nan, -np.inf, 4], np.float32)
    mask = np.array([True, False, False, True, True, False, True, False, True])

    def function(at, empty):
        looked_up = jnp.asarray(table)[at], jnp.asarray(mask)[at], jnp.full(3, False)
        return looked_up, empty + 1, empty.sum(axis=0), empty.T @ empty, jnp.pad(empty, 1)

    check(function, np.array([[0, 1, 2, 3, 8, 50]]), np.zeros((1, 0, 3), np.float32))


def test_a_carry_that_is_updated_elementwise_is_stored_once(check):
    def function(x):
        return lax.fori_loop(0, 3, lambda _, x: x * x + x.max(), x)

    x = np.arange(2000, dtype=np.int32).reshape(2, 1000)
    assert check(function, x).shared_bytes < 1.1 * x[0].nbytes


def test_a_log_that_a_loop_appends_to_stays_in_global_memory(check):
    def function(log):
        return lax.fori_loop(0, 5, lambda i, log: log.at[i].set(log[i + 1] * 2), log)

    log = np.arange(8000, dtype=np.int32).reshape(2, 1000, 4)
    kernel = check(function, log)
    assert kernel.shared_bytes < 100
    assert kernel.scratch_bytes == log[0].nbytes


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: jnp.convolve(x, x[:3]), "the operation 'convolution'"),
        (lambda x: x.astype(jnp.bfloat16), "the type tensor<3000xbf16>"),
        (jnp.sort, "a sort of 3,000 elements"),
        (lambda x: lax.reduce_window(x, 0.0, lax.add, [2], [2], "VALID"), "a reduce_window"),
        (lambda x: x[:1] @ np.arange(1 << 19, dtype=x.dtype)[None], "a constant of 2,097,152"),
        (lambda x: jax.ffi.ffi_call("elsewhere", jax.typeof(x))(x), "function 'elsewhere'"),
    ],
)
def test_what_is_not_supported_is_named(kernel_of, function, message):
    with pytest.raises(fused.UnsupportedError, match=message):
        kernel_of(function, np.ones((1, 3000), np.float32))


def test_a_kernel_builds_for_an_h100_without_one(kernel_of):
    pytest.importorskip("cuda.bindings")
    arguments = random_programs.arguments([(8, 17), (32,), (3, 32)], ["float32"] * 3, seed=0)
    function = random_programs.program(random_programs.OPERATIONS, 0)
    text = cuda.ptx(kernel_of(function, *arguments, compute_capability=90, ptx_version=(9, 0)))
    assert ".version 9.0\n.target sm_90" in text


def test_a_program_always_gives_the_same_text(kernel_of):
    arguments = random_programs.arguments([(8, 5), (17,), (3, 32)], ["int32"] * 3, seed=0)
    first, second = (
        kernel_of(random_programs.program(random_programs.OPERATIONS, 0), *arguments).body
        for _ in range(2)
    )
    assert first == second


def test_a_file_is_built_once_even_if_the_cache_cannot_be_written(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    built = []

    def build(path):
        built.append(path.write_text("kernel"))

    for folder in ("folder", "folder", "file", "file"):
        monkeypatch.setenv("EVOJAX_CORE_CACHE", str(tmp_path / folder))
        assert _cache.cached_kernel([str(tmp_path)], ".ptx", build).read_text() == "kernel"
    assert len(built) == 2
    assert len(list((tmp_path / "folder" / "kernels").iterdir())) == 1


def evaluated(index, i):
    def term_value(term):
        if isinstance(term, indexing.Variable):
            return i
        base = evaluated(term.base, i)
        if isinstance(term, indexing.Clamped):
            return np.clip(base, 0, term.high)
        assert (base >= 0).all()
        is_quotient = isinstance(term, indexing.Quotient)
        return base // term.divisor if is_quotient else base % (term.high + 1)

    return index.constant + sum((k * term_value(term) for term, k in index.terms.items()), 0 * i)


@settings(max_examples=300)
@given(st.lists(st.tuples(st.integers(1, 12), *[st.integers(-12, 12)] * 3), max_size=4))
def test_simplified_indices_keep_their_values_and_bounds(steps):
    i = np.arange(120)
    index = indexing.counter("i", len(i))
    expected = i
    for divisor, first, second, constant in steps:
        index = indexing.dot(divmod(index, divisor), [first, second], constant)
        expected = expected // divisor * first + expected % divisor * second + constant
        np.testing.assert_array_equal(evaluated(index, i), expected)
        assert index.low <= expected.min() <= expected.max() <= index.high
    np.testing.assert_array_equal(evaluated(index.clamped(9), i), np.clip(expected, 0, 9))


@given(st.lists(st.integers(1, 12), max_size=4), st.sampled_from([1, 2, 4]))
def test_unravelling_and_ravelling_an_index_cancel(sizes, vector):
    shape = (*sizes, vector)
    index = indexing.counter("i", int(np.prod(sizes))) * vector + (vector - 1)
    assert indexing.ravel(indexing.unravel(index, shape), shape) == index
