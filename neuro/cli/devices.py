"""The commands that list, show, check and measure devices, and that validate the cost model."""

import shutil
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

from neuro.cli.shared import ExperimentName, Settings, argument, option, read_experiment
from neuro.errors import InputError, require_path
from neuro.files import bundled
from neuro.wording import printable


def list_bundled() -> None:
    """List the bundled devices."""
    from neuro.cost import devices

    loaded = {name: devices.load(name) for name in bundled.names("hardware")}
    rows = sorted((device.type, name, device.name) for name, device in loaded.items())
    kinds, names = (max(len(row[column]) for row in rows) for column in (0, 1))
    _print(f"{name:{names}}  {kind:{kinds}}  {title}" for kind, name, title in rows)


def show(device: Annotated[str, argument("DEVICE", "A bundled name or a YAML file.")]) -> None:
    """Show a device's constants and their sources, with all that it inherits."""
    from neuro.cost import devices
    from neuro.cost.devices.gpus import Measurement
    from neuro.report.terminal import datasheet, show_timings

    loaded = devices.load(device)
    _print(datasheet(loaded, max(40, shutil.get_terminal_size().columns)))
    if isinstance(loaded, Measurement):
        show_timings(loaded)


def check(files: Annotated[list[str], argument("DEVICE...", "YAML files or bundled names.")]) -> None:
    """Check device files, and list their problems."""
    from neuro.cost import devices
    from neuro.files.document import SchemaError

    listed: list[str] = []
    for file in files:
        try:
            device = devices.load(file)
            _print([f"{file}: {device.name} is a valid {device.type}."])
        except InputError as error:
            listed += error.problems if isinstance(error, SchemaError) else [str(error)]
    if problems := list(dict.fromkeys(listed)):  # files may share a parent, and its mistakes
        heading = [f"{len(problems)} problems."] if len(problems) > 1 else []
        raise InputError("\n".join(heading + problems))


def _print(lines: Iterable[str]) -> None:
    for line in lines:
        typer.echo(printable(line))


def measure(
    experiment: ExperimentName,
    out: Annotated[Path | None, option("FILE", "Where it goes.  [default: NAME-measured.yaml]")] = None,
    settings: Settings = None,
    device: Annotated[
        str | None, option("NAME", "cpu, cuda or cuda:N.  [default: cuda, if there is one]")
    ] = None,
    runtime: Annotated[str, option("NAME", "fused, eager or both.")] = "both",
    lengths: Annotated[str, option("N,N", "Tokens in a sample.  [default: from the data]")] = "",
    batches: Annotated[str, option("N,N", "Batch sizes.  [default: 1, 4, 16... until it is full]")] = "",
    seconds: Annotated[float, option("S", "How long each shape is timed.")] = 1.0,
    decode: Annotated[
        bool, typer.Option("--decode", help="Time a language model's decode steps too.")
    ] = False,
    note: Annotated[str, option("TEXT", "Added to the file's description.")] = "",
) -> None:
    """Time an experiment's source model on this machine, and write a baseline."""
    from neuro.experiment.measuring.plan import TimingPlan

    runtimes = ("fused", "eager") if runtime == "both" else (runtime,)
    shapes = _counts("--lengths", lengths), _counts("--batches", batches)
    plan = TimingPlan(device, runtimes, *shapes, seconds, decode, note)
    read = read_experiment(experiment, settings)
    from neuro.experiment.measuring import measurement
    from neuro.progress import Progress
    from neuro.report.terminal import show_timings

    out = require_path("--out", out or f"{read.name}-measured.yaml")
    with Progress().step("Measuring") as step:
        measured = measurement.measure(read, plan, out, step.describe)
    show_timings(measured)
    typer.echo(f"Wrote {out}. List it under baselines.")


def check_gpu(
    out: Annotated[Path, option("DIR", "Where the measurements and the logs go.")] = Path("results/gpu"),
    minutes: Annotated[float, option("N", "The time limit.")] = 10,
    only: Annotated[str, option("PART,PART", "Such as layers, training, xla or gpt2.  [default: all]")] = "",
    device: Annotated[str, option("NAME", "cuda, or cpu for a rehearsal.")] = "cuda",
) -> None:
    """Measure three models on an NVIDIA GPU, and check its results against the CPU's."""
    from neuro.experiment.measuring.gpu_check import SUMMARY, GpuCheck

    out, counts = require_path("--out", out), Counter[str]()
    for outcome in GpuCheck(out, device, minutes, only.replace(",", " ").split()).run():
        typer.echo(printable(f"{outcome.status:<7}  {outcome.part}, {outcome.check}: {outcome.detail}"))
        counts[outcome.status] += 1
    totals = ", ".join(f"{counts[status]} {status}" for status in ("passed", "failed", "not run"))
    typer.echo(f"{totals}. Wrote {out / SUMMARY}, and each part's output in {out / 'logs'}.")
    if counts["failed"]:
        raise typer.Exit(1)


def _counts(option: str, text: str) -> tuple[int, ...]:
    try:
        return tuple(int(word) for word in text.replace(",", " ").split())
    except ValueError:
        raise InputError(f"{option} must be whole numbers, such as 1,8,64, not {text!r}.") from None


def validate(
    as_json: Annotated[bool, typer.Option("--json", help="Print a list of points as JSON.")] = False,
    out: Annotated[
        Path | None, option("DIR", "Also write the points, and their figure, in a folder.")
    ] = None,
) -> None:
    """Set the cost model's predictions against published measurements."""
    from neuro.validation import listing

    folder = out and listing.folder(require_path("--out", out))
    if folder:
        folder.require_replaceable()
    points, skipped = listing.run_cases()
    if folder:
        listing.write(points, folder)
    if as_json:
        typer.echo(listing.as_json(points))
    else:
        listing.show(points)
    for case in skipped:
        typer.echo(f"Skipped {case.case}: NEURO_SIM_DATA must name a folder that has {case.needs}.", err=True)
