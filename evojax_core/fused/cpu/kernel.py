"""Runs the passes in order, and calls the machine code on NumPy arrays."""

import dataclasses
import functools
import json
import platform
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from jax import ShapeDtypeStruct
from jax.extend.mlir import ir
from jax.typing import ArrayLike

from evojax_core._cache import cached_bytes
from evojax_core.fused.allocate import allocate
from evojax_core.fused.cpu import machine
from evojax_core.fused.cpu.emit import emit
from evojax_core.fused.cpu.lower import CpuLowering
from evojax_core.fused.cpu.optimize import optimize
from evojax_core.fused.cpu.schedule import CpuScheduler
from evojax_core.fused.graph import UnsupportedError
from evojax_core.fused.read import read, without_erf_inv
from evojax_core.fused.simplify import simplify

_CACHE_LINE = 64


@dataclasses.dataclass(frozen=True)
class CpuKernel:
    """A function, as an LLVM module that runs it for each row of a batch.

    Attributes:
        inputs, outputs: The function's arguments and results, for one row.
        batched: For each input, whether every row has its own.
        scratch_bytes: The memory that one call works in.
    """

    text: str
    inputs: tuple[ShapeDtypeStruct, ...]
    batched: tuple[bool, ...]
    outputs: tuple[ShapeDtypeStruct, ...]
    scratch_bytes: int

    @functools.cached_property
    def compiled(self) -> machine.Function:
        return machine.Function(self.text)

    @property
    def is_compiled(self) -> bool:
        return "compiled" in vars(self)

    def __call__(self, arguments: Sequence[ArrayLike], rows: int) -> list[np.ndarray]:
        """The results, each with a leading axis of rows, as batched arguments have too."""
        arrays = []
        for argument, like, is_batched in zip(arguments, self.inputs, self.batched, strict=True):
            arrays.append(np.ascontiguousarray(argument, like.dtype))
            # The machine code trusts these sizes.
            if arrays[-1].size != like.size * (rows if is_batched else 1):
                raise ValueError(f"An argument of shape {arrays[-1].shape} does not fit {like}.")
        results = [np.empty((rows, *like.shape), like.dtype) for like in self.outputs]
        scratch = np.empty(self.scratch_bytes + _CACHE_LINE, np.uint8)
        pointers = [x.ctypes.data for x in (*arrays, *(x for x in results if x.size), scratch)]
        pointers[-1] += -pointers[-1] % _CACHE_LINE
        self.compiled(pointers, rows)
        return results


def generate_for_cpu(module: ir.Module, batched: Sequence[bool]) -> CpuKernel:
    """Compile StableHLO to LLVM IR, or raise `UnsupportedError`."""
    if not machine.is_supported():
        raise UnsupportedError("this machine: it needs Linux with glibc, and an x86-64 with AVX2")
    main = read(without_erf_inv(module))
    inputs, outputs = (
        tuple(ShapeDtypeStruct(node.shape, node.dtype) for node in nodes)
        for nodes in (main.parameters, main.results)
    )

    def build() -> bytes:
        simplify(main, parallel=False)
        optimize(main)
        program = CpuLowering(CpuScheduler().schedule(main)).program()
        allocation = allocate(program, 0, _CACHE_LINE)
        return json.dumps(
            [emit(program, allocation, batched), allocation.nbytes["scratch"]]
        ).encode()

    key = module.operation.get_asm(), tuple(batched), _compiler_sources(), platform.libc_ver()
    text, scratch_bytes = json.loads(cached_bytes(key, build))
    return CpuKernel(text, inputs, tuple(batched), outputs, scratch_bytes)


@functools.cache
def _compiler_sources() -> list[bytes]:
    """They are part of the key on disk, so that a changed compiler never meets its old output."""
    return [path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py"))]
