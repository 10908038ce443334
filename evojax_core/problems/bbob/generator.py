"""The random numbers that define BBOB's instances.

They come from Park and Miller's minimal standard generator behind a Bays-Durham shuffle table.
"""

import numpy as np

_MODULUS = 2**31 - 1
_MULTIPLIER = 16807
_TABLE = 32
_WARM_UP = 8


def uniform(count: int, seed: int) -> np.ndarray:
    state, stream = seed, []
    for _ in range(_WARM_UP + _TABLE + count):
        state = state * _MULTIPLIER % _MODULUS
        stream.append(state)
    table = stream[_WARM_UP : _WARM_UP + _TABLE][::-1]
    output, outputs = table[0], []
    for fresh in stream[_WARM_UP + _TABLE :]:
        slot = output // (_MODULUS // _TABLE + 2)
        output, table[slot] = table[slot], fresh
        outputs.append(output)
    return np.array(outputs) / _MODULUS


def normal(count: int, seed: int) -> np.ndarray:
    radius, angle = uniform(2 * count, seed).reshape(2, count)
    return np.sqrt(-2 * np.log(radius)) * np.cos(2 * np.pi * angle)


def rotation(n: int, seed: int) -> np.ndarray:
    """The orthogonal matrix that Gram-Schmidt makes of normal columns."""
    basis, triangle = np.linalg.qr(normal(n * n, seed).reshape(n, n).T)
    return basis * np.sign(np.diag(triangle))
