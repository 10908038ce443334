"""`Problem(batches=..., validation=...)`. The runs share a few executables."""

import collections
import itertools
import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import evojax_core as evo
from evojax_core.engine import batches as batches_module
from evojax_core.engine.batches import Batches

ES = evo.OpenES(population_size=4, sigma=0.1, learning_rate=0.1)
WINDOW = 4


@pytest.fixture(autouse=True)
def short_windows(monkeypatch):
    monkeypatch.setattr(batches_module, "_MAX_WINDOW_SIZE", WINDOW)


def loss(weights, batch):
    """Training pulls the weights to 3. The `aux` shows which batch was used."""
    value = jnp.sum((weights - 3 - 0.01 * jnp.sin(batch["x"].sum())) ** 2)
    return evo.Score(value, aux=batch["x"][0])


def error(weights, centre):
    return jnp.sum((weights - centre) ** 2)


def numbered(count=None):
    for number in itertools.islice(itertools.count(1), count):
        yield {"x": np.full(3, float(number))}


def problem(batches, centre=1.0):
    validation = jax.tree_util.Partial(error, centre=np.float32(centre))
    return evo.Problem(loss, evo.Weights(np.zeros(2)), batches=batches, validation=validation)


RECORD = {"batch": lambda state: state.run.latest.details.aux[0], "centre": lambda s: s.mean}


def train(problem, generations, **options):
    return evo.run(ES, problem, generations=generations, **{"record": RECORD, "every": 3} | options)


def assert_same(first, second):
    def arrays(result):
        return vars(result.best), result.mean, dict(result.history)

    jax.tree.map(np.testing.assert_array_equal, arrays(first), arrays(second))


class Shuffling:
    """Gives another order in each epoch, as a data loader does."""

    def __init__(self, seed):
        self.generator = np.random.default_rng(seed)

    def __iter__(self):
        return ({"x": np.full(3, number + 1.0)} for number in self.generator.permutation(7))


def test_each_generation_gets_the_next_batch_and_a_list_starts_again():
    listed = problem(list(numbered(5)))
    assert train(listed, 12).history.batch.tolist() == [1, 2, 3, 4, 5, 1, 2, 3, 4, 5, 1, 2]
    assert train(listed, 3).history.batch.tolist() == [1, 2, 3]
    endless = problem(numbered())
    assert train(endless, 3).history.batch.tolist() == [1, 2, 3]
    assert train(endless, 6).history.batch.tolist() == [4, 5, 6, 7, 8, 9]


def test_a_loader_is_read_ahead_in_the_calling_thread_but_not_far():
    threads = []

    def watched():
        for batch in numbered():
            threads.append(threading.current_thread())
            yield batch

    leads = []
    train(problem(watched()), 30, callback=lambda r: leads.append(len(threads) - r.generations))
    assert len(leads) == 10
    assert 0 < max(leads) <= 2 * WINDOW
    assert set(threads) == {threading.current_thread()}


@pytest.mark.parametrize("make", [numbered, lambda: list(numbered(5)), lambda: Shuffling(0)])
def test_a_resumed_run_equals_the_unbroken_one(make, tmp_path):
    unbroken = train(problem(make()), 23)
    same = problem(make())
    first = train(same, 10, checkpoint=tmp_path)
    assert_same(train(same, 23, resume=first, every=None), unbroken)
    assert_same(train(problem(make()), 23, resume=first), unbroken)
    assert_same(train(problem(make()), 23, checkpoint=tmp_path), unbroken)
    loaded = evo.load(tmp_path)
    assert loaded.best.validation == unbroken.best.validation
    np.testing.assert_array_equal(loaded.best.solution, unbroken.best.solution)
    np.testing.assert_array_equal(loaded.history.validation, unbroken.history.validation)


def test_a_resume_on_other_batches_is_refused_unless_it_is_accepted(tmp_path):
    generator = numbered()
    first = train(problem(generator), 10, checkpoint=tmp_path)
    with pytest.raises(ValueError, match=r"after the 10 .* cannot go back"):
        train(problem(generator), 14, resume=first)
    with pytest.raises(ValueError, match="it shuffles"):
        train(problem(Shuffling(1)), 14, checkpoint=tmp_path)
    with pytest.raises(ValueError, match="every was 3 and is now 5"):
        train(problem(numbered()), 14, resume=first, every=5)
    accepted = train(problem(numbered()), 13, checkpoint=tmp_path, accept_changes="batches")
    assert accepted.history.batch.tolist() == [*range(1, 11), 1, 2, 3]
    assert train(problem(numbered()), 15, checkpoint=tmp_path).history.batch[-1] == 5


def failing():
    yield from numbered(6)
    raise OSError("no disk")


@pytest.mark.parametrize(
    ("loader", "kind", "message"),
    [
        (numbered(6), ValueError, "ran out after 6 batches"),
        ([*numbered(6), {"x": np.ones(4)}], ValueError, r"Batch 7 .*\(4,\).*\(3,\)"),
        ([*numbered(6), {"y": np.ones(3)}], ValueError, "Batch 7 .*'y'"),
        (failing(), OSError, "no disk"),
    ],
)
def test_the_work_before_a_bad_batch_is_kept(loader, kind, message):
    with pytest.raises(kind, match=message) as raised:
        train(problem(loader), 9)
    kept = raised.value.result
    assert_same(kept, train(problem(numbered(6)), 6))
    assert_same(train(problem(numbered()), 9, resume=kept), train(problem(numbered()), 9))


def read(loader, count):
    batches = Batches(loader)
    for _ in range(count):
        batches.require_one()
        yield batches.ahead[0].arrays
        batches.drop(1)


def test_the_short_batch_of_an_epoch_is_filled_from_the_one_before():
    rows = np.arange(8)
    epoch = [(rows[start : start + 3], -rows[start : start + 3], 0.5) for start in (0, 3, 6)]
    inputs, targets, _ = zip(*read(itertools.cycle(epoch), 6), strict=True)
    np.testing.assert_array_equal(inputs, 2 * [[0, 1, 2], [3, 4, 5], [6, 7, 5]])
    np.testing.assert_array_equal(targets, -np.array(inputs))
    for ragged in ([3, 2, 2], [3, 0, 3]):
        with pytest.raises(ValueError, match="fixed shapes"):
            list(read(map(np.ones, ragged), 3))


def test_tensors_mappings_and_reused_buffers_are_read():
    class Tensor:
        values = np.zeros(2)

        def __array__(self, dtype=None):
            return self.values

    def loader():
        while True:
            Tensor.values += 1
            yield collections.UserDict(x=Tensor())

    np.testing.assert_array_equal(list(read(loader(), 2)), [[[1, 1]], [[2, 2]]])


@jax.numpy_dtype_promotion("standard")
def test_integers_never_wrap():
    def streamed(*values):
        batches = [np.array([value]) for value in values]
        return evo.Problem(lambda x, batch: batch[0] % 7, evo.Real(shape=1), batches=batches)

    assert streamed(2**40).evaluate([0]) == 2**40 % 7
    assert streamed(1).evaluate([0], batch=np.array([12])) == 5
    with pytest.raises(ValueError, match=r"Batch 2 .* int32"):
        evo.run(ES, streamed(1, 2**40), generations=2)


def test_the_result_is_the_best_by_validation():
    result = train(problem(numbered()), 20)
    history = result.history
    # With batches, the mean is reported one generation after it was made.
    scores = ((history.centre - 1) ** 2).sum(axis=1)
    np.testing.assert_allclose(
        history.validation[[8, 9, 10, 11, 19]], scores[[7, 7, 7, 10, 18]], 1e-5
    )
    assert history.validation[0] == 2
    assert result.best.validation == history.validation.min() < history.validation[-1]
    assert error(result.best.solution, 1) == pytest.approx(result.best.validation)
    assert result.best.value == history.best[history.validation.argmin()]


def test_the_start_is_kept_if_it_validates_best_and_patience_runs_out():
    result = train(problem(numbered(), centre=-1), 100, patience=7)
    assert (result.stop_reason, result.generations) == ("stagnation", 9)
    assert (result.best.solution.tolist(), result.best.validation) == ([0, 0], 2)


def test_an_accuracy_is_maximised_without_batches_too():
    def accuracy(weights):
        return -error(weights, -1)

    fixed = evo.Problem(error, evo.Weights(np.zeros(2)), args=(3.0,), validation=accuracy)
    result = evo.run(evo.DE(population_size=4), fixed, generations=10, runs=2)
    assert (result.history.best[:, -1] < 18).all()
    assert (result.best.validation >= -2).all()
    assert result[1].best.value == pytest.approx(fixed.evaluate(result.best.solution[1]))


def test_a_sweep_gives_each_problem_its_own_batches_and_added_runs_the_same(tmp_path):
    def sweep(generations, runs):
        problems = [problem(numbered()), problem(list(numbered(2))).replace(name="short")]
        options = {"generations": generations, "runs": runs, "checkpoint": tmp_path}
        return evo.sweep(evo.DE(population_size=4), problems, **options, record=record).results

    record = {"batch": lambda state: state.run.stats.best.details.aux}
    sweep(6, 1)
    endless, short = sweep(9, 2)
    np.testing.assert_array_equal(endless.history.batch, 2 * [range(1, 10)])
    np.testing.assert_array_equal(short.history.batch, 2 * [1 + np.arange(9) % 2])


def test_what_cannot_work_is_refused(key):
    space = evo.Real(shape=2)
    shared = numbered()
    for message, call in {
        "Call it": lambda: problem(numbered),
        "gives no batch": lambda: problem([]),
        r"batch\['name'\] is a str": lambda: problem([{"name": "cat"}]),
        "need a JAX function": lambda: evo.Problem(loss, space, batches=numbered(), host=True),
        "maximize_validation=True": lambda: evo.Problem(jnp.sum, space, validation=lambda x: x[0]),
        "need evo.run": lambda: evo.init(ES, problem(numbered()), key),
        "returns 2": lambda: train(
            evo.Problem(abs, space, validation=problem([1]).validation.fn), 1
        ),
        "one generator": lambda: evo.sweep(ES, [problem(shared), problem(shared)], generations=1),
    }.items():
        with pytest.raises((TypeError, ValueError), match=message):
            call()
