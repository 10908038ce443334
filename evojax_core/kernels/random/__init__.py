"""Random numbers from ordinary JAX keys."""

from evojax_core.kernels.random.distributions import (
    bernoulli,
    categorical,
    cauchy,
    coarse_uniform_pair,
    distinct,
    indices,
    integers,
    normal,
    permutations,
    scale_word,
    sort_keys,
    uniform,
    unit,
    words,
)
from evojax_core.kernels.random.threefry import split
