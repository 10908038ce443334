"""The travelling salesman."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from evojax_core.engine.problem import Problem
from evojax_core.problems.tours import files
from evojax_core.problems.tours.metrics import METRICS, distances_between
from evojax_core.spaces import Tour

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def tsp(
    coordinates: Any = None,
    *,
    distances: Any = None,
    metric: str | None = None,
    optimum: float | None = None,
    name: str = "tsp",
) -> Problem:
    """The shortest round trip through up to 10,000 cities, which count from 0.

    Args:
        coordinates: A row a city.
        distances: A table from each city to each, in place of a metric. It may be asymmetric.
        metric: One of TSPLIB's "EUC_2D", "CEIL_2D", "ATT" and "GEO", which give whole numbers. By
            default distances are Euclidean and are not rounded.
    """
    if distances is None:
        if metric not in (None, *METRICS):
            raise ValueError(f"metric must be None or one of {', '.join(METRICS)}, not {metric!r}.")
        distances = distances_between(coordinates, metric)
    space = Tour(distances, coordinates)
    return Problem(_length, space, args=(space.distances,), optimum=optimum, name=name)


def tsplib(path: str | os.PathLike[str], *, optimum: float | None = None) -> Problem:
    """The symmetric or asymmetric instance in a TSPLIB file. Its city 1 is city 0 here."""
    path = Path(path).expanduser()
    name, distances, coordinates = files.read_instance(path)
    return tsp(coordinates, distances=distances, optimum=optimum, name=name)


def tsplib_tour(path: str | os.PathLike[str]) -> np.ndarray:
    """The tour in a TSPLIB file, with cities counted from 0."""
    return files.read_tour(Path(path).expanduser())


def plot_tour(problem: Problem, tour: Any, *, ax: "Axes | None" = None) -> "Axes":
    """Draw one tour of a problem whose cities have coordinates."""
    from evojax_core.analysis import plots

    coordinates = getattr(problem.space, "coordinates", None)
    if coordinates is None:
        raise ValueError(f"{problem.name} has no coordinates to draw its cities at.")
    title = f"{problem.name}: {problem.evaluate(tour):,}"
    return plots.tour(coordinates[problem.space.admit(tour)], title, ax=ax)


def _length(tour: Array, distances: Array) -> Array:
    return distances[tour, jnp.roll(tour, -1)].sum()
