"""Packages that only some features need."""

import importlib
from typing import Any


def extra(module: str, purpose: str) -> Any:
    """The module, or an error that says how to get it. Each has an extra of its own name."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        package = module.partition(".")[0]
        raise ModuleNotFoundError(
            f"{purpose} needs {package}, which cannot be imported ({error}). Install it with "
            f"`pip install {package}`, or as the extra evojax-core[{package}].",
            name=error.name,
        ) from error
