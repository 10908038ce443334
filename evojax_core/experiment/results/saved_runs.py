"""What a result keeps of its runs, so that `resume=` can go on with them."""

import dataclasses
from collections.abc import Mapping

import numpy as np
from jaxtyping import Array, PyTree

from evojax_core.algorithms.base.population import OutputSpec
from evojax_core.experiment.plan.budget import Lengths
from evojax_core.experiment.plan.identity import Identity
from evojax_core.experiment.results.lazy_copy import LazyCopy
from evojax_core.experiment.results.trials import Trials
from evojax_core.experiment.runtime.table import TableSnapshot
from evojax_core.experiment.runtime.unbounded import UnboundedArchive


@dataclasses.dataclass(frozen=True)
class SavedRuns:
    """The complete state of one cell's runs, and what identifies the cell.

    Attributes:
        key: The cell's `Cell.key`.
        identity: Its settings and code when the call began.
        self_modified: The entries of that code which the function itself has changed.
        horizons: A digest of where the algorithm's schedules end.
        start: The `initial` and the `context` of its `Search`.
        target: The cost at which its runs were to stop.
        first_budget: The `Budget.lengths` of the call that began the runs.
        table: The table that holds them, in `rows`.
        archives: Each run's unbounded archive, or None.
        calls: For a host function, each run's calls.
        keywords: Those keywords of the call that a resuming call need not repeat.
        function: A host function with parts that cannot be inspected, or else None.
    """

    key: str
    identity: Identity
    self_modified: set[str]
    horizons: str
    start: tuple[PyTree, PyTree]
    target: np.ndarray | Array
    output_spec: OutputSpec
    first_budget: Lengths
    table: LazyCopy[TableSnapshot]
    rows: slice
    archives: list[UnboundedArchive] | None
    calls: Mapping[int, Trials]
    keywords: Mapping[str, object]
    function: object

    def column(self, index: int, stage: int = 0) -> np.ndarray:
        """One leaf of the state, with a row for each run."""
        return np.asarray(self.table.value.columns[stage][index])[self.rows]

    def __getstate__(self) -> dict[str, object]:
        """A result can be sent to another process, although a lambda cannot."""
        functions = {"metrics": None, "record": None}
        return vars(self) | {"keywords": {**self.keywords, **functions}, "function": None}
