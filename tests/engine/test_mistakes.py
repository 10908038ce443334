"""A newcomer's natural mistakes are refused, where they would otherwise give a wrong result."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import evojax_core as evo

METALS = evo.Categorical(["steel", "titanium"], 2)


def run(function, space, algorithm=None, **settings):
    return evo.run(algorithm or evo.GA(), evo.Problem(function, space, **settings), generations=1)


@pytest.mark.parametrize("host", [False, True])
@pytest.mark.parametrize("field", ["inequalities", "equalities"])
def test_a_condition_is_not_a_constraint(field, host):
    problem = evo.Problem(lambda x: evo.Score(x, **{field: [x, x >= 50]}), evo.Real(), host=host)
    with pytest.raises(TypeError, match=f"boolean among its {field}.*return"):
        problem.violation(60.0)


def test_tell_refuses_a_condition():
    search = evo.AskTell(evo.RandomSearch(population_size=2), evo.Real(0, 1))
    with pytest.raises(TypeError, match="boolean among"):
        search.tell([evo.Score(x, inequalities=x > 0.5) for x in search.ask()])


@pytest.mark.parametrize(
    "function",
    [
        lambda m: jnp.sum(m == "titanium"),
        lambda m: 1.0 if m[0] in ("titanium", "steel") else 2.0,
        lambda m: jax.jit(jax.vmap(lambda one: 1.0 * (one != "titanium")))(m).sum(),
        lambda m: float(m[0]) + (m[1] == "titanium"),
    ],
)
def test_an_index_is_not_compared_with_an_option(function):
    problem = evo.Problem(lambda x: function(x["metal"]), evo.Mixed(metal=METALS))
    with pytest.raises(TypeError, match=r"compared with 'titanium'.*compare with 1"):
        problem.evaluate({"metal": ["steel", "titanium"]})
    assert (jnp.int32(1) == "titanium") is False


def test_a_metric_does_not_compare_with_an_option():
    metrics = {"steel": lambda solutions, values: jnp.mean(solutions == "steel")}
    with pytest.raises(TypeError, match="compare with 0"):
        evo.run(evo.GA(), evo.Problem(jnp.sum, METALS), generations=1, metrics=metrics)


def test_an_index_can_be_used_as_one():
    def cost(m):
        branch = jax.lax.switch(m[0], [lambda: 10.0, lambda: 20.0])
        return branch + jnp.array([1.0, 2.0])[m[1]] + jnp.where(m[1] == 1, 100.0, 0.0)

    assert evo.Problem(cost, METALS).evaluate(["steel", "titanium"]) == 112


def test_a_dict_lookup_is_explained():
    problem = evo.Problem(lambda m: {"steel": 1.0}[m[0]], METALS)
    with pytest.raises(TypeError, match=r"looked up in a dict.*option's index"):
        problem.evaluate(["steel", "steel"])
    with pytest.raises(TypeError, match=r"looked up in a dict.*option's index"):
        run(problem.fn, METALS)


@pytest.mark.parametrize(
    "function",
    [
        lambda order, prices: prices[order][0],
        lambda order, prices: prices.iloc[order[0]],
        lambda order, prices: prices.loc[order[0]],
        lambda order, prices: jnp.sum(prices),
        lambda order, prices: (prices * order).sum(),
        lambda order, prices: prices.to_numpy()[order[0]],
    ],
)
def test_pandas_is_explained(function):
    with pytest.raises(TypeError, match="pandas objects are not traced"):
        run(function, evo.Permutation(3), args=(pd.Series([1.0, 2, 3]),))


@pytest.mark.parametrize("pairs", [[(0, 2), (1, 100)], [(0, None)] * 3, np.eye(2), (-5, 5)])
def test_pairs_are_not_lower_bounds(pairs):
    with pytest.raises(ValueError, match=r"not \(low, high\) pairs"):
        evo.Real(pairs)
    assert evo.Real(np.zeros(np.shape(pairs))).shape == np.shape(pairs)


def test_pairs_can_be_unzipped():
    space = evo.Real(*zip((0, 2), (1, None), strict=True))
    assert space.low.tolist() == [0, 1]
    assert space.high.tolist() == [2, np.finfo(np.float32).max]


@pytest.mark.parametrize(
    ("algorithm", "name"),
    [(evo.CMAES(), "CMAES"), (evo.XNES(), "XNES"), (evo.Lamarckian(evo.NSGA2()), "Lamarckian")],
)
def test_an_error_names_the_given_algorithm(algorithm, name):
    with pytest.raises(ValueError, match=f"^{name} needs one number"):
        run(lambda x: x, evo.Real(0, 1, 2), algorithm)


@pytest.mark.parametrize("host", [False, True])
def test_evaluate_needs_a_permutation(host):
    problem = evo.Problem(lambda x: x["order"][0], evo.Mixed(order=evo.Permutation(3)), host=host)
    with pytest.raises(ValueError, match="lacks 1"):
        problem.evaluate({"order": np.zeros(3, int)})


def test_printing():
    problem = evo.Problem(lambda order: order[0], evo.Permutation(16))
    study = evo.sweep([evo.RandomSearch()], problem, generations=1, runs=1)
    assert repr(study).startswith("Study of 1 algorithm on 1 problem, 1 run.")
    assert "..." not in repr(study[0, 0][0])
