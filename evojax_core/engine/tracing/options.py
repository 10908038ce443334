"""Refuses traced code that compares a `Categorical`'s index with one of its options.

JAX leaves `array == "steel"` to Python, which answers False without an error. A special array for
the index would not survive the user's own indexing, `jit` or `vmap`. So the comparison operators of
JAX's arrays are wrapped while such code is traced, and restored afterwards.
"""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator

import jax

from evojax_core._compat import Tracer
from evojax_core.spaces import Categorical, Mixed, Space

# Keeps two threads from restoring each other's wrappers.
_lock = threading.RLock()


def indexed_parts(space: Space) -> list[Categorical]:
    """The `Categorical` parts of which a traced function gets indices, and not the options."""
    if isinstance(space, Mixed):
        return [inner for part in space.parts.values() for inner in indexed_parts(part)]
    return [space] if isinstance(space, Categorical) and space.is_indexed else []


@contextlib.contextmanager
def refusing_comparisons(space: Space) -> Iterator[None]:
    """Within this, `==` and `!=` between a JAX array and an option of `space` raise TypeError."""
    with contextlib.ExitStack() as stack:
        if parts := indexed_parts(space):
            stack.enter_context(_lock)
            for cls in (Tracer, _concrete_array_type()):
                for name in ("__eq__", "__ne__"):
                    original = getattr(cls, name)
                    stack.callback(setattr, cls, name, original)
                    setattr(cls, name, _refusing(original, parts))
        yield


def _refusing(compare: Callable[..., object], parts: list[Categorical]) -> Callable[..., object]:
    thread = threading.get_ident()

    def checked(array: jax.Array, other: object) -> object:
        result = compare(array, other)
        # Libraries compare arrays with None for reasons of their own.
        if result is NotImplemented and other is not None and threading.get_ident() == thread:
            for part in parts:
                with contextlib.suppress(ValueError):
                    raise TypeError(
                        f"A JAX array was compared with {other!r}, which it never equals. Traced "
                        f"code gets the index of an option of {part}, so compare with "
                        f"{part.index(other)}, or with options.index({other!r}). A function with "
                        "Problem(..., host=True) gets the option itself."
                    )
        return result

    return checked


@functools.cache
def _concrete_array_type() -> type:
    with jax.ensure_compile_time_eval():
        return type(jax.device_put(0))
