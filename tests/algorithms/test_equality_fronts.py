"""Several objectives under equality constraints."""

import numpy as np
import pytest

import evojax_core as evo

# The Pareto set of `distances` is (t / 2, 1 - t, t / 2).
T = np.linspace(0, 1, 200)
FRONT = np.column_stack([(T / 2 - 1) ** 2 + (1 - T) ** 2 + T * T / 4, 1.5 * T * T])
SPACE = evo.Real(-2, 2, shape=3)


def distances(x):
    return evo.Score([x @ x - 2 * x[0] + 1, x @ x - 2 * x[1] + 1], equalities=x[0] - x[2])


@pytest.mark.parametrize(
    "kind",
    [
        evo.NSGA2,
        *(pytest.param(k, marks=pytest.mark.slow) for k in (evo.SMSEMOA, evo.MOEAD, evo.RVEA)),
    ],
)
def test_the_default_front_is_spread(kind):
    front = evo.run(kind(), evo.Problem(distances, SPACE), generations=200, runs=4).front
    # MOEA/D's neighbourhoods lose diversity, and with it parts of the front.
    assert front.igd_plus(FRONT).max() < (0.1 if kind is evo.MOEAD else 0.02)
    assert np.nanmax(np.abs(front.solutions[..., 0] - front.solutions[..., 2])) <= 1.001e-4


def test_the_users_crossover_and_constraint_handling_stay():
    own = evo.NSGA2(crossover=evo.crossover.SBX())
    assert own.for_equalities(SPACE) is own
    level = evo.EpsilonLevel(evo.Islands(evo.NSGA2()), power=2).for_equalities(SPACE)
    assert level.power == 2
    assert list(map(type, level.layers)) == [evo.Islands, evo.NSGA2]
