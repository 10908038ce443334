"""The space of neural networks with any topology, up to a size."""

import dataclasses
import math
from collections.abc import Mapping

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray, PyTree

from evojax_core._compat import Tracer
from evojax_core.kernels import random
from evojax_core.settings import check_integer, choice, flag
from evojax_core.settings.fields import MAX_COUNT
from evojax_core.spaces.base import Space
from evojax_core.spaces.networks.genes import NetworkGenes, NodeLayout, innovation_of
from evojax_core.spaces.networks.phenotype import ACTIVATIONS, NeuralNetwork

_MAX_HIDDEN = 1000
_MAX_CONNECTIONS = 100_000
# The default number of connection genes for each hidden node.
_GENES_PER_NODE = 4


class Network(Space):
    """Neural networks whose topology evolves, for `NEAT`.

    A solution is a `NeuralNetwork`, which can be called and plotted. A random one has no hidden
    nodes, and joins each input and a bias to each output with a standard normal weight. Genomes are
    padded to a fixed size, and a mutation that would exceed it has no effect.

    Args:
        inputs: The number of inputs.
        outputs: The number of outputs.
        recurrent: Whether connections may form cycles. The network then takes a memory too.
        max_hidden: The most hidden nodes.
        max_connections: The most connection genes, enabled or not. By default those of a random
            network, and four for each of `max_hidden`.
        activation: That of hidden nodes: "sigmoid", "tanh", "relu" or "identity". The sigmoid is
            the NEAT paper's, 1 / (1 + exp(-4.9 x)).
        output_activation: That of the outputs, from the same choices.

    Example:
        space = evo.Network(2, 1, output_activation="sigmoid")

    References:
        Stanley and Miikkulainen, "Evolving neural networks through augmenting topologies", 2002.
    """

    inputs: int = eqx.field(static=True)
    outputs: int = eqx.field(static=True)
    _: dataclasses.KW_ONLY
    recurrent: bool = flag(False)
    max_hidden: int = eqx.field(static=True, default=15)
    max_connections: int | None = eqx.field(static=True, default=None)
    activation: str = choice(*ACTIVATIONS)
    output_activation: str = choice("identity", *list(ACTIVATIONS)[:-1])

    def check(self) -> None:
        for name, least, most in (
            ("inputs", 1, _MAX_CONNECTIONS),
            ("outputs", 1, _MAX_CONNECTIONS),
            ("max_hidden", 0, _MAX_HIDDEN),
        ):
            value = check_integer(getattr(self, name), f"Network's {name}", least, most)
            object.__setattr__(self, name, value)
        name = "Network's max_connections, which must hold (inputs + 1) × outputs,"
        capacity = self.size if self.max_connections is None else self.max_connections
        capacity = check_integer(capacity, name, self._initial_connections, _MAX_CONNECTIONS)
        object.__setattr__(self, "max_connections", self.max_connections and capacity)
        check_integer(math.prod(self._matrix_shape), "The size of Network's matrix", 1, MAX_COUNT)

    @property
    def layout(self) -> NodeLayout:
        return NodeLayout(self.inputs, self.max_hidden, self.outputs)

    @property
    def size(self) -> int:
        return self.max_connections or self._initial_connections + _GENES_PER_NODE * self.max_hidden

    def blank(self, count: int) -> NetworkGenes:
        used = self._initial_connections
        sources, outputs = np.divmod(np.arange(used, dtype=np.int32), self.outputs)
        targets = self.layout.first_output + outputs
        innovations = innovation_of(*(self._fixed_ids(jnp.asarray(x)) for x in (sources, targets)))
        columns = innovations, sources, targets, np.zeros(used, np.float32), np.ones(used, bool)
        padded = (jnp.pad(column, (0, self.size - used)) for column in columns)
        genes = NetworkGenes(jnp.zeros(self.max_hidden, jnp.uint32), *padded)
        return jax.tree.map(lambda row: jnp.broadcast_to(row, (count, len(row))), genes)

    def sample(self, key: PRNGKeyArray, count: int) -> NetworkGenes:
        used = self._initial_connections
        weights = jnp.pad(random.normal(key, (count, used)), ((0, 0), (0, self.size - used)))
        return self.blank(count)._replace(weights=weights)

    def node_ids(self, genomes: NetworkGenes, nodes: Array) -> Array:
        """The id of one node of each genome, given its index."""
        places = jnp.arange(self.layout.first_hidden, self.layout.first_output, dtype=jnp.int32)
        hidden = jnp.where(places == nodes[..., None], genomes.hidden_ids, 0).max(-1, initial=0)
        return jnp.where(hidden != 0, hidden, self._fixed_ids(nodes))

    def decode(self, genomes: NetworkGenes) -> NeuralNetwork:
        # The matrix is built here, once, and not at each step of an episode.
        shape = self._matrix_shape
        batch = genomes.weights.shape[:-1]
        cells = genomes.sources * shape[1] + genomes.targets - self.layout.first_hidden
        # Padding and disabled genes go to one more cell, which is then cut off.
        cells = jnp.where(genomes.enabled, cells, math.prod(shape)).reshape(-1, self.size)
        empty = jnp.zeros(math.prod(shape) + 1, jnp.float32)
        weights = genomes.weights.reshape(cells.shape)
        flat = jax.vmap(lambda cell, weight: empty.at[cell].set(weight)[:-1])(cells, weights)
        settings = self.layout, self.recurrent, self.activation, self.output_activation
        return NeuralNetwork(genomes, flat.reshape(*batch, *shape), *settings)

    def encode(self, solutions: NeuralNetwork) -> NetworkGenes:
        return solutions.genes

    def read(self, solution: PyTree) -> NeuralNetwork:
        """One network of this space, from a network or from the dict that `evo.load` gives."""
        expected = jax.eval_shape(lambda: self.decode(self.blank(1))[0])
        if isinstance(solution, Mapping) and "genes.weights" in solution:
            arrays = [solution[f"genes.{name}"] for name in NetworkGenes._fields]
            solution = expected.replace(genes=NetworkGenes(*arrays), matrix=solution["matrix"])
        shapes = [jax.tree.map(np.shape, network) for network in (solution, expected)]
        if not isinstance(solution, NeuralNetwork) or not eqx.tree_equal(*shapes):
            raise ValueError(f"a solution of this space is one network of {self}")
        if isinstance(solution.matrix, Tracer):
            return solution
        return jax.tree.map(lambda leaf, like: np.asarray(leaf, like.dtype), solution, expected)

    def distance(self, first: NetworkGenes, second: NetworkGenes) -> Array:
        """The mean absolute difference in the weights of the connections that all networks have."""
        used = self._initial_connections
        return jnp.abs(first.weights[..., :used] - second.weights[..., :used]).mean()

    @property
    def _initial_connections(self) -> int:
        return (self.inputs + 1) * self.outputs

    @property
    def _matrix_shape(self) -> tuple[int, int]:
        return self.layout.size, self.max_hidden + self.outputs

    def _fixed_ids(self, nodes: Array) -> Array:
        """The ids of inputs, the bias and outputs: their indices without any hidden nodes."""
        is_output = nodes >= self.layout.first_output
        return jnp.where(is_output, nodes - self.max_hidden, nodes).astype(jnp.uint32)
