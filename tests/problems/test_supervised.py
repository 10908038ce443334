"""Fitting models to data, and choosing their inputs and sizes."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen, nnx
from scipy import special
from sklearn import datasets, metrics

import evojax_core as evo
from evojax_core import problems

pytestmark = pytest.mark.usefixtures("optimised")


@pytest.mark.slow
def test_the_defaults_read_digits_that_they_never_saw(key):
    images, labels = datasets.load_digits(return_X_y=True)
    order = np.random.default_rng(1).permutation(len(labels))
    training, test_set = ((images[rows] / 16, labels[rows]) for rows in (order[400:], order[:400]))
    problem = problems.supervised(eqx.nn.MLP(64, 10, 32, 1, key=key), *training, held_out=test_set)
    result = evo.run(evo.OpenES(), problem, generations=1500)
    accuracy = np.mean(np.asarray(jax.vmap(result.mean)(test_set[0])).argmax(axis=1) == test_set[1])
    assert result.best.held_out == pytest.approx(accuracy, abs=0.003)
    assert accuracy >= 0.95


@pytest.mark.parametrize("outputs", [1, "scalar"])
def test_one_output_is_the_log_odds_of_two_classes(outputs, key):
    inputs = np.random.default_rng(0).normal(size=(50, 3)).astype(np.float32)
    model = eqx.nn.Linear(3, outputs, key=key)
    labels = inputs[:, 0] > 0
    problem = problems.supervised(model, inputs, labels, held_out=(inputs, labels))
    odds = np.exp(jax.vmap(model)(inputs)).ravel()
    assert problem.evaluate(model) == pytest.approx(metrics.log_loss(labels, odds / (1 + odds)))
    assert problem.held_out.evaluate(model) == pytest.approx(np.mean((odds > 1) == labels))


def test_a_generation_shares_its_batch():
    def ignoring(weights, inputs):
        return 0 * weights * inputs

    targets = np.arange(100.0)
    problem = problems.supervised(
        np.ones(1), targets[:, None], targets, batch_size=5, apply=ignoring
    )
    result = evo.run(evo.RandomSearch(), problem, generations=4)
    assert np.ptp(result.population.values) == 0
    assert len(set(result.history.mean)) == 4


def test_feature_selection_finds_the_columns_that_matter():
    inputs = np.random.default_rng(0).normal(size=(300, 20)) * np.logspace(-3, 3, 20)
    targets = inputs[:, [0, 7, 19]] @ (1 / inputs[:, [0, 7, 19]].std(axis=0))
    targets += np.random.default_rng(1).normal(0, 0.3, 300)
    result = evo.run(
        evo.GA(population_size=30), problems.feature_selection(inputs, targets), generations=40
    )
    assert np.flatnonzero(result.best.solution).tolist() == [0, 7, 19]
    assert result.best.held_out == pytest.approx(0.3**2, rel=0.4)


def test_architecture_search_finds_that_rings_need_width():
    inputs, labels = datasets.make_circles(300, noise=0.05, factor=0.4, random_state=0)
    problem = problems.architecture_search(inputs, labels, layers=2, widths=[1, 8], steps=100)
    result = evo.run(evo.RandomSearch(population_size=24), problem, generations=1)
    design = result.best.solution
    assert (design["widths"][: design["layers"]] == 8).all()
    assert result.best.aux["parameters"] == {1: 24 + 18, 2: 24 + 72 + 18}[int(design["layers"])]
    assert result.best.held_out > 0.95
    narrow = result.population.solutions["widths"][:, 0] == 1
    assert result.population.values[narrow].min() > 0.3


def test_data_that_does_not_fit_is_refused(key):
    model = eqx.nn.Linear(2, 2, key=key)
    inputs = np.ones((10, 2))
    for message, data in {
        "needs 3 outputs": (inputs, np.arange(10) % 3),
        "first layer": (np.ones((10, 5)), np.arange(10) % 2),
        "10 rows of inputs, but 9": (inputs, np.zeros(9)),
        "Row 3 of targets": (inputs, np.where(np.arange(10) == 3, np.nan, 1)),
        "counted from 0": (inputs, -np.ones(10, int)),
    }.items():
        with pytest.raises(ValueError, match=message):
            problems.supervised(model, *data)


class NNXNet(nnx.Module):
    def __init__(self):
        rngs = nnx.Rngs(0)
        self.hidden = nnx.Linear(2, 16, rngs=rngs)
        self.norm = nnx.BatchNorm(16, rngs=rngs)
        self.dropout = nnx.Dropout(0.2, rngs=rngs)
        self.head = nnx.Linear(16, 2, rngs=rngs)

    def __call__(self, x):
        return self.head(self.dropout(jax.nn.relu(self.norm(self.hidden(x)))))


class LinenNet(linen.Module):
    @linen.compact
    def __call__(self, x, train):
        x = linen.BatchNorm(use_running_average=not train)(linen.Dense(16)(x))
        return linen.Dense(2)(linen.Dropout(0.2, deterministic=not train)(jax.nn.relu(x)))


def equinox_net(mode):
    keys = jax.random.split(jax.random.key(0))
    layers = [
        eqx.nn.Linear(2, 16, key=keys[0]),
        eqx.nn.BatchNorm(16, "examples", mode=mode),
        eqx.nn.Lambda(jax.nn.relu),
        eqx.nn.Dropout(0.2),
        eqx.nn.Linear(16, 2, key=keys[1]),
    ]
    model = eqx.nn.Sequential(layers)
    return model, eqx.nn.State(model)


def nnx_inference(model, inputs):
    model.eval()
    return model(inputs)


def equinox_inference(pair, inputs):
    return jax.vmap(lambda x: eqx.nn.inference_mode(pair[0])(x, pair[1])[0])(inputs)


# How each model is made, and how its own library runs it in inference mode.
STATEFUL = {
    "NNX": (NNXNet, nnx_inference),
    "Linen": (LinenNet, lambda variables, x: LinenNet().apply(variables, x, train=False)),
    "Equinox ema": (lambda: equinox_net("ema"), equinox_inference),
    "Equinox batch": (lambda: equinox_net("batch"), equinox_inference),
}


@jax.numpy_dtype_promotion("standard")
@pytest.mark.parametrize(
    ("name", "rank"), [("NNX", None), ("Linen", 1), ("Equinox ema", None), ("Equinox batch", 1)]
)
def test_the_returned_model_has_statistics_that_fit_it(name, rank):
    inputs, labels = datasets.make_moons(800, noise=0.1, random_state=0)
    # Far from BatchNorm's first statistics, so that stale ones cannot classify.
    inputs = np.float32(inputs + 5)
    make, in_inference = STATEFUL[name]
    test_set = inputs[400:], labels[400:]
    problem = problems.supervised(make(), inputs[:400], labels[:400], held_out=test_set)
    best = evo.run(evo.OpenES(population_size=64, rank=rank), problem, generations=150).best
    accuracy = np.mean(np.argmax(in_inference(best.solution, test_set[0]), axis=1) == test_set[1])
    assert best.held_out == pytest.approx(accuracy)
    assert accuracy > 0.85


@jax.numpy_dtype_promotion("standard")
def test_a_streamed_model_is_chosen_by_its_accuracy_with_its_own_statistics():
    inputs, labels = datasets.make_moons(600, noise=0.1, random_state=0)
    inputs = np.float32(inputs + 5)
    # The last batch is short.
    batches = [[inputs[:400][i : i + 64], labels[:400][i : i + 64]] for i in range(0, 400, 64)]
    problem = problems.supervised(
        NNXNet(), batches=batches, validation=(inputs[400:], labels[400:])
    )
    result = evo.run(evo.OpenES(population_size=64), problem, generations=100)
    predictions = nnx_inference(result.best.solution, inputs[400:]).argmax(axis=1)
    assert result.best.validation == pytest.approx(np.mean(predictions == labels[400:]))
    assert result.best.validation == result.history.validation.max() > 0.85
    assert result.best.held_out is None


def test_streamed_examples_are_checked_like_others(key):
    model = eqx.nn.Linear(2, 2, key=key)
    pair = np.ones((4, 2)), np.arange(4) % 2
    problem = problems.supervised(model, batches=[pair])
    for message, batch in {
        "needs 4 outputs": (pair[0], np.arange(4)),
        "Row 0 of inputs": (np.nan * pair[0], pair[1]),
        "a pair of arrays": {"x": pair[0]},
    }.items():
        with pytest.raises(ValueError, match=message):
            problem.evaluate(model, batch=batch)
    with pytest.raises(TypeError, match="fraction cannot be split"):
        problems.supervised(model, batches=[pair], validation=0.1)
    with pytest.raises(ValueError, match="maximize_validation"):
        problems.supervised(model, *pair, validation=pair, measure=lambda y, t: y.sum())
    regression = problems.supervised(model, pair[0], pair[0], validation=0.3)
    assert (regression.maximize_validation, len(regression.args[0].inputs)) == (False, 2)


def test_statistics_of_a_whole_batch_are_exactly_the_reported_models():
    inputs = np.random.default_rng(0).normal(3, 2, (40, 2)).astype(np.float32)
    problem = problems.supervised(NNXNet(), inputs, inputs, batch_size=None, held_out=0)
    result = evo.run(evo.GA(population_size=10), problem, generations=20, runs=2)
    for run in range(2):
        model = jax.tree.map(lambda leaf, run=run: leaf[run], result.best.solution)
        hidden = np.asarray(model.hidden(inputs))
        np.testing.assert_allclose(model.norm.mean[...], hidden.mean(axis=0), atol=1e-4)
        np.testing.assert_allclose(model.norm.var[...], hidden.var(axis=0), rtol=1e-3)


class LinenMasks(linen.Module):
    training: bool = True

    @linen.compact
    def __call__(self, x):
        return linen.Dropout(0.5, deterministic=not self.training)(linen.Dense(16)(x))


def masking(library, *, training):
    if library == "Linen":
        return LinenMasks(training)
    if library == "NNX":
        rngs = nnx.Rngs(0)
        dropout = nnx.Dropout(0.5, deterministic=not training, rngs=rngs)
        return nnx.Sequential(nnx.Linear(2, 16, rngs=rngs), dropout)
    dropout = eqx.nn.Dropout(0.5, inference=not training)
    return eqx.nn.Sequential([eqx.nn.Linear(2, 16, key=jax.random.key(0)), dropout])


@pytest.mark.parametrize("library", ["NNX", "Linen", "Equinox"])
def test_each_generation_shares_a_fresh_dropout_mask(library):
    def mask_as_number(outputs, targets):
        return jnp.where(outputs[0] == 0, 2 ** jnp.arange(16.0), 0).sum()

    def problem(training):
        model = masking(library, training=training)
        return problems.supervised(model, np.ones((9, 2)), np.ones((9, 16)), loss=mask_as_number)

    result = evo.run(evo.RandomSearch(population_size=4), problem(True), generations=6)
    assert len(set(result.history.mean)) == 6
    assert (np.ptp(result.population.values), result.best.held_out) == (0, 0)
    deterministic = problem(False)
    assert (
        deterministic.noise,
        deterministic.evaluate(deterministic.space.decode(deterministic.space.start)),
    ) == (None, 0)


def test_statistics_of_a_model_in_inference_mode_stay_as_they_are():
    flax_model = NNXNet()
    flax_model.eval()
    inputs = np.ones((10, 2))
    for model in (flax_model, eqx.nn.inference_mode(equinox_net("ema"))):
        problem = problems.supervised(model, inputs, inputs)
        assert (problem.noise, problem.space.context()) == (None, None)


def test_an_apply_that_hides_its_statistics_is_refused():
    def hiding(variables, x):
        return LinenNet().apply(variables, x, True, rngs=jax.random.key(0), mutable=True)[0]

    inputs = np.ones((10, 2), np.float32)
    variables = LinenNet().init(jax.random.key(0), inputs, False)
    assert problems.supervised(variables, inputs, inputs, apply=LinenNet().apply).space.context()
    with pytest.raises(ValueError, match="cannot be tracked"):
        problems.supervised(variables, inputs, inputs, apply=hiding)


@jax.numpy_dtype_promotion("standard")
@pytest.mark.parametrize("name", STATEFUL)
def test_a_policy_acts_in_inference_mode(name):
    def step(key, observation, action):
        return observation, observation, action.sum(), False

    make, in_inference = STATEFUL[name]
    observation = jnp.array([0.3, -0.4])
    open_actions = evo.Real(shape=2)
    problem = problems.rollout(
        lambda key: (observation, observation), step, open_actions, make(), steps=3
    )
    policy = problem.space.decode(problem.space.start)
    value = problem.evaluate(policy)
    assert value == pytest.approx(
        3 * float(in_inference(policy.model, observation[None]).sum()), rel=1e-5
    )


SECONDS = np.random.default_rng(0).integers(0, 100, 300)
UNIX_TIMES = 1_700_000_000 + SECONDS


@jax.numpy_dtype_promotion("standard")
@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.float64])
def test_a_model_sees_every_second_of_unix_times(dtype):
    def shifted(weight, times):
        return weight * times - 1.7e9 + 2e9

    times = UNIX_TIMES.astype(dtype)[:, None]
    problem = problems.supervised(np.float32([1]), times, 2e9 + SECONDS + 0.5, apply=shifted)
    assert problem.evaluate(np.ones(1)) == problem.held_out.evaluate(np.ones(1)) == 0.25
    assert not problems.supervised(np.ones(1), times % 100, SECONDS / 3, apply=jnp.multiply).x64


def test_columns_and_designs_are_chosen_on_unix_times():
    inputs = np.column_stack([np.cos(np.arange(300)), UNIX_TIMES, np.full(300, 0.1)])
    targets = 2e9 + 2 * SECONDS
    selection = problems.feature_selection(inputs, targets, held_out=(inputs, targets))
    assert selection.evaluate([0, 1, 0]) == pytest.approx(0.002, abs=1e-4)
    assert selection.held_out.evaluate([0, 0, 0]) == pytest.approx(targets.var(), rel=0.02)
    search = problems.architecture_search(inputs, targets, layers=1, widths=[8])
    assert search.held_out.evaluate({"layers": 1, "widths": [8]}) < 0.01 * targets.var()


@pytest.mark.parametrize("classes", [3, 20])
def test_sequence_targets_are_scored_without_their_padding(classes):
    generator = np.random.default_rng(0)
    tokens = generator.integers(classes, size=(30, 4))
    targets = np.where(np.arange(4) < generator.integers(1, 5, (30, 1)), tokens[:, ::-1], -100)
    table = np.float32(generator.normal(size=(classes, classes)))
    problem = evo.problems.supervised(
        table, tokens, targets, held_out=(tokens, targets), apply=lambda table, x: table[x]
    )
    logits = table[tokens][targets >= 0]
    labels = targets[targets >= 0]
    expected = metrics.log_loss(labels, special.softmax(logits, axis=1), labels=range(classes))
    assert problem.evaluate(table) == pytest.approx(expected, rel=1e-5)
    assert problem.held_out.evaluate(table) == pytest.approx((logits.argmax(1) == labels).mean())
    with pytest.raises(ValueError, match=rf"shape \(4, {classes}\).*pass floats"):
        evo.problems.supervised(table, tokens, targets, apply=lambda table, x: table[x[:, 0]])
