"""The arguments and options that several commands take."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any

import typer

from neuro.errors import InputError

if TYPE_CHECKING:
    from neuro.experiment.schema import Experiment


def argument(metavar: str, words: str) -> Any:
    return typer.Argument(metavar=metavar, help=words)


def option(metavar: str, words: str) -> Any:
    return typer.Option(metavar=metavar, help=words)


ExperimentName = Annotated[
    str, argument("EXPERIMENT", "A YAML file, or a bundled name such as attn or stdp.")
]
ModelName = Annotated[
    str, argument("MODEL", "A bundled name such as distilgpt2, a hub name, a folder or a saved network.")
]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override a value, as in data.limit=32. Repeatable."),
]


def read_experiment(
    name: str, settings: list[str] | None, given: Mapping[str, Any] | None = None
) -> "Experiment":
    from neuro.experiment.schema import Experiment

    return Experiment.read(name, {**(given or {}), **parse_settings(settings)})


def parse_settings(settings: list[str] | None) -> dict[str, Any]:
    """Parse the `--set` options into their values by key."""
    from neuro.files.document import parse

    overrides = {}
    for setting in settings or []:
        key, equals, value = setting.partition("=")
        if not equals:
            raise InputError(f"--set {setting}: write it as key=value, such as data.limit=32.")
        # A file's name may hold characters that mean something in YAML.
        is_path = (
            key.strip().endswith((".path", ".source", ".weights", ".tokenizer", ".dataset"))
            and os.path.exists(os.path.expanduser(value))  # noqa: PTH110, PTH111, since Path's own may raise
        )
        overrides[key.strip()] = value if is_path and value else parse(value, f"--set {key}")[0]
    return overrides
