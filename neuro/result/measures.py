"""The measures that points are compared by, their limits, and the Pareto front."""

from collections.abc import Mapping, Sequence
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import AfterValidator

from neuro.errors import suggestion
from neuro.files.document import Number, Schema
from neuro.wording import percent, si, si_with_deviation, sparsity

Figures = Mapping[str, float]  # a point's values, by the names of their measures


class Measure(NamedTuple):
    """One quantity that points are compared by.

    Attributes:
        digits: The decimals of a percentage, or the significant digits before an SI prefix. By default it
            has as few as a comparison needs.
    """

    title: str
    unit: str = ""
    more_is_better: bool = False
    digits: int | None = None

    def worded(self, value: float, deviation: float | None = None) -> str:
        """Word a value, or a mean with its deviation."""
        if self.unit == "%":
            return percent(value, self.digits or 1, deviation)
        if self.digits or self.unit in ("J", "s", "/s", "W"):
            if deviation is None:
                return si(value, self.unit, self.digits or 2)
            return si_with_deviation(value, deviation, self.unit)
        if deviation is not None:
            return f"{self.worded(value)} ± {deviation:.2g}"
        if self.title == "S":
            return sparsity(value)
        number = f"{value:,.0f}" if 1000 <= value < 1e9 else f"{value:.4g}"
        return f"{number} {self.unit}".strip()


# The measures of quality. A result has the one that its `quality.metric` names.
METRICS = {
    "accuracy": Measure("Accuracy", "%", more_is_better=True),
    "auc": Measure("AUC", more_is_better=True),
    "perplexity": Measure("Perplexity"),
    "agreement": Measure("Agreement with the source", "%", more_is_better=True),
    "cosine": Measure("Cosine with the source", more_is_better=True),
    "relative_error": Measure("Relative error", "%"),
    "success": Measure("Success", "%", more_is_better=True),
}
MEASURES = METRICS | {
    "kl": Measure("KL from the source"),
    "s": Measure("S"),
    "energy_j": Measure("Energy, one sample", "J"),
    "latency_s": Measure("Latency, one sample", "s"),
    "saturated_energy_j": Measure("Energy, full load", "J"),
    "throughput_per_s": Measure("Throughput", "/s", more_is_better=True),
    "cores": Measure("Cores"),
    "chips": Measure("Chips"),
    "area_mm2": Measure("Area", "mm²"),
    "power_w": Measure("Power, full load", "W"),
    "parameters": Measure("Parameters", digits=3),
    "time_steps": Measure("T"),
    "textbook_synops": Measure("SOPs", digits=3),
    "textbook_energy_j": Measure("Energy, papers' convention", "J", digits=3),
}
COSTS = ("energy_j", "latency_s", "saturated_energy_j")  # the measures that a GPU has too
CHIP_MEASURES = (*COSTS, "throughput_per_s", "cores", "chips", "area_mm2", "power_w")  # those that a chip has


def measure(name: str) -> Measure:
    """Look up a measure, or make one up for a score that an experiment's function named."""
    return MEASURES.get(name) or Measure(name[:1].upper() + name[1:])


def _known_measure(name: str) -> str:
    if name not in MEASURES:
        raise ValueError(f"{name!r} is not a figure of a point. {suggestion(name, MEASURES)}")
    return name


MeasureName = Annotated[str, AfterValidator(_known_measure)]


class MeasureLimits(Schema):
    """The least and the most that a measure may be."""

    min: Number | None = None
    max: Number | None = None

    def excess(self, value: float) -> float:
        """Return how far a value lies outside, as a share of the limit that it passes."""
        if self.min is not None and value < self.min:
            return (self.min - value) / (abs(self.min) or 1)
        if self.max is not None and value > self.max:
            return (value - self.max) / (abs(self.max) or 1)
        return 0.0


def on_front(points: Sequence[Figures], objectives: Sequence[str]) -> list[bool]:
    """Say of each point whether no other is as good in every objective and better in one."""
    signs = [-1 if MEASURES[name].more_is_better else 1 for name in objectives]
    values = np.array([[point[name] for name in objectives] for point in points])
    losses = values.reshape(-1, len(signs)) * signs
    kept = np.ones(len(losses), bool)
    for index in np.lexsort(losses.T):  # a point can be beaten only by one that sorts before it
        if kept[index]:
            kept &= ~((losses >= losses[index]).all(axis=1) & (losses > losses[index]).any(axis=1))
    return list(map(bool, kept))
