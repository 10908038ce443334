"""A compiler from StableHLO to one kernel, for a CPU or a GPU, that runs a whole function.

Its loops and branches run inside the kernel. The passes, in order, are `read`, `simplify`,
`schedule`, `lower`, `allocate` and `emit`. `cpu/` and `gpu/` have each platform's parts of them.

Example:
    >>> module = stablehlo(lambda x: jnp.sort(x).cumsum(), jax.ShapeDtypeStruct((50,), "float32"))
    >>> [sums] = generate_for_cpu(module, batched=[True])([np.ones((1000, 50))], rows=1000)
"""

from evojax_core.fused.cpu.kernel import CpuKernel, generate_for_cpu
from evojax_core.fused.gpu.kernel import Gpu, GpuKernel, generate_for_gpu
from evojax_core.fused.gpu.launch import launch
from evojax_core.fused.graph import UnsupportedError
from evojax_core.fused.read import stablehlo

__all__ = [
    "CpuKernel",
    "Gpu",
    "GpuKernel",
    "UnsupportedError",
    "generate_for_cpu",
    "generate_for_gpu",
    "launch",
    "stablehlo",
]
