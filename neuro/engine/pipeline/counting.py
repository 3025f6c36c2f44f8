"""Counts a run's spikes and operations from its levels, with the totals of delivering every spike."""

from collections.abc import Collection, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from neuro.engine.pipeline.attention import through_running_sum
from neuro.engine.pipeline.spikes import spikes_in_runs, spikes_per_neuron
from neuro.engine.run import (
    Counts,
    Levels,
    PipelineRun,
    accumulated_synapses,
    dense_macs,
    recorded,
)
from neuro.engine.threads import MapFunction, parallel_map
from neuro.network.arrays import Array
from neuro.network.pipeline.codes import SYNAPSE
from neuro.network.pipeline.host import Tokens
from neuro.network.pipeline.parts import Accumulated, Population, Signal, Written
from neuro.network.pipeline.pipeline import Pipeline
from neuro.network.pipeline.timetable import Timetable
from neuro.network.pipeline.tokens import FULL, offsets


def counted(
    network: Pipeline,
    tokens: Tokens,
    levels: Levels,
    saturations: Mapping[str, int],
    record: Collection[str],
    threads: int,
) -> PipelineRun:
    """The run that a batch's levels stand for, whichever back end worked them out."""
    timetable = Timetable.of(network, tokens)
    with parallel_map(threads) as spread:
        layers = layer_counts(timetable, levels, saturations, spread)
    return finished(timetable, tokens, levels, layers, record)


def layer_counts(
    timetable: Timetable, levels: Levels, saturations: Mapping[str, int], spread: MapFunction
) -> dict[str, Counts]:
    """Each population's counts. Attention that rests is sent no spikes, so those levels are set to zero."""
    network, stirring = timetable.network, timetable.stirring(levels)
    for name in stirring.keys() & network.written.keys():
        levels[network.written[name].source][~stirring[name]] = 0

    def counts(population: Population) -> Counts:
        stirs = stirring.get(population.name, True)
        return population_counts(population, timetable, levels, saturations[population.name], stirs)

    return dict(zip((p.name for p in network.populations), spread(counts, network.populations), strict=True))


def finished(
    timetable: Timetable, tokens: Tokens, levels: Levels, layers: dict[str, Counts], record: Collection[str]
) -> PipelineRun:
    """The run of a batch's levels and counts, with the spikes of the populations in `record`."""
    spikes = {name: recorded(timetable.network, name, levels, timetable) for name in record}
    return PipelineRun.of(timetable.network, tokens, levels, layers, spikes)


def population_counts(
    population: Population, timetable: Timetable, levels: Levels, saturations: int, stirs: Array | bool = True
) -> Counts:
    """One population's counts, from the levels that it receives and sends, and the tokens that stir it."""
    network, name = timetable.network, population.name
    sent = ((p.source, timetable.fired_into(p, levels[p.source])) for p in network.spiking(name))
    return Counts(
        dense_macs=dense_macs(network, name, timetable.lengths),
        synops=_synops(name, timetable, levels),
        spikes=sum(int(_spikes(signal, rows, timetable, levels).sum()) for signal, rows in sent),
        neuron_updates=timetable.updates(population, timetable.at_work(population, levels) * stirs),
        saturations=saturations,
    )


def _spikes(signal: Signal, rows: Array, timetable: Timetable, levels: Levels) -> Array:
    """Each neuron's spikes in some rows of a signal. Those in all its rows are counted only once."""
    count = partial(spikes_per_neuron, rows, timetable.network.code(signal))
    return timetable.derived(("spikes", signal), count) if rows is levels[signal] else count()


def _synops(name: str, timetable: Timetable, levels: Levels) -> int:
    network = timetable.network
    if dense := network.fixed.get(name):
        sent = timetable.on(dense, levels[dense.source])
        if name in network.clustered:
            spikes = network.code(dense.source).spikes(sent).astype(float)
            met = spikes @ network.cluster_fan_out(name).T
            return int(met.sum(where=timetable.clusters_awake(network[name], levels)))
        if name in network.wakes:
            sent = sent[timetable.awake(network[name], levels)]
        return int(_spikes(dense.source, sent, timetable, levels) @ dense.weights.fan_out)
    if edges := network.edges.get(name):
        by_node = np.count_nonzero(levels[edges.source], axis=1).reshape(
            -1, edges.adjacency.nodes, network.steps
        )
        return int(by_node.sum(axis=(0, 2)) @ edges.adjacency.fan_out)
    if accumulated := network.accumulated.get(name):
        return _through_accumulated(accumulated, timetable, levels)
    return _through_written(network.written[name], timetable, levels) if name in network.written else 0


def _through_accumulated(projection: Accumulated, timetable: Timetable, levels: Levels) -> int:
    """Count the additions that make Kᵀ V, and its non-zero entries that each spike of a query meets."""
    network, name = timetable.network, projection.target
    sent, code = timetable.on(projection, levels[projection.source]), network.code(projection.source)
    total = projection.additions(*(levels[factor.source] for factor in network.factors(name))).sum()
    if name in network.running_sums:
        return int(total + (code.spikes(sent) * through_running_sum(name, timetable, levels)[1]).sum())
    for rows, synapses in accumulated_synapses(name, levels, timetable):
        by_token = sent[rows].reshape(-1, network.steps * sent.shape[1])
        total += np.vdot(spikes_per_neuron(by_token, code), np.count_nonzero(synapses, axis=2))
    return int(total)


def _through_written(projection: Written, timetable: Timetable, levels: Levels) -> int:
    network, target = timetable.network, timetable.network[projection.target]
    band, code = network.band(target.name), network.code(projection.source)
    sent, written = timetable.on(projection, levels[projection.source]), levels[network.writer(target.name)]
    sent, written = (x.reshape(len(x) // target.steps, -1) for x in (sent, written))
    projection, kind = projection.over(target.steps), ("runs", target.tokens, network.keys(target.name), band)
    heads, group = projection.heads // projection.group, projection.group
    runs = timetable.derived(kind, lambda: _Runs.of(target, timetable))
    if projection.holds == "values":  # a probability outside the band is zero
        spikes = (
            spikes_in_runs(sent, code, runs.queries).reshape(len(runs.queries), heads, group, -1).sum(axis=2)
        )
        fan_out = np.einsum("thc->th", written.reshape(len(written), heads, -1) != 0, dtype=np.int32)
        tokens = np.minimum(runs.keys[:, :1] + np.arange(spikes.shape[2]), len(written) - 1)
        return int(np.vdot(spikes, fan_out[tokens].swapaxes(1, 2)))
    if band == FULL:
        spikes, fan_out = (
            spikes_in_runs(sent, code, runs.queries),
            spikes_in_runs(written, SYNAPSE, runs.keys),
        )
        return int(np.vdot(spikes.reshape(len(spikes), heads, group, -1).sum(axis=2), fan_out))
    before = np.zeros((len(written) + 1, written.shape[1]), np.int32)
    np.cumsum(written != 0, axis=0, dtype=np.int32, out=before[1:])
    spikes = code.spikes(sent).reshape(len(sent), heads, group, -1).sum(axis=2, dtype=np.int64)
    return int(np.vdot(spikes, before[runs.bands[:, 1]] - before[runs.bands[:, 0]]))


class _Runs(NamedTuple):
    """The runs of queries whose scores stand for the same keys. Each row is a first token and an end.

    Attributes:
        queries: The queries of each run, among those of the batch.
        keys: Its keys likewise.
        bands: The keys that each single query reads.
    """

    queries: Array
    keys: Array
    bands: Array

    @classmethod
    def of(cls, population: Population, timetable: Timetable) -> "_Runs":
        lengths, steps = timetable.lengths, population.steps
        starts = offsets(timetable.network.keys(population.name).span(lengths))
        in_sample = np.stack(timetable.keys(population), axis=1)[::steps]
        bands = in_sample + np.repeat(starts, population.tokens.count(lengths))[:, np.newaxis]
        blocks = timetable.blocks(population)
        first, end, origin = np.array(
            [(rows.start // steps, rows.stop // steps, starts[s] + o) for s, rows, o in blocks]
        ).T
        return cls(np.stack([first, end], axis=1), np.stack([origin, bands[end - 1, 1]], axis=1), bands)
