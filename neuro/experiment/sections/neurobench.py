"""The `neurobench` section: NeuroBench's complexity metrics, from the counts that runs already hold."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from math import ceil, prod

import numpy as np

from neuro.engine.circuit.result import CircuitRun
from neuro.engine.pipeline.spikes import spikes_per_neuron
from neuro.engine.run import Activity, PipelineRun
from neuro.errors import InputError
from neuro.experiment.sections.section import EvalBatch, RunT, UnpricedSection
from neuro.network.arrays import Array
from neuro.network.circuit.circuit import Circuit
from neuro.network.circuit.synapses import Synapses
from neuro.network.pipeline.codes import Graded
from neuro.network.pipeline.host import Features
from neuro.network.pipeline.parts import Accumulated, Dense, Signal, Synaptic
from neuro.network.pipeline.pipeline import Pipeline
from neuro.network.pipeline.timetable import Timetable
from neuro.result.network import NeuroBenchResult, OperationCounts

MACS, ACS, DENSE = _OPERATIONS = "Effective_MACs", "Effective_ACs", "Dense"


class NeuroBench(UnpricedSection[RunT]):
    """Sums operations and spikes over runs. The network's own metrics are those after the last run."""

    def __init__(self) -> None:
        self._samples = self._updates = 0
        self._fixed: Counter[str] = Counter()
        self._attention: Counter[str] = Counter()
        self._spikes: Counter[str] = Counter()
        self._outputs: Counter[str] = Counter()  # the chances that each layer had to fire
        self._sizes: Callable[[], Counter[str]] = Counter

    def summary(self) -> NeuroBenchResult:
        """Return the metrics so far. Counts are means for one sample."""
        if not self._samples:
            raise InputError("NeuroBench's metrics are means for one sample, and no sample was counted.")
        sizes, outputs = self._sizes(), self._outputs
        return NeuroBenchResult(
            Footprint=sizes["bytes"],
            ParameterCount=sizes["parameters"],
            ConnectionSparsity=_share_of_zeros(sizes["synapses"], sizes["weights"]),
            ActivationSparsity=_share_of_zeros(sum(self._spikes[name] for name in outputs), outputs.total()),
            ActivationSparsityByLayer={
                name: _share_of_zeros(self._spikes[name], count) for name, count in outputs.items()
            },
            MembraneUpdates=self._updates / self._samples,
            SynapticOperations=self._means(self._fixed),
            attention_products=self._means(self._attention) if self._attention else None,
        )

    def _add(self, activity: Activity, samples: int, sizes: Callable[[], Counter[str]]) -> None:
        self._samples, self._sizes = self._samples + samples, cache(sizes)
        self._updates += activity.neuron_updates

    def _means(self, totals: Counter[str]) -> OperationCounts:
        return OperationCounts(**{name: totals[name] / self._samples for name in _OPERATIONS})


class PipelineNeuroBench(NeuroBench[PipelineRun]):
    """A converted network's metrics. Each tick of a code is a time step, in which a layer is called once."""

    def observe(self, batch: EvalBatch, run: PipelineRun) -> None:
        self._add(run.activity, run.activity.samples, partial(_pipeline_sizes, run.network))
        network, timetable = run.network, Timetable(run.network, run.lengths)
        for name, signal, rows in _activations(timetable):
            code, in_use = network.code(signal), timetable.in_use(network[signal.population])
            self._spikes[name] += int(spikes_per_neuron(run.levels[signal][rows], code).sum())
            self._outputs[name] += int(in_use[rows].sum()) * code.ticks
        for name, synapses in network.synaptic.items():
            code, counts = network.code(synapses.source), run.activity.layers[name]
            totals = self._fixed if name in network.fixed or name in network.edges else self._attention
            totals[MACS if isinstance(code, Graded) else ACS] += counts.synops
            totals[DENSE] += _synapses_met(synapses, timetable) * code.ticks


class CircuitNeuroBench(NeuroBench[CircuitRun]):
    """A circuit's metrics, with the weights that it has learned."""

    def observe(self, batch: EvalBatch, run: CircuitRun) -> None:
        learned = {name: variables[0] for name, variables in run.learned.items()}
        self._add(run.activity, batch.samples, partial(_circuit_sizes, run.network, learned))
        network, calls = run.network, run.steps * run.activity.samples
        graded = sum(
            run.synops[p.name] for p in network.projections if network.sources[p.source].payload_bits
        )
        dense = network.derived(
            "dense operations", lambda: sum(map(partial(_dense, network), network.projections))
        )
        self._fixed.update({MACS: graded, ACS: run.activity.synops - graded, DENSE: dense * calls})
        self._spikes.update({name: layer.spikes for name, layer in run.activity.layers.items()})
        self._outputs.update({p.name: p.size * calls for p in network.populations if p.fires})


def _activations(timetable: Timetable) -> Iterator[tuple[str, Signal, Array | slice]]:
    """Yield what each neuron module of the source sends, with the rows that count.

    A source without spikes has no such modules. Then it is all that reaches synapses or is written to them.
    """
    network, every_row = timetable.network, slice(None)
    for name, signals in network.neurons.items():
        yield from ((name.partition("#")[0], signal, every_row) for signal in signals)
    for name in () if network.neurons else (population.name for population in network.populations):
        sent = {
            p.source: timetable.answers if network.narrows(p) else every_row for p in network.spiking(name)
        }
        sent |= {p.source: every_row for p in network.out_of(name) if p not in network.inputs(p.target)}
        yield from ((name, signal, rows) for signal, rows in sent.items())


def _share_of_zeros(others: int, total: int) -> float:
    return (total - others) / total if total else 0.0


def _synapses_met(projection: Synaptic, timetable: Timetable) -> int:
    """Count the synapses that all the tokens meet, whether or not their weights or inputs are zero."""
    source, target = timetable.network[projection.source.population], timetable.network[projection.target]
    if isinstance(projection, Dense):
        return projection.weights.size * len(timetable.places(target))
    if edges := timetable.network.edges.get(target.name):
        passes = len(timetable.places(target)) // edges.adjacency.nodes
        return passes * len(edges.adjacency.weights) * target.size
    if isinstance(projection, Accumulated):
        keys, _ = timetable.network.factors(target.name)
        tokens = int((timetable.carried(keys) + timetable.carried(projection)).sum())
        return tokens * source.size * target.size // projection.heads
    written = timetable.network.written[target.name]
    scores, vectors = (target, source) if written.holds == "keys" else (source, target)
    return int(timetable.in_use(scores).sum()) * vectors.size // written.heads


def _dense(network: Circuit, projection: Synapses) -> int:
    """Count one tick's operations if no weight or input were zero. A window's padding is no input."""
    if (window := projection.window) is None:
        return prod(projection.wiring.shape)
    one_channel = replace(window, kernel=np.ones((1, 1, *window.kernel.shape[2:])), groups=1)
    shape = 1, *network.sources[projection.source].shape[1:]
    return prod(window.kernel.shape[:2]) * int(one_channel.matrix(shape).nnz)


def _pipeline_sizes(network: Pipeline) -> Counter[str]:
    weights = [dense.weights.values for dense in network.fixed.values()]
    packed = sum(-(-dense.weights.packed_bits // 8) for dense in network.fixed.values())
    weights += [edges.adjacency.weights for edges in network.edges.values()]
    packed += sum(ceil(edges.adjacency.packed_bytes) for edges in network.edges.values())
    others = [population.parameters for population in network.populations]
    others += [population.bias.table for population in network.populations if population.bias]
    terms = (term for feed in network.feeds for term in feed.terms)
    others += [term.gain if isinstance(term, Features) else term.table for term in terms]
    return Counter(
        weights=sum(array.size for array in weights),
        synapses=sum(int(np.count_nonzero(array)) for array in weights),
        parameters=sum(array.size for array in (*weights, *others)),
        bytes=int(packed) + sum(array.nbytes for array in others),
    )


def _circuit_sizes(network: Circuit, learned: dict[str, Array]) -> Counter[str]:
    """Sum a circuit's sizes. A window counts as its kernel, and a sparse matrix, but for bytes, as whole."""
    sizes: Counter[str] = Counter()
    for projection in network.projections:
        wiring, window = projection.wiring, projection.window
        weights = window.kernel if window else learned.get(projection.name, wiring.weights)
        sizes.update(
            dict.fromkeys(("weights", "parameters"), weights.size if window else prod(wiring.shape)),
            synapses=int(np.count_nonzero(weights)),
            bytes=weights.nbytes + (0 if window or wiring.targets is None else wiring.targets.nbytes),
        )
    for population in network.populations:
        parameters, state = population.formula.parameters, len(population.initial) * population.size
        sizes.update(parameters=parameters.size, bytes=parameters.nbytes + 8 * state)
    return sizes
