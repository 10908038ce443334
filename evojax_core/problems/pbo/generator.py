"""The random numbers that define PBO's instances, and what IOHprofiler draws from them."""

import numpy as np

from evojax_core.problems.bbob.generator import MODULUS, MULTIPLIER, table_slot, warmed_up


def uniform(count: int, seed: int) -> np.ndarray:
    """`count` numbers in (0, 1). Unlike in BBOB's generator, each output seeds the next draw."""
    table = warmed_up(seed)
    output = table[0]
    outputs = []
    for _ in range(count):
        slot = table_slot(output)
        table[slot], output = output * MULTIPLIER % MODULUS, table[slot]
        outputs.append(output)
    return np.array(outputs) / MODULUS


def scale_and_shift(instance: int) -> tuple[float, float]:
    """The a and b of an instance's values, a f + b."""
    draw = float(uniform(1, instance)[0])
    return (1.0, 0.0) if instance == 1 else (draw * (5 - 0.2) + 0.2, draw * 2000 - 1000)


def flips(n: int, instance: int) -> np.ndarray:
    """Which bits an instance inverts."""
    return uniform(n, instance) >= 0.5 if 1 < instance <= 50 else np.zeros(n, bool)


def order(n: int, instance: int) -> np.ndarray | None:
    """The order in which an instance reads the bits, or None if it leaves them in place."""
    return _swapped(n, np.zeros(n, int), instance) if 50 < instance <= 100 else None


def relevant_bits(n: int, fraction: float) -> np.ndarray:
    """The ascending positions that count when all others are dummy variables."""
    count = int(n * fraction)
    return np.sort(_swapped(n, np.arange(count), 10_000)[:count])


def nk_landscape(n: int) -> tuple[np.ndarray, np.ndarray]:
    """Each bit's neighbour, `(n,)`, and its contribution for each value of the two, `(n, 4)`."""
    seeds = range(1, n + 1)
    neighbours = np.array([uniform(1, seed)[0] * n for seed in seeds], np.int32)
    return neighbours, np.stack([uniform(4, 2 * seed) for seed in seeds])


def _swapped(n: int, positions: np.ndarray, seed: int) -> np.ndarray:
    """0 to n - 1, after each of `positions` in turn is swapped with a random one."""
    items = np.arange(n, dtype=np.int32)
    for first, second in zip(
        positions, (uniform(len(positions), seed) * n).astype(int), strict=True
    ):
        items[first], items[second] = items[second], items[first]
    return items
