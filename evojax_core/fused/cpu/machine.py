"""From LLVM IR to a function that Python can call, through llvmlite."""

import ctypes
import functools
import importlib
import platform
import uuid
from typing import Any

from evojax_core._cache import cached_bytes

_LIBRARIES = "libm.so.6", "libmvec.so.1"


@functools.cache
def is_supported() -> bool:
    """Whether this is Linux with glibc, for its vector functions, on an x86-64 with AVX2."""
    if (platform.machine(), platform.libc_ver()[0]) != ("x86_64", "glibc"):
        return False
    features = _llvm().get_host_cpu_features()
    return features["avx2"] and features["fma"]


@functools.cache
def has_function(name: str) -> bool:
    """Whether the C library has it. Most of the vector functions came with glibc 2.35."""
    return any(hasattr(ctypes.CDLL(library), name) for library in _LIBRARIES)


class Function:
    """A module's `void kernel(ptr, i64)`, compiled and loaded. A call releases the GIL."""

    def __init__(self, module: str) -> None:
        llvm = _llvm()
        processor = llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
        key = module, processor, llvm.llvm_version_info
        image = cached_bytes(key, lambda: _compile(module, *processor))
        builder = llvm.JITLibraryBuilder().add_object_img(image).add_current_process()
        # The code is unloaded with this handle.
        self._library = builder.export_symbol("kernel").link(_linker(), uuid.uuid4().hex)
        signature = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)
        self._call = signature(self._library["kernel"])

    def __call__(self, pointers: list[int], rows: int) -> None:
        self._call((ctypes.c_void_p * len(pointers))(*pointers), rows)


def _compile(text: str, processor: str, features: str) -> bytes:
    llvm = _llvm()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    machine = target.create_target_machine(processor, features, 2, "pic", "small")
    module = llvm.parse_assembly(text, llvm.create_context())
    module.triple = machine.triple
    module.data_layout = str(machine.target_data)
    # The text is already vectorised, with invariants hoisted, so LLVM's optimiser has little to do.
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return machine.emit_object(module)


@functools.cache
def _linker() -> Any:
    for library in _LIBRARIES:
        ctypes.CDLL(library, ctypes.RTLD_GLOBAL)
    # The older linker may put a module's sections too far apart for their relative addresses.
    return _llvm().create_lljit_compiler(use_jit_link=True)


@functools.cache
def _llvm() -> Any:
    llvm = importlib.import_module("llvmlite.binding")
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm
