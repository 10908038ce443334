"""The fourth pass: turns each group of the schedule into statements on buffers."""

import abc
from collections.abc import Sequence

from evojax_core.fused.graph import Node, Region
from evojax_core.fused.program import Buffer, Case, Copy, Program, Step, Storage, While
from evojax_core.fused.schedule import Group, Schedule


class Lowering(abc.ABC):
    """Lowers loops and branches. A subclass writes the statements for its platform."""

    def __init__(self, schedule: Schedule) -> None:
        self.storage = Storage()
        self._schedule = schedule
        self._outputs: dict[Node, Buffer] = {}

    def program(self) -> Program:
        """It has no barriers yet, and many needless copies."""
        main = self._schedule.main
        storage = self.storage
        inputs = [storage.new_buffer(node, "argument") for node in main.parameters]
        outputs = [storage.new_buffer(node, "argument") for node in main.results]
        storage.buffers.update(zip(main.parameters, inputs, strict=True))
        self._outputs.update(zip(main.results, outputs, strict=True))
        return Program(self._region(main), inputs, outputs, storage.constants)

    @abc.abstractmethod
    def compute(self, group: Group) -> list[Step]:
        """The steps for any group but a loop or a branch."""

    @abc.abstractmethod
    def declare_scalars(self, nodes: Sequence[Node]) -> Step:
        """Gives each node a variable."""

    @abc.abstractmethod
    def assign_scalars(self, pairs: Sequence[tuple[Node, Node]]) -> Step:
        """Sets the first variable of each pair to the second."""

    def new_buffer(self, node: Node) -> Buffer:
        self.storage.buffers[node] = self._outputs.get(node) or self.storage.new_buffer(node)
        return self.storage.buffers[node]

    def _region(self, region: Region) -> list[Step]:
        control = {"while": self._while, "case": self._case}
        steps: list[Step] = []
        for group in self._schedule.groups[region]:
            is_control = group.kind in control
            steps += control[group.kind](*group.nodes) if is_control else self.compute(group)
        return steps

    def _while(self, node: Node) -> list[Step]:
        condition, body = node.regions
        steps = [self._declare(node.results), *self._assign(node.results, node.args)]
        for region in node.regions:
            for parameter, carry in zip(region.parameters, node.results, strict=True):
                if carry.size == 1:
                    self.storage.variables[parameter] = self.storage.variables[carry]
                else:
                    self.storage.buffers[parameter] = self.storage.buffers[carry]
        blocks = [self._region(condition), self._region(body)]
        # One carry's new value may be another's old one, so all are set aside first.
        aside = [Node("parameter", (), carry.shape, carry.dtype) for carry in node.results]
        blocks[1] += [self._declare(aside), *self._assign(aside, body.results)]
        blocks[1] += self._assign(node.results, aside)
        return [*steps, While(self.storage.variables[condition.results[0]], blocks)]

    def _case(self, node: Node) -> list[Step]:
        declarations = self._declare(node.results)
        blocks = [
            [*self._region(branch), *self._assign(node.results, branch.results)]
            for branch in node.regions
        ]
        return [declarations, Case(self.storage.variables[node.args[0]], blocks)]

    def _declare(self, nodes: Sequence[Node]) -> Step:
        for node in nodes:
            if node.size != 1:
                self.new_buffer(node)
        return self.declare_scalars([node for node in nodes if node.size == 1])

    def _assign(self, targets: Sequence[Node], sources: Sequence[Node]) -> list[Step]:
        buffers = self.storage.buffers
        pairs = list(zip(targets, sources, strict=True))
        copies = [Copy(buffers[new], buffers[old]) for new, old in pairs if new.size != 1]
        return [self.assign_scalars([pair for pair in pairs if pair[0].size == 1]), *copies]
