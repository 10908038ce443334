"""Which settings matter, on effects that are known."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import evojax_core as evo
from evojax_core.analysis import tuning


def effects_of(ranks, **settings):
    columns = {name: pd.Series(values, dtype=object).dropna() for name, values in settings.items()}
    rows = tuning.effects(tuning.Tuned("A", columns, pd.Series(ranks, dtype=float)))
    return {
        name: dict(zip(("explained", "chance", "p", "best"), r, strict=True))
        for _, name, *r in rows
    }


def test_one_setting_is_scipys_analysis_of_variance():
    ranks = np.random.default_rng(0).normal([[0], [0.5], [1]], 1, (3, 10))
    effect = effects_of(ranks.ravel(), kind=np.repeat(["a", "b", "c"], 10))["kind"]
    assert effect["p"] == pytest.approx(stats.f_oneway(*ranks).pvalue)
    assert effect["explained"] == pytest.approx(ranks.mean(axis=1).var() / ranks.var())


def test_a_grid_splits_its_variance_into_settings_and_their_interaction():
    a, b = np.array([[-1, -1, 1, 1], [-1, 1, -1, 1]])
    effects = effects_of(3 * a + 2 * b + a * b, a=a.tolist(), b=b.tolist())
    explained = {name: effect["explained"] for name, effect in effects.items()}
    assert explained == pytest.approx({"a": 9 / 14, "b": 4 / 14, "a × b": 1 / 14})


def test_a_setting_gets_no_credit_for_one_that_it_follows():
    generator = np.random.default_rng(0)
    cause = generator.integers(4, size=200)
    follower = np.where(generator.random(200) < 0.7, cause, generator.integers(4, size=200))
    ranks = cause + generator.normal(0, 0.3, 200)
    effects = effects_of(ranks, cause=cause.tolist(), follower=follower.tolist())
    assert effects["follower"]["explained"] < 0.01 < 0.2 < effects["cause"]["explained"]


def test_an_operator_and_its_own_setting_are_both_seen():
    sigma = np.append(np.linspace(0, 1, 20), [None] * 20)
    ranks = np.append(np.linspace(0, 1, 20), np.full(20, 5))
    effects = effects_of(ranks, operator=["Gaussian"] * 20 + ["Uniform"] * 20, sigma=sigma)
    assert list(effects) == ["operator", "sigma"]
    assert min(effect["explained"] for effect in effects.values()) > 0.9
    assert effects["operator"]["best"] == "Gaussian"


def test_two_hundred_random_settings_stay_readable():
    generator = np.random.default_rng(0)
    draws = zip(10 ** generator.uniform(-4, 1, 200), generator.uniform(0.89, 0.9, 200), strict=True)
    algorithms = [
        evo.GA(
            population_size=10,
            mutation=evo.mutation.Gaussian(sigma),
            crossover=evo.crossover.Uniform(rate=rate),
        )
        for sigma, rate in draws
    ]
    study = evo.sweep(algorithms, evo.problems.sphere(5), generations=40, runs=3)
    first, *others = study.importance().itertuples()
    assert first.setting == "mutation.sigma"
    assert max(other.explained for other in others) < 0.05 < 0.5 < first.explained
    table = study.settings_table()
    assert table["algorithm"].tolist() == study.ranks()["algorithm"].tolist()
    low, high = map(float, first.best.split(" to "))
    assert low < table["mutation.sigma"][:10].median() < high

    panel = study.plot_settings().axes[0]
    assert (panel.get_xlabel(), panel.get_xscale()) == ("mutation.sigma", "log")
    assert study.plot_heatmap("sigma", "crossover.rate").images[0].get_array().shape == (6, 6)
    legend = [text.get_text().replace("\n", " ") for text in study.plot_ecdf().get_legend().texts]
    assert legend == [*table["algorithm"][:5], "195 others"]
    plt.close("all")
