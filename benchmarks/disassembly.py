"""What a fused kernel takes of an H100, from NVIDIA's assembler and disassembler."""

import collections
import math
import re
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import nvidia

from evojax_core.fused.gpu import cuda
from evojax_core.fused.gpu.schedule import WARP


class Figures(NamedTuple):
    """
    Attributes:
        instructions: For each line of the source, the instructions that one run issues for it in a
            usual generation. An instruction of a warp counts 32 times, even if some lanes are idle.
            A usual generation takes the cheapest branch of each conditional, and runs the body of
            each inner `while` once.
    """

    registers: int
    spilled_bytes: int
    instructions: collections.Counter


class _Instruction(NamedTuple):
    line: int
    # The position of the instruction that it branches to, if it is a branch.
    target: int | None


def figures(kernel) -> Figures:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.ptx").write_text(cuda.ptx(kernel, "--generate-line-info"))
        log = _run(folder, "ptxas", "-v", "-arch=sm_90", "-lineinfo", "kernel.ptx", "-o", "cubin")
        listing = _run(folder, "nvdisasm", "--print-code", "--print-line-info-inline", "cubin")
    used = (int(re.search(rf"(\d+) {unit}", log)[1]) for unit in ("registers", "bytes spill"))
    return Figures(*used, _issued(kernel, _instructions(listing)))


def _run(folder, tool, *arguments):
    path = next(found for root in nvidia.__path__ for found in Path(root).glob(f"*/bin/{tool}"))
    command = [path, *arguments]
    return subprocess.check_output(command, cwd=folder, stderr=subprocess.STDOUT, text=True)


def _instructions(listing):
    """Those of the kernel itself, without the subroutines for rare cases that follow it."""
    labels = {}
    found = []
    line = 0
    for text in re.split(r"\.weak\s+\$", listing)[0].splitlines():
        if label := re.match(r"(\.L_x_\d+):", text):
            labels[label[1]] = len(found)
        elif "//## File" in text:
            line = int(re.findall(r"line (\d+)", text)[-1])
        elif re.match(r"\s*/\*[0-9a-f]+\*/", text):
            target = re.search(r"BRA .*(\.L_x_\d+)", text)
            found.append((line, target and target[1]))
    return [_Instruction(line, labels.get(label)) for line, label in found]


def _issued(kernel, instructions):
    lines = ["", *kernel.source("cuda.h").splitlines()]
    enclosing = _enclosing_lines(lines)
    repeats = [1.0] * len(instructions)
    for end, branch in enumerate(instructions):
        if branch.target is not None and branch.target <= end:
            iterations = _iterations(lines[branch.line], kernel.threads)
            for position in range(branch.target, end + 1):
                repeats[position] *= iterations

    issued = collections.Counter()
    for instruction, count in zip(instructions, repeats, strict=True):
        headers = [lines[number] for number in enclosing[instruction.line]]
        if any("for (;;)" in header for header in headers):
            parallel = re.search(r"PARALLEL_FOR\((\d+)", "".join(headers))
            threads = min(int(parallel[1]), kernel.threads) if parallel else kernel.threads
            issued[instruction.line] += count * math.ceil(threads / WARP) * WARP

    for switch in reversed(
        [n for n, text in enumerate(lines) if text.lstrip().startswith("switch")]
    ):
        cases = [n for n, outer in enumerate(enclosing) if outer[-2:] == (switch, n)]
        members = [[line for line in issued if case in enclosing[line]] for case in cases]
        for unusual in sorted(members, key=lambda own: sum(issued[line] for line in own))[1:]:
            for line in unusual:
                del issued[line]
    return issued


def _enclosing_lines(lines):
    """For each line, the lines that open the blocks around it, itself included."""
    start = next(n for n, text in enumerate(lines) if text.startswith("KERNEL("))
    enclosing = [()] * start
    stack = ()
    for number, text in enumerate(lines[start:], start):
        stack += (number,) * text.endswith("{")
        enclosing.append(stack)
        stack = stack[:-1] if text.strip() == "}" else stack
    return enclosing


def _iterations(header, threads):
    """How often a thread runs the compiled body of the loop that starts with this line."""
    if parallel := re.search(r"PARALLEL_FOR\((\d+)", header):
        return max(int(parallel[1]) / threads, 1)
    if serial := re.search(r"SERIAL_FOR\(\w+, (\d+), (\d+)", header):
        return int(serial[1]) / int(serial[2])
    return 1
