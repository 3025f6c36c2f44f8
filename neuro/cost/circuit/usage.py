"""Counts what a circuit's spikes do on each core and link, in each of the chip's ticks.

A train of spikes is a sparse matrix of `[ticks, neurons]`, so its product with a table of
`[neurons, cores]` is the load on every core in every tick.
"""

from collections import Counter
from collections.abc import Iterator

import numpy as np
from scipy import sparse

from neuro.cost.circuit.mapping import CircuitMapping
from neuro.cost.layout import SUM_BITS
from neuro.cost.ledger import WHOLE_DEVICE
from neuro.cost.mesh import LinkLoads
from neuro.cost.peaks import RESOURCES
from neuro.cost.usage import Usage
from neuro.engine.ticks.result import CircuitRun
from neuro.engine.ticks.trains import Train
from neuro.errors import InputError
from neuro.network.arrays import Array
from neuro.network.circuit.plasticity import Plasticity
from neuro.network.circuit.synapses import Synapses

_CELLS_AT_ONCE = 2**21  # of a table of ticks by links


def measure(mapping: CircuitMapping, run: CircuitRun) -> Usage:
    if run.trains is None:
        raise InputError(
            "The run had too many spikes to keep, so it cannot be priced. "
            "Run it in shorter pieces with `resume`, and price each."
        )
    counts: Counter[tuple[str, str]] = Counter()
    peaks = np.hstack(
        [peak for trains in run.trains for peak in _Sample(mapping, run, trains, counts).peaks()]
    )
    for population in run.network.populations:
        name, own = population.name, run.activity.layers[population.name]
        counts[name, "spike"], counts[name, "neuron_update"] = own.spikes, own.neuron_updates
        counts[name, "idle_neuron"] = population.size * peaks.shape[1] - own.neuron_updates
        for unit, operations in population.operations.items():
            counts[name, f"program_{unit}"] += operations * own.neuron_updates
    counts[WHOLE_DEVICE, "barrier"] = mapping.cores * peaks.shape[1]
    return Usage(mapping, len(run.trains), dict(+counts), peaks)


class _Sample:
    """Synapses are read when a spike is sent; a delay only decides where its weight waits."""

    def __init__(
        self,
        mapping: CircuitMapping,
        run: CircuitRun,
        trains: dict[str, Train],
        counts: Counter[tuple[str, str]],
    ) -> None:
        self.mapping, self.run, self.circuit, self.trains, self.counts = (
            mapping,
            run,
            run.network,
            trains,
            counts,
        )
        # Only a run's first piece waits for the layers to fill. In a later one, the ticks by which a layer
        # overhangs the end stand in for those by which it overhung the piece before.
        self.length = run.steps * mapping.period + (0 if run.first_tick else max(mapping.lags.values()))
        self.spikes = {
            name: self._on_chip(name, name, trains[name].ticks, trains[name].neurons)
            for name in {source for source, _ in mapping.receivers}
        }
        self.updates = [
            (projection.target, updates)
            for projection in self.circuit.projections
            if projection.plasticity
            for updates in self._learning(projection, projection.plasticity)
        ]

    def peaks(self) -> Iterator[Array]:
        """`[resources, ticks]`, some ticks at a time."""
        mapping = self.mapping
        stride = max(
            _CELLS_AT_ONCE // (mapping.chips * max(mapping.mesh.links_per_chip, mapping.mesh.cores_per_chip)),
            1,
        )
        for first in range(0, self.length, stride):
            yield self._window(slice(first, min(first + stride, self.length)))

    def _window(self, ticks: slice) -> Array:
        mapping, length = self.mapping, ticks.stop - ticks.start
        cores = {resource: np.zeros((length, mapping.cores), np.int64) for resource in RESOURCES[:4]}
        links = LinkLoads(mapping.mesh, mapping.chips, length)
        for (source, target), table in mapping.synops.items():
            synops = (self.spikes[source][ticks] @ table).toarray()
            cores["synop"] += synops
            self.counts[target, "synop"] += int(synops.sum())
            self.counts[target, "payload_bit"] += (
                int(synops.sum()) * self.circuit.sources[source].payload_bits
            )
        for (source, target), table in mapping.receivers.items():
            words = mapping.words(max(self.circuit.sources[source].payload_bits, 1))
            self._count(
                target, "message", links.send(self.spikes[source][ticks], mapping.homes[source], table, words)
            )
        for target, (event, causes, table) in self.updates:
            updates = (causes[ticks] @ table).toarray()
            cores["synapse_write" if event == "weight_update" else "neuron"] += updates
            self.counts[target, event] += int(updates.sum())
        for population in self.circuit.populations:
            self._neurons(population.name, ticks, cores, links)
        return np.array([*(load.max(axis=1) for load in cores.values()), *links.busiest()], np.int32)

    def _neurons(self, name: str, ticks: slice, cores: dict[str, Array], links: LinkLoads) -> None:
        """Every neuron takes its core's time, at rest or not. A split slice sends all its partial sums."""
        tiling, operations = self.mapping.tilings[name], sum(self.circuit[name].operations.values())
        neurons, helpers = np.diff(tiling.edges), tiling.parts - 1
        cores["neuron"][:, tiling.homes] += neurons
        cores["program_op"][:, tiling.homes] += neurons * (operations + helpers)
        if helpers:
            homes = np.repeat(tiling.homes, helpers)
            senders = np.arange(len(homes))
            steps = self._clock(name, np.arange(self.run.steps))[ticks]
            sums = steps @ sparse.csr_array(np.repeat(neurons, helpers)[np.newaxis])
            receivers = sparse.csr_array(
                (np.ones(len(homes)), (senders, homes)), (len(homes), self.mapping.cores)
            )
            sent = links.send(sums, homes + senders % helpers + 1, receivers, self.mapping.words(SUM_BITS))
            self._count(name, "partial_sum", sent)
            self.counts[name, "program_add"] += sent[0]

    def _learning(
        self, projection: Synapses, rule: Plasticity
    ) -> Iterator[tuple[str, sparse.csr_array, sparse.csr_array]]:
        """Each kind of update: when its causes happen, and the updates that each makes on each core.

        A chip learns at the end of an epoch, and a neuron's spikes within one count once.
        """
        learner, first, steps = self.mapping.learners[projection.name], self.run.first_tick, self.run.steps

        def every(period: int) -> sparse.csr_array:
            return self._clock(projection.target, np.arange(-(first + 1) % period, steps, period))

        yield "trace_update", every(rule.epoch), sparse.csr_array(learner.traces[np.newaxis])
        for gate in rule.gates:
            if gate.event == "clock":
                yield "weight_update", every(gate.period), sparse.csr_array(learner.synapses[np.newaxis])
            elif gate.event in learner.events:
                cause, table = learner.events[gate.event]
                ticks, neurons = self.trains[cause].ticks.astype(np.int64), self.trains[cause].neurons
                ends = ticks + -(first + ticks + 1) % rule.epoch
                sources, targets = self.run.touched.get(projection.name, ((), ()))
                billed = (ends < -first % rule.epoch) & np.isin(
                    neurons, sources if gate.event == "pre" else targets
                )
                causes = self._on_chip(
                    cause, projection.target, np.minimum(ends, steps - 1)[~billed], neurons[~billed]
                )
                yield "weight_update", causes.sign(), table

    def _on_chip(self, source: str, timed_by: str, ticks: Array, neurons: Array) -> sparse.csr_array:
        """`[the chip's ticks, neurons]`."""
        places = (
            (ticks.astype(np.int64) * self.mapping.period + self.mapping.lags[timed_by]) % self.length,
            neurons,
        )
        return sparse.csr_array(
            (np.ones(len(ticks), np.int64), places), (self.length, self.circuit.sources[source].size)
        )

    def _clock(self, name: str, ticks: Array) -> sparse.csr_array:
        """`[the chip's ticks, 1]`, with a 1 where a population takes one of these ticks."""
        return self._on_chip(name, name, ticks, 0 * ticks)[:, :1]

    def _count(self, layer: str, event: str, sent: tuple[int, int, int]) -> None:
        for name, number in zip((event, "hop", "chip_hop"), sent, strict=True):
            self.counts[layer, name] += number
