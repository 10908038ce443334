"""The base of every space, operator, schedule and algorithm."""

import dataclasses

import jax
import numpy as np

from evojax_core._compat import Tracer
from evojax_core.kernels.records import Module


class Part(Module):
    """An immutable pytree that validates its settings and prints as the call that made it.

    Declare settings with the fields of `evojax_core.settings`, such as `number` and `count`.
    """

    def __check_init__(self) -> None:
        for field in dataclasses.fields(self):
            if "normalise" in field.metadata:
                name = f"{type(self).__name__}'s {field.name}"
                value = field.metadata["normalise"](getattr(self, field.name), name)
                object.__setattr__(self, field.name, value)
        self.check()

    def check(self) -> None:
        """Raise an error if the settings, each valid alone, do not go together."""

    def __repr__(self) -> str:
        arguments = []
        for field in dataclasses.fields(self):
            text = describe(getattr(self, field.name))
            if field.repr and text != describe(field.metadata.get("default", field.default)):
                arguments.append(f"{field.name}={text}")
        return f"{type(self).__name__}({', '.join(arguments)})"


def describe(value: object) -> str:
    """A short text for a setting, the same in every process."""
    if isinstance(value, Part | Tracer):
        return repr(value)
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        if value.size > 6:
            return f"<array of shape {value.shape}>"
        return repr(value.tolist())
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key!r}: {describe(item)}" for key, item in value.items()) + "}"
    if callable(value):
        return getattr(value, "__name__", type(value).__name__)
    return repr(value)


def counted(count: int, noun: str, plural: str | None = None) -> str:
    """A count with its noun, as in "1 run" and "2,000 runs"."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def brief(value: object) -> str:
    """A setting as it appears in a name or a label, with floats cut to four digits."""
    return f"{value:.4g}" if isinstance(value, float) else str(value)
