"""The primitive set of genetic programming, and the conversion of trees to and from text."""

import ast
import inspect
import keyword
import math
import operator
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from evojax_core.kernels.elementary import cos_2pi, logarithm, sin_2pi
from evojax_core.spaces.programs.opcodes import CONSTANT, FIRST_VARIABLE, PADDING

T = TypeVar("T")
_BUILT_IN: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "sin": lambda x: sin_2pi(x * (0.5 / math.pi)),
    "cos": lambda x: cos_2pi(x * (0.5 / math.pi)),
    "exp": lambda x: jnp.exp(x),
    "log": lambda x: jnp.log(x),
    "sqrt": lambda x: jnp.sqrt(x),
    "tanh": lambda x: jnp.tanh(x),
    "abs": lambda x: jnp.abs(x),
    "square": lambda x: x * x,
    "**": lambda base, exponent: jnp.power(base, exponent),
}
# Beyond this a sine mostly depends on how its argument was rounded.
_MAX_FITTED_ANGLE = 1e4


def _quick_log(x: Array) -> Array:
    is_normal = (np.finfo(x.dtype).tiny <= x) & (x < np.inf)
    return jnp.where(is_normal, logarithm(x), jnp.nan)


def _quick_power(base: Array, exponent: Array) -> Array:
    size = jnp.exp(exponent * _quick_log(jnp.abs(base)))
    remainder = exponent - 2 * jnp.floor(exponent / 2)
    signed = jnp.where(remainder == 0, size, jnp.where(remainder == 1, -size, jnp.nan))
    at_zero = jnp.where(exponent > 0, 0, jnp.full_like(size, jnp.nan))
    return jnp.where(base > 0, size, jnp.where(base == 0, at_zero, signed))


# Forms for fitting constants, which vectorise on a CPU and may lose a few bits.
_FOR_FITTING: dict[str, Callable[..., Any]] = {
    "log": _quick_log,
    "**": _quick_power,
    "sin": lambda x: jnp.where(abs(x) < _MAX_FITTED_ANGLE, _BUILT_IN["sin"](x), jnp.nan),
    "cos": lambda x: jnp.where(abs(x) < _MAX_FITTED_ANGLE, _BUILT_IN["cos"](x), jnp.nan),
}
DEFAULT_PRIMITIVES = tuple(_BUILT_IN)[:8]
_INFIX = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "**"}
_OPERATORS = {sign: kind for kind, sign in _INFIX.items()}


class Primitive(NamedTuple):
    """A function that an inner node can apply.

    Attributes:
        name: How it is written in a formula.
        function: An elementwise JAX function.
        arity: The number of its arguments.
    """

    name: str
    function: Callable[..., Array]
    arity: int

    @property
    def built_in(self) -> str | None:
        """Which built-in function it is, whatever its name, or None for a user's."""
        functions = (*_BUILT_IN.items(), *_FOR_FITTING.items())
        return next((name for name, function in functions if function is self.function), None)


class Language(NamedTuple):
    """What the nodes of a tree can be.

    Attributes:
        variables: The names of the inputs, in column order.
        primitives: The functions, in opcode order.
    """

    variables: tuple[str, ...]
    primitives: tuple[Primitive, ...]

    @staticmethod
    def of(variables: tuple[str, ...], primitives: Any) -> "Language":
        if isinstance(primitives, str):
            primitives = primitives.split()
        named = primitives.items() if isinstance(primitives, Mapping) else map(_named, primitives)
        variables = tuple(map(_normalised, variables))
        language = Language(variables, tuple(_primitive(_normalised(n), f) for n, f in named))
        names = [*variables, *(primitive.name for primitive in language.primitives)]
        if not variables or not language.primitives or len(set(names)) < len(names):
            raise ValueError(f"A Program needs inputs and primitives with unique names: {names}.")
        for name in names:
            if name not in _OPERATORS and not is_name(name):
                raise ValueError(f"{name!r} cannot stand in a formula. Name it like a variable.")
        return language

    @property
    def first_primitive(self) -> int:
        return FIRST_VARIABLE + len(self.variables)

    @property
    def arities(self) -> np.ndarray:
        """The arity of each opcode."""
        return np.array([0] * self.first_primitive + [p.arity for p in self.primitives], np.int32)

    @property
    def is_built_in(self) -> bool:
        return all(primitive.built_in for primitive in self.primitives)

    @property
    def signature(self) -> str:
        """What the opcodes of a built-in language compute, as text."""
        return " ".join([str(len(self.variables)), *(str(p.built_in) for p in self.primitives)])

    @property
    def for_fitting(self) -> "Language":
        """The same language with the forms of its primitives that suit fitting constants."""

        def replaced(primitive: Primitive) -> Primitive:
            function = _FOR_FITTING.get(primitive.built_in or "", primitive.function)
            return primitive._replace(function=function)

        return self._replace(primitives=tuple(map(replaced, self.primitives)))

    @property
    def branches(self) -> list[Callable[..., Array]]:
        """For `lax.switch` on `branch_of`: the identity, and then each primitive."""

        def branch(primitive: Primitive) -> Callable[..., Array]:
            return lambda *x: primitive.function(*x[: primitive.arity]).astype(x[0].dtype)

        return [lambda *x: x[0], *map(branch, self.primitives)]

    def branch_of(self, code: Array) -> Array:
        return jnp.maximum(code - self.first_primitive + 1, 0)

    def opcode(self, built_in: str) -> int:
        """The opcode of a built-in function, or -1 if the language lacks it."""
        opcodes = enumerate(self.primitives, self.first_primitive)
        return next((code for code, primitive in opcodes if primitive.built_in == built_in), -1)

    def has(self, built_in: str) -> bool:
        return self.opcode(built_in) >= 0

    def fold(
        self,
        codes: np.ndarray,
        constants: np.ndarray,
        number: Callable[[float], T],
        variable: Callable[[str], T],
        apply: Callable[[Primitive, list[T]], T],
    ) -> T:
        """One tree rebuilt from its leaves up, with a function for each kind of node."""
        stack: list[T] = []
        for code, constant in zip(codes[::-1].tolist(), constants[::-1].tolist(), strict=True):
            if code == CONSTANT:
                stack.append(number(constant))
            elif code >= self.first_primitive:
                primitive = self.primitives[code - self.first_primitive]
                stack.append(apply(primitive, [stack.pop() for _ in range(primitive.arity)]))
            elif code != PADDING:
                stack.append(variable(self.variables[code - FIRST_VARIABLE]))
        return stack[-1] if stack else number(math.nan)

    def unparse(self, codes: np.ndarray, constants: np.ndarray) -> str:
        """A Python expression, with every digit of its constants."""

        def number(value: float) -> ast.expr:
            if math.isnan(value):
                return ast.Name("nan")
            # As an operator, the sign gets its parentheses in (-2.0) ** x.
            return (
                ast.UnaryOp(ast.USub(), ast.Constant(-value))
                if value < 0
                else ast.Constant(value + 0.0)
            )

        def apply(primitive: Primitive, inputs: list[ast.expr]) -> ast.expr:
            if primitive.name in _OPERATORS:
                return ast.BinOp(inputs[0], _OPERATORS[primitive.name](), inputs[1])
            if primitive.built_in == "square":
                return ast.BinOp(inputs[0], ast.Pow(), ast.Constant(2))
            return ast.Call(ast.Name(primitive.name), inputs, [])

        return ast.unparse(self.fold(codes, constants, number, ast.Name, apply))

    def parse(self, text: str) -> list[tuple[int, float]]:
        """The opcode and the constant of each node. The text is parsed, never executed."""
        try:
            return list(self._nodes(ast.parse(text.strip(), mode="eval").body))
        except SyntaxError as error:
            raise ValueError(f"{text!r} is not a formula ({error.msg})") from None

    def _nodes(self, node: Any) -> Iterator[tuple[int, float]]:
        is_negated = isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub)
        number = getattr(node.operand if is_negated else node, "value", None)
        if isinstance(number, int | float):
            yield CONSTANT, -number if is_negated else number
            return
        name = getattr(node, "id", None)
        inputs = getattr(node, "args", [])
        if isinstance(node, ast.BinOp):
            name = _INFIX.get(type(node.op))
            inputs = [node.left, node.right]
            if name == "**" and ast.unparse(node.right) == "2" and self.has("square"):
                name = self.primitives[self.opcode("square") - self.first_primitive].name
                inputs = [node.left]
        elif isinstance(node, ast.Call) and not node.keywords:
            name = getattr(node.func, "id", None)
        names = [*self.variables, *(primitive.name for primitive in self.primitives)]
        code = FIRST_VARIABLE + names.index(name) if name in names else None
        if code is None or self.arities[code] != len(inputs):
            raise ValueError(f"{ast.unparse(node)!r} cannot be made of {' '.join(names)}")
        yield code, 0.0
        for child in inputs:
            yield from self._nodes(child)


def is_name(text: object) -> bool:
    return isinstance(text, str) and text.isidentifier() and not keyword.iskeyword(text)


def variable_name(column: object) -> str:
    """A column's name, with an underscore for each character that an identifier cannot hold."""
    name = _normalised("".join(c if f"_{c}".isidentifier() else "_" for c in str(column).strip()))
    return name if is_name(name) and name not in _BUILT_IN else f"_{name}"


def _normalised(name: str) -> str:
    """A name as Python's parser reads it, which turns the micro sign into the Greek mu."""
    return unicodedata.normalize("NFKC", name) if is_name(name) else name


def _named(primitive: Any) -> tuple[str, Any]:
    return getattr(primitive, "__name__", primitive), primitive


def _primitive(name: str, function: Any) -> Primitive:
    if not callable(function):
        if function not in _BUILT_IN:
            names = " ".join(_BUILT_IN)
            raise ValueError(f"There is no primitive {function!r}. Use {names}, or a function.")
        function = _BUILT_IN[function]
    inputs = inspect.signature(function).parameters.values()
    required = sum(x.default is x.empty and x.kind <= x.POSITIONAL_OR_KEYWORD for x in inputs)
    arity = getattr(function, "nin", None) or required
    if not arity or (name in _OPERATORS and arity != 2):
        raise ValueError(f"The primitive {name} must name its inputs, as in `def f(a, b)`.")
    return Primitive(name, function, arity)
