"""Cuts a circuit's populations into even slices that fit a core. No core is shared between populations."""

from math import ceil

import numpy as np
from scipy import sparse

from neuro.cost.devices import Chip
from neuro.cost.partition import WORD_BYTES, Block, Tiling, end_to_end
from neuro.errors import MappingError
from neuro.network.arrays import Array
from neuro.network.circuit.circuit import Circuit
from neuro.network.circuit.populations import Neurons
from neuro.network.circuit.synapses import Synapses

_INDEX_BYTES = 2  # with which a sparse synapse names its target
_LEAST_GROWTH = 1.05  # of a population's slices, from one try to the next
_SYNAPTIC_LIMITS = ("core_synapse_bytes", "core_axons_in")  # those which splitting by input relieves


def partition(circuit: Circuit, chip: Chip) -> dict[str, Tiling]:
    """Each population is cut for what reaches it. That costs its sources axons, so then all are cut again."""
    cuts = {
        p.name: _Cut(circuit, p, slices=1, parts=_fewest_parts(circuit, p, chip)) for p in circuit.populations
    }
    for counts_axons_out in (False, True):
        while (
            finer := {name: cut.refined(chip, cuts if counts_axons_out else {}) for name, cut in cuts.items()}
        ) != cuts:
            cuts = finer
    return end_to_end({name: cut.tiling for name, cut in cuts.items()})


def _fewest_parts(circuit: Circuit, population: Neurons, chip: Chip) -> int:
    """Those that its neuron with the most synapses needs, if its inputs are evenly spread."""
    synapses, size = np.zeros(population.size), np.zeros(population.size)
    for projection in circuit.into(population.name):
        own = np.bincount(projection.wiring.targets, minlength=population.size)
        synapses, size = synapses + own, size + own * _bytes_each(projection)
    capacity = chip.capacity
    return ceil(
        max(synapses.max() / capacity.core_axons_in.value, size.max() / capacity.core_synapse_bytes.value, 1)
    )


def _bytes_each(projection: Synapses) -> int:
    """One for the weight and each other variable of a synapse, and one for a delay that varies."""
    rule, delays = projection.plasticity, projection.wiring.delays
    variables = (
        {variable.name for variable in rule.variables if variable.home == "synapse"} if rule else {"w"}
    )
    return len(variables | {"d"} if (delays != delays[:1]).any() else variables)


def first_inputs(circuit: Circuit, target: str) -> tuple[dict[str, int], int]:
    """A population's sources stand end to end as its inputs: where each starts, and their number."""
    sources = dict.fromkeys(projection.source for projection in circuit.into(target))
    edges = np.cumsum([0, *(circuit.sources[name].size for name in sources)]).tolist()
    return dict(zip(sources, edges, strict=False)), max(edges[-1], 1)


def synapse_cores(circuit: Circuit, projection: Synapses, tiling: Tiling) -> Array:
    """The core of each synapse."""
    wiring = projection.wiring
    if tiling.parts == 1:  # the source plays no part, so each target is looked up only once
        return np.asarray(tiling.home(np.arange(wiring.shape[0])).astype(np.int32)[wiring.targets])
    first = first_inputs(circuit, projection.target)[0][projection.source]
    return tiling.core(wiring.targets, first + wiring.by_synapse(wiring.sources).astype(np.int64)).astype(
        np.int32
    )


def reach(circuit: Circuit, projection: Synapses, tiling: Tiling, cores: int) -> sparse.csr_array:
    """`[sources, cores]`: how many synapses each source has on each core."""
    where, wiring = synapse_cores(circuit, projection, tiling), projection.wiring
    starts = wiring.source_starts.astype(np.int32 if len(where) < 2**31 else np.int64)
    table = sparse.csr_array((np.ones(len(where), np.int32), where, starts), (wiring.shape[1], cores))
    table.sum_duplicates()
    return table


class _Cut:
    """One population in slices, each split `parts` ways by input, and what that needs of each core."""

    def __init__(self, circuit: Circuit, population: Neurons, slices: int, parts: int) -> None:
        self.circuit, self.population, self.slices = circuit, population, slices
        block = Block(1, first_inputs(circuit, population.name)[1], population.size)
        self.tiling = tiling = Tiling(block, np.arange(slices + 1) * population.size // slices, parts)
        neurons = np.repeat(np.diff(tiling.edges), parts)
        synapse_bytes, by_source = np.zeros(tiling.cores), dict[str, sparse.csr_array]()
        for projection in circuit.into(population.name):
            table = reach(circuit, projection, tiling, tiling.cores)
            synapse_bytes += self._synapse_bytes(projection, table, neurons)
            by_source[projection.source] = (
                by_source[projection.source] + table if projection.source in by_source else table
            )
        self.cores_reached = {source: np.diff(table.indptr) for source, table in by_source.items()}
        self.needs = {
            "core_neurons": neurons,
            "core_synapse_bytes": synapse_bytes,
            "core_memory_bytes": synapse_bytes + neurons * self._neuron_bytes(),
            "core_axons_in": sum((self._axons(table) for table in by_source.values()), 0 * neurons),
        }

    def refined(self, chip: Chip, cuts: dict[str, "_Cut"]) -> "_Cut":
        """Itself if it fits, and otherwise a finer cut. `cuts` are those that its axons must reach."""
        population, tiling = self.population, self.tiling
        leaving = sum(
            (cut.cores_reached.get(population.name, 0) for cut in cuts.values()), np.zeros(population.size)
        )
        needs = self.needs | {"core_axons_out": np.add.reduceat(leaving, tiling.edges[:-1])}
        limits = {resource: getattr(chip.capacity, resource).value for resource in needs}
        resource = max(needs, key=lambda resource: needs[resource].max() / limits[resource])
        need, limit = int(needs[resource].max()), limits[resource]
        if need <= limit:
            return self
        growth = max(need / limit, _LEAST_GROWTH)
        if self.slices < population.size:
            return _Cut(
                self.circuit, population, min(ceil(self.slices * growth), population.size), tiling.parts
            )
        splits = resource in _SYNAPTIC_LIMITS or (
            resource == "core_memory_bytes" and self._neuron_bytes() < limit / 2
        )
        if splits and tiling.parts < tiling.block.fan_in:
            return _Cut(self.circuit, population, 1, min(ceil(tiling.parts * growth), tiling.block.fan_in))
        raise MappingError(
            f"Layer {population.name!r} does not fit {chip.name}: one neuron needs {need:,} of {resource}, "
            f"and a core has {limit:,}. Use larger cores, fewer synapses or shorter delays."
        )

    def _axons(self, table: sparse.csr_array) -> Array:
        return np.bincount(table.indices, minlength=self.tiling.cores)

    def _synapse_bytes(self, projection: Synapses, table: sparse.csr_array, neurons: Array) -> Array:
        """As a list or as a full block, whichever is smaller, or as the channels of a shared kernel."""
        rule, wiring = projection.plasticity, projection.wiring
        each = _bytes_each(projection)
        options = [table.sum(axis=0) * (each + _INDEX_BYTES), self._axons(table) * neurons * each]
        if window := projection.window:
            edges, channel = self.tiling.edges, wiring.shape[0] // len(window.kernel)
            channels = (edges[1:] - 1) // channel - edges[:-1] // channel + 1
            options.append(np.repeat(channels, self.tiling.parts) * window.kernel[0].size)
        traces = sum(variable.home == "axon" for variable in rule.variables) if rule else 0
        return np.asarray(np.min(options, axis=0) + traces * self._axons(table))

    def _neuron_bytes(self) -> int:
        """A word for each variable, parameter and tick of delay at each port, and a byte for each trace."""
        population, arriving = self.population, self.circuit.into(self.population.name)
        delays = [
            max((p.longest_delay for p in arriving if p.port == port), default=0) for port in population.ports
        ]
        variables = (variable for p in arriving if p.plasticity for variable in p.plasticity.variables)
        traces = sum(variable.home == "target" and not variable.mirrors for variable in variables)
        return (
            WORD_BYTES * (len(population.initial) + len(population.formula.parameters) + sum(delays)) + traces
        )
