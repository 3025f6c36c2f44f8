"""What a run keeps in place of more spikes than it can hold: the way to make them again, piece by piece.

A run depends only on its network, inputs, seed and starting state, so a second one gives the same spikes.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from zlib import crc32

import numpy as np

from neuro.engine.circuit.trains import SpikeTrain, Trains
from neuro.errors import InputError
from neuro.network.arrays import Array

ENDING_SIZE = 2**22  # the spikes and ticks at the end of a run that are kept for its figures


@dataclass
class Checksums:
    """Checksums of who fired in one sample, and when. They do not depend on where its pieces were cut."""

    by_source: dict[str, tuple[int, int]] = field(default_factory=dict)

    def add(self, trains: Trains) -> None:
        for name, (starts, neurons, _) in trains.items():
            when, who = self.by_source.get(name, (0, 0))
            counts = np.diff(starts).astype(np.int32)
            self.by_source[name] = crc32(counts.data, when), crc32(np.ascontiguousarray(neurons).data, who)


@dataclass(frozen=True)
class Replay:
    """The spikes of a run, as a way to simulate it again.

    Attributes:
        simulate: Runs the samples in turn, and yields the pieces of each.
        checksums: Those of each sample in the first run.
        ending: The spikes of the last sample's last ticks.
    """

    simulate: Callable[[], Iterable[Iterable[Trains]]]
    checksums: list[Checksums]
    ending: Trains

    def pieces(self) -> Iterator[Iterator[Trains]]:
        """Yield each sample's pieces. Raises `InputError` at the end of one that is not as it was."""
        for pieces, expected in zip(self.simulate(), self.checksums, strict=True):
            yield _checked(pieces, expected)


def _checked(pieces: Iterable[Trains], expected: Checksums) -> Iterator[Trains]:
    found = Checksums()
    for trains in pieces:
        found.add(trains)
        yield trains
    if found != expected:
        raise InputError(
            "The run had too many spikes to keep, and simulating it again gave others. Leave its input "
            "arrays as they are until it has been priced."
        )


def drop_all_but_ending(pieces: deque[Trains]) -> None:
    """Drop the first pieces of a sample that its `ending` does not need."""
    sizes = deque(int(_sizes(trains).sum()) for trains in pieces)
    total = sum(sizes)
    while total - sizes[0] > ENDING_SIZE:
        total -= sizes.popleft()
        pieces.popleft()


def ending(trains: Trains) -> Trains:
    """The last ticks that fit in `ENDING_SIZE`, and at least one."""
    sizes = _sizes(trains)
    fitting = max(int(np.searchsorted(np.cumsum(sizes[::-1]), ENDING_SIZE, side="right")), 1)
    return {name: train.between(len(sizes) - fitting, len(sizes)) for name, train in trains.items()}


def joined(pieces: Iterable[Trains]) -> Trains:
    """Join pieces that follow one another in time."""
    first, *others = pieces
    return {name: SpikeTrain.in_turn([train, *(p[name] for p in others)]) for name, train in first.items()}


def _sizes(trains: Trains) -> Array:
    """What each tick takes: one entry in each train, and its spikes."""
    return np.asarray(sum(np.diff(train.starts) + 1 for train in trains.values()))
