"""Policies in gymnax's and Brax's environments."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import evojax_core as evo
from evojax_core import problems
from evojax_core.kernels import random

pytestmark = pytest.mark.usefixtures("optimised")


def needs(package):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return pytest.importorskip(package)


@jax.numpy_dtype_promotion("standard")
def test_pgpe_solves_cartpole_as_gymnax_itself_counts():
    gymnax = needs("gymnax")
    result = evo.run(evo.PGPE(), problems.gymnax("CartPole-v1"), generations=30)
    environment, params = gymnax.make("CartPole-v1")

    def episode(key):
        def step(carry, key):
            observation, state, alive = carry
            action = result.best.solution(observation)
            observation, state, reward, ended, *_ = environment.step(key, state, action, params)
            return (observation, state, alive & ~ended), jnp.where(alive, reward, 0)

        start = *environment.reset(key, params), True
        return jax.lax.scan(step, start, jax.random.split(key, 500))[1].sum()

    returns = jax.jit(jax.vmap(episode))(jax.random.split(jax.random.key(5), 50))
    assert min(result.best.held_out, returns.mean()) >= 475


@jax.numpy_dtype_promotion("standard")
@pytest.mark.slow
def test_a_pendulum_policy_does_not_decay_with_more_generations():
    needs("gymnax")
    problem = problems.gymnax("Pendulum-v1", held_out_episodes=1000)
    assert np.median(evo.run(evo.PGPE(), problem, generations=800, runs=4).best.held_out) > -175


@jax.numpy_dtype_promotion("standard")
@pytest.mark.slow
def test_a_brax_pendulum_learns_to_stand():
    needs("brax.envs")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        problem = problems.brax(
            "inverted_pendulum", backend="spring", steps=60, held_out_episodes=0
        )
        result = evo.run(evo.PGPE(population_size=32), problem, generations=25)
    # Brax pays 1 for each step until the pole falls.
    assert result.history.mean[0] < 30
    assert result.best.value == 60


@jax.numpy_dtype_promotion("standard")
def test_an_episode_ends_at_gymnaxs_time_limit():
    needs("gymnax")
    # MountainCar costs 1 a step, and gymnax truncates it after 200.
    for options, length in (({"steps": 1000}, 200), ({"steps": 50}, 50)):
        problem = problems.gymnax("MountainCar-v0", **options)
        idle = problem.space.decode(0 * problem.space.start)
        assert problem.evaluate(idle) == -length


@jax.numpy_dtype_promotion("standard")
@pytest.mark.slow
def test_a_brax_return_is_that_of_the_published_environment(key, monkeypatch):
    envs = needs("brax.envs")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        problem = problems.brax("swimmer", steps=10)
        policy = problem.space.decode(problem.space.start)
        actual = jax.jit(lambda key: problem.evaluate(policy, key=key))(key)
        environment = envs.create("swimmer")
        # Brax's own swimmer needs the keyword that older JAX had.
        clip = jnp.clip
        monkeypatch.setattr(jnp, "clip", lambda x, *bounds, a_min=None: clip(x, *bounds or [a_min]))

        def step(state, _):
            state = environment.step(state, policy(state.obs))
            return state, state.reward

        def episode(key):
            return jax.lax.scan(step, environment.reset(key), length=10)[1].sum()

        expected = jax.jit(episode)(random.split(key, 1)[0])
    assert actual == pytest.approx(float(expected), rel=1e-3)


@jax.numpy_dtype_promotion("standard")
def test_the_brax_hopper_needs_no_setting(key):
    needs("brax.envs")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        problem = problems.brax("hopper")
        policy = problem.space.decode(problem.space.start)
        assert jax.eval_shape(lambda key: problem.evaluate(policy, key=key), key).shape == ()
    assert policy.limits.low.shape == (3,)
