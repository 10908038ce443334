"""The distribution of categorical variables in CatCMA (Hamano et al., 2024).

It follows the natural gradient, within a trust region whose radius is adapted as in ASNG (Akimoto
et al., 2019).
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from evojax_core.kernels import random
from evojax_core.kernels.records import record
from evojax_core.spaces import Categorical

# The radius grows while the path is this many times longer, in square, than a random one.
_SIGNAL_TO_NOISE = 1.5
# The probability that the options of an initial solution get, beside their even share of the rest.
_INITIAL_WEIGHT = 0.5


@record
class Categories:
    """Independent categorical distributions. Each list has an entry for each `Categorical` part.

    Attributes:
        probabilities: (variables, options) each.
        path: The same shapes. The cumulated directions of the updates, in the Fisher metric.
        path_variance: (), the squared length that the path would have under random selection.
        radius: (), the length of an update, in the Fisher metric.
    """

    probabilities: list[Float[Array, "variables options"]]
    path: list[Float[Array, "variables options"]]
    path_variance: Float[Array, ""]
    radius: Float[Array, ""]

    @staticmethod
    def start(parts: list[Categorical], initial: list[Array] | None) -> "Categories":
        """Returns uniform distributions, or ones that favour the `initial` indices."""
        tables = [jnp.full((p.size, p.option_count), 1 / p.option_count, "f4") for p in parts]
        if initial is not None:
            pairs = zip(tables, initial, strict=True)
            tables = [q + _INITIAL_WEIGHT * (_one_hot(chosen, q) - q) for q, chosen in pairs]
        return Categories(tables, list(map(jnp.zeros_like, tables)), jnp.float32(0), jnp.float32(1))

    def sample(self, key: PRNGKeyArray, count: int) -> list[Int[Array, "count variables"]]:
        keys = random.split(key, len(self.probabilities), stream=1)
        pairs = zip(keys, self.probabilities, strict=True)
        return [random.categorical(part_key, count, table) for part_key, table in pairs]

    def most_likely(self) -> list[Int[Array, " variables"]]:
        return [table.argmax(axis=1).astype(jnp.int32) for table in self.probabilities]

    def updated(self, indices: list[Array], weights: Array, margin: Array) -> "Categories":
        """Returns the distributions after a step towards the candidates, which have `weights`."""
        tables = self.probabilities
        weights = weights.astype(jnp.float32)[:, None, None]
        pairs = zip(tables, indices, strict=True)
        gradients = [(weights * (_one_hot(chosen, q) - q)).sum(axis=0) for q, chosen in pairs]
        whitened = jax.tree.map(lambda gradient, q: gradient / jnp.sqrt(q), gradients, tables)
        norm = jnp.sqrt(_squared_norm(whitened)) + np.finfo(np.float32).eps
        floor = margin.astype(jnp.float32)
        tables = jax.tree.map(
            lambda q, gradient: _with_margin(q + self.radius / norm * gradient, floor),
            tables,
            gradients,
        )

        max_radius = math.sqrt(max(sum(q.size - len(q) for q in tables), 1))
        rate = self.radius / max_radius
        gain = rate * (2 - rate)
        path = jax.tree.map(
            lambda old, step: (1 - rate) * old + jnp.sqrt(gain) / norm * step, self.path, whitened
        )
        variance = (1 - rate) ** 2 * self.path_variance + gain
        radius = self.radius * jnp.exp(rate * (_squared_norm(path) / _SIGNAL_TO_NOISE - variance))
        return Categories(tables, path, variance, jnp.minimum(radius, max_radius))


def _with_margin(table: Array, margin: Array) -> Array:
    """Returns rows that sum to 1, in which the options but the likeliest have at least `margin`."""
    options = table.shape[1]
    floor = jnp.maximum(margin, 1e-7) / max(options - 1, 1)
    excess = jnp.maximum(table - floor, 0)
    return floor + excess * ((1 - options * floor) / excess.sum(axis=1, keepdims=True))


def _one_hot(indices: Array, table: Array) -> Array:
    return jax.nn.one_hot(indices, table.shape[1], dtype=table.dtype)


def _squared_norm(arrays: list[Array]) -> Array:
    return jnp.stack([(array * array).sum() for array in arrays]).sum()
