"""bbob-mixint, PBO, WFG and the engineering designs against the libraries that define them."""

import itertools
import json
import math

import cocoex
import ioh
import jax
import moocore
import numpy as np
import pytest
from pymoo.problems import get_problem
from scipy import optimize

import evojax_core as evo


def values_of(problems, solutions):
    """The values of each problem on its own batch of solutions, in one compilation."""

    def evaluate(all_args, solutions):
        return [
            jax.vmap(lambda x, p=p, args=args: p.fn(x, *args))(
                p.space.encode(batch) if p.encoded else batch
            )
            for p, args, batch in zip(problems, all_args, solutions, strict=True)
        ]

    with jax.enable_x64():
        values = jax.jit(evaluate)([problem.args for problem in problems], solutions)
    return [np.asarray(v) + (p.offset or 0) for p, v in zip(problems, values, strict=True)]


def check_mixint(function, dimension, instance):
    options = f"function_indices:{function} dimensions:{dimension}"
    reference = cocoex.Suite("bbob-mixint", f"instances:{instance}", options)[0]
    problem = evo.problems.bbob_mixint(function, dimension, instance)
    count = reference.number_of_integer_variables
    assert problem.name == reference.id
    np.testing.assert_equal(problem.space.parts["integers"].high, reference.upper_bounds[:count])
    generator = np.random.default_rng(function)
    points = generator.uniform(reference.lower_bounds, reference.upper_bounds, (20, dimension))
    points[:, :count] = points[:, :count].round()
    points[0] = np.hstack(list(problem.optimal_solution.values()))
    batch = {"integers": points[:, :count].astype(np.int32), "reals": points[:, count:]}
    expected = [reference(point) for point in points]
    np.testing.assert_allclose(values_of([problem], [batch])[0], expected, rtol=1e-8)
    assert reference.final_target_hit
    assert expected[0] == pytest.approx(problem.optimum, abs=1e-9)


@pytest.mark.parametrize("function", range(1, 25))
def test_mixint_equals_cocoex(function):
    check_mixint(function, 10, 3 * function)
    check_mixint(function, 80, function)


@pytest.mark.slow
@pytest.mark.parametrize("function", range(1, 25))
def test_mixint_equals_cocoex_in_other_dimensions(function):
    for dimension, instance in ((5, 1), (20, 15), (40, 977), (160, 2)):
        check_mixint(function, dimension, instance)


def check_pbo(function, n, instances):
    generator = np.random.default_rng(function)
    problems = [evo.problems.pbo(function, n, instance) for instance in instances]
    batches = []
    for problem in problems:
        best = np.ones(n, bool) if problem.optimal_solution is None else problem.optimal_solution
        batches.append(best ^ (generator.random((100, n)) < np.linspace(0, 1, 100)[:, None] ** 3))
    for problem, batch, values in zip(problems, batches, values_of(problems, batches), strict=True):
        reference = ioh.get_problem(function, problem.labels["instance"], n, ioh.ProblemClass.PBO)
        assert problem.labels["family"].startswith(f"{reference.meta_data.name}({n}")
        np.testing.assert_allclose(values, reference(batch.astype(int).tolist()), 1e-12, 1e-12)
        if problem.optimal_solution is not None:
            assert values[0] == problem.optimum == pytest.approx(reference.optimum.y, rel=1e-12)


@pytest.mark.parametrize("function", range(1, 26))
def test_pbo_equals_ioh(function):
    check_pbo(function, 49, (function + 1, 50 + function))


@pytest.mark.slow
@pytest.mark.parametrize("function", range(1, 26))
def test_pbo_equals_ioh_in_other_dimensions(function):
    for n in (4, 64, 100, 625) + (() if function in (20, 21, 23) else (7, 38)):
        check_pbo(function, n, (1, 50, 100, 12345))


# ioh states wrong optima for some of these, so all strings are tried.
@pytest.mark.parametrize(("function", "n"), [(22, 10), (22, 13), (23, 9), (24, 11), (24, 13)])
def test_pbo_optimum_is_the_highest_value(function, n):
    reference = ioh.get_problem(function, 7, n, ioh.ProblemClass.PBO)
    highest = max(reference(list(itertools.product((0, 1), repeat=n))))
    assert evo.problems.pbo(function, n, 7).optimum == pytest.approx(highest, rel=1e-12)


@pytest.mark.parametrize("function", range(1, 10))
def test_wfg_equals_pymoo(function):
    sizes = [(2, 24, 4), (4, 15, 9)]
    problems = [evo.problems.wfg(function, m, n, k=k) for m, n, k in sizes]
    references = [get_problem(f"wfg{function}", n_var=n, n_obj=m, k=k) for m, n, k in sizes]
    generator = np.random.default_rng(function)
    batches = []
    for reference in references:
        shape = 30, reference.n_var
        near = 0.35 + generator.normal(size=shape) * 0.002
        corners = generator.integers(2, size=shape)
        batches.append(np.vstack([generator.random(shape), near, corners]) * reference.xu)
    for ours, reference, x in zip(values_of(problems, batches), references, batches, strict=True):
        np.testing.assert_allclose(ours, reference.evaluate(x), atol=1e-9)


@pytest.mark.parametrize(("function", "m"), [(1, 2), (1, 3), (2, 2), (2, 3), (3, 3), (4, 3)])
def test_wfg_front_is_what_pymoo_can_attain_and_not_beat(function, m):
    front = evo.problems.wfg(function, m).front
    generator = np.random.default_rng(0)
    reference = get_problem(f"wfg{function}", n_var=6, n_obj=m, k=4)
    # Both variables of a position are equal. With two, the distance can be exactly 0.
    x = np.full((20_000, 6), 0.35)
    x[:, :4] = np.repeat(generator.beta(0.5, 0.5, (len(x), m - 1)), 4 // (m - 1), axis=1)
    if function == 1:
        x[:, :4] **= 50
    elif function == 3:
        x[::2, 4] *= generator.random(len(x) // 2)
    elif function == 4:
        x[:, :4] = 0.35 * x[:, :4] ** generator.choice([0.002, 1], (len(x), 4))
    reference.xu = np.ones(6)
    attained = reference.evaluate(x)
    assert moocore.is_nondominated(np.vstack([front - 1e-6, attained]))[: len(front)].all()
    best = moocore.filter_dominated(attained)
    assert moocore.igd_plus(best, ref=front) < 0.06
    assert moocore.igd_plus(front, ref=best) < 0.06


# The published best designs: the integers, the reals and the value.
PUBLISHED = {
    "pressure_vessel": ([13, 7], [42.0984456, 176.6365958], 6059.714335),
    "welded_beam": ([], [0.2057296, 3.4704887, 9.0366239, 0.2057296], 1.724852),
    "spring": ([], [0.05168906, 0.35671774, 11.288966], 0.01266523),
    "speed_reducer": ([17], [3.5, 0.7, 7.3, 7.7153199, 3.3502147, 5.2866545], 2994.471066),
    "three_bar_truss": ([], [0.7886751, 0.4082483], 263.895843),
    "cantilever_beam": ([], [6.016016, 5.309174, 4.494330, 3.501475, 2.152665], 1.339956),
}


@pytest.mark.parametrize("design", PUBLISHED)
def test_published_design_is_a_constrained_minimum_with_the_stated_value(design):
    integers, reals, value = PUBLISHED[design]
    problem = evo.problems.engineering(design)
    box = problem.space.parts["reals"] if integers else problem.space

    @jax.jit
    def score(x):
        found = problem.fn({"integers": np.array(integers), "reals": x} if integers else x)
        return found.value / value, -jax.numpy.hstack(jax.tree.leaves(found.inequalities))

    with jax.enable_x64():
        assert score(np.array(reals))[0] == pytest.approx(1, rel=1e-6)
        polished = optimize.minimize(
            lambda x: float(score(x)[0]),
            reals,
            method="SLSQP",
            jac="3-point",
            bounds=optimize.Bounds(box.low, box.high),
            constraints={"type": "ineq", "fun": lambda x: np.array(score(x)[1])},
            tol=1e-15,
        )
    np.testing.assert_allclose(polished.x, reals, rtol=1e-4)
    assert polished.fun * value == pytest.approx(problem.optimum, rel=1e-10)


def test_pressure_vessel_equals_pymoo():
    problem = evo.problems.engineering("pressure_vessel")
    reference = get_problem("pressure_vessel")
    for x in np.random.default_rng(0).integers(10, [60, 40, 100, 200], (30, 4)):
        solution = {"integers": x[:2], "reals": x[2:]}
        value, constraints = reference.evaluate(x.astype(float))
        assert problem.evaluate(solution) == pytest.approx(value[0], rel=1e-12)
        assert (problem.violation(solution) == 0) == (constraints <= 0).all()


def test_gear_train_optimum_is_the_least_of_all_designs():
    products = np.unique(np.outer(range(12, 61), range(12, 61)))
    least = ((1 / 6.931 - products[:, None] / products) ** 2).min()
    problem = evo.problems.engineering("gear_train")
    assert math.isclose(problem.optimum, least, rel_tol=1e-12)
    assert math.isclose(problem.evaluate([16, 19, 43, 49]), least, rel_tol=1e-9)


@pytest.mark.parametrize(
    ("make", "arguments", "message"),
    [
        (evo.problems.bbob_mixint, (1, 12), "multiple of 5"),
        (evo.problems.pbo, (23, 20), "16 or 25"),
        (evo.problems.pbo, (26, 16), "function"),
        (evo.problems.wfg, (2, 3, 9), "even n - k"),
        (evo.problems.wfg, (4, 3, 4), "with k=4"),
        (evo.problems.engineering, ("vessel",), "pressure_vessel"),
    ],
)
def test_bad_arguments_are_refused(make, arguments, message):
    with pytest.raises(ValueError, match=message):
        make(*arguments)


def test_pbo_export_is_what_iohs_logger_writes_for_the_same_strings(tmp_path):
    problems = [evo.problems.pbo(14, 9, 52), evo.problems.pbo(18, 9, 3)]
    record = {"bits": lambda state: state.population.solution}
    search = evo.RandomSearch(population_size=1)
    study = evo.sweep(search, problems, generations=12, record=record)
    (ours,) = study.export_ioh(tmp_path / "ours")
    for problem, result in zip(problems, study.results, strict=True):
        function, instance = problem.labels["function"], problem.labels["instance"]
        reference = ioh.get_problem(function, instance, 9, ioh.ProblemClass.PBO)
        logger = ioh.logger.Analyzer(
            [ioh.logger.trigger.ALWAYS], root=str(tmp_path / str(function))
        )
        reference.attach_logger(logger)
        reference(result.history["bits"].reshape(-1, 9).astype(int).tolist())
        reference.reset()
        logger.close()
        pattern = f"**/IOHprofiler_f{function}_*"
        folders = ours, tmp_path / str(function)
        found, logged = (np.loadtxt(next(f.glob(f"{pattern}.dat")), skiprows=1) for f in folders)
        best_so_far = np.maximum.accumulate(logged[:, 1])
        np.testing.assert_allclose(found[:, 1], best_so_far[found[:, 0].astype(int) - 1])
        found, logged = (json.loads(next(f.glob(f"{pattern}.json")).read_text()) for f in folders)
        for key in ("function_id", "function_name", "maximization"):
            assert found[key] == logged[key]
