"""The last pass: writes the LLVM module, whose function runs the program for each row in turn."""

import itertools
from collections.abc import Iterator, Sequence

from evojax_core.fused.allocate import Allocation
from evojax_core.fused.cpu.assembler import start_block
from evojax_core.fused.program import Case, Code, Copy, Program, Step, While

# The processor's default mode, but with subnormal numbers flushed to zero, as in XLA.
_FLOAT_MODE = 0x9FC0

_MODULE = """
{globals}

define void @kernel(ptr %pointers, i64 %rows) nounwind {{
entry:
%callers_mode = alloca i32
%mode = alloca i32
{variables}
call void @llvm.x86.sse.stmxcsr(ptr %callers_mode)
store i32 {mode}, ptr %mode
call void @llvm.x86.sse.ldmxcsr(ptr %mode)
br label %start
start:
%row = phi i64 [0, %entry], [%next_row, %end]
{body}
br label %end
end:
%next_row = add i64 %row, 1
%more_rows = icmp ult i64 %next_row, %rows
br i1 %more_rows, label %start, label %exit
exit:
call void @llvm.x86.sse.ldmxcsr(ptr %callers_mode)
ret void
}}
"""


def emit(program: Program, allocation: Allocation, batched: Sequence[bool]) -> str:
    """The function takes the number of rows, and a table of pointers.

    Those are to each input, to each output, and to scratch memory, which all rows use.

    Args:
        batched: For each input, whether every row has its own.
    """
    arguments = [*program.inputs, *program.outputs]
    has_rows = [*batched, *[True] * len(program.outputs)]
    lines = _pointer("scratch", len(arguments))
    for number, (buffer, is_batched) in enumerate(zip(arguments, has_rows, strict=True)):
        row = f"[{buffer.nbytes * is_batched} x i8]"
        lines += _pointer(f"{buffer.name}.rows", number)
        lines.append(f"%{buffer.name} = getelementptr {row}, ptr %{buffer.name}.rows, i64 %row")
    for buffer, (_, offset) in sorted(allocation.addresses.items()):
        lines.append(f"%{buffer.name} = getelementptr i8, ptr %scratch, i64 {offset}")
    constants = []
    for buffer, values in program.constants.items():
        text = f'[{buffer.nbytes} x i8] c"\\{values.tobytes().hex(chr(92))}"'
        constants.append(f"@{buffer.name} = private constant {text}, align 64")
        lines.append(f"%{buffer.name} = getelementptr i8, ptr @{buffer.name}, i64 0")
    lines += _lines(program.steps, (f"block{number}" for number in itertools.count()))
    declarations = {line for line in lines if line.startswith("declare")}
    variables = dict.fromkeys(line for line in lines if " = alloca " in line)
    return _MODULE.format(
        globals="\n".join([*constants, *sorted(declarations)]),
        variables="\n".join(variables),
        mode=_FLOAT_MODE,
        body="\n".join(x for x in lines if x not in declarations and x not in variables),
    )


def _pointer(name: str, number: int) -> list[str]:
    return [
        f"%{name}.entry = getelementptr ptr, ptr %pointers, i64 {number}",
        f"%{name} = load ptr, ptr %{name}.entry",
    ]


def _lines(steps: list[Step], labels: Iterator[str]) -> Iterator[str]:
    for step in steps:
        match step:
            case Code(_, lines):
                yield from lines
            case Copy(target, source):
                operands = f"ptr %{target.name}, ptr %{source.name}, i64 {source.nbytes}"
                yield f"call void @llvm.memcpy.p0.p0.i64({operands}, i1 false)"
            case While(test, (condition, body)):
                name = next(labels)
                yield from (*start_block(name), *_lines(condition, labels))
                yield f"%{name}.test = load i1, ptr {test}"
                yield f"br i1 %{name}.test, label %{name}.body, label %{name}.after"
                yield from (f"{name}.body:", *_lines(body, labels), f"br label %{name}")
                yield f"{name}.after:"
            case Case(selector, blocks):
                name = next(labels)
                last = len(blocks) - 1
                cases = " ".join(f"i32 {k}, label %{name}.{k}" for k in range(last))
                yield f"%{name}.selector = load i32, ptr {selector}"
                yield f"switch i32 %{name}.selector, label %{name}.{last} [{cases}]"
                for k, block in enumerate(blocks):
                    yield from (f"{name}.{k}:", *_lines(block, labels), f"br label %{name}.after")
                yield f"{name}.after:"
