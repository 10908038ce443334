"""Wrappers around each other, and sizes that are refused."""

import itertools

import jax
import pytest

import evojax_core as evo

RANKINGS = {evo.Penalty, evo.EpsilonLevel, evo.StochasticRanking}
LEARNING = {evo.Baldwinian, evo.Lamarckian}
CLASHES = {
    "no effect": RANKINGS,
    "local search already": LEARNING,
    "cannot be nested": {evo.Islands},
    "Two Restarts": {evo.Restarts},
}
DISC = evo.Problem(lambda x: evo.Score(x.sum(), (x * x).sum() - 2), evo.Real(-2, 2, 2))
WRAPPERS = sorted(set().union(*CLASHES.values()), key=repr)


def traced(algorithm, problem=DISC):
    return jax.eval_shape(lambda: evo.init(algorithm, problem, jax.random.key(0)))


@pytest.mark.parametrize(("outer", "inner"), list(itertools.product(WRAPPERS, repeat=2)))
def test_each_pair_traces_or_is_refused_with_its_cause(outer, inner):
    causes = [cause for cause, kinds in CLASHES.items() if {outer, inner} <= kinds]
    if not causes:
        assert traced(outer(inner(evo.DE()))).best.solution.shape == (2,)
        return
    with pytest.raises((TypeError, ValueError), match=causes[0]) as caught:
        traced(outer(inner(evo.DE())))
    assert "Tracer" not in str(caught.value)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: traced(evo.Islands(evo.CMAES())), "^CMAES keeps no plain population"),
        (lambda: traced(evo.Islands(evo.Restarts(evo.DE(), growth="ipop"))), "cannot grow"),
        (lambda: evo.Restarts(evo.MAPElites()), "empty the archive"),
        (lambda: traced(evo.Restarts(evo.NSGA2()), evo.problems.zdt(1)), "lose the Pareto front"),
        (lambda: traced(evo.Penalty(evo.NSGA2()), evo.problems.zdt(1)), "NSGA2.*without it"),
        (lambda: evo.Islands(evo.DE(), islands=10**6), "at most 10,000"),
        (lambda: evo.Islands(evo.DE(), islands=2000, topology="full"), "at most 1,000"),
        (lambda: evo.MAPElites(centroids=10**6), "at most 50,000"),
        (lambda: evo.crossover.MPoint(points=1000), "at most 64"),
        (lambda: evo.problems.dtlz(2, 10**6), "at most 100"),
    ],
)
def test_refusals_name_their_cause(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


def test_restarts_replace_those_of_cma_es_within_another_wrapper():
    fitted = evo.Restarts(evo.Penalty(evo.CMAES())).fitted(DISC.space)
    assert list(map(type, fitted.layers)) == [evo.Penalty, evo.CMAES]
