"""A tidy table, with one row per run or one per logged point."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from evojax_core.engine.stopping import Stop
from evojax_core.experiment.plan.metadata import Scalar
from evojax_core.experiment.results.importing.runs import MAX_EVALUATIONS, LoggedProblem, LoggedRun
from evojax_core.experiment.results.importing.spreadsheet import Spreadsheet

_NAMES = {
    "algorithm": ("algorithm", "algorithm_name"),
    "problem": ("problem", "function_name", "function"),
    "run": ("run", "run_id", "seed"),
    "evaluations": ("evaluations", "evals"),
    "error": ("error",),
    "value": ("value", "best_value", "fitness", "raw_y"),
    "dimension": ("dimension", "dim"),
    **{name: (name,) for name in ("instance", "family", "group", "suite", "function")},
    **{name: (name,) for name in ("hitting_time", "stop_reason")},
}
_NUMERIC = "evaluations", "error", "value", "dimension", "hitting_time"
_LABELS = "family", "suite", "function", "instance", "group"
_STOPS = {stop.name.lower(): stop for stop in Stop} | {"unfinished": Stop.RUNNING}


def read_table(
    table: object, columns: Mapping[str, str] | None, maximize: bool | None, decimal: str | None
) -> Iterator[LoggedRun]:
    sheet = _opened(table, columns or {}, decimal)
    rows = _rows(sheet)
    for name, of_name in rows.groupby("problem", sort=False):
        varying = [key for key in ("dimension", "instance") if of_name[key].nunique() > 1]
        for _, of_problem in of_name.groupby(["dimension", "instance"], sort=False):
            has_errors = "error" in sheet and ("value" not in sheet or of_problem["error"].count())
            if not has_errors and maximize is None:
                raise ValueError(
                    f"{sheet.name} has values on {name}, and does not say which are better. Pass "
                    "maximize=False or maximize=True."
                )
            problem = _problem(of_problem.iloc[0], varying)._replace(
                maximize=bool(maximize), optimum=0.0 if has_errors else None
            )
            yield from _runs(sheet, of_problem, problem)


def _opened(table: object, columns: Mapping[str, str], decimal: str | None) -> Spreadsheet:
    if unknown := [role for role in columns if role not in _NAMES]:
        raise ValueError(f"The keys of columns= are {', '.join(_NAMES)}, not {unknown[0]!r}.")
    # A column that the user has given a role has no other.
    taken = {str(name).lower() for name in columns.values()} | (
        {"error"} if "value" in columns else set()
    )
    names = {role: [n for n in options if n not in taken] for role, options in _NAMES.items()}
    sheet = Spreadsheet(table, names | {r: [n] for r, n in columns.items()}, _NUMERIC, decimal)
    measure = "error" if "error" in sheet else "value"
    if missing := [
        role for role in ("algorithm", "problem", measure, *columns) if role not in sheet
    ]:
        raise ValueError(
            f"{sheet.name} has no column {columns.get(missing[0], missing[0])!r} among "
            f"{sheet.headers[:30]}. Name yours with columns={{{missing[0]!r}: ...}}."
        )
    if not len(sheet):
        raise ValueError(f"{sheet.name} has no rows.")
    return sheet


def _rows(sheet: Spreadsheet) -> pd.DataFrame:
    """A checked column for each role, with a default if the table has none."""
    defaults = dict.fromkeys(_NAMES, "") | dict.fromkeys(_NUMERIC, np.nan) | {"evaluations": 1}
    given = {r: sheet.numbers(r) if r in _NUMERIC else sheet.text(r) for r in _NAMES if r in sheet}
    rows = pd.DataFrame(defaults | given)
    rows.loc[rows.groupby("problem")["dimension"].transform("count") == 0, "dimension"] = 1
    for role in ("algorithm", "problem", "run"):
        if role in sheet:
            sheet.refuse(rows[role] == "", f"it has no {role}")
            sheet.check_spelling(role)
    is_unbegun = (rows["evaluations"] == 0) & (rows["stop_reason"] != "")
    for role, is_exempt in (
        ("evaluations", is_unbegun),
        ("dimension", False),
        ("hitting_time", rows["hitting_time"].isna()),
    ):
        is_count = rows[role].between(1, MAX_EVALUATIONS) & (rows[role] % 1 == 0)
        sheet.refuse_number(
            role, ~(is_count | is_exempt), f"an integer from 1 to {MAX_EVALUATIONS:,}"
        )
    cell = ["algorithm", "problem", "dimension", "instance"]
    if "run" not in sheet:
        sheet.refuse(
            rows["evaluations"] != rows.groupby(cell)["evaluations"].transform("first"),
            "this could be another run, or a later point of one. Add a column 'run'",
        )
        rows["run"] = rows.index
    sheet.refuse(
        rows.duplicated([*cell, "run", "evaluations"]),
        lambda row: (
            f"run {rows['run'][row]} of {rows['algorithm'][row]} on {rows['problem'][row]} has an "
            "earlier row too, and no column 'evaluations' tells them apart"
        ),
    )
    return rows


def _problem(row: pd.Series, varying: list[str]) -> LoggedProblem:
    """A name that stands for several problems is extended by what is `varying` among them."""
    labels: dict[str, Scalar] = {"family": row["problem"], "dimension": int(row["dimension"])}
    for name in _LABELS:
        digits = row[name].removesuffix(".0")
        if row[name]:
            labels[name] = int(digits) if digits.isdecimal() and name != "family" else row[name]
    details = ", ".join(f"{name}={labels.get(name)}" for name in varying)
    name = f"{row['problem']} ({details})" if details else row["problem"]
    return LoggedProblem(name, labels, int(row["dimension"]))


def _runs(sheet: Spreadsheet, rows: pd.DataFrame, problem: LoggedProblem) -> Iterator[LoggedRun]:
    names = "algorithm", "evaluations", "hitting_time", "stop_reason"
    algorithms, counts, hitting_times, reasons = (rows[name].to_numpy() for name in names)
    values = rows["value" if problem.optimum is None else "error"].to_numpy()
    runs = rows.groupby(["algorithm", "run"], sort=False).indices.values()
    for points in sorted(runs, key=lambda points: points[0]):
        last = points[counts[points].argmax()]
        yield LoggedRun(
            algorithms[last],
            problem,
            origin="",
            counts=counts[points],
            values=values[points],
            is_final_only=len(points) == 1,
            hitting_time=hitting_times[last] if "hitting_time" in sheet else None,
            stop=_STOPS.get(reasons[last]),
        )
