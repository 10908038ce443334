"""A user's function as a program: traced afresh, checked, and identified by what it computes.

JAX's caches know a function by its identity. They would miss a global that has changed since,
and compile again for each new lambda. A program is known by its content instead, and the arrays
that it closes over become inputs.
"""

import functools
import hashlib
import re
from collections.abc import Hashable
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jax import Array

from evojax_core.algorithms.population import Form, Population
from evojax_core.engine.problem import Problem
from evojax_core.kernels import jaxprs
from evojax_core.kernels.threefry import as_key, plain
from evojax_core.settings import Bundle

_UNTRACEABLE = (jax.errors.JAXTypeError, jax.errors.NonConcreteBooleanIndexError)


class Program:
    """The marks of one solution, given the problem's data."""

    def __init__(self, jaxpr: Any, constants: int, form: Form) -> None:
        self._jaxpr, self._constants, self.form = jaxpr, constants, form

    def __call__(self, data: list[Any], solution: Any, key: Array, generation: Array) -> Population:
        constants, args = data[: self._constants], data[self._constants :]
        inputs = [*args, *Bundle.of(solution, eqx.is_array).arrays, key, generation]
        return self.form.tree.unflatten(jax.core.eval_jaxpr(self._jaxpr, constants, *inputs))

    @functools.cached_property
    def widest(self) -> int:
        """The bytes in the largest array that one evaluation makes."""
        return jaxprs.largest_array(self._jaxpr)

    @functools.cached_property
    def repeated(self) -> int:
        """The bytes in the largest array that it makes inside a loop, or 0 if it has none."""
        return jaxprs.largest_in_loop(self._jaxpr)

    @functools.cached_property
    def _identity(self) -> tuple[str, str]:
        return jaxprs.text_of(self._jaxpr), digest(*jaxprs.constants(self._jaxpr))

    @functools.cached_property
    def fingerprint(self) -> str:
        """A digest of the program that is the same in every process."""
        text, constants = self._identity
        return digest(re.sub(r" at 0x[0-9a-f]+", "", text), constants)

    def __hash__(self) -> int:
        return hash(self._identity)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Program):
            return False
        return self._identity == other._identity and self.form == other.form


# The programs and constants of the problems that one call has traced, by their structure.
Traced = dict[Hashable, tuple[Program, list[Any]]]


def trace(problem: Problem, traced: Traced) -> tuple[Program, list[Any]]:
    """A problem's program, and the data to call it with."""
    arrays, tree = jax.tree.flatten((problem.call, Bundle.of(problem.space)))
    flags = problem.maximize, problem.noise, problem.timed, problem.encoded, problem.slack
    structure = tree, tuple(map(jax.typeof, arrays)), flags, jax.enable_x64.value
    if structure not in traced:
        traced[structure] = _trace(problem)
    program, constants = traced[structure]
    return program, [*constants, *problem.call.arrays]


def _trace(problem: Problem) -> tuple[Program, list[Any]]:
    space = problem.space

    def blank_argument() -> Any:
        genome = jax.tree.map(lambda leaf: leaf[0], space.blank(1))
        return genome if problem.encoded else space.decode(genome)

    argument = eqx.filter_eval_shape(blank_argument)
    shapes = Bundle.of(argument, lambda leaf: isinstance(leaf, jax.ShapeDtypeStruct))

    def cost(args: Any, arrays: Any, key: Array, generation: Array) -> Population:
        traced = eqx.tree_at(lambda p: p.call, problem, Bundle(args, problem.call.layout))
        return traced.marks(traced.bound(shapes.open(arrays), key, generation)())

    key = jax.eval_shape(as_key, jax.ShapeDtypeStruct((2,), np.uint32))
    try:
        closed, marks = jax.make_jaxpr(cost, return_shape=True)(
            problem.call.arrays, shapes.arrays, key, np.int32(1)
        )
    except Exception as error:
        cause = next((e for e in (error, error.__cause__) if isinstance(e, _UNTRACEABLE)), None)
        if cause is None:
            raise
        raise TypeError(
            f"JAX cannot trace the function {problem.name}: {str(cause).splitlines()[0]}\n"
            "It is given abstract arrays, not numbers. Use jax.numpy in place of numpy and math, "
            "jnp.where in place of `if`, and jnp.asarray(table)[i] in place of table[i]. "
            "Or keep it as it is, at Python's speed, with Problem(..., host=True)."
        ) from error
    return _known(Program(closed.jaxpr, len(closed.consts), Form.of(marks))), list(closed.consts)


@functools.lru_cache(maxsize=128)
def _known(program: Program) -> Program:
    """The equal program from an earlier call, if there is one, with all that it has worked out."""
    return program


def digest(*items: Any) -> str:
    """A hash of strings and arrays, by their content."""
    hasher = hashlib.sha256()
    for item in items:
        array = np.asarray(plain(item), order="C")
        hasher.update(f"{array.dtype}{array.shape}".encode())
        hasher.update(array.reshape(-1).view(np.uint8).data)
    return hasher.hexdigest()[:32]
