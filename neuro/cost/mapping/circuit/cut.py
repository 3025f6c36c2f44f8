"""What one way of cutting a circuit's population takes from each of its cores."""

from collections.abc import Iterable
from math import prod

import numpy as np
from scipy import sparse

from neuro.cost.devices import Chip
from neuro.cost.mapping.circuit import synapse_tables
from neuro.cost.mapping.circuit.synapse_tables import Census, CoreTable
from neuro.cost.mapping.tiling import WORD_BYTES, Tiling, misfit
from neuro.network.arrays import Array
from neuro.network.circuit.circuit import Circuit
from neuro.network.circuit.populations import Neurons
from neuro.network.circuit.synapses import Synapses

_INDEX_BYTES = 2  # with which a sparse synapse names its target


class Cut:
    """One way of cutting a population, and what it needs of each core.

    The channels of one position share an axon, where windows are all that join two populations.

    Attributes:
        weight_bytes: The room for one weight.
        arriving: The projections into the population.
        sources: Those projections by their source.
    """

    def __init__(self, circuit: Circuit, population: Neurons, tiling: Tiling, weight_bytes: float) -> None:
        self.circuit, self.population, self.tiling = circuit, population, tiling
        self.weight_bytes = weight_bytes
        self.slices, self.parts, self.copies = tiling.slices, tiling.parts, tiling.copies
        self.arriving = circuit.into(population.name)
        self.sources: dict[str, tuple[Synapses, ...]] = {}
        for projection in self.arriving:
            self.sources[projection.source] = (*self.sources.get(projection.source, ()), projection)
        self._tables: dict[tuple[Synapses, ...], CoreTable] = {}
        self._censuses: dict[tuple[Synapses, ...], Census] = {}
        for together in self.sources.values():
            apart = {p: synapse_tables.census(circuit, p, tiling) for p in together}
            self._censuses |= {(projection,): counted for projection, counted in apart.items()}
            self._censuses[together] = synapse_tables.joint_census(circuit, apart, tiling)
        self._neurons = neurons = np.repeat(np.diff(tiling.edges), tiling.parts)
        synapse_bytes = sum(map(self._synapse_bytes, self.arriving), np.zeros(tiling.cores))
        self._needs = {
            "core_neurons": neurons,
            "core_synapse_bytes": synapse_bytes,
            "core_memory_bytes": synapse_bytes + neurons * self.neuron_bytes(),
            "core_axons_in": sum(map(self._axons_in, self.sources), 0 * neurons),
        }

    def with_tiling(self, tiling: Tiling) -> "Cut":
        return Cut(self.circuit, self.population, tiling, self.weight_bytes)

    def table(self, *projections: Synapses) -> CoreTable:
        """The synapses of each source neuron on each core, in one projection or in all of one source's."""
        if projections not in self._tables:
            counted = self._censuses[projections]
            self._tables[projections] = synapse_tables.by_source(
                self.circuit, projections, self.tiling, counted
            )
        return self._tables[projections]

    def by_source(self, source: str) -> CoreTable:
        """The synapses of each of a source's neurons on each core."""
        return self.table(*self.sources[source])

    def excess(self, chip: Chip, targets: Iterable["Cut"]) -> tuple[str, int] | None:
        """The limit that a core passes by most, if any, and the core's need. Axons must reach `targets`."""
        name = self.population.name
        leaving = [cut._axons_from(name, self.tiling) for cut in targets if name in cut.sources]
        needs = self._needs | {"core_axons_out": np.sum([np.zeros(self.tiling.slices), *leaving], axis=0)}
        resource = max(needs, key=lambda resource: needs[resource].max() / chip.limit(resource))
        need = int(needs[resource].max())
        return (resource, need) if need > chip.limit(resource) else None

    def neuron_bytes(self) -> int:
        """A neuron's memory: a word for each variable, parameter and tick of delay, and a byte a trace."""
        population, arriving = self.population, self.arriving
        words = len(population.initial) + len(population.formula.parameters)
        for port in population.ports:
            words += max((p.longest_delay for p in arriving if p.port == port), default=0)
        variables = (variable for p in arriving if p.plasticity for variable in p.plasticity.variables)
        return WORD_BYTES * words + sum(v.home == "target" and not v.mirrors for v in variables)

    def index_bytes(self, source: str) -> Array:
        """What a spike of each of a source's neurons reads to find its synapses, beside their weights.

        That is an index for each where a core keeps a list, and the zeros where it keeps a full block.
        A window's kernel needs neither.
        """
        total = np.zeros(self.circuit.sources[source].size)
        for projection in (p for p in self.sources[source] if not p.window):
            each, is_list = bytes_each(projection, self.weight_bytes), self._is_list(projection)
            if is_list.all():
                total += _INDEX_BYTES * projection.wiring.fan_out
            else:
                total += self.table(projection) @ np.where(is_list, _INDEX_BYTES, -each)
                total += self.table(projection).sign() @ np.where(is_list, 0, self._neurons * each)
        return total

    def in_lists(self, source: str) -> CoreTable:
        """The synapses of each of a source's neurons that each core keeps in a list, and not in a block."""
        forms = {p: self._is_list(p) & (p.window is None) for p in self.sources[source]}
        if all(is_list.all() for is_list in forms.values()):
            return self.by_source(source)  # a large table is not copied if it need not be
        total = CoreTable((self.circuit.sources[source].size, self.tiling.cores), dtype=np.int32)
        for projection, is_list in forms.items():
            if self._censuses[projection,].synapses[is_list].any():
                total = total + CoreTable(self.table(projection) * is_list)
        return total

    def _is_list(self, projection: Synapses) -> Array:
        """Whether each core keeps a projection's synapses in a list. An empty one takes no room."""
        in_list, in_block = self._forms(projection)
        return np.asarray((in_list < in_block) | (in_list == 0))

    def _forms(self, projection: Synapses) -> list[Array]:
        """The bytes that a projection's synapses take on each core, as a list and as a full block."""
        counted, each = self._censuses[projection,], bytes_each(projection, self.weight_bytes)
        return [counted.synapses * (each + _INDEX_BYTES), counted.axons * self._neurons * each]

    def _positions(self, source: str) -> int | None:
        if all(p.window for p in self.sources[source]):
            return prod(self.circuit.sources[source].shape[1:])
        return None

    def _axons_in(self, source: str) -> Array:
        if positions := self._positions(source):
            table = self.by_source(source)
            table = _merged(table, np.arange(table.shape[0]) % positions)
            return np.bincount(table.indices, minlength=self.tiling.cores)
        return self._censuses[self.sources[source]].axons

    def _axons_from(self, source: str, tiling: Tiling) -> Array:
        """The outgoing axons that each of a source's slices needs to reach this population."""
        cores, slices = self._censuses[self.sources[source]].cores, tiling.slice_of
        if positions := self._positions(source):
            places = slices * np.int64(positions) + np.arange(len(slices)) % positions
            shared, rows = np.unique(places, return_inverse=True)
            cores, slices = np.diff(_merged(self.by_source(source), rows).indptr), shared // positions
        return np.bincount(slices, cores, tiling.slices)

    def _synapse_bytes(self, projection: Synapses) -> Array:
        """The bytes of a projection on each core: the least of a list, a full block and a shared kernel."""
        rule, options = projection.plasticity, self._forms(projection)
        if window := projection.window:
            channels = len(window.kernel)
            held = np.unique(self.tiling.slice_of.reshape(channels, -1) * channels + np.c_[:channels])
            kernels = np.repeat(np.bincount(held // channels), self.tiling.parts)
            options.append(kernels * window.kernel[0].size * self.weight_bytes)
        traces = sum(variable.home == "axon" for variable in rule.variables) if rule else 0
        return np.asarray(np.min(options, axis=0) + traces * self._censuses[projection,].axons)


def _merged(table: CoreTable, rows: Array) -> CoreTable:
    return sparse.csr_array((np.ones(len(rows), np.int32), (rows, np.arange(len(rows))))) @ table


def bytes_each(projection: Synapses, weight_bytes: float) -> float:
    """A synapse's bytes: those of its weight, and one for each other variable and for a delay that varies."""
    rule, delays = projection.plasticity, projection.wiring.delays
    variables = {v.name for v in rule.variables if v.home == "synapse"} if rule else {"w"}
    return len(variables | {"d"} if (delays != delays[:1]).any() else variables) - 1 + weight_bytes


def require_expressible(circuit: Circuit, population: Neurons, chip: Chip) -> None:
    """Refuse a population whose delays or weights exceed limits that no cut relieves."""
    arriving, capacity = circuit.into(population.name), chip.capacity
    delay = max((projection.longest_delay for projection in arriving), default=0)
    if capacity.delay_ticks and delay > capacity.delay_ticks.value:
        raise misfit(population.name, chip, "delay_ticks", delay, "Use shorter delays.")
    if capacity.weight_levels and arriving:
        synapses = sparse.hstack([p.wiring.matrix(p.wiring.weights_of()) for p in arriving], format="coo")
        weights, level = np.unique(synapses.data[synapses.data != 0], return_inverse=True)
        pairs = np.unique(synapses.row[synapses.data != 0] * np.int64(len(weights)) + level)
        if (need := np.bincount(pairs // max(len(weights), 1)).max(initial=0)) > capacity.weight_levels.value:
            remedy = "Give each neuron fewer different weights."
            raise misfit(population.name, chip, "weight_levels", int(need), remedy)
