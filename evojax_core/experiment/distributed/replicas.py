"""A run that spans processes: each device holds its whole state, and all must hold the same."""

import json

import jax
import jax.numpy as jnp
import jaxlib
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from evojax_core.experiment.distributed.kv_store import ClusterError
from evojax_core.experiment.plan.placement import core_count
from evojax_core.experiment.runtime.executable import Executable
from evojax_core.kernels.xla.microbatch import DEVICES

_DIVERGED = -1


def arithmetic_of(devices: tuple[jax.Device, ...]) -> str:
    """What decides how this process rounds. Only processes that agree in it can share a run."""
    parts: list[object] = [jaxlib.__version__, [device.device_kind for device in devices]]
    if devices[0].platform == "cpu":
        parts += [core_count(), np.show_config("dicts")["SIMD Extensions"]]
    return json.dumps(parts)


class ReplicatedExecutable(Executable):
    """Runs on the devices of all processes, and checks that their states still agree."""

    def replicate(self, leaf: ArrayLike) -> Array:
        """This process's value, on its own devices. `device_put` would first ask the others."""
        if isinstance(leaf, Array) and not leaf.is_fully_addressable:
            return leaf
        sharding = self._sharding(batched=False)
        copies = [jax.device_put(leaf, device) for device in sharding.addressable_devices]
        return jax.make_array_from_single_device_arrays(np.shape(leaf), sharding, copies)

    def _chunk(
        self, inputs: list[Array], leaves: list[Array], active: Array, generations: Array
    ) -> tuple[list[Array], Array]:
        state, count = super()._chunk(inputs, leaves, active, generations)
        words = [leaf.view(f"uint{8 * leaf.dtype.itemsize}").astype(jnp.uint32) for leaf in state]
        checksums = jnp.stack([part.sum(dtype=jnp.uint32) for part in words])
        agree = (lax.all_gather(checksums, DEVICES) == checksums).all()
        return state, jnp.where(agree, count, _DIVERGED)

    def _execute(self, *arguments: object) -> tuple[list[Array], np.ndarray]:
        try:
            state, counts = super()._execute(*jax.tree.map(self.replicate, arguments))
        except jax.errors.JaxRuntimeError as error:
            raise ClusterError(
                f"The run failed, perhaps as another process died: {error}"
            ) from error
        if counts.max() == _DIVERGED:
            raise ClusterError(
                "The processes that share this run have computed different states. Give all the "
                "same hardware and XLA flags."
            )
        return [leaf.addressable_data(0) for leaf in state], counts
