"""Genetic programming on symbolic regression. All searches on fitted data share one compilation."""

import numpy as np
import pandas as pd
import pytest
import sympy

import evojax_core as evo
from evojax_core import problems

pytestmark = pytest.mark.usefixtures("optimised")

UNITS = np.random.default_rng(0).uniform(1, 5, (30, 2))


def search(mass, speed, targets, **settings):
    table = pd.DataFrame({"mass (kg)": mass, "v": speed, "y": targets})
    problem = problems.symbolic_regression(table, "y", primitives="+ - * / **", nodes=24)
    result = evo.run(evo.GP(), problem, runs=2, **({"generations": 60} | settings))
    return problem, table, result


@pytest.mark.parametrize(
    ("kilograms", "constant"), [(1, 0.37), (1e-27, 6.674e-11), (1e30, 1e-34), (1, 8.988e9)]
)
def test_a_law_is_recovered_in_any_units(kilograms, constant):
    mass, speed = (UNITS * [kilograms, 1e7]).T
    _, table, result = search(mass, speed, constant * mass / speed**2)
    assert (result.stop_reason == "converged").all()
    for run in range(2):
        outside = result.best.solution[run]([10 * kilograms, 2e8])
        assert outside == pytest.approx(constant * 10 * kilograms / 4e16, rel=1e-9, abs=0)
        smallest_exact = problems.size_front(result, run=run)[-1].solution
        assert smallest_exact.to_sympy(6).free_symbols == set(sympy.symbols("mass__kg_ v"))
        np.testing.assert_allclose(smallest_exact(table), table["y"], 1e-9)


def test_on_noise_every_formula_prints_its_error_and_none_is_worse_than_the_mean(tmp_path):
    mass, speed = (UNITS * [1e-34, 1e30]).T
    noise = 1e-20 * (3 + np.random.default_rng(1).normal(size=30))
    problem, table, result = search(mass, speed, noise, checkpoint=tmp_path)
    front = problems.size_front(result)
    errors, nodes = front.values.T
    assert (nodes[0], errors[0]) == (1, pytest.approx(noise.var(), rel=1e-12, abs=0))
    assert len(front) > 3
    assert (np.diff(nodes) > 0).all()
    assert (np.diff(errors) < 0).all()
    assert errors[-1] == result.best.value[0]
    for member, error in zip(front, errors, strict=True):
        printed = eval(str(member.solution), {"mass__kg_": mass, "v": speed})
        for predictions in (printed, member.solution(table)):
            assert np.mean((predictions - noise) ** 2) == pytest.approx(error, rel=1e-6, abs=0)
    # Every member is a well-formed tree, which its own text gives back.
    members = result.population.solutions[0]
    read = [problem.space.read(text).codes for text in members.as_plain()]
    np.testing.assert_array_equal(read, members.codes)
    assert evo.load(tmp_path).best.solution[0] == str(result.best.solution[0])
    # Fitting takes at least one pass for nearly every candidate, beside its evaluation.
    assert (result.evaluations > 2 * 100 * result.generations).all()


def test_constant_targets_give_the_constant():
    result = search(*UNITS.T, np.full(30, 2.5))[2]
    assert result.best.solution.as_plain().tolist() == ["2.5", "2.5"]


def test_targets_whose_squares_are_out_of_range_are_refused():
    with pytest.raises(ValueError, match="Leave dtype at float64"):
        problems.symbolic_regression(UNITS, 1e-34 * UNITS[:, 0], dtype="float32")
    with pytest.raises(TypeError, match="needs data to fit"):
        evo.GP(local_search=evo.learning.LeastSquares()).fitted(evo.Program(2))


def test_nguyens_first_is_recovered():
    result = evo.run(evo.GP(), problems.nguyen(1), generations=50, target=1e-20, runs=5)
    assert (result.stop_reason == "target").sum() >= 4
    best = result.best.solution[int(result.best.value.argmin())]
    assert best(3) == pytest.approx(3 + 9 + 27)
