"""`record`, `stop`, `callback`, `resume`, `initial=result` and indexing. They share executables."""

import pickle
import signal

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import evojax_core as evo

# With XLA the state stays on the device between callbacks, which is the harder case.
pytestmark = pytest.mark.usefixtures("never_fused")

SPHERE = evo.problems.sphere(3)
DE = evo.DE(population_size=8)
CEM = evo.CEM(population_size=8)
RECORD = {
    "sigma": lambda state: state.step_size,
    "std": lambda state: state.algorithm.std,
    "centre": lambda state: state.mean,
    "values": lambda state: state.population.value,
}
THRESHOLD = {"step_size": 0.05}


def has_narrowed(state):
    return state.step_size < THRESHOLD["step_size"]


def de(generations, **options):
    return evo.run(DE, SPHERE, generations=generations, **{"runs": 3, "seed": 5} | options)


def cem(**options):
    return evo.run(CEM, SPHERE, **{"runs": 3, "record": RECORD, "stop": has_narrowed} | options)


def assert_same(first, second):
    def arrays(result):
        counts = result.evaluations, result.generations, result.hitting_time
        return vars(result.best), result.population.solutions, dict(result.history), counts

    jax.tree.map(np.testing.assert_array_equal, arrays(first), arrays(second))


class Simulator:
    def __init__(self):
        self.calls = 0

    def __call__(self, x):
        self.calls += 1
        return float((x**2).sum())


def on_host(simulator, generations, **options):
    problem = evo.Problem(simulator, evo.Real(-5, 5, 3), host=True)
    return evo.run(DE, problem, generations=generations, **{"runs": 2} | options)


def test_each_run_stops_at_the_first_generation_that_meets_its_rule():
    result = cem()
    history = result.history
    assert set(result.stop_reason) == {"stop"}
    assert len(set(result.generations)) > 1
    np.testing.assert_array_equal((history.sigma < 0.05).argmax(axis=1) + 1, result.generations)
    np.testing.assert_allclose(history.sigma, history.std.mean(axis=-1), rtol=1e-5)
    np.testing.assert_array_equal(history.centre[:, -1], result.mean)
    np.testing.assert_array_equal(history["values"][:, -1], result.population.values)


def test_a_stopped_run_goes_on_only_under_another_rule(monkeypatch, tmp_path):
    first = cem(checkpoint=tmp_path)
    assert_same(cem(resume=first, record=None), first)
    monkeypatch.setitem(THRESHOLD, "step_size", 0.01)
    unbroken = cem()
    assert (unbroken.generations > first.generations).all()
    assert_same(cem(resume=first), unbroken)
    with pytest.raises(evo.CheckpointError, match="stop was"):
        cem(checkpoint=tmp_path)
    assert_same(cem(checkpoint=tmp_path, accept_changes="stop"), unbroken)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"stop": 3}, TypeError, "stop must be a function"),
        ({"stop": lambda state: state.population.value < 1}, TypeError, "one boolean"),
        ({"stop": lambda state: float(state.best.value) < 1}, TypeError, "cannot trace stop"),
        ({"record": {"s": lambda state: state.step_size}}, TypeError, "None for DE"),
        ({"record": {"s": lambda state: {"a": state.best.value}}}, TypeError, "one array"),
        ({"record": {"best": lambda state: 1}}, ValueError, "already holds 'best'"),
        ({"callback": lambda: None}, TypeError, "one argument"),
        ({"callback": print, "every": 0}, ValueError, "every"),
        ({"every": 5}, ValueError, "there is none"),
        ({"callback": lambda result: result.best.value < 1}, TypeError, "several booleans"),
    ],
)
def test_bad_functions_are_named(options, error, message):
    with pytest.raises(error, match=message):
        de(3, **options)


def test_a_record_that_would_grow_with_restarts_is_refused():
    record = {"costs": lambda state: state.algorithm.population.costs}
    with pytest.raises(ValueError, match=r"shape \(8,\), but \(16,\)"):
        evo.run(evo.Restarts(DE, growth="ipop"), SPHERE, generations=3, record=record)


def test_a_state_looks_through_wrappers_and_leading_axes():
    algorithm = evo.Restarts(evo.Islands(evo.SHADE(population_size=6), islands=2))

    def read(keys):
        state = jax.vmap(lambda key: evo.init(algorithm, SPHERE, key))(keys)
        attempt = state.wrappers["Restarts"].attempt
        return state.algorithm.memory_f, attempt.best_cost, state.population.solution, state.mean

    memories, cost, solutions, mean = jax.eval_shape(read, jax.random.split(jax.random.key(0), 5))
    assert (memories.shape, cost.shape, solutions.shape) == ((5, 2, 6), (5,), (5, 12, 3))
    assert mean is None


def test_callbacks_see_what_shorter_runs_give_and_change_nothing(compilations):
    unwatched = de(25)
    compilations.clear()
    seen = []
    assert_same(de(25, callback=seen.append, every=10), unwatched)
    assert not compilations
    # The results are read only now, after the runs have moved on.
    for result, generations in zip(seen, (10, 20, 25), strict=True):
        assert_same(result, de(generations))
    assert [result.stop_reason[0] for result in seen] == ["unfinished"] * 2 + ["generations"]
    assert_same(de(25, resume=seen[0]), unwatched)


def test_callbacks_go_on_while_any_run_does():
    seen = []
    result = cem(callback=lambda result: seen.append(result.generations), every=2)
    assert_same(result, cem())
    pauses = np.arange(2, result.generations.max() + 2, 2)
    np.testing.assert_array_equal(seen, np.minimum(pauses[:, None], result.generations))


def test_only_true_stops_the_runs():
    result = de(25, callback=lambda result: (result.generations >= 6).all(), every=3)
    assert (result.stop_reason.tolist(), result.generations.tolist()) == (["callback"] * 3, [6] * 3)
    assert de(4, callback=lambda result: 1).generations.tolist() == [4] * 3


def test_an_error_or_ctrl_c_in_a_callback_keeps_the_work(tmp_path):
    def fail(result):
        if result.generations[0] == 10:
            raise OSError("The disk is full.")

    with pytest.raises(OSError, match="disk is full") as caught:
        de(25, callback=fail, every=5)
    assert_same(caught.value.result, de(10))
    assert_same(de(25, resume=caught.value.result), de(25))

    with pytest.raises(OSError, match="disk is full"):
        de(25, callback=fail, every=5, checkpoint=tmp_path)
    seen = []
    assert_same(de(25, callback=seen.append, every=5, checkpoint=tmp_path), de(25))
    assert [result.generations[0] for result in seen] == [15, 20, 25]

    result = de(25, callback=lambda result: signal.raise_signal(signal.SIGINT), every=5)
    assert (result.stop_reason[0], result.generations[0]) == ("interrupted", 5)


def test_resuming_repeats_no_work_and_needs_no_keyword_again(chunks, tmp_path):
    first = de(10)
    first.population.solutions[:] = 0
    first.best.solution[:] = 0
    first = pickle.loads(pickle.dumps(first))
    chunks.clear()
    longer = evo.run(DE, SPHERE, generations=25, resume=first)
    assert sum(count * active.sum() for count, active in chunks) == 3 * 15
    assert_same(longer, de(25))
    de(20, resume=first, checkpoint=tmp_path)
    assert_same(evo.load(tmp_path), de(20))


def test_resuming_takes_a_stricter_target():
    unbroken = de(500, target=1e-4)
    assert_same(de(500, target=1e-4, resume=de(500, target=0.1)), unbroken)
    assert_same(de(500, target=1e-4, resume=de(3)), unbroken)
    with pytest.raises(ValueError, match="already met this target"):
        de(500, target=0.1, resume=unbroken)


def test_resuming_another_search_is_refused(tmp_path):
    first = de(10, checkpoint=tmp_path)
    other = evo.Problem(lambda x: jnp.abs(x).sum(), SPHERE.space)
    for algorithm, problem, options, message in (
        (evo.DE(population_size=9), SPHERE, {}, "population_size was 8 and is now 9"),
        (CEM, SPHERE, {}, "algorithm was DE and is now CEM"),
        (DE, other, {}, "problem's name was"),
        (DE, SPHERE, {"seed": 0}, "seed was 5 and is now 0"),
        (DE, SPHERE, {"runs": 2}, "has 3 runs"),
        (DE, SPHERE, {"generations": 4}, "give generations=14"),
        (DE, SPHERE, {"resume": first[0]}, "holds no state"),
        (DE, SPHERE, {"resume": evo.load(tmp_path)}, "checkpoint="),
    ):
        with pytest.raises(ValueError, match=message):
            evo.run(algorithm, problem, **{"generations": 20, "resume": first} | options)


def test_resuming_notices_data_that_was_changed_in_place():
    # So much data is hashed in another thread.
    centre = np.ones(300_000, np.float32)
    problem = evo.Problem(lambda x, c: ((x - c[:3]) ** 2).sum(), SPHERE.space, args=(centre,))
    algorithm = evo.RandomSearch(population_size=4)
    first = evo.run(algorithm, problem, generations=2)
    centre[0] = 2
    with pytest.raises(ValueError, match="args or constants was") as caught:
        evo.run(algorithm, problem, generations=4, resume=first)
    token = str(caught.value).split("accept_changes='")[1][:8]
    longer = evo.run(algorithm, problem, generations=4, resume=first, accept_changes=token)
    assert longer.evaluations == 16


def test_a_sweep_is_watched_resumed_and_grown():
    algorithms = evo.grid(evo.DE, population_size=8, weight=[0.4, 0.6, 0.8, 0.9])
    seen = []
    unbroken = evo.sweep(algorithms, SPHERE, generations=12, runs=2, callback=seen.append, every=5)
    assert [study[3, 0].generations[1] for study in seen] == [5, 10, 12]
    first = evo.sweep(algorithms, SPHERE, generations=5, runs=2)
    longer = evo.sweep(algorithms[::-1], SPHERE, generations=12, resume=first)
    for name in unbroken.algorithms:
        assert_same(longer[name, 0], unbroken[name, 0])
        np.testing.assert_array_equal(
            longer[name, 0].milestones.evaluations, unbroken[name, 0].milestones.evaluations
        )
    with pytest.raises(ValueError, match=r"weight was 0\.9 and is now 0\.7"):
        evo.sweep([*algorithms[:3], DE.replace(weight=0.7)], SPHERE, generations=12, resume=first)


def test_a_host_function_is_watched_and_resumed_without_a_wasted_call():
    unbroken = on_host(Simulator(), 7)
    simulator = Simulator()
    seen = []

    def watch(result):
        seen.append((result.generations.tolist(), simulator.calls == result.evaluations.sum()))
        return result.generations[0] == 4

    first = on_host(simulator, 7, callback=watch, every=2)
    assert seen == [([2, 2], True), ([4, 4], True)]
    assert_same(on_host(simulator, 7, resume=first), unbroken)
    assert simulator.calls == unbroken.evaluations.sum()


def test_each_run_starts_from_its_own_earlier_run():
    first = de(30)
    second = evo.run(DE, SPHERE, generations=1, initial=first)
    assert second.evaluations.tolist() == [8] * 3
    np.testing.assert_allclose(
        np.sort(second.population.values), np.sort(first.population.values), rtol=1e-5
    )
    # An algorithm without a population needs only the best.
    polished = evo.run(CEM, SPHERE, generations=1, initial=first)
    assert polished.evaluations.tolist() == [1 + 8] * 3
    np.testing.assert_array_equal(polished.best.solution, first.best.solution)
    with pytest.raises(ValueError, match="runs=2 does not fit"):
        evo.run(DE, SPHERE, generations=1, initial=first, runs=2)
    with pytest.raises(ValueError, match="run 0 of `initial` is not in"):
        evo.run(DE, evo.problems.sphere(4), generations=1, initial=first)
    with pytest.raises(ValueError, match=r"3 populations.*initial=result"):
        evo.run(DE, SPHERE, generations=1, initial=first.population.solutions, runs=3)


def test_a_result_is_indexed_by_run():
    result = cem()
    for run, single in enumerate(result):
        assert single.runs is None
        assert single.best.value == result.best.value[run]
        assert single.history.generations[-1] == result.generations[run]
        np.testing.assert_array_equal(
            single.population[2].solution, result.population.solutions[run, 2]
        )
    np.testing.assert_array_equal(result[[2, 0]].history.best[:, 0], result.history.best[[2, 0], 0])
    with pytest.raises(TypeError, match="no axis of runs"):
        result[0][0]


def test_members_of_a_front_and_an_archive_are_models_with_their_aux():
    model = eqx.nn.Linear(1, 2, use_bias=False, key=jax.random.key(0))
    space = evo.Weights(model)

    def objectives(model):
        outputs = model(jnp.ones(1))
        return evo.Score(outputs, aux={"sum": outputs.sum()})

    def with_descriptor(model):
        outputs = model(jnp.ones(1))
        return evo.Score(outputs[0], descriptor=outputs[1:], aux={"sum": outputs.sum()})

    algorithm = evo.RandomSearch(population_size=9)
    front = evo.run(algorithm, evo.Problem(objectives, space), generations=1, runs=2).front
    algorithm = evo.MAPElites(population_size=9, grid=30, low=-3, high=3)
    archive = evo.run(algorithm, evo.Problem(with_descriptor, space), generations=1, runs=2).archive
    assert len(list(front[1])) == front.size[1]
    assert len(list(archive[1])) == archive.filled[1].sum()
    for member in (*front[1], *archive[1]):
        assert isinstance(member.solution.weight, jax.Array)
        outputs = np.asarray(member.solution.weight)[:, 0]
        np.testing.assert_allclose(np.ravel(member.value), outputs[: member.value.size], 1e-6)
        np.testing.assert_allclose(member.aux["sum"], outputs.sum(), 1e-6)
    with pytest.raises(KeyError, match="is empty"):
        archive[1, archive.filled[1].argmin()]
