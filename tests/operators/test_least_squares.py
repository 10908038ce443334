"""Fitting a formula's constants, against SciPy and known laws."""

import jax
import numpy as np
import pytest
from scipy import optimize

import evojax_core as evo

X = np.random.default_rng(0).uniform(1, 5, (40, 2)) * [1e-27, 4e7]
MASS, SPEED = X.T
LEARNER = evo.learning.LeastSquares()


@jax.jit
def _improve(space, genome):
    keys = jax.random.split(jax.random.key(0), 32)
    return jax.vmap(lambda key: LEARNER.improve(key, genome, None, space))(keys)


def best_fit(text, targets):
    """The best of several fits, each of which draws its own starting weights."""
    space = evo.problems.symbolic_regression(X, targets, primitives="+ - * / sqrt exp **").space
    with jax.enable_x64():
        genomes, passes = jax.device_get(_improve(space, space.encode(space.read(text))))
    assert passes.max() <= LEARNER.most(space)
    names = {"x0": MASS, "x1": SPEED, "sqrt": np.sqrt, "exp": np.exp}
    texts = space.present(genomes).as_plain().tolist()
    errors = [np.mean((eval(text, names) - targets) ** 2) for text in texts]
    return space.present(genomes)[int(np.argmin(errors))], min(errors), passes


def test_a_product_takes_one_pass_and_gets_the_regression_line():
    targets = 3e-20 + MASS * SPEED * np.random.default_rng(1).normal(1, 0.1, 40)
    formula, _, passes = best_fit("(x0 * 7) * (x1 / 3)", targets)
    slope, intercept = np.polyfit(1e20 * MASS * SPEED, targets, 1)
    np.testing.assert_allclose(formula.constants[[1, 3]], [intercept, 1e20 * slope], 1e-9)
    assert (formula.nodes, passes.max()) == (7, 1)


def test_noisy_data_gets_scipys_least_squares():
    targets = 2 + 5 * np.exp(-SPEED / 6e7) + np.random.default_rng(1).normal(0, 0.05, 40)
    theirs = optimize.least_squares(
        lambda p: p[0] + p[1] * np.exp(p[2] * SPEED / 1e8) - targets, [1, 1, -1]
    )
    assert best_fit("exp(x1)", targets)[1] == pytest.approx(2 * theirs.cost / 40, rel=1e-4)


def test_a_constant_of_1e_minus_17_is_found_and_a_useless_term_is_removed():
    targets = MASS / np.sqrt(1 - (SPEED / 299_792_458) ** 2)
    formula, *_ = best_fit("x0 / sqrt(1 + x1 * x1) + x1", targets)
    assert str(formula.to_sympy(5)) == "x0/sqrt(1 - 1.1127e-17*x1**2)"


def test_exponents_are_fitted_and_a_failure_becomes_the_mean():
    targets = 6.674e-11 * MASS / SPEED**2
    formula, *_ = best_fit("x0 ** 0.1 * x1 ** 0.1", targets)
    assert str(formula.to_sympy(4)) == "6.674e-11*x0/x1**2"
    assert str(best_fit("sqrt(-1 * x0)", targets)[0]) == repr(float(targets.mean()))
