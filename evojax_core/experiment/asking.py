"""`AskTell`: a run whose loop stays with its user."""

import contextlib
import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np

from evojax_core.algorithms.population import Form, Population
from evojax_core.algorithms.protocol import Algorithm
from evojax_core.engine.problem import Problem
from evojax_core.engine.pure import check_types
from evojax_core.engine.stopping import Stop
from evojax_core.experiment.arranging import make_tables
from evojax_core.experiment.budget import Budget
from evojax_core.experiment.calling import answer_to, form_of, solutions_of
from evojax_core.experiment.cells import make_cells
from evojax_core.experiment.execution import Call, Folder, resumed
from evojax_core.experiment.hosts import stored_forms
from evojax_core.experiment.readout import make_result, read_rows
from evojax_core.experiment.results import Result
from evojax_core.kernels.costs import is_valid
from evojax_core.spaces import Space


def _told() -> None:
    """Stands for the function, whose values the user tells."""


class AskTell:
    """`ask` for solutions, score them in any way you like, and `tell` their values.

    It keeps the same books as `run`, and with the same seed follows the same course as a host
    problem there. The stopping rules are optional, and are those of `run`.

    Example:
        >>> search = evo.AskTell(evo.CMAES(), evo.Real(-5, 5, shape=10), evaluations=2000)
        >>> while not search.done:
        ...     search.tell([simulate(design) for design in search.ask()])
        >>> search.result().best.solution
    """

    def __init__(
        self,
        algorithm: Algorithm,
        space: Space,
        *,
        maximize: bool | Sequence[bool] = False,
        seed: Any = 0,
        initial: Any = None,
        generations: int | None = None,
        evaluations: int | None = None,
        target: float | None = None,
        patience: int | None = None,
        history: int = 501,
    ) -> None:
        if not isinstance(space, Space):
            raise TypeError(f"AskTell takes an algorithm and then a space, not {space!r}.")
        self._problem = Problem(_told, space, maximize=maximize, host=True, name="the told values")
        check_types(algorithm, self._problem)
        budget = Budget(generations, evaluations, target, None, patience, math.inf)
        self._call = Call("run", budget, None, seed, history, None, None, False)
        self._suited = self._problem.suited_to(algorithm)
        self._algorithm, self._initial = algorithm, initial
        # Whether values have shown their form, and whether an `ask` awaits its `tell`.
        self._is_known: bool = False
        self._asked: bool = False
        self._build({})
        self._take_up()

    @property
    def done(self) -> bool:
        """Whether a stopping rule applies, so that there is nothing more to ask."""
        return self._dialogue.question is None

    def ask(self) -> list[Any]:
        """The solutions to score next. Until you `tell`, it gives the same ones again."""
        if self._dialogue.question is None:
            raise RuntimeError(
                f"This search has stopped ({self.result().stop_reason}). Check `done` first."
            )
        self._asked = True
        return solutions_of(self._suited, self._dialogue.question)

    def tell(self, values: Iterable[Any]) -> None:
        """A number, a vector or an `evo.Score` for each asked solution, in order; NaN if it failed.

        If they are refused, nothing has changed.
        """
        question = self._dialogue.question
        if question is None or not self._asked:
            raise RuntimeError("There is nothing to tell: each `tell` answers one `ask`.")
        values = np.asarray(values) if isinstance(values, jax.Array) else values
        told = list(values) if np.iterable(values) else [values]
        if len(told) != question.used:
            raise ValueError(
                f"`ask` gave {question.used} solutions, but `tell` got {len(told)} values. Give "
                "one for each, in order, with NaN for any that failed."
            )
        shown = self._form if self._is_known else form_of(self._problem, told)
        answer = answer_to(question, self._suited, shown or self._form, told)
        if shown not in (None, self._form):
            self._begin_again(shown)
        self._is_known, self._asked = shown is not None, False
        self._answer(answer)

    def result(self) -> Result:
        """The result of the whole generations so far, as `run` would give it."""
        self._keep()
        rows = read_rows(self._table, self._table.progress, 0, [0])
        return make_result(self._table.cell_of(0).facts, rows, Stop.RUNNING, single=True)

    def save(self, folder: Folder) -> None:
        """Store the search in a folder, which `evo.load` opens too. It can be done at any time."""
        with self._opened(folder) as checkpoint:
            self._keep()
            checkpoint.call["answers"] = list(map(jax.tree.leaves, self._dialogue.answers))
            checkpoint.save(contextlib.nullcontext())

    def load(self, folder: Folder) -> Self:
        """Go on from what a search with the same settings has saved. It returns this search.

        If that was between `ask` and `tell`, you can `tell` at once.
        """
        forms = stored_forms(Path(folder).expanduser())
        if not forms:
            raise FileNotFoundError(f"{folder} holds no saved search.")
        before = vars(self).copy()
        try:
            self._build(forms)
            with self._opened(folder) as checkpoint:
                answers = checkpoint.stored_call.get("answers", [])
        except Exception:
            vars(self).update(before)
            raise
        self._take_up()
        for leaves in answers:
            like = self._form.unscored(0).holding(self._suited.space.blank(0))
            self._dialogue.answer(jax.tree.unflatten(jax.tree.structure(like), leaves))
        costs = [self._table.progress.run.books.best.costs] if self._dialogue.place[0] else []
        costs += [answer.costs for answer in self._dialogue.answers]
        self._is_known, self._asked = any(is_valid(some).any() for some in costs), True
        return self

    @property
    def _form(self) -> Form:
        return self._table.cell_of(0).search.objective.form

    def _build(self, forms: dict[str, Form]) -> None:
        named = [(None, self._algorithm)]
        cells = make_cells(named, [self._problem], self._call.budget, self._initial, (), forms)
        (self._table,) = make_tables(cells, self._call.recorder, self._call.keys)
        self._is_known = self._asked = False

    def _begin_again(self, form: Form) -> None:
        """Come to the same question in another form. All values so far were bare failures."""
        place = self._dialogue.place
        self._build({self._table.cell_of(0).facts.problem_key: form})
        self._take_up()
        while (question := self._dialogue.question) and self._dialogue.place < place:
            self._answer(answer_to(question, self._suited, form, []))

    def _answer(self, answer: Population) -> None:
        self._dialogue.answer(answer)
        if self._dialogue.question is None:
            self._keep()
            self._take_up()

    def _take_up(self) -> None:
        """Start a dialogue from the table, at whatever stage the run has reached."""
        self._block = self._table.block_of(0)
        self._dialogue = self._table.dialogue(self._block)
        if self._dialogue.question is None:
            self._keep()

    def _keep(self) -> None:
        self._table.put(self._block, self._dialogue.state())

    def _opened(self, folder: Folder) -> contextlib.AbstractContextManager[Any]:
        table = self._table
        return resumed(Path(folder).expanduser(), [table], self._call, table.shelf.cells)
