"""The commands that compress a file with a spiking language model, and that restore it."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from neuro.cli.shared import ModelName, Settings, argument, option, read_experiment
from neuro.compression.archive import SUFFIX, Archive, read_file
from neuro.errors import InputError, NeuroError, blame, require_path

if TYPE_CHECKING:
    from neuro.experiment.compressor import Compressor


def compress(
    model: ModelName,
    file: Annotated[Path, argument("FILE", "Any file of up to 16 MiB. Text shrinks most.")],
    out: Annotated[Path | None, option("FILE", "Where the archive goes.  [default: FILE.nsz]")] = None,
    settings: Settings = None,
) -> None:
    """Compress a file without loss by a language model as spikes, and price a byte on chips and GPUs.

    A model that has to be converted is saved beside the archive, since only that network restores it. The
    calibration data, options and devices are those of the bundled experiment llm. --set changes them.
    """
    from neuro.files.guard import require_new, write_new

    file = require_path("FILE", file)
    data, out = read_file(file), require_path("--out", out or f"{file}{SUFFIX}")
    require_new(out)
    experiment = read_experiment("llm", settings, {"model": model})
    from neuro.experiment.compressor import Compressor, kept_network
    from neuro.progress import Progress

    with Progress().step("Converting") as step:
        compressor = Compressor(experiment, step.describe)
    with Progress().step("Compressing", total=len(data)) as step:
        archive = compressor.codec.compress(data, step.advance)
    if not compressor.is_saved:
        compressor.keep(kept := kept_network(experiment, out, archive.network_hash))
        typer.echo(f"Keep {kept.with_suffix('.*')} with the archive: no other network can restore it.")
    write_new(out, archive.to_bytes(), like=file)
    _report(compressor, data, archive, out)


def decompress(
    model: ModelName,
    file: Annotated[Path, argument("ARCHIVE", "A file that compress wrote.")],
    out: Annotated[
        Path | None, option("FILE", "Where the file goes.  [default: ARCHIVE without .nsz]")
    ] = None,
    settings: Settings = None,
) -> None:
    """Restore a file with the model that compressed it, and price a byte on chips and GPUs."""
    from neuro.files.guard import require_new, write_new

    file = require_path("ARCHIVE", file)
    archive = Archive.read(file)
    if not out and file.suffix != SUFFIX:
        raise InputError(f"{file} does not end in {SUFFIX}. Say where the file goes, with --out.")
    require_new(out := require_path("--out", out or file.with_suffix("")))
    experiment = read_experiment("llm", settings, {"model": model})
    from neuro.experiment.compressor import Compressor, kept_network
    from neuro.progress import Progress

    kept = kept_network(experiment, file, archive.network_hash)
    with Progress().step("Loading the network") as step:
        compressor = Compressor(experiment, step.describe, kept if kept.is_file() else None)
    with Progress().step("Decompressing", total=archive.size) as step, blame(str(file)):
        data = compressor.codec.decompress(archive, step.advance)
    write_new(out, data, like=file)
    _report(compressor, data, archive, out)


def _report(compressor: "Compressor", data: bytes, archive: Archive, out: Path) -> None:
    """Say what was written, and then price it, so that a chip which cannot hold the network loses nothing."""
    from neuro.progress import Progress
    from neuro.report import compression

    compression.show_sizes(data, len(archive.to_bytes()), bool(archive.window), out)
    if not data:
        return
    try:
        with Progress().step("Pricing"):
            costs = compressor.costs(data)
    except NeuroError as error:
        typer.echo(f"The file is whole, but has no price. {error}", err=True)
    else:
        compression.show_costs(costs)
