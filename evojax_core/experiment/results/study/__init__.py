"""What `sweep` returns. pandas, SciPy and Matplotlib are imported only once they are needed."""

from evojax_core.experiment.results.study.study import Study

__all__ = ["Study"]
