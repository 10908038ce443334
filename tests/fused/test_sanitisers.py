"""Kernels on real threads with real barriers, under the thread and address sanitisers."""

import dataclasses
import functools
import os
import subprocess
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import random_programs

import evojax_core as evo
from evojax_core.fused.gpu import host
from evojax_core.kernels.random.threefry import unwrap_key
from evojax_core.kernels.xla.target import FUSED_GPU, traced_for

THREADS = Path(__file__).with_name("threads.h").read_text()


@pytest.fixture
def sanitised(tmp_path):
    """Runs a kernel's first block. Returns what the sanitiser reported, and the results."""

    def run(sanitiser, kernel, arguments):
        source = dataclasses.replace(kernel, body=THREADS + kernel.body).source("host.h")
        flags = [*host.FLAGS, f"-fsanitize={sanitiser}", "-pthread", "-x", "c++", "-"]
        program = tmp_path / "kernel"
        subprocess.run([host.compiler(), *flags, "-o", program], input=source.encode(), check=True)
        outputs = [np.zeros(like.shape, like.dtype) for like in kernel.outputs]
        arrays = [*(x[0] for x in arguments), *outputs, np.zeros(kernel.scratch_bytes, np.uint8)]
        paths = [tmp_path / f"array{number}" for number in range(len(arrays))]
        for path, array in zip(paths, arrays, strict=True):
            path.write_bytes(array.tobytes())
        options = {"ASAN_OPTIONS": "detect_leaks=0", "TSAN_OPTIONS": "halt_on_error=1"}
        done = subprocess.run(
            [program, *paths], capture_output=True, text=True, env=os.environ | options, timeout=120
        )
        if "unexpected memory mapping" in done.stderr:
            pytest.skip("this compiler's sanitiser does not support this kernel's address layout")
        assert bool(done.returncode) == bool(done.stderr)
        pairs = zip(paths[len(arguments) : -1], outputs, strict=True)
        return done.stderr, [np.fromfile(path, x.dtype).reshape(x.shape) for path, x in pairs]

    return run


def every_operation():
    shapes = [(8, 17), (32, 5), (3, 2, 32)]
    arguments = random_programs.arguments(shapes, ["int32", "float64", "uint8"], seed=1, blocks=1)
    return random_programs.program(random_programs.OPERATIONS, seed=1), arguments


def long_sort():
    return jnp.argsort, [np.random.default_rng(0).integers(9, size=(1, 2, 75), dtype=np.int32)]


@functools.cache
def genetic_algorithm():
    algorithm = evo.GA(population_size=24)
    problem = evo.problems.onemax(70)
    leaves, tree = jax.tree.flatten(evo.init(algorithm, problem, jax.random.key(0)))

    def function(*leaves):
        def step(_, state):
            return evo.step(algorithm, problem, state)

        with traced_for(FUSED_GPU):
            return jax.lax.fori_loop(0, 3, step, tree.unflatten(leaves))

    return function, [np.asarray(unwrap_key(leaf))[None] for leaf in leaves]


@pytest.mark.parametrize(
    ("sanitiser", "case"),
    [
        ("thread", every_operation),
        ("thread", genetic_algorithm),
        ("address,undefined", long_sort),
        ("address,undefined", every_operation),
    ],
)
def test_threads_agree_with_xla_and_nothing_is_reported(
    sanitised, kernel_of, on_xla, sanitiser, case
):
    function, arguments = case()
    kernel = kernel_of(function, *arguments, threads=64, max_shared_bytes=3000)
    report, results = sanitised(sanitiser, kernel, arguments)
    assert not report
    for ours, theirs in zip(results, on_xla(function, *arguments), strict=True):
        np.testing.assert_array_equal(ours, theirs[0])


def centred(x):
    return x - x.max(), jnp.sort(x)


def test_a_missing_barrier_is_caught(sanitised, kernel_of):
    x = np.arange(100, dtype=np.int32)[None]
    kernel = kernel_of(centred, x, threads=64)
    broken = dataclasses.replace(kernel, body=kernel.body.replace("BARRIER", "", 1))
    assert "data race" in sanitised("thread", broken, [x])[0]


def test_too_little_shared_memory_is_caught(sanitised, kernel_of):
    x = np.arange(100, dtype=np.int32)[None]
    kernel = kernel_of(centred, x, threads=64)
    broken = dataclasses.replace(kernel, shared_bytes=kernel.shared_bytes - 16)
    assert "heap-buffer-overflow" in sanitised("address", broken, [x])[0]
