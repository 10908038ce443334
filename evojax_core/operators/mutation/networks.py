"""NEAT's mutations of networks."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, PRNGKeyArray

from evojax_core.kernels import random
from evojax_core.kernels.sorting import argbest
from evojax_core.kernels.trees import select, take_along
from evojax_core.operators.mutation.base import Mutation
from evojax_core.settings import Number, positive, probability
from evojax_core.spaces import Network
from evojax_core.spaces.networks.genes import NetworkGenes, innovation_of, node_id_of
from evojax_core.spaces.programs.space import random_index

# How many random pairs of nodes are tried for one that is not yet connected.
_ATTEMPTS = 8


class ConnectionWeights(Mutation[Network]):
    """Each weight of a network gets a uniform step, or is replaced by one.

    Args:
        radius: The largest step.
        replace_rate: The probability that a weight is replaced.
        child_rate: The probability that a child is mutated at all; by default all are.

    Example:
        evo.mutation.ConnectionWeights(2.5, child_rate=0.8)
    """

    radius: Number = positive(1.0)
    replace_rate: Number = probability(0.1)

    def vary(self, key: PRNGKeyArray, genomes: NetworkGenes, space: Network) -> NetworkGenes:
        step, draw = random.coarse_uniform_pair(key, genomes.weights.shape, jnp.float32)
        kept = jnp.where(draw < jnp.float32(self.replace_rate), 0, genomes.weights)
        weights = kept + jnp.float32(self.radius) * (2 * step - 1)
        return genomes._replace(weights=jnp.where(genomes.innovations != 0, weights, 0))


class AddConnection(Mutation[Network]):
    """Two nodes that were not connected are, with a weight that is uniform from -1 to 1.

    Args:
        child_rate: The probability that a child is mutated at all; by default all are.

    Example:
        evo.mutation.AddConnection(child_rate=0.05)
    """

    def vary(self, key: PRNGKeyArray, genomes: NetworkGenes, space: Network) -> NetworkGenes:
        layout = space.layout
        hidden = genomes.hidden_count[:, None]
        source_words, target_words = random.words(key, (2, len(hidden), _ATTEMPTS))
        # These count only the nodes in use. In a feed-forward network the source is an earlier one.
        targets = random.scale_word(target_words, hidden + layout.outputs)
        others = hidden + layout.outputs if space.recurrent else jnp.minimum(targets, hidden)
        sources = random.scale_word(source_words, layout.first_hidden + others)
        sources, targets = (
            jnp.where(nodes < layout.first_hidden + hidden, nodes, nodes + layout.hidden - hidden)
            for nodes in (sources, layout.first_hidden + targets)
        )
        pairs = sources * layout.size + targets
        present = genomes.sources * layout.size + genomes.targets
        is_new = (pairs[:, :, None] != present[:, None]).all(axis=2)
        first = argbest(-is_new.astype(jnp.int32))[:, None]
        source, target = (take_along(nodes, first)[:, 0] for nodes in (sources, targets))
        weight = 2 * random.unit(random.words(key, source.shape, stream=1)) - 1
        innovation = innovation_of(*(space.node_ids(genomes, nodes) for nodes in (source, target)))
        # Past the last gene, nothing is written.
        slot = jnp.where(is_new.any(axis=1), genomes.gene_count, space.size)
        return _with_gene(genomes, slot, innovation, source, target, weight)


class AddNode(Mutation[Network]):
    """A new node splits an enabled connection, which is then disabled.

    The connection into the node has the weight 1, and the one out of it has the old weight.

    Args:
        child_rate: The probability that a child is mutated at all; by default all are.

    Example:
        evo.mutation.AddNode(child_rate=0.03)
    """

    def vary(self, key: PRNGKeyArray, genomes: NetworkGenes, space: Network) -> NetworkGenes:
        layout = space.layout
        if not layout.hidden:
            return genomes
        hidden = genomes.hidden_count
        slot = genomes.gene_count
        gene_word, place_word = random.words(key, (2, len(hidden)))
        # A node behind the bias alone would be constant.
        eligible = genomes.enabled & (genomes.sources != layout.inputs)
        gene = jnp.minimum(random_index(gene_word[:, None], eligible), space.size - 1)
        innovation, source, target, weight = (
            take_along(column, gene[:, None])[:, 0]
            for column in (genomes.innovations, genomes.sources, genomes.targets, genomes.weights)
        )
        node_id = node_id_of(innovation)
        is_possible = eligible.any(axis=1) & (hidden < layout.hidden) & (slot + 2 <= space.size)
        # A connection that was split before may since have been enabled again.
        is_possible &= (genomes.hidden_ids != node_id[:, None]).all(axis=1)
        into = innovation_of(space.node_ids(genomes, source), node_id)
        out_of = innovation_of(node_id, space.node_ids(genomes, target))

        # The node goes between the two in the order of evaluation. Of the halves of a recurrent
        # connection, exactly one is recurrent.
        after_source = jnp.where(source < layout.first_output, source + 1, 0)
        low = jnp.maximum(after_source, layout.first_hidden)
        high = jnp.maximum(jnp.minimum(target, layout.first_hidden + hidden), low)
        high = jnp.where(layout.is_forward(source, target), high, low)
        node = low + random.scale_word(place_word, high - low + 1)

        def shifted(nodes: Int[Array, "genomes k"]) -> Array:
            return jnp.where(
                (node[:, None] <= nodes) & (nodes < layout.first_output), nodes + 1, nodes
            )

        places = jnp.arange(layout.first_hidden, layout.first_output, dtype=jnp.int32)
        ids = jnp.where(
            places < node[:, None], genomes.hidden_ids, jnp.roll(genomes.hidden_ids, 1, 1)
        )
        grown = genomes._replace(
            hidden_ids=jnp.where(places == node[:, None], node_id[:, None], ids),
            sources=shifted(genomes.sources),
            targets=shifted(genomes.targets),
            enabled=genomes.enabled & ~_slot_mask(gene, space.size),
        )
        source, target = shifted(jnp.stack([source, target], axis=1)).T
        grown = _with_gene(grown, slot, into, source, node, jnp.ones_like(weight))
        grown = _with_gene(grown, slot + 1, out_of, node, target, weight)
        return select(is_possible, grown, genomes)


def _slot_mask(slots: Int[Array, " genomes"], size: int) -> Bool[Array, "genomes size"]:
    return jnp.arange(size, dtype=jnp.int32) == slots[:, None]


def _with_gene(
    genomes: NetworkGenes,
    slot: Array,
    innovation: Array,
    source: Array,
    target: Array,
    weight: Array,
) -> NetworkGenes:
    """Each genome with an enabled gene at its `slot`."""
    mask = _slot_mask(slot, genomes.weights.shape[1])
    return NetworkGenes(
        genomes.hidden_ids,
        jnp.where(mask, innovation[:, None], genomes.innovations),
        jnp.where(mask, source[:, None], genomes.sources),
        jnp.where(mask, target[:, None], genomes.targets),
        jnp.where(mask, weight[:, None], genomes.weights),
        mask | genomes.enabled,
    )
