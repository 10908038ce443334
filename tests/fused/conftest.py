import jax
import numpy as np
import pytest

from evojax_core import fused
from evojax_core.fused.cpu import machine
from evojax_core.fused.gpu import cuda


@pytest.fixture(scope="session")
def kernel_of():
    """The kernel for a function, given arguments with one row per block."""

    def generate(function, *arguments, threads=None, **limits):
        gpu = cuda.describe(jax.devices()[0]) if jax.default_backend() == "gpu" else fused.Gpu()
        with jax.enable_x64():
            module = fused.stablehlo(function, *(argument[0] for argument in arguments))
        batched = [True] * len(arguments)
        return fused.generate_for_gpu(
            module, batched, len(arguments[0]), gpu._replace(**limits), threads
        )

    return generate


@pytest.fixture(scope="session")
def on_xla():
    """The flat results of a function for each row of its arguments, from XLA on the CPU."""

    def compute(function, *arguments):
        with jax.enable_x64(), jax.default_device(jax.devices("cpu")[0]):
            compiled = jax.jit(function)
            rows = [jax.tree.leaves(compiled(*row)) for row in zip(*arguments, strict=True)]
            return [np.stack(column) for column in zip(*rows, strict=True)]

    return compute


def assert_agrees(results, expected, tolerance):
    for number, (ours, theirs) in enumerate(zip(results, expected, strict=True)):
        if tolerance and ours.dtype.kind == "f":
            error = tolerance * np.finfo(ours.dtype).eps
            np.testing.assert_allclose(ours, theirs, error, error, err_msg=f"result {number}")
        else:
            np.testing.assert_array_equal(ours, theirs, f"result {number}", strict=True)


@pytest.fixture(scope="session")
def check(kernel_of, on_xla):
    """Asserts that the CPU's and the GPU's kernels agree with XLA. Returns the GPU's.

    Without a GPU, that one is built for the host.
    """

    def compare(function, *arguments, tolerance=0, gpu=True, **options):
        expected = on_xla(function, *arguments)
        rows = len(arguments[0])
        if machine.is_supported():
            with jax.enable_x64():
                module = fused.stablehlo(function, *(argument[0] for argument in arguments))
            on_cpu = fused.generate_for_cpu(module, [True] * len(arguments))
            assert_agrees(on_cpu(arguments, rows), expected, tolerance)
        if not gpu:
            return None
        kernel = kernel_of(function, *arguments, **options)
        launch = jax.jit(lambda *arrays: fused.launch(kernel, arrays, rows, jax.default_backend()))
        with jax.enable_x64():
            assert_agrees(jax.device_get(launch(*arguments)), expected, tolerance)
        return kernel

    return compare
