"""Builds a kernel with the system's C++ compiler, so that it can be checked without a GPU."""

import ctypes
import functools
import os
import platform
import shutil
import subprocess
from pathlib import Path

import jax

from evojax_core._cache import cached_kernel
from evojax_core.fused.gpu.kernel import GpuKernel, header

FLAGS = ("-std=c++17", "-O0", "-w", "-fno-strict-aliasing", "-ffp-contract=off")


def compiler() -> str:
    found = shutil.which(os.environ.get("CXX") or "c++")
    if found is None:
        raise RuntimeError(
            "On a CPU, fused kernels need a C++ compiler. Install GCC or Clang, or name one in the "
            "environment variable CXX."
        )
    return found


def ffi_target(kernel: GpuKernel) -> str:
    """Build the kernel, and return the name under which XLA can call it."""
    source = kernel.source("host.h") + header("handler.h")
    command = [
        compiler(),
        *FLAGS,
        "-shared",
        "-fPIC",
        "-I",
        jax.ffi.include_dir(),
        "-x",
        "c++",
        "-",
    ]

    def build(path: Path) -> None:
        done = subprocess.run([*command, "-o", path], input=source, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"{command[0]} failed to build a fused kernel:\n{done.stderr}")

    key = [source, *command, jax.__version__, platform.machine()]
    return _registered(cached_kernel(key, ".so", build))


@functools.cache
def _registered(path: Path) -> str:
    name = f"evojax_core:{path}"
    handler = jax.ffi.pycapsule(ctypes.CDLL(str(path)).handler)
    jax.ffi.register_ffi_target(name, handler, platform="cpu")
    return name
