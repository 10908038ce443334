"""evosax at its best: `jit(vmap(scan))`, keeping nothing but the best value."""

import jax
import jax.numpy as jnp
import optax
from evosax import algorithms

from benchmarks.sides.common import BOUND, GA_SIGMA, sphere
from benchmarks.sides.plain_jax import batched


def evolve(strategy, params, state, function, key, generations):
    def generation(state, key):
        ask_key, tell_key = jax.random.split(key)
        candidates, state = strategy.ask(ask_key, state, params)
        return strategy.tell(tell_key, candidates, function(candidates), state, params)[0], None

    return jax.lax.scan(generation, state, jax.random.split(key, generations))[0].best_fitness


def from_population(strategy, params, function, generations):
    """One run of a method that starts from a uniform population."""

    def one_run(key):
        sample_key, init_key, key = jax.random.split(key, 3)
        shape = strategy.population_size, strategy.num_dims
        members = jax.random.uniform(sample_key, shape, minval=-BOUND, maxval=BOUND)
        state = strategy.init(init_key, members, function(members), params)
        return evolve(strategy, params, state, function, key, generations - 1)

    return one_run


def _on_sphere(strategy, runs, generations, **settings):
    one_run = from_population(
        strategy, strategy.default_params.replace(**settings), sphere, generations
    )
    return batched(one_run, runs, strategy.population_size * generations)


def real_ga(population, size, **sizes):
    strategy = algorithms.SimpleGA(population, jnp.zeros(size), optax.constant_schedule(GA_SIGMA))
    return _on_sphere(strategy, crossover_rate=0.5, **sizes)


def adaptive_ga(population, size, **sizes):
    return _on_sphere(algorithms.SAMR_GA(population, jnp.zeros(size)), **sizes)
