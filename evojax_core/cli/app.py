"""The commands, and their exit codes."""

import contextlib
import enum
import os
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, NoReturn

import jax
import typer
from typer import Argument, Option

import evojax_core as evo
from evojax_core.cli.experiment_file import read_experiment
from evojax_core.cli.outputs import write_output
from evojax_core.cli.paper import files_of
from evojax_core.cli.studies import combined, listed_in
from evojax_core.experiment.distributed.kv_store import ClusterError

_EXAMPLE = Path(__file__).with_name("example.toml")
_MAX_SUMMARY_ROWS = 40


class ExitCode(enum.IntEnum):
    NO_VALID_VALUE = 1
    BAD_INPUT = 2
    STORAGE = 3
    CLUSTER = 4
    INTERRUPTED = 130


class FigureFormat(enum.StrEnum):
    PDF = "pdf"
    SVG = "svg"
    PNG = "png"


_Sources = Annotated[
    list[Path],
    Argument(
        help="Studies to add up: a sweep's folder, finished or not; a folder or an archive of "
        "COCO or ioh; a CSV file; or the [[studies]] of an experiment file."
    ),
]
_Selections = Annotated[
    list[str] | None, Option(help="Keep only these cells, as in dimension=2,5 or algorithm=DE.")
]
app = typer.Typer(
    help="Benchmark studies of evolutionary algorithms.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@app.command()
def sweep(
    experiment: Annotated[Path, Argument(help="A TOML file, or the word 'example'.")],
    out: Annotated[Path, Option(help="The folder for results. The same command resumes.")],
    progress: Annotated[bool | None, Option(help="By default, only in a terminal.")] = None,
    accept_changes: Annotated[
        list[str] | None,
        Option(help="Resume although code has changed: the code or a name from the error."),
    ] = None,
    backend: Annotated[str, Option(help="auto, xla, or fused: one kernel.")] = "auto",
    distributed: Annotated[
        bool, Option(help="Join the other processes of a SLURM or Open MPI 4 job.")
    ] = False,
    coordinator: Annotated[
        str | None, Option(help="Or join through HOST:PORT of process 0.")
    ] = None,
    processes: Annotated[int | None, Option(help="With --coordinator: their number.")] = None,
    process_id: Annotated[
        int | None, Option(help="With --coordinator: this one's index, from 0.")
    ] = None,
    heartbeat: Annotated[
        int, Option(help="Seconds of silence after which a process counts as dead.")
    ] = 60,
) -> None:
    """Run the study that an experiment file describes.

    Exit codes: 0 done; 1 some runs never had a valid value; 2 bad input; 3 the folder holds other
    work, is in use or cannot be written; 4 another process failed; 130 interrupted; 143 terminated.
    """
    experiment = experiment.expanduser()
    out = out.expanduser()
    if experiment == Path("example") and not experiment.is_file():
        experiment = _EXAMPLE
    with _errors_as_exit_codes():
        if distributed or (coordinator, processes, process_id) != (None,) * 3:
            _join(coordinator, processes, process_id, heartbeat)
        arguments = read_experiment(experiment)
        # Read first, so that a bad file costs no runs.
        others = listed_in(experiment)
        study = evo.sweep(
            **arguments,
            checkpoint=out,
            accept_changes=accept_changes or (),
            backend=backend,
            progress=progress,
        )
        if jax.process_index():
            return
        reasons = set(study.to_dataframe()["stop_reason"])
        if "interrupted" in reasons:
            message = f"Interrupted. The work so far is in {out}; the same command resumes."
            _exit(message, ExitCode.INTERRUPTED)
        study = sum(others, study)
        summary = study.summary()
        runs_csv = write_output(out / "runs.csv", study.to_csv)
        summary_csv = write_output(out / "summary.csv", lambda path: study.to_csv(path, summary))
    table = summary if len(summary) <= _MAX_SUMMARY_ROWS else study.ranks()
    typer.echo(table.to_string(index=False, float_format="{:.4g}".format))
    command = shlex.join(["evojax-core", "report", str(out), *[str(experiment)] * bool(others)])
    typer.echo(f"\nWrote {runs_csv} and {summary_csv}. For plots, run: {command}")
    if reasons & {"failed", "infeasible"}:
        message = "Some runs never had a valid, feasible value; see their stop_reason."
        _exit(message, ExitCode.NO_VALID_VALUE)


@app.command()
def report(
    sources: _Sources,
    out: Annotated[Path | None, Option(help="By default report.html in the first folder.")] = None,
    select: _Selections = None,
) -> None:
    """Write the tables and plots of one or more studies as one HTML page."""
    os.environ["MPLBACKEND"] = "svg"
    with _errors_as_exit_codes():
        study = combined(sources, select or ())
        if out is None:
            out = write_output(_folder_of(sources[0]) / "report.html", study.to_html)
        else:
            study.to_html(out)
    typer.echo(f"Wrote {out}")


@app.command()
def paper(
    sources: _Sources,
    out: Annotated[Path | None, Option(help="By default paper/ in the first folder.")] = None,
    select: _Selections = None,
    figures: Annotated[FigureFormat, Option(help="Their file format.")] = FigureFormat.PDF,
) -> None:
    """Write the figures and LaTeX tables of one or more studies, one file each."""
    os.environ["MPLBACKEND"] = "svg"
    with _errors_as_exit_codes():
        study = combined(sources, select or ())
        out = out.expanduser() if out else _folder_of(sources[0]) / "paper"
        out.mkdir(parents=True, exist_ok=True)
        for name, write in files_of(study, figures):
            try:
                typer.echo(f"Wrote {write_output(out / name, write)}")
            except ValueError as error:
                typer.echo(f"Left out {name}: {error}", err=True)


@app.command()
def example() -> None:
    """Print the example experiment file, to start your own from."""
    typer.echo(_EXAMPLE.read_text("utf-8"), nl=False)


def _folder_of(source: Path) -> Path:
    source = source.expanduser()
    return source if source.is_dir() else source.parent


def _join(coordinator: str | None, processes: int | None, rank: int | None, heartbeat: int) -> None:
    """Initialise `jax.distributed`, from the options or from the job's environment."""
    is_set = [option is not None for option in (coordinator, processes, rank)]
    if any(is_set) and not all(is_set):
        raise ValueError("--coordinator, --processes and --process-id go together.")
    if coordinator is None and not {"SLURM_PROCID", "OMPI_MCA_orte_hnp_uri"} & set(os.environ):
        raise ValueError(
            "--distributed finds the other processes under srun, or under the mpirun of Open MPI "
            "4. Elsewhere, give each process --coordinator, --processes and --process-id."
        )
    # JAX's preemption service would catch SIGTERM, and then do nothing about it.
    jax.config.update("jax_enable_preemption_service", False)
    jax.distributed.initialize(
        coordinator,
        processes,
        rank,
        local_device_ids=None if coordinator else _gpus_of_lone_task(),
        cluster_detection_method="deactivate" if coordinator else None,
        heartbeat_timeout_seconds=heartbeat,
        # Only on the address that was named, not on every interface.
        coordinator_bind_address=coordinator,
    )


def _gpus_of_lone_task() -> list[int] | None:
    """All GPUs of a SLURM task that has its node to itself. JAX would give it only the first."""
    tasks = os.environ.get("SLURM_NTASKS")
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if not (tasks and visible and tasks == os.environ.get("SLURM_STEP_NUM_NODES")):
        return None
    return list(range(len(visible.split(","))))


@contextlib.contextmanager
def _errors_as_exit_codes() -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, FileNotFoundError, MemoryError, ImportError) as error:
        _exit(f"Error: {error}", ExitCode.BAD_INPUT)
    except (evo.CheckpointError, OSError) as error:
        _exit(f"Error: {error}", ExitCode.STORAGE)
    except ClusterError as error:
        _exit(f"Error: {error}", ExitCode.CLUSTER)


def _exit(message: str, code: ExitCode) -> NoReturn:
    typer.echo(message, err=True)
    raise typer.Exit(code)
