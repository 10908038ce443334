"""MOEA/D and RVEA. One generation of each is checked against its paper's pseudocode."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import evojax_core as evo
from evojax_core.kernels.costs import feasible_first, rescored, worst
from evojax_core.kernels.lattices import simplex_lattice

SPACE = evo.Real(0, 1, 2)
DIRECTIONS = simplex_lattice(3, 4) + 0.01
SIZE = len(DIRECTIONS)


def pool_of(seed):
    """Parents and then offspring, of which a fifth are infeasible."""
    rng = np.random.default_rng(seed)
    points = np.float32(rng.random((2 * SIZE, 3)) * [1, 2, 3] + 5)
    violations = np.float32(rng.random(2 * SIZE) * (rng.random(2 * SIZE) < 0.2))
    costs = feasible_first(points[:, 0], violations)
    return evo.Population(None, costs, evo.Details(points, violations))


def winners_of(algorithm):
    """A function from a pool to the winners and the state, after the first generation."""

    def winners(pool):
        state = algorithm.init(SPACE, pool.blank(SPACE, 0), jax.random.key(0))
        later = state.initial_population.done()
        changes = {"period": jnp.float32(-1)} if isinstance(algorithm, evo.RVEA) else {}
        state = dataclasses.replace(state, initial_population=later, **changes)
        return algorithm.winners(state, pool)[0]

    return jax.jit(winners)


def above_ideal(pool):
    points = pool.details.objectives.astype(float)
    return np.maximum(points - points[pool.details.violation == 0].min(axis=0), 0)


@pytest.mark.parametrize("decomposition", ["tchebycheff", "pbi"])
def test_moead_replaces_neighbours_as_if_one_child_after_another(decomposition):
    # Uneven directions have no ties between neighbours.
    directions = np.random.default_rng(0).dirichlet([2, 2, 2], SIZE)
    settings = {"neighbours": 4, "decomposition": decomposition, "normalise": False}
    winners = winners_of(evo.MOEAD(directions=directions, **settings).fitted(SPACE))
    for seed in range(20):
        pool = pool_of(seed)
        points = above_ideal(pool)

        def key(member, direction, points=points, violations=pool.details.violation):
            unit = direction / np.linalg.norm(direction)
            along = points[member] @ unit
            pbi = along + 5 * np.linalg.norm(points[member] - along * unit)
            value = pbi if decomposition == "pbi" else max(points[member] / direction)
            return violations[member], value

        expected = list(range(SIZE))
        for child, direction in enumerate(directions, SIZE):
            for j in np.linalg.norm(directions - direction, axis=1).argsort()[:4]:
                if key(child, directions[j]) <= key(expected[j], directions[j]):
                    expected[j] = child
        assert winners(pool).tolist() == expected


def test_rvea_keeps_the_least_angle_penalised_distance_of_each_adapted_vector():
    algorithm = evo.RVEA(directions=DIRECTIONS).fitted(SPACE).replace(_progress=0.7)
    winners = winners_of(algorithm)
    for seed in range(20):
        pool = pool_of(seed)
        points = above_ideal(pool)
        violations = pool.details.violation
        vectors = DIRECTIONS * points[:SIZE][violations[:SIZE] == 0].max(axis=0)
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        gaps = np.arccos(np.sort(vectors @ vectors.T)[:, -2])
        lengths = np.linalg.norm(points, axis=1)
        if not lengths.all():
            continue
        angles = np.arccos(points @ vectors.T / lengths[:, None])
        groups = angles.argmin(axis=1)
        distances = lengths * (1 + 3 * 0.7**2 * angles.min(axis=1) / gaps[groups])
        order = np.lexsort((distances, violations))
        expected = [next(iter(order[groups[order] == j]), -1) for j in range(SIZE)]
        assert winners(pool).tolist() == expected


def test_new_scores_keep_the_order_of_infeasible_integer_costs():
    costs = feasible_first(np.int32([9, 1, 0, 0, 0]), np.float32([0, 0, 1e-3, 2, np.nan]))
    scores = np.asarray(rescored(jnp.asarray(costs), jnp.float32([1, 1e35, 0, 0, 0])))
    assert (np.diff(scores) > 0).all()
    assert scores[-1] == worst(np.float32)


def test_moead_spreads_over_objectives_of_any_scale_and_keeps_its_seeds():
    def distances(x):
        return [(x * x).sum(), 1e6 * ((x - 1) ** 2).sum()]

    problem = evo.Problem(distances, SPACE)
    # The Pareto set is the diagonal.
    seeds = np.linspace([0, 0], [1, 1], 20)
    members = evo.run(
        evo.MOEAD(population_size=20), problem, generations=1, initial=seeds
    ).population
    positions = members.solutions[:, 0]
    assert (positions[0], positions[-1]) == (0, 1)
    assert 0 <= np.diff(positions).min() <= np.diff(positions).max() < 0.3


def test_directions_set_the_population_size():
    assert evo.RVEA(directions=DIRECTIONS).fitted(SPACE).population_size == SIZE
    with pytest.raises(ValueError, match="one member for each of its 15 directions"):
        evo.MOEAD(directions=DIRECTIONS, population_size=10)
