"""A cell: one algorithm on one problem, checked and ready to be run."""

import dataclasses
import functools
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from evojax_core._compat import TracingOptions, fresh_traces
from evojax_core.algorithms.base.algorithm import Algorithm
from evojax_core.algorithms.base.population import OutputSpec
from evojax_core.engine.fronts import FrontTracking
from evojax_core.engine.initial import check_independent, initial_context, initial_genomes
from evojax_core.engine.objective import Objective
from evojax_core.engine.problem import Problem
from evojax_core.engine.scores import Score
from evojax_core.engine.snapshots import coco_triggers
from evojax_core.engine.step import Search
from evojax_core.engine.stopping import Limits
from evojax_core.engine.tracing.inspection import is_ours
from evojax_core.engine.tracing.objective import TraceCache
from evojax_core.engine.user_code import UserCode, own_parts
from evojax_core.experiment.plan import seeds
from evojax_core.experiment.plan.budget import costs_within
from evojax_core.experiment.plan.call import Call
from evojax_core.experiment.plan.external import ExternalAlgorithm
from evojax_core.experiment.plan.gc_control import gc_disabled
from evojax_core.experiment.plan.identity import (
    Entries,
    Identity,
    ProblemIdentity,
    horizons,
    key_of,
    settings_in,
)
from evojax_core.experiment.plan.metadata import CellMetadata, plain_value, settings_of
from evojax_core.experiment.plan.populations import sized_for
from evojax_core.kernels.digests import digest
from evojax_core.settings import Bundle
from evojax_core.settings.schedules import with_budget


@dataclasses.dataclass(eq=False)
class Cell:
    """One algorithm on one problem.

    Attributes:
        algorithm: As the user gave it, but sized for the budget. `search` has it fitted.
        options: The JAX settings to trace under.
        code: Digests of the user's own operators and metrics, by name.
        held_out: The objective for the held-out score, or else the ordinary one.
    """

    algorithm: Algorithm
    problem: Problem
    search: Search
    limits: Limits
    options: TracingOptions
    metadata: CellMetadata
    code: Entries
    held_out: Objective
    problem_identity: ProblemIdentity

    @property
    def key(self) -> str:
        """A key that is unique among the cells of a call."""
        return f"{self.metadata.algorithm_key} {self.metadata.problem_key}"

    @property
    def seed(self) -> int:
        assert self.metadata.seed is not None, "Only metadata loaded from format 1 has no seed."
        return self.metadata.seed

    @property
    def is_external(self) -> bool:
        return isinstance(self.algorithm, ExternalAlgorithm)

    @property
    def horizons(self) -> str:
        """A digest of what in the search follows the budget. An `External` is told all of it."""
        if self.is_external:
            return digest(str(int(self.limits.evaluations)))
        return horizons(self.search.algorithm)

    def budget_changes_search(self) -> str:
        """Why runs with other `horizons` cannot be extended."""
        name = self.metadata.algorithm
        if self.is_external:
            return f"{name} is told the budget, so with this budget it is another search."
        return (
            f"A schedule of {name} follows the budget, so with this budget it is another search. "
            "To be able to extend a run, give its schedule a `horizon`."
        )

    def budget_too_small(self) -> ValueError:
        return ValueError(
            f"evaluations={int(self.limits.evaluations)} does not cover the first generation "
            f"of {self.metadata.algorithm} on {self.problem.name}. Raise it, or use a smaller "
            "population."
        )

    def with_output_spec(self, output_spec: OutputSpec, call: Call) -> "Cell":
        """This cell, for a host function whose output structure is now known."""
        if output_spec == self.search.objective.output_spec:
            return self
        objective = dataclasses.replace(self.search.objective, output_spec=output_spec)
        limits, errors, milestones, triggers = _goals(self.problem, objective, call)
        search = dataclasses.replace(
            self.search, objective=objective, milestones=milestones, triggers=triggers
        )
        metadata = dataclasses.replace(self.metadata, errors=errors)
        return dataclasses.replace(self.with_search(search, call), limits=limits, metadata=metadata)

    def with_search(self, search: Search, call: Call) -> "Cell":
        """This cell with another search, for which the user's own parts are traced again."""
        with self.options.applied():
            code = UserCode(call.recorder, call.budget.stop).digests(search)
        return dataclasses.replace(self, search=search, code=code)


class _NamedAlgorithm(NamedTuple):
    algorithm: Algorithm
    title: str | None
    key: str


@gc_disabled()
def make_cells(
    algorithms: Sequence[tuple[str | None, Algorithm]], problems: Sequence[Problem], call: Call
) -> list[Cell]:
    """Every algorithm, with its title, on every problem, algorithm by algorithm.

    Until it is called, a host function is assumed to have the simplest output structure that its
    algorithms accept.
    """
    names = [key_of(settings_in(algorithm, "algorithm")) for _, algorithm in algorithms]
    keys = seeds.unique_keys(names, lambda index: str(algorithms[index][0]))
    named_algorithms = [
        _NamedAlgorithm(a, title, key) for (title, a), key in zip(algorithms, keys, strict=True)
    ]
    cache: TraceCache = {}
    with fresh_traces():
        problems = [problem.with_precision(cache) for problem in problems]
        objectives = [_objectives(problem, named_algorithms, cache) for problem in problems]
    identities = [ProblemIdentity(p, *pair) for p, pair in zip(problems, objectives, strict=True)]
    keys = seeds.unique_keys(
        list(map(seeds.signature, problems)),
        lambda index: key_of(settings_in(problems[index].labels, "")),
        lambda index: key_of(*identities[index].value[:2]),
    )
    user_code = UserCode(call.recorder, call.budget.stop)
    columns = []
    for problem, pair, identity, key in zip(problems, objectives, identities, keys, strict=True):
        with problem.precision():
            columns.append(
                _cells_on(problem, pair, identity, key, named_algorithms, call, user_code)
            )
    return [cell for row in zip(*columns, strict=True) for cell in row]


def identify(cells: Sequence[Cell], call: Call) -> list[Identity]:
    """Each cell's identity. Exact duplicates are numbered."""
    common = {"seed": str(call.seed), "history": str(call.recorder.slots), "call": call.kind}
    common |= {
        name: repr(getattr(call.budget, name)) for name in ("target", "tolerance", "patience")
    }
    common |= {"unbounded_archive": "True"} if call.unbounded_archive else {}
    common |= {f"metrics.{name}": "recorded" for name in call.metrics or ()}
    common |= {f"record.{name}": "recorded" for name in call.record or ()}
    of_algorithm = functools.cache(lambda index: settings_in(cells[index].algorithm, "algorithm"))
    first_indices: dict[int, int] = {}
    counts: Counter[str] = Counter()
    identities = []
    for index, cell in enumerate(cells):
        problem = cell.problem_identity.value
        settings = of_algorithm(first_indices.setdefault(id(cell.algorithm), index))
        settings = settings | problem.settings | common
        initial = jax.tree.leaves((cell.search.initial, cell.search.context))
        settings["initial"] = "None" if call.initial is None else digest(*initial)[:12]
        settings["errors"] = digest(np.array(cell.metadata.errors))[:12]
        code = problem.code | cell.code | _fitted_numbers(cell)
        counts[key := key_of(settings, code)] += 1
        if counts[key] > 1:
            settings["repeat"] = str(counts[key])
        identities.append(Identity(settings, code, problem.opaque))
    return identities


def _fitted_numbers(cell: Cell) -> Entries:
    """A digest of the numbers that a user's `fitted` computes, which no jaxpr holds."""
    if all(is_ours(type(part)) for part in own_parts(cell.algorithm)):
        return {}
    with cell.options.applied():
        fitted = cell.algorithm.fitted(cell.problem.space)
    numbers = sorted(digest(leaf) for leaf in Bundle.of(fitted).arrays)
    return {"algorithm's fitted settings": digest(*numbers)[:12]}


def _objectives(
    problem: Problem, named_algorithms: list[_NamedAlgorithm], cache: TraceCache
) -> tuple[Objective, Objective | None]:
    """The problem's objective, and its held-out one."""
    if problem.host:
        descriptors = max(named.algorithm.traits.descriptor_size for named in named_algorithms)
        descriptor = np.zeros(descriptors) if descriptors else None
        uses_cases = any(named.algorithm.traits.uses_cases for named in named_algorithms)
        cases = np.zeros(1) if uses_cases else None
        simplest = Score(np.zeros(np.size(problem.maximize)), descriptor=descriptor, cases=cases)
        return Objective.of(problem, output_spec=OutputSpec.of(problem.evaluation(simplest))), None
    held_out = problem.held_out
    with problem.precision():
        objective = Objective.of(problem, cache)
        return objective, None if held_out is None else Objective.of(held_out, cache)


def _goals(
    problem: Problem, objective: Objective, call: Call
) -> tuple[Limits, list[float], Any, Any]:
    """The limits; the errors and the costs whose hitting times are kept; the snapshot triggers."""
    output_spec = objective.output_spec
    limits = call.budget.on(problem.space.size).limits(problem, output_spec)
    errors = [] if problem.optimum is None or output_spec.objectives > 1 else list(call.errors)
    # The milestones are the first valid evaluation, each error, and last the target.
    milestones = limits.target.reshape(1) if call.budget.has_goal else None
    if errors:
        within = costs_within(np.array(errors), problem, output_spec.cost_type)
        milestones = np.concatenate([[output_spec.highest_cost], within, [limits.target]])
    has_snapshots = call.kind == "sweep" and output_spec.objectives == 1 and not objective.changes
    triggers = coco_triggers(problem.space.size) if has_snapshots else None
    return limits, errors, milestones, triggers


def _cells_on(
    problem: Problem,
    objectives: tuple[Objective, Objective | None],
    identity: ProblemIdentity,
    problem_key: str,
    named_algorithms: list[_NamedAlgorithm],
    call: Call,
    user_code: UserCode,
) -> list[Cell]:
    objective, held_out = objectives
    budget = call.budget.on(problem.space.size)
    limits, errors, milestones, triggers = _goals(problem, objective, call)
    check_independent(call.initial, problem.space, call.runs or 1)
    genomes = initial_genomes(call.initial, problem.space)
    context = initial_context(call.initial, problem.space)
    seed = seeds.problem_seed(call.seed, problem_key) if call.kind == "sweep" else call.seed
    options = TracingOptions.current()
    tracking = FrontTracking(call.recorder.slots, call.unbounded_archive)

    def cell(named: _NamedAlgorithm) -> Cell:
        suited = problem.suited_to(named.algorithm)
        given = named.algorithm
        kind = type(given).__name__
        own_identity = identity
        if isinstance(given, ExternalAlgorithm):
            given.check_call(call, problem, objective)
            kind = given.name
            own_identity = ProblemIdentity(
                problem, *objectives, optimise=given.optimise, settings=given.settings
            )
        if problem.host:
            given = sized_for(call.first_budget.on(problem.space.size), given, suited.space)
        algorithm = problem.adapted(given)
        settings = settings_of(given)
        adapted = settings if algorithm is given else settings_of(algorithm)
        is_front = objective.output_spec.objectives > 1 and not problem.host
        has_length = budget.generations or budget.evaluations
        if is_front and objective.variants[0].traced.has_equalities and has_length:
            algorithm = algorithm.for_equalities(suited.space)
        fitted = with_budget(algorithm.fitted(suited.space), budget.generations, budget.evaluations)
        metadata = CellMetadata(
            algorithm=repr(algorithm),
            kind=kind,
            title=named.title,
            settings=settings,
            problem=problem.name,
            labels={name: plain_value(value) for name, value in problem.labels.items()},
            variables=problem.space.size,
            maximize=problem.maximize,
            optimum=problem.optimum,
            offset=problem.offset,
            errors=errors,
            target=budget.target,
            tolerance=budget.tolerance,
            algorithm_key=named.key,
            problem_key=problem_key,
            reference=None if problem.reference is None else problem.reference.tolist(),
            front=None if problem.front is None else problem.front.tolist(),
            seed=seed,
            noisy=problem.noise is not None,
            timed_settings={k: v for k, v in adapted.items() if settings.get(k) != v},
        )
        initial = genomes if suited is problem else initial_genomes(call.initial, suited.space)
        search_objective = dataclasses.replace(objective, space=suited.space)
        held_out_objective = dataclasses.replace(held_out or objective, space=suited.space)
        search = Search(fitted, search_objective, initial, milestones, context, triggers, tracking)
        code = user_code.digests(search)
        return Cell(
            given,
            suited,
            search,
            limits,
            options,
            metadata,
            code,
            held_out_objective,
            own_identity,
        )

    return [cell(named) for named in named_algorithms]
