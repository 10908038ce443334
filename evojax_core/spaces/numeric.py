"""Vectors of real numbers or integers."""

import abc
import math
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, DTypeLike, PRNGKeyArray, PyTree
from numpy.typing import ArrayLike as Numbers

from evojax_core._compat import Tracer
from evojax_core.kernels import random
from evojax_core.kernels.linalg import column_sums
from evojax_core.kernels.precision import magnitude
from evojax_core.settings.base import describe
from evojax_core.settings.bundle import Untraced
from evojax_core.spaces.base import Genomes, Sequence, ShapeLike, as_array, as_shape, flatten

# Within these bounds, a gene plus any step across the range cannot overflow.
_INTEGER_LIMITS: dict[np.dtype, int] = {np.dtype(np.int32): 2**29, np.dtype(np.int64): 2**61}


# If no dtype is given, a range with fewer float32 values than about this gets float64.
_MIN_FLOAT32_VALUES = 2**13


class Numeric(Sequence):
    """A space of numbers, whose genes can be moved by a step of any length.

    Attributes:
        low: The lower bounds in the genes' dtype: a scalar, or of shape (genes,). An open side
            holds the dtype's extreme.
        high: The upper bounds, likewise.
        spread: The standard deviation of a search that covers the space: a quarter of each range,
            or 1 for an open variable. Default step sizes are fractions of it.
        shape: The shape of a solution. A genome is flat.
    """

    low: Any
    high: Any
    spread: Any
    shape: tuple[int, ...] = eqx.field(static=True)

    @abc.abstractmethod
    def move(self, genomes: Genomes, steps: Array) -> Genomes:
        """The genomes nearest to `genomes + steps`."""

    def offset(self, start: Genomes, end: Genomes) -> Array:
        """The steps that lead from `start` to `end`."""
        return (end - start).astype(self.step_dtype)

    @property
    def width(self) -> Array:
        """Each variable's range, which is infinite if it is open."""
        return self.offset(jnp.asarray(self.low), self.high)

    @property
    def step_dtype(self) -> np.dtype:
        return self.spread.dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def x64(self) -> bool:
        return self.low.dtype.itemsize == 8

    @property
    def largest_integer(self) -> int:
        return 0

    def blank(self, count: int) -> Genomes:
        return jnp.zeros((count, self.size), self.low.dtype)

    def decode(self, genomes: Genomes) -> PyTree:
        return genomes.reshape(genomes.shape[:-1] + self.shape)

    def encode(self, solutions: PyTree) -> Genomes:
        return flatten(solutions, self.shape).astype(self.low.dtype)

    def repair(self, genomes: Genomes) -> Genomes:
        return jnp.clip(genomes, self.low, self.high)

    def distance(self, first: Genomes, second: Genomes) -> Array:
        return column_sums(jnp.abs(self.offset(first, second))).mean() / len(first)

    def read(self, solution: PyTree) -> PyTree:
        return as_array(solution, self.shape, self.low.dtype)

    def admit(self, solution: PyTree) -> Genomes:
        genome = self.encode(self.read(solution))
        low, high = (np.broadcast_to(bound, genome.shape) for bound in (self.low, self.high))
        nearest = np.clip(genome, low, high)
        inside = genome == nearest
        if genome.dtype.kind == "f":
            # Bounds are rounded inwards, so a value written as the bound can be one float outside.
            inside = np.isfinite(genome) & (np.nextafter(genome, nearest) == nearest)
        if not inside.all():
            index = int(np.argmin(inside))
            bounds = f"{low[index]:.7g} to {high[index]:.7g}"
            raise ValueError(f"variable {index} is {genome[index]!s}, outside {bounds}")
        return nearest


class Continuous(Numeric):
    """A space of real genes.

    Attributes:
        start: The genome that searches start around, or None to sample the whole box uniformly.
    """

    start: Any

    def sample(self, key: PRNGKeyArray, count: int) -> Genomes:
        shape = (count, self.size)
        dtype = self.step_dtype
        if self.start is not None:
            return self.move(self.start, self.spread * random.normal(key, shape, dtype))
        fraction = random.uniform(key, shape, dtype)
        return self.repair(self.low * (1 - fraction) + self.high * fraction)

    def repair(self, genomes: Genomes) -> Genomes:
        return super().repair(jnp.where(jnp.isnan(genomes), 0, genomes))

    def move(self, genomes: Genomes, steps: Array) -> Genomes:
        return super().repair(genomes + steps)


class Real(Continuous):
    """Real numbers between `low` and `high`, both included.

    Args:
        low: The lower bound, a number or an array. None or an infinity leaves a variable open.
        high: The upper bound, likewise. For SciPy's list of pairs, write `Real(*zip(*pairs))`.
        shape: The shape of a solution. Array bounds imply it.
        start: The point to search around. By default a box is sampled uniformly, and an open
            variable is sampled around 0, or just inside its one bound, with a standard deviation of
            1.
        log: Whether to search on a logarithmic scale, between bounds above 0. The genes are then
            the natural logarithms, and so step sizes such as `sigma` apply to those.
        dtype: float32 or float64. By default it is float64 for a host function, and where the
            bounds or the problem's data need that, and otherwise JAX's default float.

    Example:
        box = evo.Real(-5, 5, shape=10)
        positive = evo.Real(0, None, shape=3, start=1)
        learning_rate = evo.Real(1e-5, 1, log=True)
    """

    # The unrounded arguments, if the dtype was left open.
    _arguments: Untraced[dict[str, np.ndarray] | None] = eqx.field(static=True)
    # On a log scale, the same solutions on a linear one, which holds their bounds.
    _linear: "Real | None" = eqx.field(default=None, kw_only=True)

    def __init__(
        self,
        low: Numbers | None = None,
        high: Numbers | None = None,
        shape: ShapeLike = (),
        *,
        start: Numbers | None = None,
        log: bool = False,
        dtype: DTypeLike | None = None,
    ) -> None:
        if high is None:
            _refuse_pairs(low, shape)
        bounds = {"low": _opened(low, -np.inf), "high": _opened(high, np.inf)}
        arguments = bounds if start is None else bounds | {"start": start}
        arrays = {name: np.asarray(value, np.float64) for name, value in arguments.items()}
        self.shape, (low, high, *point) = _broadcast_bounds("Real", shape, arrays)
        self._arguments = Untraced(arrays if dtype is None else None)
        self._linear = None
        if log:
            _check_log_range("Real", low, high)
            is_wide = _needs_float64(np.log(low), np.log(high)) or _needs_float64(0 * low, low)
            wanted = np.float64 if dtype is None and is_wide else dtype
            self._linear = Real(**arrays, shape=self.shape, dtype=wanted)  # type: ignore[arg-type]
            dtype = self._linear.low.dtype
            low, high, *point = map(np.log, (low, high, *point))
        if dtype is None:
            dtype = np.float64 if _needs_float64(low, high) else jnp.result_type(float)
        dtype = np.dtype(dtype)
        if dtype not in (np.float32, np.float64):
            raise ValueError(f"Real's dtype must be float32 or float64, not {dtype}.")
        largest = float(np.finfo(dtype).max)
        if any(np.abs(x).max(where=np.isfinite(x), initial=0) > largest for x in (low, high)):
            raise ValueError(f"Real's bounds do not fit in {dtype}. Pass dtype='float64'.")
        is_bounded = np.isfinite(low) & np.isfinite(high)
        self.low = _round_towards(np.maximum(low, -largest), high, dtype)
        self.high = _round_towards(np.minimum(high, largest), low, dtype)
        if (self.low >= self.high)[low < high].any():
            raise ValueError(
                f"Real's bounds are too close for {dtype} to tell apart. Pass dtype='float64', "
                "or search for an offset from the lower bound."
            )
        self.spread = np.where(is_bounded, high / 4 - low / 4, 1).astype(dtype)
        if point:
            if not (np.isfinite(point[0]) & (low <= point[0]) & (point[0] <= high)).all():
                raise ValueError(f"Real's start must lie between low and high, not at {start!s}.")
            self.start = np.clip(point[0].astype(dtype), self.low, self.high)
        elif is_bounded.all():
            self.start = None
        else:
            self.start = np.clip(0, low + 2 * self.spread, high - 2 * self.spread).astype(dtype)

    @property
    def log(self) -> bool:
        """Whether the genes, and so `low` and `high`, are logarithms."""
        return self._linear is not None

    def decode(self, genomes: Genomes) -> PyTree:
        if (linear := self._linear) is not None:
            xp = genomes.__array_namespace__()
            # Rounding must neither pass a bound nor miss it.
            values = xp.where(genomes <= self.low, linear.low, xp.exp(genomes))
            values = xp.where(genomes >= self.high, linear.high, values)
            genomes = xp.clip(values, linear.low, linear.high)
        return super().decode(genomes)

    def encode(self, solutions: PyTree) -> Genomes:
        genomes = super().encode(solutions)
        return genomes.__array_namespace__().log(genomes) if self.log else genomes

    def admit(self, solution: PyTree) -> Genomes:
        if self._linear is None:
            return super().admit(solution)
        return np.clip(np.log(self._linear.admit(solution)), self.low, self.high)

    def widened(self) -> "Real":
        arguments = self._arguments.value
        if arguments is None or self.x64:
            return self
        return Real(**arguments, shape=self.shape, log=self.log, dtype=np.float64)

    def definition(self) -> dict[str, object]:
        if self._linear is not None:
            return self._linear.definition() | {"log": True}
        names = ("low", "high", "shape", "start")
        return {name: getattr(self, name) for name in names} | {"dtype": self.low.dtype.name}

    def __repr__(self) -> str:
        if self._linear is not None:
            return f"{repr(self._linear)[:-1]}, log=True)"
        if isinstance(self.low, Tracer):
            return f"Real(shape={self.shape})"
        largest = np.finfo(self.low.dtype).max
        bounds = self.low, self.high
        low, high = ("None" if (np.abs(x) == largest).all() else _format(x) for x in bounds)
        start = "" if self.start is None else f", start={_format(self.start)}"
        dtype = ", dtype='float64'" if self.x64 else ""
        return f"Real({low}, {high}, shape={self.shape}{start}{dtype})"


class Integer(Numeric):
    """Integers from `low` to `high`, both included.

    Solutions are int32. They are int64 if a bound passes 2^29, if the function's arithmetic could
    overflow int32, and for a host function.

    Args:
        low: The lower bound, a number or an array, within ±2^61.
        high: The upper bound, likewise.
        shape: The shape of a solution. Array bounds imply it.
        log: Whether to search on a logarithmic scale, from a `low` of at least 1. A step then
            shrinks in proportion to the value, and has its given size at `high`.

    Example:
        dice = evo.Integer(1, 6, shape=5)
        batch_size = evo.Integer(1, 1024, log=True)
    """

    log: bool = eqx.field(static=True, default=False)

    def __init__(
        self, low: Numbers, high: Numbers, shape: ShapeLike = (), *, log: bool = False
    ) -> None:
        arrays = {"low": np.asarray(low), "high": np.asarray(high)}
        for name, array in arrays.items():
            is_finite = array.dtype.kind in "iuf" and np.isfinite(array).all()
            if not (is_finite and (array % 1 == 0).all()):
                raise ValueError(f"Integer's {name} must hold integers, not {array}.")
        extent = max(max(-int(array.min()), int(array.max())) for array in arrays.values())
        fitting = [dtype for dtype, limit in _INTEGER_LIMITS.items() if extent <= limit]
        if not fitting:
            raise ValueError(f"Integer's bounds must lie within ±2^61, not reach {extent}.")
        arrays = {name: array.astype(fitting[0]) for name, array in arrays.items()}
        self.shape, (self.low, self.high) = _broadcast_bounds("Integer", shape, arrays)
        self.log = bool(log)
        width = self.high - self.low + 1
        if log:
            _check_log_range("Integer", self.low, self.high)
            # Each integer stands for the reals that round to it.
            width = self.high * np.log1p(width / (self.low - 0.5))
        self.spread = np.asarray(width / 4, f"f{fitting[0].itemsize}")

    def sample(self, key: PRNGKeyArray, count: int) -> Genomes:
        if self.log:
            low, high = (jnp.asarray(bound, self.step_dtype) for bound in (self.low, self.high))
            fraction = random.uniform(key, (count, self.size), self.step_dtype)
            reals = (low - 0.5) * jnp.exp(fraction * 4 * self.spread / high)
            return self.repair(jnp.round(reals).astype(self.low.dtype))
        values = jnp.asarray(self.high - self.low + 1)
        return self.low + random.integers(key, (count, self.size), values)

    def move(self, genomes: Genomes, steps: Array) -> Genomes:
        width = 4 * self.spread
        steps = jnp.clip(steps, -width, width)
        if self.log:
            high = jnp.asarray(self.high, steps.dtype)
            steps = jnp.minimum(genomes.astype(steps.dtype) * jnp.expm1(steps / high), high)
        return self.repair(genomes + jnp.round(steps).astype(genomes.dtype))

    def offset(self, start: Genomes, end: Genomes) -> Array:
        difference = super().offset(start, end)
        if not self.log:
            return difference
        # high × ln(end / start), without cancellation. Placeholders can be 0.
        smaller = jnp.maximum(jnp.minimum(start, end), 1).astype(self.step_dtype)
        ratio = jnp.sign(difference) * jnp.log1p(jnp.abs(difference) / smaller)
        return jnp.asarray(self.high, self.step_dtype) * ratio

    def encode(self, solutions: PyTree) -> Genomes:
        return super().encode(solutions.round())

    @property
    def largest_integer(self) -> int:
        return int(max(magnitude(self.low), magnitude(self.high)))

    def widened(self) -> "Integer":
        low, high = (bound.astype(np.int64) for bound in (self.low, self.high))
        return self.replace(low=low, high=high, spread=self.spread.astype(np.float64))

    def definition(self) -> dict[str, object]:
        scale = {"log": True} if self.log else {}
        return {"low": self.low, "high": self.high, "shape": self.shape, **scale}

    def __repr__(self) -> str:
        scale = ", log=True" if self.log else ""
        return f"Integer({describe(self.low)}, {describe(self.high)}, shape={self.shape}{scale})"


def _opened(bound: Any, infinity: float) -> Numbers:
    """`bound`, with `infinity` in place of None, and of any None in a list."""
    if isinstance(bound, list | tuple):
        return [infinity if entry is None else entry for entry in bound]
    return infinity if bound is None else bound


def _refuse_pairs(low: Numbers | None, shape: ShapeLike) -> None:
    """Refuse a lone `low` that looks like (low, high) pairs, as SciPy takes its bounds."""
    if hasattr(low, "lb"):
        raise TypeError("Real takes two bounds. For SciPy's, write Real(bounds.lb, bounds.ub).")
    pairs = np.asarray(low, np.float64)
    is_one_pair = isinstance(low, tuple) and pairs.shape == (2,)
    is_list_of_pairs = pairs.shape[1:] == (2,) and pairs.shape != as_shape(shape, "Real")
    # An open side of SciPy's is None, which has become NaN.
    if (is_one_pair or is_list_of_pairs) and not (pairs[..., 0] >= pairs[..., 1]).all():
        example = "Real(*pair)" if is_one_pair else "Real(*zip(*pairs))"
        raise ValueError(
            "Real takes the lower bounds and then the upper ones, and not (low, high) pairs: "
            f"write {example}. If these are all lower bounds, pass high=np.inf."
        )


def _check_log_range(owner: str, low: np.ndarray, high: np.ndarray) -> None:
    if not ((low > 0) & np.isfinite(high)).all():
        raise ValueError(
            f"{owner}(log=True) needs both bounds, above 0, since a logarithmic scale cannot reach "
            f"or cross zero; but low is {_format(low)} and high is {_format(high)}. Raise low, or "
            "search for the magnitude and apply a sign or a shift in the function."
        )


def _broadcast_bounds(
    owner: str, shape: ShapeLike, arrays: dict[str, np.ndarray]
) -> tuple[tuple[int, ...], list[np.ndarray]]:
    """The solution's shape, and each array as a scalar or with one value per gene."""
    shape = as_shape(shape, owner)
    try:
        common = np.broadcast_shapes(shape, *(array.shape for array in arrays.values()))
    except ValueError:
        common = None
    if common is None or (shape and common != shape) or 0 in common:
        shapes = ", ".join(f"{name} has shape {array.shape}" for name, array in arrays.items())
        raise ValueError(f"{owner}'s shapes must agree and not be empty: {shapes}, shape={shape}.")
    flat = list(arrays.values())
    if any(array.ndim for array in flat):
        flat = [np.broadcast_to(array, common).flatten() for array in flat]
    low = flat[0].reshape(-1)
    high = flat[1].reshape(-1)
    ordered = (low <= high) & (low < np.inf) & (high > -np.inf)
    if not ordered.all():
        index = int(np.argmin(ordered))
        where = f" for variable {index}" if low.size > 1 else ""
        raise ValueError(
            f"{owner}'s low must not be above its high, but low is {low[index]} and high is "
            f"{high[index]}{where}. The lower bound comes first."
        )
    return common, flat


def _needs_float64(low: np.ndarray, high: np.ndarray) -> bool:
    """Whether float32 cannot hold a bound, or has too few values between a pair of them."""
    limits = np.finfo(np.float32)
    size = np.maximum(np.abs(low), np.abs(high))
    is_closed = np.isfinite(size) & (low < high)
    is_coarse = high / 2 - low / 2 < size * (_MIN_FLOAT32_VALUES * float(limits.eps) / 2)
    is_outside = (size > float(limits.max)) | (size < float(limits.tiny / limits.eps))
    return bool((is_closed & (is_coarse | is_outside)).any())


def _round_towards(bound: np.ndarray, other: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """`bound` in `dtype`, rounded towards the other bound so that the box never grows."""
    rounded = np.asarray(bound).astype(dtype)
    inwards = np.sign(other / 2 - bound / 2)
    outside = (rounded - bound) * inwards < 0
    return np.where(outside, np.nextafter(rounded, other.astype(dtype)), rounded)


def _format(values: np.ndarray) -> str:
    """Floats to six digits, which hides their rounding to float32."""
    if values.size > 6:
        return describe(values)
    text = ", ".join(f"{value:.6g}" for value in values.flat)
    return f"[{text}]" if values.ndim else text
