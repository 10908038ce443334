"""Solutions of any kind as dicts, lists and arrays, which need none of the user's code to open."""

import json
from typing import Any

import jax
import numpy as np

from evojax_core.kernels.threefry import plain
from evojax_core.settings.base import describe


def storable(tree: Any) -> Any:
    """Dicts and lists stay as they are. A model becomes a dict of its arrays, by their paths."""
    if tree is None:
        return None
    if isinstance(tree, np.ndarray) and tree.dtype == object:
        texts = [json.dumps(option, default=describe) for option in tree.flat]
        return {"$options": np.array(texts).reshape(tree.shape)}
    if isinstance(tree, np.ndarray | jax.Array):
        return np.asarray(plain(tree))
    if type(tree) is dict and all(isinstance(key, str) for key in tree):
        return {key: storable(item) for key, item in tree.items()}
    if type(tree) in (list, tuple):
        return [storable(item) for item in tree]
    leaves = jax.tree.leaves_with_path(tree)
    named = {jax.tree_util.keystr(path, simple=True, separator="."): leaf for path, leaf in leaves}
    return {name: storable(leaf) for name, leaf in named.items() if hasattr(leaf, "shape")} or None


def restored(tree: Any) -> Any:
    """A stored tree, with categorical options as the values that JSON can give back."""

    def is_options(node: Any) -> bool:
        return isinstance(node, dict) and "$options" in node

    def options(node: Any) -> Any:
        if not is_options(node):
            return node
        texts = node["$options"]
        return np.fromiter(map(json.loads, texts.flat), object).reshape(texts.shape)

    return jax.tree.map(options, tree, is_leaf=is_options)
