"""A function is known by what it computes, so a stale program is never run for another."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import evojax_core as evo
from evojax_core.engine.tracing import trace

TABLE = np.zeros(2000, np.float32)


def near_twins():
    """New function objects, each of which differs from some other in one detail."""
    return [
        lambda x: x[0] - x[1],
        lambda x: x[1] - x[0],
        lambda x: (x - x * x).sum(),
        lambda x: (x * x - x).sum(),
        lambda x: (2 - x).sum(),
        lambda x: (x - 2).sum(),
        lambda x: (x - 2.0000002).sum(),
        lambda x: (x**2).sum(),
        lambda x: (x**3).sum(),
        lambda x: jnp.outer(x, x + 1).max(axis=0)[0],
        lambda x: jnp.outer(x, x + 1).max(axis=1)[0],
        lambda x: jax.nn.relu(x).sum(),
        lambda x: jax.nn.softplus(x).sum(),
        lambda x: x.at[1].add(2).sum(),
        lambda x: x.at[1].mul(2).sum(),
        lambda x: jnp.linalg.solve(jnp.diag(x), x).sum(),
        lambda x: lax.scan(lambda c, y: (c / 2 + y, None), 0.0, x)[0],
        lambda x: lax.scan(lambda c, y: (c / 3 + y, None), 0.0, x)[0],
        lambda x: lax.scan(lambda c, y: (c / 2 + y, None), 0.0, x, reverse=True)[0],
        lambda x: lax.cond(x[0] > 0, jnp.min, jnp.max, x),
        lambda x: lax.cond(x[0] > 0, jnp.max, jnp.min, x),
        lambda x: lax.while_loop(lambda c: c < 9, lambda c: c + 1, x[0]),
        lambda x: lax.while_loop(lambda c: c <= 9, lambda c: c + 1, x[0]),
        lambda x: jax.checkpoint(jnp.sin)(x[0]),
        lambda x: jax.checkpoint(jnp.cos)(x[0]),
        lambda x: jax.jit(lambda y: (y + TABLE).max())(x[0]),
        lambda x: jax.jit(lambda y: (y + np.insert(TABLE[1:], 1000, 1)).max())(x[0]),
    ]


def test_programs_are_equal_only_if_their_functions_are():
    first, again = (
        [trace(evo.Problem(function, evo.Real(shape=3)), {})[0] for function in near_twins()]
        for _ in range(2)
    )
    assert first == again
    assert len(set(first)) == len({program.fingerprint for program in first}) == len(first)


def test_the_same_numbers_under_other_names_are_another_program():
    for name in ("mass", "cost"):
        problem = evo.Problem(lambda x, n=name: evo.Score(x[0], aux={n: x[1]}), evo.Real(shape=2))
        assert list(trace(problem, {})[0].form.unscored(1).details.aux) == [name]
