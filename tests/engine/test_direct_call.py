"""`evaluate` gives a host function what a search would."""

import numpy as np
import pytest

import evojax_core as evo

CASES = {
    "real": (evo.Real(-5, 5, 2), [1, 2]),
    "integer": (evo.Integer(0, 5, 2), (1, 2)),
    "bits": (evo.Bits(3), [0, 1, 1]),
    "permutation": (evo.Permutation(3), [2, 0, 1]),
    "choices": (evo.Categorical(["a", "b"], 2), ["b", "a"]),
}


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_a_list_becomes_an_array(name, batched):
    space, solution = CASES[name]
    seen = []

    def note(x):
        seen.append(x["part"])
        return [0.0] if batched else 0.0

    problem = evo.Problem(note, evo.Mixed(part=space), host=True, batched=batched)
    problem.evaluate({"part": solution})
    searched = problem.space.present(problem.space.admit({"part": solution}))["part"]
    np.testing.assert_array_equal(seen[0], searched[None] if batched else searched, strict=True)


def test_an_encoded_function_gets_the_genome():
    problem = evo.Problem(lambda words: int(words[0]), evo.Bits(4), host=True, encoded=True)
    assert problem.evaluate([0, 1, 1, 0]) == 0b0110
