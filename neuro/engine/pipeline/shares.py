"""The memory that a batch's levels fill, and the share of its samples and rows that each thread takes."""

import math

import numpy as np

from neuro.engine.run import Levels
from neuro.network.arrays import LINE_BYTES
from neuro.network.pipeline.host import Tokens
from neuro.network.pipeline.parts import Population, Signal
from neuro.network.pipeline.timetable import Timetable

_UNEVEN = 1.15  # the most that one thread's tokens may be, over the mean


def even_shares(tokens: Tokens, threads: int) -> list[slice]:
    """The samples of each thread, or a single share of them all if several would be uneven."""
    before = np.cumsum([0, *tokens.lengths.reshape(len(tokens.real), -1).sum(axis=1)])
    edges = np.abs(np.subtract.outer(np.linspace(0, before[-1], threads + 1), before)).argmin(axis=1)
    sizes = np.diff(before[edges])
    if not 0 < sizes.min() <= sizes.max() <= _UNEVEN * sizes.mean():
        return [slice(0, len(tokens.real))]
    return [*map(slice, edges[:-1], edges[1:])]


def room_for_levels(timetable: Timetable) -> Levels:
    """Zeros for every signal, in one piece of memory, which the system can give in a few large pages."""
    places, end = {}, 0
    for population in timetable.network.populations:
        shape = int(population.rows(timetable.lengths).sum()), level_width(population, timetable)
        for signal, dtype in level_types(population).items():
            places[signal] = shape, dtype, end
            end += math.ceil(math.prod(shape) * np.dtype(dtype).itemsize / LINE_BYTES) * LINE_BYTES
    room = np.zeros(end, np.uint8)
    return {signal: np.ndarray(shape, dtype, room, start) for signal, (shape, dtype, start) in places.items()}


def rows_of_share(timetable: Timetable, levels: Levels, samples: slice) -> Levels:
    """A view of some samples' rows of each signal."""
    network, rows = timetable.network, {}
    for tokens, population in {each.tokens: each for each in network.populations}.items():
        by_sample = population.rows(timetable.lengths)
        rows[tokens] = slice(by_sample[: samples.start].sum(), by_sample[: samples.stop].sum())
    return {signal: whole[rows[network[signal.population].tokens]] for signal, whole in levels.items()}


def level_width(population: Population, timetable: Timetable) -> int:
    """The columns of a population's levels. Scores are laid out for the longest sample."""
    return int(population.in_use(timetable.contexts).max()) if population.per_token else population.size


def level_types(population: Population) -> dict[Signal, type[np.integer]]:
    """The type that holds the levels of each of a population's outputs."""
    name, codes = population.name, enumerate(population.outputs)
    return {Signal(name, index): np.int16 if code.bits <= 16 else np.int32 for index, code in codes}
