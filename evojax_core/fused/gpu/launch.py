"""From a kernel to an operation within a JAX program."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, ShapeDtypeStruct

from evojax_core._compat import launch_ptx
from evojax_core.fused.gpu import cuda, host
from evojax_core.fused.gpu.kernel import GpuKernel


def launch(
    kernel: GpuKernel, arguments: Sequence[Array], blocks: int, platform: str
) -> list[Array]:
    """The kernel's results, each with a leading axis of blocks, as batched arguments have too.

    It builds the kernel for the platform, "gpu" or "cpu", unless that is already on disk.
    """
    shapes = [ShapeDtypeStruct((blocks, *x.shape), x.dtype) for x in kernel.outputs]
    scratch = ShapeDtypeStruct((blocks, max(kernel.scratch_bytes, 1)), np.uint8)
    results = [*(shape for shape in shapes if shape.size), scratch]
    operands = [argument for argument in arguments if argument.size]
    if platform == "cpu":
        made = jax.ffi.ffi_call(host.ffi_target(kernel), results)(*operands)
    else:
        sizes = blocks, kernel.threads, kernel.shared_bytes
        made = launch_ptx(cuda.ptx(kernel), "fused", operands, results, *sizes)
    filled = iter(made)
    return [next(filled) if x.size else jnp.zeros(x.shape, x.dtype) for x in shapes]
