"""A run that spans processes: each device holds its whole state, and all must hold the same."""

import json
from typing import Any

import jax
import jax.numpy as jnp
import jaxlib
import numpy as np
from jax import Array, lax

from evojax_core.experiment.mailbox import ClusterError
from evojax_core.experiment.placement import core_count
from evojax_core.kernels.pieces import DEVICES

_DIVERGED = -1


def arithmetic_of(devices: tuple[Any, ...]) -> str:
    """What decides how this process rounds. Only processes that agree in it can share a run."""
    parts: list[Any] = [jaxlib.__version__, [device.device_kind for device in devices]]
    if devices[0].platform == "cpu":
        parts += [core_count(), np.show_config("dicts")["SIMD Extensions"]]
    return json.dumps(parts)


def replicated(leaf: Any, sharding: jax.NamedSharding) -> Array:
    """This process's value, on all of its devices. `device_put` would first ask the others."""
    if isinstance(leaf, Array) and not leaf.is_fully_addressable:
        return leaf
    copies = [jax.device_put(leaf, device) for device in sharding.addressable_devices]
    return jax.make_array_from_single_device_arrays(np.shape(leaf), sharding, copies)


def checked(made: Array, state: list[Array]) -> Array:
    """The generations made, if the state has the same checksums on every device."""
    words = [leaf.view(f"uint{8 * leaf.dtype.itemsize}").astype(jnp.uint32) for leaf in state]
    totals = jnp.stack([part.sum(dtype=jnp.uint32) for part in words])
    return jnp.where((lax.all_gather(totals, DEVICES) == totals).all(), made, _DIVERGED)


def chunk_of(executable: Any, arguments: Any) -> tuple[list[Array], int]:
    """This process's copy of the state after a chunk, and the generations made."""
    try:
        state, made = jax.block_until_ready(executable(*arguments))
    except jax.errors.JaxRuntimeError as error:
        raise ClusterError(f"The run failed, perhaps as another process died: {error}") from error
    if (count := np.asarray(made).item()) == _DIVERGED:
        raise ClusterError(
            "The processes that share this run have computed different states. Give all the same "
            "hardware and XLA flags."
        )
    return [leaf.addressable_data(0) for leaf in state], count
