"""Problems whose solutions are models, or choices about models."""

from evojax_core.problems.neural.control import Policy, rollout
from evojax_core.problems.neural.environments import brax, gymnax
from evojax_core.problems.neural.selection import architecture_search, feature_selection
from evojax_core.problems.neural.supervised import supervised

__all__ = [
    "Policy",
    "architecture_search",
    "brax",
    "feature_selection",
    "gymnax",
    "rollout",
    "supervised",
]
