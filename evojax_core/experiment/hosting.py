"""Functions that are not JAX, called on the host between runs of a compiled generation.

A generation is a pure function of the values that it is given. Run with blanks, it shows which
solutions it wants scored first; run again with those values, it shows the next batch, or is done.
So the engine's one generation serves here too, and the function is called in the user's own
thread, outside XLA, with nothing to deadlock on.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from evojax_core.engine.generation import Search
from evojax_core.engine.loop import Job, Progress
from evojax_core.engine.objective import Question
from evojax_core.engine.problem import Problem
from evojax_core.engine.stopping import Stop
from evojax_core.experiment.programs import Structure, layout_of
from evojax_core.kernels.costs import to_costs

Stage = Callable[[Job, Search, Progress], Progress]


class HostProgram:
    """Advances one run of a host problem, one generation at a time."""

    def __init__(self, structure: Structure) -> None:
        self._structure, self._layout = structure, layout_of(structure)
        self._compiled: dict[Stage, tuple[Any, list[np.ndarray]]] = {}

    def advance(
        self, problem: Problem, inputs: list[Any], state: list[np.ndarray]
    ) -> list[np.ndarray]:
        """The state of one run, without an axis of runs, a generation later if its rules allow."""
        with jax.enable_x64():
            begun = self._layout.tree.unflatten(state).run.books.generation > 0
            # Judging first, with blanks for `initial`, makes no call that the budget cannot cover.
            judged = self._answered(_judge if begun else _begin, None, inputs, state)
            if self._layout.tree.unflatten(judged).verdict != Stop.RUNNING:
                return judged
            if not begun:
                state = self._answered(_begin, problem, inputs, state)
            return self._answered(_advance, problem, inputs, state)

    def _answered(
        self, stage: Stage, problem: Problem | None, inputs: list[Any], state: list[Any]
    ) -> list[np.ndarray]:
        if stage not in self._compiled:
            self._compiled[stage] = self._compile(stage, inputs, state)
        program, blanks = self._compiled[stage]
        answers = list(blanks)
        for index in range(0 if problem is None else len(answers)):
            question = jax.tree.map(np.asarray, program(inputs, state, answers)[1][index])
            answers[index] = _costs(problem, question)
        return [np.asarray(leaf) for leaf in program(inputs, state, answers)[0]]

    def _compile(
        self, stage: Stage, inputs: list[Any], state: list[Any]
    ) -> tuple[Any, list[np.ndarray]]:
        def replay(inputs: list[Any], state: list[Any], answers: list[Any] | None) -> Any:
            questions: list[Question] = []

            def oracle(question: Question) -> Any:
                questions.append(question)
                return jnp.zeros(question.size) if answers is None else answers[len(questions) - 1]

            job: Job = self._structure.tree.unflatten(inputs)
            objective = dataclasses.replace(job.search.objective, oracle=oracle)
            search = dataclasses.replace(job.search, objective=objective)
            return self._layout.flat(stage(job, search, self._layout.typed(state))), questions

        questions = jax.eval_shape(replay, inputs, state, None)[1]
        return jax.jit(replay), [np.zeros(question.size) for question in questions]


host_program_of = functools.lru_cache(maxsize=32)(HostProgram)


def _begin(job: Job, search: Search, progress: Progress) -> Progress:
    return _judge(job, search, progress._replace(run=search.begin(progress.run.key)))


def _advance(job: Job, search: Search, progress: Progress) -> Progress:
    run = search.advance(progress.run)
    history = job.recorder.write(progress.history, search, run, jnp.array(True))
    return _judge(job, search, progress._replace(run=run, history=history))


def _judge(job: Job, search: Search, progress: Progress) -> Progress:
    verdict = job.limits.verdict(search, progress.run, job.stage)
    return progress._replace(mean=search.mean(progress.run), verdict=verdict)


def _costs(problem: Any, question: Question) -> np.ndarray:
    values = np.full(question.size, np.nan)
    genomes = question.genomes
    solutions = genomes if problem.encoded else problem.space.present(genomes)
    score, number, generation = problem.score, problem.number, int(question.generation)
    for row in range(int(question.used)):
        solution = jax.tree.map(lambda leaf, row=row: _own_copy(leaf, row), solutions)
        key = jax.random.wrap_key_data(question.keys[row]) if problem.noise else None
        try:
            values[row] = number(score(solution, key, generation))
        except Exception as error:
            error.add_note(f"This came from {problem.name}, called with {solution!r}.")
            raise
    return to_costs(values, problem.maximize)


def _own_copy(leaf: Any, row: int) -> Any:
    """One solution's part, as a Python number or an array that the function may change."""
    if not isinstance(leaf, np.ndarray):
        return leaf[row] if isinstance(leaf, jax.Array) else leaf
    return leaf.item(row) if leaf.ndim == 1 else leaf[row].copy()
