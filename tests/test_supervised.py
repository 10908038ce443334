"""Fitting models to data, and choosing their inputs and sizes."""

import equinox as eqx
import jax
import numpy as np
import pytest
from sklearn import datasets, metrics

import evojax_core as evo
from evojax_core import problems


def test_the_defaults_read_digits_that_they_never_saw(key):
    images, labels = datasets.load_digits(return_X_y=True)
    order = np.random.default_rng(1).permutation(len(labels))
    seen, unseen = ((images[rows] / 16, labels[rows]) for rows in (order[400:], order[:400]))
    problem = problems.supervised(eqx.nn.MLP(64, 10, 32, 1, key=key), *seen, held_out=unseen)
    result = evo.run(evo.OpenES(), problem, generations=1500)
    accuracy = np.mean(np.asarray(jax.vmap(result.mean)(unseen[0])).argmax(axis=1) == unseen[1])
    assert result.best.held_out == pytest.approx(accuracy, abs=0.003)
    assert accuracy >= 0.95


@pytest.mark.parametrize("outputs", [1, "scalar"])
def test_one_output_is_the_log_odds_of_two_classes(outputs, key):
    inputs = np.random.default_rng(0).normal(size=(50, 3)).astype(np.float32)
    model, labels = eqx.nn.Linear(3, outputs, key=key), inputs[:, 0] > 0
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
    model, inputs = eqx.nn.Linear(2, 2, key=key), np.ones((10, 2))
    for message, data in {
        "needs 3 outputs": (inputs, np.arange(10) % 3),
        "first layer": (np.ones((10, 5)), np.arange(10) % 2),
        "10 rows of inputs, but 9": (inputs, np.zeros(9)),
        "Row 3 of targets": (inputs, np.where(np.arange(10) == 3, np.nan, 1)),
        "counted from 0": (inputs, -np.ones(10, int)),
    }.items():
        with pytest.raises(ValueError, match=message):
            problems.supervised(model, *data)
