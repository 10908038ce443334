"""What can be read from a traced function without running it."""

import weakref
from collections.abc import Container, Iterable, Iterator

import jax

from evojax_core._compat import aval_of, core, host_callback, is_partitionable, open_jaxpr

# JAX hands out the same jaxpr for each call of a jitted function, so each is read once.
_TEXTS: weakref.WeakKeyDictionary[core.Jaxpr, str] = weakref.WeakKeyDictionary()
_NESTED: weakref.WeakKeyDictionary[core.Jaxpr, list[object]] = weakref.WeakKeyDictionary()


def constants(jaxpr: core.Jaxpr) -> list[object]:
    """Every literal and closed-over constant in a jaxpr and in those nested in it."""
    return [item for item in _contents(jaxpr) if not isinstance(item, core.Jaxpr)]


def largest_array(jaxpr: core.Jaxpr) -> int:
    """The bytes in the largest array that a jaxpr makes."""
    avals = [aval_of(output) for equation in _equations(jaxpr) for output in equation.outvars]
    return max((a.size * a.dtype.itemsize for a in avals if hasattr(a, "dtype")), default=0)


def largest_in_loop(jaxpr: core.Jaxpr) -> int:
    """`largest_array` within the loop bodies of a jaxpr, or 0 if it has no loop."""
    loops = (e.params for e in _equations(jaxpr) if e.primitive.name in ("while", "scan"))
    bodies = (params.get("body_jaxpr") or params["jaxpr"] for params in loops)
    return max((largest_array(open_jaxpr(body)[0]) for body in bodies), default=0)


def canonical_text(jaxpr: core.Jaxpr) -> str:
    """A canonical text of a jaxpr, without its `constants`. JAX's printer is far slower."""
    if jaxpr not in _TEXTS:
        numbers: dict[int, int] = {}

        def name(atom: core.Var | core.Literal) -> str:
            is_variable = isinstance(atom, core.Var)
            return f"#{numbers.setdefault(id(atom), len(numbers))}" if is_variable else ""

        def typed(atoms: Iterable[core.Var | core.Literal]) -> str:
            return " ".join(f"{atom.aval}{name(atom)}" for atom in atoms)

        lines = [typed(jaxpr.constvars), typed(jaxpr.invars)]
        for e in jaxpr.eqns:
            lines.append(f"{typed(e.outvars)} = {_format_primitive(e)} {typed(e.invars)}")
        _TEXTS[jaxpr] = "\n".join([*lines, typed(jaxpr.outvars)])
    return _TEXTS[jaxpr]


def count(jaxpr: core.Jaxpr, primitives: Container[str]) -> int:
    """How many equations of a jaxpr, and of those nested in it, have one of these primitives."""
    return sum(equation.primitive.name in primitives for equation in _equations(jaxpr))


def callbacks(jaxpr: core.Jaxpr) -> list[object]:
    """The Python functions whose results a jaxpr takes from the host."""
    calls = (e for e in _equations(jaxpr) if e.primitive.name in ("pure_callback", "io_callback"))
    return [host_callback(equation.params["callback"]) for equation in calls]


def has_custom_derivatives(jaxpr: core.Jaxpr) -> bool:
    """Whether a jaxpr has custom JVP or VJP rules, which are traced only on differentiation."""
    return any(equation.primitive.name.startswith("custom_") for equation in _equations(jaxpr))


def _format_primitive(equation: core.JaxprEqn) -> str:
    name = equation.primitive.name
    params = equation.params
    if name == "jit" or name.startswith("custom_"):
        # The other parameters are a name and derivative rules, which do not affect the values.
        params = {key: value for key, value in params.items() if _holds_jaxprs(value)}
    elif name.startswith("random_"):
        params = {**params, "partitionable": is_partitionable(equation)}
    return f"{name}[{', '.join(f'{key}={_format_param(item)}' for key, item in params.items())}]"


def _holds_jaxprs(value: object) -> bool:
    return any(isinstance(leaf, core.ClosedJaxpr | core.Jaxpr) for leaf in jax.tree.leaves(value))


def _format_param(value: object) -> str:
    if isinstance(value, core.ClosedJaxpr | core.Jaxpr):
        return f"{{{canonical_text(open_jaxpr(value)[0])}}}"
    if (callback := host_callback(value)) is not None:
        return f"callback at {id(callback):#x}"
    return f"({', '.join(map(_format_param, value))})" if isinstance(value, tuple) else str(value)


def _equations(jaxpr: core.Jaxpr) -> Iterator[core.JaxprEqn]:
    return (e for inner in _contents(jaxpr) if isinstance(inner, core.Jaxpr) for e in inner.eqns)


def _contents(jaxpr: core.Jaxpr) -> list[object]:
    """A jaxpr, and every jaxpr and constant within."""
    if jaxpr not in _NESTED:
        _NESTED[jaxpr] = list(_nested(jaxpr))
    return [jaxpr, *_NESTED[jaxpr]]


def _nested(jaxpr: core.Jaxpr) -> Iterator[object]:
    atoms = [*jaxpr.outvars, *(atom for equation in jaxpr.eqns for atom in equation.invars)]
    yield from (atom.val for atom in atoms if isinstance(atom, core.Literal))
    for equation in jaxpr.eqns:
        for inner in jax.tree.leaves(list(equation.params.values())):
            if isinstance(inner, core.ClosedJaxpr):
                yield from inner.consts
                yield from _contents(inner.jaxpr)
            elif isinstance(inner, core.Jaxpr):
                yield from _contents(inner)
