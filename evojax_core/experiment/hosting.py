"""Runs whose values come from the host, between calls of a compiled generation.

A generation is a pure function of the values that it is given. Run with blanks, it shows which
solutions it wants scored first; run again with those values, it shows the next batch, or is done.
So the engine's one generation serves here too, and the function is called outside XLA, with
nothing to deadlock on.
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from evojax_core.algorithms.population import Population
from evojax_core.engine.generation import Search
from evojax_core.engine.loop import Job, Progress
from evojax_core.engine.objective import Question
from evojax_core.engine.stopping import Stop
from evojax_core.experiment.programs import Structure, layout_of

Step = Callable[[Job, Search, Progress], Progress]


class Dialogue:
    """One run of a host problem. It has a `question` until it stops or moves to another stage."""

    def __init__(self, structure: Structure, inputs: list[Any], state: list[np.ndarray]) -> None:
        self._program = _program_of(structure)
        self._packed = self._program.packed(state, np)
        with jax.enable_x64():
            self._inputs = jax.device_put(inputs)
        # The answers given since the last whole generation.
        self.answers: list[Population] = []
        self.verdict = Stop.RUNNING
        self.question: Question | None = None
        self.whole = self._packed
        begun = self._program.layout.tree.unflatten(state).run.books.generation > 0
        self._take_up(_judge if begun else _begin, None)

    def answer(self, scored: Population) -> None:
        """Take the question's genomes with their marks."""
        self.answers.append(scored)
        self._given.append(scored)
        self._go_on()

    @property
    def place(self) -> tuple[int, int]:
        """Its whole generations, and the answers since."""
        books = self._program.layout.tree.unflatten(self.state()).run.books
        return int(books.generation[0]), len(self.answers)

    def state(self) -> list[np.ndarray]:
        """The run after its last whole generation, as a block of one lane."""
        return [leaf[None] for leaf in self._program.unpacked(list(map(np.asarray, self.whole)))]

    def _take_up(self, step: Step, first: Question | None) -> None:
        self._step, self._given = step, list[Population]()
        if first is None:
            self._go_on()
        else:
            self._pose(first)

    def _go_on(self) -> None:
        program, blanks = self._program.compiled(self._step)
        place = len(self._given)
        with jax.enable_x64():
            packed, verdict, questions, upcoming = program(
                self._inputs, self._packed, [*self._given, *blanks[place:]]
            )
        verdict = Stop(np.asarray(verdict).item())
        # Judged with blanks for `initial`, a run makes no call that its budget cannot cover.
        is_refused = self._step is _begin and verdict != Stop.RUNNING
        if place < len(blanks) and not is_refused:
            self._pose(questions[place])
            return
        self._packed, self.verdict, self.question = packed, verdict, None
        if self._step is not _begin or is_refused:
            self.whole, self.answers = packed, []
        if verdict == Stop.RUNNING:
            self._take_up(_advance, upcoming)

    def _pose(self, question: Question) -> None:
        self.question = jax.tree.map(np.asarray, question)


class _HostProgram:
    """The compiled steps of one structure. State travels as one array a dtype, to call quickly."""

    def __init__(self, structure: Structure) -> None:
        self._structure, self.layout = structure, layout_of(structure)
        self._dtypes = list(dict.fromkeys(leaf.dtype for leaf in self.layout.leaves))
        self.compiled = functools.cache(self._compile)

    def packed(self, state: list[Any], xp: Any) -> list[Any]:
        return [
            xp.concatenate([leaf.reshape(-1) for leaf in state if leaf.dtype == dtype])
            for dtype in self._dtypes
        ]

    def unpacked(self, packed: list[Any]) -> list[Any]:
        state, starts = [], dict.fromkeys(self._dtypes, 0)
        for like in self.layout.leaves:
            start = starts[like.dtype]
            starts[like.dtype] = end = start + math.prod(like.shape)
            state.append(packed[self._dtypes.index(like.dtype)][start:end].reshape(like.shape))
        return state

    def _compile(self, step: Step) -> tuple[Any, list[Population]]:
        def replay(step: Step, job: Job, progress: Progress, answers: list[Any]) -> Any:
            questions: list[Question] = []

            def oracle(question: Question) -> Population:
                questions.append(question)
                if len(questions) <= len(answers):
                    return jax.tree.map(jnp.asarray, answers[len(questions) - 1])
                return job.search.objective.blank(question.size)

            objective = dataclasses.replace(job.search.objective, oracle=oracle)
            search = dataclasses.replace(job.search, objective=objective)
            return step(job, search, progress), questions

        def turn(inputs: list[Any], packed: list[Any], answers: list[Any]) -> Any:
            job = self._structure.tree.unflatten(inputs)
            progress = self.layout.typed(self.unpacked(packed))
            progress, questions = replay(step, job, progress, answers)
            if step is _advance:
                # The turn before has shown it.
                questions[0] = None
            upcoming = replay(_advance, job, progress, [])[1][0]
            packed = self.packed(self.layout.flat(progress), jnp)
            return packed, progress.verdict, questions, upcoming

        job: Job = self._structure.tree.unflatten(self._structure.leaves)
        with jax.enable_x64():
            questions = jax.eval_shape(
                lambda job, progress: replay(step, job, progress, [])[1], job, self.layout.progress
            )
        form = job.search.objective.form
        blanks = [
            form.unscored(question.size).holding(
                jax.tree.map(lambda like: np.zeros(like.shape, like.dtype), question.genomes)
            )
            for question in questions
        ]
        return jax.jit(turn), blanks


_program_of = functools.lru_cache(maxsize=32)(_HostProgram)


def _begin(job: Job, search: Search, progress: Progress) -> Progress:
    return _judge(job, search, progress._replace(run=search.begin(progress.run.key)))


def _advance(job: Job, search: Search, progress: Progress) -> Progress:
    run = search.advance(progress.run)
    history = job.recorder.write(progress.history, search, run, jnp.array(True))
    return _judge(job, search, progress._replace(run=run, history=history))


def _judge(job: Job, search: Search, progress: Progress) -> Progress:
    verdict = job.limits.verdict(search, progress.run, job.stage)
    return progress._replace(mean=search.mean(progress.run), verdict=verdict)
