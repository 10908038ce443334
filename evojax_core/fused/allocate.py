"""The fifth pass: removes copies, inserts barriers, and gives each buffer an address.

It works as a register allocator does (Chaitin, 1982). Two buffers conflict if one is written while
the other is still needed. A copy between two that do not conflict is removed by merging them, which
is how carries and scatters come to be updated in place.
"""

import collections
import dataclasses
from collections.abc import Iterable
from typing import NamedTuple

from evojax_core.fused.program import Barrier, Buffer, Case, Code, Copy, Program, Step, While, walk
from evojax_core.fused.schedule import ASSUMED_ITERATIONS

# A larger buffer that the loops hardly touch, such as a log, is not worth shared memory.
_MIN_COLD_BYTES = 1024


@dataclasses.dataclass
class Allocation:
    """Where the temporary buffers are.

    Attributes:
        addresses: For each, "shared" or "scratch" (which is global memory), and a byte offset.
        nbytes: How much of each of those one block needs.
    """

    addresses: dict[Buffer, tuple[str, int]]
    nbytes: dict[str, int]


class _Pending(NamedTuple):
    """The buffers that have been accessed since the last barrier."""

    reads: frozenset[Buffer] = frozenset()
    writes: frozenset[Buffer] = frozenset()


def allocate(program: Program, max_shared_bytes: int, alignment: int) -> Allocation:
    """Also rewrites the program's steps."""
    allocator = _Allocator(alignment)
    allocator.find_conflicts(program.steps, set())
    allocator.merge_copies(program.steps)
    allocator.insert_barriers(program.steps, _Pending())
    return allocator.place(program.steps, max_shared_bytes)


class _Allocator:
    def __init__(self, alignment: int) -> None:
        self._alignment = alignment
        self._conflicts: dict[Buffer, set[Buffer]] = collections.defaultdict(set)
        self._merged_into: dict[Buffer, Buffer] = {}

    def find_conflicts(self, steps: list[Step], live: set[Buffer]) -> set[Buffer]:
        """Given the buffers that are needed after the steps, returns those needed before."""
        for step in reversed(steps):
            if isinstance(step, Case):
                live = set().union(*(self.find_conflicts(block, live) for block in step.blocks))
            elif isinstance(step, While):
                condition, body = step.blocks
                after = live
                live = self.find_conflicts(condition, after)
                # One round finds what the next iteration needs, and a second its conflicts.
                for _ in range(2):
                    live = self.find_conflicts(condition, after | self.find_conflicts(body, live))
            elif isinstance(step, Copy):
                self._add_conflicts([step.target], live - {step.source})
                live = live - {step.target} | {step.source}
            elif isinstance(step, Code):
                needed = live | set(step.writes) | set(step.reads) - step.overwritable
                self._add_conflicts(step.writes, needed)
                live = (live if step.is_partial else live - set(step.writes)) | set(step.reads)
        return live

    def merge_copies(self, steps: list[Step]) -> None:
        copies = [(step, loops) for step, loops in walk(steps) if isinstance(step, Copy)]
        for copy, _ in sorted(copies, key=lambda pair: -pair[1]):
            kept, other = sorted(map(self._merged, (copy.target, copy.source)))
            are_temporary = kept.kind == other.kind == "temporary"
            if are_temporary and kept != other and other not in self._conflicts[kept]:
                self._merged_into[other] = kept
                self._add_conflicts([kept], self._conflicts.pop(other, ()))

    def insert_barriers(self, steps: list[Step], pending: _Pending) -> _Pending:
        """Separate each write from other accesses to its buffer, and drop the merged copies."""
        old = steps[:]
        steps.clear()
        for step in old:
            if isinstance(step, Case):
                ends = [self.insert_barriers(block, pending) for block in step.blocks]
                pending = _Pending(*(frozenset().union(*x) for x in zip(*ends, strict=True)))
            elif isinstance(step, While):
                condition, body = step.blocks
                steps += [Barrier()] * any(pending)
                pending = self.insert_barriers(condition, _Pending())
                body += [Barrier()] * any(self.insert_barriers(body, pending))
            elif isinstance(step, Code | Copy):
                reads, writes = self._temporaries(step.reads), self._temporaries(step.writes)
                if isinstance(step, Copy) and reads == writes:
                    continue
                if (reads | writes) & pending.writes or writes & pending.reads:
                    steps.append(Barrier())
                    pending = _Pending()
                pending = _Pending(pending.reads | reads, pending.writes | writes)
                # Buffers may share an address only if a barrier lies between their uses.
                self._add_conflicts(writes, pending.reads | pending.writes)
            steps.append(step)
        return pending

    def place(self, steps: list[Step], max_shared_bytes: int) -> Allocation:
        """The buffers with the most accesses for their size get shared memory first."""
        accesses: collections.Counter[Buffer] = collections.Counter()
        in_loops: collections.Counter[Buffer] = collections.Counter()
        for step, loops in walk(steps):
            if isinstance(step, Code | Copy):
                for buffer, count in (*step.reads.items(), *step.writes.items()):
                    accesses[self._merged(buffer)] += count * ASSUMED_ITERATIONS**loops
                    in_loops[self._merged(buffer)] += count * (loops > 0)
        buffers = sorted(self._temporaries(accesses), key=lambda b: (-accesses[b] / b.nbytes, b))
        cold = [b for b in buffers if b.nbytes > _MIN_COLD_BYTES and in_loops[b] < b.size / 2]
        hot = [buffer for buffer in buffers if buffer not in cold]
        # If all fit, they pack best from the largest down.
        shared = self._pack(sorted(hot, key=lambda b: -b.nbytes), {}, max_shared_bytes)
        if len(shared) < len(hot):
            shared = self._pack(hot, {}, max_shared_bytes)
        shared = self._pack(cold, shared, self._end(shared))
        scratch = self._pack([buffer for buffer in buffers if buffer not in shared], {}, None)
        spaces = {"shared": shared, "scratch": scratch}
        addresses = {b: (name, at) for name, space in spaces.items() for b, at in space.items()}
        for buffer in self._merged_into:
            addresses[buffer] = addresses[self._merged(buffer)]
        return Allocation(addresses, {name: self._end(space) for name, space in spaces.items()})

    def _pack(
        self, buffers: list[Buffer], placed: dict[Buffer, int], limit: int | None
    ) -> dict[Buffer, int]:
        """`placed`, and each of the buffers that fits, at the lowest offset that is free for it."""
        offsets = dict(placed)
        for buffer in buffers:
            rivals = [(offsets[b], b) for b in self._conflicts[buffer] if b in offsets]
            start = 0
            for offset, rival in sorted(rivals):
                if offset >= start + buffer.nbytes:
                    break
                start = max(start, offset + self._aligned(rival.nbytes))
            if limit is None or start + buffer.nbytes <= limit:
                offsets[buffer] = start
        return offsets

    def _add_conflicts(self, buffers: Iterable[Buffer], others: Iterable[Buffer]) -> None:
        rivals = self._temporaries(others)
        for buffer in self._temporaries(buffers):
            for rival in rivals - {buffer}:
                self._conflicts[buffer].add(rival)
                self._conflicts[rival].add(buffer)

    def _merged(self, buffer: Buffer) -> Buffer:
        while buffer in self._merged_into:
            buffer = self._merged_into[buffer]
        return buffer

    def _temporaries(self, buffers: Iterable[Buffer]) -> frozenset[Buffer]:
        return frozenset(self._merged(buffer) for buffer in buffers if buffer.kind == "temporary")

    def _aligned(self, nbytes: int) -> int:
        return -(-nbytes // self._alignment) * self._alignment

    def _end(self, offsets: dict[Buffer, int]) -> int:
        return max((at + self._aligned(buffer.nbytes) for buffer, at in offsets.items()), default=0)
