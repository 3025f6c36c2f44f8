"""The command line. Heavy imports wait inside each command, so that `--help` is instant."""

import atexit
import gc
import io
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from neuro.cli import compression, devices, experiments, export
from neuro.errors import NeuroError, gathered_warnings, naming_files


class _Commands(TyperGroup):
    """Runs any command so that an error shows as one message, and each warning shows once."""

    def invoke(self, ctx: Any) -> None:
        try:
            with naming_files(), gathered_warnings() as warned:
                super().invoke(ctx)
        except NeuroError as error:
            print(f"Error: {error}", file=sys.stderr)
            raise typer.Exit(error.EXIT_CODE) from None
        for sentence in warned:
            print(f"Caution: {sentence}", file=sys.stderr)


app = typer.Typer(cls=_Commands, add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
app.command()(experiments.run)
app.command()(experiments.train)
app.command()(experiments.convert)
app.command()(experiments.init)
app.command()(export.export)
app.command()(experiments.generate)
app.command()(compression.compress)
app.command()(compression.decompress)
app.command()(devices.measure)
app.command()(devices.check_gpu)
app.command()(export.schema)
app.command()(experiments.sweep)
app.command()(experiments.report)
app.command()(devices.validate)

hardware = typer.Typer(no_args_is_help=True, rich_markup_mode=None)
hardware.command("list")(devices.list_bundled)
hardware.command()(devices.show)
hardware.command()(devices.check)
app.add_typer(hardware, name="hardware", help="List, show and check the files of chips and baselines.")


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"neuro-sim {version('neuro-sim')}")
        raise typer.Exit


@app.callback(no_args_is_help=True)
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
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a terminal may not be able to show a user's names
