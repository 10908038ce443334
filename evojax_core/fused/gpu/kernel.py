"""Runs the passes in order, and chooses a block size for the work and the GPU."""

import dataclasses
import importlib.resources
from collections.abc import Sequence
from typing import NamedTuple

from jax import ShapeDtypeStruct
from jax.extend.mlir import ir

from evojax_core.fused.allocate import allocate
from evojax_core.fused.gpu.emit import emit
from evojax_core.fused.gpu.lower import GpuLowering
from evojax_core.fused.gpu.schedule import WARP, GpuScheduler, next_power_of_two
from evojax_core.fused.graph import UnsupportedError
from evojax_core.fused.program import Barrier, walk
from evojax_core.fused.read import read
from evojax_core.fused.schedule import Schedule
from evojax_core.fused.simplify import simplify

# A kernel's parameters may take 4 KB.
_MAX_POINTERS = 512
_MAX_THREADS = 512
_ALIGNMENT = 16
_REGISTERS_PER_MULTIPROCESSOR = 65536
_MIN_REGISTERS_PER_THREAD = 64
# What the driver keeps of each block's shared memory.
_RESERVED_SHARED_BYTES = 1024


class Gpu(NamedTuple):
    """The properties of a GPU that a kernel is generated for. The defaults are an H100's.

    Attributes:
        ptx_version: The newest that its driver reads. The default is that of CUDA 13.0.
    """

    compute_capability: int = 90
    multiprocessors: int = 132
    max_shared_bytes: int = 227 * 1024
    ptx_version: tuple[int, int] = (9, 0)


@dataclasses.dataclass(frozen=True)
class GpuKernel:
    """A function, as the source of a kernel that runs it once in each thread block.

    Attributes:
        outputs: The function's results, for one block.
        min_blocks: How many blocks should fit on a multiprocessor, which limits their registers.
        shared_bytes, scratch_bytes: The shared and the global memory that each block works in.
        barriers: How many the text has.
    """

    body: str
    outputs: tuple[ShapeDtypeStruct, ...]
    gpu: Gpu
    threads: int
    min_blocks: int
    shared_bytes: int
    scratch_bytes: int
    barriers: int

    def source(self, platform_header: str) -> str:
        """The whole text, after the header "cuda.h" or "host.h"."""
        sizes = {
            "THREADS": self.threads,
            "MIN_BLOCKS": self.min_blocks,
            "SHARED_BYTES": self.shared_bytes,
        }
        definitions = "".join(f"#define {name} {size}\n" for name, size in sizes.items())
        return "\n".join([definitions, header("scalars.h"), header(platform_header), self.body])


def header(name: str) -> str:
    return (importlib.resources.files(__package__) / "include" / name).read_text("utf-8")


def generate_for_gpu(
    module: ir.Module, batched: Sequence[bool], blocks: int, gpu: Gpu, threads: int | None = None
) -> GpuKernel:
    """Compile StableHLO to a kernel's source, or raise `UnsupportedError`.

    Args:
        batched: For each argument, whether every block has its own.
        blocks: How many blocks will run at once. Only speed depends on it.
        threads: The block size, a multiple of 32. By default it suits the work.
    """
    main = read(module)
    outputs = tuple(ShapeDtypeStruct(result.shape, result.dtype) for result in main.results)
    if (pointers := len(main.parameters) + len(outputs)) >= _MAX_POINTERS:
        raise UnsupportedError(f"{pointers:,} arrays as arguments and results")
    simplify(main, parallel=True)
    scheduled = GpuScheduler().schedule(main)
    blocks_per_multiprocessor = -(-blocks // gpu.multiprocessors)
    threads = threads or _block_size(scheduled, blocks_per_multiprocessor)
    program = GpuLowering(scheduled, threads).program()
    allocation = allocate(program, gpu.max_shared_bytes, _ALIGNMENT)
    shared_bytes = allocation.nbytes["shared"]
    min_blocks = min(
        blocks_per_multiprocessor,
        (gpu.max_shared_bytes + _RESERVED_SHARED_BYTES) // (shared_bytes + _RESERVED_SHARED_BYTES),
        _REGISTERS_PER_MULTIPROCESSOR // (_MIN_REGISTERS_PER_THREAD * max(threads, 2 * WARP)),
    )
    return GpuKernel(
        body=emit(program, allocation, batched, threads),
        outputs=outputs,
        gpu=gpu,
        threads=threads,
        min_blocks=min_blocks,
        shared_bytes=shared_bytes,
        scratch_bytes=allocation.nbytes["scratch"],
        barriers=sum(isinstance(step, Barrier) for step, _ in walk(program.steps)),
    )


def _block_size(scheduled: Schedule, blocks_per_multiprocessor: int) -> int:
    """Few blocks need many threads to finish soon. Many blocks waste least with few threads."""
    sizes = [
        group.nodes[0].size
        for groups in scheduled.groups.values()
        for group in groups
        if group.kind == "arrays" and group.is_repeated
    ]
    elements_per_thread = 1 if blocks_per_multiprocessor <= 2 else 16
    threads = next_power_of_two(max(sizes, default=1) / elements_per_thread)
    return min(max(threads, WARP), _MAX_THREADS)
