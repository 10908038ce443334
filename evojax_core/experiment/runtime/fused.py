"""`run_chunk` as one fused kernel, for a CPU or a GPU, and when to prefer that to XLA."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax import Array, ShapeDtypeStruct
from jax.extend.mlir import ir
from jax.typing import ArrayLike

from evojax_core import fused
from evojax_core.experiment.plan.call import Call
from evojax_core.experiment.plan.gc_control import gc_disabled
from evojax_core.experiment.plan.grouping import MAX_BYTES_PER_RUN, Group, SharedInputs
from evojax_core.experiment.plan.placement import local_devices
from evojax_core.experiment.plan.structure import Structure, bytes_in, layout_of
from evojax_core.experiment.runtime.executable import (
    Executable,
    advance_batch,
    cached_until_cleared,
)
from evojax_core.fused.cpu import machine
from evojax_core.fused.gpu import cuda
from evojax_core.kernels.digests import digest
from evojax_core.kernels.random.threefry import is_key, unwrap_key
from evojax_core.kernels.xla.target import FUSED_CPU, FUSED_GPU, Target, traced_for
from evojax_core.spaces import Weights

# The largest array of a run for which a fused kernel is the default on a CPU.
_MAX_CPU_BYTES = 1 << 19


def _one_run(
    structure: Structure, batched: tuple[bool, ...], target: Target
) -> tuple[ir.Module, list[bool]]:
    """The chunk for a batch of one run, and whether runs differ in each of its arguments."""
    inputs = list(structure.leaves)
    # A run sees only its own inputs, so a switch on one of them stays a branch.
    chunk = functools.partial(advance_batch, structure, (False,) * len(inputs))
    state = [ShapeDtypeStruct((1, *leaf.shape), leaf.dtype) for leaf in layout_of(structure).leaves]
    active = ShapeDtypeStruct((1,), bool)
    generations = ShapeDtypeStruct((), np.int32)
    with structure.tracing(), traced_for(target):
        module = fused.stablehlo(chunk, inputs, state, active, generations)
    return module, [*batched, *[True] * len(state), True, False]


@cached_until_cleared
@gc_disabled()
def cpu_kernel(structure: Structure, batched: tuple[bool, ...]) -> fused.CpuKernel | str:
    """The kernel for any number of runs, or else what it cannot take, so that is found out once."""
    try:
        return fused.generate_for_cpu(*_one_run(structure, batched, FUSED_CPU))
    except fused.UnsupportedError as error:
        return error.args[0]


class FusedCpuExecutable(Executable):
    """Calls a kernel that advances the runs of a batch in turn. Its arrays are NumPy's.

    Lowering it raises `UnsupportedError` if the fused compiler cannot take the chunk.
    """

    backend = "fused"
    keeps_state_on_device = False

    @functools.cached_property
    def kernel(self) -> fused.CpuKernel:
        kernel = cpu_kernel(self._structure, self._batched)
        if isinstance(kernel, str):
            raise fused.UnsupportedError(kernel)
        return kernel

    @property
    def is_compiled(self) -> bool:
        return "kernel" in vars(self) and self.kernel.is_compiled

    def lower(self) -> None:
        with self._lock:
            _ = self.kernel

    def compile(self) -> Any:
        with self._lock:
            return self.kernel.compiled

    @functools.cached_property
    def device_bytes(self) -> int:
        state = 2 * self.placement.batch_size * bytes_in(self.kernel.outputs)
        return state + self.kernel.scratch_bytes

    def passes(self, active: np.ndarray) -> int:
        return int(active.sum())

    def _execute(
        self,
        inputs: Sequence[ArrayLike],
        state: Sequence[ArrayLike],
        active: np.ndarray,
        generations: np.int32,
    ) -> tuple[list[Any], np.ndarray]:
        arguments = [*map(unwrap_key, inputs), *state, active, generations]
        *new_state, counts = self.kernel(arguments, len(active))
        return [leaf[:, 0] for leaf in new_state], counts


class FusedGpuExecutable(Executable):
    """Launches a kernel with a thread block for each run of the batch.

    Lowering it raises `UnsupportedError` if the fused compiler cannot take the chunk.
    """

    backend = "fused"

    @functools.cached_property
    def kernel(self) -> fused.GpuKernel:
        placement = self.placement
        if placement.spans_processes:
            raise fused.UnsupportedError("a run that is split among processes")
        if placement.platform not in ("cpu", "gpu"):
            raise fused.UnsupportedError(f"a {placement.platform.upper()}")
        gpu = cuda.describe(placement.devices[0]) if placement.platform == "gpu" else fused.Gpu()
        traced = _one_run(self._structure, self._batched, FUSED_GPU)
        return fused.generate_for_gpu(*traced, self._runs_per_device, gpu)

    @property
    def _runs_per_device(self) -> int:
        return self._sharding(batched=True).shard_shape((self.placement.batch_size,))[0]

    @gc_disabled()
    def _lower(self) -> jax.stages.Lowered:
        # The kernel is traced first, so that it is not traced within the program that launches it.
        _ = self.kernel
        return super()._lower()

    def _chunk(
        self, inputs: list[Array], leaves: list[Array], active: Array, generations: Array
    ) -> tuple[list[Array], Array]:
        arguments = [*map(unwrap_key, inputs), *leaves, active, generations]
        *state, counts = fused.launch(self.kernel, arguments, len(active), self.placement.platform)
        return [leaf[:, 0] for leaf in state], counts[:, 0]


def fused_executable_type() -> type[Executable]:
    return FusedCpuExecutable if local_devices()[0].platform == "cpu" else FusedGpuExecutable


def is_preferred(group: Group, call: Call) -> bool:
    """Whether to try the fused kernel for this group.

    The number of runs and the budget play no part, so a run's bits do not depend on them.
    """
    if call.backend != "auto":
        return call.backend == "fused"
    devices = local_devices()
    if len(devices) > 1 or devices[0].platform != "cpu" or not machine.is_supported():
        return False
    # Models and large populations gain more from XLA's matrix products and threads.
    is_model = isinstance(group.first_cell.problem.space, Weights)
    return not is_model and max(group.memory.largest, group.memory.evaluation) <= _MAX_CPU_BYTES


def with_merged_tables(group: Group) -> Group:
    """The group with all its cells in one table, unless they differ in a loader or large input.

    XLA needs a table for each of a sweep's functions, since under `vmap` a switch would compute
    all of them. Thread blocks branch independently, so one launch can hold them all.
    """
    tables = group.shared_inputs
    if len({table.cells[0].problem.batches for table in tables}) > 1:
        return group
    inputs: list[np.ndarray | Array] = []
    batched = []
    for values, is_batched in zip(
        zip(*(table.inputs for table in tables), strict=True), group.batched, strict=True
    ):
        differs = not is_batched and not all(_are_equal(values[0], x) for x in values[1:])
        if differs and (is_key(values[0]) or values[0].nbytes > MAX_BYTES_PER_RUN):
            return group
        if differs:
            counts = [len(table.cells) for table in tables]
            inputs.append(np.repeat(np.stack(values), counts, axis=0))
        else:
            inputs.append(np.concatenate(values) if is_batched else values[0])
        batched.append(is_batched or differs)
    cells = [cell for table in tables for cell in table.cells]
    return Group(group.structure, tuple(batched), [SharedInputs(cells, inputs)])


def _are_equal(first: np.ndarray | Array, second: np.ndarray | Array) -> bool:
    return first is second or digest(first) == digest(second)
