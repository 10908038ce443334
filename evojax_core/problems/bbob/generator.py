"""The random numbers that define BBOB's instances.

They come from Park and Miller's minimal standard generator behind a Bays-Durham shuffle table.
"""

import numpy as np

MODULUS = 2**31 - 1
MULTIPLIER = 16807
_TABLE_SIZE = 32
_WARM_UP = 8
# What the first table's entries are for a seed of 1.
_POWERS = [pow(MULTIPLIER, _WARM_UP + step, MODULUS) for step in range(_TABLE_SIZE, 0, -1)]


def warmed_up(seed: int) -> list[int]:
    """The first shuffle table. Its first entry is the generator's latest state."""
    return [seed * power % MODULUS for power in _POWERS]


def table_slot(output: int) -> int:
    """The entry of the shuffle table that follows an output."""
    return output // (MODULUS // _TABLE_SIZE + 2)


def uniform(count: int, seed: int) -> np.ndarray:
    """`count` numbers in (0, 1), equal to COCO's for this seed."""
    table = warmed_up(seed)
    state = output = table[0]
    outputs = []
    for _ in range(count):
        state = state * MULTIPLIER % MODULUS
        slot = table_slot(output)
        output = table[slot]
        table[slot] = state
        outputs.append(output)
    return np.array(outputs) / MODULUS


def normal(count: int, seed: int) -> np.ndarray:
    """`count` standard normal numbers, by the Box-Muller transform."""
    radius, angle = uniform(2 * count, seed).reshape(2, count)
    return np.sqrt(-2 * np.log(radius)) * np.cos(2 * np.pi * angle)


def rotation(n: int, seed: int) -> np.ndarray:
    """A random orthogonal matrix: the Gram-Schmidt basis of n standard normal columns."""
    basis, triangle = np.linalg.qr(normal(n * n, seed).reshape(n, n).T)
    return basis * np.sign(np.diag(triangle))
