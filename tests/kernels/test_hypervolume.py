"""Removal by hypervolume contributions, against moocore's contributions."""

import jax
import moocore
import numpy as np
import pytest

from evojax_core.kernels.hypervolume import least_contributors

SIZE = 40
removed_by_kernel = jax.jit(lambda *arguments: least_contributors(*arguments, 2.0))


@pytest.mark.parametrize("objectives", [2, 3])
@pytest.mark.parametrize("seed", range(12))
def test_it_removes_what_recomputing_after_each_removal_does(objectives, seed):
    rng = np.random.default_rng(seed)
    points = rng.dirichlet(np.ones(objectives), SIZE) ** rng.choice([0.5, 1, 2])
    if seed % 2:
        # Many points share a value of an objective, as they do on a bound.
        points[:, seed % objectives] = points[:, seed % objectives].round(1)
    points = points.astype(np.float32)
    present = rng.random(SIZE) < 0.9
    present[present] = moocore.is_nondominated(points[present])
    count = rng.integers(present.sum() - 2)
    # A distant reference keeps the extremes of two objectives.
    reference = [2, 2, 2] if objectives == 3 else [1e9, 1e9]
    left = np.flatnonzero(present)
    for _ in range(count):
        left = np.delete(left, moocore.hv_contributions(points[left], ref=reference).argmin())
    removed = np.asarray(removed_by_kernel(points, present, np.int32(count)))
    assert removed.sum() == count
    np.testing.assert_array_equal(np.flatnonzero(present & ~removed), left)
