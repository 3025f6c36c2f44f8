"""Which cores each source neuron has synapses on, and how many.

Why it is fast: most cuts that are tried do not fit, which a `Census` shows without writing anything for a
synapse. A table is made only where it is needed, at its final size. Neither is sorted.
"""

from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import pairwise
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from neuro.cost.mapping.tiling import Tiling
from neuro.engine.vector import kernel
from neuro.network.arrays import Array
from neuro.network.circuit.circuit import Circuit
from neuro.network.circuit.synapses import Synapses
from neuro.network.circuit.wiring import PIECE

CoreTable: TypeAlias = sparse.csr_array  # [neurons, the cores of one population]

_RARELY = 0.1  # a neuron's synapses for each slice, below which a second one is rare


class Census(NamedTuple):
    """How the synapses from one source lie on a population's cores.

    Attributes:
        synapses: The number on each core.
        axons: The number of the source's neurons that reach each core.
        cores: The number of cores that each of the source's neurons reaches.
    """

    synapses: Array
    axons: Array
    cores: Array


def first_inputs(circuit: Circuit, target: str) -> tuple[dict[str, int], int]:
    """Where each source starts among a population's inputs, which stand end to end, and their number."""
    sources = dict.fromkeys(projection.source for projection in circuit.into(target))
    edges = np.cumsum([0, *(circuit.sources[name].size for name in sources)]).tolist()
    return dict(zip(sources, edges, strict=False)), max(edges[-1], 1)


def census(circuit: Circuit, projection: Synapses, tiling: Tiling) -> Census:
    """Count a projection's synapses. Where few of a neuron's share a core, only those are looked for."""
    wiring, widest = projection.wiring, int(np.diff(tiling.edges).max())
    is_in_order = tiling.rank is None and tiling.parts == 1 and wiring.has_an_axon_each
    if not is_in_order or wiring.fan_out.max() * widest > _RARELY * wiring.shape[0]:
        return _census_of_all(circuit, [projection], tiling)
    synapses = np.bincount(tiling.slice_of, fan_in(circuit, projection), tiling.cores).astype(np.int64)
    counted, homes = Census(synapses, synapses.copy(), wiring.fan_out.copy()), _homes(tiling)
    for first, starts, targets in wiring.pieces():
        _discount_repeats(
            starts, targets.view(np.uint32), homes, widest, counted.axons, counted.cores[first:]
        )
    return counted


def joint_census(circuit: Circuit, apart: dict[Synapses, Census], tiling: Tiling) -> Census:
    """The census of one source's projections. It is the sum of theirs unless a neuron has synapses in two."""
    first, *others = apart.values()
    for other in others:
        if np.logical_and(first.cores, other.cores).any():
            return _census_of_all(circuit, list(apart), tiling)
        first = Census(*map(np.add, first, other))
    return first


def _census_of_all(circuit: Circuit, projections: Sequence[Synapses], tiling: Tiling) -> Census:
    homes, by_core = _homes(tiling), np.zeros((tiling.cores, 3), np.int64)
    cores = np.zeros(projections[0].wiring.shape[1], np.int32)
    for first, parts, starts, targets in _pieces(circuit, projections, tiling):
        _count(first, parts, starts, targets, homes, by_core, cores)
    return Census(by_core[:, 0].copy(), by_core[:, 1].copy(), cores)


def by_source(
    circuit: Circuit, projections: Sequence[Synapses], tiling: Tiling, counted: Census
) -> CoreTable:
    """The table of some projections that have the same source and target, from their census.

    Its counts are bytes where no neuron has more synapses than a byte holds.
    """
    entries = int(counted.cores.sum(dtype=np.int64))
    rows = np.append(0, np.cumsum(counted.cores, dtype=np.int64))
    most = np.sum([projection.wiring.fan_out for projection in projections], axis=0).max()
    cores, counts = np.empty(entries, np.int32), np.zeros(entries, np.uint8 if most < 2**8 else np.int32)
    homes, places = _homes(tiling), np.full(tiling.cores, -1)
    for first, parts, starts, targets in _pieces(circuit, projections, tiling):
        _fill(rows[first:], parts, starts, targets, homes, places, cores, counts)
    rows = rows.astype(np.int32) if entries < 2**31 else rows  # or SciPy would widen the cores too
    return CoreTable((counts, cores, rows), (len(counted.cores), tiling.cores))


def by_target(circuit: Circuit, projection: Synapses, tiling: Tiling) -> CoreTable:
    counts = np.zeros(len(tiling.slice_of) * tiling.parts, np.int32)
    for _, parts, starts, targets in _pieces(circuit, [projection], tiling):
        places = targets.astype(np.int64) * tiling.parts + np.repeat(parts, np.diff(starts))
        counts += np.bincount(places, minlength=len(counts))
    neurons, parts = np.divmod(used := np.flatnonzero(counts), tiling.parts)
    cores = tiling.slice_of[neurons] * tiling.parts + parts
    return CoreTable((counts[used], (neurons, cores)), (len(tiling.slice_of), tiling.cores))


def fan_in(circuit: Circuit, projection: Synapses) -> Array:
    """The number of synapses of each target."""

    def count() -> Array:
        return _arrivals(projection, np.ones(projection.wiring.shape[1], np.int32))

    return circuit.derived(("fan in", projection.name), count)


def arrivals(circuit: Circuit, projection: Synapses, spikes: Array) -> Array:
    """The synaptic operations of each target, for so many spikes of each source."""
    if spikes.min() == spikes.max():
        return np.asarray(fan_in(circuit, projection) * float(spikes[0]))
    return _arrivals(projection, spikes.astype(np.float64))


def _arrivals(projection: Synapses, spikes: Array) -> Array:
    totals = np.zeros(projection.wiring.shape[0], spikes.dtype)
    for first, starts, targets in projection.wiring.pieces():
        _arrive(starts, targets.view(np.uint32), spikes[first:], totals)
    return totals


def _homes(tiling: Tiling) -> Array:
    """The first core of each neuron's slice. Kernels index with unsigned numbers, which need no check."""
    return np.asarray(tiling.slice_of * np.int32(tiling.parts)).view(np.uint32)


def _pieces(
    circuit: Circuit, projections: Sequence[Synapses], tiling: Tiling
) -> Iterator[tuple[int, Array, Array, Array]]:
    """Yield chunks of whole sources: the first, each one's part and first synapse, and the targets."""
    offset = first_inputs(circuit, projections[0].target)[0][projections[0].source]
    wirings = [projection.wiring for projection in projections]
    starts = reduce(np.add, (wiring.source_starts for wiring in wirings))
    parts = np.zeros(len(starts) - 1, np.uint32)
    if tiling.parts > 1:
        parts[:] = tiling.part(offset + np.arange(len(parts)))
    cuts = np.searchsorted(starts, np.arange(0, starts[-1], PIECE))
    for first, end in pairwise(sorted({0, *cuts.tolist(), len(starts) - 1})):
        lists = [wiring.targets_of(slice(*wiring.first_axons[[first, end]])) for wiring in wirings]
        targets = max(lists, key=len)
        if len(targets) < starts[end] - starts[first]:
            sources = [np.repeat(np.arange(end - first), wiring.fan_out[first:end]) for wiring in wirings]
            targets = np.concatenate(lists)[np.argsort(np.concatenate(sources), kind="stable")]
        yield first, parts[first:end], starts[first : end + 1] - starts[first], targets.view(np.uint32)


@kernel
def _count(
    first: int, parts: Array, starts: Array, targets: Array, homes: Array, by_core: Array, cores: Array
) -> None:
    """Add to each core's synapses and axons. Its third number marks the source that it saw last."""
    for source in range(len(parts)):
        mark, part, reached = first + source + 1, parts[source], 0
        for synapse in range(np.uint64(starts[source]), np.uint64(starts[source + 1])):
            core = homes[targets[synapse]] + part
            is_new = by_core[core, 2] != mark
            by_core[core, 0] += 1
            by_core[core, 1] += is_new
            by_core[core, 2] = mark
            reached += is_new
        cores[first + source] = reached


@kernel
def _discount_repeats(
    starts: Array, targets: Array, homes: Array, widest: int, axons: Array, cores: Array
) -> None:
    """Take off each synapse that lies on the core of the one before. Only a near target can."""
    one = np.uint64(1)
    for source in range(len(starts) - 1):
        for synapse in range(np.uint64(starts[source]) + one, np.uint64(starts[source + 1])):
            before, target = targets[synapse - one], targets[synapse]
            if target - before < widest:
                repeats = homes[target] == homes[before]
                axons[homes[target]] -= repeats
                cores[source] -= repeats


@kernel
def _fill(
    rows: Array,
    parts: Array,
    starts: Array,
    targets: Array,
    homes: Array,
    places: Array,
    cores: Array,
    counts: Array,
) -> None:
    """Fill a table's rows. `places` has each core's latest entry, which is in this row or an earlier one."""
    for source in range(len(parts)):
        first = end = rows[source]
        part = parts[source]
        for synapse in range(np.uint64(starts[source]), np.uint64(starts[source + 1])):
            core = homes[targets[synapse]] + part
            is_new = places[core] < first
            place = places[core] = end if is_new else places[core]
            cores[np.uint64(place)] = core
            counts[np.uint64(place)] += 1
            end += is_new


@kernel
def _arrive(starts: Array, targets: Array, spikes: Array, totals: Array) -> None:
    for source in range(len(starts) - 1):
        each = spikes[source]
        for synapse in range(np.uint64(starts[source]), np.uint64(starts[source + 1])):
            totals[targets[synapse]] += each
