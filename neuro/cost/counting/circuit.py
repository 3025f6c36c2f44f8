"""Counts what a circuit's spikes send and do, a piece of a sample at a time.

Synapses are read when a spike is sent. A delay only decides where its weight waits.
"""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from neuro.cost.events import LINKS, WORD_BITS
from neuro.cost.mapping.circuit.layout import CircuitLayout, RuleUpdates
from neuro.cost.traffic import CircuitPiece, CircuitTraffic, Totals, Trigger
from neuro.engine.circuit.result import CircuitRun
from neuro.engine.circuit.trains import SpikeTrain, Trains


def count_circuit(layout: CircuitLayout, run: CircuitRun) -> CircuitTraffic:
    totals: Totals = {}
    operations = {}
    for population in run.network.populations:
        name, counts = population.name, run.activity.layers[population.name]
        totals[name, "spike"], totals[name, "neuron_update"] = counts.spikes, counts.neuron_updates
        totals[name, "idle_neuron"] = 0
        for unit, steps in population.operations.items():
            totals[name, f"program_{unit}"] = steps * counts.neuron_updates
        operations[name] = sum(population.operations.values()) + layout.tilings[name].parts - 1
    samples, pieces = run.activity.samples, _pieces(layout, run)
    return CircuitTraffic(run.network, samples, run.steps, run.first_tick, pieces, totals, operations)


def _pieces(layout: CircuitLayout, run: CircuitRun) -> Iterator[CircuitPiece]:
    for sample in run.pieces():
        yield from map(_SampleCounter(layout, run).count, sample)


class _SampleCounter:
    """Counts the pieces of one sample in turn. Its totals come from sums over all, wherever they were cut."""

    def __init__(self, layout: CircuitLayout, run: CircuitRun) -> None:
        self.layout, self.run, self.circuit = layout, run, run.network
        self.first = self.steps = 0  # of the piece in hand
        self.fired = {name: np.zeros(source.size, np.int64) for name, source in self.circuit.sources.items()}
        self.last_spikes = {name: ticks.copy() for name, ticks in run.earlier_spikes.items()}
        self.triggered: Totals = defaultdict(float)  # the transfers and the updates of learning

    def count(self, trains: Trains) -> CircuitPiece:
        layout = self.layout
        self.first, self.steps = self.first + self.steps, next(iter(trains.values())).steps
        for name, train in trains.items():
            np.add.at(self.fired[name], train.neurons, 1)
        triggers = [Trigger(name, train, *layout.on_spike[name]) for name, train in trains.items()]
        for trigger in self._transfers(trains):
            words = (trigger.entering + trigger.leaving) * len(trigger.events.neurons)
            self.triggered[trigger.population, "transfer"] += words
            triggers.append(trigger)
        for updates in layout.learning:
            for event, trigger in self._learning(updates, trains):
                each = trigger.jobs[0].totals[trigger.events.neurons]
                self.triggered[updates.target, event] += int(each.sum())
                triggers.append(trigger)
        for name, messages in layout.partial_sums.items():  # a split slice sends all in every step
            triggers.append(Trigger(name, self._every(1), messages=[messages], in_unison=True))
        if self.first + self.steps == self.run.steps:
            return CircuitPiece(self.first, self.steps, triggers, self._totals())
        self._note_last_spikes(trains)
        return CircuitPiece(self.first, self.steps, triggers, {})

    def _totals(self) -> Totals:
        layout, fired, sources = self.layout, self.fired, self.circuit.sources
        totals: Totals = defaultdict(float)

        def deliver(layer: str, event: str, deliveries: int) -> None:
            totals[layer, event] += deliveries
            totals.update({(layer, link): 0 for link in LINKS})

        for (source, target), messages in layout.messages.items():
            deliveries = int(fired[source] @ messages.fanout.deliveries)
            deliver(target, "message", deliveries)
            totals[target, "decode"] += deliveries * layout.coded
        for (source, target), jobs in layout.synops.items():
            synops = int(fired[source] @ jobs.totals)
            totals[target, "synop"] += synops
            totals[target, "index_byte"] += float(fired[source] @ layout.index_bytes[source, target])
            totals[target, "payload_bit"] += synops * sources[source].payload_bits
        for (source, target), jobs in layout.scatters.items():
            totals[target, "scatter"] += int(fired[source] @ jobs.totals)
        totals |= self.triggered
        for name, messages in layout.partial_sums.items():
            sums = len(messages.fanout.sources) * self.run.steps
            deliver(name, "partial_sum", sums)
            totals[name, "program_add"] += sums
        return totals

    def _transfers(self, trains: Trains) -> Iterator[Trigger]:
        """Yield what enters for each input, and what leaves from the output.

        A spike is one message. An output that never fires sends a word for each neuron in every step.
        """

        def words(name: str) -> int:
            return int(self.layout.message_bits(max(self.circuit.sources[name].payload_bits, 1)) // WORD_BITS)

        for source in self.circuit.inputs:
            yield Trigger(source.name, trains[source.name], entering=words(source.name))
        if (name := self.circuit.readout) is None:
            return
        if self.circuit[name].fires:
            yield Trigger(name, trains[name], leaving=words(name))
        else:
            yield Trigger(name, self._every(1), leaving=self.circuit[name].size)

    def _learning(self, updates: RuleUpdates, trains: Trains) -> Iterator[tuple[str, Trigger]]:
        """Yield each kind of update that a learning rule makes, with the events that cause it."""
        target, rule = updates.target, updates.rule
        yield "trace_update", Trigger(target, self._every(rule.epoch), [updates.traces])
        for gate in rule.gates:
            if gate.event == "clock":
                yield "weight_update", Trigger(target, self._every(gate.period), [updates.synapses])
            elif gate.event in updates.events:
                cause, jobs = updates.events[gate.event]
                yield "weight_update", Trigger(target, self._pooled(cause, trains[cause], rule.epoch), [jobs])

    def _pooled(self, cause: str, train: SpikeTrain, epoch: int) -> SpikeTrain:
        """Move spikes to the ends of their epochs, when a chip learns. A neuron's within one count once.

        Of a run in pieces, the one that ends an epoch is billed for all of it.
        """
        if epoch == 1:
            return train
        first, size = self.run.first_tick + self.first, self.circuit.sources[cause].size
        last = self.last_spikes.setdefault(cause, np.full(size, -1))
        earlier = np.flatnonzero(last >= first - first % epoch)
        ticks = np.concatenate([last[earlier] - first, train.ticks])
        ends = ticks + -(first + ticks + 1) % epoch
        once = np.unique((ends * size + np.concatenate([earlier, train.neurons]))[ends < self.steps])
        return SpikeTrain.of(self.steps, *np.divmod(once, size), None)

    def _note_last_spikes(self, trains: Trains) -> None:
        for name, last in self.last_spikes.items():
            last[trains[name].neurons] = (
                self.run.first_tick + self.first + trains[name].ticks.astype(np.int64)
            )

    def _every(self, period: int) -> SpikeTrain:
        """One event, of sender 0, in the last tick of each period."""
        ticks = np.arange(-(self.run.first_tick + self.first + 1) % period, self.steps, period)
        return SpikeTrain.of(self.steps, ticks, 0 * ticks, None)
