"""Several devices, several processes, and work that does not fit."""

import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import gpu_forms
import numpy as np
import pytest

import evojax_core as evo
from evojax_core.experiment import arranging, placement
from evojax_core.experiment.storage import files

SUPPORT = Path(__file__).parent / "support"


@pytest.fixture(scope="module")
def report():
    return json.loads(
        subprocess.check_output([sys.executable, SUPPORT / "on_devices.py"], timeout=300)
    )


@pytest.mark.parametrize("devices", [2, 8])
def test_ten_runs_spread_with_nothing_exchanged_and_agree_exactly(report, devices):
    assert report[f"bits {devices}"] == [report["bits 1"][0], devices, 0]


def test_one_large_run_exchanges_only_its_scores_and_its_update(report):
    mean, devices, exchanged = report["network 8"]
    np.testing.assert_allclose(mean, report["network 1"][0], atol=1e-6)
    assert devices == 8
    # 51 pairs are padded to 56, and the one confirming evaluation to 8.
    assert len(mean) < exchanged <= len(mean) + 112 + 8


def test_islands_agree_exactly_across_devices(report):
    assert report["islands 2"][:2] == [report["islands 1"][0], 2]


def test_the_forms_for_a_gpu_give_what_those_for_a_cpu_do():
    command, on_cpu = [sys.executable, SUPPORT / "gpu_forms.py"], {"JAX_PLATFORMS": "cpu"}
    theirs = json.loads(subprocess.check_output(command, env=os.environ | on_cpu, timeout=300))
    for name, ours in gpu_forms.outcomes().items():
        np.testing.assert_allclose(theirs[name], ours, rtol=1e-4, atol=1e-5, err_msg=name)


def test_work_is_split_until_it_fits_or_is_refused_with_its_size(monkeypatch, chunks):
    problem, algorithm = evo.problems.onemax(64), evo.GA(population_size=8)
    whole = evo.run(algorithm, problem, generations=5, runs=64)
    widest = len(chunks[-1][1])
    monkeypatch.setattr(arranging, "memory_of", lambda device=None: 5e5 if device else 1e9)
    monkeypatch.setattr(
        arranging, "place", lambda *given: placement.place(*given)._replace(lanes=widest)
    )
    split = evo.run(algorithm, problem, generations=5, runs=64)
    assert len(chunks[-1][1]) < widest
    np.testing.assert_array_equal(split.population.solutions, whole.population.solutions)
    with pytest.raises(MemoryError, match=r"needs [\d,.e+]+ GB, but there is room for 1 GB"):
        evo.run(evo.DE(population_size=10**6), evo.problems.sphere(10**4), generations=1)


STUDY = """\
generations = 20_000
runs = 7
algorithms = { type = "GA", population_size = 16 }
problems = { type = "trap", n = 200 }
"""
COMMAND = "from evojax_core.cli.app import app; app()"


@pytest.fixture
def start(tmp_path):
    """Starts the command on some processes, which meet on loopback and detect no cluster."""
    (tmp_path / "study.toml").write_text(STUDY)
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path), "JAX_PLATFORMS": "cpu"}
    started = []

    def starter(out, count, how="-c"):
        with socket.create_server(("127.0.0.1", 0)) as free:
            address = f"127.0.0.1:{free.getsockname()[1]}"
        for rank in range(count):
            joined = (
                f"--coordinator {address} --processes {count} --process-id {rank} --heartbeat 6"
            )
            command = [sys.executable, how, COMMAND, "sweep", "study.toml", "--out", out]
            command += joined.split() if count > 1 else []
            started.append(
                subprocess.Popen(
                    command, cwd=tmp_path, env=environment, stderr=subprocess.PIPE, text=True
                )
            )
        return started[-count:]

    yield starter
    for process in started:
        process.kill()
        process.communicate()


def generations_once_past(folder, earlier):
    end = time.monotonic() + 120
    while time.monotonic() < end:
        time.sleep(0.05)
        if folder.is_dir() and files.listed(folder):
            generations = evo.load(folder).results[0].generations
            if (generations > earlier).all():
                return generations
    raise TimeoutError


def test_a_sweep_killed_on_two_processes_resumes_on_one_and_then_on_two(start, tmp_path):
    first, second = start("broken", 2, SUPPORT / "unhurried.py")
    generations_once_past(tmp_path / "broken", 0)
    second.kill()
    assert "another task died" in first.communicate(timeout=60)[1]
    assert first.returncode != 0

    reached = evo.load(tmp_path / "broken").results[0].generations
    (alone,) = start("broken", 1, SUPPORT / "unhurried.py")
    reached = generations_once_past(tmp_path / "broken", reached)
    alone.kill()
    alone.wait()
    assert reached.max() < 20_000

    for processes in (start("broken", 2), start("whole", 1)):
        for process in processes:
            assert process.wait(120) == 0, process.stderr.read()
    resumed, whole = (evo.load(tmp_path / name).results[0] for name in ("broken", "whole"))
    np.testing.assert_array_equal(resumed.population.solutions, whole.population.solutions)
    np.testing.assert_array_equal(resumed.history.evaluations, whole.history.evaluations)
    assert (tmp_path / "broken/runs.csv").read_text() == (tmp_path / "whole/runs.csv").read_text()
