"""Other libraries' optimisers, under our counts, budgets and checkpoints."""

import copy
import multiprocessing
import pickle
import shutil
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from optimisers import sampler
from scipy.optimize import Bounds, differential_evolution

import evojax_core as evo
from evojax_core.problems.bbob import functions

BOX = evo.Real(-1, 1, 3)


def scipy_de(fn, space, budget, seed):
    differential_evolution(fn, Bounds(space.low, space.high), tol=0, polish=False, rng=seed)


class Recorded:
    """A host function that keeps its calls, and raises `error` at call number `at`."""

    def __init__(self, at=None, error=None):
        self.points, self.at, self.error = [], at, error

    def __call__(self, x):
        if len(self.points) + 1 == self.at:
            self.at = None
            raise self.error
        self.points.append(x)
        return np.nan if x[0] > 0.8 else float(x @ x)


@pytest.mark.parametrize("host", [False, True])
def test_all_records_equal_those_of_the_calls_that_were_made(host):
    values = []

    def watched(fn, space, budget, seed):
        sampler(lambda x: values.append(copy.deepcopy(fn)(x)), space, budget, seed, scale=1.5)

    def height(x):
        xp = np if host else jnp
        return xp.where(x[0] > 0.8, xp.nan, -(x @ x))

    problem = evo.Problem(height, BOX, host=host, maximize=True, optimum=7, offset=7)
    study = evo.sweep(evo.External(watched), problem, evaluations_per_variable=100, history=9)
    result = study["watched", 0][0]
    errors = np.minimum.accumulate(values)
    assert (result.evaluations, len(values), result.stop_reason) == (300, 300, "evaluations")
    assert result.failures == np.isinf(values).sum() > 0
    assert max(np.array(values)[np.isfinite(values)]) <= 3
    assert result.best.value == pytest.approx(problem.evaluate(result.best.solution))
    assert result.best.error == errors[-1]

    def expected(counts):
        return np.where(np.isinf(errors), np.nan, errors)[counts - 1]

    assert result.history.evaluations.tolist() == [1, 65, 129, 193, 257, 300]
    np.testing.assert_array_equal(result.history.error, expected(result.history.evaluations))
    np.testing.assert_array_equal(result.snapshots.errors, expected(result.snapshots.evaluations))
    reached = (errors <= result.milestones.levels[:, None]) & np.isfinite(errors)
    times = np.where(reached.any(axis=1), reached.argmax(axis=1) + 1, np.nan)
    np.testing.assert_array_equal(result.milestones.evaluations, times)
    assert len(result.trials) == 300 if host else result.trials is None


def test_scipy_and_pycma_reach_the_target_beside_our_own(tmp_path):
    cma = pytest.importorskip("cma")

    def pycma(fn, space, budget, seed):
        options = {"seed": seed, "verbose": -9}
        cma.CMAEvolutionStrategy(np.zeros(space.size), 1, options).optimize(fn)

    def sweep(**options):
        algorithms = [evo.External(pycma), evo.External(scipy_de), evo.RandomSearch()]
        problems = evo.grid(evo.problems.bbob, function=1, dimension=2, instance=[1, 2])
        return evo.sweep(algorithms, problems, evaluations=1500, tolerance=1e-8, **options)

    study = sweep(runs=2, checkpoint=tmp_path)
    assert study.algorithms == ["pycma", "scipy_de", "RandomSearch"]
    assert study.summary()["success_rate"].tolist() == [1, 1, 0]
    for result in study.results[:4]:
        np.testing.assert_array_equal(result.hitting_time, result.evaluations)
        assert result.best.error[0] != result.best.error[1]
    table = study.to_dataframe()
    assert evo.load(tmp_path).to_dataframe().equals(table)
    grown = sweep(resume=sweep(runs=1), runs=2)
    assert grown.to_dataframe().equals(table)


def test_an_interrupted_run_repeats_no_call_and_a_changed_optimiser_is_refused(tmp_path):
    def run(function, optimise=sampler, evaluations=30, **options):
        problem = evo.Problem(lambda x: function(x), BOX, host=True, name="f")
        algorithm = evo.External(optimise)
        return evo.run(algorithm, problem, evaluations=evaluations, runs=2, **options)

    whole = run(Recorded())
    function = Recorded(at=41, error=KeyboardInterrupt())
    options = {"checkpoint": tmp_path, "accept_changes": "function"}
    part = run(function, **options)
    assert part.evaluations.tolist() == [30, 10]
    assert part.stop_reason.tolist() == ["evaluations", "interrupted"]
    for _ in range(2):
        result = run(function, **options)
        assert len(function.points) == len(result.trials) == 60
        np.testing.assert_array_equal(result.history.best, whole.history.best)

    def edited(fn, space, budget, seed, scale=0.5):
        sampler(fn, space, budget, seed, scale)

    edited.__name__ = "sampler"
    with pytest.raises(evo.CheckpointError, match="optimise"):
        run(function, edited, **options)
    with pytest.warns(UserWarning, match="is told the budget"):
        assert run(function, evaluations=35, **options).evaluations.tolist() == [35, 35]


def test_a_killed_run_leaves_its_calls_in_the_checkpoint(tmp_path):
    def copying(fn, space, budget, seed):
        for x in np.linspace(space.low, 0, budget):
            fn(x)
            # What a process that was killed here would leave.
            shutil.copytree(
                tmp_path / "live", tmp_path / str(len(function.points)), dirs_exist_ok=True
            )

    def run(folder):
        problem = evo.Problem(function, BOX, host=True)
        options = {"checkpoint": tmp_path / folder, "accept_changes": ["function", "points"]}
        return evo.run(evo.External(copying), problem, evaluations=5, **options)

    function = Recorded()
    run("live")
    assert run("3").evaluations == 5
    assert len(function.points) == 5 + 2


def test_an_error_that_the_optimiser_hides_is_raised_with_the_work_so_far():
    problem = evo.Problem(Recorded(at=8, error=OSError("no licence")), BOX, host=True)
    with pytest.raises(OSError, match="no licence") as caught:
        evo.run(evo.External(sampler), problem, evaluations=30)
    assert caught.value.result.evaluations == 7


@pytest.mark.parametrize("host", [False, True])
def test_constraints_and_mixed_variables(host):
    def cost(x):
        return evo.Score(x["size"] + x["rate"], inequalities=[2.5 - x["size"]], aux=x["rate"])

    space = evo.Mixed(size=evo.Integer(0, 5), rate=evo.Real(1e-3, 1, log=True))
    problem = evo.Problem(cost, space, host=host)
    with jax.numpy_dtype_promotion("standard"):
        best = evo.run(evo.External(sampler), problem, evaluations=200).best
    assert (best.solution["size"], best.violation) == (3, 0)
    assert best.value == pytest.approx(3 + best.aux)
    assert best.aux == pytest.approx(best.solution["rate"]) == pytest.approx(1e-3, abs=1e-3)


def test_an_optimiser_of_bits_that_returns_has_converged():
    def greedy(fn, space, budget, seed):
        for ones in range(space.size + 1):
            fn([1] * ones + [0] * (space.size - ones))

    result = evo.run(evo.External(greedy), evo.problems.onemax(5), evaluations=100)
    assert (result.best.value, result.evaluations, result.stop_reason) == (5, 6, "converged")


@pytest.mark.parametrize("kind", ["threads", pytest.param("processes", marks=pytest.mark.slow)])
def test_an_executor_gives_the_same_runs(kind):
    def sweep(**options):
        with jax.enable_x64():
            centre = jnp.full(3, 0.1, jnp.float64)
        traced = evo.Problem(functions.sphere, evo.Real(-1, 1, 3, dtype="float64"), args=(centre,))
        problems = [traced, evo.Problem(np.linalg.norm, BOX, host=True)]
        algorithms = evo.grid(evo.External, optimise=sampler, scale=[0.5, 1])
        return evo.sweep(algorithms, problems, evaluations=20, runs=2, **options)

    spawn = multiprocessing.get_context("spawn")
    with ThreadPoolExecutor(2) if kind == "threads" else ProcessPoolExecutor(1, spawn) as pool:
        study = sweep(executor=pool)
    assert study.algorithms == ["sampler(scale=0.5)", "sampler(scale=1)"]
    pd.testing.assert_frame_equal(study.to_dataframe(), sweep().to_dataframe(), check_exact=True)
    assert len(study[0, 1].trials) == 40


def test_refusals():
    def run(optimise=sampler, problem=evo.problems.sphere(3), **options):  # noqa: B008
        return evo.run(evo.External(optimise), problem, **({"evaluations": 9} | options))

    with pytest.raises(TypeError, match=r"optimise\(fn, space, budget, seed\)"):
        evo.External(lambda fn: None)
    with pytest.raises(TypeError, match="must be a kind of Algorithm"):
        evo.Restarts(evo.External(sampler))
    with pytest.raises(ValueError, match="needs evaluations="):
        run(evaluations=None, tolerance=1)
    with pytest.raises(ValueError, match="generations= cannot apply"):
        run(generations=5)
    with pytest.raises(ValueError, match="needs one objective"):
        run(problem=evo.Problem(lambda x: x, BOX))
    with pytest.raises(ValueError, match="several objectives"):
        run(problem=evo.Problem(lambda x: x, BOX, host=True))
    with pytest.raises(ValueError, match="without calling"):
        run(lambda fn, space, budget, seed: None)
    with pytest.raises(ValueError, match=r"shape \(3,\), not of shape \(4, 3\)"):
        run(lambda fn, space, budget, seed: fn(np.zeros((4, 3))))
    with pytest.raises(TypeError, match="would not be counted"):
        run(lambda fn, space, budget, seed: pickle.dumps(fn))
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("fork"))
    with pool, pytest.raises(ValueError, match="forked process"):
        run(executor=pool)
