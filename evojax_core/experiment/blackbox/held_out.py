"""The held-out calls on a host run's best solution. They are logged, so each is made once."""

import jax
import numpy as np

from evojax_core.engine.objective import EvalRequest
from evojax_core.experiment.blackbox.candidates import Candidate, Candidates
from evojax_core.experiment.blackbox.evaluator import Task
from evojax_core.experiment.blackbox.outputs import OutputCheck
from evojax_core.experiment.results.held_out import HELD_OUT_STREAM
from evojax_core.experiment.results.trials import HELD_OUT, Batch, Trial, as_score
from evojax_core.experiment.runtime.table import RunTable
from evojax_core.experiment.storage.call_log import CallLog
from evojax_core.kernels.costs import is_valid
from evojax_core.kernels.digests import digest


class HeldOutCalls:
    """Those of one row of a table.

    Attributes:
        tasks: The calls that the log lacks.
    """

    def __init__(self, table: RunTable, row: int, log: CallLog) -> None:
        cell = table.cell_of(row)
        self._problem = problem = cell.problem.held_out or cell.problem
        self._log = log
        self._log_key = cell.key, row % table.runs
        self.check = OutputCheck(problem, None)
        self.tasks: list[Task] = []
        run = jax.tree.map(lambda column: column[row], table.state.run)
        stats = table.partial_stats.get(row, run.stats)
        if not int(stats.evaluations) or not is_valid(stats.best.costs):
            return
        if stats.best.is_multi_objective:
            return
        draws = cell.problem.held_out_draws
        code = cell.problem_identity.value.code
        held_out_code = [f"{name} {text}" for name, text in code.items() if "held_out" in name]
        best = stats.best.genomes, run.best_context
        self._batch = Batch(HELD_OUT, draws, digest(*held_out_code, *jax.tree.leaves(best))[:12])
        log.discard(*self._log_key, HELD_OUT, keep=self._batch)
        logged = log.batches(*self._log_key).get(self._batch, {})
        if len(logged) == draws:
            return
        genomes, contexts = jax.tree.map(lambda leaf: np.stack([leaf] * draws), best)
        key = jax.random.fold_in(jax.random.wrap_key_data(run.key), HELD_OUT_STREAM)
        keys = np.asarray(jax.random.key_data(jax.random.split(key, draws)))
        request = EvalRequest(genomes, np.int32(draws), keys, stats.generation, contexts)  # type: ignore[arg-type]
        candidates = Candidates(problem, request)
        self.tasks = [Task(self, candidates, [draw]) for draw in range(draws) if draw not in logged]

    def record(self, candidate: Candidate, trial: Trial) -> None:
        values = as_score(trial.output).value
        if len(values) != 1:
            raise ValueError(f"held_out must return one number on a host problem, not {values}.")
        value = float(values[0]) + (self._problem.offset or 0)
        self._log.record(*self._log_key, self._batch, candidate.row, Trial(value, trial.seconds))
