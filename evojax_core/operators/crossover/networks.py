"""NEAT's crossover of networks."""

import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from evojax_core.kernels import random
from evojax_core.operators.crossover.base import Crossover
from evojax_core.settings import Number, probability
from evojax_core.spaces import Network
from evojax_core.spaces.networks.genes import NetworkGenes, aligned


class MatchingGenes(Crossover[Network]):
    """NEAT's crossover, which lines genes up by their innovation numbers.

    Each child has the structure of one parent, which in `NEAT` is the better one. A gene that both
    parents have takes its weight from either at random.

    Args:
        rate: The probability that a pair crosses. Otherwise its children are copies.
        stays_disabled: The probability that a gene is disabled if it is so in either parent.

    Example:
        evo.NEAT(crossover=evo.crossover.MatchingGenes(0.5))

    References:
        Stanley and Miikkulainen, "Evolving neural networks through augmenting topologies", 2002.
    """

    stays_disabled: Number = probability(0.75, kw_only=True)

    def cross(
        self, key: PRNGKeyArray, parent: NetworkGenes, mate: NetworkGenes, space: Network
    ) -> NetworkGenes:
        weights = aligned(parent.innovations, mate.innovations, mate.weights)
        enabled = aligned(parent.innovations, mate.innovations, mate.enabled.astype(jnp.float32))
        side, draw = random.coarse_uniform_pair(key, weights.shape, jnp.float32)
        is_enabled = parent.enabled & (enabled != 0)
        is_enabled |= (parent.innovations != 0) & (draw > jnp.float32(self.stays_disabled))
        weights = jnp.where(jnp.isnan(weights) | (side < 0.5), parent.weights, weights)
        return parent._replace(weights=weights, enabled=is_enabled)
