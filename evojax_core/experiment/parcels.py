"""Rows of tables as bytes, for another process that has the same tables."""

import io
from typing import Any

import numpy as np

from evojax_core.experiment.table import Table


def packed(tables: list[Table], chosen: list[np.ndarray], *, only_counts: bool = False) -> bytes:
    arrays: dict[str, Any] = {}
    for index, (table, flags) in enumerate(zip(tables, chosen, strict=True)):
        for stage in np.unique(table.stage[flags]).tolist():
            rows = arrays[f"{index} {stage}"] = np.flatnonzero(flags & (table.stage == stage))
            columns = table.columns(stage)
            for place in table.layout.counts if only_counts else range(len(columns)):
                arrays[f"{index} {stage} {place}"] = columns[place][rows].reshape(-1).view(np.uint8)
    np.savez(stream := io.BytesIO(), **arrays)
    return stream.getvalue()


def unpack(tables: list[Table], content: bytes) -> None:
    with np.load(io.BytesIO(content), allow_pickle=False) as arrays:
        for name in (name for name in arrays if name.count(" ") == 1):
            index, stage = map(int, name.split())
            table, rows = tables[index], arrays[name]
            for place, column in enumerate(table.columns(stage)):
                if (values := arrays.get(f"{name} {place}")) is not None:
                    column[rows] = values.view(column.dtype).reshape(len(rows), *column.shape[1:])
            table.stage[rows], table.unsaved[rows] = stage, True
