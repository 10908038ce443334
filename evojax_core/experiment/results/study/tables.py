"""The methods of `Study` that give tables and tests."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from evojax_core.experiment.results.study.base import StudyBase

if TYPE_CHECKING:
    from pandas import DataFrame

    from evojax_core.analysis.friedman import Friedman
    from evojax_core.analysis.pooling import By
    from evojax_core.analysis.tables import Table


class StudyTables(StudyBase):
    def to_dataframe(self) -> DataFrame:
        """One row per run, with a column for each swept setting and each label of the problems."""
        from evojax_core.analysis import run_table

        return run_table.tidy(self._trials)

    def summary(
        self,
        error: float | Sequence[float] | None = None,
        *,
        confidence: float = 0.95,
        measure: str | None = None,
    ) -> DataFrame:
        """Quartiles, success rate and expected running time (ERT), by problem and algorithm.

        ERT is the evaluations that all runs used until they succeeded or ended, divided by the
        number of successes. Its interval allows for outcomes that the runs may have missed, so the
        upper end depends on the budget even if all of them succeeded.

        Args:
            error: Success is reaching this distance from the optimum, which must be one of the
                sweep's `errors`. By default it is the sweep's target or tolerance, or else the
                least of its `errors`. A list gives one row per error.
            confidence: The confidence level of the ERT's interval.
            measure: As for `ranks`.

        Returns:
            A table with one row per problem, algorithm and error.
        """
        from evojax_core.analysis import runtimes

        return runtimes.summary(self._trials_on(None, measure), error, confidence)

    def ert(self, errors: float | Sequence[float] | None = None) -> DataFrame:
        """The expected running time (ERT) to several target errors, as COCO computes it.

        Args:
            errors: Some of the sweep's `errors`; by default 10, 0.1, 1e-3, 1e-5 and its goal.

        Returns:
            A table with one row per problem, error and algorithm: the `runs`, their `successes`,
            the `ert`, and its `ratio` to the best algorithm's. The error is NaN for a `target`.
        """
        from evojax_core.analysis import runtimes

        return runtimes.ert(self._trials, runtimes.listed(errors))

    def scaling(self, error: float | None = None) -> DataFrame:
        """How the expected running time grows with the dimension.

        Args:
            error: As for `summary`.

        Returns:
            A table with one row per function and algorithm, and a column of ERTs per dimension.
            `exponent` is the slope of log ERT against log dimension, where the ERT is finite.
        """
        from evojax_core.analysis import runtimes

        return runtimes.scaling(runtimes.ert(self._trials, [error]))

    def ecdf(
        self,
        problem: str | None = None,
        *,
        by: By = None,
        per_variable: bool = False,
        restarts: bool = False,
    ) -> DataFrame:
        """The empirical distribution of running times, over all runs and target errors.

        Args:
            problem: The name of a problem or a family; by default all.
            by: As for `ranks`. These become the outer levels of the rows.
            per_variable: Whether evaluations are divided by the number of variables.
            restarts: Whether failed runs go on with simulated restarts, as in COCO's plots.

        Returns:
            By evaluations, the fraction of (run, error) pairs that each algorithm reached. Each
            family of problems has equal weight.
        """
        from evojax_core.analysis import ecdf

        cells = self._trials_on(problem)
        return ecdf.table(cells, by, per_variable=per_variable, restarts=restarts)

    def ranks(
        self,
        evaluations: int | None = None,
        *,
        evaluations_per_variable: int | None = None,
        measure: str | None = None,
        by: By = None,
        alpha: float = 0.05,
    ) -> DataFrame:
        """Each algorithm's mean rank at a fixed budget, with its significant wins and losses.

        Runs that met the target rank by their hitting time.

        Args:
            evaluations: The budget; by default the largest that all algorithms had. It is lowered,
                if need be, to a number of evaluations at which every run's value is known.
            evaluations_per_variable: The budget, for each variable of a problem.
            measure: "hypervolume" or "igd_plus" for fronts; "qd_score", "coverage", or the best
                "value" or "error" for archives. Problems without it are left out.
            by: What to split the problems by: "dimension", "group", "function", "problem", a label
                of the problems, or a list of these.
            alpha: The significance level.

        Returns:
            A table with one row per algorithm in each part, best first.
        """
        from evojax_core.analysis import comparison

        rankings = self._rankings(evaluations, evaluations_per_variable, measure)
        return comparison.ranks(rankings, by, alpha)

    def winners(
        self,
        evaluations: int | None = None,
        *,
        evaluations_per_variable: int | None = None,
        measure: str | None = None,
        by: By = ("dimension", "group"),
        alpha: float = 0.05,
    ) -> DataFrame:
        """Who wins where: the algorithm with the best mean rank in each dimension and group.

        Args:
            evaluations: As for `ranks`.
            evaluations_per_variable: As for `ranks`.
            measure: As for `ranks`.
            by: As for `ranks`.
            alpha: The significance level.

        Returns:
            A table with one row per part: its number of `problems`, the `best` algorithm, its
            `mean_rank`, and in `tied_with` a tuple of those that are not significantly worse.
        """
        from evojax_core.analysis import comparison

        rankings = self._rankings(evaluations, evaluations_per_variable, measure)
        return comparison.winners(rankings, by, alpha)

    def compare(
        self,
        evaluations: int | None = None,
        *,
        evaluations_per_variable: int | None = None,
        measure: str | None = None,
        alpha: float = 0.05,
        overall: bool = False,
    ) -> DataFrame:
        """Test each pair of algorithms at a fixed budget, with Holm's correction over all tests.

        Runs that met the target rank by their hitting time.

        Args:
            evaluations: As for `ranks`.
            evaluations_per_variable: As for `ranks`.
            measure: As for `ranks`.
            alpha: The significance level.
            overall: Whether to use Wilcoxon signed-rank tests across problems, in place of
                Mann-Whitney tests on each problem.

        Returns:
            A table with one row per test. `first` and `second` are the algorithms, and
            `superiority` the probability that a run of the first beats one of the second, with
            ties counted half. `p` is the p-value, `p_holm` the corrected one, and `better` the
            winner, or NaN if the difference is not significant. Unless `overall`, there is also
            the `problem`, and the `evaluations` at which it was compared if that is a fixed number.
        """
        from evojax_core.analysis import comparison

        compare = comparison.across_problems if overall else comparison.on_each_problem
        return compare(self._rankings(evaluations, evaluations_per_variable, measure), alpha)

    def friedman(
        self,
        evaluations: int | None = None,
        *,
        evaluations_per_variable: int | None = None,
        measure: str | None = None,
        alpha: float = 0.05,
    ) -> Friedman:
        """Friedman's test over all problems, with Nemenyi's test of each pair of algorithms.

        On each problem the algorithms rank by their median run. The test takes problems to be
        independent, so `select` one dimension of a suite first.

        Args:
            evaluations: As for `ranks`.
            evaluations_per_variable: As for `ranks`.
            measure: As for `ranks`.
            alpha: The significance level.

        Returns:
            A `Friedman`, with the `statistic`, `p`, `ranks`, `critical_difference` and `pairs`.
        """
        from evojax_core.analysis.friedman import friedman

        return friedman(self._rankings(evaluations, evaluations_per_variable, measure), alpha)

    def score_table(
        self,
        evaluations: int | None = None,
        *,
        evaluations_per_variable: int | None = None,
        measure: str | None = None,
        top: int | None = None,
        alpha: float = 0.05,
    ) -> Table:
        """A paper's table of each algorithm's median on each problem, at a fixed budget.

        Args:
            evaluations: As for `ranks`.
            evaluations_per_variable: As for `ranks`.
            measure: As for `ranks`.
            top: Show only this many algorithms, those with the best mean rank.
            alpha: The significance level.

        Returns:
            A `Table`, with the best in bold and those that are significantly worse marked.
        """
        from evojax_core.analysis import paper_tables

        rankings = self._rankings(evaluations, evaluations_per_variable, measure)
        return paper_tables.score_table(rankings, top, alpha)

    def ert_table(
        self,
        errors: float | Sequence[float] | None = None,
        *,
        top: int | None = None,
        alpha: float = 0.05,
    ) -> Table:
        """A paper's table of `ert`, with a column for each error.

        Args:
            errors: As for `ert`.
            top: Show only this many algorithms, those with the best mean rank.
            alpha: The significance level.

        Returns:
            A `Table`, with the best in bold and those that are significantly worse marked.
        """
        from evojax_core.analysis import paper_tables

        return paper_tables.ert_table(self._final_rankings, errors, top, alpha)

    def settings_table(self) -> DataFrame:
        """One row per algorithm, best first, with its mean rank and its swept settings."""
        from evojax_core.analysis import tuning

        return tuning.settings_table(self._final_rankings)

    def importance(self) -> DataFrame:
        """Which settings matter: an analysis of the variance in mean rank within each class.

        Returns:
            A table with one row per setting and pair of settings, the most important first.
            `explained` is the fraction of the variance that it adds to the other settings' own
            effects. `chance` is what a setting with no effect would explain, `p` and `p_holm` are
            from an F test, and `best` is the value or range with the best mean rank.
        """
        from evojax_core.analysis import tuning

        return tuning.importance(self._final_rankings)
