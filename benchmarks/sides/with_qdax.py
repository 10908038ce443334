"""QDax at its best: `jit(vmap(scan))`, with no metrics on the way."""

import functools

import jax
import jax.numpy as jnp
from qdax.core.containers.mapelites_repertoire import compute_euclidean_centroids
from qdax.core.emitters.mutation_operators import isoline_variation
from qdax.core.emitters.standard_emitters import MixingEmitter
from qdax.core.map_elites import MAPElites

from benchmarks.sides.common import GRID, arm
from benchmarks.sides.plain_jax import batched


def map_elites(runs, population, size, generations):
    variation = functools.partial(
        isoline_variation, iso_sigma=0.01, line_sigma=0.2, minval=0.0, maxval=1.0
    )
    search = MAPElites(
        lambda genotypes, key: (*jax.vmap(functools.partial(arm, jnp))(genotypes), {}),
        MixingEmitter(lambda x, key: x, variation, 1.0, population),
        lambda repertoire: {},
    )
    centroids = compute_euclidean_centroids(GRID, 0.0, 1.0)

    def one_run(key):
        sample_key, init_key, key = jax.random.split(key, 3)
        start = search.init(jax.random.uniform(sample_key, (population, size)), centroids, init_key)
        values = jax.lax.scan(search.scan_update, (*start[:2], key), length=generations - 1)[0][0]
        return jnp.where(jnp.isfinite(values.fitnesses), values.fitnesses, 0).sum()

    return batched(one_run, runs, population * generations)
