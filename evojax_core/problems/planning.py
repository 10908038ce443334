"""Timetables, machine schedules and delivery routes. Each defaults to a small example instance."""

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, PyTree
from numpy.typing import ArrayLike

from evojax_core.engine.problem import Problem
from evojax_core.engine.scores import Score
from evojax_core.kernels.precision import needs_64_bits
from evojax_core.settings import Number, check_integer
from evojax_core.spaces import Categorical, Permutation

# The limit on exams, slots and trucks, since tables grow with the square of their number.
_MAX_TABLE_SIDE = 10_000
# Up to here, float32 holds every integer.
_EXACT_IN_FLOAT32 = 2**24

# Fisher and Thompson's 6 × 6 instance: for each job, the machine and the duration of each step.
_FT06_MACHINES = "201354 124503 235014 102345 214503 135042"
_FT06_DURATIONS = [
    [1, 3, 6, 7, 3, 6],
    [8, 5, 10, 10, 10, 4],
    [5, 4, 8, 9, 1, 7],
    [5, 5, 5, 3, 8, 9],
    [9, 3, 5, 4, 3, 1],
    [3, 3, 9, 10, 4, 1],
]


def timetable(
    enrolments: ArrayLike | None = None, *, slots: int = 10, seats: int | None = None
) -> Problem:
    """Exam timetabling: the fewest cases of a student sitting exams in consecutive slots.

    The constraints are that no student has two exams at once, and no slot needs too many seats.

    Args:
        enrolments: Shape (students, exams), true where a student takes an exam. By default an
            example with 60 students and 20 exams.
        slots: The number of time slots.
        seats: The number of students that one slot can seat. None sets no limit.

    Returns:
        A constrained problem to minimise. A solution holds each exam's slot.

    Example:
        evo.problems.timetable([[1, 1, 0], [0, 1, 1]], slots=4).evaluate([0, 1, 3])  # 1
    """
    if enrolments is None:
        generator = np.random.default_rng(0)
        # Sixty students, each with three of five neighbouring subjects out of twenty.
        subjects = generator.integers(20, size=(60, 1)) + generator.random((60, 5)).argsort()[:, :3]
        enrolments = np.eye(20)[subjects % 20].any(axis=1)
    enrolled = _checked_table(enrolments, "enrolments").astype(bool)
    check_integer(enrolled.shape[1], "The number of exams", 1, _MAX_TABLE_SIDE)
    slots = check_integer(slots, "slots", 1, _MAX_TABLE_SIDE)
    total = int(enrolled.sum())
    seats = total if seats is None else min(check_integer(seats, "seats", 1), total)

    def score(slot: Array, shared_students: Array, sizes: Array, seats: Array) -> Score:
        gaps = jnp.abs(slot[:, None] - slot)
        occupancy = jnp.zeros(slots, sizes.dtype).at[slot].add(sizes)
        clashes, consecutive = (jnp.where(gaps == gap, shared_students, 0).sum() for gap in (0, 1))
        return Score(consecutive, [clashes, occupancy - seats])

    # In floats, since NumPy does not use BLAS for a product of integers.
    shared_students = np.matmul(enrolled.T, enrolled, dtype=float).astype(np.int32)
    args = np.triu(shared_students, 1), enrolled.sum(axis=0, dtype=np.int32), np.int32(seats)
    return Problem(score, Categorical(range(slots), enrolled.shape[1]), args=args, name="timetable")


def job_shop(
    machines: ArrayLike | None = None,
    durations: ArrayLike | None = None,
    *,
    deadlines: ArrayLike | None = None,
) -> Problem:
    """Job-shop scheduling: the order of operations with the shortest makespan.

    A solution is a permutation. With s steps per job, its entry e schedules the next step of job
    e // s as early as possible. The default is Fisher and Thompson's 6 × 6, with optimum 55.

    Args:
        machines: Shape (jobs, steps): the machine that each step needs.
        durations: Shape (jobs, steps): the time that each step takes.
        deadlines: The time by which each job must end, as constraints. Use inf for none.

    Returns:
        A problem to minimise. Its `aux` holds each step's start time.

    Example:
        problem = evo.problems.job_shop([[0, 1], [1, 0]], [[3, 2], [2, 4]])
        problem.evaluate([0, 2, 1, 3])  # 7
    """
    optimum = 55 if machines is None and durations is None and deadlines is None else None
    if machines is None and durations is None:
        machines = [list(map(int, job)) for job in _FT06_MACHINES.split()]
        durations = _FT06_DURATIONS
    machines = _checked_table(machines, "machines")
    durations = _checked_table(durations, "durations")
    if machines.shape != durations.shape or machines.dtype.kind == "f":
        raise ValueError("machines must hold integers, in the same shape as durations.")
    jobs, steps = machines.shape
    ids, machines = np.unique(machines, return_inverse=True)
    if deadlines is not None:
        deadlines = np.broadcast_to(np.asarray(deadlines, float), jobs)
        if np.isnan(deadlines).any():
            raise ValueError("A deadline is NaN. For a job that has none, give inf.")
        # An infinite constraint would count as a failed evaluation. No job can end this late.
        deadlines = np.minimum(deadlines, 2 * np.ceil(durations.sum(dtype=float)))
    is_integer = durations.dtype.kind != "f" and durations.sum(dtype=float) < 2**62
    if deadlines is None and not is_integer:
        x64 = needs_64_bits(durations.astype(float).reshape(-1))
    else:
        x64 = not _sums_are_exact_in_32_bits(durations, 0 if deadlines is None else deadlines)
    durations = durations.astype(np.int64 if is_integer else np.float64)

    def score(order: Array, machines: Array, durations: Array, deadlines: Array | None) -> Score:
        def start_next(carry: PyTree, job: Array) -> tuple[PyTree, None]:
            steps_done, job_free, machine_free, starts = carry
            step = steps_done[job]
            machine = machines[job, step]
            start = jnp.maximum(job_free[job], machine_free[machine])
            end = start + durations[job, step]
            free = job_free.at[job].set(end), machine_free.at[machine].set(end)
            return (steps_done.at[job].add(1), *free, starts.at[job, step].set(start)), None

        free = (jnp.zeros(size, durations.dtype) for size in (jobs, len(ids), (jobs, steps)))
        _, ends, _, starts = lax.scan(start_next, (jnp.zeros(jobs, int), *free), order // steps)[0]
        lateness = None if deadlines is None else ends.astype(deadlines.dtype) - deadlines
        return Score(ends.max(), lateness, aux=starts)

    args = machines, durations, deadlines
    space = Permutation(jobs * steps)
    return Problem(score, space, args=args, optimum=optimum, x64=x64, name="job_shop")


def vehicle_routing(
    places: ArrayLike | None = None,
    demands: ArrayLike | None = None,
    *,
    capacity: float = 30,
    trucks: int = 4,
) -> Problem:
    """Capacitated vehicle routing: the shortest routes that serve all customers.

    A solution is a permutation that lists the customers, numbered from 0, in the order of their
    visits. Any higher number ends one truck's route and starts the next.

    Args:
        places: The depot's coordinates and then each customer's, one per row. By default an
            example with 20 customers.
        demands: The load that each customer needs.
        capacity: The largest load of a truck, as a constraint.
        trucks: The number of trucks.

    Returns:
        A constrained problem to minimise. Its `aux` holds each truck's load.

    Example:
        problem = evo.problems.vehicle_routing([[0, 0], [3, 0], [3, 4]], [5, 5], trucks=1)
        problem.evaluate([0, 1])  # 3 + 4 + 5
    """
    if places is None and demands is None:
        generator = np.random.default_rng(0)
        places = generator.uniform(0, 100, (21, 2))
        demands = generator.integers(1, 10, 20)
    places = _checked_table(places, "places", signed=True).astype(float)
    demands = _checked_table([demands], "demands")[0].astype(float)
    trucks = check_integer(trucks, "trucks", 1, _MAX_TABLE_SIDE)
    if not capacity >= 0:
        raise ValueError(f"capacity must be 0 or more, not {capacity}.")
    capacity = min(float(capacity), 2 * np.ceil(demands.sum()))
    if len(places) != len(demands) + 1:
        raise ValueError(
            f"There are {len(demands)} demands, so places needs {len(demands) + 1} rows, the "
            f"depot's first, not {len(places)}."
        )

    def score(order: Array, places: Array, demands: Array, capacity: float) -> Score:
        is_depot = order >= len(demands)
        stops = jnp.pad(jnp.where(is_depot, 0, order + 1), 1)
        length = jnp.linalg.norm(jnp.diff(places[stops], axis=0), axis=1).sum()
        # A scatter-add has no fixed order on a GPU, so rounding could overload a full truck.
        is_aboard = is_depot.cumsum() == jnp.arange(trucks)[:, None]
        loads = jnp.where(is_aboard, jnp.pad(demands, (1, 0))[stops[1:-1]], 0).sum(axis=1)
        return Score(length, loads - capacity, aux=loads)

    # Relative to the depot, so that large coordinates do not round away distances in float32.
    places = places - places[0]
    x64 = needs_64_bits(places) or not _sums_are_exact_in_32_bits(demands, capacity)
    space = Permutation(len(demands) + trucks - 1)
    args = places, demands, float(capacity)
    return Problem(score, space, args=args, x64=x64, name="vehicle_routing")


def _sums_are_exact_in_32_bits(terms: np.ndarray, limits: Number) -> bool:
    """Whether float32 holds every sum of `terms` exactly, and the `limits` on those sums."""
    are_integers = (terms % 1 == 0).all() and terms.sum(dtype=float) <= _EXACT_IN_FLOAT32
    return bool(are_integers and np.array_equal(np.float32(limits), np.float64(limits)))


def _checked_table(values: object, name: str, *, signed: bool = False) -> np.ndarray:
    try:
        table = np.asarray(values)
    except ValueError:
        table = np.zeros(0)
    if table.ndim != 2 or not table.size or table.dtype.kind not in "biuf":
        raise ValueError(f"{name} must be a table of numbers, with no row shorter than another.")
    if not np.isfinite(table).all() or (not signed and (table < 0).any()):
        raise ValueError(f"{name} holds a number that is negative, NaN or infinite.")
    return table
