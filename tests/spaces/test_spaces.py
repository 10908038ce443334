"""Every kind of space in a whole run."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import evojax_core as evo


def _mixed_cost(design):
    order = jnp.abs(design["order"] - jnp.arange(4, dtype=jnp.int32)).sum()
    integer_cost = order + jnp.abs(design["count"] - 3) + (design["kind"] != 2).astype(jnp.int32)
    return (
        integer_cost.astype(float)
        + design["rate"]
        + (design["x"] ** 2).sum()
        + (~design["on"]).sum().astype(float)
    )


MODEL = eqx.nn.MLP(1, 1, 2, 1, key=jax.random.key(0))
SOLVABLE = {
    "scalar": (evo.Problem(lambda x: (x - 1) ** 2, evo.Real()), 1e-6),
    "matrix": (evo.Problem(lambda x: ((x - jnp.eye(2)) ** 2).sum(), evo.Real(-2, 2, (2, 2))), 1e-6),
    "integer": (evo.Problem(lambda x: jnp.abs(x - 77).sum(), evo.Integer(-1000, 1000, 4)), 0),
    "wide integer": (evo.Problem(lambda x: jnp.abs(x - 2**39 - 1), evo.Integer(0, 2**40)), 0),
    "bits": (evo.Problem(lambda bits: (~bits).sum(), evo.Bits(45)), 0),
    "permutation": (evo.Problem(lambda p: (p != jnp.arange(9)).sum(), evo.Permutation(9)), 0),
    "categorical": (evo.Problem(lambda c: jnp.abs(c - 8).sum(), evo.Categorical([2, 8, 4], 9)), 0),
    "gray": (
        evo.Problem(lambda x: (x * x).sum(), evo.BinaryCoded(evo.Real(-1, 1, 2), 10, True)),
        1e-5,
    ),
    "weights": (evo.Problem(lambda net: (net(jnp.ones(1))[0] - 2) ** 2, evo.Weights(MODEL)), 1e-5),
    "mixed": (
        evo.Problem(
            _mixed_cost,
            evo.Mixed(
                x=evo.Real(-1, 1, 2),
                count=evo.Integer(0, 9),
                kind=evo.Categorical(["oak", None, ("ash", 2)]),
                rate=evo.Categorical([0.5, 0.1]),
                order=evo.Permutation(4),
                on=evo.Bits(3),
            ),
        ),
        0.101,
    ),
}


@pytest.mark.parametrize("algorithm", [evo.GA(), evo.ES()], ids=repr)
@pytest.mark.parametrize("name", SOLVABLE)
@pytest.mark.slow
def test_defaults_solve_a_problem_on_every_space(algorithm, name):
    problem, goal = SOLVABLE[name]
    result = evo.run(algorithm, problem, generations=400)
    assert result.best.value <= goal
    assert problem.evaluate(result.best.solution) == pytest.approx(result.best.value, abs=1e-6)
    problem.space.admit(result.best.solution)
    if name == "mixed":
        assert (result.best.solution["kind"], result.best.solution["rate"]) == (("ash", 2), 0.1)
        assert list(range(10))[result.best.solution["count"]] == 3
    if name == "weights":
        assert isinstance(result.best.solution, eqx.nn.MLP)


def test_a_custom_space_needs_only_a_sampler():
    class Circle(evo.Space):
        def sample(self, key, count):
            return self.repair(jax.random.normal(key, (count, 2)))

        def repair(self, points):
            return points / jnp.linalg.norm(points, axis=-1, keepdims=True)

    algorithm = evo.GA(mutation=lambda key, x: x + 0.05 * jax.random.normal(key, x.shape))
    result = evo.run(algorithm, evo.Problem(jnp.sum, Circle()), generations=30)
    np.testing.assert_allclose(result.best.solution, [-(0.5**0.5)] * 2, atol=0.01)


def test_vector_algorithms_accept_a_numeric_mixed_space():
    space = evo.Mixed(rate=evo.Real(0, 1), sizes=evo.Integer(1, 9, 2), shift=evo.Real())

    def cost(design):
        misses = abs(design["sizes"] - jnp.array([1, 9])).sum(dtype=float)
        return (design["rate"] - 0.3) ** 2 + (design["shift"] - 4) ** 2 + misses

    problem = evo.Problem(cost, space)
    start = {"rate": 0.5, "sizes": [3, 3], "shift": 0}
    study = evo.sweep([evo.DE(), evo.RandomSearch()], problem, generations=100, initial=start)
    best = {name: part[0] for name, part in study[0, 0].best.solution.items()}
    assert best["sizes"].tolist() == [1, 9]
    assert problem.evaluate(best) == pytest.approx(study[0, 0].best.value[0], abs=1e-9)
    assert study[0, 0].best.value[0] < 1e-6
