"""How parts declare their settings: what is checked, what is traced and what is compiled in."""

from evojax_core.settings.base import Part
from evojax_core.settings.bundle import Bundle
from evojax_core.settings.fields import (
    Number,
    Schedule,
    checked_field,
    choice,
    count,
    flag,
    number,
    part,
    positive,
    probability,
    whole_number,
)

__all__ = [
    "Bundle",
    "Number",
    "Part",
    "Schedule",
    "checked_field",
    "choice",
    "count",
    "flag",
    "number",
    "part",
    "positive",
    "probability",
    "whole_number",
]
