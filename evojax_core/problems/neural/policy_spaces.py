"""Spaces of policies. Their context is the observation statistics of a whole run."""

import abc
import dataclasses

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from evojax_core.kernels.digests import digest
from evojax_core.problems.neural.models import broadcast_context
from evojax_core.problems.neural.policy import Policy, Statistics
from evojax_core.spaces import Network, Space, Weights
from evojax_core.spaces.networks.genes import NetworkGenes
from evojax_core.spaces.parameters import Frozen, named_leaves


class _Normalising(Space):
    """What spaces of policies share."""

    @property
    @abc.abstractmethod
    def template(self) -> Policy:
        """A policy with all that is not evolved."""

    def context(self, solution: PyTree = None) -> Statistics | None:
        return (self.template if solution is None else solution).statistics

    def gathered(self, context: Statistics, aux: PyTree, valid: Array) -> Statistics:
        if aux is None:
            return context
        # A host function's `aux` is a dict, in float64.
        aux = Statistics(**aux) if isinstance(aux, dict) else aux
        # Each candidate counts once. Weights by steps would jump whenever episodes grow longer.
        new = Statistics(valid, aux.mean, aux.variance)

        def stacked(old: Array, rows: Array) -> Array:
            return jnp.concatenate([old[None], rows.astype(old.dtype)])

        return jax.tree.map(stacked, context, new).pooled()

    def in_context(self, solutions: Policy, context: Statistics | None) -> Policy:
        if context is None:
            return solutions
        statistics = broadcast_context(context, solutions.statistics, context.count.ndim)
        return eqx.tree_at(lambda policy: policy.statistics, solutions, statistics)


class PolicySpace(_Normalising, Weights):
    """Policies whose model has a fixed structure."""

    def __init__(self, policy: Policy, frozen: Frozen) -> None:
        Weights.__init__(self, policy, frozen=frozen)

    @property
    def template(self) -> Policy:
        return self.layout.unflatten(self.rest.open())

    @property
    def may_be_trained(self) -> bool:
        return not self.template.is_flat_input


class NetworkPolicySpace(_Normalising, Network):
    """Policies whose model is a network of any topology, for `NEAT`."""

    _networks: Network = eqx.field(kw_only=True, repr=False)
    # The policy with None as its model.
    _template: Policy = eqx.field(kw_only=True, repr=False)

    def __init__(self, policy: Policy, networks: Network) -> None:
        for field in dataclasses.fields(networks):
            setattr(self, field.name, getattr(networks, field.name))
        self._networks = networks
        self._template = dataclasses.replace(policy, model=None)

    @property
    def template(self) -> Policy:
        return self._template

    def definition(self) -> dict[str, object]:
        return super().definition() | {"fixed arrays": digest(*jax.tree.leaves(self._template))}

    def decode(self, genomes: NetworkGenes) -> Policy:  # type: ignore[override]
        leading = genomes.weights.shape[:-1]
        policy = jax.tree.map(lambda x: jnp.broadcast_to(x, leading + x.shape), self._template)
        return dataclasses.replace(policy, model=self._networks.decode(genomes))

    def encode(self, solutions: Policy) -> NetworkGenes:  # type: ignore[override]
        return self._networks.encode(solutions.model)

    def read(self, solution: PyTree) -> Policy:  # type: ignore[override]
        """One policy, from a policy or from the dict that `evo.load` gives."""
        stored = dict(named_leaves(solution))
        leaves = [stored.get(name, leaf) for name, leaf in named_leaves(self._template)]
        policy = jax.tree.unflatten(jax.tree.structure(self._template), leaves)
        model = {name.removeprefix("model."): leaf for name, leaf in stored.items()}
        return dataclasses.replace(policy, model=self._networks.read(model))


def policy_space(model: PyTree, frozen: Frozen, policy: Policy) -> Space:
    """The space for the `model` and `frozen` that a user gave, around the policy made of them."""
    if not isinstance(model, Network):
        return PolicySpace(policy, frozen)
    if frozen:
        raise ValueError("An evo.Network has no named parameters, so it takes no `frozen`.")
    return NetworkPolicySpace(policy, model)
