"""Which arrays of a model are its parameters."""

import fnmatch
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp

_MOST_PATHS_SHOWN = 12


class Unevolved(eqx.Module):
    """A part of a model that holds no parameters, whatever its arrays are."""


def parameter_places(tree: Any, frozen: Any) -> tuple[int | None, ...]:
    """For each leaf, the number of the parameter that it is, or None."""
    if is_linen_module(tree):
        raise TypeError(
            "A Flax Linen module holds no parameters. Pass its variables, "
            "Weights(model.init(key, example)), and call model.apply(solution, x) in your function."
        )
    owned = zip(named_leaves(tree), _owners(tree), strict=True)
    leaves = [(path, leaf, owner) for (path, leaf), owner in owned]
    paths = [path for path, leaf, owner in leaves if owner is not None and _is_real(leaf)]
    is_frozen = frozen if callable(frozen) else _matcher(frozen, paths)
    evolving = [
        owner if owner is not None and _is_real(leaf) else None for _, leaf, owner in leaves
    ]
    stopped = {
        owner
        for owner, (path, leaf, _) in zip(evolving, leaves, strict=True)
        if owner is None or is_frozen(path, leaf)
    }
    numbers = {
        owner: n for n, owner in enumerate(o for o in dict.fromkeys(evolving) if o not in stopped)
    }
    if paths and not numbers:
        raise ValueError("`frozen` leaves Weights no parameter to evolve. Freeze fewer.")
    if not numbers:
        raise ValueError(
            "Weights found no floating-point array to evolve. Pass the model's parameters, such as "
            f"a dict of arrays or an Equinox or Flax NNX model, not {type(tree).__name__}."
        )
    return tuple(map(numbers.get, evolving))


def is_linen_module(model: Any) -> bool:
    linen = sys.modules.get("flax.linen")
    return linen is not None and isinstance(model, linen.Module)


def _owners(node: Any) -> Iterator[Any]:
    """For each leaf: None if it is state, and else a token, which tied parameters share."""
    nnx = sys.modules.get("flax.nnx")
    if isinstance(node, Unevolved | eqx.nn.State | eqx.nn.StateIndex):
        yield from (None for _ in jax.tree.leaves(node))
    elif nnx is not None and isinstance(node, nnx.Variable):
        for index, _ in enumerate(jax.tree.leaves(node)):
            yield (id(node), index) if isinstance(node, nnx.Param) else None
    elif jax.tree_util.all_leaves([node]):
        yield object()
    else:
        children = jax.tree.leaves(node, is_leaf=lambda child: child is not node)
        for child in children:
            is_state = _is_linen_variables(node) and child is not node["params"]
            for owner in _owners(child):
                # NNX keeps its parameters in `Param`s, and anything else is data.
                is_data = nnx is not None and isinstance(node, nnx.Module) and type(owner) is object
                yield None if is_state or is_data else owner


def _is_linen_variables(node: Any) -> bool:
    is_named = isinstance(node, Mapping) and "params" in node
    return is_named and all(isinstance(collection, Mapping) for collection in node.values())


def _is_real(leaf: Any) -> bool:
    return eqx.is_array(leaf) and jnp.issubdtype(leaf.dtype, jnp.floating) and leaf.size > 0


def _matcher(frozen: Any, paths: list[str]) -> Callable[[str, Any], bool]:
    matched: set[str] = set()
    for name in [frozen] if isinstance(frozen, str) else frozen:
        found = {path for path in paths if fnmatch.fnmatchcase(f".{path}.", f"*.{name}.*")}
        if not found:
            more = ", ..." if len(paths) > _MOST_PATHS_SHOWN else ""
            raise ValueError(
                f"frozen={name!r} names no parameter. They are: "
                f"{', '.join(paths[:_MOST_PATHS_SHOWN])}{more}"
            )
        matched |= found
    return lambda path, _: path in matched


def named_leaves(tree: Any) -> list[tuple[str, Any]]:
    """Each leaf with its dotted path."""
    leaves = jax.tree.leaves_with_path(tree)
    return [(jax.tree_util.keystr(path, simple=True, separator="."), x) for path, x in leaves]
