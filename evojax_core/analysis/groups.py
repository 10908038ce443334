"""What problems are grouped by: their dimension, and the groups of a suite's functions."""

from collections.abc import Mapping
from typing import Any

# BBOB's function groups, by the number of the last function in each.
_BBOB_GROUPS = {
    5: "separable",
    9: "moderate",
    14: "ill-conditioned",
    19: "multimodal",
    24: "weakly structured",
}


def bbob_group(function: int) -> str:
    """The name of the group of a BBOB function, from 1 to 24."""
    return next(name for last, name in _BBOB_GROUPS.items() if function <= last)


def function_group(labels: Mapping[str, Any]) -> str | None:
    """A problem's "group" label. Older checkpoints of BBOB problems have only the function's."""
    if labels.get("group") is not None:
        return str(labels["group"])
    is_bbob = labels.get("suite") == "bbob" and labels.get("function") in range(1, 25)
    return bbob_group(int(labels["function"])) if is_bbob else None


def dimension_of(labels: Mapping[str, Any], variables: int) -> int:
    """A problem's "dimension" label if that is an integer, or else its number of variables."""
    dimension = labels.get("dimension")
    return dimension if isinstance(dimension, int) else variables
