"""Small dense matrices, at full precision on every device.

A library call for each of many small matrices costs more than its arithmetic, so small sizes are
written as elementwise kernels over the whole batch.
"""

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int, Num

from evojax_core.kernels.trees import index_at
from evojax_core.kernels.xla.primitives import materialize, platform_kernel, unfused
from evojax_core.kernels.xla.target import FUSED_CPU, FUSED_GPU, current_target

_MAX_UNROLLED_TERMS = 16
_MAX_LOOP_CHOLESKY = 48
# Past this size LAPACK gains more than fusing does, so the run is left to XLA.
_MAX_FUSED_CPU_CHOLESKY = 100
_MAX_CUMSUM_BY_MATMUL = 256


def outer_sum(first: Float[Array, "k m"], second: Float[Array, "k n"]) -> Float[Array, "m n"]:
    """firstᵀ second: the sum of the outer products of their rows."""
    return _outer_sum(first[None], second[None])[0]


def column_sums(matrix: Num[Array, "rows columns"]) -> Num[Array, " columns"]:
    """The sum over the first axis, for which XLA's reduction is far slower if rows are long."""
    if len(matrix) <= _MAX_UNROLLED_TERMS:
        return sum(matrix[1:], matrix[0])
    return jnp.matmul(jnp.ones(len(matrix), matrix.dtype), matrix, precision="highest")


def running_sums(counts: Int[Array, "*batch n"]) -> Int[Array, "*batch n"]:
    """`cumsum` along the last axis, for small integers. A short one is faster as a matmul."""
    if counts.shape[-1] > _MAX_CUMSUM_BY_MATMUL or current_target() is FUSED_CPU:
        return jnp.cumsum(counts, axis=-1, dtype=counts.dtype)
    ones = np.tri(counts.shape[-1], dtype=np.float32).T
    return jnp.matmul(counts.astype(jnp.float32), ones).astype(counts.dtype)


def cholesky(matrix: Float[Array, "n n"], vector: Float[Array, " n"]) -> tuple[Array, Array]:
    """The upper Cholesky factor U of a well-conditioned matrix UᵀU, and `vector` U⁻¹.

    The results hold NaN if the matrix is not positive definite.
    """
    augmented = _cholesky(matrix[None], vector[None])[0]
    return augmented[:, :-1], augmented[:, -1]


def _matmul(first: Array, second: Array) -> Array:
    # GPU matmuls default to TF32, which keeps ten bits of each input's mantissa.
    return jnp.matmul(first.mT, second, precision="highest")


def _unrolled_matmul(first: Array, second: Array) -> Array:
    terms = [first[:, k, :, None] * second[:, k, None, :] for k in range(first.shape[1])]
    return sum(terms[1:], terms[0])


def _outer_sum_on_cpu(first: Array, second: Array) -> Array:
    if first.shape[1] <= _MAX_UNROLLED_TERMS:
        return unfused(_unrolled_matmul, first, second)
    # XLA's fast CPU matmul is used only if the transpose is materialised, not folded into the dot.
    return jnp.matmul(unfused(jnp.matrix_transpose, first), second)


def _outer_sum_default(first: Array, second: Array) -> Array:
    if first.shape[1] > _MAX_UNROLLED_TERMS:
        return _matmul(first, second)
    first, second = materialize((first, second))
    return (first[..., None] * second[:, :, None]).sum(axis=1)


def _factor_lax(matrices: Array, vectors: Array) -> Array:
    # LAPACK and cuSOLVER are column-major, so both transposes are free.
    lower = lax.linalg.cholesky(matrices.mT, symmetrize_input=False)
    solved = lax.linalg.triangular_solve(lower, vectors[..., None], left_side=True, lower=True)
    return jnp.concatenate([lower.mT, solved], axis=2)


def _factor_on_cpu(matrices: Array, vectors: Array) -> Array:
    is_large = matrices.shape[1] > _MAX_LOOP_CHOLESKY
    return (_factor_lax if is_large else _factor_in_loop)(matrices, vectors)


def _factor_in_loop(matrices: Array, vectors: Array) -> Array:
    """Gaussian elimination on [matrix | vector], one pivot per iteration, across the batch."""
    size = matrices.shape[1]
    columns = jnp.arange(size + 1, dtype=jnp.int32)[:, None]

    def pivot_row(matrix: Array, pivot: Array) -> Array:
        row = index_at(matrix, pivot)
        diagonal = index_at(row, pivot, keepdims=True)
        return jnp.where(columns >= pivot, row / jnp.sqrt(diagonal), 0)

    def eliminate(pivot: Array, matrix: Array) -> Array:
        row = unfused(pivot_row, matrix, pivot)
        # Subtracting 1 from the pivot row's multiplier makes this update store the finished row.
        multipliers = row[:size] - (columns[:size] == pivot).astype(row.dtype)
        return matrix - multipliers[:, None] * row

    start = unfused(_batch_last, matrices, vectors)
    factors = lax.fori_loop(jnp.int32(0), jnp.int32(size), eliminate, start)
    return jnp.triu(factors.transpose(2, 0, 1))


def _factor_default(matrices: Array, vectors: Array) -> Array:
    """An unrolled factorisation, with one kernel for each row of U."""
    size = matrices.shape[1]
    if size > _MAX_UNROLLED_TERMS:
        target = current_target()
        in_loop = target is FUSED_GPU or (target is FUSED_CPU and size <= _MAX_FUSED_CPU_CHOLESKY)
        return (_factor_in_loop if in_loop else _factor_lax)(matrices, vectors)
    columns = jnp.arange(size + 1, dtype=jnp.int32)[:, None]
    rows = list[Array]()
    for pivot, row in enumerate(materialize(_batch_last(matrices, vectors))):
        row -= sum(earlier[pivot] * earlier for earlier in rows)
        rows.append(materialize(jnp.where(columns >= pivot, row / jnp.sqrt(row[pivot]), 0)))
    return jnp.stack(rows).transpose(2, 0, 1)


def _batch_last(matrices: Array, vectors: Array) -> Array:
    """[matrix | vector], with the batch as the last axis, along which XLA vectorises."""
    return jnp.concatenate([matrices.transpose(1, 2, 0), vectors.T[:, None]], axis=1)


_outer_sum = platform_kernel("outer_sum", _outer_sum_on_cpu, _outer_sum_default, _matmul)
_cholesky = platform_kernel("cholesky_solve", _factor_on_cpu, _factor_default, _factor_lax)
