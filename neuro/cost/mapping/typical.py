"""The activity that the mapper follows: a guide's, or a guess that depends on the network alone."""

from collections.abc import Iterable
from statistics import NormalDist

import numpy as np

from neuro.cost.sketch.firing import FiringRate
from neuro.engine.circuit.result import CircuitRun
from neuro.engine.circuit.trains import SpikeTrain
from neuro.engine.run import Activity, Counts, PipelineRun
from neuro.network.arrays import Array
from neuro.network.circuit.circuit import Circuit
from neuro.network.pipeline.codes import Graded, Spike
from neuro.network.pipeline.parts import Signal
from neuro.network.pipeline.pipeline import Pipeline
from neuro.network.pipeline.timetable import Timetable

_TOKENS, _MAX_FIXED_TOKENS = 32, 256
_LEVEL_RMS = 6.0  # in steps of a spike code
_SPIKING_LAYER_RATE = 0.2  # in spikes a time step, where a spiking model's were not measured
_CIRCUIT_HZ, _MAX_SPIKES_A_TICK, _CIRCUIT_TICKS = 20, 0.02, 16  # of the run on which cuts are timed
_PARTIAL_SUMS_A_SPIKE = 10.0  # how placement weighs the two, which is all that it needs of a rate


def lengths(network: Pipeline) -> Array:
    """The length of one typical sample, as an array."""
    return np.minimum(network.longest, _MAX_FIXED_TOKENS if network.signature.length else _TOKENS)


def pipeline_run(network: Pipeline) -> PipelineRun:
    """One sample of random levels. A model that spikes already fires at the rates that calibration saw.

    A router takes its experts in turn.
    """
    random, length = np.random.default_rng(0), lengths(network)
    rates = _calibrated_rates(network)

    def levels(signal: Signal) -> Array:
        population = network[signal.population]
        tokens, neurons = population.rows(length)[0], population.in_use(length)[0]
        if isinstance(code := network.code(signal), Spike):
            drawn = random.random(neurons) < rates.get(signal, _SPIKING_LAYER_RATE)
        else:
            drawn = np.rint(random.normal(0, _LEVEL_RMS, neurons)).clip(-code.limit, code.limit)
            drawn *= abs(drawn) >= (Graded.SILENT_STEPS if isinstance(code, Graded) else 0)
        # Each token has the first one's levels, turned a little further, so that all neurons fire alike.
        turned = np.lib.stride_tricks.sliding_window_view(np.tile(drawn.astype(np.int16), 2), neurons)
        return np.asarray(turned[random.integers(neurons, size=tokens)])

    signals = (Signal(p.name, index) for p in network.populations for index in range(len(p.outputs)))
    sent = {signal: levels(signal) for signal in signals}
    timetable = Timetable(network, length)
    for name, wake in network.wakes.items():
        if name in network.clustered:
            woken = timetable.clusters_awake(network[name], {})
            sent[wake.source][:, wake.neuron : wake.neuron + woken.shape[1]] = woken
        elif name in network.chosen:
            sent[wake.source][:, wake.neuron] = timetable.evenly_chosen(name, network[wake.source.population])
    for signal in (signal for signal in sent if signal.population in network.wakes):
        sent[signal][~timetable.awake(network[signal.population], sent)] = 0
    return PipelineRun(network=network, activity=Activity(), output=np.empty(0), lengths=length, levels=sent)


def firing(network: Pipeline, signals: Iterable[Signal]) -> dict[Signal, FiringRate]:
    """What some signals are expected to send in `pipeline_run`."""
    rates = _calibrated_rates(network)

    def expected(signal: Signal) -> FiringRate:
        if isinstance(code := network.code(signal), Spike):
            return FiringRate.of_share(rates.get(signal, _SPIKING_LAYER_RATE))
        if isinstance(code, Graded):
            return FiringRate.of_share(2 * NormalDist(0, _LEVEL_RMS).cdf(0.5 - Graded.SILENT_STEPS))
        return FiringRate.of_normal(code, _LEVEL_RMS)

    return {signal: expected(signal) for signal in signals}


def _calibrated_rates(network: Pipeline) -> dict[Signal, float]:
    measured = network.conversion.firing_rates if network.conversion else {}
    return {s: measured[n][1] for n, sent in network.neurons.items() if n in measured for s in sent}


def circuit_run(network: Circuit) -> CircuitRun:
    """A few ticks, in which no neuron rests and all fire at random, an input at its own mean rate."""
    random, trains = np.random.default_rng(0), {}
    declared = {p.name: np.mean(p.rate) * network.dt for p in network.inputs if p.rate is not None}
    for name, source in network.sources.items():
        places = _CIRCUIT_TICKS * source.size
        spikes = round(declared.get(name, min(_CIRCUIT_HZ * network.dt, _MAX_SPIKES_A_TICK)) * places)
        fired = np.sort(random.choice(places, spikes, replace=False, shuffle=False))
        trains[name] = SpikeTrain.of(_CIRCUIT_TICKS, *np.divmod(fired, source.size), None)
    layers = {p.name: Counts(neuron_updates=_CIRCUIT_TICKS * p.size) for p in network.populations}
    activity = Activity.of(layers, 1, 0)
    return CircuitRun(network=network, activity=activity, steps=_CIRCUIT_TICKS, trains=[trains])


def spike_counts(circuit: Circuit, guide: CircuitRun | None) -> tuple[dict[str, Array], float]:
    """The spikes of each neuron, and the ticks that they took. Where there is no guide, all fire alike."""
    if guide is None:
        return {name: np.ones(source.size) for name, source in circuit.sources.items()}, _PARTIAL_SUMS_A_SPIKE
    return guide.spikes_by_neuron, guide.steps * guide.activity.samples
