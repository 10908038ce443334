"""Calling a model in training mode and in inference mode, by the conventions of its library."""

import dataclasses
import functools
import inspect
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray, PyTree

from evojax_core.kernels import random
from evojax_core.spaces.parameters import is_linen_module

Apply = Callable[..., PyTree]

# The usual names of the argument or attribute that sets the mode, with its value in training.
_MODE_FLAGS = {
    "train": True,
    "training": True,
    "is_training": True,
    "deterministic": False,
    "inference": False,
    "use_running_average": False,
}
# Equinox debiases batch statistics by their update count. At this count the correction is 1.
_LARGE_BATCH_COUNT = 2**30


@dataclasses.dataclass(frozen=True)
class Forward:
    """Runs an Equinox model or a plain pytree, without changing it. Subclasses run Flax's models.

    Calling it gives the outputs in inference mode, and `train` gives those in training mode.

    Attributes:
        apply: The user's `apply(model, *inputs)`, or None to call the model itself.
        is_per_example: Whether the model takes one example, and is vmapped over a batch.
    """

    apply: Apply | None = None
    is_per_example: bool = False

    def __call__(self, model: PyTree, *inputs: PyTree) -> PyTree:
        # With a stateful model, a user's `apply` handles the state and sets the mode itself.
        if self.apply is None or not _has_state(model):
            model = eqx.nn.inference_mode(model)
        return self._call(model, inputs, None, training=False)[0]

    def train(self, model: PyTree, inputs: Array, key: PRNGKeyArray) -> tuple[PyTree, list[PyTree]]:
        """The outputs in training mode, and the model's leaves with this batch's own statistics."""
        training = not _is_in_inference(_equinox_modules(model))
        if self.apply is not None or not _has_state(model):
            return self._call(model, (inputs,), key, training)[0], jax.tree.leaves(model)
        module = jax.tree.map(_without_momentum, model[0], is_leaf=_is_batch_norm)
        outputs, state = self._call((module, model[1]), (inputs,), key, training)
        for layer in training_batch_norms(model):
            if (counter := layer.batch_counter) is not None:
                state = state.set(counter, jnp.full_like(state.get(counter), _LARGE_BATCH_COUNT))
        return outputs, jax.tree.leaves((model[0], state))

    def _call(
        self, model: PyTree, inputs: tuple[PyTree, ...], key: Array | None, training: bool
    ) -> tuple[PyTree, PyTree]:
        """The outputs, and the new `eqx.nn.State` if the model came with one."""
        if self.apply is not None:
            return self.apply(model, *inputs, **_keywords(self.apply, training, key)), None
        module, state = model if _has_state(model) else (model, None)

        def call_once(inputs: tuple[PyTree, ...], key: Array | None) -> tuple[PyTree, PyTree]:
            keywords = _keywords(module, training, key)
            if state is None:
                return module(*inputs, **keywords), None
            # Equinox invalidates a state once it has been updated, so the layers get a copy.
            if "state" in _parameters(module):
                *outputs, new_state = module(*inputs, state=_copied(state), **keywords)
            else:
                *outputs, new_state = module(*inputs, _copied(state), **keywords)
            return tuple(outputs) if outputs[1:] else outputs[0], new_state

        if not self.is_per_example:
            return call_once(inputs, key)
        keys = None if key is None else random.split(key, len(inputs[0]))
        axes = jax.tree.leaves([layer.axis_name for layer in training_batch_norms(model)])
        mapped = jax.vmap(call_once, out_axes=(0, None), axis_name=axes[0] if axes else "batch")
        return mapped(inputs, keys)


class _NNXForward(Forward):
    def __call__(self, model: PyTree, *inputs: PyTree) -> PyTree:
        model = _copied(model)
        model.eval()
        return self._output(model, inputs, None, training=False)

    def train(self, model: PyTree, inputs: Array, key: PRNGKeyArray) -> tuple[PyTree, list[PyTree]]:
        nnx = sys.modules["flax.nnx"]
        updated = _copied(model)
        nodes = [node for _, node in nnx.iter_graph(updated)]
        modules = [node for node in nodes if isinstance(node, nnx.Module)]
        for module in modules:
            if isinstance(module, nnx.BatchNorm):
                module.momentum = 0.0
        stored_keys = [node for node in nodes if isinstance(node, nnx.RngKey)]
        for stream, variable in enumerate(stored_keys, 1):
            shape = variable.get_value().shape
            variable.set_value(random.split(key, math.prod(shape), stream=stream).reshape(shape))
        outputs = self._output(updated, (inputs,), key, not _is_in_inference(modules))
        # Only batch statistics are kept, and not the random keys that the call advanced.
        new, old = (jax.tree.leaves(tree, _is_nnx_variable) for tree in (updated, model))
        leaves = [a if isinstance(a, nnx.BatchStat) else b for a, b in zip(new, old, strict=True)]
        return outputs, jax.tree.leaves(leaves)

    def _output(
        self, model: PyTree, inputs: tuple[PyTree, ...], key: Array | None, training: bool
    ) -> PyTree:
        function = model if self.apply is None else functools.partial(self.apply, model)
        keywords = _keywords(function, training, key)
        if (rngs := _key_for(function, "rngs", key)) is not None:
            keywords["rngs"] = sys.modules["flax.nnx"].Rngs(rngs)
        return function(*inputs, **keywords)


class _LinenForward(Forward):
    """`apply` is a module's own `apply` method, and the model is its variables."""

    @property
    def module(self) -> Any:
        return self.apply.__self__  # type: ignore[union-attr]

    def initialised(self, *inputs: PyTree) -> PyTree:
        key = jax.random.key(0)
        return self.module.init(key, *inputs, **self._keywords(key, training=True))

    def __call__(self, model: PyTree, *inputs: PyTree) -> PyTree:
        keywords = self._keywords(None, training=False)
        with sys.modules["flax.linen"].intercept_methods(_linen_inference):
            return self.module.apply(model, *inputs, rngs=jax.random.key(0), **keywords)

    def train(self, model: PyTree, inputs: Array, key: PRNGKeyArray) -> tuple[PyTree, list[PyTree]]:
        keywords = self._keywords(key, training=not _is_in_inference([self.module]))
        with sys.modules["flax.linen"].intercept_methods(_linen_without_momentum):
            outputs, updates = self.module.apply(
                model, inputs, rngs=key, mutable=["batch_stats"], **keywords
            )
        return outputs, jax.tree.leaves({name: updates.get(name, model[name]) for name in model})

    def _keywords(self, key: Array | None, *, training: bool) -> dict[str, object]:
        # Linen refuses a flag that is given both as a field and as an argument.
        keywords = _keywords(self.module, training, key)
        return {name: value for name, value in keywords.items() if name not in _flags(self.module)}


def model_and_forward(
    model: PyTree, apply: Apply | None, *example: PyTree, is_batch: bool
) -> tuple[PyTree, Forward]:
    """The tree of a model's arrays, and what calls it on inputs like `example`.

    A Linen module is given its variables here, from the `example` and the key of seed 0.
    """
    if is_linen_module(model):
        apply = apply or model.apply
        model = _LinenForward(model.apply).initialised(*example)
    owner = getattr(apply, "__self__", None)
    if is_linen_module(owner) and apply == owner.apply:  # type: ignore[union-attr]
        return model, _LinenForward(apply)
    nnx = sys.modules.get("flax.nnx")
    if nnx is not None and isinstance(model, nnx.Module):
        return model, _NNXForward(apply)
    if apply is None and not (callable(model) or _has_state(model)):
        raise TypeError(
            f"A {type(model).__name__} cannot be called. Pass an Equinox or Flax model, or with "
            "these parameters pass apply=, a function of them and the input."
        )
    return model, Forward(apply, is_batch and (isinstance(model, eqx.Module) or _has_state(model)))


def training_batch_norms(model: PyTree) -> list[eqx.nn.BatchNorm]:
    """A model's Equinox BatchNorm layers that are in training mode."""
    nodes = jax.tree.leaves(model, _is_batch_norm)
    return [node for node in nodes if _is_batch_norm(node) and not node.inference]


def _parameters(function: Any) -> dict[str, inspect.Parameter]:
    """The parameters of a callable, except the keywords that a partial has fixed."""
    if isinstance(function, functools.partial):
        parameters = _parameters(function.func)
        return {name: parameters[name] for name in parameters if name not in function.keywords}
    is_function = inspect.isroutine(function) or hasattr(function, "__wrapped__")
    return dict(inspect.signature(function if is_function else function.__call__).parameters)


def _keywords(function: Apply, training: bool, key: Array | None) -> dict[str, object]:
    """The mode flags and the key, as far as `function` takes them."""
    flags = _MODE_FLAGS.keys() & _parameters(function)
    keywords: dict[str, object] = {name: _MODE_FLAGS[name] == training for name in flags}
    if (key := _key_for(function, "key", key)) is not None:
        keywords["key"] = key
    return keywords


def _key_for(function: Apply, name: str, key: Array | None) -> Array | None:
    """`key` if `function` has this parameter. With no key, a fixed one where one is required."""
    parameter = _parameters(function).get(name)
    if parameter is None:
        return None
    return jax.random.key(0) if key is None and parameter.default is parameter.empty else key


def _flags(module: object) -> dict[str, bool]:
    """The mode flags that a module has set as attributes."""
    values = {name: getattr(module, name, None) for name in _MODE_FLAGS}
    return {name: value for name, value in values.items() if isinstance(value, bool)}


def _is_in_inference(modules: Sequence[object]) -> bool:
    """Whether some module has a mode flag, and all such flags are set to inference."""
    modes = [flag == _MODE_FLAGS[name] for node in modules for name, flag in _flags(node).items()]
    return bool(modes) and not any(modes)


def _copied(model: PyTree) -> PyTree:
    return jax.tree.map(lambda leaf: leaf, model)


def _has_state(model: PyTree) -> bool:
    """Whether it is the pair that `eqx.nn.make_with_state` gives."""
    return isinstance(model, tuple) and len(model) == 2 and isinstance(model[1], eqx.nn.State)


def _equinox_modules(tree: PyTree) -> list[eqx.Module]:
    """All the Equinox modules in `tree`, at any depth."""
    nodes = jax.tree.leaves(tree, lambda node: node is not tree and isinstance(node, eqx.Module))
    children = [node for node in nodes if node is not tree and isinstance(node, eqx.Module)]
    root = [tree] if isinstance(tree, eqx.Module) else []
    return root + [module for child in children for module in _equinox_modules(child)]


def _is_nnx_variable(node: object) -> bool:
    return isinstance(node, sys.modules["flax.nnx"].Variable)


def _is_batch_norm(node: object) -> bool:
    return isinstance(node, eqx.nn.BatchNorm)


def _without_momentum(node: PyTree) -> PyTree:
    """A BatchNorm layer with momentum 0, so that it stores the statistics of one batch alone."""
    if _is_batch_norm(node) and not node.inference:
        node = _copied(node)
        object.__setattr__(node, "momentum", 0.0)
    return node


# Interceptors may edit a module: they get Linen's bound copy, which lasts for one `apply`.
def _linen_without_momentum(call: Apply, args: PyTree, keywords: PyTree, context: Any) -> PyTree:
    if isinstance(context.module, sys.modules["flax.linen"].BatchNorm):
        object.__setattr__(context.module, "momentum", 0.0)
    return call(*args, **keywords)


def _linen_inference(call: Apply, args: PyTree, keywords: PyTree, context: Any) -> PyTree:
    for name in _flags(context.module):
        object.__setattr__(context.module, name, not _MODE_FLAGS[name])
    flags = [name for name in _MODE_FLAGS if isinstance(keywords.get(name), bool)]
    return call(*args, **(keywords | {name: not _MODE_FLAGS[name] for name in flags}))
