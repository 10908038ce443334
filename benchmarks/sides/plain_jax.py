"""The same algorithms as a careful user would write them in JAX, with no library."""

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.sides.common import BOUND, sphere


def batched(one_run, runs, evaluations):
    """`jit(vmap(one_run))` over a key a run, with the results fetched to the host."""
    program = jax.jit(jax.vmap(one_run))
    keys = jax.random.split(jax.random.key(0), runs).block_until_ready()
    return lambda: (runs * evaluations, np.asarray(program(keys)))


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
