"""Compiles what a call would run on an H100, on a machine with no GPU.

It needs the extra `cuda`, and `JAX_PLATFORMS=cpu`.
"""

import functools
from unittest import mock

from jax.experimental import topologies

from evojax_core import fused
from evojax_core.experiment import execute
from evojax_core.experiment.plan.grouping import make_groups
from evojax_core.experiment.plan.placement import Placement
from evojax_core.experiment.runtime.executable import Executable
from evojax_core.experiment.runtime.fused import FusedGpuExecutable, with_merged_tables
from evojax_core.fused.gpu import cuda
from evojax_core.kernels.xla.target import Target

# XLA's description of the device, with the figures of NVIDIA's data sheet for the H100 SXM.
_DEVICE = {
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "registers_per_block_limit": 2**16,
    "registers_per_core_limit": 2**16,
    "shared_memory_per_block": 48 << 10,
    "shared_memory_per_block_optin": 227 << 10,
    "shared_memory_per_core": 228 << 10,
    "l2_cache_size": 50 << 20,
    "device_memory_size": 80 << 30,
    "memory_bandwidth": 3_350_000_000_000,
    "cuda_compute_capability": "{ major: 9 }",
}


@functools.cache
def _device():
    fields = " ".join(f"{name}: {value}" for name, value in _DEVICE.items())
    config = (
        f'gpu_device_info {{ {fields} }} platform_name: "CUDA" '
        "runtime_version { major: 13 } dnn_version_info { major: 9 minor: 7 }"
    )
    topology = topologies.get_topology_desc(platform="cuda", target_config=config, topology="1x1x1")
    return topology.devices[0]


class _Planned(Exception):
    """Carries the cells out of a call, before anything is run."""


def lowered(call, backend):
    """The `Executable` of `call()`, which calls `evo.run` or `evo.sweep`, ready to compile."""

    def stop(cells, arguments, processes):
        raise _Planned(cells, arguments)

    try:
        with mock.patch.object(execute, "make_tables", stop):
            call()
    except _Planned as planned:
        cells, arguments = planned.args
    (group,) = make_groups(cells, arguments.recorder)
    kind = Executable
    if backend == "fused":
        kind = FusedGpuExecutable
        group = with_merged_tables(group)
    runs = (arguments.runs or 1) * len(group.shared_inputs[0].cells)
    placement = Placement((_device(),), runs, False, Target.on("gpu").microbatch_bytes)
    executable = kind(group.structure, group.batched, placement)
    with mock.patch.object(cuda, "describe", return_value=fused.Gpu()):
        executable.lower()
    return executable
