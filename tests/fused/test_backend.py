"""`run` and `sweep` with `backend="fused"`, against XLA on the same device."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import evojax_core as evo
from evojax_core.experiment.plan import placement
from evojax_core.experiment.runtime import allocation
from evojax_core.experiment.runtime import fused as runtime
from evojax_core.experiment.runtime.fused import FusedGpuExecutable
from evojax_core.fused import UnsupportedError
from evojax_core.fused import sorting as fused_sorting
from evojax_core.fused.cpu import machine
from evojax_core.kernels import sorting

ON_GPU = jax.default_backend() == "gpu"
BACKENDS = ("fused", "xla")
TOUR = evo.Problem(lambda order: jnp.abs(jnp.diff(order)).sum(), evo.Permutation(12))
SMALL_GA = evo.GA(population_size=16)


def slow_to_build(*values):
    """On a CPU it is slow. A GPU's machine has the cores to build many kernels."""
    return pytest.param(*values, marks=[pytest.mark.slow] * (not ON_GPU))


@pytest.fixture
def gpu_kernels(monkeypatch):
    """Without a GPU, its kernels are built for the host."""
    monkeypatch.setattr(allocation, "fused_executable_type", lambda: FusedGpuExecutable)


@pytest.fixture(params=["cpu", "gpu"])
def either_kernel(request):
    if request.param == "gpu":
        request.getfixturevalue("gpu_kernels")
        yield
        return
    with jax.default_device(jax.devices("cpu")[0]):
        yield


def rosenbrock(size, dtype="float32"):
    def function(x):
        return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()

    return evo.Problem(function, evo.Real(-2, 2, size, dtype=dtype))


def assert_same_runs(ours, theirs):
    for name in ("evaluations", "generations", "stop_reason", "hitting_time"):
        np.testing.assert_array_equal(getattr(ours, name), getattr(theirs, name), name)
    np.testing.assert_array_equal(ours.best.solution, theirs.best.solution)
    np.testing.assert_array_equal(ours.population.solutions, theirs.population.solutions)
    np.testing.assert_array_equal(ours.history.best, theirs.history.best)
    np.testing.assert_allclose(ours.history.mean, theirs.history.mean, rtol=1e-5)


@pytest.mark.parametrize(
    ("algorithm", "problem", "target"),
    [
        (SMALL_GA, TOUR, 13),
        slow_to_build(evo.GA(population_size=128), evo.problems.onemax(1024), 700),
        slow_to_build(evo.OnePlusOne(), evo.problems.leading_ones(20), 6),
    ],
)
@pytest.mark.usefixtures("either_kernel")
def test_integer_problems_agree_exactly_and_each_run_stops_by_itself(algorithm, problem, target):
    options = {"generations": 60, "target": target, "runs": 300 if ON_GPU else 6, "history": 9}
    ours, theirs = (evo.run(algorithm, problem, backend=name, **options) for name in BACKENDS)
    assert (ours.backend, theirs.backend) == BACKENDS
    assert len(set(ours.generations)) > 1
    assert_same_runs(ours, theirs)


@pytest.mark.parametrize(
    ("algorithm", "problem"),
    [
        (evo.CMAES(), rosenbrock(18, "float64")),
        slow_to_build(evo.DE(population_size=20), rosenbrock(5)),
        slow_to_build(evo.SHADE(population_size=20), evo.problems.rastrigin(6)),
        slow_to_build(evo.CMAES(), rosenbrock(10)),
        slow_to_build(evo.SepCMAES(), rosenbrock(40)),
        slow_to_build(evo.Restarts(evo.CMAES()), rosenbrock(5, "float64")),
        slow_to_build(evo.GA(), evo.problems.rastrigin(30)),
        slow_to_build(evo.ES(), rosenbrock(32)),
        slow_to_build(evo.EP(), rosenbrock(7)),
        slow_to_build(evo.PSO(), rosenbrock(25, "float64")),
        slow_to_build(evo.PSO(population_size=512), rosenbrock(100)),
        slow_to_build(evo.SimulatedAnnealing(), rosenbrock(10)),
        slow_to_build(evo.PGPE(), rosenbrock(10)),
        slow_to_build(evo.OpenES(), rosenbrock(10)),
        slow_to_build(evo.NSGA2(), evo.problems.zdt(1)),
    ],
)
@pytest.mark.usefixtures("either_kernel")
def test_the_first_generations_of_floats_agree_to_rounding(algorithm, problem):
    ours, theirs = (
        evo.run(algorithm, problem, generations=2, runs=3, backend=name) for name in BACKENDS
    )
    # Normal deviates are made in float32 for every dtype.
    np.testing.assert_allclose(ours.population.solutions, theirs.population.solutions, 1e-4, 1e-5)
    for name in theirs.history:
        np.testing.assert_allclose(ours.history[name], theirs.history[name], 1e-4, err_msg=name)


@pytest.fixture
def launch_sizes(monkeypatch, gpu_kernels):
    """The number of runs in each launch of a fused kernel."""
    call = FusedGpuExecutable.__call__
    sizes = []

    def counted(self, inputs, state, active, generations):
        sizes.append(len(active))
        return call(self, inputs, state, active, generations)

    monkeypatch.setattr(placement, "core_count", lambda: 1)
    monkeypatch.setattr(FusedGpuExecutable, "__call__", counted)
    return sizes


@pytest.mark.parametrize("functions", [[1, 8], slow_to_build(list(range(1, 25)))])
def test_a_sweep_over_functions_is_one_batch_and_keeps_hitting_times(functions, launch_sizes):
    problems = evo.grid(evo.problems.bbob, function=functions, dimension=3, instance=[1, 2])
    options = {"generations": 6, "runs": 2}
    ours = evo.sweep(evo.PSO(population_size=8), problems, backend="fused", **options)
    assert set(launch_sizes) == {2 * len(problems)}
    theirs = evo.sweep(evo.PSO(population_size=8), problems, backend="xla", **options)
    for first, second in zip(ours.results, theirs.results, strict=True):
        assert first.backend == "fused"
        np.testing.assert_array_equal(first.milestones.evaluations, second.milestones.evaluations)
        np.testing.assert_allclose(first.snapshots.errors, second.snapshots.errors, rtol=1e-6)


def test_a_checkpoint_passes_between_the_backends(tmp_path):
    options = {"target": 13, "runs": 6, "history": 9}
    for generations, name in [(3, "fused"), (7, "xla"), (60, "fused")]:
        resumed = evo.run(
            SMALL_GA, TOUR, generations=generations, backend=name, checkpoint=tmp_path, **options
        )
    assert_same_runs(resumed, evo.run(SMALL_GA, TOUR, generations=60, backend="xla", **options))
    assert evo.load(tmp_path).backend is None


def test_an_unsupported_operation_is_named_and_auto_uses_xla(monkeypatch):
    problem = evo.Problem(lambda x: jnp.convolve(x, x).sum(), evo.Real(-1, 1, 4))
    with pytest.raises(UnsupportedError, match="cannot take the operation 'convolution'"):
        evo.run(evo.RandomSearch(), problem, generations=2, backend="fused")
    monkeypatch.setattr(allocation, "is_preferred", lambda group, call: True)
    assert evo.run(evo.RandomSearch(), problem, generations=2).backend == "xla"


def test_a_function_with_a_host_callback_runs_by_default():
    def function(x):
        return jax.pure_callback(np.sum, jax.typeof(x[0]), x, vmap_method="sequential")

    result = evo.run(evo.RandomSearch(), evo.Problem(function, evo.Real(1, 2, 2)), generations=2)
    assert result.backend == "xla"
    assert result.best.value == result.best.solution.sum()


@pytest.mark.skipif(not machine.is_supported() or ON_GPU, reason="needs the CPU's kernels")
def test_a_population_that_outgrows_the_kernel_goes_on_with_xla(monkeypatch):
    monkeypatch.setattr(sorting, "_MAX_FUSED_PAIRWISE_SIZE", 7)
    monkeypatch.setattr(fused_sorting, "_MAX_SERIAL_LENGTH", 7)
    algorithm = evo.Restarts(evo.CEM(population_size=7), patience=2, growth="ipop")
    flat = evo.Problem(lambda x: 0 * x[0], evo.Real(-1, 1, 3))
    result = evo.run(algorithm, flat, generations=6)
    assert result.backend == "fused"
    assert result.generations == 6
    assert result.evaluations > 6 * 7


def test_what_a_kernel_cannot_take_is_found_out_once(monkeypatch):
    problem = evo.Problem(lambda x: jnp.convolve(x, x).sum(), evo.Real(-1, 1, 4))
    evo.run(evo.RandomSearch(), problem, generations=2)
    monkeypatch.setattr(runtime, "_one_run", None)
    assert evo.run(evo.RandomSearch(), problem, generations=2).backend == "xla"


def test_auto_fuses_small_runs_on_a_cpu_if_it_can(monkeypatch):
    def backend(problem):
        with jax.default_device(jax.devices("cpu")[0]):
            return evo.run(SMALL_GA, problem, generations=60, target=13, runs=6, history=9).backend

    assert backend(TOUR) == ("fused" if machine.is_supported() else "xla")
    monkeypatch.setattr(runtime, "_MAX_CPU_BYTES", 100)
    assert backend(TOUR) == "xla"
    monkeypatch.undo()
    monkeypatch.setattr(machine, "is_supported", lambda: False)
    assert backend(TOUR) == "xla"


@pytest.mark.skipif(not machine.is_supported(), reason="needs the CPU's kernels")
def test_on_a_cpu_a_run_has_the_same_bits_among_any_number_and_compiles_once(compilations):
    with jax.default_device(jax.devices("cpu")[0]):
        few = evo.run(evo.CMAES(population_size=8), rosenbrock(5), generations=80, runs=2)
        compilations.clear()
        many = evo.run(evo.CMAES(population_size=8), rosenbrock(5), generations=80, runs=37)
    np.testing.assert_array_equal(few.population.solutions, many.population.solutions[:2])
    assert "jit(chunk)" not in compilations


def test_a_wrong_backend_and_a_host_function_are_refused():
    with pytest.raises(ValueError, match="backend is 'auto', 'xla' or 'fused', not 'cuda'"):
        evo.run(SMALL_GA, TOUR, generations=2, backend="cuda")
    with pytest.raises(ValueError, match="cannot call a host function"):
        evo.run(SMALL_GA, evo.Problem(sum, evo.Bits(4), host=True), generations=2, backend="fused")
