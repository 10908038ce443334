"""Expression trees of varying size, held in prefix order in padded arrays."""

from evojax_core.spaces.programs.formula import Formula
from evojax_core.spaces.programs.space import Program

__all__ = ["Formula", "Program"]
