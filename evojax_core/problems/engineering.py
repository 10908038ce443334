"""The classic engineering designs. All are minimised.

Each constraint is divided by its limit, so that violations of different constraints are alike.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, DTypeLike

from evojax_core.engine.problem import Problem
from evojax_core.engine.scores import Score
from evojax_core.spaces import Integer, Mixed, Real, Space

# Each variable's lower and upper bound.
_Bounds = tuple[tuple[float, float], ...]


class _Design(NamedTuple):
    function: Callable[[Any], Score | Array]
    optimum: float
    reals: _Bounds = ()
    integers: _Bounds = ()


def engineering(design: str, *, dtype: DTypeLike = "float64") -> Problem:
    """A classic engineering design, with its best known value as the optimum.

    A design with both kinds of variables has solutions `{"integers": ..., "reals": ...}`.

    Args:
        design: "pressure_vessel", "welded_beam", "spring", "speed_reducer", "three_bar_truss",
            "cantilever_beam" or "gear_train". The manual's page on suites lists their variables.
        dtype: The dtype of the real variables and of the value, as for `evo.Real`.

    Returns:
        A problem to minimise. All but the gear train have constraints.

    Example:
        vessel = evo.problems.engineering("pressure_vessel")
        vessel.evaluate({"integers": [13, 7], "reals": [42.0984, 176.6372]})  # 6059.7
    """
    if not isinstance(design, str) or design not in _DESIGNS:
        raise ValueError(f"engineering has the designs {', '.join(_DESIGNS)}; not {design!r}.")
    function, optimum, reals, integers = _DESIGNS[design]
    parts: dict[str, Space] = {}
    if integers:
        parts["integers"] = Integer(*np.transpose(integers))
    if reals:
        parts["reals"] = Real(*np.transpose(reals), dtype=dtype)
    space = Mixed(**parts) if integers and reals else next(iter(parts.values()))
    labels: dict[str, str | int] = {"suite": "engineering", "dimension": space.size}
    labels["group"] = "mixed" if integers and reals else "integer" if integers else "continuous"
    x64 = Real(0, 1, dtype=dtype).x64
    return Problem(function, space, optimum=optimum, x64=x64, name=design, labels=labels)


def _pressure_vessel(x: dict[str, Array]) -> Score:
    radius, length = x["reals"]
    # Steel plate comes in sixteenths of an inch.
    shell, head = x["integers"].astype(radius.dtype) / 16
    material = 0.6224 * shell * radius * length + 1.7781 * head * radius**2
    welding = 3.1661 * shell**2 * length + 19.84 * shell**2 * radius
    volume = math.pi * radius**2 * (length + 4 / 3 * radius)
    limits = [0.0193 * radius / shell - 1, 0.00954 * radius / head - 1, 1 - volume / 1_296_000]
    return Score(material + welding, limits)


def _welded_beam(x: Array) -> Score:
    weld, length, height, width = x
    load = 6000
    overhang = 14
    young = 30e6
    shear_modulus = 12e6
    bar_cost = 0.04811 * height * width * (overhang + length)
    squared_arm = ((weld + height) / 2) ** 2
    radius = jnp.sqrt(length**2 / 4 + squared_arm)
    throat = math.sqrt(2) * weld * length
    direct = load / throat
    polar_moment = 2 * throat * (length**2 / 12 + squared_arm)
    torsional = load * (overhang + length / 2) * radius / polar_moment
    shear = jnp.sqrt(direct**2 + direct * torsional * length / radius + torsional**2)
    bending = 6 * load * overhang / (width * height**2)
    deflection = 4 * load * overhang**3 / young / (height**3 * width)
    reduction = 1 - height / (2 * overhang) * math.sqrt(young / (4 * shear_modulus))
    buckling_load = 4.013 * young / (6 * overhang**2) * height * width**3 * reduction
    ratios = [
        shear / 13_600,
        bending / 30_000,
        weld / width,
        (0.10471 * weld**2 + bar_cost) / 5,
        0.125 / weld,
        deflection / 0.25,
        load / buckling_load,
    ]
    return Score(1.10471 * weld**2 * length + bar_cost, jnp.stack(ratios) - 1)


def _spring(x: Array) -> Score:
    wire, coil, turns = x
    deflection = coil**3 * turns / (71_785 * wire**4)
    shear = coil * (4 * coil - wire) / (12_566 * wire**3 * (coil - wire)) + 1 / (5108 * wire**2)
    surge_frequency = 140.45 * wire / (coil**2 * turns)
    limits = [1 - deflection, shear - 1, 1 - surge_frequency, (wire + coil) / 1.5 - 1]
    return Score((turns + 2) * coil * wire**2, limits)


def _speed_reducer(x: dict[str, Array]) -> Score:
    face, module = x["reals"][:2]
    lengths = x["reals"][2:4]
    diameters = x["reals"][4:]
    teeth = x["integers"][0].astype(face.dtype)
    pitch = module * teeth

    def per_shaft(first: float, second: float) -> np.ndarray:
        return np.array([first, second], face.dtype)

    gears = 0.7854 * face * module**2 * (3.3333 * teeth**2 + 14.9334 * teeth - 43.0934)
    shafts = (diameters**2 * (7.4777 * diameters + 0.7854 * lengths - 1.508 * face)).sum()
    moments = jnp.sqrt((745 * lengths / pitch) ** 2 + per_shaft(16.9e6, 157.5e6))
    ratios = [
        27 / (face * module * pitch),
        397.5 / (face * pitch**2),
        1.93 * lengths**3 / (pitch * diameters**4),
        moments / (per_shaft(110, 85) * diameters**3),
        pitch / 40,
        5 * module / face,
        face / (12 * module),
        (per_shaft(1.5, 1.1) * diameters + 1.9) / lengths,
    ]
    return Score(gears + shafts, jnp.hstack(ratios) - 1)


def _three_bar_truss(x: Array) -> Score:
    outer, middle = x
    root = math.sqrt(2)
    stiffness = root * outer**2 + 2 * outer * middle
    # The load and the permitted stress are both 2, and cancel.
    stresses = [
        (root * outer + middle) / stiffness,
        middle / stiffness,
        1 / (outer + root * middle),
    ]
    return Score(100 * (2 * root * outer + middle), jnp.stack(stresses) - 1)


def _cantilever_beam(x: Array) -> Score:
    return Score(0.0624 * x.sum(), (np.array([61, 37, 19, 7, 1], x.dtype) / x**3).sum() - 1)


def _gear_train(teeth: Array) -> Array:
    a, b, c, d = teeth.astype(float)
    return (1 / 6.931 - a * b / (c * d)) ** 2


_DESIGNS = {
    "pressure_vessel": _Design(
        _pressure_vessel, 6059.714335048436, reals=((10, 200),) * 2, integers=((1, 99),) * 2
    ),
    "welded_beam": _Design(
        _welded_beam, 1.724852308597, reals=((0.1, 2), (0.1, 10), (0.1, 10), (0.1, 2))
    ),
    "spring": _Design(_spring, 0.012665232788, reals=((0.05, 2), (0.25, 1.3), (2, 15))),
    "speed_reducer": _Design(
        _speed_reducer,
        2994.47106614682,
        reals=((2.6, 3.6), (0.7, 0.8), (7.3, 8.3), (7.3, 8.3), (2.9, 3.9), (5, 5.5)),
        integers=((17, 28),),
    ),
    "three_bar_truss": _Design(_three_bar_truss, 263.895843376468, reals=((0, 1),) * 2),
    "cantilever_beam": _Design(_cantilever_beam, 1.339956360599, reals=((0.01, 100),) * 5),
    "gear_train": _Design(_gear_train, 2.7008571488865e-12, integers=((12, 60),) * 4),
}
