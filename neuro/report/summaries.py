"""Picks the words for a result. Both kinds of summary have `size`, `headline`, `cautions` and `costs`."""

from types import ModuleType

from neuro.report import circuit_summary, transformer_summary
from neuro.report.verdict import Result


def summary_of(result: Result) -> ModuleType:
    return circuit_summary if "circuit" in result else transformer_summary
