"""The `textbook` section: a network's operations, as papers on spiking transformers count them."""

from collections import Counter
from itertools import chain
from statistics import fmean

import numpy as np

from neuro.engine.circuit.result import CircuitRun
from neuro.engine.pipeline.spikes import spikes_per_neuron
from neuro.engine.run import Activity, PipelineRun
from neuro.experiment.sections.section import EvalBatch, UnpricedSection
from neuro.network.pipeline.codes import Graded
from neuro.network.pipeline.parts import Signal
from neuro.network.pipeline.pipeline import Pipeline
from neuro.network.pipeline.timetable import Timetable
from neuro.result.textbook import TextbookEnergy


class PipelineTextbook(UnpricedSection[PipelineRun]):
    """Counts each layer as its input's firing rate × T × its dense MACs, and the first layer as its MACs.

    A sum of spikes, as a shortcut makes, counts as one spike. A neuron that sends n counts as n. A sparsified
    network counts only the weights that it has kept.
    """

    def __init__(self, network: Pipeline) -> None:
        self._network, self._total = network, Activity()
        self._of_neurons = set(chain.from_iterable(network.neurons.values()))
        self._first_layers = self._find_first_layers()
        self._factors = {name: self._factors_of(name) for name in network.synaptic}
        self._spikes: Counter[Signal] = Counter()
        self._values: Counter[Signal] = Counter()
        self._kept_macs = 0

    def observe(self, batch: EvalBatch, run: PipelineRun) -> None:
        network, timetable = self._network, Timetable(self._network, run.lengths)
        self._total += run.activity
        for name in self._first_layers:
            self._kept_macs += network.fixed[name].weights.nonzero * int(
                network[name].rows(run.lengths).sum()
            )
        for signal in {x for products in self._factors.values() for factors in products for x in factors}:
            levels, code = run.levels[signal], network.code(signal)
            spikes = np.abs(levels) if signal in self._of_neurons else spikes_per_neuron(levels, code)
            self._spikes[signal] += int(spikes.sum(dtype=np.int64))
            sender = network[signal.population]
            self._values[signal] += int(
                timetable.in_use(sender)[run.awake.get(sender.name, slice(None))].sum()
            )

    def summary(self) -> TextbookEnergy:
        network, layers, samples = self._network, self._total.layers, self._total.samples
        frames = network.steps if network.signature.time else 1
        later = [name for name in network.synaptic if name not in self._first_layers]
        macs = frames * sum(layers[name].dense_macs for name in self._first_layers)
        synops = sum(self._rate(name) * network[name].steps * layers[name].dense_macs for name in later)
        if network.conversion and network.conversion.sparsity:
            macs, synops = self._kept_macs, sum(layers[name].synops for name in later)
        return TextbookEnergy.of(
            macs=macs / samples,
            synops=synops / samples,
            first_layer_synops=sum(layers[name].synops for name in self._first_layers) / samples,
            dense_macs=self._total.dense_macs / samples,
        )

    def _rate(self, layer: str) -> float:
        """Return the firing rate of a layer's input. Where two signals meet, it is the sparser one's."""
        products = self._factors[layer]
        return fmean(min(self._spikes[x] / self._values[x] for x in factors) for factors in products)

    def _factors_of(self, layer: str) -> list[list[Signal]]:
        """Return the signals that meet in each of a layer's products. Linear attention has two alike."""
        network, arriving = self._network, self._network.synaptic[layer].source
        if keys_and_values := [factor.source for factor in network.factors(layer)]:
            return [keys_and_values, [arriving]]
        has_spiking_synapses = layer in network.writes and network.neurons
        return [[arriving, network.writer(layer)] if has_spiking_synapses else [arriving]]

    def _find_first_layers(self) -> list[str]:
        """Return the layers that multiply the model's input, before any neuron has made spikes of it."""
        network, before_synapses = self._network, set[str]()
        for name in (population.name for population in network.populations):
            sources = {projection.source.population for projection in network.into(name)}
            if name not in network.synaptic and sources <= before_synapses:
                before_synapses.add(name)
        return [
            name
            for name, dense in network.fixed.items()
            if dense.source.population in before_synapses
            and dense.source not in self._of_neurons
            and isinstance(network.code(dense.source), Graded)
        ]


class CircuitTextbook(UnpricedSection[CircuitRun]):
    """Counts a circuit's synaptic operations as they happen. Those of inputs with a payload are MACs."""

    def __init__(self) -> None:
        self._samples = self._macs = self._synops = 0

    def observe(self, batch: EvalBatch, run: CircuitRun) -> None:
        graded = {source.name for source in run.network.inputs if source.payload_bits}
        macs = sum(run.synops[p.name] for p in run.network.projections if p.source in graded)
        self._samples += batch.samples
        self._macs += macs
        self._synops += run.activity.synops - macs

    def summary(self) -> TextbookEnergy:
        macs = self._macs / self._samples
        return TextbookEnergy.of(macs, self._synops / self._samples, first_layer_synops=macs, dense_macs=None)
