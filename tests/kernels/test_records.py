import gc
import weakref

import numpy as np

import evojax_core as evo


def test_a_changed_copy_of_a_problem_does_not_keep_its_data_alive():
    data = np.ones(3)
    reference = weakref.ref(data)
    evo.Problem(lambda x, data: x @ data, evo.Real(0, 1, 3), args=(data,)).replace(name="other")
    del data
    gc.collect()
    assert reference() is None
