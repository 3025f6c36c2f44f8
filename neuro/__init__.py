"""Spiking transformers on neuromorphic chips, priced against GPUs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from neuro.errors import NeuroError

if TYPE_CHECKING:
    from neuro.api import convert, estimate, load, simulate
    from neuro.experiment.runner import run
    from neuro.network.network import Network

__all__ = ["Network", "NeuroError", "convert", "estimate", "load", "run", "simulate"]

# Imported on first use, so that the command line starts at once.
_HOMES = {
    "Network": "neuro.network.network",
    "convert": "neuro.api",
    "estimate": "neuro.api",
    "load": "neuro.api",
    "run": "neuro.experiment.runner",
    "simulate": "neuro.api",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("neuro-sim")
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'neuro' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
