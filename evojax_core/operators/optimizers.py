"""optax optimisers as settings. The factory is static and the rate traced, so rates sweep."""

import importlib
from typing import Any

import jax

from evojax_core.settings import checked_field


def optimizer_field() -> Any:
    """A function of the learning rate such as `optax.adam`, its name, or a ready optimiser."""

    def normalise(value: Any, name: str) -> Any:
        if isinstance(value, str):
            value = getattr(_optax(), value, value)
        if value is None or callable(value) or _is_ready(value):
            return value
        raise TypeError(f"{name} must be an optax optimiser, such as optax.adam, not {value!r}.")

    return checked_field(None, normalise, static=True)


def check_rate(owner: Any) -> None:
    if _is_ready(owner.optimizer) and owner.learning_rate is not None:
        raise ValueError(
            f"{type(owner).__name__}'s optimizer has its own rate already. Leave learning_rate "
            "out, or pass the function itself: optimizer=optax.adam."
        )


def optimizer_of(given: Any, rate: Any, default: str) -> tuple[Any, bool]:
    """The optimiser, and whether no rate was given, so that its steps are yet to be scaled."""
    optax, is_ready = _optax(), _is_ready(given)
    made = given if is_ready else (given or getattr(optax, default))(1.0 if rate is None else rate)
    # Its own arithmetic does not hold under JAX's strict promotion.
    update = jax.numpy_dtype_promotion("standard")(made.update)
    return optax.GradientTransformation(made.init, update), rate is None and not is_ready


def _is_ready(optimizer: Any) -> bool:
    return hasattr(optimizer, "init") and hasattr(optimizer, "update")


def _optax() -> Any:
    """It takes a third of a second to import."""
    return importlib.import_module("optax")
