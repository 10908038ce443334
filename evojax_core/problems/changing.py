"""Problems whose optimum moves as the generations pass."""

import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from evojax_core.engine.problem import Problem
from evojax_core.engine.scores import Score
from evojax_core.kernels import random
from evojax_core.settings import check_integer
from evojax_core.spaces import Bits, Real

# Moving peaks are precomputed for this many changes, which are then replayed in reverse.
_CHANGES = 1000
# The limit on n × peaks, since every coordinate is stored for every change.
_MAX_PEAK_COORDINATES = 50_000
_MAX_PERIOD = 2**31 - 1
# The settings of a problem that still hold once its landscape moves.
_INHERITED_SETTINGS = (
    *("maximize", "args", "batches", "reevaluate", "optimum", "front", "reference", "slack"),
    *("offset", "x64"),
)


def drifting(problem: Problem, *, speed: float = 0.001, reach: float = 0.2) -> Problem:
    """A problem whose landscape moves a little in every generation.

    In generation t it is f(x - a sin(ω (t - 1))), with an amplitude a and a frequency ω for each
    variable. The shifted point is clipped to the bounds.

    Args:
        problem: A problem on `Real` that is neither timed nor a host function.
        speed: The largest shift per generation, as a fraction of each variable's range.
        reach: The amplitude, as a fraction of each variable's range.

    Returns:
        A timed problem with the same space and optimal value. A `validation` or `held_out`
        function is left out, since it would score the landscape that does not move.

    Example:
        problem = evo.problems.drifting(evo.problems.sphere(5), speed=0.01)
        problem.evaluate(jnp.zeros(5), generation=10)  # above 0
    """
    space = _checked_space(problem, "drifting", (Real,))
    if not (reach > 0 and speed >= 0):
        raise ValueError(
            f"drifting needs a reach above 0 and a speed of 0 or more, not {reach} and {speed}."
        )
    frequencies = np.random.default_rng(0).uniform(-1, 1, space.shape) * speed / reach
    amplitudes = 4 * reach * np.broadcast_to(space.spread, space.size).reshape(space.shape)

    def transform(x: Array, generation: Array) -> Array:
        angles = frequencies.astype(x.dtype) * (generation - 1).astype(x.dtype)
        return _clipped(x - amplitudes.astype(x.dtype) * jnp.sin(angles), space)

    return _dynamic(problem, transform, _title(drifting, speed=speed, reach=reach))


def shifting(problem: Problem, *, period: int = 100, severity: float = 0.2) -> Problem:
    """A problem whose landscape jumps at regular intervals.

    Each jump is drawn relative to the original landscape, so jumps do not accumulate.

    Args:
        problem: A problem on `Real` or `Bits` that is neither timed nor a host function.
        period: The number of generations between jumps.
        severity: The largest shift as a fraction of each variable's range, or the probability
            that each bit is inverted.

    Returns:
        A timed problem with the same space and optimal value. A `validation` or `held_out`
        function is left out, since it would score the landscape that does not move.

    Example:
        problem = evo.problems.shifting(evo.problems.onemax(50), period=20)
        problem.evaluate(jnp.ones(50, bool), generation=21)  # below 50
    """
    space = _checked_space(problem, "shifting", (Real, Bits))
    period = check_integer(period, "period", 1, _MAX_PERIOD)
    if not 0 <= severity < np.inf:
        raise ValueError(f"shifting needs a severity of 0 or more, not {severity}.")

    def transform(x: Array, generation: Array) -> Array:
        epoch = (generation - 1) // period
        uniform = random.unit(random.words(jax.random.key(0), x.shape, epoch))
        if x.dtype == bool:
            return x ^ ((uniform < severity) & (epoch > 0))
        ranges = 4 * jnp.broadcast_to(space.spread, space.size).reshape(x.shape)
        shift = (severity * ranges).astype(x.dtype) * (2 * uniform.astype(x.dtype) - 1)
        return _clipped(x - jnp.where(epoch > 0, shift, 0), space)

    return _dynamic(problem, transform, _title(shifting, period=period, severity=severity))


def moving_peaks(
    n: int = 5, *, peaks: int = 10, period: int = 50, shift: float = 1.0, seed: int = 0
) -> Problem:
    """The moving peaks benchmark: the highest of several cones on [0, 100]ⁿ.

    f(x) = maxᵢ (heightᵢ - slopeᵢ ‖x - centreᵢ‖). At each change, every centre moves in a random
    direction, and heights (30 to 70) and slopes (1 to 12) take normal steps with σ = 7 and 1.

    Args:
        n: The number of variables.
        peaks: The number of cones.
        period: The number of generations between changes.
        shift: The distance that each centre moves.
        seed: The seed of the peaks and their changes.

    Returns:
        A timed problem to maximise. Its `aux` is the value's distance below the highest peak of
        that generation.

    Example:
        problem = evo.problems.moving_peaks(2, period=10)
        problem.evaluate([50.0, 50.0], generation=11)

    References:
        Branke (1999), "Memory Enhanced Evolutionary Algorithms for Changing Optimization Problems".
    """
    n = check_integer(n, "n", 1)
    peaks = check_integer(peaks, "peaks", 1)
    check_integer(n * peaks, "moving_peaks' n times peaks", 1, _MAX_PEAK_COORDINATES)
    rng = np.random.default_rng(seed)
    directions = rng.normal(size=(_CHANGES, peaks, n))
    moves = shift * directions / np.linalg.norm(directions, axis=-1, keepdims=True)
    centres = _random_walk(rng.uniform(0, 100, (peaks, n)), moves, 0, 100)
    heights = _random_walk(np.full(peaks, 50), rng.normal(0, 7, (_CHANGES, peaks)), 30, 70)
    slopes = _random_walk(rng.uniform(1, 12, peaks), rng.normal(size=(_CHANGES, peaks)), 1, 12)
    args = (centres, heights, slopes, np.int32(check_integer(period, "period", 1, _MAX_PERIOD)))
    space = Real(0, 100, n, dtype="float32")
    name = f"moving_peaks({n})"
    return Problem(_peaks, space, maximize=True, args=args, timed=True, name=name)


def _peaks(
    x: Array, centres: Array, heights: Array, slopes: Array, period: Array, generation: Array
) -> Score:
    epoch = _CHANGES - jnp.abs((generation - 1) // period % (2 * _CHANGES) - _CHANGES)
    value = (heights[epoch] - slopes[epoch] * jnp.linalg.norm(x - centres[epoch], axis=1)).max()
    return Score(value, aux=heights[epoch].max() - value)


def _random_walk(start: np.ndarray, steps: np.ndarray, low: float, high: float) -> np.ndarray:
    """The positions of a random walk, `start` included, reflected at the bounds."""
    unbounded = np.concatenate([start[None], start + steps.cumsum(axis=0)])
    return (high - np.abs((unbounded - low) % (2 * (high - low)) - (high - low))).astype(np.float32)


def _checked_space(problem: Problem, name: str, kinds: tuple[type, ...]) -> Any:
    if not isinstance(getattr(problem, "space", None), kinds) or problem.host or problem.timed:
        spaces = " or ".join(kind.__name__ for kind in kinds)
        raise TypeError(f"{name} takes a JAX problem on {spaces} that is not timed, not {problem}.")
    if problem.batched or getattr(problem.space, "log", False):
        raise TypeError(
            f"{name} moves one solution at a time on a linear scale, so it cannot take a problem "
            "with batched=True or log=True."
        )
    return problem.space


def _clipped(x: Array, space: Real) -> Array:
    """`x` clipped to the box, outside which a function may be undefined or beat its optimum."""
    low, high = (np.broadcast_to(b, space.size).reshape(x.shape) for b in (space.low, space.high))
    return jnp.clip(x, low.astype(x.dtype), high.astype(x.dtype))


def _title(wrapper: Callable[..., Problem], **settings: float) -> str:
    """The wrapper's name, with the settings that are not its defaults."""
    signature = inspect.signature(wrapper).parameters
    changes = [f"{key}={x}" for key, x in settings.items() if x != signature[key].default]
    return f"{wrapper.__name__}({', '.join(changes)})" if changes else wrapper.__name__


def _dynamic(problem: Problem, transform: Callable[[Array, Array], Array], title: str) -> Problem:
    """`problem`, evaluated at `transform(x, generation)` in place of x."""
    fn = problem.fn

    def function(x: Array, *args: object, generation: Array, **noise: Array) -> PyTree:
        x = transform(x, generation)
        return fn(problem.space.encode(x) if problem.encoded else x, *args, **noise)

    # New labels keep it out of the suite's exports and the static problem's statistics.
    labels = {name: value for name, value in problem.labels.items() if name != "suite"}
    if "family" in labels:
        labels["family"] = f"{title} {labels['family']}"
    return Problem(
        function,
        problem.space,
        timed=True,
        noise=problem.noise if problem.takes_key else None,
        # Held-out and validation functions get no generation, so only a count of draws is kept.
        held_out=problem.held_out_draws or None if problem.held_out is None else None,
        name=f"{title} {problem.name}",
        labels=labels,
        **{name: getattr(problem, name) for name in _INHERITED_SETTINGS},
    )
