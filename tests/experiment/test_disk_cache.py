"""Executables are kept on disk, and a broken cache never stops a run."""

import functools
import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.compilation_cache import compilation_cache

import evojax_core as evo
from evojax_core import _cache
from evojax_core.experiment.runtime import executable


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("EVOJAX_CORE_CACHE", str(tmp_path))
    # JAX remembers whether its cache is enabled.
    compilation_cache.reset_cache()
    jax.config.update("jax_enable_compilation_cache", True)
    yield tmp_path / "executables"
    jax.config.update("jax_enable_compilation_cache", False)
    compilation_cache.reset_cache()


def best_afresh(function, backend):
    """The best value, from a call that finds nothing compiled in memory."""
    executable.clear_caches()
    problem = evo.Problem(function, evo.Real(1, 2, 2))
    return evo.run(
        evo.RandomSearch(population_size=4), problem, generations=2, backend=backend
    ).best.value


@pytest.mark.filterwarnings("ignore:Error reading persistent compilation cache")
@pytest.mark.parametrize("backend", ["auto", "xla"])
def test_the_same_program_is_loaded_and_an_edited_or_damaged_one_is_compiled(folder, backend):
    afresh = functools.partial(best_afresh, backend=backend)
    first = afresh(jnp.sum)
    inodes = {path: path.stat().st_ino for path in folder.iterdir()}
    assert inodes
    assert afresh(jnp.sum) == first
    assert {path: path.stat().st_ino for path in folder.iterdir()} == inodes

    assert afresh(jnp.max) <= 2 < first
    assert len(list(folder.iterdir())) == 2 * len(inodes)

    for entry in inodes:
        entry.write_bytes(entry.read_bytes()[:100])
    assert afresh(jnp.sum) == first
    assert all(entry.stat().st_size > 100 for entry in inodes)


def test_the_users_own_programs_are_not_stored(folder):
    with _cache.cached_on_disk():
        jax.jit(lambda x: x + 1)(np.float32(1))
    jax.jit(lambda x: x + 2)(np.float32(1))
    assert len(list(folder.iterdir())) == 1
    assert jax.config.jax_compilation_cache_dir is None


def test_a_cache_that_cannot_be_written_is_no_error(folder):
    folder.touch()
    assert _cache.cached_on_disk()(jax.jit(lambda x: x + 3))(np.float32(1)) == 4


def test_the_least_recently_used_entry_is_dropped(folder, monkeypatch):
    monkeypatch.setattr(_cache, "_MAX_EXECUTABLE_BYTES", 10)
    cache = _cache.ExecutableCache()
    for seconds, key in enumerate("ab"):
        cache.put(key, b"four")
        os.utime(folder / key, (seconds, seconds))
    assert cache.get("a") == b"four"
    cache.put("c", b"more")
    assert [cache.get(key) for key in "abc"] == [b"four", None, b"more"]
