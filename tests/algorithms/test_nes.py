"""OpenES, PGPE and SNES, and noise of low rank on an unchanged model."""

import chex
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import stats

import evojax_core as evo
from evojax_core.algorithms.nes.perturbations import Perturbations
from evojax_core.experiment.runtime import executable
from evojax_core.kernels.sorting import rank_utilities
from evojax_core.kernels.xla import target

X = np.float32(np.random.default_rng(0).normal(size=(5, 6)))
IMAGES = np.float32(np.random.default_rng(0).normal(size=(2, 4, 9, 7)))
TOKENS = np.array([[1, 5, 1], [9, 0, -1]])
UNBOUNDED = evo.Real(shape=3, start=[1.0, -2.0, 0.5])


def one_generation(algorithm, costs_of, key):
    """Returns the candidates' noise, their ranks, and the state after one generation."""
    algorithm = algorithm.fitted(UNBOUNDED)
    seeds = evo.Population(jnp.zeros((0, 3)), jnp.zeros(0))

    @jax.jit
    def generation():
        candidates, pending = algorithm.ask(UNBOUNDED, algorithm.init(UNBOUNDED, seeds, key), key)
        scored = evo.Population(candidates, costs_of(candidates))
        return scored, algorithm.tell(UNBOUNDED, pending, scored, key)

    scored, state = jax.device_get(generation())
    return (scored.genomes - UNBOUNDED.start) / 0.1, stats.rankdata(scored.costs) - 1, state


def test_openes_takes_the_papers_step(key):
    settings = {"sigma": 0.1, "learning_rate": 0.03, "optimizer": optax.sgd, "weight_decay": 0.2}
    algorithm = evo.OpenES(population_size=20, **settings)
    noise, ranks, state = one_generation(
        algorithm, lambda x: jnp.round((x * x).sum(axis=1), 1), key
    )
    assert len(set(ranks)) < 20
    np.testing.assert_allclose(noise[::2], -noise[1::2], atol=1e-5)
    gradient = (ranks / 19 - 0.5) @ noise / (20 * 0.1) + 0.2 * UNBOUNDED.start
    np.testing.assert_allclose(state.mean, UNBOUNDED.start - 0.03 * gradient, atol=1e-5)


@pytest.mark.parametrize(
    ("settings", "size"), [({"population_size": 20}, 20), ({"mirrored": False}, 7)]
)
def test_snes_takes_the_papers_step(settings, size, key):
    noise, ranks, state = one_generation(
        evo.SNES(sigma=0.1, **settings), lambda x: x[:, 0] ** 4, key
    )
    assert len(noise) == size
    assert np.allclose(noise[0], -noise[1], atol=1e-4) == (size == 20)
    weights = np.maximum(np.log(size / 2 + 1) - np.log(ranks + 1), 0)
    utilities = weights / weights.sum() - 1 / size
    rate = (3 + np.log(3)) / (5 * np.sqrt(3))
    np.testing.assert_allclose(state.mean, UNBOUNDED.start + 0.1 * utilities @ noise, atol=1e-5)
    np.testing.assert_allclose(
        state.relative_sigma, np.exp(rate / 2 * utilities @ (noise**2 - 1)), 1e-4
    )


def test_pgpe_without_shaping_takes_the_papers_step(key):
    settings = {"optimizer": optax.sgd(0.3), "sigma_rate": 0.05, "fitness_shaping": False}
    algorithm = evo.PGPE(population_size=20, sigma=0.1, **settings)
    noise, _, state = one_generation(algorithm, lambda x: (x * x).sum(axis=1), key)
    rewards = -((UNBOUNDED.start + 0.1 * noise) ** 2).sum(axis=1)
    rewards -= rewards.mean()
    np.testing.assert_allclose(
        state.mean, UNBOUNDED.start + 0.3 * rewards @ (0.1 * noise) / 20, 1e-5
    )
    np.testing.assert_allclose(state.relative_sigma, 1 + 0.05 * rewards @ (noise**2 - 1) / 20, 1e-5)


@pytest.mark.parametrize("rate", [None, 0.5])
@pytest.mark.parametrize("cls", [evo.OpenES, evo.PGPE, evo.SNES])
def test_weight_decay_balances_the_gradient_of_the_expected_rank(cls, rate, key):
    algorithm = cls(population_size=20, sigma=0.1, learning_rate=rate, optimizer=optax.sgd)
    noise, ranks, plain = one_generation(algorithm, lambda x: -x[:, 0], key)
    gradient = algorithm.utilities()[ranks.astype(int)] @ noise[:, 0] / 0.1
    decaying = algorithm.replace(weight_decay=gradient / UNBOUNDED.start[0])
    assert plain.mean[0] > 1.0005
    assert one_generation(decaying, lambda x: -x[:, 0], key)[2].mean[0] == pytest.approx(
        1, abs=1e-6
    )


def test_unmirrored_implicit_noise_gives_the_same_sums(key):
    scale = jnp.full(3, 0.5)
    candidates = Perturbations(
        jnp.array(UNBOUNDED.start), scale, jax.random.split(key, 5), None, (1,)
    )
    weights = jnp.arange(5.0)

    @jax.jit
    def measured():
        solutions = candidates.map(UNBOUNDED, lambda x, _: x)
        return (
            candidates.built(UNBOUNDED),
            solutions,
            candidates.moments(UNBOUNDED, weights, None)[0],
        )

    genomes, solutions, total = jax.device_get(measured())
    np.testing.assert_allclose(solutions, genomes, atol=1e-6)
    np.testing.assert_allclose(total, np.arange(5) @ (genomes - UNBOUNDED.start) / 0.5, atol=1e-4)


def test_pgpe_narrows_only_the_variables_that_matter(key):
    algorithm = evo.PGPE(population_size=2000, sigma=0.1, sigma_rate=0.5)
    sigmas = one_generation(algorithm, lambda x: (x[:, 0] - 1) ** 2, key)[2].relative_sigma
    assert sigmas[0] < 0.9 < 0.97 < sigmas[1:].min()


@pytest.mark.parametrize("cls", [evo.OpenES, evo.PGPE])
def test_the_default_rate_makes_progress_with_many_variables(cls):
    result = evo.run(cls(population_size=16), evo.problems.sphere(3000), generations=1500)
    # A uniform point of the box has a mean square of 5.12² / 3.
    assert (result.mean**2).mean() < 5.12**2 / 3 / 3


def test_ties_share_their_utility():
    shared = rank_utilities(np.float32([8, 4, 2, 1, 0]), jnp.float32([3, 1, 3, 0, 3]))
    np.testing.assert_array_equal(shared, [1, 4, 1, 8, 1])


@pytest.mark.parametrize("cls", [evo.OpenES, evo.PGPE, evo.SNES])
def test_a_constant_objective_moves_nothing(cls, key):
    state = one_generation(cls(sigma=0.1), lambda x: jnp.ones(len(x)), key)[2]
    np.testing.assert_array_equal(state.mean, UNBOUNDED.start)
    np.testing.assert_allclose(state.relative_sigma, 1, rtol=1e-6)


def test_rates_sweep_in_one_compilation_with_schedules_and_ready_optimisers(compilations, tmp_path):
    problem = evo.problems.sphere(5)
    grid = evo.grid(evo.OpenES, sigma=[0.01, 0.1], learning_rate=[1e-4, 0.1], optimizer="lion")
    medians = evo.sweep(grid, problem, generations=100, runs=3).summary()["median"]
    assert compilations.count("jit(chunk)") == 1
    assert medians[[1, 3]].max() < 0.1 < 1 < medians[[0, 2]].min()

    falling = optax.cosine_decay_schedule(0.3, 150)
    settings = {"generations": 150, "checkpoint": tmp_path}
    ready = evo.run(evo.OpenES(sigma=0.01, optimizer=optax.adam(falling)), problem, **settings)
    scheduled = evo.run(evo.OpenES(sigma=0.01, learning_rate=falling), problem, generations=150)
    assert max(abs(ready.mean).max(), abs(scheduled.mean).max()) < 0.01
    other = optax.adam(optax.cosine_decay_schedule(0.2, 150))
    with pytest.raises(evo.CheckpointError, match="optimizer"):
        evo.run(evo.OpenES(sigma=0.01, optimizer=other), problem, **settings)


def _recurrent(w):
    def step(h, x):
        return jnp.tanh(h @ w["square"] + w["wide"].T @ x), h.sum()

    h, sums = jax.lax.scan(step, jnp.ones(8), X)
    again = jax.lax.while_loop(lambda c: c[0] < 3, lambda c: (c[0] + 1, w["square"] @ c[1]), (0, h))
    return again[1].sum() + sums.sum()


def _dilated_convolution(w):
    kernel = w["cube"].reshape(6, 2, 2, 5).transpose(2, 3, 1, 0)
    layout = "NHCW", "HWIO", "CNWH"
    padding = (2, -1), (3, 4)
    images = IMAGES[:, :, :2]
    return jax.lax.conv_general_dilated(images, kernel, (2, 1), padding, (1, 2), (2, 3), layout)


# Uses of the weights, with whether they need no perturbed matrix to be built.
USES = {
    "layers": (lambda w: jax.nn.relu(X @ w["wide"] + w["bias"]) @ w["square"].T, True),
    "from the left": (lambda w: jax.vmap(lambda x: w["square"] @ (x @ w["wide"]))(X), True),
    "nested calls": (jax.jit(jax.checkpoint(lambda w: jnp.tanh(X @ w["wide"]))), True),
    "heads": (lambda w: jnp.einsum("bi,ihd->hbd", X, w["cube"]), True),
    "two axes": (lambda w: jnp.einsum("ihd,hd->i", w["cube"], jnp.ones((4, 5))), True),
    "loops": (_recurrent, True),
    "lookup": (lambda w: w["square"][TOKENS] @ w["square"].T, True),
    "lookup past the end": (lambda w: jnp.take(w["wide"], TOKENS, 1, fill_value=0), True),
    "single entries": (lambda w: w["cube"][TOKENS % 6, 1, TOKENS % 5], True),
    "lookup in a loop": (lambda w: jax.lax.map(lambda i: w["wide"][i], TOKENS[0]), True),
    "fused heads": (lambda w: [X @ part for part in jnp.split(w["wide"], [3], 1)][1], True),
    "slices": (lambda w: X[:, :3] @ w["wide"][::2, 1:], True),
    "reshaped": (lambda w: jnp.tensordot(X, w["cube"].reshape(6, 2, 10), 1), True),
    "stacked layers": (lambda w: jax.lax.map(lambda layer: X[:, :4] @ layer, w["cube"]), True),
    "batch axes": (lambda w: jnp.einsum("ihd,di->ih", w["cube"], X), True),
    "convolution": (lambda w: jax.lax.conv(IMAGES[..., 0], w["cube"], (1,), "SAME"), True),
    "dilated convolution": (_dilated_convolution, True),
    "grouped convolution": (
        lambda w: jax.lax.conv_general_dilated(
            IMAGES.reshape(1, 8, -1), w["cube"], (1,), "SAME", feature_group_count=2
        ),
        False,
    ),
    "mixing reshape": (lambda w: X[:, :4] @ w["wide"].reshape(4, 12), False),
    "both sides": (lambda w: w["wide"] @ w["square"], False),
    "penalty": (lambda w: (w["wide"] ** 2).sum(), False),
    "branch": (
        lambda w: jax.lax.cond(w["bias"][0] > 0, lambda: X @ w["wide"], lambda: -X @ w["wide"]),
        False,
    ),
}


def network():
    shapes = {"wide": (6, 8), "square": (8, 8), "bias": (8,), "cube": (6, 4, 5)}
    generator = np.random.default_rng(1)
    return evo.Weights({n: np.float32(generator.normal(0, 0.4, s)) for n, s in shapes.items()})


def perturbations(space, rank, key, pairs=3):
    return Perturbations(
        jnp.array(space.start), jnp.array(space.spread), jax.random.split(key, pairs), rank
    )


@pytest.mark.parametrize("rank", [None, 2])
def test_every_use_of_a_weight_equals_the_weights_built_in_full(rank, key):
    space = network()

    def every(weights):
        return {name: use(weights) for name, (use, _) in USES.items()}

    @jax.jit
    def both():
        candidates = perturbations(space, rank, key)
        with jax.default_matmul_precision("highest"):
            dense = jax.vmap(lambda genome: every(space.decode(genome)))(candidates.built(space))
            return candidates.map(space, lambda weights, _: every(weights)), dense

    implicit, dense = both()
    chex.assert_trees_all_close(implicit, dense, rtol=1e-3, atol=1e-4)
    for name in USES:
        assert np.ptp(dense[name], axis=0).max() > 0.1


@pytest.mark.parametrize("name", USES)
def test_products_never_build_a_perturbed_matrix(name, key):
    use, stays_factored = USES[name]
    space = network()
    jaxpr = jax.make_jaxpr(
        lambda: perturbations(space, 1, key, 7).map(space, lambda w, _: use(w))
    )()
    matrices = [f"[7,2,{shape}]" for shape in ("6,8", "8,6", "8,8", "6,4,5")]
    assert any(matrix in str(jaxpr) for matrix in matrices) != stays_factored


@pytest.mark.parametrize("rank", [None, 2])
def test_noise_has_its_rank_and_variance_and_sums_in_microbatches(rank, key):
    space = network()
    weights = jnp.linspace(-1, 2, 2001)
    candidates = perturbations(space, rank, key, 2001)

    @jax.jit
    def measured():
        with target.traced_for(target.Target(microbatch_bytes=20_000)):
            sums = candidates.moments(space, weights, None if rank else weights)
            return candidates.built(space), sums, candidates.map(space, lambda w, _: w["bias"])

    genomes, (linear, squares), biases = jax.device_get(measured())
    noise = (genomes[::2] - space.start) / space.spread
    assert np.linalg.matrix_rank(space.decode(noise[0])["square"], 1e-4) == (rank or 8)
    np.testing.assert_allclose(noise.var(axis=0).mean(), 1, atol=0.04)
    np.testing.assert_allclose(linear, np.asarray(weights) @ noise, atol=0.01)
    np.testing.assert_allclose(biases, space.decode(genomes)["bias"], atol=1e-6)
    if not rank:
        np.testing.assert_allclose(squares, np.asarray(weights) @ noise**2, rtol=1e-3)


def test_rank_one_trains_and_its_best_is_a_real_candidate(key):
    model = eqx.nn.MLP(6, 1, 16, 1, key=key)
    problem = evo.problems.supervised(model, X, X[:, 0], held_out=0)
    result = evo.run(
        evo.OpenES(rank=1, sigma=0.01, learning_rate=0.01), problem, generations=100, runs=2
    )
    first = jax.tree.map(lambda x: x[0] if eqx.is_array(x) else x, result.best.solution)
    assert problem.evaluate(first) == pytest.approx(result.best.value[0], abs=1e-5)
    assert (result.best.value < 0.01 * problem.evaluate(model)).all()
    assert (result.population.solutions, result.population.values.shape) == (None, (2, 128))


@pytest.mark.slow
def test_memory_does_not_grow_with_the_population(key, monkeypatch):
    needed = []
    call = executable.Executable.__call__
    monkeypatch.setattr(
        executable.Executable,
        "__call__",
        lambda self, *a: needed.append(self.device_bytes) or call(self, *a),
    )
    problem = evo.Problem(lambda w: (X @ w).sum(), evo.Weights(np.ones((6, 40_000), np.float32)))
    with jax.default_device(jax.devices("cpu")[0]):
        evo.run(evo.PGPE(population_size=1024), problem, generations=1)
    assert needed[0] < 0.1 * 1024 * 240_000 * 4
