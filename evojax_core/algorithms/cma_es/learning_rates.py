"""Learning-rate adaptation (Nomura, Akimoto and Ono, 2023).

The rates of the mean and of the covariance each fall until the update's estimated signal-to-noise
ratio is a fixed multiple of the rate.
"""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from evojax_core.kernels.records import record

# The paper's α, γ, β_m and β_Σ.
_TARGET_RATIO = 1.4
_DAMPING = 0.1
MEAN_SMOOTHING = 0.1
COVARIANCE_SMOOTHING = 0.03


@record
class LearningRate:
    """A learning rate, with moving averages of the updates that it scales.

    Attributes:
        rate: (), η, at most 1.
        mean_update: The average update, in coordinates in which the Fisher metric is Euclidean.
        mean_square: (), the average of its squared length.
    """

    rate: Float[Array, ""]
    mean_update: Float[Array, "n ..."]
    mean_square: Float[Array, ""]

    @staticmethod
    def start(like: Array) -> "LearningRate":
        zero = jnp.zeros((), like.dtype)
        return LearningRate(zero + 1, jnp.zeros_like(like), zero)

    def after(self, update: Array, smoothing: float) -> "LearningRate":
        """Returns the rate and the averages after one more `update`."""
        mean = self.mean_update + smoothing * (update - self.mean_update)
        mean_square = self.mean_square + smoothing * ((update * update).sum() - self.mean_square)
        signal = (mean * mean).sum()
        noise = jnp.maximum(mean_square - signal, np.finfo(update.dtype).tiny)
        ratio = (signal - smoothing / (2 - smoothing) * mean_square) / noise
        error = jnp.clip(ratio / (_TARGET_RATIO * self.rate) - 1, -1, 1)
        rate = self.rate * jnp.exp(jnp.minimum(_DAMPING * self.rate, smoothing) * error)
        return LearningRate(jnp.minimum(rate, 1), mean, mean_square)
