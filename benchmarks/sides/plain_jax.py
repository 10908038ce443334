"""The same algorithms as a careful user would write them in JAX, with no library."""

import math

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.sides.common import BOUND, GA_SIGMA, SPHERE, sphere


def batched(one_run, runs, evaluations):
    """`jit(vmap(one_run))` with the runs split among the devices, and the results on the host."""
    devices = jax.devices()[: math.gcd(runs, jax.device_count())]
    split = jax.NamedSharding(jax.sharding.Mesh(devices, "runs"), jax.P("runs"))
    specs = {"in_specs": split.spec, "out_specs": split.spec, "check_vma": False}
    program = jax.jit(jax.shard_map(jax.vmap(one_run), mesh=split.mesh, **specs))
    keys = jax.device_put(jax.random.split(jax.random.key(0), runs), split).block_until_ready()
    return lambda: (runs * evaluations, np.asarray(program(keys)))


def function_of(task):
    """The task's function. JAX is switched to the task's precision."""
    jax.config.update("jax_enable_x64", task.dtype == "float64")
    return task.function(jnp)


def bit_ga(runs, population, size, generations):
    def generation(bits, key):
        pick, cross, flip = jax.random.split(key, 3)
        fitness = bits.sum(axis=1)
        first, second = jax.random.randint(pick, (2, population), 0, population)
        mothers, fathers = jnp.split(
            bits[jnp.where(fitness[first] >= fitness[second], first, second)], 2
        )
        mask = jax.random.bernoulli(cross, 0.5, mothers.shape)
        children = jnp.concatenate(
            [jnp.where(mask, mothers, fathers), jnp.where(mask, fathers, mothers)]
        )
        return children ^ jax.random.bernoulli(flip, 1 / size, children.shape), fitness.max()

    def one_run(key):
        start, rest = jax.random.split(key)
        bits = jax.random.bernoulli(start, 0.5, (population, size))
        bits, best = jax.lax.scan(generation, bits, jax.random.split(rest, generations - 1))
        return jnp.maximum(best.max(), bits.sum(axis=1).max())

    return batched(one_run, runs, population * generations)


def adaptive_es(runs, population, size, generations):
    parents = population // 4

    def generation(carry, key):
        genes, sigmas, costs = carry
        pick, adapt, step = jax.random.split(key, 3)
        chosen = jax.lax.top_k(-costs, parents)[1][
            jax.random.randint(pick, (population,), 0, parents)
        ]
        sigmas = sigmas[chosen] * jnp.exp(jax.random.normal(adapt, (population,)) / size**0.5)
        genes = genes[chosen] + sigmas[:, None] * jax.random.normal(step, genes.shape)
        genes = jnp.clip(genes, -BOUND, BOUND)
        costs = sphere(genes)
        return (genes, sigmas, costs), costs.min()

    def one_run(key):
        start, rest = jax.random.split(key)
        genes = jax.random.uniform(start, (population, size), minval=-BOUND, maxval=BOUND)
        carry = genes, jnp.ones(population), sphere(genes)
        return jax.lax.scan(generation, carry, jax.random.split(rest, generations - 1))[1].min()

    return batched(one_run, runs, population * generations)


def _looped(generation, start, runs, population, generations, best=jnp.max):
    def one_run(key):
        start_key, key = jax.random.split(key)
        return best(
            jax.lax.scan(generation, start(start_key), jax.random.split(key, generations))[1]
        )

    return batched(one_run, runs, population * generations)


def bit_distribution(runs, population, size, generations, fraction, rate):
    def generation(probabilities, key):
        bits = jax.random.bernoulli(key, probabilities, (population, size))
        values, best = jax.lax.top_k(bits.sum(axis=1).astype(float), round(fraction * population))
        probabilities += rate * (bits[best].mean(axis=0) - probabilities)
        return jnp.clip(probabilities, 1 / size, 1 - 1 / size), values[0]

    return _looped(generation, lambda _: jnp.full(size, 0.5), runs, population, generations)


def cem(runs, population, size, generations):
    def generation(distribution, key):
        mean, deviation = distribution
        points = mean + deviation * jax.random.normal(key, (population, size))
        points = jnp.clip(points, -BOUND, BOUND)
        values, best = jax.lax.top_k(-sphere(points), population // 4)
        steps = points[best] - mean
        variance = 0.3 * deviation**2 + 0.7 * (steps**2).mean(axis=0)
        return (mean + 0.7 * steps.mean(axis=0), jnp.sqrt(variance)), -values[0]

    def start(key):
        return jax.random.uniform(key, (size,), minval=-BOUND, maxval=BOUND), jnp.full(
            size, BOUND / 2
        )

    return _looped(generation, start, runs, population, generations, jnp.min)


def clonal(runs, population, size, generations):
    """CLONALG with 20 antibodies, 30 clones of the best, and 2 newcomers."""
    owners = np.arange(20).repeat(np.round(30 / np.arange(1, 21)).astype(int))

    def generation(carry, key):
        antibodies, costs = carry
        scale_key, step_key, new_key = jax.random.split(key, 3)
        scales = jnp.exp(2 * owners / 19 - 2) * 2 ** (
            -12 * jax.random.uniform(scale_key, owners.shape) ** 2
        )
        steps = BOUND / 2 * scales[:, None] * jax.random.normal(step_key, (len(owners), size))
        clones = jnp.clip(antibodies[owners] + steps, -BOUND, BOUND)
        own = jnp.where(np.arange(20)[:, None] == owners, sphere(clones), jnp.inf)
        antibodies = jnp.where((own.min(1) <= costs)[:, None], clones[own.argmin(1)], antibodies)
        new = jax.random.uniform(new_key, (2, size), minval=-BOUND, maxval=BOUND)
        costs, kept = jax.lax.top_k(-jnp.minimum(own.min(1), costs), 18)
        return (jnp.concatenate([antibodies[kept], new]), jnp.append(-costs, sphere(new))), -costs[
            0
        ]

    def start(key):
        antibodies = jax.random.uniform(key, (20, size), minval=-BOUND, maxval=BOUND)
        return antibodies, sphere(antibodies)

    return _looped(generation, start, runs, len(owners) + 2, generations, jnp.min)


def real_ga(runs, population, size, generations, task=SPHERE):
    function, (low, high) = function_of(task), task.bounds

    def generation(genes, key):
        pick, cross, step = jax.random.split(key, 3)
        costs = function(genes)
        better = jnp.argsort(costs)[jax.random.randint(pick, (2, population), 0, population // 2)]
        genes = jnp.where(jax.random.bernoulli(cross, 0.5, genes.shape), *genes[better])
        genes += GA_SIGMA * jax.random.normal(step, genes.shape)
        return jnp.clip(genes, low, high), costs.min()

    def start(key):
        return jax.random.uniform(key, (population, size), minval=low, maxval=high)

    return _looped(generation, start, runs, population, generations, jnp.min)
