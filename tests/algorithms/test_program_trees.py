"""The `Program` space, its formulas and its operators."""

import ast

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import evojax_core as evo
from evojax_core import crossover, mutation, problems


def choose(test, first, second):
    return jnp.where(test > 0, first, second)


SPACE = evo.Program(
    ["a", "b"], [*"+-*/", "sin", "cos", "exp", "log", choose], nodes=25, dtype="float64"
)

NAMES = {name: getattr(np, name) for name in ("sin", "cos", "exp", "log")}

NAMES["choose"] = lambda test, first, second: np.where(test > 0, first, second)

ROWS = np.random.default_rng(0).uniform(0.1, 2, (6, 2))


@pytest.fixture(scope="module")
def trees():
    with jax.enable_x64():
        return jax.device_get(jax.jit(lambda: SPACE.sample(jax.random.key(0), 300))())


def texts(genomes):
    formulas = SPACE.present(genomes)
    strings = formulas.as_plain().tolist()
    # A well-formed tree is one that its own text gives back.
    np.testing.assert_array_equal([SPACE.read(text).codes for text in strings], formulas.codes)
    return strings


def subtrees(text):
    return {ast.unparse(node) for node in ast.walk(ast.parse(text)) if isinstance(node, ast.expr)}


def varied(operator, *genomes):
    with jax.enable_x64():
        vary = jax.jit(
            lambda *genomes: operator(jax.random.key(1), *map(SPACE.decode, genomes), SPACE)
        )
        return jax.device_get(vary(*genomes))


def test_programs_give_the_values_of_their_text_in_python(trees):
    with jax.enable_x64():
        outputs = np.asarray(jax.jit(jax.vmap(lambda genome: SPACE.decode(genome)(ROWS)))(trees))
    assert 0.5 < np.isfinite(outputs).mean() < 1
    for text, ours in zip(texts(trees), outputs, strict=True):
        if np.isfinite(ours).all():
            expected = eval(text, NAMES | {"a": ROWS[:, 0], "b": ROWS[:, 1]})
            np.testing.assert_allclose(ours, np.broadcast_to(expected, 6), 1e-6, 1e-9, err_msg=text)
    assert np.isnan(SPACE.read("a / (1 / (b - b))")(ROWS)).all()


def test_initial_trees_are_ramped_half_and_half(key):
    space = evo.Program(2, "+ *", constants=None, depths=(2, 4))
    nodes = np.asarray(jax.jit(lambda: space.decode(space.sample(key, 6000)).nodes)())
    assert (nodes.min(), nodes.max()) == (3, 31)
    # A sixth are full at each depth, and some grown ones happen to be too.
    for full in (15, 31):
        assert 0.15 < (nodes == full).mean() < 0.22
    assert 0.3 < (~np.isin(nodes, [7, 15, 31])).mean() < 0.5


def test_crossover_exchanges_subtrees_within_the_limit(trees):
    fathers = jax.tree.map(lambda leaf: leaf[::-1], trees)
    first, second = map(SPACE.encode, varied(crossover.Subtree(), trees, fathers))
    sizes = [SPACE.present(genomes).nodes for genomes in (trees, fathers, first, second)]
    small = sizes[0] + sizes[1] <= 25
    np.testing.assert_array_equal((sizes[0] + sizes[1])[small], (sizes[2] + sizes[3])[small])
    family = list(zip(texts(trees), texts(fathers), texts(first), strict=True))
    assert all(
        child == mother or subtrees(child) & subtrees(father) for mother, father, child in family
    )
    assert np.mean([child != mother for mother, _, child in family]) > 0.75


@pytest.mark.parametrize(
    "cls", [mutation.Subtree, mutation.Wrap, mutation.Node, mutation.Hoist, mutation.Constants]
)
def test_mutations_change_what_they_should(cls, trees):
    before = SPACE.present(trees)
    after = varied(cls(), trees)
    assert np.mean(np.array(texts(SPACE.encode(after))) != texts(trees)) > 0.2
    changed = (before.codes != after.codes).sum(axis=1)
    assert {
        mutation.Subtree: 0 < (after.nodes - before.nodes).max() <= 12,
        mutation.Wrap: (after.nodes >= before.nodes).all(),
        mutation.Node: changed.max() == 1,
        mutation.Hoist: (after.nodes <= before.nodes).all(),
        mutation.Constants: not changed.any()
        and (before.constants != after.constants).sum(1).max() == 1,
    }[cls]


def test_many_rows_give_numpys_values_and_powers_read_back():
    space = evo.Program(["a", "b"], "+ * square ** log", dtype="float64")
    text = "(-2.0) ** 3.0 * (a + b) ** 2 + log(a) ** (-1.0)"
    a, b = np.random.default_rng(0).uniform(2, 3, (2, 70_001))
    formula = space.read(text)
    assert str(formula) == text
    np.testing.assert_allclose(formula(np.c_[a, b]), -8 * (a + b) ** 2 + 1 / np.log(a), 1e-14)
    assert str(formula.to_sympy()) == "-8*(a + b)**2 + 1/log(a)"
    assert str(SPACE.read("choose(a, b * b, 0.123456)").to_sympy(2)) == "choose(a, b**2, 0.12)"


def test_text_is_read_and_never_run():
    for text in ("__import__('os')", "a ** 2", "sin(a, b)", "a +", "c", "+".join("a" * 20)):
        with pytest.raises(ValueError, match=r"cannot be made|not a formula|more than 25"):
            SPACE.read(text)


def test_a_formula_reads_back_whatever_its_columns_are_called():
    # Python reads the micro sign as the Greek mu, and the ligature as two letters.
    table = pd.DataFrame({"\u00b5": [1.0, 2.0], "\ufb02ow": [3.0, 4.0]})
    problem = problems.symbolic_regression(table, [3, 8])
    formula = problem.space.read("\u00b5 * \ufb02ow")
    assert problem.evaluate(formula) == problem.evaluate(str(formula)) == 0
    assert formula(table.iloc[:, ::-1]).tolist() == [3, 8]
    assert evo.Program(["\u00b5"]).read("\u00b5 + 1")(2) == 3


def test_a_formula_runs_a_primitive_as_it_is_now(compilations):
    settings = {"gain": 2.0}

    @jax.jit
    def amplify(x):
        return settings["gain"] * x

    formula = evo.Program(1, [amplify]).read("amplify(x)")
    assert formula(1.0) == 2
    settings["gain"] = 3.0
    assert formula(1.0) == 3
    compilations.clear()
    assert (formula(2.0), compilations) == (6, [])


def test_missing_values_and_dates_are_never_read_as_numbers():
    dates = pd.DataFrame({"x": pd.to_datetime([None, "2020-01-01"])})
    with pytest.raises(TypeError, match="For dates"):
        problems.symbolic_regression(dates, [1, 2])
    with pytest.raises(TypeError, match="For dates"):
        evo.Program(1).read("x")(dates)
    nullable = pd.DataFrame({"a": pd.array([1, None], dtype="Int64"), "b": [1.0, 2.0]})
    for inputs in (nullable, np.ma.masked_equal([1, -999], -999)):
        with pytest.raises(ValueError, match="Row 1 of inputs has a missing"):
            problems.symbolic_regression(inputs, [1, 2])
