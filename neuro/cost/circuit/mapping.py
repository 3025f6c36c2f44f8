"""A circuit on a chip's cores: where each spike goes, and when each population steps."""

from itertools import count
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from neuro.cost.circuit.partition import partition, reach, synapse_cores
from neuro.cost.devices import Chip
from neuro.cost.layout import Layout, require_support
from neuro.network.arrays import Array
from neuro.network.circuit.circuit import Circuit
from neuro.network.circuit.plasticity import Event
from neuro.network.circuit.synapses import Synapses

Table: TypeAlias = sparse.csr_array  # [neurons, cores]


class Learner(NamedTuple):
    """For each event of a rule: whose spikes cause it, and the synapses that each updates on each core.

    Attributes:
        synapses, traces: How many there are on each core.
    """

    events: dict[Event, tuple[str, Table]]
    synapses: Array
    traces: Array


class CircuitMapping(Layout):
    """The host's spikes enter at the first core.

    Attributes:
        synops, receivers: For each source and target. A receiver is any core that a spike is sent to.
        period, lags: A population takes tick t in the chip's tick t * period + lag.
    """

    def __init__(self, circuit: Circuit, chip: Chip) -> None:
        parts = tuple((part.name, part.size) for part in circuit.sources.values()), tuple(circuit.names)
        super().__init__(chip, partition(circuit, chip), _features_used(circuit), parts)
        self.homes = {name: tiling.home(np.arange(tiling.edges[-1])) for name, tiling in self.tilings.items()}
        self.homes |= {source.name: np.zeros(source.size, np.int64) for source in circuit.inputs}
        self.period, self.lags = _schedule(circuit)
        self.synops: dict[tuple[str, str], Table] = {}
        self.receivers: dict[tuple[str, str], Table] = {}
        self.learners: dict[str, Learner] = {}
        for projection in circuit.projections:
            table = reach(circuit, projection, self.tilings[projection.target], self.cores)
            for tables in (self.synops, self.receivers):
                _add(tables, (projection.source, projection.target), table)
            if projection.plasticity:
                self.learners[projection.name] = self._learner(circuit, projection, table)

    @classmethod
    def of(cls, circuit: Circuit, chip: Chip) -> "CircuitMapping":
        require_support(chip, _features_used(circuit))
        return circuit.derived(chip.capacity, lambda: cls(circuit, chip))

    def _learner(self, circuit: Circuit, projection: Synapses, by_source: Table) -> Learner:
        rule, wiring = projection.plasticity, projection.wiring
        assert rule is not None
        cores = synapse_cores(circuit, projection, self.tilings[projection.target])
        by_target = Table(
            (np.ones(len(cores), np.int32), (wiring.targets, cores)), (wiring.shape[0], self.cores)
        )
        synapses = by_target.sum(axis=0)
        events: dict[Event, tuple[str, Table]] = {
            "pre": (projection.source, by_source),
            "post": (projection.target, by_target),
        }
        if rule.modulator is not None:
            table = Table(synapses[np.newaxis]) if circuit.sources[rule.modulator].size == 1 else by_target
            events["modulator"] = rule.modulator, table
            _add(self.receivers, (rule.modulator, projection.target), table)
        holders = {
            "synapse": synapses,
            "axon": np.bincount(by_source.indices, minlength=self.cores),
            "target": np.bincount(by_target.indices, minlength=self.cores),
        }
        return Learner(
            events, synapses, sum((holders[v.home] for v in rule.variables if v.tau), 0 * synapses)
        )


def _add(tables: dict[tuple[str, str], Table], ends: tuple[str, str], table: Table) -> None:
    tables[ends] = tables[ends] + table if ends in tables else table


def _features_used(circuit: Circuit) -> dict[str, str]:
    plastic = [(p, p.plasticity) for p in circuit.projections if p.plasticity]
    senders = [(p.source, p.target) for p in circuit.projections]
    senders += [(rule.modulator, p.target) for p, rule in plastic if rule.modulator is not None]
    layers = {
        "neuron_programs": [population.name for population in circuit.populations if population.operations],
        "graded_spikes": [target for source, target in senders if circuit.sources[source].payload_bits],
        "learning": [projection.target for projection, _ in plastic],
    }
    return {feature: names[0] for feature, names in layers.items() if names}


def _schedule(circuit: Circuit) -> tuple[int, dict[str, int]]:
    """On a chip a spike always takes a tick, so the target of a same-tick projection runs one behind.

    Only where such projections lie on a loop must each tick be stretched over several of the chip's.
    """
    inputs = {source.name for source in circuit.inputs}  # the host can send early
    ticks_taken = [
        (
            p.source,
            p.target,
            (0 if p.learns_delays else int(p.wiring.delays.min(initial=p.longest_delay))) + 1 - p.same_tick,
        )
        for p in circuit.projections
        if p.source not in inputs
    ]
    for period in count(1):
        lags = dict.fromkeys(circuit.sources, 0)
        for _ in lags:
            before = dict(lags)
            for source, target, ticks in ticks_taken:
                lags[target] = max(lags[target], lags[source] + 1 - period * ticks)
            if lags == before:
                return period, lags
    raise AssertionError("unreachable, since same-tick projections form no loop")
