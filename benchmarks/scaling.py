"""Scaling over this machine's cores, and what devices exchange: `python -m benchmarks.scaling`."""

import os
import subprocess
import sys
import timeit

TIMEOUT = 600
# Assumed, not measured: the links between the eight GPUs of one machine.
BYTES_A_SECOND, SECONDS_A_COLLECTIVE = 100e9, 20e-6


def measure(work: str, cores: int, devices: int) -> None:
    """Prints the seconds of a call, and its program's collectives and their bytes."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
    import jax

    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", devices)
    from benchmarks.sides import networks, ours
    from evojax_core.experiment.programs import ChunkProgram

    used, call = [], ChunkProgram.__call__
    ChunkProgram.__call__ = lambda self, *given: used.append(self) or call(self, *given)
    if work == "runs":
        once = ours.real_ga(runs=1024, population=128, size=32, generations=100)
    else:
        once = networks.training("ours", population=256, generations=10 if devices <= cores else 1)
    # More devices than cores show only what is exchanged.
    seconds = min(timeit.repeat(once, number=1, repeat=3 if devices <= cores else 1))
    print(seconds, len(used[-1].exchanges), sum(used[-1].exchanges))


def _asked(*arguments) -> list[float]:
    code = f"from benchmarks.scaling import measure; measure{arguments}"
    printed = subprocess.check_output([sys.executable, "-c", code], timeout=TIMEOUT)
    return list(map(float, printed.split()))


if __name__ == "__main__":
    cores = len(os.sched_getaffinity(0))
    names = f"Work | 1 core, s | {cores} cores | As {cores} devices"
    print(f"| {names} | Bytes a generation on 8 devices | Estimate for 8 GPUs |")
    print("|---" * 6 + "|")
    for work, title in (("runs", "1,024 runs of the GA"), ("one", "One OpenES run on MNIST")):
        one, shared, parted = (_asked(work, *on)[0] for on in ((1, 1), (cores, 1), (cores, cores)))
        _, collectives, exchanged = _asked(work, cores, 8)
        # A ring sends nearly all of an array twice.
        wait = collectives * SECONDS_A_COLLECTIVE + 2 * exchanged / BYTES_A_SECOND
        print(
            f"| {title} | {one:.2f} | {one / shared:.1f}× | {one / parted:.1f}× | {exchanged:,.0f} "
            f"| {1e6 * wait:.0f} µs of exchange a generation |"
        )
