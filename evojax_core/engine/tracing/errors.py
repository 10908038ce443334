"""Explains why a function could not be traced, in the user's terms."""

import contextlib
import re
import traceback
from collections.abc import Iterator
from typing import TYPE_CHECKING

import jax

from evojax_core.engine.tracing.options import indexed_parts, refusing_comparisons

if TYPE_CHECKING:
    from evojax_core.engine.problem import Problem

_UNTRACEABLE = (jax.errors.JAXTypeError, jax.errors.NonConcreteBooleanIndexError)
_UNHASHABLE = re.compile(r"unhashable type: '[\w.]*(Tracer|ArrayImpl)'")
_USE_JAX = (
    "It is given abstract arrays, not numbers. Use jax.numpy in place of numpy and math, "
    "jnp.where in place of `if`, and jnp.asarray(table)[i] in place of table[i]."
)
_USE_ARRAYS = (
    "A traced value cannot be looked up in a dict or a set. Keep the values in an array, as in "
    "jnp.array(list(table.values()))[i]."
)
_CONVERT_PANDAS = (
    "pandas objects are not traced, not even in `args`. Pass their columns as arrays, as in "
    'args=(frame["price"].to_numpy(),).'
)
_USE_HOST = "Or keep the function as it is, at Python's speed, with Problem(..., host=True)."


class UntraceableError(TypeError):
    """A function needs concrete values, which JAX does not give it."""


@contextlib.contextmanager
def explaining_errors(problem: "Problem") -> Iterator[None]:
    """Surrounds a call of the problem's function on JAX arrays, and explains the usual mistakes."""
    try:
        with refusing_comparisons(problem.space):
            yield
    except Exception as error:
        cause = next((e for e in (error, error.__cause__) if isinstance(e, _UNTRACEABLE)), None)
        is_lookup = isinstance(error, TypeError) and _UNHASHABLE.search(str(error))
        if _involves_pandas(error):
            advice = [_CONVERT_PANDAS]
        elif is_lookup:
            advice = [_USE_ARRAYS]
        elif cause is not None:
            advice = [_USE_JAX, _CONVERT_PANDAS] if _has_pandas_args(problem) else [_USE_JAX]
        else:
            raise
        if parts := indexed_parts(problem.space):
            advice.append(f"Of {parts[0]} it gets the option's index, and not the option.")
        reason = str(cause or error).partition("\n")[0]
        raise UntraceableError(
            f"JAX cannot trace the function {problem.name}: {reason}\n"
            + " ".join([*advice, _USE_HOST])
        ) from error


def _involves_pandas(error: Exception) -> bool:
    """Whether JAX has refused a pandas object, or pandas a traced value."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    return "<class 'pandas." in str(error) or any(
        frame.f_globals.get("__name__", "").startswith("pandas.")
        and any(isinstance(value, jax.Array) for value in frame.f_locals.values())
        for frame in frames
    )


def _has_pandas_args(problem: "Problem") -> bool:
    packages = (type(leaf).__module__.partition(".")[0] for leaf in jax.tree.leaves(problem.args))
    return "pandas" in packages
