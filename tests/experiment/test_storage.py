"""Checkpoints: resuming, extending, refusing changes, and recovering from crashes and damage."""

import contextlib
import errno
import json
import os
import signal
import subprocess
import sys
import time
import warnings
import zipfile
from pathlib import Path

import chex
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import evojax_core as evo
from evojax_core import mutation, problems
from evojax_core.experiment import execute
from evojax_core.experiment.storage import checkpoint, files

GA = evo.GA(population_size=20, mutation=mutation.Gaussian(0.1))
SPHERE = problems.sphere(3)


def assert_results_equal(first, second):
    for name in ("best", "population", "history"):
        np.testing.assert_equal(vars(getattr(first, name)), vars(getattr(second, name)))
    for name in ("evaluations", "generations", "stop_reason", "hitting_time", "mean"):
        np.testing.assert_equal(getattr(first, name), getattr(second, name))


def generations_computed(chunks):
    """The generations that have been computed, summed over runs."""
    return sum(count * present.sum() for count, present in chunks)


def file_contents(folder):
    return {path.name: path.read_bytes() for path in files.listed(folder)}


def test_a_finished_call_repeats_nothing_and_loads_the_same(tmp_path, chunks):
    first = evo.run(GA, SPHERE, generations=30, seed=4, checkpoint=tmp_path)
    chunks.clear()
    assert_results_equal(evo.run(GA, SPHERE, generations=30, seed=4, checkpoint=tmp_path), first)
    assert_results_equal(evo.load(tmp_path), first)
    assert not chunks
    (path,) = files.listed(tmp_path)
    document = json.loads(zipfile.ZipFile(path).read("document.json"))
    assert (document["format"], document["call"]["seed"]) == (2, 4)
    assert document["call"]["versions"]["jax"] == jax.__version__


# With XLA a batch's runs advance together, so its count of generations holds for each.
@pytest.mark.usefixtures("never_fused")
def test_more_budget_runs_and_cells_cost_only_what_is_new(tmp_path, chunks):
    algorithms = evo.grid(
        evo.GA, population_size=20, mutation=evo.grid(mutation.BitFlip, rate=[0.01, 0.05, 0.1])
    )
    problem = problems.leading_ones(60)
    evo.sweep(algorithms[:2], problem, generations=70, runs=4, checkpoint=tmp_path)
    chunks.clear()
    extended = evo.sweep(algorithms, problem, generations=150, runs=6, checkpoint=tmp_path)
    assert generations_computed(chunks) == 3 * 6 * 150 - 2 * 4 * 70
    uninterrupted = evo.sweep(algorithms, problem, generations=150, runs=6)
    for results in zip(
        extended.results, evo.load(tmp_path).results, uninterrupted.results, strict=True
    ):
        assert_results_equal(results[0], results[2])
        assert_results_equal(results[1], results[2])
    assert evo.load(tmp_path).to_dataframe().equals(uninterrupted.to_dataframe())


def test_a_schedule_that_follows_the_budget_starts_again_and_the_old_runs_stay(tmp_path, chunks):
    algorithm = evo.GA(population_size=20, mutation=mutation.Gaussian(evo.schedules.Linear(1, 0.1)))
    shorter = evo.run(algorithm, SPHERE, generations=20, checkpoint=tmp_path)
    with pytest.warns(UserWarning, match="follows the budget"):
        longer = evo.run(algorithm, SPHERE, generations=40, checkpoint=tmp_path)
    assert_results_equal(longer, evo.run(algorithm, SPHERE, generations=40))
    assert_results_equal(longer, evo.load(tmp_path))
    chunks.clear()
    for result in (shorter, longer):
        repeated = evo.run(algorithm, SPHERE, generations=result.generations, checkpoint=tmp_path)
        assert_results_equal(repeated, result)
        assert_results_equal(evo.load(tmp_path), result)
    assert not chunks


def test_a_schedule_with_a_horizon_is_extended(tmp_path, chunks):
    sigma = evo.schedules.Linear(1, 0.1, 15)
    algorithm = evo.GA(population_size=20, mutation=mutation.Gaussian(sigma))
    evo.run(algorithm, SPHERE, generations=20, checkpoint=tmp_path)
    chunks.clear()
    longer = evo.run(algorithm, SPHERE, generations=40, checkpoint=tmp_path)
    assert generations_computed(chunks) == 20
    assert_results_equal(longer, evo.run(algorithm, SPHERE, generations=40))


@pytest.mark.slow
def test_a_growing_population_resumes_at_its_size(tmp_path):
    settings = {"algorithm": evo.CMAES(), "problem": problems.levy5(), "runs": 2}
    partial_result = evo.run(**settings, evaluations=1200, checkpoint=tmp_path)
    assert np.diff(partial_result.history.evaluations).max() > 6
    assert_results_equal(
        evo.run(**settings, evaluations=2500, checkpoint=tmp_path),
        evo.run(**settings, evaluations=2500),
    )


def _scaled(centre=0.0, power=2, table=(1.0, 2.0, 3.0), high=5):
    weights = np.float32(table)
    return evo.Problem(
        lambda x, c: (weights * (x - c) ** power).sum(), evo.Real(-5, high, 3), args=(centre,)
    )


CHANGES = {
    "population_size was 20 and is now 30": {"algorithm": GA.replace(population_size=30)},
    "sigma was 0.1 and is now 0.2": {"algorithm": GA.replace(mutation=mutation.Gaussian(0.2))},
    "problem's function was": {"problem": _scaled(power=4)},
    "args or constants": {"problem": _scaled(centre=1.0)},
    "args or constants was": {"problem": _scaled(table=(1, 2, 4))},
    "space.high was 5.0 and is now 4.0": {"problem": _scaled(high=4)},
    "seed was 0 and is now 1": {"seed": 1},
    "patience was None and is now 5": {"patience": 5},
    "initial was None": {"initial": [[0, 0, 0]]},
    "used 10 generations, more than the 9": {"generations": 9},
}


@pytest.mark.parametrize("message", CHANGES)
def test_a_change_is_refused_by_name_and_nothing_is_lost(message, tmp_path):
    settings = {"algorithm": GA, "problem": _scaled(), "generations": 10, "checkpoint": tmp_path}
    evo.run(**settings)
    before = file_contents(tmp_path)
    with pytest.raises(evo.CheckpointError, match=message):
        evo.run(**settings | CHANGES[message])
    evo.run(**settings | {"problem": _scaled()})
    assert file_contents(tmp_path) == before


def test_a_changed_user_operator_is_refused(tmp_path):
    evo.run(evo.GA(mutation=lambda key, x: x / 2), SPHERE, generations=2, checkpoint=tmp_path)
    with pytest.raises(evo.CheckpointError, match="algorithm's code was"):
        evo.run(evo.GA(mutation=lambda key, x: x / 3), SPHERE, generations=2, checkpoint=tmp_path)


def test_any_solution_loads_without_its_classes(tmp_path):
    model = eqx.nn.Linear(2, 1, key=jax.random.key(0))
    space = evo.Mixed(
        net=evo.Weights(model),
        kind=evo.Categorical([None, (3,), "oak", jnp.tanh]),
        bits=evo.Bits(3),
    )
    problem = evo.Problem(lambda s: s["net"](jnp.ones(2))[0] ** 2, space)
    result = evo.run(evo.RandomSearch(), problem, generations=1, runs=2, checkpoint=tmp_path)
    loaded = evo.load(tmp_path)
    stored = loaded.best.solution
    original = result.best.solution
    chex.assert_trees_all_equal(stored["net"]["weight"], original["net"].weight)
    chex.assert_trees_all_equal(stored["bits"], original["bits"])
    assert set(map(str, loaded.population.solutions["kind"].flat)) == {"None", "[3]", "oak", "tanh"}


@pytest.mark.parametrize("fraction", [0, 0.5, 0.999])
def test_a_truncated_file_loses_only_its_own_runs(fraction, tmp_path, chunks):
    evo.run(GA, SPHERE, generations=30, runs=2, checkpoint=tmp_path)
    complete = evo.run(GA, SPHERE, generations=30, runs=4, checkpoint=tmp_path)
    last = files.listed(tmp_path)[-1]
    last.write_bytes(last.read_bytes()[: int(fraction * last.stat().st_size)])
    with pytest.warns(UserWarning, match="damaged"):
        np.testing.assert_array_equal(evo.load(tmp_path).best.value, complete.best.value[:2])
    chunks.clear()
    with pytest.warns(UserWarning, match="damaged"):
        assert_results_equal(
            evo.run(GA, SPHERE, generations=30, runs=4, checkpoint=tmp_path), complete
        )
    assert generations_computed(chunks) == 2 * 30
    assert_results_equal(evo.load(tmp_path), complete)


def test_a_full_disk_keeps_the_old_files_and_attaches_the_result_to_the_error(
    tmp_path, monkeypatch
):
    def full(handle):
        raise OSError(errno.ENOSPC, "No space left on device")

    evo.run(GA, SPHERE, generations=10, checkpoint=tmp_path)
    before = file_contents(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(files.os, "fsync", full)
        with pytest.raises(evo.CheckpointError, match="No space left") as caught:
            evo.run(GA, SPHERE, generations=30, checkpoint=tmp_path)
    assert file_contents(tmp_path) == before
    assert not list(tmp_path.glob("*.draft"))
    assert_results_equal(
        caught.value.result, evo.run(GA, SPHERE, generations=30, checkpoint=tmp_path)
    )
    assert len(files.listed(tmp_path)) == 1


def test_a_second_writer_is_refused(tmp_path):
    with checkpoint.locked(tmp_path), pytest.raises(evo.CheckpointError, match="Another call"):
        evo.run(GA, SPHERE, generations=2, checkpoint=tmp_path)


def test_loading_says_what_is_wrong(tmp_path):
    with pytest.raises(FileNotFoundError, match="no folder"):
        evo.load(tmp_path / "missing")
    with pytest.raises(evo.CheckpointError, match="no stored runs"):
        evo.load(tmp_path)
    files.write(tmp_path, 1, {"format": 99})
    with pytest.raises(evo.CheckpointError, match=r"format 99.*newer"):
        evo.load(tmp_path)


UNHURRIED = Path(__file__).parents[1] / "support" / "unhurried.py"
SWEEP = """
import sys, evojax_core as evo
own = evo.Problem(lambda x: abs(x).sum(), evo.Real(-9, 9, 30), optimum=0)
cells = evo.grid(evo.DE, weight=[0.4, 0.6]), [evo.problems.rastrigin(30), own]
evo.sweep(*cells, generations=2500, tolerance=1e-3, runs=30, checkpoint=sys.argv[1])
"""


def test_a_killed_process_resumes_to_the_uninterrupted_result(tmp_path, monkeypatch):
    # These runs are long, so they need the optimiser.
    monkeypatch.setenv("XLA_FLAGS", os.environ.get("XLA_FLAGS", "").replace("level=0", "level=1"))

    def start(name, launcher="-c"):
        return subprocess.Popen([sys.executable, launcher, SWEEP, tmp_path / name])

    def stored_evaluations():
        with contextlib.suppress(FileNotFoundError, evo.CheckpointError):
            return sum(result.evaluations.sum() for result in evo.load(folder).results)
        return 0

    assert start("uninterrupted").wait(300) == 0
    folder = tmp_path / "killed"
    for delay in (0, 0.03, 0.07):
        before = stored_evaluations()
        process = start("killed", UNHURRIED)
        while stored_evaluations() == before and process.poll() is None:
            time.sleep(0.002)
        time.sleep(delay)
        process.kill()
        assert process.wait() == -signal.SIGKILL
        assert "unfinished" in set(evo.load(folder).to_dataframe()["stop_reason"])
        assert stored_evaluations() > before
    assert start("killed").wait(300) == 0
    resumed, uninterrupted = evo.load(folder), evo.load(tmp_path / "uninterrupted")
    assert set(resumed.to_dataframe()["stop_reason"]) == {"target", "generations"}
    for pair in zip(resumed.results, uninterrupted.results, strict=True):
        assert_results_equal(*pair)


def test_the_users_own_files_stay_as_they_are(tmp_path):
    for name in ("runs-2024.zip", "runs-000001.zip"):
        with zipfile.ZipFile(tmp_path / name, "w") as archive:
            archive.writestr("data.csv", "mine")
    for name in ("runs.draft", "writer.lock"):
        (tmp_path / name).write_text("mine")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for generations in (5, 9):
        evo.run(GA, SPHERE, generations=generations, checkpoint=tmp_path)
    assert {path: path.read_bytes() for path in before} == before
    assert evo.load(tmp_path).generations == 9


def test_any_flipped_bit_is_harmless_or_gives_the_warning(tmp_path):
    complete = evo.run(GA, SPHERE, generations=3, history=3, checkpoint=tmp_path)
    (path,) = files.listed(tmp_path)
    content = path.read_bytes()
    for offset in range(0, len(content), 7):
        path.write_bytes(
            content[:offset] + bytes([content[offset] ^ 1 << offset % 8]) + content[offset + 1 :]
        )
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            with contextlib.suppress(evo.CheckpointError):
                assert_results_equal(evo.load(tmp_path), complete)
                continue
        assert "is damaged" in str(caught[0].message)


def test_ctrl_c_during_a_save_loses_nothing(tmp_path, monkeypatch, request):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    monkeypatch.setattr(execute, "SAVE_SECONDS", 0)
    sync = files.os.fsync
    interrupts = iter([True, True])

    def interrupted(handle):
        if next(interrupts, False):
            signal.raise_signal(signal.SIGINT)
        sync(handle)

    monkeypatch.setattr(files.os, "fsync", interrupted)
    result = evo.run(GA, SPHERE, generations=10**9, checkpoint=tmp_path)
    assert result.stop_reason == "interrupted"
    assert evo.load(tmp_path).generations == result.generations


def test_a_changed_held_out_function_is_refused_or_stored_anew(tmp_path):
    def run(score, **settings):
        problem = evo.Problem(jnp.sum, SPHERE.space, held_out=lambda x: score + 0 * x[0])
        return evo.run(GA, problem, generations=3, checkpoint=tmp_path, **settings)

    run(1.0)
    with pytest.raises(evo.CheckpointError, match="held_out was"):
        run(2.0)
    assert run(2.0, accept_changes="problem's held_out").best.held_out == 2
    assert evo.load(tmp_path).best.held_out == 2


def test_a_changed_callback_is_refused(tmp_path):
    def run(centre):
        def simulate(x):
            return np.float32(((np.asarray(x) - centre) ** 2).sum(axis=-1))

        def function(x):
            return jax.pure_callback(simulate, jnp.float32(0), x, vmap_method="expand_dims")

        evo.run(GA, evo.Problem(function, SPHERE.space), generations=2, checkpoint=tmp_path)

    run(1.0)
    run(1.0)
    with pytest.raises(evo.CheckpointError, match=r"callback 1\.centre was 1\.0 and is now 3\.0"):
        run(3.0)


def test_loading_gives_the_latest_titles_and_labels(tmp_path):
    for title, centres in (("old", [1.0]), ("new", [2.0, 1.0])):
        tasks = evo.grid(_scaled, centre=centres)
        study = evo.sweep({title: GA}, tasks, generations=2, checkpoint=tmp_path)
    assert evo.load(tmp_path).to_dataframe().equals(study.to_dataframe())
