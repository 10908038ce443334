"""Which generations a fixed number of slots holds, however long a run turns out to be.

With K slots, the first K generations are all recorded, then every second, every fourth, and so
on. Generation g goes to slot (g - 1) mod K. K is odd, so K consecutive multiples of a power of two
fall into different slots, and a new record only overwrites one that the wider stride skips.
"""

from jax import Array, lax


def is_on_stride(generation: Array, slots: int) -> Array:
    """Whether `generation` gets a slot."""
    elapsed = generation - 1
    return elapsed & ((1 << (32 - lax.clz(elapsed // slots))) - 1) == 0


def stride_after(generations: int, slots: int) -> int:
    """The stride of a run this long: the smallest power of two whose slots span it."""
    return 1 << (max(generations - 1, 0) // slots).bit_length()
