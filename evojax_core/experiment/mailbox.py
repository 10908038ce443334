"""Messages between the processes of one call, through the coordinator's key-value store."""

import contextlib
import itertools
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax

T = TypeVar("T")

_FIRST_POLL_SECONDS, _LAST_POLL_SECONDS = 1e-4, 0.02
_PART_BYTES = 1 << 24
# Every process makes the same calls in the same order.
_CALLS = itertools.count()


class ClusterError(RuntimeError):
    """A call cannot go on, because of another process."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"{cause}\nWith a checkpoint, the same call resumes.")


def process_count() -> int:
    return _runtime().num_processes if jax.distributed.is_initialized() else 1


def _runtime() -> Any:
    # JAX has no public name for its client.
    from jax._src.distributed import global_state

    return global_state


class Mailbox:
    def __init__(self) -> None:
        runtime = _runtime()
        self.rank, self.count, self._client = runtime.process_id, process_count(), runtime.client
        self._number = next(_CALLS)

    def post(self, name: str, content: bytes) -> None:
        starts = range(0, len(content), _PART_BYTES)
        for part, start in enumerate(starts):
            piece = content[start : start + _PART_BYTES]
            self._client.key_value_set_bytes(self._key(f"{name}/{part}"), piece, True)
        self._client.key_value_set(self._key(f"{name}/parts"), str(len(starts)), True)

    def read(self, name: str) -> bytes | None:
        try:
            parts = int(self._client.key_value_try_get(self._key(f"{name}/parts")))
        except jax.errors.JaxRuntimeError as error:
            if "NOT_FOUND" in str(error):
                return None
            raise
        read = self._client.key_value_try_get_bytes
        return b"".join(read(self._key(f"{name}/{part}")) for part in range(parts))

    def received(self, name: str, meanwhile: Callable[[], None] = lambda: None) -> bytes:
        def attempt() -> bytes | None:
            if (content := self.read(name)) is None:
                meanwhile()
            return content

        return self._polled(attempt)

    def canvass(self, topic: str, own: str, give_up: Callable[[], bool] = bool) -> list[str]:
        """Each process's short answer by rank, or none at all once `give_up` says so."""
        self._client.key_value_set(self._key(f"{topic}/{self.rank:09}"), own)

        def attempt() -> list[str] | None:
            answers = sorted(self._client.key_value_dir_get(self._key(f"{topic}/")))
            if len(answers) == self.count:
                return [answer for _, answer in answers]
            return [] if give_up() else None

        return self._polled(attempt)

    def discard(self, name: str) -> None:
        self._client.key_value_delete(self._key(name))

    def discard_last_call(self) -> None:
        self._client.key_value_delete(f"evojax_core/{self._number - 1}/")

    @contextlib.contextmanager
    def reporting_errors(self) -> Iterator[None]:
        """An error here becomes one on every other process, which would otherwise wait for good."""
        try:
            yield
        except BaseException as error:
            if self.read("failure") is None:
                message = f"Process {self.rank} of {self.count} failed: {error!r}"
                self.post("failure", message.encode())
            raise

    def raise_any_failure(self) -> None:
        if (message := self.read("failure")) is not None:
            raise ClusterError(message.decode())

    def _polled(self, attempt: Callable[[], T | None]) -> T:
        pause = _FIRST_POLL_SECONDS
        while (found := attempt()) is None:
            self.raise_any_failure()
            time.sleep(pause)
            pause = min(1.5 * pause, _LAST_POLL_SECONDS)
        return found

    def _key(self, name: str) -> str:
        return f"evojax_core/{self._number}/{name}"
