"""Algorithms in their published form, against pymoo, exact theory and worked values.

The comparisons that need other libraries, or minutes, are in benchmarks/references.py.
"""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from pymoo.algorithms.moo.nsga2 import NSGA2
from pymoo.algorithms.moo.nsga3 import NSGA3
from pymoo.functions import load_function
from pymoo.indicators.igd_plus import IGDPlus
from pymoo.operators.crossover.sbx import cross_sbx
from pymoo.operators.mutation.pm import PM, mut_pm
from pymoo.optimize import minimize
from pymoo.problems import get_problem
from pymoo.util.ref_dirs import get_reference_directions
from scipy import stats

import evojax_core as evo
from evojax_core import problems
from evojax_core.kernels.costs import feasible_first

MIN_P_VALUE = 1e-4
ROWS = 10_000


def same_distribution(ours, theirs):
    return stats.ks_2samp(np.float32(ours), np.float32(theirs), method="asymp").pvalue > MIN_P_VALUE


def no_seeds(space):
    return evo.Population(space.blank(0), jnp.zeros(0))


def test_sbx_is_distributed_as_pymoos_near_bounds_and_far_from_them(key):
    pairs = np.float32([[0.01, 0.99, 0.4, 0, 1e-9, 0.3], [0.5, 0.2, 0.45, 1, 3e-9, 0.3]])
    parents = np.repeat(pairs[:, None], ROWS, axis=1)
    ours = evo.crossover.SBX(eta=2, gene_rate=0.5)(key, *parents, evo.Real(0, 1, 6))
    settings = (np.full((ROWS, 1), value) for value in (2, 0.5, 0.5))
    generator = np.random.default_rng(0)
    theirs = cross_sbx(
        np.float64(parents), np.zeros(6), np.ones(6), *settings, random_state=generator
    )
    for our_sample, their_sample in [
        *zip(ours, theirs, strict=True),
        (ours[0] - ours[1], theirs[0] - theirs[1]),
    ]:
        assert all(map(same_distribution, our_sample.T, their_sample.T))


@pytest.mark.parametrize("rate", [None, 0.7])
def test_polynomial_mutation_is_distributed_as_pymoos(rate, key):
    high = np.array([1, 1, 1, 1, 1, 50.0])
    genes = np.tile(np.float32([0.5, 0.02, 1e-4, 1e-9, 0, 49]), (ROWS, 1))
    ours = np.asarray(evo.mutation.Polynomial(rate=rate)(key, genes, evo.Real(0, high)))
    settings = np.full(ROWS, 20), np.full(ROWS, rate or 1 / 6), False
    generator = np.random.default_rng(0)
    theirs = mut_pm(np.float64(genes), np.zeros(6), high, *settings, random_state=generator)
    assert all(map(same_distribution, ours.T, theirs.T))
    assert same_distribution((ours != genes).sum(axis=1), (theirs != genes).sum(axis=1))
    assert (ours[genes > 0] > 0).all()


@pytest.mark.parametrize(("cls", "name"), [(evo.NSGA2, "zdt6"), (evo.NSGA3, "dtlz6")])
@pytest.mark.slow
def test_nsga_matches_pymoo_where_the_optimum_is_on_a_bound(cls, name):
    problem = getattr(problems, name[:-1])(6)
    options = {"pop_size": 92, "mutation": PM(prob=1), "eliminate_duplicates": False}
    directions = get_reference_directions("das-dennis", 3, n_partitions=12)
    theirs = NSGA2(**options) if cls is evo.NSGA2 else NSGA3(directions, **options)
    # The paper's tournament. By default pymoo's compares by dominance, which selects more weakly.
    theirs.tournament_type = "comp_by_rank_and_crowding"
    pymoo_problem = get_problem(name, n_var=problem.space.size)
    fronts = [
        minimize(pymoo_problem, theirs, ("n_gen", 60), seed=seed).pop.get("F") for seed in range(5)
    ]
    ours = evo.run(cls(population_size=92), problem, generations=60, runs=15).front.igd_plus()
    expected = np.mean(list(map(IGDPlus(problem.front), fronts)))
    assert ours.mean() == pytest.approx(expected, rel=0.25)


def test_stochastic_ranking_orders_as_pymoos_bubble_sort(key):
    values, violations = np.float32(np.random.default_rng(0).random((2, 30)))
    violations[:10] = 0
    pool = evo.Population(None, feasible_first(values, violations), evo.Details(values, violations))
    ranking = evo.StochasticRanking(evo.ES())
    costs = jax.jit(jax.vmap(lambda key: ranking.costs(key, pool)))(jax.random.split(key, 500))
    generator = np.random.default_rng(0)
    sort = load_function("stochastic_ranking")
    rows = np.float64(values), np.float64(violations)
    orders = [
        sort(*rows, 0.45, generator.permutation(30), random_state=generator) for _ in range(500)
    ]
    mean_ranks = np.argsort(orders).mean(axis=0)
    np.testing.assert_allclose(np.argsort(np.argsort(costs)).mean(axis=0), mean_ranks, atol=1.5)


def test_the_epsilon_level_follows_the_papers_schedule(key):
    problem = evo.Problem(lambda x: evo.Score(x.sum(), (x * x).sum()), evo.Real(-2, 2, 2))
    algorithm = evo.EpsilonLevel(evo.DE(population_size=21), tolerated=1, horizon=20, power=2)
    state = evo.init(algorithm, problem, key)
    first = np.sort(evo.population(algorithm, problem, state).violation)[4]
    for elapsed in range(12):
        expected = first * max(1 - elapsed / 10, 0) ** 2
        assert state.run.algorithm_state.epsilon == pytest.approx(expected, abs=1e-6)
        state = evo.step(algorithm, problem, state)


def shade_generation(key, **settings):
    """A function that takes a state and ten trials' F, CR and gains to the next state."""
    space = evo.Real(0, 99, 1)
    shade = evo.SHADE(population_size=10, memory_size=2, **settings).fitted(space)
    members = evo.Population(jnp.arange(1.0, 11)[:, None], jnp.full(10, 100.0))
    state = shade.init(space, members, key)
    state = dataclasses.replace(state, initial_population=state.initial_population.done())

    @jax.jit
    def next_state(state, f, cr, gains):
        trials = shade.ask(space, state, key)[1]._replace(f=f, cr=cr)
        parents = state.population
        scored = evo.Population(parents.genomes + 10, parents.costs - gains)
        return shade.tell(space, trials, scored, key)

    return state, lambda state, *rows: next_state(
        state, *(np.float32(np.resize(r, 10)) for r in rows)
    )


@pytest.mark.parametrize(("version", "mean_cr"), [("1.0", 0.5), ("1.1", 0.28 / 0.5)])
def test_shade_remembers_the_weighted_means_of_its_version(version, mean_cr, key):
    state, next_state = shade_generation(key, version=version)
    state = next_state(state, [0.4, 0.8, 0.1], [0.2, 0.6, 0.9], [1, 3, -5, *[0] * 7])
    np.testing.assert_allclose(state.memory_f, [0.52 / 0.7, 0.5], 1e-6)
    np.testing.assert_allclose(state.memory_cr, [mean_cr, 0.5], 1e-6)
    assert (state.memory_index, state.archive_size) == (1, 2)


def test_shades_archive_fills_from_empty_and_its_terminal_cr_is_final(key):
    state, next_state = shade_generation(key, archive_ratio=2.6)
    sizes = [int(state.archive_size)]
    for cr in (0, 0.9, 0.7):
        state = next_state(state, 0.5, cr, 1)
        sizes.append(int(state.archive_size))
    assert sizes == [0, 10, 20, 26]
    assert len(set(np.ravel(state.archive)) & set(range(1, 31))) == 26
    np.testing.assert_allclose(state.memory_cr, [-1, 0.9], 1e-6)


def test_max_min_deposits_the_best_so_far_tour_once_a_restart_stagnates(key):
    space = evo.Tour(np.ones((6, 6), int))
    colony = evo.AntColony(patience=400).fitted(space)
    best = evo.Population(np.int32([[0, 2, 4, 1, 3, 5]]), np.float32([10]))
    worse = evo.Population(np.int32([[0, 1, 2, 3, 4, 5]]), np.float32([20]))

    def generation(state, _):
        state = colony.tell(space, state, worse, key)
        return state, state.pheromone[0, 1:3]

    pheromone = jax.lax.scan(generation, colony.init(space, best, key), length=700)[1]
    # The first restart comes after 400 generations, and the schedule's last period 250 later.
    np.testing.assert_allclose(pheromone[399], 1)
    np.testing.assert_allclose(pheromone[640], [1, 1 / 12], 1e-4)
    np.testing.assert_allclose(pheromone[699], [1 / 12, 1], 1e-4)


@pytest.mark.parametrize(("cls", "rate"), [(evo.UMDA, 1), (evo.PBIL, 0.3)])
def test_a_large_eda_follows_the_response_to_truncation_on_onemax(cls, rate):
    algorithm = cls(population_size=4000, fraction=0.3, learning_rate=rate, margin=0)
    means = evo.run(algorithm, problems.onemax(50), generations=10).history.mean
    ones = np.arange(51)
    probability = 0.5
    for mean in means:
        assert mean == pytest.approx(50 * probability, abs=0.4)
        at_least = np.minimum(stats.binom.sf(np.arange(-1, 51), 50, probability), 0.3)
        probability += rate * (-np.diff(at_least) @ ones / (0.3 * 50) - probability)


def test_one_antibody_has_the_run_time_of_the_one_plus_lambda_ea():
    size = 20
    clones = 5
    flips = np.arange(size + 1)
    times = np.zeros(size + 1)
    for ones in reversed(range(size)):
        gained = stats.binom.pmf(flips[: size - ones + 1], size - ones, 1 / size)
        lost = stats.binom.pmf(flips[: ones + 1], ones, 1 / size)
        best = np.diff(np.cumsum(np.convolve(gained, lost[::-1])) ** clones, prepend=0)[ones + 1 :]
        times[ones] = (1 + best @ times[ones + 1 :]) / best.sum()
    first = np.diff(stats.binom.cdf(flips, size, 0.5) ** clones, prepend=0)
    algorithm = evo.ClonalSelection(population_size=1, clones=clones)
    result = evo.run(algorithm, problems.onemax(size), target=size, runs=2000)
    assert result.generations.mean() == pytest.approx(1 + first @ times, rel=0.04)


def test_random_search_finds_the_expected_minimum():
    result = evo.run(
        evo.RandomSearch(population_size=3),
        evo.Problem(lambda x: x, evo.Real(0, 1)),
        generations=3,
        runs=2000,
    )
    assert stats.kstest(result.best.value, stats.beta(1, 9).cdf).pvalue > MIN_P_VALUE


@pytest.mark.parametrize(("centre", "variance"), [("old", 5), ("new", 1)])
def test_cem_fits_the_best_about_either_mean(centre, variance, key):
    space = evo.Real(shape=1)
    algorithm = evo.CEM(population_size=4, fraction=0.5, learning_rate=1, centre=centre)
    scored = evo.Population(jnp.float32([[1], [-7], [3], [9]]), jnp.float32([0, 2, 1, 3]))
    state = algorithm.tell(space, algorithm.init(space, no_seeds(space), key), scored, key)
    np.testing.assert_allclose([state.mean, state.std**2], [[2], [variance]], 1e-6)


def test_ep_is_not_drawn_to_the_origin():
    tiny_steps = evo.EP(mutation=evo.mutation.Gaussian(1e-3))
    result = evo.run(tiny_steps, problems.sphere(10), generations=3, runs=10)
    assert result.best.value.min() > 5
