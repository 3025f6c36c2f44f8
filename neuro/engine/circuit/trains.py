"""The spikes of one population in one sample, as compactly as the engine writes them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from neuro.network.arrays import Array


class SpikeTrain(NamedTuple):
    """Spikes in order of tick and neuron. Tick t has those from `starts[t]` to `starts[t + 1]`.

    `values` holds the payloads of graded spikes, and is None for plain ones.
    """

    starts: Array
    neurons: Array
    values: Array | None

    @classmethod
    def of(cls, steps: int, ticks: Array, neurons: Array, values: Array | None) -> "SpikeTrain":
        """Make a train of spikes that are already in order."""
        payloads = None if values is None else np.ascontiguousarray(values, np.float64)
        starts = np.searchsorted(ticks, np.arange(steps + 1))
        return cls(starts, np.ascontiguousarray(neurons, np.int32), payloads)

    @classmethod
    def from_raster(cls, raster: Array, steps: int, is_graded: bool) -> "SpikeTrain":
        """Make a train from an array of `[ticks, neurons]`, which may end before `steps`."""
        ticks, neurons = np.divmod(np.flatnonzero(raster != 0), raster.shape[1])
        return cls.of(steps, ticks, neurons, raster[ticks, neurons] if is_graded else None)

    @classmethod
    def in_turn(cls, trains: Sequence["SpikeTrain"]) -> "SpikeTrain":
        """Join trains that follow one another in time."""
        counts = np.concatenate([[0], *(np.diff(train.starts) for train in trains)])
        values = [train.values for train in trains if train.values is not None]
        neurons = np.concatenate([train.neurons for train in trains])
        return cls(np.cumsum(counts), neurons, np.concatenate(values) if values else None)

    @classmethod
    def side_by_side(cls, trains: Sequence["SpikeTrain"]) -> "SpikeTrain":
        """Join the trains of rising ranges of neurons over the same ticks."""
        if len(trains) == 1:
            return cls.in_turn(trains)
        _, neurons, values = cls.in_turn(trains)
        order = np.argsort(np.concatenate([train.ticks for train in trains]), kind="stable")
        starts = np.sum([train.starts for train in trains], axis=0)
        return cls(starts, neurons[order], None if values is None else values[order])

    @property
    def steps(self) -> int:
        return len(self.starts) - 1

    @property
    def ticks(self) -> Array:
        return np.repeat(np.arange(self.steps, dtype=np.int32), np.diff(self.starts))

    @property
    def payloads(self) -> Array:
        return np.ones(len(self.neurons)) if self.values is None else self.values

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self if array is not None)

    def between(self, first: int, end: int) -> "SpikeTrain":
        spikes = slice(self.starts[first], self.starts[end])
        values = None if self.values is None else self.values[spikes]
        return SpikeTrain(self.starts[first : end + 1] - spikes.start, self.neurons[spikes], values)


Trains = dict[str, SpikeTrain]  # the spikes of every input and population in the same ticks of one sample
