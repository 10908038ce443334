"""What must hold for every algorithm. A new one joins by being exported."""

import inspect
import json
import re
import runpy
import shutil
import signal
import time
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from exporting import assert_exports, assert_suits_accelerator

import evojax_core as evo
from evojax_core._compat import compiler_options
from evojax_core.engine import loop
from evojax_core.experiment import execute
from evojax_core.experiment.runtime import executable
from evojax_core.experiment.runtime.allocation import make_tables
from evojax_core.experiment.runtime.executable import Executable
from evojax_core.experiment.runtime.table import RunBatch
from evojax_core.experiment.storage import files
from evojax_core.kernels.xla.target import Target, traced_for
from evojax_core.spaces.networks import NeuralNetwork

pytestmark = pytest.mark.usefixtures("default_xla_settings")

KINDS = [
    kind
    for kind in vars(evo).values()
    if inspect.isclass(kind) and issubclass(kind, evo.Algorithm) and not inspect.isabstract(kind)
]
LOW, HIGH = np.array([-1, 0, -3e-9, 0.1]), np.array([1, 1e9, 1e-9, 0.7])
BOX = evo.Real(LOW, HIGH)
BUDGET = 12_000
ROOT = Path(__file__).parent.parent
REVISION_DATA = Path(__file__).parent / "data" / f"revision-{files.REVISION}"
CONSTANTS = "problem's args or constants"
# Growing populations compile once a size, and 2-opt's cost is unknown beforehand. Both have tests
# of their own.
MAKERS = {
    evo.Restarts: lambda: evo.Restarts(evo.DE(), patience=30),
    evo.CMAES: lambda: evo.CMAES(population_size=8),
    evo.SepCMAES: lambda: evo.SepCMAES(population_size=8),
    evo.XNES: lambda: evo.XNES(population_size=8),
    evo.CRFMNES: lambda: evo.CRFMNES(population_size=8),
    evo.LMMAES: lambda: evo.LMMAES(population_size=8),
    evo.Baldwinian: lambda: evo.Baldwinian(evo.DE(), evo.learning.Climb(1)),
    evo.Lamarckian: lambda: evo.Lamarckian(evo.DE(), evo.learning.Gradient(2)),
    evo.Islands: lambda: evo.Islands(evo.DE(population_size=20), islands=3),
    evo.Penalty: lambda: evo.Penalty(evo.DE()),
    evo.EpsilonLevel: lambda: evo.EpsilonLevel(evo.DE()),
    evo.StochasticRanking: lambda: evo.StochasticRanking(evo.DE(population_size=20)),
    evo.MAPElites: lambda: evo.MAPElites(grid=3),
    evo.CMAMAE: lambda: evo.CMAMAE(grid=3, emitters=2, population_size=10),
    # By default it ignores the value, so it would not converge.
    evo.NoveltySearch: lambda: evo.NoveltySearch(
        grid=3, population_size=20, neighbours=3, memory=30, value_weight=0.8
    ),
    evo.GP: lambda: evo.GP(population_size=100),
    evo.AntColony: lambda: evo.AntColony(local_search=None, beta=0, evaporation=0.1),
}
ANGLES = np.arange(12) * np.pi / 6
CIRCLE = evo.problems.tsp(np.column_stack([np.cos(ANGLES), np.sin(ANGLES)]))
POINTS = np.float32([-0.4, 0.1, 0.3, 0.5])


class Domain(NamedTuple):
    """A space, with a map from it to the unit cube on which 0.3 can be reached."""

    space: evo.Space
    unit: object
    start: object


def _scaled(x):
    return (x - np.float32(LOW)) / np.float32(HIGH - LOW)


CODED = evo.BinaryCoded(BOX, 10, gray=True)
DOMAINS = {
    evo.AntColony: Domain(
        CIRCLE.space,
        lambda tour: (
            jnp.full(4, 0.3) + (CIRCLE.evaluate(tour) - 24 * np.float32(np.sin(np.pi / 12))) / 20
        ),
        np.int32(np.arange(12) * 5 % 12),
    ),
    evo.GP: Domain(
        (programs := evo.Program(1, "+ - *", constants=None, nodes=15)),
        lambda program: 0.3 + program(POINTS) - POINTS * (POINTS + 1),
        programs.read("x - x * x"),
    ),
    evo.NEAT: Domain(
        (networks := evo.Network(1, 1, max_hidden=3)),
        lambda network: 0.3 + network(POINTS[:, None])[:, 0] - (POINTS + 1) / 2,
        jax.jit(lambda: networks.decode(networks.sample(jax.random.key(0), 1))[0])(),
    ),
    **dict.fromkeys(
        [evo.UMDA, evo.PBIL],
        Domain(CODED, _scaled, CODED.present(np.uint32([0x9B5A3C7D, 0x6E]))),
    ),
}


@pytest.fixture(params=KINDS, ids=lambda kind: kind.__name__, scope="module")
def algorithm(request):
    return MAKERS.get(request.param, request.param)()


# A test that cannot share the executable of `run` below takes seconds for each algorithm. By
# default it leaves these out, to keep the suite short. A new algorithm is not among them.
ONLY_IF_SLOW = {
    *(
        evo.ES,
        evo.EP,
        evo.OnePlusOne,
        evo.SimulatedAnnealing,
        evo.RandomSearch,
        evo.ClonalSelection,
    ),
    *(evo.SepCMAES, evo.XNES, evo.CRFMNES, evo.LMMAES, evo.ARS, evo.PGPE, evo.SNES, evo.CEM),
    *(evo.NSGA2, evo.NSGA3, evo.SMSEMOA, evo.MOEAD, evo.CMAMAE, evo.NoveltySearch),
    *(evo.SHADE, evo.PBIL, evo.AntColony, evo.GP, evo.NEAT),
    *(evo.Restarts, evo.Islands, evo.Baldwinian, evo.Lamarckian),
    *(evo.Penalty, evo.StochasticRanking),
}
compiles_again = pytest.mark.parametrize(
    "algorithm",
    [pytest.param(k, id=k.__name__, marks=[pytest.mark.slow] * (k in ONLY_IF_SLOW)) for k in KINDS],
    indirect=True,
)


def domain_of(algorithm):
    return DOMAINS.get(type(algorithm), Domain(BOX, _scaled, np.float32(LOW + 0.8 * (HIGH - LOW))))


def goal(algorithm):
    """A value that any working search reaches on `bowl`."""
    return 0.03 if isinstance(algorithm, evo.RandomSearch) else 1e-3


def vectors_in(solution):
    if isinstance(solution, NeuralNetwork):
        return [solution.genes.weights, solution.genes.sources, solution.genes.targets]
    return jax.tree.leaves(solution)


def numbers_in(solutions):
    return np.concatenate([np.float32(leaf) for leaf in vectors_in(solutions)], axis=-1)


def scored(algorithm, value, unit):
    """The value with whatever else the algorithm is there for."""
    if algorithm.traits.descriptor_size:
        return evo.Score(value, descriptor=unit[:2])
    if isinstance(algorithm, evo.Penalty | evo.EpsilonLevel | evo.StochasticRanking):
        return evo.Score(value, inequalities=0.1 - unit[3])
    return value


def bowl(solution, unit, centre, failing, failure, weight):
    """A sphere on the unit cube, which fails on a scattered fraction of the solutions."""
    numbers = jax.lax.stop_gradient(jnp.float32(vectors_in(solution)[0]))
    words = jax.lax.bitcast_convert_type(numbers, jnp.uint32)
    words = (words ^ (words >> 16)) * np.arange(1, 2 * len(words), 2, np.uint32)
    scatter = words.sum() * jnp.uint32(2654435761)
    fails = (scatter >> 8).astype(float) < failing * 2.0**24
    return jnp.where(fails, failure, weight * ((unit - centre) ** 2).sum())


def on_bowl(algorithm, centre=0.3, failing=0.0, failure=np.nan, weight=1.0, **options):
    domain = domain_of(algorithm)

    def function(solution, *args):
        unit = domain.unit(solution)
        return scored(algorithm, bowl(solution, unit, *args), unit)

    return evo.Problem(function, domain.space, args=(centre, failing, failure, weight), **options)


def run(algorithm, bowl=None, **settings):
    """Calls that differ only in numbers share one compilation."""
    settings = {"evaluations": BUDGET, "target": -np.inf, "runs": 8, "history": 41} | settings
    return evo.run(algorithm, on_bowl(algorithm, **(bowl or {})), **settings)


def inside(algorithm, points):
    if isinstance(algorithm, evo.GP):
        arities = programs.language.arities[points[..., :15].astype(int)]
        return (np.where(points[..., :15] > 0, arities - 1, 0).sum(axis=-1) == -1).all()
    if isinstance(algorithm, evo.NEAT):
        _, sources, targets = np.split(points, 3, axis=-1)
        return ((sources < targets) & (targets < networks.layout.size)).all(where=targets > 0)
    if isinstance(algorithm, evo.AntColony):
        return (np.sort(points) == np.arange(12)).all()
    return ((points >= LOW) & (points <= HIGH)).all()


@pytest.fixture
def quick_compilation(monkeypatch):
    """Light optimisation, for a long run that cannot share the executable of `run` above."""
    quick = {"xla_backend_optimization_level": 1}
    monkeypatch.setattr(
        executable, "compiler_options", lambda *a, **k: compiler_options(*a, **k) | quick
    )


@compiles_again
def test_what_is_evaluated_from_identical_starts(algorithm, monkeypatch):
    # This checks bookkeeping, through a callback, so it does not wait for the optimiser.
    monkeypatch.setattr(executable, "compiler_options", compiler_options)
    domain, calls = domain_of(algorithm), []
    centre = jnp.array([1.2 if domain.unit is _scaled else 0.3, 0.3, 0.3, 0.3])

    def note(solutions, values, feasible):
        points = numbers_in(solutions).reshape(values.size, -1)
        calls.extend(zip(points, np.ravel(values).copy(), np.ravel(feasible).copy(), strict=True))
        return np.zeros_like(values)

    def watched(solution):
        unit = domain.unit(solution)
        value = bowl(solution, unit, centre, 0.1, jnp.inf, 1.0)
        limit = getattr(scored(algorithm, value, unit), "inequalities", None)
        seen = jax.lax.stop_gradient((solution, value, jnp.array(limit is None or limit <= 0)))
        value += jax.pure_callback(note, jnp.float32(0), *seen, vmap_method="broadcast_all")
        return scored(algorithm, value, unit)

    problem = evo.Problem(watched, domain.space)
    result = evo.run(algorithm, problem, evaluations=2000, initial=[domain.start] * 230)
    points, values, feasible = map(np.array, zip(*calls, strict=True))
    # A binary code is decoded to rounding.
    rounding = 1e-6 * (domain.space is CODED)
    assert np.allclose(points[:230], numbers_in(domain.start), rounding, 0)
    assert np.isfinite(values[0])
    assert 230 <= result.history.evaluations[0] <= result.evaluations <= len(calls)
    assert inside(algorithm, points)
    assert result.best.value == values[np.isfinite(values) & feasible].min() < values[0] / 2
    best = numbers_in(result.best.solution)
    assert np.isclose(points[values == result.best.value], best, rounding, 0).all(axis=1).any()
    assert 0 < result.failures <= np.isinf(values).sum()


def test_it_converges_on_variables_of_any_scale(algorithm):
    result = run(algorithm)
    assert np.median(result.best.value) < goal(algorithm)
    assert on_bowl(algorithm).evaluate(result.best.solution[0]) == pytest.approx(
        result.best.value[0], abs=1e-7
    )
    assert (np.diff(result.history.best) <= 0).all(where=np.isfinite(result.history.best[:, :-1]))
    np.testing.assert_array_equal(result.history.best[:, -1], result.best.value)


def test_an_optimum_in_a_corner_is_approached_from_inside(algorithm):
    result = run(algorithm, {"centre": 1.0})
    assert inside(algorithm, numbers_in(result.best.solution))
    assert inside(algorithm, numbers_in(result.population.solutions))
    if domain_of(algorithm).unit is _scaled:
        assert np.median(result.best.value) < 2 * goal(algorithm)


# Algorithms only ever see costs, so a few stand for all.
@pytest.mark.parametrize("method", [evo.GA(selection=evo.selection.Roulette()), evo.DE()], ids=repr)
def test_maximising_is_minimising_the_negative(method):
    down = run(method, evaluations=1000)
    up = run(method, {"weight": -1.0, "maximize": True}, evaluations=1000, target=np.inf)
    np.testing.assert_array_equal(up.best.solution, down.best.solution)
    np.testing.assert_array_equal(up.best.value, -down.best.value)
    np.testing.assert_array_equal(up.history.mean, -down.history.mean)


@pytest.mark.parametrize("failure", [np.nan, np.inf])
def test_failed_evaluations_rank_last_and_are_counted(algorithm, failure):
    result = run(algorithm, {"failing": 0.1, "failure": failure})
    assert 0 <= np.median(result.best.value) < goal(algorithm)
    assert 0.003 < result.failures.sum() / result.evaluations.sum() < 0.3
    for record in ("best", "mean", "diversity"):
        assert np.isfinite(result.history[record][:, 3:]).all()


def test_an_infinity_in_the_good_direction_is_the_best_value(algorithm, tables):
    result = run(algorithm, {"failing": 0.1, "failure": -np.inf}, evaluations=1000)
    assert (result.best.value == -np.inf).all()
    assert not result.failures.any()
    assert not any(np.isnan(column).any() for column in tables[0].columns(0))


def test_a_run_that_never_scored_says_so(algorithm):
    result = run(algorithm, {"failing": 1.0}, evaluations=1000)
    assert not result.best.found.any()
    assert np.isnan(result.best.value).all()
    reals = [leaf for leaf in jax.tree.leaves(result.best.solution) if leaf.dtype.kind == "f"]
    assert all(np.isnan(leaf).all() for leaf in reals)
    assert (result.stop_reason == "failed").all()
    each = 1 + (algorithm.traits.learning.learner.most(BOX) if algorithm.traits.learning else 0)
    np.testing.assert_array_equal(result.failures * each, result.evaluations)


def test_a_budget_is_used_and_never_exceeded(algorithm):
    result = run(algorithm, evaluations=1030)
    largest_generation = np.diff(result.history.evaluations, prepend=0).max()
    assert (result.evaluations <= 1030).all()
    assert (result.evaluations > 1030 - largest_generation).all()


def test_a_target_first_met_in_the_last_generation_counts(algorithm):
    free = run(algorithm, evaluations=1000)
    target = free.best.value[0]
    first = run(algorithm, evaluations=1000, target=target)
    assert (first.stop_reason[0], first.best.value[0]) == ("target", target)
    assert 0 < first.hitting_time[0] <= first.evaluations[0]
    # Runs that went on are untouched by those that stopped.
    went_on = first.stop_reason != "target"
    np.testing.assert_array_equal(*(numbers_in(r.best.solution)[went_on] for r in (first, free)))


def test_seeds_give_the_same_bits_even_with_ties(algorithm):
    results = [run(algorithm, {"weight": 0.0}, evaluations=1000, seed=s) for s in (5, 5, 6)]
    first, again, other = (numbers_in(result.population.solutions) for result in results)
    np.testing.assert_array_equal(first, again)
    assert not np.array_equal(first, other)
    assert len(np.unique(first, axis=0)) == 8


def test_new_numbers_do_not_recompile(algorithm, compilations):
    run(algorithm, evaluations=500)
    compilations.clear()
    changed = jax.tree.map(lambda setting: setting * 0.9, algorithm)
    run(changed, {"centre": 0.5}, evaluations=700, generations=9, seed=3, target=1e-3)
    assert compilations == []


@pytest.fixture
def tables(monkeypatch):
    """The tables of the calls that a test makes."""
    made = []
    monkeypatch.setattr(execute, "make_tables", lambda *a: made.extend(make_tables(*a)) or made)
    return made


@pytest.mark.slow
def test_its_loop_exports_for_a_tpu(algorithm, tables):
    run(algorithm, evaluations=500)
    (table,) = tables
    tree = table.group.structure.tree
    batch = RunBatch(0, np.arange(8), np.ones(8, bool))

    def chunk(inputs, state, active, generations):
        state = table.layout.unflatten(state)
        state, count = loop.run_chunk(tree.unflatten(inputs), None, state, active, generations)
        return table.layout.flatten(state), count

    with traced_for(Target.on("tpu")):
        arguments = *table.arguments(batch), np.int32(1)
        assert_exports(chunk, arguments, ["tpu"])


@compiles_again
def test_the_fused_kernel_agrees_with_xla_to_rounding(algorithm):
    # The first generation only samples. Later, rounding could change which candidate is selected.
    ours, theirs = (run(algorithm, generations=2, backend=name) for name in ("fused", "xla"))
    assert ours.backend == "fused"
    np.testing.assert_array_equal(ours.evaluations, theirs.evaluations)
    first, second = (numbers_in(result.population.solutions) for result in (ours, theirs))
    agrees = (np.abs(first - second) <= 1e-4 * np.abs(second).max(axis=(0, 1))).all(axis=(1, 2))
    # Even so early, a last bit can decide whether a child counts as a duplicate of its parent.
    assert agrees.sum() >= len(agrees) - 1
    for name in set(theirs.history) - {"generations"}:
        records = (result.history[name][agrees] for result in (ours, theirs))
        np.testing.assert_allclose(*records, 1e-3, err_msg=name)


@pytest.mark.parametrize("method", [evo.GA(), evo.OnePlusOne(), evo.UMDA()], ids=repr)
def test_the_fused_kernel_agrees_exactly_on_integers(method):
    problem = evo.problems.leading_ones(40)
    ours, theirs = (
        evo.run(method, problem, generations=50, runs=4, history=9, backend=name)
        for name in ("fused", "xla")
    )
    np.testing.assert_array_equal(ours.population.solutions, theirs.population.solutions)
    np.testing.assert_array_equal(ours.history.best, theirs.history.best)


@pytest.mark.parametrize("backend", ["fused", "xla"])
@compiles_again
def test_its_loop_compiles_for_an_h100(algorithm, backend):
    pytest.importorskip("jax_cuda13_plugin")
    lowered = runpy.run_path(str(ROOT / "benchmarks" / "h100.py"))["lowered"]
    program = lowered(lambda: run(algorithm, runs=64), backend)
    assert_suits_accelerator(program._lowered.as_text())
    assert ("xla.gpu.ptx" in program.compile().as_text()) == (backend == "fused")


@pytest.mark.usefixtures("quick_compilation")
@compiles_again
def test_it_survives_ties_and_a_failed_generation_and_then_convergence(algorithm, tables):
    domain = domain_of(algorithm)
    if domain.space is BOX:
        domain = Domain(evo.Real(-4, 5, shape=4), None, None)

    def eventful(solution, generation):
        """Flat for 100 generations, then all NaN for one, then a sphere."""
        apart = solution if domain.unit is None else domain.unit(solution) - 0.3
        value = jnp.where(generation <= 100, 1e3, (apart[:3] ** 2).sum())
        return scored(algorithm, jnp.where(generation == 101, jnp.nan, value), apart + 0.3)

    problem = evo.Problem(eventful, domain.space, timed=True)
    if isinstance(algorithm, evo.SimulatedAnnealing):
        algorithm = evo.SimulatedAnnealing(cooling=evo.schedules.Geometric(1, 1e-6, horizon=1500))
    result = evo.run(algorithm, problem, generations=2000, runs=4, history=2001)
    assert np.median(np.nanmin(result.history.best, axis=1)) < goal(algorithm)
    assert all(np.isfinite(column).all() for column in tables[0].columns(0))


def test_it_steps_inside_shard_map_with_rank_promotion_refused(algorithm):
    problem = on_bowl(algorithm)
    if domain_of(algorithm).space is not BOX:
        problem = evo.Problem(lambda x: jnp.float32(vectors_in(x)[0]).sum(), problem.space)

    def final(keys):
        state = evo.init(algorithm, problem, keys[0])
        return jax.lax.fori_loop(
            0, 2, lambda _, s: evo.step(algorithm, problem, s), state
        ).best.value[None]

    mesh = jax.make_mesh((1,), ("runs",), (jax.sharding.AxisType.Auto,))
    sharded = jax.shard_map(final, mesh=mesh, in_specs=jax.P("runs"), out_specs=jax.P("runs"))
    with jax.numpy_rank_promotion("raise"):
        traced = jax.jit(sharded).trace(jax.random.split(jax.random.key(0), 1))
        lowered = traced.lower(lowering_platforms=("cuda",))
        with jax.set_mesh(mesh):
            assert run(algorithm, evaluations=500).best.found.all()
    assert lowered.out_info.shape == (1,)
    assert_suits_accelerator(lowered.as_text())


def test_a_stored_run_of_this_revision_resumes_as_it_did(algorithm, tmp_path, monkeypatch):
    """If a search is meant to change, raise `files.REVISION`; the test then writes new data."""
    stored = REVISION_DATA / type(algorithm).__name__
    expected_path = stored / "expected.json"

    # These find duplicates by equal values, so they need the rounding that wrote the stored runs.
    backend = "xla" if isinstance(algorithm, evo.NSGA2 | evo.NSGA3 | evo.SMSEMOA) else "auto"

    def histories(**settings):
        result = run(algorithm, generations=9, backend=backend, **settings)
        records = result.history.best, result.history.mean, result.history.evaluations
        return [record[:2, :9].tolist() for record in records]

    if not stored.exists():
        expected = histories()
        _interrupt_after(4, monkeypatch)
        run(algorithm, generations=9, runs=1, backend=backend, checkpoint=stored)
        (stored / "evojax-core.lock").unlink(missing_ok=True)
        expected_path.write_text(json.dumps(expected))
        pytest.fail(f"Wrote {stored}. Commit it.")

    folder = shutil.copytree(stored, tmp_path / "copy")
    assert evo.load(folder).generations == 4
    # Another version of JAX may trace the function differently.
    resumed = histories(checkpoint=folder, accept_changes=["problem's function", CONSTANTS])
    np.testing.assert_allclose(resumed, json.loads(expected_path.read_text()), rtol=2e-3)
    for path in files.listed(stored):
        (block,) = files.read(path)["blocks"]
        assert not [name for name in block["state"] if re.search(r"(^|\.)_", name)]


def _interrupt_after(generations, monkeypatch):
    call = Executable.__call__

    lengths = [generations]

    def limited(self, inputs, state, active, count):
        outputs = call(self, inputs, state, active, lengths.pop() if lengths else 0)
        signal.raise_signal(signal.SIGINT)
        time.sleep(1)
        return outputs

    signal.signal(signal.SIGINT, signal.default_int_handler)
    monkeypatch.setattr(Executable, "__call__", limited)
