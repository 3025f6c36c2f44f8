"""The mean and the deviation of figures over an experiment's seeds."""

from collections.abc import Mapping, Sequence
from statistics import mean, stdev
from typing import Self

from pydantic import Field

from neuro.result.record import Record, optional


class Spread(Record):
    """One figure over the seeds."""

    mean: float = Field(description="Mean of the values.")
    deviation: float | None = Field(description="Their sample standard deviation. Null for a single value.")
    values: list[float] = Field(description="The figure for each seed.")

    @classmethod
    def of(cls, values: Sequence[float]) -> Self:
        return cls(mean=mean(values), deviation=stdev(values) if values[1:] else None, values=list(values))


def spreads(seeds: Sequence[Mapping[str, float]]) -> dict[str, Spread]:
    """Return the spread of each figure that every seed has."""
    shared = (name for name in seeds[0] if all(name in figures for figures in seeds))
    return {name: Spread.of([figures[name] for figures in seeds]) for name in shared}


class RepeatsResult(Record):
    """The figures of all the seeds of an experiment with `repeats`."""

    seeds: list[int] = Field(description="The seeds, in the order of each figure's values.")
    hardware: dict[str, dict[str, Spread]] = Field(description="On each chip, the figures of sweep.csv.")
    scores: dict[str, Spread] | None = optional("Figures that the model's function reported, by name.")
