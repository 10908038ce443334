"""Bad input gets an error that names the cause and the way out."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import evojax_core as evo
from evojax_core import crossover, mutation, problems, selection

SPHERE = problems.sphere(3)
GA = evo.GA()


def run(algorithm=GA, problem=SPHERE, **settings):
    return evo.run(algorithm, problem, **{"generations": 2} | settings)


def on(function, space=SPHERE.space):
    return run(problem=evo.Problem(function, space))


CASES = {
    "BitFlip's rate must be between 0 and 1, not 1.5": lambda: mutation.BitFlip(1.5),
    "Uniform's rate must be between 0 and 1, not nan": lambda: crossover.Uniform(math.nan),
    "rate must be between 0 and 1, not 2": lambda: mutation.BitFlip(evo.schedules.Linear(2, 0.1)),
    "sigma must be at least 0": lambda: mutation.Gaussian(-1),
    "rate must be a number.*evo.grid": lambda: mutation.BitFlip([0.1, 0.2]),
    "size must be an integer, not 2.5": lambda: selection.Tournament(2.5),
    "low is 5.0 and high is 1.0. The lower bound comes first": lambda: evo.Real(5, 1),
    "low is 3 and high is 2 for variable 1": lambda: evo.Integer([0, 3], 2),
    r"low has shape \(2,\), high has shape \(3,\)": lambda: evo.Real([0, 0], [1, 1, 1]),
    "too close for float32.*float64": lambda: evo.Real(1e9, 1e9 + 1, dtype="float32"),
    "start must lie between": lambda: evo.Real(0, 1, start=2),
    "must hold integers, not 0.5": lambda: evo.Integer(0.5, 3),
    "needs both bounds": lambda: evo.BinaryCoded(evo.Real(0), 8),
    "no floating-point array": lambda: evo.Weights({"steps": np.arange(3)}),
    r"elites \(10\) must be fewer than its population_size \(10\)": lambda: evo.GA(
        population_size=10, elites=10
    ),
    "more offspring.*survival='plus'": lambda: evo.ES(parents=5, offspring=5),
    "survival must be 'comma' or 'plus'": lambda: evo.ES(survival="+"),
    r"Call it: Tournament\(\)": lambda: evo.GA(selection=selection.Tournament),
    "crossover must be an operator from evo.crossover": lambda: evo.GA(
        crossover=selection.Uniform()
    ),
    "Use it with evo.ES": lambda: evo.GA(crossover=crossover.GlobalDiscrete()),
    r"BitFlip\(\) does not work on Real.*Gaussian": lambda: run(
        evo.GA(mutation=mutation.BitFlip())
    ),
    r"OnePoint\(\) does not work on Permutation.*Order": lambda: run(
        evo.GA(crossover=crossover.OnePoint()), evo.Problem(jnp.sum, evo.Permutation(5))
    ),
    "sets one part at a time": lambda: run(
        evo.GA(mutation=mutation.Gaussian()),
        evo.Problem(lambda s: s["x"], evo.Mixed(x=evo.Real(), b=evo.Bits(2))),
    ),
    "more than 3 genes.*Uniform": lambda: run(evo.GA(crossover=crossover.MPoint())),
    r"in shape \(3,\), but this one has shape \(2,\)": lambda: run(
        evo.GA(mutation=mutation.Gaussian([1, 2]))
    ),
    "no stopping rule.*generations=": lambda: evo.run(GA, SPHERE),
    "generations must be at least 1": lambda: run(generations=0),
    "target must be a number": lambda: run(target=math.nan),
    "does not cover the first generation": lambda: run(evaluations=99),
    "no horizon.*horizon=1000": lambda: run(
        evo.GA(mutation=mutation.Gaussian(evo.schedules.Linear())), generations=None, patience=3
    ),
    "cannot tell its optimum.*float64": lambda: run(problem=problems.levy5(), tolerance=1e-8),
    "errors takes a list": lambda: evo.sweep(GA, SPHERE, generations=1, errors="1e-2"),
    "seed must be an integer": lambda: run(seed=-1),
    r"Call it: GA\(\)": lambda: run(evo.GA),
    "must be an evo.Problem": lambda: run(problem=jnp.sum),
    r"args=\(data,\)": lambda: evo.Problem(jnp.dot, SPHERE.space, args=np.ones(3)),
    "(?s)cannot trace.*jnp.where": lambda: on(lambda x: 1.0 if x[0] > 0 else 0.0),
    "(?s)cannot trace.*jax.numpy": lambda: on(lambda x: np.linalg.norm(x)),
    "(?s)cannot trace.*table": lambda: on(lambda i: [3, 1, 2][i], evo.Integer(0, 2)),
    r"one number for one solution, but the function returned 3": lambda: on(lambda x: x * x),
    "must return a number.*not None": lambda: on(lambda x: None),
    "uint32 cannot be ranked": lambda: on(lambda x: x.astype("uint8").sum()),
    "Solution 1 of `initial`.*variable 2 is 9.0, outside": lambda: run(
        initial=[[0, 0, 0], [0, 0, 9]]
    ),
    r"has shape \(3,\), not \(2,\)": lambda: run(initial=[[0, 0]]),
    "lacks 0": lambda: run(problem=evo.Problem(jnp.sum, evo.Permutation(3)), initial=[[1, 2, 3]]),
    "cannot encode.*nearest": lambda: run(
        problem=evo.Problem(jnp.sum, evo.BinaryCoded(evo.Real(0, 1), 2)), initial=[0.5]
    ),
    "already holds 'best'": lambda: run(metrics={"best": jnp.max}),
    r"does not hold values of type int": lambda: evo.AskTell(
        GA, evo.Integer(0, 9, 2), initial=[1.5, 2]
    ),
    "stack of 3 solutions, and there are 3 runs": lambda: run(
        initial=run(runs=3).best.solution, runs=3
    ),
    "progress says whether to show a bar": lambda: run(progress=print),
    "accept_changes takes the code": lambda: run(accept_changes=True),
    "metric 'spread' failed.*never built": lambda: run(
        evo.OpenES(rank=1),
        evo.Problem(jnp.sum, evo.Weights(np.ones((3, 3)))),
        metrics={"spread": lambda solutions, values: solutions.std()},
    ),
    "runs must be at most 100,000,000": lambda: run(runs=10**9),
    "variables of Real must be at most": lambda: evo.Real(0, 1, (10**5, 10**5)),
    "population_size must be at most": lambda: evo.GA(population_size=2**31),
    "at most 100,000 combinations": lambda: evo.grid(
        problems.bbob, function=1, dimension=range(2, 2000), instance=range(1, 10**12)
    ),
    "needs 64-bit types.*enable_x64": lambda: evo.init(
        GA, problems.sphere(2, "float64"), jax.random.key(0)
    ),
}


@pytest.mark.parametrize("message", CASES)
def test_error(message):
    with pytest.raises((ValueError, TypeError, RuntimeError), match=message):
        CASES[message]()
