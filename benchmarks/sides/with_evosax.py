"""evosax at its best: `jit(vmap(scan))` on all devices, keeping nothing but the best value."""

import functools
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import optax
from evosax import algorithms

from benchmarks.sides.common import (
    BOUND,
    CMA_POPULATION,
    CMA_START,
    DE_WEIGHTS,
    GA_SIGMA,
    SPHERE,
    after,
)
from benchmarks.sides.plain_jax import batched, function_of


def evolve(strategy, params, state, function, key, generations):
    def generation(state, key):
        ask_key, tell_key = jax.random.split(key)
        candidates, state = strategy.ask(ask_key, state, params)
        return strategy.tell(tell_key, candidates, function(candidates), state, params)[0], None

    return jax.lax.scan(generation, state, jax.random.split(key, generations))[0].best_fitness


def from_population(strategy, params, function, generations, bounds=(-BOUND, BOUND)):
    """One run of a method that starts from a uniform population."""

    def one_run(key):
        sample_key, init_key, key = jax.random.split(key, 3)
        shape = strategy.population_size, strategy.num_dims
        members = jax.random.uniform(sample_key, shape, minval=bounds[0], maxval=bounds[1])
        state = strategy.init(init_key, members, function(members), params)
        return evolve(strategy, params, state, function, key, generations - 1)

    return one_run


def _on_task(make, runs, population, size, generations, task=SPHERE, **settings):
    function = function_of(task)
    strategy = make(population, jnp.zeros(size))
    params = strategy.default_params.replace(**settings)
    one_run = from_population(strategy, params, function, generations, task.bounds)
    return batched(one_run, runs, population * generations)


def real_ga(**sizes):
    make = functools.partial(algorithms.SimpleGA, std_schedule=optax.constant_schedule(GA_SIGMA))
    return _on_task(make, crossover_rate=0.5, **sizes)


def adaptive_ga(**sizes):
    return _on_task(algorithms.SAMR_GA, **sizes)


def _de_settings(weight):
    weights = dict.fromkeys(
        ("differential_weight", "differential_weight_min", "differential_weight_max"), weight
    )
    return {"elitism": False, "crossover_rate": 0.9, **weights}


def de(**sizes):
    return _on_task(algorithms.DifferentialEvolution, **_de_settings(0.5), **sizes)


def cma(runs, population, size, generations, task=SPHERE):
    function = function_of(task)
    strategy = algorithms.CMA_ES(population, jnp.zeros(size))
    params = strategy.default_params

    def one_run(key):
        state = strategy.init(key, jnp.full(size, CMA_START), params)
        return evolve(strategy, params, state, function, key, generations)

    return batched(one_run, runs, population * generations)


def compiling(**sizes):
    return after(jax.clear_caches, real_ga(**sizes))


def _bbob(function, size, count):
    """`(instance, points) -> values`. It is our function, since evosax's differ from COCO's."""
    from evojax_core.problems import bbob

    instances = [bbob(function, size, instance + 1) for instance in range(count)]
    data = [jnp.stack(arrays) for arrays in zip(*(p.args for p in instances), strict=True)]
    return lambda instance, points: jax.vmap(
        lambda x: instances[0].fn(x, *(array[instance] for array in data))
    )(points)


def bbob_cma(runs, population, size, generations):
    """All functions and instances advance in one loop, which suits a GPU best."""
    jax.config.update("jax_enable_x64", True)
    strategy = algorithms.CMA_ES(population, jnp.zeros(size))
    params = strategy.default_params.replace(std_init=2.0)
    instances = jnp.arange(runs // 24)
    functions = [jax.vmap(_bbob(number, size, len(instances))) for number in range(1, 25)]

    def start(key):
        return strategy.init(key, jax.random.uniform(key, (size,), minval=-4, maxval=4), params)

    def generation(state, key):
        ask_keys, tell_keys = jax.random.split(key, (2, runs))
        points, state = jax.vmap(strategy.ask, (0, 0, None))(ask_keys, state, params)
        pairs = zip(functions, jnp.split(points, 24), strict=True)
        values = jnp.concatenate([function(instances, own) for function, own in pairs])
        tell = jax.vmap(strategy.tell, (0, 0, 0, 0, None))
        return tell(tell_keys, points, values, state, params)[0], None

    @jax.jit
    def program(key):
        state = jax.vmap(start)(jax.random.split(key, runs))
        return jax.lax.scan(generation, state, jax.random.split(key, generations))[0].best_fitness

    return lambda: (runs * population * generations, np.asarray(program(jax.random.key(0))))


def bbob_sweep(runs, population, size, generations):
    """One compilation an algorithm, with instances and weights batched, and a thread for each."""
    jax.config.update("jax_enable_x64", True)
    cma = algorithms.CMA_ES(CMA_POPULATION, jnp.zeros(size))
    de = algorithms.DifferentialEvolution(population, jnp.zeros(size))
    cma_params, de_params = cma.default_params.replace(std_init=2.0), de.default_params

    branches = [_bbob(function, size, runs) for function in range(1, 25)]

    def objective(function, instance):
        return lambda points: jax.lax.switch(function, branches, instance, points)

    def cma_run(function, instance, key):
        state = cma.init(key, jax.random.uniform(key, (size,), minval=-4, maxval=4), cma_params)
        steps = population * generations // CMA_POPULATION
        return evolve(cma, cma_params, state, objective(function, instance), key, steps)

    def de_runs(function, instance, key):
        def one(weight):
            params = de_params.replace(**_de_settings(weight))
            return from_population(de, params, objective(function, instance), generations)(key)

        return jax.vmap(one)(jnp.array(DE_WEIGHTS))

    programs = [jax.jit(jax.vmap(run, (None, 0, 0))) for run in (cma_run, de_runs)]
    instances, keys = jnp.arange(runs), jax.random.split(jax.random.key(0), runs)

    def on_all_functions(program):
        return [np.asarray(program(function, instances, keys)) for function in range(24)]

    def work():
        with ThreadPoolExecutor() as pool:
            best = list(pool.map(on_all_functions, programs))
        errors = np.concatenate([np.ravel(values) for values in best])
        return len(errors) * population * generations, errors

    return work
