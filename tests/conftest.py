import gc
import os

os.environ.setdefault("MPLBACKEND", "Agg")

import jax
import pytest
from hypothesis import settings

# Tracing makes many objects that live on, and the collector would keep walking over them.
gc.set_threshold(100_000, 50, 100)
jax.config.update("jax_numpy_dtype_promotion", "strict")
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")

_compilations = []


def _note(event, duration, **details):
    if event.endswith("backend_compile_duration"):
        _compilations.append(details.get("fun_name"))


jax.monitoring.register_event_duration_secs_listener(_note)


@pytest.fixture
def compilations():
    """The names of the programs that XLA compiles during a test."""
    _compilations.clear()
    return _compilations


@pytest.fixture
def key():
    return jax.random.key(0)
