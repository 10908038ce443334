"""Errors for a problem that an algorithm cannot take. Each names an algorithm that can."""

from evojax_core import spaces
from evojax_core.spaces import Continuous, Space

# The first row that a space belongs to gives the advice for one objective. Else it is the GA.
_BEST_FOR_SPACE = (
    (spaces.Weights, "PGPE"),
    (spaces.Real, "CMAES"),
    (spaces.Tour, "AntColony"),
    (spaces.Program, "GP"),
    (spaces.Network, "NEAT"),
)
_MAX_VARIABLES_FOR_CMAES = 1000
_MAX_OBJECTIVES_FOR_NSGA2 = 3


class NeedsVector(TypeError):
    """An algorithm was given a space whose genes are not one vector of numbers."""


def for_objectives(count: int) -> str:
    """Returns the call that makes an algorithm for `count` objectives, on any space."""
    return "evo.NSGA2()" if count <= _MAX_OBJECTIVES_FOR_NSGA2 else "evo.NSGA3()"


def wrong_space(algorithm: object, space: Space, works_on: str) -> TypeError:
    """Returns the error for an algorithm that cannot search `space`, but only `works_on`."""
    name = next((name for kind, name in _BEST_FOR_SPACE if isinstance(space, kind)), "GA")
    if name == "CMAES" and space.size > _MAX_VARIABLES_FOR_CMAES:
        name = "SepCMAES"
    return TypeError(
        f"{type(algorithm).__name__} works on {works_on}, not on {space}. "
        f"Use evo.{name}(), or {for_objectives(2)} for several objectives."
    )


def require(algorithm: object, space: Space, kind: type) -> None:
    """Raises `NeedsVector` unless `space` is of `kind`, which is `Continuous` or `Numeric`."""
    if not isinstance(space, kind):
        names = "Real and Weights" if kind is Continuous else "Real, Integer and Weights"
        error = wrong_space(algorithm, space, f"{names} spaces, and on a Mixed of numbers")
        raise NeedsVector(*error.args)
