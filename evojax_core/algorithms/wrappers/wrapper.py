"""The base of algorithms that wrap another."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Self

from jaxtyping import PRNGKeyArray, PyTree

from evojax_core.algorithms.base.algorithm import Algorithm, StateT, Traits
from evojax_core.algorithms.base.population import Population
from evojax_core.algorithms.base.refusals import for_objectives
from evojax_core.settings import part
from evojax_core.spaces import Genomes, Space


class Wrapper(Algorithm[Space, StateT]):
    """An algorithm that forwards every hook that it does not override to the one that it wraps.

    The forwarding methods are generated from `Algorithm` at the end of this module, so a new hook
    is forwarded too. The wrapper's state is the wrapped algorithm's, unless it is a
    `StatefulWrapper`.
    """

    algorithm: Algorithm = part(None, Algorithm)

    def check(self) -> None:
        if self.algorithm is None:
            name = type(self).__name__
            raise TypeError(f"{name} needs the algorithm to work around, as in {name}(evo.DE()).")

    def fitted(self, space: Space) -> Self:
        return self.replace(algorithm=self.algorithm.fitted(space))

    def init(self, space: Space, seeds: Population, key: PRNGKeyArray) -> StateT:
        return self.algorithm.init(space, seeds, key)

    def ask(self, space: Space, state: StateT, key: PRNGKeyArray) -> tuple[Genomes, PyTree]:
        return self.algorithm.ask(space, state, key)

    def tell(self, space: Space, pending: PyTree, scored: Population, key: PRNGKeyArray) -> StateT:
        return self.algorithm.tell(space, pending, scored, key)

    @property
    def layers(self) -> list[Algorithm]:
        """The wrapped algorithms, from the outermost to the innermost."""
        deeper = self.algorithm.layers if isinstance(self.algorithm, Wrapper) else []
        return [self.algorithm, *deeper]

    def require_one_objective(self, seeds: Population, reason: str) -> None:
        if seeds.is_multi_objective:
            advice = for_objectives(seeds.objectives.shape[1])
            raise ValueError(
                f"{type(self).__name__} does not work with several objectives: {reason}. "
                f"Use {advice} or another multi-objective algorithm without it."
            )

    def inner(self, state: StateT) -> PyTree:
        """Returns the wrapped algorithm's state."""
        return state

    def with_inner(self, state: StateT, inner: PyTree) -> StateT:
        """Returns `state` with the wrapped algorithm's state replaced by `inner`."""
        return inner


class StatefulWrapper(Wrapper[StateT]):
    """A wrapper whose state is a record that holds the wrapped algorithm's in the field `inner`.

    A subclass writes `init`, `ask` and `tell`.
    """

    def inner(self, state: PyTree) -> PyTree:
        return state.inner

    def with_inner(self, state: PyTree, inner: PyTree) -> StateT:
        return dataclasses.replace(state, inner=inner)


def name_of(algorithm: Algorithm, is_meant: Callable[[Traits], object] = lambda _: True) -> str:
    """Returns the name for an error message: that of the innermost layer whose traits are meant.

    The outermost layer may be one that `fitted` has added, and that the user has never seen.
    """
    layers = [algorithm, *algorithm.layers] if isinstance(algorithm, Wrapper) else [algorithm]
    cls = type(next(layer for layer in reversed(layers) if is_meant(layer.traits)))
    return getattr(cls, "public_name", cls.__name__)


def _forwarder(name: str, hook: Callable[..., object] | property) -> object:
    """Returns a method or property of `Wrapper` that calls the wrapped algorithm's `hook`.

    An argument named `state` is unwrapped. A result that is a state or an algorithm is wrapped.
    """
    if isinstance(hook, property):
        return property(lambda self: getattr(self.algorithm, name), doc=hook.__doc__)
    signature = inspect.signature(hook)

    @functools.wraps(hook)
    def forward(self: Wrapper, *args: object, **kwargs: object) -> object:
        arguments = signature.bind(self, *args, **kwargs).arguments
        # By position, since a user's algorithm may give its parameters other names.
        _, *unwrapped = (self.inner(x) if key == "state" else x for key, x in arguments.items())
        result = getattr(self.algorithm, name)(*unwrapped)
        if signature.return_annotation is StateT:
            return self.with_inner(arguments["state"], result)
        return self.replace(algorithm=result) if isinstance(result, Algorithm) else result

    return forward


for _name, _hook in vars(Algorithm).items():
    if not _name.startswith("_") and _name not in vars(Wrapper):
        setattr(Wrapper, _name, _forwarder(_name, _hook))
