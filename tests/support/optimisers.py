"""An optimiser for `External`, which a spawned process can import."""

import numpy as np


def sampler(fn, space, budget, seed, scale=1):
    """It ignores the budget and the bounds, and hides every error."""
    generator = np.random.default_rng(seed)
    while True:
        try:
            fn(scale * generator.uniform(space.low, space.high))
        except Exception:
            continue
