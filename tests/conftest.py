import gc
import importlib.metadata
import os

os.environ.setdefault("MPLBACKEND", "Agg")
# Workers share one GPU, so none may claim most of its memory in advance.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
# Tests mostly compile, and these flags make that five times as fast. The newest JAX is tested as it
# comes.
HAS_QUICK_FLAGS = importlib.metadata.version("jaxlib").startswith("0.10.")
if HAS_QUICK_FLAGS:
    os.environ.setdefault(
        "XLA_FLAGS",
        "--xla_cpu_use_fusion_emitters=false --xla_backend_optimization_level=0 "
        "--xla_cpu_parallel_codegen_split_count=1",
    )

import jax
import pytest
from hypothesis import settings

from evojax_core.experiment.runtime import allocation, executable
from evojax_core.fused.cpu import machine

# Tracing makes many long-lived objects, which the collector would scan again and again.
gc.set_threshold(100_000, 50, 100)
jax.config.update("jax_numpy_dtype_promotion", "strict")
# Few programs are compiled twice, so storing them would only cost time. Child processes do store.
jax.config.update("jax_enable_compilation_cache", False)
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")

_compilations = []


def _note(event, duration, **details):
    if event.endswith("backend_compile_duration"):
        _compilations.append(details.get("fun_name"))


jax.monitoring.register_event_duration_secs_listener(_note)
_compile_kernel = machine._compile


def _noting_kernel(*arguments):
    _compilations.append("jit(chunk)")
    return _compile_kernel(*arguments)


machine._compile = _noting_kernel


@pytest.fixture(scope="session", autouse=True)
def empty_cache_folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("EVOJAX_CORE_CACHE", str(tmp_path_factory.getbasetemp() / "cache"))
        yield


@pytest.fixture
def compilations():
    """The names of the programs that XLA or LLVM compiles during a test."""
    _compilations.clear()
    return _compilations


@pytest.fixture
def chunks(monkeypatch):
    """For each chunk, run on one CPU device: its generations, and its mask of active runs."""
    call = executable.Executable.__call__
    calls = []

    def counted(self, inputs, state, active, generations):
        state, count = call(self, inputs, state, active, generations)
        calls.append((count, active))
        return state, count

    monkeypatch.setattr(executable.Executable, "__call__", counted)
    with jax.default_device(jax.devices("cpu")[0]):
        yield calls


def _compiling_with(**options):
    usual = executable.compiler_options
    with pytest.MonkeyPatch.context() as patch:
        if HAS_QUICK_FLAGS and jax.default_backend() == "cpu":
            patch.setattr(executable, "compiler_options", lambda *a, **k: usual(*a, **k) | options)
        # Executables that were compiled with other options may round differently.
        executable.clear_caches()
        yield
    executable.clear_caches()


@pytest.fixture(scope="module")
def default_xla_settings():
    """Undoes the flags above, so that `run` compiles as it does for users."""
    yield from _compiling_with(xla_cpu_use_fusion_emitters=True, xla_backend_optimization_level=3)


@pytest.fixture(scope="module")
def optimised():
    """For modules whose searches run for longer than they take to compile."""
    # This process reads the flags when its backend starts, so that must come first.
    jax.devices()
    with pytest.MonkeyPatch.context() as patch:
        if HAS_QUICK_FLAGS:
            # For the processes that they start.
            patch.setenv("XLA_FLAGS", os.environ["XLA_FLAGS"].replace("level=0", "level=1"))
        yield from _compiling_with(xla_backend_optimization_level=1)


@pytest.fixture
def never_fused(monkeypatch):
    """Makes XLA the default backend, as it is on a GPU."""
    monkeypatch.setattr(allocation, "is_preferred", lambda group, call: call.backend == "fused")


@pytest.fixture
def key():
    return jax.random.key(0)
