"""A user's data as arrays of numbers."""

import sys

import numpy as np


def as_numbers(data: object, name: str) -> np.ndarray:
    """An array, a list or a DataFrame as an array of real numbers, with NaN for missing values."""
    if isinstance(data, np.ma.MaskedArray) and data.mask.any():
        data = np.where(data.mask, np.nan, data.data.astype(object))
    array = np.asarray(data)
    if array.dtype.kind in "biuf":
        return array
    if array.dtype.kind == "O" and (pandas := sys.modules.get("pandas")) is not None:
        array = np.where(pandas.isna(array), np.nan, array)
    try:
        # NumPy would count dates in a unit of its own choice, and a missing one as -9.2e18.
        if array.dtype.kind in "Mmc":
            raise TypeError(f"found {array.dtype}")
        return array.astype(float)
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"{name} must hold only real numbers: {error}. To number the classes of a column, use "
            "np.unique(column, return_inverse=True)[1]. For dates, use "
            "(column - column.min()) / np.timedelta64(1, 'D')."
        ) from None


def checked_numbers(inputs: object, targets: object) -> tuple[np.ndarray, np.ndarray]:
    """Both as arrays of finite numbers, with one row per example."""
    arrays = []
    for name, values in (("inputs", inputs), ("targets", targets)):
        array = as_numbers(values, name)
        if not array.ndim or not array.size:
            raise ValueError(f"{name} must have a row for each example, not shape {array.shape}.")
        if not np.isfinite(array).all():
            row = np.argwhere(~np.isfinite(array))[0, 0]
            raise ValueError(
                f"Row {row} of {name} has a missing or infinite value. Fill it in or drop it."
            )
        arrays.append(array)
    if len(arrays[0]) != len(arrays[1]):
        raise ValueError(
            f"There are {len(arrays[0])} rows of inputs, but {len(arrays[1])} targets."
        )
    return arrays[0], arrays[1]
