"""The protocol that every algorithm follows."""

import abc
from typing import Any, Generic, NamedTuple, Self

from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree
from typing_extensions import TypeVar

from evojax_core.algorithms.base.population import Population
from evojax_core.operators.learning import Learner
from evojax_core.settings import Part
from evojax_core.spaces import Genomes, Space

# With these defaults, a bare `Algorithm` is an algorithm on any space with any state.
SpaceT = TypeVar("SpaceT", bound=Space, default=Any)
StateT = TypeVar("StateT", default=Any)


class Learning(NamedTuple):
    """A local search that the engine runs on each candidate before it is evaluated.

    Attributes:
        learner: The local search.
        inherited: Whether `tell` gets the improved genomes (Lamarckian learning) or the original
            ones (Baldwinian learning). It gets the improved costs in both cases.
    """

    learner: Learner
    inherited: bool


class Traits(NamedTuple):
    """Static facts about an algorithm.

    Attributes:
        multi_objective: Whether it can rank candidates with several objectives.
        descriptor_size: The length of descriptor to expect until the objective has returned one.
        learning: A local search to run on each candidate, if any.
        usual_batch_size: The most that `wanted` returns in all but rare generations. The engine
            evaluates any further candidates in a branch that is usually skipped.
        gathers_population: Whether the next population is gathered from the current one, so that
            XLA cannot update it in place.
        uses_cases: Whether it needs the objective to return a value for each test case.
    """

    multi_objective: bool = False
    descriptor_size: int = 0
    learning: Learning | None = None
    usual_batch_size: int | None = None
    gathers_population: bool = False
    uses_cases: bool = False


class Algorithm(Part, Generic[SpaceT, StateT]):
    """The base of every search method: an immutable pytree of settings, with pure methods.

    Write `init`, `ask` and `tell` for a single run. The other methods are optional hooks. An
    algorithm only minimises costs. The engine calls the objective, counts evaluations and tracks
    the best solution. The state is any pytree of arrays whose shapes and dtypes stay the same. For
    a type checker, name the space and the state: `class Mine(evo.Algorithm[evo.Real, MyState])`.

    Each hook says which of three forms of the algorithm it is called on:

    - unfitted: as the user made it.
    - fitted: the result of `fitted(space)`. A setting may still be a schedule.
    - current: fitted, with each schedule replaced by its value at this generation.

    Unless a hook says otherwise, it is traced under `jax.jit` and `jax.vmap` and gets the state of
    one run. Settings that are floats or arrays are then tracers, so Python cannot branch on them.
    Whether a hook returns None must depend only on static settings.

    Example:
        class Cloud(evo.Algorithm):
            sigma: float

            def init(self, space, seeds, key):
                return space.sample(key, 1)[0]

            def ask(self, space, state, key):
                return state + self.sigma * jax.random.normal(key, (20, space.size)), None

            def tell(self, space, pending, scored, key):
                return scored.best(5).genomes.mean(axis=0)

        evo.run(Cloud(0.1), evo.problems.sphere(5), generations=100)
    """

    def fitted(self, space: Space) -> "Algorithm":
        """Returns this algorithm with its defaults for `space`, or raises if it cannot search it.

        Called on the unfitted algorithm before a run, possibly more than once. `run` and `sweep`
        call it on the host. `evo.init` and `evo.step` call it while they trace.
        """
        return self

    def for_timed_problem(self) -> "Algorithm":
        """Returns this algorithm with its defaults for a problem that changes over time.

        Called on the unfitted algorithm just before `fitted`, if the problem has `timed=True`.
        """
        return self

    def for_maximised_problem(self) -> "Algorithm":
        """Returns this algorithm for a problem whose costs are its values negated.

        Only an algorithm with a setting that is an objective value needs it. Called on the unfitted
        algorithm just before `fitted`, if the problem has one objective and `maximize=True`.
        """
        return self

    def for_equalities(self, space: Space) -> "Algorithm":
        """Returns this algorithm with its defaults for several objectives under equalities.

        `run` and `sweep` call it on the unfitted algorithm just before `fitted`, if a traced
        function returns both and there is a budget of generations or evaluations.
        """
        return self

    @abc.abstractmethod
    def init(self, space: SpaceT, seeds: Population, key: PRNGKeyArray) -> StateT:
        """Returns the state before the first generation.

        Called on the current algorithm at the start of a run, and by `Restarts` at each restart.

        Args:
            space: The search space.
            seeds: The user's `initial` solutions, already evaluated and best first. It may be
                empty. `seeds.blank(space, size)` is even then a population with the structure and
                dtypes that `tell` will get.
            key: A random key.
        """

    @abc.abstractmethod
    def ask(self, space: SpaceT, state: StateT, key: PRNGKeyArray) -> tuple[Genomes, PyTree]:
        """Returns the next candidates, and a pytree `pending` of whatever `tell` will need.

        Called on the current algorithm once per generation. The candidates have a leading axis of
        the same length in every generation. `tell` gets no state but what `pending` holds.
        """

    @abc.abstractmethod
    def tell(self, space: SpaceT, pending: PyTree, scored: Population, key: PRNGKeyArray) -> StateT:
        """Returns the next state, given the evaluated candidates.

        Called on the current algorithm once per generation, after `ask`.

        Args:
            space: The search space.
            pending: The second result of `ask`. If the problem is noisy or timed, each `Population`
                in it has been evaluated again.
            scored: The candidates in the order of `ask`, repaired by the space, with their costs.
            key: A random key.
        """

    def wanted(self, state: StateT) -> Int[Array, ""] | None:
        """Returns how many of the next `ask`'s leading candidates to evaluate, or None for all.

        The others do not count as evaluations, and reach `tell` with the worst cost. Called on the
        current algorithm with the state that `ask` gets, both to check the budget and to evaluate.
        """
        return None

    @property
    def traits(self) -> Traits:
        """Static facts about the algorithm.

        Read on all three forms of the algorithm, on the host and while tracing.
        """
        return Traits()

    def population(self, state: StateT) -> Population | None:
        """Returns the population to report, or None to report the latest candidates.

        Called on the fitted or the current algorithm: with one run's traced state to record the
        history, and with NumPy arrays that have a leading axis of runs to read out results. So it
        should only pick fields out of the state.
        """
        return None

    def niches(self, state: StateT) -> dict[str, Array] | None:
        """Returns the cells of a quality-diversity archive, or None if the population is not one.

        The keys are "centres", of shape (cells, descriptors), and "baseline", the value from which
        the QD score counts. Called like `population`, so it too should only pick out fields.
        """
        return None

    def mean(self, space: SpaceT, state: StateT) -> Genomes | None:
        """Returns the mean of the search distribution as one genome, or None if there is none.

        Called on the current algorithm to report `result.mean`, and on a noisy problem after each
        `tell`, to choose the solution that is evaluated again and reported.
        """
        return None

    def step_size(self, space: SpaceT, state: StateT) -> Float[Array, ""] | None:
        """Returns the typical step in the units of the variables, or None if there is none.

        Called on the current algorithm whenever the history is recorded.
        """
        return None

    def converged(self, space: SpaceT, state: StateT) -> Bool[Array, ""] | None:
        """Returns whether the search can get no further, or None if the method has no such test.

        Called on the current algorithm after each generation. True stops the run, or inside
        `Restarts` starts it again.
        """
        return None

    def scaled(self, factor: int) -> Self:
        """Returns this algorithm with `factor` times the population size.

        `Restarts` calls it on the fitted algorithm, if it has a `growth`.
        """
        size = getattr(self, "population_size", None)
        if size is None:
            name = type(self).__name__
            raise ValueError(f"{name} has no population_size to grow. Use growth=None.")
        return self.replace(population_size=factor * size)

    def narrowed(self, state: StateT, factor: Float[Array, ""]) -> StateT:
        """Returns `state` with its step size, if it has one, multiplied by `factor`.

        `Restarts` calls it on the current algorithm at each restart, with the result of `init`.
        The factor is 1 except in BIPOP's small regime.
        """
        return state

    def inheriting(
        self, space: SpaceT, state: StateT, asked: Genomes, learnt: Population
    ) -> StateT:
        """Returns `state` moved by what local search did to the candidates.

        Only a method whose `tell` ignores the genomes needs it, such as one that updates a mean
        from its own noise. `Lamarckian` calls it on the current algorithm after each `tell`.

        Args:
            space: The search space.
            state: The result of `tell`.
            asked: The repaired candidates, before local search.
            learnt: The same candidates after local search, with their costs.
        """
        return state

    def wanted_stage(self, state: StateT) -> Int[Array, ""] | None:
        """Returns the stage of the next generation, or None if the state's shapes never change.

        A stage is an integer, 0 at first, that stands for one set of shapes. When it changes, `run`
        and `sweep` continue with `at_stage(stage)`, which compiles anew. Arrays of the state that
        keep their shape carry over. The others are undefined, so `ask` must initialise them.

        Called on the fitted algorithm: with one run's traced state after each generation, and on
        the host with NumPy arrays of one or many runs, or with only their shapes. So it should only
        pick a field out of the state.
        """
        return None

    def at_stage(self, stage: int) -> Self:
        """Returns this algorithm with the shapes of `stage`; see `wanted_stage`.

        Called on the fitted algorithm of stage 0, whenever a stage is traced.
        """
        return self
