"""What problems are grouped by: their dimension, and the groups of a suite's functions."""

from collections.abc import Mapping
from typing import Any

# COCO's five groups, by their last function.
_BBOB_GROUPS = {
    5: "separable",
    9: "moderate conditioning",
    14: "ill-conditioned",
    19: "multimodal, global structure",
    24: "multimodal, weak structure",
}
_BBOB_SUITES = ("bbob", "bbob-mixint", "bbob-largescale")


def function_group(labels: Mapping[str, Any]) -> str | None:
    """A problem's "group" label, or else COCO's group if it is a BBOB function."""
    if labels.get("group") is not None:
        return str(labels["group"])
    function = labels.get("function")
    if labels.get("suite") not in _BBOB_SUITES or not isinstance(function, int):
        return None
    return next((name for last, name in _BBOB_GROUPS.items() if function <= last), None)


def dimension_of(labels: Mapping[str, Any], variables: int) -> int:
    """A problem's "dimension" label if that is an integer, or else its number of variables."""
    dimension = labels.get("dimension")
    return dimension if isinstance(dimension, int) else variables
