"""Builds a kernel for an NVIDIA GPU with NVRTC, through NVIDIA's `cuda-bindings`."""

import ctypes
import functools
import importlib
import re
from pathlib import Path
from types import ModuleType
from typing import Any

from jax import Device

from evojax_core._cache import cached_kernel
from evojax_core.fused.gpu.kernel import Gpu, GpuKernel


@functools.cache
def describe(device: Device) -> Gpu:
    """The properties of a CUDA device, from the driver."""
    driver = _bindings("bindings.driver")
    _checked(driver.cuInit(0))
    handle = _checked(driver.cuDeviceGet(device.local_hardware_id))[0]

    def attribute(name: str) -> int:
        which = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return _checked(driver.cuDeviceGetAttribute(which, handle))[0]

    # CUDA 13.x comes with PTX 9.x.
    major, minor = divmod(_checked(driver.cuDriverGetVersion())[0] // 10, 100)
    return Gpu(
        10 * attribute("COMPUTE_CAPABILITY_MAJOR") + attribute("COMPUTE_CAPABILITY_MINOR"),
        attribute("MULTIPROCESSOR_COUNT"),
        attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
        (major - 4, minor),
    )


def ptx(kernel: GpuKernel, *extra_options: str) -> str:
    """The kernel as PTX. This needs no GPU."""
    nvrtc = _nvrtc()
    source = kernel.source("cuda.h")
    options = [f"--gpu-architecture=compute_{kernel.gpu.compute_capability}", "--std=c++17", "-w"]
    options += extra_options

    def build(path: Path) -> None:
        program = _checked(nvrtc.nvrtcCreateProgram(source.encode(), b"fused.cu", 0, [], []))[0]
        try:
            if nvrtc.nvrtcCompileProgram(program, len(options), [x.encode() for x in options])[0]:
                log = _text(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
                raise RuntimeError(f"NVRTC failed to build a fused kernel:\n{log}")
            path.write_text(_text(program, nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX), "utf-8")
        finally:
            nvrtc.nvrtcDestroyProgram(program)

    version = _checked(nvrtc.nvrtcVersion())
    text = cached_kernel([source, *options, str(version)], ".ptx", build).read_text("utf-8")
    return _for_driver(text, kernel.gpu)


def _for_driver(text: str, gpu: Gpu) -> str:
    """A driver refuses PTX that is marked as newer than itself, even if it uses nothing new."""

    def marked(match: re.Match[str]) -> str:
        major, minor = min((int(match[1]), int(match[2])), gpu.ptx_version)
        return f".version {major}.{minor}"

    return re.sub(r"\.version (\d+)\.(\d+)", marked, text, count=1)


@functools.cache
def _nvrtc() -> ModuleType:
    nvrtc = _bindings("bindings.nvrtc")
    # If JAX has loaded NVRTC from its wheel, NVRTC does not find the built-ins that lie beside it.
    library = _bindings("pathfinder").load_nvidia_dynamic_lib("nvrtc").abs_path
    for builtins in Path(library).parent.glob("libnvrtc-builtins.so.*"):
        ctypes.CDLL(str(builtins))
    return nvrtc


def _bindings(name: str) -> ModuleType:
    try:
        return importlib.import_module(f"cuda.{name}")
    except ImportError as error:
        raise ModuleNotFoundError(
            "On a GPU, fused kernels need NVIDIA's cuda-bindings and NVRTC. Install the extra "
            "evojax-core[cuda]."
        ) from error


def _checked(returned: tuple[Any, ...]) -> tuple[Any, ...]:
    """The bindings return a status, followed by the results."""
    if returned[0]:
        raise RuntimeError(f"CUDA returned {returned[0]!r}.")
    return returned[1:]


def _text(program: object, get_size: Any, get: Any) -> str:
    buffer = bytearray(_checked(get_size(program))[0])
    _checked(get(program, buffer))
    return buffer.rstrip(b"\0").decode()
