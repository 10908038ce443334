"""From cells to tables, with a batch size that fits the devices."""

import functools
import math
from collections.abc import Callable

import numpy as np

from evojax_core.experiment.plan.call import Call
from evojax_core.experiment.plan.cells import Cell
from evojax_core.experiment.plan.gc_control import gc_disabled
from evojax_core.experiment.plan.grouping import Group, make_groups
from evojax_core.experiment.plan.placement import (
    Placement,
    local_devices,
    memory_of,
    place,
    too_large,
)
from evojax_core.experiment.plan.structure import layout_of
from evojax_core.experiment.runtime.device_table import DeviceRunTable
from evojax_core.experiment.runtime.executable import Executable, executable_of
from evojax_core.experiment.runtime.fused import (
    FusedGpuExecutable,
    fused_executable_type,
    is_preferred,
    with_merged_tables,
)
from evojax_core.experiment.runtime.processes import Processes
from evojax_core.experiment.runtime.table import RunTable
from evojax_core.fused import UnsupportedError

# An estimate below this fraction of a device's memory is trusted without compiling first.
_SAFE_FRACTION = 1 / 64


@gc_disabled()
def make_tables(cells: list[Cell], call: Call, processes: Processes) -> list[RunTable]:
    if call.unbounded_archive and processes.count > 1:
        raise ValueError(
            "unbounded_archive does not work across the processes of jax.distributed. Give each "
            "process a sweep of its own, and add the studies."
        )
    runs = call.runs or 1
    groups = make_groups(cells, call.recorder)
    total = sum(layout_of(group.structure).bytes * runs * group.cell_count for group in groups)
    if total > memory_of():
        raise too_large("Keeping these runs", total, memory_of())
    devices = local_devices()
    # All tables must be able to stay on a device together, beside the work of one.
    fit_on_device = total < memory_of(devices[0]) / 4

    tables = []
    for group in groups:
        cell = group.first_cell
        if cell.problem.host or cell.is_external:
            alone = Placement(devices[:1], 1, False, 0)
            tables += [RunTable(group, shared, runs, alone) for shared in group.shared_inputs]
            continue
        group, placement, executable_type = _choose_backend(
            group, call, processes, len(cells) * runs
        )
        algorithm_state = layout_of(group.structure).shapes.run.algorithm_state
        has_stages = cell.search.algorithm.wanted_stage(algorithm_state) is not None
        owns_all = processes.count == 1 or placement.spans_processes
        for shared in group.shared_inputs:
            is_one_batch = runs * len(shared.cells) <= placement.batch_size
            stays = fit_on_device and owns_all and is_one_batch and not has_stages
            stays &= executable_type.keeps_state_on_device and not call.unbounded_archive
            kind = DeviceRunTable if stays else RunTable
            tables.append(kind(group, shared, runs, placement, executable_type))
    return tables


def _choose_backend(
    group: Group, call: Call, processes: Processes, total_runs: int
) -> tuple[Group, Placement, type[Executable]]:
    if is_preferred(group, call):
        kind = fused_executable_type()
        merged = with_merged_tables(group) if kind is FusedGpuExecutable else group
        try:
            placement = _placement(merged, call, processes, total_runs, kind)
            executable_of(kind, merged.structure, merged.batched, placement).lower()
        except UnsupportedError:
            if call.backend == "fused":
                raise
        else:
            return merged, placement, kind
    placement = _placement(group, call, processes, total_runs)
    return group, placement, processes.executable_type(placement)


def _placement(
    group: Group,
    call: Call,
    processes: Processes,
    total_runs: int,
    executable_type: type[Executable] | None = None,
) -> Placement:
    devices = local_devices()
    if group.structure.options.x64 and devices[0].platform == "tpu":
        raise ValueError(
            f"{group.first_cell.problem.name} needs 64-bit types, which a TPU only emulates in "
            "part. Use float32 with Problem(x64=False), or run it within "
            "`with jax.default_device(jax.devices('cpu')[0]):`."
        )

    def executable(placement: Placement) -> Executable:
        kind = executable_type or processes.executable_type(placement)
        return executable_of(kind, group.structure, group.batched, placement)

    # The batch size suits the table that the median run is in, so that there is little padding.
    sizes = [(call.runs or 1) * len(shared.cells) for shared in group.shared_inputs]
    median = np.quantile(sizes, 0.5, weights=sizes, method="inverted_cdf")
    on = functools.partial(place, group.memory, math.ceil(median / processes.count), len(sizes))
    placement = processes.place(group.memory, on(devices), total_runs)
    shares_threads = placement.platform == "cpu" and len(placement.local_devices) > 1
    if shares_threads and executable(placement).has_custom_calls:
        placement = on(devices[:1])
    if call.checkpoint is not None and placement.platform == "gpu":
        # The process that resumes must get the same bits.
        placement = placement._replace(autotunes=False)
    return _shrunk_to_fit(group, placement, executable)


def _shrunk_to_fit(
    group: Group, placement: Placement, executable: Callable[[Placement], Executable]
) -> Placement:
    estimate = group.memory
    available = memory_of(placement.local_devices[0])
    per_run = (
        estimate.state + estimate.largest + min(estimate.evaluation, placement.microbatch_bytes)
    )
    if placement.batch_size * per_run < _SAFE_FRACTION * available:
        return placement
    while (needed := executable(placement).device_bytes) > available:
        if (smaller := placement.halved()) is None:
            raise too_large(f"One run of {group.first_cell.metadata.algorithm}", needed, available)
        placement = smaller
    return placement
