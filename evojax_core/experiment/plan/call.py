"""The arguments of `run`, `sweep` or `AskTell` that all of its cells share, checked."""

import contextlib
import dataclasses
import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from pathlib import Path
from typing import Any, TypeVar

from evojax_core.engine.history import Metric, Recorder
from evojax_core.engine.state import StateFunction
from evojax_core.experiment.plan.budget import Budget, Lengths
from evojax_core.settings import check_integer
from evojax_core.settings.extras import extra
from evojax_core.settings.fields import MAX_COUNT

F = TypeVar("F")
Folder = str | os.PathLike[str]
_BUILT_IN_RECORDS = (
    *("generations", "evaluations", "best", "error", "mean", "diversity", "step_size"),
    *("violation", "coverage"),
)


@dataclasses.dataclass(kw_only=True)
class Call:
    """`kind` is "run" or "sweep". The other fields are the keywords of the same names."""

    kind: str
    budget: Budget
    seed: int
    history: int
    runs: int | None = None
    initial: object = None
    errors: Sequence[float] = ()
    metrics: Mapping[str, Metric] | None = None
    checkpoint: Folder | None = None
    accept_changes: str | Sequence[str] = ()
    progress: bool | None = False
    executor: Executor | None = None
    backend: str = "auto"
    record: Mapping[str, StateFunction] | None = None
    # It takes a `Result` or a `Study`, which lie in a later layer.
    callback: Callable[[Any], object] | None = None
    every: int | None = None
    resume: object = None
    unbounded_archive: bool = False
    # The `Budget.lengths` of the call that began the runs, if that was another.
    began_with: Lengths | None = None

    def __post_init__(self) -> None:
        self.runs = None if self.runs is None else check_integer(self.runs, "runs", 1, MAX_COUNT)
        metrics = _named_functions(self.metrics, "metrics", "(solutions, values)")
        record = _named_functions(self.record, "record", "the state")
        names = [*_BUILT_IN_RECORDS, *metrics, *record]
        if taken := [name for name in (*metrics, *record) if names.count(name) > 1]:
            raise ValueError(f"The history already holds {taken[0]!r}. Rename yours.")
        stop = self.budget.stop
        if stop is not None and not callable(stop):
            raise TypeError(f"stop must be a function of the state, not {stop!r}.")
        self._check_callback()
        if self.progress not in (None, True, False):
            raise TypeError(
                f"progress says whether to show a bar: True, False or None, not {self.progress!r}."
            )
        if self.executor is not None and not hasattr(self.executor, "submit"):
            raise TypeError(
                "executor must be a concurrent.futures executor, such as ProcessPoolExecutor() or "
                f"a Dask client's get_executor(), not {self.executor!r}."
            )
        if self.backend not in ("auto", "xla", "fused"):
            raise ValueError(f"backend is 'auto', 'xla' or 'fused', not {self.backend!r}.")
        if not isinstance(self.unbounded_archive, bool):
            raise TypeError(f"unbounded_archive is True or False, not {self.unbounded_archive!r}.")
        if self.unbounded_archive:
            extra("moocore", "An unbounded archive")
        self.accept_changes = _accepted_names(self.accept_changes)
        slots = check_integer(self.history, "history", 1, MAX_COUNT) | 1
        self.recorder = Recorder(slots, tuple(metrics.items()), tuple(record.items()))

    @property
    def folder(self) -> Path | None:
        return None if self.checkpoint is None else Path(self.checkpoint).expanduser()

    @property
    def first_budget(self) -> Budget:
        """The budget that default population sizes suit, which must not change when it grows."""
        return self.budget if self.began_with is None else Budget.of(self.began_with)

    @property
    def pause_interval(self) -> int | None:
        """The generations between callbacks, for which all runs pause. None without any."""
        return None if self.callback is None else self.every or 1

    def _check_callback(self) -> None:
        if self.every is not None:
            self.every = check_integer(self.every, "every", 1, MAX_COUNT)
        if self.callback is None:
            return
        try:
            # Some built-in functions have no signature, which is a ValueError.
            with contextlib.suppress(ValueError):
                inspect.signature(self.callback).bind(None)
        except TypeError:
            raise TypeError(
                "callback must be a function of one argument, the result so far, not "
                f"{self.callback!r}."
            ) from None

    def described(self) -> dict[str, object]:
        return {
            "kind": self.kind,
            "budget": {rule: limit for rule, limit in vars(self.budget).items() if rule != "stop"},
            "runs": self.runs,
            "seed": self.seed,
        }


def _named_functions(functions: Mapping[str, F] | None, keyword: str, of: str) -> Mapping[str, F]:
    if functions is None:
        return {}
    if not isinstance(functions, Mapping) or not all(
        isinstance(name, str) and callable(function) for name, function in functions.items()
    ):
        raise TypeError(f"{keyword} must be a dict from names to functions of {of}.")
    return functions


def _accepted_names(value: object) -> list[str]:
    names = [value] if isinstance(value, str) else value
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise TypeError(
            "accept_changes takes the code that a refusal gave, or names from that message, "
            f"not {value!r}."
        )
    return list(names)
