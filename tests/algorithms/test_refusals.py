"""An algorithm that cannot take a problem names one that can."""

import functools
import inspect
import re

import jax
import numpy as np
import pytest

import evojax_core as evo
from evojax_core.algorithms.wrappers.wrapper import Wrapper

KINDS = [
    kind
    for kind in vars(evo).values()
    if inspect.isclass(kind) and issubclass(kind, evo.Algorithm) and not inspect.isabstract(kind)
]
SPACES = {
    "reals": evo.Real(0, 1, 4),
    "many reals": evo.Real(0, 1, 20_000),
    "integers": evo.Integer(0, 9, 4),
    "bits": evo.Bits(8),
    "categories": evo.Categorical(["a", "b"], 4),
    "permutation": evo.Permutation(5),
    "tour": evo.Tour(1 - np.eye(5)),
    "weights": evo.Weights(np.ones((2, 2), np.float32)),
    "program": evo.Program(1, "+ *"),
    "network": evo.Network(1, 1),
    "mixed": evo.Mixed(x=evo.Real(0, 1), order=evo.Permutation(4)),
}


def made(kind):
    return kind(evo.NSGA2()) if issubclass(kind, Wrapper) else kind()


@functools.cache
def refusal(name, space, objectives):
    """The error of the algorithm's first generation, which is traced but not compiled, or None."""
    algorithm = made(getattr(evo, name))

    def function(solution):
        return evo.Score(np.zeros(objectives, np.float32), descriptor=np.zeros(2, np.float32))

    problem = evo.Problem(function, SPACES[space])
    try:
        jax.eval_shape(lambda: evo.init(algorithm, problem, jax.random.key(0)))
    except (TypeError, ValueError) as error:
        return str(error)
    return None


def assert_names_one_that_can(message, space, objectives):
    """Every algorithm that is named takes the space, with the objectives that it is named for."""
    names = [name for name in re.findall(r"evo\.(\w+)", message) if getattr(evo, name) in KINDS]
    assert names, message
    for name in names:
        count = 2 if f"evo.{name}() for several objectives" in message else objectives
        assert refusal(name, space, count) is None, message


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.__name__)
def test_a_refused_space(kind):
    for name, space in SPACES.items():
        try:
            made(kind).fitted(space)
        except (TypeError, ValueError) as error:
            assert_names_one_that_can(str(error), name, 1)


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.__name__)
def test_a_refused_number_of_objectives(kind):
    own_spaces = {"AntColony": "tour", "GP": "program", "NEAT": "network"}
    space = (own_spaces | dict.fromkeys(["PBIL", "UMDA"], "bits")).get(kind.__name__, "reals")
    takers = "NSGA2", "NSGA3", "MOEAD", "RVEA", "RandomSearch", "Islands", "EpsilonLevel"
    message = refusal(kind.__name__, space, 4)
    assert (message is None) == (kind.__name__ in takers)
    if message is not None:
        assert_names_one_that_can(message, space, 4)
