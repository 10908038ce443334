"""Fitting the constants of a formula to data."""

from typing import Self

from jaxtyping import PRNGKeyArray

from evojax_core.operators.learning.general import Cost, Learner, Learnt
from evojax_core.settings import count
from evojax_core.spaces import Genomes, Space
from evojax_core.spaces.programs.fitting import fit, max_passes
from evojax_core.spaces.programs.regression import RegressionProgram


class LeastSquares(Learner[RegressionProgram]):
    """Fits a formula's constants to the data of `evo.problems.symbolic_regression`.

    The formula gets an offset and a factor (linear scaling), and a coefficient on one term of each
    sum and on each function's argument. Levenberg-Marquardt fits those and the exponents, on up to
    1,024 rows. Each pass over these rows, for values or for derivatives, is one evaluation.

    Args:
        steps: The most steps of Levenberg-Marquardt, which may run again once exponents are
            rounded. With 0 there is only linear scaling.

    Example:
        evo.GP(local_search=evo.learning.LeastSquares(steps=20))

    References:
        Keijzer, "Improving symbolic regression with interval arithmetic and linear scaling", 2003.
        Kommenda, Burlacu, Kronberger and Affenzeller, "Parameter identification for symbolic
        regression using nonlinear least squares", 2020.
    """

    steps: int = count(8, least=0, most=1000)

    evaluates = False

    def fitted(self, space: Space) -> Self:
        if not isinstance(space, RegressionProgram):
            raise TypeError(
                f"LeastSquares needs data to fit, which {space} lacks. Use "
                "evo.problems.symbolic_regression, with constants and the primitives + and *."
            )
        return self

    def most(self, space: Space) -> int:
        return max_passes(self.steps)

    def improve(
        self, key: PRNGKeyArray, genome: Genomes, cost: Cost, space: RegressionProgram
    ) -> Learnt:
        return fit(key, genome, space, self.steps)
