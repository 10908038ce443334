"""`run_chunk` as one fused kernel with a thread block per run, and when to prefer that to XLA."""

import functools

import jax
import numpy as np
from jax import Array, ShapeDtypeStruct

from evojax_core import fused
from evojax_core.experiment.plan.call import Call
from evojax_core.experiment.plan.gc_control import gc_disabled
from evojax_core.experiment.plan.grouping import MAX_BYTES_PER_RUN, Group, SharedInputs
from evojax_core.experiment.plan.structure import layout_of
from evojax_core.experiment.runtime.executable import Executable
from evojax_core.fused import cuda
from evojax_core.kernels.digests import digest
from evojax_core.kernels.random.threefry import is_key
from evojax_core.kernels.xla.target import FUSED, traced_for


class FusedExecutable(Executable):
    """Traces the chunk for a batch of one run, and launches that once for each run of the batch.

    Lowering it raises `UnsupportedError` if the fused compiler cannot take the chunk.
    """

    backend = "fused"

    @functools.cached_property
    def kernel(self) -> fused.Kernel:
        placement = self.placement
        if placement.spans_processes:
            raise fused.UnsupportedError("a run that is split among processes")
        if placement.platform not in ("cpu", "gpu"):
            raise fused.UnsupportedError(f"a {placement.platform.upper()}")

        # A block sees only its own inputs, so a switch on one of them stays a branch.
        inputs = list(self._structure.leaves)
        chunk = Executable(self._structure, (False,) * len(inputs), placement)._chunk
        leaves = layout_of(self._structure).leaves
        state = [ShapeDtypeStruct((1, *leaf.shape), leaf.dtype) for leaf in leaves]
        active = ShapeDtypeStruct((1,), bool)
        generations = ShapeDtypeStruct((), np.int32)
        with self._structure.tracing(), traced_for(FUSED):
            module = fused.stablehlo(chunk, inputs, state, active, generations)
        batched = [*self._batched, *[True] * len(state), True, False]
        gpu = fused.Gpu()
        if placement.platform == "gpu":
            gpu = cuda.describe(placement.devices[0])
        return fused.generate(module, batched, self._runs_per_device, gpu)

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
        arguments = [jax.random.key_data(x) if is_key(x) else x for x in inputs]
        arguments += [*leaves, active, generations]
        *state, counts = fused.launch(self.kernel, arguments, len(active), self.placement.platform)
        return [leaf[:, 0] for leaf in state], counts[:, 0]


def is_preferred(group: Group, call: Call) -> bool:
    """Whether to try the fused kernel for this group."""
    return call.backend == "fused"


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
