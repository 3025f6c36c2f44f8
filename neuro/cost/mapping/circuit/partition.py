"""Cuts a circuit's populations into slices that fit a core, and evens out their load."""

from collections.abc import Mapping
from dataclasses import replace
from math import ceil, prod

import numpy as np

from neuro.cost.devices import Chip
from neuro.cost.mapping.circuit import synapse_tables
from neuro.cost.mapping.circuit.cut import Cut, bytes_each, require_expressible
from neuro.cost.mapping.options import Constraints, LayerConstraint
from neuro.cost.mapping.tiling import Block, MinSplit, Tiling, even_edges, misfit
from neuro.errors import MappingError
from neuro.memory import require_room
from neuro.network.arrays import Array
from neuro.network.circuit.circuit import Circuit
from neuro.network.circuit.populations import Neurons

_LEAST_GROWTH = 1.05  # of a population's slices, from one try to the next
_WORTH_BALANCING = 1.1  # the busiest slice's load over the mean
_NEURON_BYTES = 64  # of this process's memory, for a neuron's slice, core and load
_SYNAPTIC_LIMITS = ("core_synapse_bytes", "core_axons_in")  # those which splitting by input relieves


def partition(
    circuit: Circuit, chip: Chip, constraints: Constraints, min_splits: Mapping[str, MinSplit]
) -> dict[str, Cut]:
    """Cut each population for what reaches it. That costs its sources axons, so then cut all again."""
    neurons = sum(source.size for source in circuit.sources.values())
    require_room(f"Mapping {neurons:,} neurons and inputs", _NEURON_BYTES * neurons, "Use fewer.")
    cuts = {}
    for population in circuit.populations:
        require_expressible(circuit, population, chip)
        least = min_splits.get(population.name, MinSplit())
        first = _first_try(circuit, population, chip, constraints[population.name], least)
        cuts[population.name] = Cut(circuit, population, first, chip.stored_bits(8) / 8)
    for counts_axons_out in (False, True):
        while True:
            targets = list(cuts.values()) if counts_axons_out else []
            finer = {name: _refined(cut, chip, constraints[name], targets) for name, cut in cuts.items()}
            if finer == cuts:
                break
            cuts = finer
    return cuts


def balanced(
    cuts: dict[str, Cut], chip: Chip, constraints: Constraints, spikes: Mapping[str, Array]
) -> dict[str, Cut]:
    """Move the edges of slices until they have equal synaptic operations, or as far as everything fits."""
    for name, cut in cuts.items():
        tiling, arriving = cut.tiling, cut.arriving
        if tiling.slices == 1 or constraints[name].block or not arriving:
            continue
        loads = sum(synapse_tables.arrivals(cut.circuit, p, spikes[p.source]) for p in arriving)
        by_slice = np.bincount(tiling.slice_of, loads)
        if by_slice.max() <= _WORTH_BALANCING * by_slice.mean():
            continue
        even = _even_loads(np.asarray(loads), tiling)
        for share in (1, 0.5, 0.25):
            edges = np.floor(share * even + (1 - share) * tiling.edges).astype(np.int64)
            moved = replace(tiling, edges=edges)
            if np.bincount(moved.slice_of, loads).max() < by_slice.max():
                trial = cuts | {name: cut.with_tiling(moved)}
                touched = {name} | (cut.sources.keys() & cuts.keys())
                if not any(trial[other].excess(chip, trial.values()) for other in touched):
                    cuts = trial
                    break
    return cuts


def _even_loads(loads: Array, tiling: Tiling) -> Array:
    """The edges at which the running load passes each equal share. No slice is left empty."""
    in_order = loads if tiling.rank is None else np.bincount(tiling.rank, loads)
    index = np.arange(tiling.slices + 1)
    edges = np.searchsorted(np.cumsum(in_order) - in_order / 2, loads.sum() * index[1:-1] / tiling.slices)
    spare = len(loads) - tiling.slices
    return np.asarray(index + np.maximum.accumulate(np.r_[0, np.clip(edges - index[1:-1], 0, spare), spare]))


def _first_try(
    circuit: Circuit, population: Neurons, chip: Chip, constraint: LayerConstraint, least: MinSplit
) -> Tiling:
    name, size = population.name, population.size
    block = Block(1, synapse_tables.first_inputs(circuit, name)[1], size)
    constraint.require_within(name, size, block.fan_in)
    parts = constraint.parts or min(max(_fewest_parts(circuit, population, chip), least.parts), block.fan_in)
    if constraint.block:
        edges, rank = _in_blocks(population, constraint.block)
        return Tiling(block, edges, parts, rank=rank)
    slices = constraint.slices or min(max(ceil(size / chip.limit("core_neurons")), least.slices), size)
    return Tiling(block, even_edges(size, slices), parts, rank=_by_position(circuit, population, chip))


def _in_blocks(population: Neurons, block: list[int]) -> tuple[Array, Array | None]:
    shape = population.shape if len(block) > 1 else (population.size,)
    if len(block) != len(shape):
        raise MappingError(
            f"Layer {population.name!r} has the shape {population.shape}, which its block {block} does not "
            "match. Give a number for each axis, or one in all."
        )
    sides = np.minimum([min(side, population.size) for side in block], shape)
    places = np.indices(shape).reshape(len(shape), -1) // sides[:, np.newaxis]
    slices = np.ravel_multi_index(tuple(places), tuple(-(-np.array(shape) // sides)))
    rank = np.argsort(np.argsort(slices, kind="stable")) if len(shape) > 1 else None
    return np.append(0, np.cumsum(np.bincount(slices))), rank


def _by_position(circuit: Circuit, population: Neurons, chip: Chip) -> Array | None:
    """Rank the neurons behind windows by position, so that a spike reaches few cores.

    Every core then holds whole kernels, so large ones are cut by channel instead.
    """
    windows = [projection.window for projection in circuit.into(population.name) if projection.window]
    if not windows or 2 * sum(window.kernel.size for window in windows) > chip.limit("core_synapse_bytes"):
        return None
    channels, positions = population.shape[0], prod(population.shape[1:])
    return np.arange(channels * positions).reshape(positions, channels).T.ravel()


def _fewest_parts(circuit: Circuit, population: Neurons, chip: Chip) -> int:
    """The parts that the neuron with the most synapses needs, if its inputs are evenly spread."""
    synapses, size = np.zeros(population.size), np.zeros(population.size)
    for projection in circuit.into(population.name):
        arriving = synapse_tables.fan_in(circuit, projection)
        synapses, size = (
            synapses + arriving,
            size + arriving * bytes_each(projection, chip.stored_bits(8) / 8),
        )
    for_axons = synapses.max() / chip.limit("core_axons_in")
    return ceil(max(for_axons, size.max() / chip.limit("core_synapse_bytes"), 1))


def _refined(cut: Cut, chip: Chip, constraint: LayerConstraint, targets: list[Cut]) -> Cut:
    """Return the cut if it fits, and otherwise a finer one."""
    if not (excess := cut.excess(chip, targets)):
        return cut
    (resource, need), population, tiling = excess, cut.population, cut.tiling
    limit = chip.limit(resource)
    growth = max(need / limit, _LEAST_GROWTH)
    if tiling.slices < population.size and not constraint.fixes_slices:
        edges = even_edges(population.size, min(ceil(tiling.slices * growth), population.size))
        return cut.with_tiling(replace(tiling, edges=edges))
    splits = resource in _SYNAPTIC_LIMITS or (
        resource == "core_memory_bytes" and cut.neuron_bytes() * np.diff(tiling.edges).max() < limit / 2
    )
    if splits and tiling.parts < tiling.block.fan_in and not constraint.parts:
        edges = tiling.edges if constraint.fixes_slices else even_edges(population.size, 1)
        parts = min(ceil(tiling.parts * growth), tiling.block.fan_in)
        return cut.with_tiling(replace(tiling, edges=edges, parts=parts))
    if constraint.fixes_slices or constraint.parts:
        raise misfit(population.name, chip, resource, need)
    raise misfit(population.name, chip, resource, need, "Use larger cores, fewer synapses or shorter delays.")
