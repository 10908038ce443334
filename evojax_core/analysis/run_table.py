"""The table with one row per run."""

import numpy as np
import pandas as pd

from evojax_core.analysis.trials import INDICATORS, Trials


def tidy(cells: list[Trials]) -> pd.DataFrame:
    """One row per run, begun or not. A column that no cell has is left out."""
    sizes = [cell.result.runs for cell in cells]

    def per_cell(rows: list[dict[str, object]]) -> pd.DataFrame:
        indices = np.repeat(np.arange(len(cells)), sizes)
        return pd.DataFrame(rows).iloc[indices].reset_index(drop=True)

    table = per_cell([{"algorithm": cell.algorithm, "problem": cell.problem} for cell in cells])
    columns = list(map(_run_columns, cells))
    for name in columns[0] if cells else ():
        parts = [cell_columns[name] for cell_columns in columns]
        if any(part is not None for part in parts):
            pairs = zip(parts, sizes, strict=True)
            table[name] = np.concatenate([np.full(n, np.nan) if p is None else p for p, n in pairs])
    for rows in ([cell.settings for cell in cells], [cell.labels for cell in cells]):
        # A setting or label that is named like an existing column gets a trailing underscore.
        extra = per_cell(rows).rename(columns={name: f"{name}_" for name in table})
        table = pd.concat([table, extra], axis=1)
    return table


def _run_columns(cell: Trials) -> dict[str, np.ndarray | None]:
    result = cell.result
    return {
        "run": np.arange(result.runs),
        "best_value": result.best and result.best.value,
        "error": result.best and result.best.error,
        "violation": result.best and result.best.violation,
        "held_out": result.best and result.best.held_out,
        **{name: cell.final_indicator(name) for name in INDICATORS},
        "evaluations": result.evaluations,
        "hitting_time": result.hitting_time,
        "generations": result.generations,
        "failures": result.failures,
        "stop_reason": result.stop_reason,
    }
