import jax
import jax.numpy as jnp
import numpy as np
import pytest

import evojax_core as evo
from evojax_core import mutation, problems

SMALL = evo.GA(population_size=20)


def test_grids_nest_and_add_up():
    sigmas = evo.grid(mutation.Gaussian, sigma=np.array([0.1, 1]), rate=0.5)
    grid = [*evo.grid(evo.GA, population_size=(8, 16), mutation=sigmas), evo.DE()]
    assert [(a.population_size, float(a.mutation.sigma)) for a in grid[:4]] == [
        (8, 0.1),
        (8, 1),
        (16, 0.1),
        (16, 1),
    ]
    assert len(evo.grid(mutation.Gaussian, sigma=[[1, 2, 3]])) == 1
    with pytest.raises(ValueError, match="no values for sigma"):
        evo.grid(mutation.Gaussian, sigma=[])


def test_rates_bounds_data_and_functions_share_one_compilation(compilations):
    def shifted(centre, bound):
        return evo.Problem(
            lambda x, c: ((x - c) ** 2).sum(), evo.Real(-bound, bound, 4), args=(centre,), optimum=0
        )

    algorithms = evo.grid(evo.DE, population_size=24, weight=[0.5, 0.7], crossover_rate=[0.3, 0.9])
    highest = evo.Problem(
        lambda x: -jnp.abs(x - 1).sum(), evo.Real(0, 3, 4), maximize=True, optimum=0
    )
    tasks = [*evo.grid(shifted, centre=[0.5, 2.0], bound=[1, 3]), problems.sphere(4), highest]
    study = evo.sweep(algorithms, tasks, generations=200, runs=3)
    assert compilations == ["jit(chunk)"]
    for index, expected in enumerate([0.5, 0.5, 1, 2, 0, 1]):
        np.testing.assert_allclose(study[0, index].best.solution, expected, atol=1e-3)

    table = study.to_dataframe()
    assert len(table) == 4 * 6 * 3
    assert list(table.columns[:4]) == ["algorithm", "problem", "run", "best_value"]
    assert {"evaluations", "stop_reason", "weight", "crossover_rate", "centre", "bound"} <= set(
        table
    )
    assert "population_size" not in table
    assert table["problem"].nunique() == 6
    row = table.query(
        "weight == 0.7 and crossover_rate == 0.3 and centre == 2 and bound == 1"
    ).iloc[1]
    assert row["algorithm"] == "DE(weight=0.7, crossover_rate=0.3)"
    assert row["best_value"] == study[2, 2].best.value[1]


def test_a_cell_equals_the_same_run_alone():
    algorithms = evo.grid(
        evo.GA, population_size=20, mutation=evo.grid(mutation.BitFlip, rate=[0.01, 0.2])
    )
    tasks = [problems.onemax(50), problems.leading_ones(50)]
    study = evo.sweep(algorithms, tasks, generations=20, runs=5, seed=3)
    alone = evo.run(algorithms[0], tasks[1], generations=20, runs=2, seed=study[0, 1].seed)
    np.testing.assert_array_equal(study[0, 1].population.solutions[:2], alone.population.solutions)
    assert study.swept == ["mutation.rate"]


def test_large_data_is_not_repeated_but_still_told_apart(compilations):
    tables = [np.full(50_000, value, np.float32) for value in (1, 2)]
    tasks = [evo.Problem(lambda x, t: (x - t[-1]) ** 2, evo.Real(-3, 3), args=(t,)) for t in tables]
    study = evo.sweep(SMALL, tasks, generations=60, runs=2)
    assert compilations == ["jit(chunk)"]
    np.testing.assert_allclose(
        [r.best.solution for r in study.results], [[1, 1], [2, 2]], atol=0.01
    )


def test_hitting_times_are_exact_to_the_evaluation():
    seen = []

    def watched(x):
        jax.debug.callback(seen.append, (x * x).sum(), ordered=True)
        return (x * x).sum()

    problem = evo.Problem(watched, evo.Real(-5, 5, 2), optimum=0)
    result = evo.sweep(evo.DE(population_size=10), problem, tolerance=1e-4, generations=500)[0, 0]
    seen = np.array(seen)
    assert result.hitting_time[0] == (seen <= 1e-4).argmax() + 1
    for level, time, error in zip(
        result.milestones.levels,
        result.milestones.evaluations[0],
        result.milestones.errors[0],
        strict=True,
    ):
        first = (seen <= np.float32(level)).argmax()
        np.testing.assert_equal(
            (time, error), (first + 1, seen[first]) if seen[first] <= level else (np.nan, np.nan)
        )


def test_one_target_is_refused_for_problems_with_different_offsets():
    with pytest.raises(ValueError, match="tolerance=1e-08"):
        evo.sweep(SMALL, evo.grid(problems.bbob, function=[1, 2], dimension=2), target=1e-8)


def _first_populations(tasks, **settings):
    study = evo.sweep(evo.RandomSearch(population_size=4), tasks, generations=1, **settings)
    return [result.population.solutions.tobytes() for result in study.results]


def test_each_problem_has_its_own_stream_wherever_it_stands():
    space = evo.Real(-5, 5, 2)

    class Shifted:
        def __init__(self, centre):
            self.centre = centre

        def __call__(self, x):
            return (x - self.centre).sum()

    tasks = [
        *evo.grid(problems.bbob, function=1, dimension=2, instance=[1, 2], dtype="float32"),
        *(evo.Problem(jnp.dot, space, args=(np.float32([1, c]),)) for c in (1, 2)),
        *(evo.Problem(lambda x, c=c: (x - c).sum(), space) for c in (1.0, 2.0)),
        *(evo.Problem(function, space) for function in (lambda x: x.sum(), lambda x: x.max())),
        *(evo.Problem(Shifted(centre), space) for centre in (1.0, 2.0)),
    ]
    streams = _first_populations(tasks)
    assert len(set(streams)) == len(tasks)
    assert _first_populations(tasks[::-1]) == streams[::-1]
    assert _first_populations(tasks[1:8:2]) == streams[1:8:2]
    assert len(set(_first_populations([tasks[0]] * 2))) == 2
    assert not set(_first_populations(tasks, seed=1)) & set(streams)


def test_a_problems_seed_is_the_same_on_every_machine_and_version():
    study = evo.sweep(SMALL, problems.bbob(10, 3, 2), generations=1, seed=7)
    assert study[0, 0].seed == 15268797836326857572


def test_what_a_host_function_counts_does_not_change_its_stream():
    count = 0
    log = []

    def counted(x):
        nonlocal count
        count += 1
        log.append(x)
        return x @ x

    problem = evo.Problem(counted, evo.Real(-5, 5, 2), host=True)
    assert _first_populations(problem) == _first_populations(problem)


@pytest.mark.parametrize(
    "algorithm", [SMALL, evo.Lamarckian(SMALL, evo.learning.Climb(1))], ids=repr
)
def test_snapshots_are_the_best_so_far_at_cocos_triggers(algorithm):
    problem = evo.Problem(lambda x: 7 - (x * x).sum(), evo.Real(-5, 5, 3), maximize=True, optimum=7)
    result = evo.sweep(algorithm, problem, evaluations=700, history=99)[0, 0]
    snapshots = result.snapshots
    # As written by the observer of cocoex 2.8.2 in three dimensions.
    assert snapshots.evaluations[7:20].tolist() == [
        8,
        10,
        11,
        12,
        14,
        15,
        17,
        19,
        22,
        25,
        28,
        30,
        31,
    ]
    np.testing.assert_allclose(snapshots.errors, 7 - snapshots.values)
    history = result.history
    for count, value in zip(snapshots.evaluations, snapshots.values[0], strict=True):
        before = history.best[0][history.evaluations[0] <= count].max(initial=-np.inf)
        after = history.best[0][history.evaluations[0] >= count].min()
        assert before <= value <= after or (np.isnan(value) and count < 3)


def test_snapshots_are_exact_within_a_generation():
    seen = []
    problem = evo.Problem(lambda x: seen.append(x @ x) or seen[-1], evo.Real(-5, 5, 3), host=True)
    snapshots = evo.sweep(SMALL, problem, evaluations=700)[0, 0].snapshots
    expected = np.minimum.accumulate(seen)[snapshots.evaluations - 1]
    np.testing.assert_array_equal(snapshots.values[0], expected)


def test_results_name_the_hypermutation_of_a_timed_problem():
    algorithms = [evo.DE(population_size=6), evo.RandomSearch()]
    still = problems.sphere(2)
    moving = problems.drifting(still)
    assert "hypermutation=0.1" in evo.run(algorithms[0], moving, generations=1).algorithm
    for tasks, name in (
        ([moving], "DE(hypermutation=0.1)"),
        ([still, moving], "DE(hypermutation=0.1 if timed)"),
    ):
        assert evo.sweep(algorithms, tasks, generations=1).algorithms == [name, "RandomSearch"]


def test_the_budget_follows_the_dimension(tmp_path):
    def sweep(**budget):
        tasks = [problems.sphere(2), problems.sphere(5)]
        return evo.sweep(evo.RandomSearch(population_size=10), tasks, **budget)

    def spent(study):
        return [int(result.evaluations[0]) for result in study.results]

    short = sweep(evaluations_per_variable=15, checkpoint=tmp_path)
    assert spent(short) == [30, 70]
    assert spent(sweep(evaluations_per_variable=30, evaluations=100)) == [60, 100]
    whole = sweep(evaluations_per_variable=30).to_dataframe()
    assert sweep(evaluations_per_variable=30, resume=short).to_dataframe().equals(whole)
    assert sweep(evaluations_per_variable=30, checkpoint=tmp_path).to_dataframe().equals(whole)
    with pytest.raises(evo.CheckpointError, match="60 evaluations, more than the 40"):
        sweep(evaluations_per_variable=20, checkpoint=tmp_path)
    with pytest.raises(ValueError, match="70 evaluations, more than evaluations=65"):
        sweep(evaluations=65, resume=short)
    with pytest.raises(ValueError, match=r"evaluations=8 does not cover .* on sphere\(2\)"):
        sweep(evaluations_per_variable=4)
