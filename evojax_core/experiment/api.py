"""`run`, `sweep` and `load`."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from pathlib import Path
from typing import Any

from evojax_core.algorithms.base.algorithm import Algorithm
from evojax_core.engine.foreign import ForeignProblem
from evojax_core.engine.history import Metric
from evojax_core.engine.problem import Problem, as_problem, as_problems
from evojax_core.engine.pure import check_types
from evojax_core.engine.state import StateFunction
from evojax_core.engine.stopping import Stop
from evojax_core.experiment.execute import execute
from evojax_core.experiment.grid import flattened
from evojax_core.experiment.plan.budget import DEFAULT_ERRORS, Budget, error_levels
from evojax_core.experiment.plan.call import Call, Folder
from evojax_core.experiment.plan.external import External, as_algorithm
from evojax_core.experiment.plan.seeds import Seed, integer_seed
from evojax_core.experiment.results.readout import make_result
from evojax_core.experiment.results.result import Result
from evojax_core.experiment.results.resume import results_in, saved_in
from evojax_core.experiment.results.starts import runs_of
from evojax_core.experiment.results.study import Study
from evojax_core.experiment.storage.reading import read_all

_Algorithms = Algorithm | External | Iterable[Algorithm | External]
_MAX_CELLS = 1_000_000


class _Default(int):
    """A default that can be told from the same number given, so that `resume` can replace it."""


_SEED = _Default(0)
_RUN_HISTORY = _Default(501)
_SWEEP_HISTORY = _Default(65)


def run(
    algorithm: Algorithm | External,
    problem: Problem | ForeignProblem,
    *,
    generations: int | None = None,
    evaluations: int | None = None,
    evaluations_per_variable: int | None = None,
    target: float | None = None,
    tolerance: float | None = None,
    patience: int | None = None,
    seconds: float | None = None,
    stop: StateFunction | None = None,
    runs: int | None = None,
    seed: Seed = _SEED,
    initial: object = None,
    resume: Result | None = None,
    history: int = _RUN_HISTORY,
    metrics: Mapping[str, Metric] | None = None,
    record: Mapping[str, StateFunction] | None = None,
    unbounded_archive: bool | None = None,
    callback: Callable[[Result], object] | None = None,
    every: int | None = None,
    checkpoint: Folder | None = None,
    accept_changes: str | Sequence[str] = (),
    progress: bool | None = None,
    executor: Executor | None = None,
    backend: str = "auto",
) -> Result:
    """Optimise a problem with an algorithm, in one run or many independent ones.

    Give at least one stopping rule. Each run stops by itself, at the first rule that applies.
    Ctrl-C returns the result so far, with the stop reason "interrupted".

    Args:
        algorithm: An algorithm, such as `evo.CMAES()`, or an `External`.
        problem: A `Problem`, or a problem of `ioh` or `cocoex`.
        generations: The maximum number of generations. The first population is generation 1.
        evaluations: The evaluation budget. A generation that would exceed it is not run.
        evaluations_per_variable: The same, as a multiple of each problem's number of variables.
            If both are given, the smaller holds.
        target: Stop at a value this good or better.
        tolerance: Stop within this distance of the problem's optimum.
        patience: Stop after this many generations without a better value, or without a better
            validation score if the problem has one.
        seconds: Wall time for the whole call, shared evenly among runs. Compiling is not counted.
        stop: A JAX function of one run's `State`. That run stops once it returns True.
        runs: The number of independent runs. If given, the result has a leading axis of runs.
        seed: An integer or a JAX key. Run i's random numbers depend on it and on i alone.
        initial: Solutions to start from. All are evaluated and counted in generation 1. Or an
            earlier `Result`, of any algorithm: run i then starts from the best of its run i.
        resume: A `Result` of this search, to go on from, bit for bit. Budgets are totals. `runs`,
            `seed`, `initial`, `history`, `metrics`, `record`, `unbounded_archive` and `backend` are
            taken from it unless you give them.
        history: The most evenly spaced history records, rounded up to an odd number. The last
            generation is recorded besides. Longer runs are recorded at a wider stride.
        metrics: Functions of the population's `(solutions, values)` to record, by name.
        record: JAX functions of one run's `State` to record in the history, by name.
        unbounded_archive: With several objectives, whether `result.front` and its indicators come
            from all solutions ever evaluated, in place of the population. By default they do not.
        callback: A Python function of the result so far, called when all runs have done another
            `every` generations or have stopped. Returning True stops all runs. If it raises an
            error, the error's `result` holds the work so far.
        every: The generations between callbacks, by default 1, and between a problem's
            validations, by default 10.
        checkpoint: A folder to store the work in. The same call then resumes it, and one with
            more runs or a larger budget computes only what is new.
        accept_changes: Resume a checkpoint although your code or data has changed. Give the token
            from the `CheckpointError`, which accepts that one change; or names from its message,
            such as a global variable's, which are then never compared.
        progress: Whether to show a bar. By default, long work in a terminal or notebook does.
        executor: A `concurrent.futures` executor on which a host function is called, and on
            which an `External` does whole runs.
        backend: "xla"; or "fused", which compiles all generations into one kernel. "auto" fuses
            where that is faster, and `result.backend` says which ran.

    Returns:
        A `Result`: the best solution, the last population, the history and the counts.

    Example:
        >>> problem = evo.Problem(lambda x: (x**2).sum(), evo.Real(-5, 5, shape=10))
        >>> evo.run(evo.GA(), problem, generations=200, runs=100).best.value
    """
    keywords = dict(locals())
    algorithm = as_algorithm(algorithm)
    problem = as_problem(problem)
    check_types(algorithm, problem)
    call = _make_call("run", keywords)
    return execute(
        [(None, algorithm)],
        [problem],
        call,
        lambda cells, reason: make_result(*cells[0], reason, single=call.runs is None),
    )


def sweep(
    algorithms: _Algorithms | Mapping[str, _Algorithms],
    problems: Problem | ForeignProblem | Iterable[Problem | ForeignProblem],
    *,
    generations: int | None = None,
    evaluations: int | None = None,
    evaluations_per_variable: int | None = None,
    target: float | None = None,
    tolerance: float | None = None,
    patience: int | None = None,
    seconds: float | None = None,
    stop: StateFunction | None = None,
    runs: int | None = None,
    seed: Seed = _SEED,
    initial: object = None,
    resume: Study | None = None,
    errors: Iterable[float] = DEFAULT_ERRORS,
    history: int = _SWEEP_HISTORY,
    metrics: Mapping[str, Metric] | None = None,
    record: Mapping[str, StateFunction] | None = None,
    unbounded_archive: bool | None = None,
    callback: Callable[[Study], object] | None = None,
    every: int | None = None,
    checkpoint: Folder | None = None,
    accept_changes: str | Sequence[str] = (),
    progress: bool | None = None,
    executor: Executor | None = None,
    backend: str = "auto",
) -> Study:
    """Run every algorithm on every problem, `runs` times. See `run` for the other keywords.

    A cell is one algorithm on one problem. Cells that differ only in numeric settings, or in their
    function on one kind of space, share one compilation.
    Runs on different problems are independent. On one problem, run i of every
    algorithm has the same key, and `run` gives it too with the cell's `result.seed`.

    Args:
        algorithms: An algorithm, a list of them, or a dict that gives each a name.
        problems: A problem, a list of them, or a suite of `ioh` or `cocoex`.
        runs: The number of runs in each cell; by default 1.
        initial: As in `run`, or a `Study`: each cell starts from its cell on the same problem.
        resume: A `Study` of this sweep, to go on from. Cells may be added, or else left out.
        callback: As in `run`. It gets the `Study` so far.
        errors: Distances from the optimum whose exact hitting times are kept, on problems that
            know theirs. By default COCO's 51, from 100 to 1e-8.

    Returns:
        A `Study`: each cell's `Result`, with tables, statistics and plots over them.

    Example:
        >>> problems = evo.grid(evo.problems.bbob, function=[1, 8], dimension=5, instance=[1, 2])
        >>> study = evo.sweep([evo.CMAES(), evo.DE()], problems, evaluations=5000, runs=10)
        >>> study.summary()
    """
    keywords = dict(locals())
    titled: list[tuple[str | None, Algorithm]]
    if isinstance(algorithms, Mapping):
        titled = [
            (str(title), as_algorithm(item))
            for title, items in algorithms.items()
            for item in flattened(items)
        ]
    else:
        titled = [(None, as_algorithm(item)) for item in flattened(algorithms)]
    problems = [problem for item in flattened(problems) for problem in as_problems(item)]
    if not titled or not problems:
        raise ValueError("A sweep needs at least one algorithm and one problem.")
    if len(titled) * len(problems) > _MAX_CELLS:
        raise ValueError(
            f"A sweep has at most {_MAX_CELLS:,} pairs of an algorithm and a problem, not "
            f"{len(titled):,} × {len(problems):,}. Split it."
        )
    for (_, algorithm), problem in itertools.product(titled, problems):
        check_types(algorithm, problem)
    if target is not None and len({problem.offset for problem in problems}) > 1:
        raise ValueError(
            f"target={target} is one value, but these problems have different offsets. To stop "
            f"at a distance from each one's optimum, use tolerance={target}."
        )
    call = _make_call("sweep", keywords)
    return execute(
        titled, problems, call, lambda cells, reason: Study.of(cells, reason, call.described())
    )


def _make_call(kind: str, keywords: dict[str, Any]) -> Call:
    """The call, with the keywords that were left out taken from `resume` or `initial`."""
    if keywords["resume"] is not None:
        saved = saved_in(results_in(keywords["resume"], kind)[0])
        keywords |= {k: v for k, v in saved.keywords.items() if _is_left_out(k, keywords.get(k))}
        keywords["began_with"] = saved.first_budget
    if keywords["runs"] is None:
        keywords["runs"] = runs_of(keywords["initial"]) or (1 if kind == "sweep" else None)
    if keywords["unbounded_archive"] is None:
        keywords["unbounded_archive"] = False
    keywords["budget"] = Budget(**_fields_of(Budget, keywords))
    keywords["seed"] = integer_seed(keywords["seed"])
    keywords["errors"] = error_levels(keywords.get("errors", ()))
    return Call(kind=kind, **_fields_of(Call, keywords))


def _is_left_out(keyword: str, value: object) -> bool:
    if keyword == "backend":
        return value == "auto"
    return value is None or value is DEFAULT_ERRORS or isinstance(value, _Default)


def _fields_of(cls: type, keywords: dict[str, Any]) -> dict[str, Any]:
    return {f.name: keywords[f.name] for f in dataclasses.fields(cls) if f.name in keywords}


def load(path: Folder) -> Result | Study:
    """The `Result` or `Study` in a checkpoint folder. It needs none of your code, and runs none.

    Runs that had not stopped have the stop reason "unfinished". A model comes back as a dict of
    its arrays; repeating the call that made it gives the model itself, with nothing recomputed.
    """
    call, cells = read_all(Path(path).expanduser())
    if call["kind"] == "sweep" or len(cells) > 1:
        return Study.of(cells, Stop.RUNNING, call)
    metadata, rows = cells[0]
    single = call["runs"] is None and len(rows["stop_code"]) == 1
    return make_result(metadata, rows, Stop.RUNNING, single=single)


def load_study(path: Folder) -> Study:
    """As `load`, but what `run` stored is a study of one cell."""
    call, cells = read_all(Path(path).expanduser())
    return Study.of(cells, Stop.RUNNING, call)
