"""The last pass: writes the kernel as C++, which builds after either `cuda.h` or `host.h`."""

from collections.abc import Iterator, Sequence

from evojax_core.fused.allocate import Allocation
from evojax_core.fused.gpu.scalars import bits_literal, c_type
from evojax_core.fused.gpu.schedule import WARP
from evojax_core.fused.program import Barrier, Case, Code, Copy, Program, Step, While


def emit(program: Program, allocation: Allocation, batched: Sequence[bool], threads: int) -> str:
    """The kernel takes a pointer to each input, to each output, and to its scratch memory.

    Args:
        batched: For each input, whether every block has its own. Empty inputs are left out.
    """
    lines = []
    parameters: list[str] = []
    inputs = [pair for pair in zip(program.inputs, batched, strict=True) if pair[0].size]
    for buffer, is_batched in [*inputs, *((output, True) for output in program.outputs)]:
        pointer = ("" if buffer in program.outputs else "const ") + f"{c_type(buffer.dtype)}*"
        number = len(parameters)
        parameters.append(f"{pointer} __restrict__ p{number}")
        row = f" + BLOCK * {buffer.size}" * is_batched
        lines.append(f"#define {buffer.name} (({pointer})POINTER({number}){row})")
    start = f"(char*)POINTER({len(parameters)}) + BLOCK * {allocation.nbytes['scratch']}"
    lines.append(f"#define scratch ({start})")
    parameters.append(f"char* p{len(parameters)}")
    for buffer, (space, offset) in sorted(allocation.addresses.items()):
        lines.append(f"#define {buffer.name} (({c_type(buffer.dtype)}*)({space} + {offset}))")
    for buffer, values in program.constants.items():
        words = ", ".join(map(bits_literal, values))
        lines.append(f"CONSTANT u{8 * values.itemsize} {buffer.name}_bits[] = {{{words}}};")
        lines.append(f"#define {buffer.name} ((const {c_type(buffer.dtype)}*){buffer.name}_bits)")
    body = [f"KERNEL({', '.join(parameters)}) {{", *_lines(program.steps, threads), "}"]
    return "\n".join([*lines, *_indented(body), ""])


def _lines(steps: list[Step], threads: int) -> Iterator[str]:
    # Short loops between two barriers go to different warps, and so run at the same time.
    first_thread = 0
    for step in steps:
        if isinstance(step, Copy):
            step = Code(step.source.size, [f"{step.target.name}[i] = {step.source.name}[i];"])
        match step:
            case Barrier():
                yield "BARRIER"
                first_thread = 0
            case Code(None, lines):
                yield from lines
            case Code(int(count), lines):
                yield f"PARALLEL_FOR({count}, {first_thread if count < threads else 0}) {{"
                yield from (*lines, "}")
                first_thread = (first_thread + -(-count // WARP) * WARP) % threads
            case While(test, (condition, body)):
                yield "for (;;) {"
                yield from _lines(condition, threads)
                yield f"if (!{test}) break;"
                yield from (*_lines(body, threads), "}")
            case Case(selector, blocks):
                yield f"switch ({selector}) {{"
                for number, block in enumerate(blocks):
                    yield f"case {number}: {{" if number < len(blocks) - 1 else "default: {"
                    yield from (*_lines(block, threads), "break;", "}")
                yield "}"


def _indented(lines: list[str]) -> Iterator[str]:
    depth = 0
    for line in lines:
        depth -= line == "}"
        yield "  " * depth + line
        depth += line.endswith("{")
