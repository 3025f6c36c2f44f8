"""The command line. Heavy imports wait inside each command, so that `--help` is instant."""

import atexit
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from neuro.errors import InputError, NeuroError, require_choice

if TYPE_CHECKING:
    from neuro.experiment.schema import Experiment

app = typer.Typer(
    no_args_is_help=True, add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False
)

ExperimentName = Annotated[
    str, typer.Argument(metavar="EXPERIMENT", help="A YAML file, or a bundled name such as attn or stdp.")
]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override a value, as in data.limit=32. Repeatable."),
]


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"neuro-sim {version('neuro-sim')}")
        raise typer.Exit


@app.callback()
def main(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Run transformers and other networks as spikes, and price them on neuromorphic chips."""
    # Torch, transformers and Numba make a million lasting objects. Scanning them again and again for
    # garbage, and once more on the way out, would take a fifth of a short run.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)


@app.command()
def run(
    experiment: ExperimentName,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where results go.  [default: results/NAME]")
    ] = None,
    settings: Settings = None,
) -> None:
    """Convert, simulate and price an experiment, and write its report."""
    with _mistakes_exit():
        read = _read(experiment, settings)
        from neuro.experiment import runner
        from neuro.report import terminal
        from neuro.report.progress import Progress

        out = out or runner.default_folder(read)
        terminal.show(runner.execute(read, out, Progress()), out)


@app.command()
def convert(
    experiment: ExperimentName,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Where the network goes.  [default: NAME.safetensors]")
    ] = None,
    settings: Settings = None,
) -> None:
    """Convert an experiment's model, and save the spiking network."""
    with _mistakes_exit():
        read = _read(experiment, settings)
        from neuro.experiment import runner
        from neuro.report.progress import Progress

        out = out or Path(f"{read.name}.safetensors")
        runner.network_of(read, out, Progress()).save(out)
        typer.echo(f"Saved {out}.")


@app.command()
def export(
    network: Annotated[Path, typer.Argument(metavar="FILE", help="A saved network.")],
    kind: Annotated[str, typer.Option("--format", metavar="nir", help="The format to write.")] = "nir",
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Where it goes.  [default: NAME.nir]")
    ] = None,
) -> None:
    """Write a saved network for other tools, or refuse what their format cannot express."""
    with _mistakes_exit():
        require_choice("--format", kind, ["nir"])
        from neuro import api
        from neuro.interop.nir import exporting

        exporting.require_replaceable(out := out or Path(f"{network.stem}.nir"))
        api.to_nir(api.load(network), out)
        typer.echo(f"Wrote {out}.")


@app.command()
def init(
    target: Annotated[
        Path, typer.Argument(metavar="[PATH]", help="A YAML file, or a folder for experiment.yaml.")
    ] = Path(),
) -> None:
    """Write a commented experiment to start from, with its data."""
    with _mistakes_exit():
        from neuro.experiment import starter

        file = starter.write(target)
        typer.echo(f"Wrote {file}. Edit it, then: neuro-sim run {file}")


def _read(name: str, settings: list[str] | None) -> "Experiment":
    from neuro.experiment.schema import Experiment
    from neuro.files.document import parse

    overrides = {}
    for setting in settings or []:
        key, equals, value = setting.partition("=")
        if not equals:
            raise InputError(f"--set {setting}: write it as key=value, such as data.limit=32.")
        # A file's name may hold characters that mean something in YAML.
        is_path = (
            key.strip().endswith((".path", ".source", ".weights", ".tokenizer")) and Path(value).exists()
        )
        overrides[key.strip()] = value if is_path and value else parse(value, f"--set {key}")[0]
    return Experiment.read(name, overrides)


@contextmanager
def _mistakes_exit() -> Iterator[None]:
    try:
        yield
    except NeuroError as error:
        print(f"Error: {error}", file=sys.stderr)
        raise typer.Exit(2) from None
