"""The commands that run, train, convert, sweep and compare experiments, and that generate text."""

import math
import os
import shutil
import sys
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from neuro.cli.shared import (
    ExperimentName,
    ModelName,
    Settings,
    argument,
    option,
    parse_settings,
    read_experiment,
)
from neuro.errors import InputError, gathered_warnings, require_count, require_path
from neuro.files import bundled
from neuro.files.atomic import staged

_STARTER_DATA = ("data/reviews.tsv", "data/calibration.tsv")

Folder = Annotated[Path | None, option("DIR", "Where results go.  [default: results/NAME]")]


def run(experiment: ExperimentName, out: Folder = None, settings: Settings = None) -> None:
    """Convert, simulate and price an experiment, and write its report."""
    _execute(experiment, out, settings, trains=False)


def train(
    experiment: ExperimentName,
    out: Folder = None,
    settings: Settings = None,
    workers: Annotated[int | None, option("N", "Train in N processes here, which share each batch.")] = None,
) -> None:
    """Train an experiment's model, or go on from its checkpoint, and then run it. It works under torchrun."""
    _execute(experiment, out, settings, trains=True, workers=workers)


def _execute(
    experiment: str, out: Path | None, settings: list[str] | None, trains: bool, workers: int | None = None
) -> None:
    with gathered_warnings() as warned:  # they show among the result's cautions
        read = read_experiment(experiment, settings)
        from neuro.experiment.run import execute
        from neuro.experiment.schema import results_folder
        from neuro.progress import Progress
        from neuro.report import terminal

        out = results_folder(read.document, out)
        result = execute(read, out, Progress(), warned, trains, workers)
    if result:
        terminal.show(result, out)


def convert(
    experiment: ExperimentName,
    out: Annotated[
        Path | None, option("FILE", "Where the network goes.  [default: NAME.safetensors]")
    ] = None,
    settings: Settings = None,
) -> None:
    """Convert an experiment's model, and save the spiking network."""
    read = read_experiment(experiment, settings)
    from neuro.experiment.run import network_of
    from neuro.progress import Progress

    out = require_path("--out", out or f"{read.name}.safetensors")
    network_of(read, out, Progress()).save(out)
    typer.echo(f"Saved {out}.")


def init(
    target: Annotated[Path, argument("[PATH]", "A YAML file, or a folder for experiment.yaml.")] = Path(),
) -> None:
    """Write a commented experiment to start from, with its data."""
    from neuro.files.guard import require_new

    target = require_path("the path", target)
    file = target if target.suffix.lower() in (".yaml", ".yml") else target / "experiment.yaml"
    require_new(file)
    original = bundled.find("experiments", "attn")
    with staged(file.parent) as scratch:
        text = original.read_text("utf-8")  # a start should be quick, and suit any model
        text = text.replace("code: graded", "code: binary").replace("sparsify: true ", "sparsify: false")
        (scratch / file.name).write_text(text, "utf-8")
        (scratch / "data").mkdir()
        for name in _STARTER_DATA:
            if not os.path.lexists(file.parent / name):
                shutil.copyfile(original.parent / name, scratch / name)
    typer.echo(f"Wrote {file}. Edit it, then: neuro-sim run {file}")


def generate(
    model: ModelName,
    prompt: Annotated[
        str, argument("PROMPT", "The text to go on from, or a file of sound for a speech model.")
    ],
    tokens: Annotated[int, option("N", "The most tokens to write.")] = 48,
    temperature: Annotated[float, option("T", "0 takes the likeliest token; more samples.")] = 0.0,
    top_k: Annotated[int | None, option("K", "Sample among only the K likeliest tokens.")] = None,
    top_p: Annotated[
        float | None, option("P", "Sample among only the likeliest tokens that sum to P.")
    ] = None,
    chat: Annotated[
        bool, typer.Option("--chat", help="Put the prompt into the model's chat template.")
    ] = False,
    settings: Settings = None,
) -> None:
    """Stream text from a language model as spikes, and price it on chips and GPUs.

    The calibration data, options and devices are those of the bundled experiment llm, or speech for a file of
    sound. --set changes them.
    """
    require_count("--tokens", tokens)
    if not 0 <= temperature < math.inf:
        raise InputError(f"--temperature must be a number from 0, not {temperature}.")
    if top_k is not None:
        require_count("--top-k", top_k)
    if top_p is not None and not 0 <= top_p <= 1:
        raise InputError(f"--top-p must be a number from 0 to 1, not {top_p}.")
    if (top_k or top_p is not None) and not temperature:
        raise InputError("--top-k and --top-p narrow what is sampled. Give a --temperature above 0 too.")
    from neuro.engine.pipeline.sampling import Sampling
    from neuro.experiment.data.audio import is_recording

    experiment = read_experiment("speech" if is_recording(prompt) else "llm", settings, {"model": model})
    from neuro.experiment.generator import Generator
    from neuro.progress import Progress
    from neuro.report import terminal

    with Progress().step("Converting") as step:
        generator = Generator(experiment, prompt, tokens, step.describe, chat)
    terminal.stream(prompt if generator.continues else "")
    written = []
    sampling = Sampling(temperature, top_k, top_p)
    for token, piece in generator.write(sampling):
        written.append(token)
        terminal.stream(piece)
    terminal.stream("\n\n")
    with Progress().step("Pricing"):
        costs = generator.costs(written, sampling)
    terminal.show_generation(costs, len(written))


def sweep(
    experiment: ExperimentName,
    out: Folder = None,
    settings: Settings = None,
    workers: Annotated[
        int | None, option("N", "The most local processes.  [default: one for each CPU]")
    ] = None,
    scheduler: Annotated[
        str | None, option("ADDRESS", "Run on the Dask cluster with this scheduler.")
    ] = None,
) -> None:
    """Run an experiment's grid, steps or search. Points that are finished are not run again."""
    from neuro.experiment.schema import read_document, results_folder

    document = read_document(experiment, parse_settings(settings))
    from neuro.experiment.sweep.run import execute
    from neuro.progress import Progress
    from neuro.report import terminal

    out, notify = results_folder(document, out), partial(print, file=sys.stderr)
    store = execute(document, out, workers, scheduler, Progress(), notify)
    terminal.show_sweep(store.series(), store.reused)


def report(
    folders: Annotated[list[Path], argument("DIR...", "Results of run, train or sweep.")],
    out: Annotated[
        Path | None,
        option("DIR", "Where it goes.  [default: a single sweep's folder, or results/comparison]"),
    ] = None,
) -> None:
    """Compare runs and sweeps: fronts, heat maps, break-even lines, and tables for a paper."""
    from neuro.report.comparison.comparison import compare, usual_folder
    from neuro.result.outputs import PAGE

    folders = [require_path("a folder", folder) for folder in folders]
    compare(*folders).write(out := require_path("--out", out or usual_folder(folders)))
    typer.echo(f"Wrote {out / PAGE}, with figures/, tables.md, tables.tex and points.csv beside it.")
