"""Compiled code on disk, in the user's own cache folder."""

import contextlib
import functools
import hashlib
import os
import tempfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import jax
import platformdirs

from evojax_core._compat import persistently_cached

_MAX_EXECUTABLE_BYTES = 1 << 30


def cached_kernel(key: Sequence[str], suffix: str, build: Callable[[Path], object]) -> Path:
    """The file for `key`. If there is none yet, `build` writes it to the path that it is given."""
    name = hashlib.sha256("\0".join(key).encode()).hexdigest() + suffix
    folder = _folder("kernels")
    if not (folder / name).exists() and not _is_writable(folder):
        folder = Path(_temporary_folder().name)
    if not (folder / name).exists():
        _write_atomically(folder / name, build)
    return folder / name


def cached_bytes(key: tuple[object, ...], build: Callable[[], bytes]) -> bytes:
    """What `build` gives, kept among the executables unless JAX's cache is switched off."""
    if not jax.config.values["jax_enable_compilation_cache"]:
        return build()
    cache = ExecutableCache()
    name = hashlib.sha256(repr(key).encode()).hexdigest()
    # zlib's checksum catches a damaged file, as well as a missing one.
    with contextlib.suppress(zlib.error):
        return zlib.decompress(cache.get(name) or b"")
    built = build()
    cache.put(name, zlib.compress(built))
    return built


@contextlib.contextmanager
def cached_on_disk() -> Iterator[None]:
    """What this thread compiles is kept for later processes. It can also be a decorator."""
    with persistently_cached(ExecutableCache()):
        yield


class ExecutableCache:
    """Storage for JAX's persistent compilation cache, which drops the least recently used entries.

    Unlike JAX's own, it takes no lock, and a killed process leaves no partial entry. A cache only
    saves time, so a full or read-only disk is no error.
    """

    def __init__(self) -> None:
        self._path = _folder("executables")

    def get(self, key: str) -> bytes | None:
        with contextlib.suppress(OSError):
            os.utime(self._path / key)
        with contextlib.suppress(OSError):
            return (self._path / key).read_bytes()
        return None

    def put(self, key: str, value: bytes) -> None:
        with contextlib.suppress(OSError):
            if _is_writable(self._path):
                _write_atomically(self._path / key, lambda path: path.write_bytes(value))
                self._evict()

    def _evict(self) -> None:
        entries = [entry for entry in os.scandir(self._path) if entry.is_file()]
        total = 0
        for entry in sorted(entries, key=lambda entry: -entry.stat().st_mtime):
            total += entry.stat().st_size
            if total > _MAX_EXECUTABLE_BYTES:
                os.unlink(entry)


def _folder(name: str) -> Path:
    given = os.environ.get("EVOJAX_CORE_CACHE")
    return Path(given or platformdirs.user_cache_dir("evojax-core")).expanduser() / name


def _write_atomically(path: Path, write: Callable[[Path], object]) -> None:
    # Another process may want the same file, and must never see half of it.
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        write(Path(scratch, path.name))
        Path(scratch, path.name).replace(path)


def _is_writable(folder: Path) -> bool:
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError:
        return False
    return os.access(folder, os.W_OK)


@functools.cache
def _temporary_folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
