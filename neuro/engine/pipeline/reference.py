"""The tick-by-tick schedule: slow, plain, and the meaning of a network.

Every spike is fired, delivered and counted by itself, and tokens wait in real queues.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Collection

import numpy as np

from neuro.engine.pipeline.tiles import Tiles
from neuro.engine.run import Counts, PipelineRun, Spikes, dense_macs
from neuro.network.arrays import Array
from neuro.network.pipeline.codes import PowersOfTwo, Rate
from neuro.network.pipeline.host import Tokens
from neuro.network.pipeline.parts import (
    Dense,
    Direct,
    Edges,
    OuterFactor,
    Population,
    Projection,
    Signal,
    Synaptic,
)
from neuro.network.pipeline.pipeline import Pipeline
from neuro.network.pipeline.timetable import Timetable
from neuro.network.pipeline.tokens import Window


def simulate(network: Pipeline, tokens: Tokens, record: Collection[str], seed: int = 0) -> PipelineRun:
    lengths = tokens.lengths
    fed = {}
    for feed in network.feeds:
        ends = np.cumsum(network.steps * network[feed.target].tokens.span(lengths))
        fed[feed.target] = np.split(network.fed(feed, tokens), ends)
    samples = [
        _Sample(network, lengths[[sample]], {name: rows[sample] for name, rows in fed.items()}, record, seed)
        for sample in range(len(lengths))
    ]
    for sample in samples:
        sample.run()

    levels = {signal: _stack(network[signal.population], signal, samples) for signal in samples[0].history}
    layers = {}
    for name in (population.name for population in network.populations):
        counts = sum((sample.counts[name] for sample in samples), Counter[str]())
        layers[name] = Counts(dense_macs(network, name, lengths), **counts)
    ticks = max(sample.ticks for sample in samples)
    spikes = {}
    for name in record:
        events = [(index, *event) for index, sample in enumerate(samples) for event in sample.events[name]]
        shape = ticks, len(samples), network[name].size
        spikes[name] = Spikes.of(np.array(events, np.int64).reshape(-1, 4).T, shape)
    return PipelineRun.of(network, tokens, levels, layers, spikes)


class _Sample:
    """The state of the whole network while one sample passes through."""

    def __init__(
        self, network: Pipeline, lengths: Array, fed: dict[str, Array], record: Collection[str], seed: int
    ) -> None:
        self.network, self.lengths, self.fed, self.seed = network, lengths, fed, seed
        self.timetable = Timetable(network, lengths)
        self.ticks = int(self.timetable.slots[0]) * self.timetable.period
        self.recorded = {projection for name in record for projection in network.spiking(name)}

        self.waiting: dict[Projection, deque[Array]] = defaultdict(deque)  # token buffers
        self.unsent: dict[Projection, Array] = {}  # what is left of the token now leaving
        self.sums: dict[tuple[Projection, int], Array] = {}  # what the target has received, by time step
        self.kept: dict[tuple[str, int, int], Array] = {}  # the state, by variable and the step that reads it
        self.written: dict[str, list[Array]] = defaultdict(list)  # keys, values, or the spikes of nodes
        self.factors: dict[OuterFactor, Array] = {}  # the keys and values that came in this tick
        self.accumulated: dict[tuple[str, int], Array] = {}  # Kᵀ V as `[heads, pre, post]`, by time step
        self.listening: set[str] = set()
        self.asleep: set[tuple[str, int]] = set()  # populations, each with a token that did not wake it
        self.woken: dict[tuple[str, int], Array] = {}  # for one with clusters, the neurons that a token woke
        self.resting: set[tuple[str, int]] = set()  # likewise, with a token that brought it nothing new
        self.last_news: dict[str, int] = {}  # the last token that brought a population something new
        self.held: dict[str, tuple[list[Array], int]] = {}  # its last outputs, and how many were saturated

        self.history: dict[Signal, list[Array]] = defaultdict(list)
        self.events: dict[str, list[tuple[int, int, int]]] = defaultdict(list)
        self.counts: dict[str, Counter[str]] = defaultdict(Counter)

    def run(self) -> None:
        for tick in range(self.ticks):
            slot, beat = divmod(tick, self.timetable.period)
            self.listening.clear()
            for name in self.network.rests if beat == 0 else ():
                self._rest(self.network[name], slot - int(self.timetable.start[name][0]))
            for projection in self.network.projections:
                token = slot - int(self.timetable.departure(projection)[0])
                ticks_left = self.timetable.window - 1 - beat
                in_window = 0 <= ticks_left < self.network.code(projection.source).ticks
                if in_window and 0 <= token < self.timetable.carried(projection)[0]:
                    self._deliver(projection, token, ticks_left, tick)
            for name in self.network.accumulated:
                self._accumulate(name, slot)
            for population in self.network.populations:
                self._update(population, slot - int(self.timetable.start[population.name][0]), beat)

    def _rest(self, population: Population, token: int) -> None:
        """Let a population rest on the token that is about to arrive, if it could only repeat its results."""
        network, name = self.network, population.name
        if not 0 <= token < population.rows(self.lengths)[0]:
            return

        def is_new(projection: Projection) -> bool:
            if network.code(projection.source).delta:
                return bool(self.waiting[projection][0].any())
            read = range(token - (network.echo(projection) or 0), token + 1)
            return any((projection.source.population, each) not in self.resting for each in read)

        if token == 0 or any(map(is_new, network.into(name))):
            self.last_news[name] = token
        if token - self.last_news[name] > network.rests[name]:
            self.resting.add((name, token))

    def _deliver(self, projection: Projection, token: int, ticks_left: int, tick: int) -> None:
        code = self.network.code(projection.source)
        place = self._place(self.network[projection.target], token)
        step, reach = token % self.network.steps, projection.reach
        if ticks_left == code.ticks - 1:
            if isinstance(reach, Window):
                self.unsent[projection] = self._taps(projection, reach.table[place], step)
            elif projection.is_recurrent and step == 0:
                self.unsent[projection] = np.zeros(self.network[projection.target].size, np.int64)
            else:
                self.unsent[projection] = self.waiting[projection].popleft()
        events = self.unsent[projection]
        if projection is (wake := self.network.wakes.get(projection.target)):
            woken = events[wake.picks(self.network[wake.target].size)] != 0
            if not woken.any():
                self.asleep.add((wake.target, token))
            elif wake.cluster:
                self.woken[wake.target, token] = woken
            return
        if isinstance(code, PowersOfTwo):
            # A neuron fires when what it has left to send is over two thirds of this tick's worth.
            events = np.sign(events) * (3 * np.abs(events) > 2 << ticks_left)
            self.unsent[projection] = self.unsent[projection] - (events << ticks_left)
        elif isinstance(code, Rate):
            events = np.sign(events) * (np.abs(events) > ticks_left)

        if projection is self.network.writes.get(projection.target):
            self.written[projection.target].append(events)
            return
        if isinstance(projection, OuterFactor):
            self.factors[projection] = events
            return
        if (projection.target, token) in self.resting:
            if projection is self.network.written.get(projection.target):  # its spikes are never fired
                self.history[projection.source][token][:] = 0
            return
        if projection is self.network.synapses(projection.target):
            self._count_spikes(projection, events, place, tick)
        if projection is self.network.edges.get(projection.target):
            self.written[projection.target].append(events)
            return
        if (projection.target, token) in self.asleep:
            return
        if isinstance(projection, Direct):
            arrived, tiles = projection.reduce(events), None
        else:
            tiles = Tiles.of(self.network, projection.target)
            arrived = self._integrate(projection, events, token)
        if tiles:
            arrived = events  # they gather at the tiles' rows
        port, doubling = (projection, step), 2 if isinstance(code, PowersOfTwo) else 1
        self.sums[port] = doubling * self.sums.get(port, np.zeros_like(arrived)) + arrived
        if tiles and ticks_left == 0:
            sums, clipped = tiles.read_plainly(self.sums[port][np.newaxis], np.array([place]), self.seed)
            self.sums[port] = sums[0]
            self.counts[projection.target]["saturations"] += clipped
        self.listening.add(projection.target)

    def _accumulate(self, name: str, slot: int) -> None:
        """Add the outer product of the key and the value that have just come to each head's synapses."""
        factors, heads = self.network.factors(name), self.network.accumulated[name].heads
        if all(factor in self.factors for factor in factors):
            step = (slot - int(self.timetable.departure(factors[0])[0])) % self.network.steps
            keys, values = (self.factors.pop(factor).reshape(heads, -1) for factor in factors)
            products = np.array([np.outer(key, value) for key, value in zip(keys, values, strict=True)])
            self.accumulated[name, step] = self.accumulated.get((name, step), 0) + products
            self.counts[name]["synops"] += int(np.count_nonzero(products))

    def _count_spikes(self, projection: Projection, events: Array, place: int, tick: int) -> None:
        """Count and record the spikes of a signal once, however many projections carry them."""
        source = self.network[projection.source.population]
        if projection.reach.resends or projection not in self.network.spiking(source.name):
            return
        self.counts[source.name]["spikes"] += int(np.count_nonzero(events))
        if projection in self.recorded:
            addresses = np.arange(source.size).reshape(source.groups, -1)[:, self._working(source, place)]
            self.events[source.name] += [
                (tick, addresses.flat[at], events[at]) for at in np.flatnonzero(events)
            ]

    def _enter_buffer(self, projection: Synaptic, levels: Array, token: int) -> None:
        """Count and record the spikes that windows will send several times: once, as they are buffered."""
        name, timetable = projection.source.population, self.timetable
        end = (int(timetable.start[name][0]) + token + 1) * timetable.period + timetable.window
        train = self.network.code(projection.source).train(levels)
        self.counts[name]["spikes"] += int(np.count_nonzero(train))
        if projection in self.recorded:
            first = end - len(train)
            self.events[name] += [(first + tick, at, train[tick, at]) for tick, at in np.argwhere(train)]

    def _taps(self, projection: Projection, tokens: Array, step: int) -> Array:
        """A window's tokens side by side, from those that its source has made so far."""
        made = self.history[projection.source]
        taps = [made[token * self.network.steps + step] if token >= 0 else 0 * made[0] for token in tokens]
        return np.concatenate(taps, axis=None)

    def _integrate(self, projection: Projection, events: Array, token: int) -> Array:
        """Pass each spike through its row of synapses."""
        name = projection.target
        place, step = self._place(self.network[name], token), token % self.network.steps
        if name in self.network.fixed:
            synapses = self.network.fixed[name].synapses()
            synapses = synapses * self.woken[name, token] if name in self.network.clustered else synapses
        elif name in self.network.accumulated:
            synapses = self.accumulated[name, step]
        else:
            keys = self._keys(self.network[name], place)
            written = self.written[name][step :: self.network.steps]
            synapses = self.network.written[name].synapses(np.array(written[keys]))
        heads, fan_in, fan_out = synapses.shape
        arrived = np.zeros((heads, fan_out), np.int64)
        for neuron in np.flatnonzero(events):
            head, axon = divmod(neuron, fan_in)
            arrived[head] += events[neuron] * synapses[head, axon]
            self.counts[projection.target]["synops"] += int(np.count_nonzero(synapses[head, axon]))
        return arrived.ravel()

    def _over_edges(self, edges: Edges, node: int, step: int) -> Array:
        """Pass each spike of a node's neighbours through the synapse of their edge."""
        (sources, targets), name = edges.adjacency.ends, edges.target
        arrived = np.zeros(self.network[name].size, np.int64)
        for edge in np.flatnonzero(targets == node):
            spikes = self.written[name][sources[edge] * self.network.steps + step]
            arrived += spikes * np.int64(edges.adjacency.weights[edge])
            self.counts[name]["synops"] += int(np.count_nonzero(spikes))
        return arrived

    def _place(self, population: Population, token: int) -> int:
        """The position in its text of the token that a population works on in its slot number `token`."""
        return int(population.tokens.start(self.lengths)[0]) + token // population.steps

    def _keys(self, population: Population, place: int) -> slice:
        """The keys or values that the query at a position reads in a population's written synapses."""
        keys = self.network.keys(population.name).span(self.lengths)[0]
        return slice(*self.network.band(population.name).span(place, keys))

    def _working(self, population: Population, place: int) -> slice:
        """The neurons of each group that work on the token at a position."""
        if not population.per_token:
            return slice(0, population.group_size)
        keys, origin = self._keys(population, place), self.network.band(population.name).origin(place)
        return slice(keys.start - origin, keys.stop - origin)

    def _update(self, population: Population, token: int, beat: int) -> None:
        lengths, name = self.timetable.lengths, population.name
        has_token = 0 <= token < population.rows(lengths)[0]
        phases = [self.timetable.phase_tick(phase) for phase in range(len(population.program.work))]
        reads_alone = name in self.fed or name in self.network.edges  # from the host, or from what it holds
        is_reading = reads_alone and beat == self.timetable.window - 1
        if (name, token) in self.asleep:
            if beat == phases[-1]:
                silence = np.zeros((population.groups, population.group_size), np.int64)
                self._send(population, token, [silence] * len(population.outputs))
            return
        if (name, token) in self.resting:
            if beat == phases[-1]:
                last, saturations = self.held[name]
                self.counts[name]["saturations"] += saturations
                self._send(
                    population,
                    token,
                    [x * (not c.delta) for x, c in zip(last, population.outputs, strict=True)],
                )
            return
        if name in self.listening or (has_token and (is_reading or beat in phases)):
            working = self._working(population, self._place(population, token))
            woken = self.woken.get((name, token), np.ones(working.stop - working.start, bool))
            self.counts[name]["neuron_updates"] += population.groups * int(woken.sum())
        if has_token and beat == phases[-1]:
            self._compute(population, token)

    def _compute(self, population: Population, token: int) -> None:
        name, groups, place = population.name, population.groups, self._place(population, token)
        step, working = token % population.steps, self._working(population, place)
        inputs = [self.fed[name][place * population.steps + step]] if name in self.fed else []
        if edges := self.network.edges.get(name):
            self.sums[edges, step] = self._over_edges(edges, place, step)
        for projection in self.network.inputs(name):
            inputs += np.split(
                self.sums.pop((projection, step)), projection.sums if isinstance(projection, Dense) else 1
            )
        inputs = [values.reshape(groups, -1) for values in inputs]
        if population.bias:
            bias = population.bias.at(np.array([place]), working.stop, self.network.band(name))
            inputs.append(bias[0, :, working])
        inputs += [self.kept.pop((name, i, step), 0 * inputs[0]) for i in range(len(population.state))]
        length = int(population.tokens.span(self.lengths)[0])
        parameters = population.parameters.reshape(-1, groups, population.group_size)
        woken = self.woken.pop((name, token), np.ones(1, bool))
        outputs, saturations = population.program.evaluate(
            inputs, parameters[..., working], population.constants, length, place, step, woken
        )
        outputs = [levels * woken for levels in outputs]
        for index, state in enumerate(population.state):
            # The step after a token's last never comes, so what is kept for it is lost.
            reader = step if state.lifetime == "sequence" else step + 1
            self.kept[name, index, reader] = outputs[len(population.outputs) + index]
        self.counts[name]["saturations"] += int(saturations.sum())
        self.held[name] = outputs[: len(population.outputs)], int(saturations.sum())
        self._send(population, token, self.held[name][0])

    def _send(self, population: Population, token: int, outputs: list[Array]) -> None:
        """Put a token's `[groups, neurons]` outputs into the buffers of the projections that take them."""
        name, place, step = population.name, self._place(population, token), token % population.steps
        working = self._working(population, place)
        for index, levels in enumerate(outputs):
            self.history[Signal(name, index)].append(np.pad(levels, ((0, 0), (working.start, 0))))
        for windowed in (p for p in self.network.spiking(name) if p.reach.resends):
            self._enter_buffer(windowed, outputs[windowed.source.output].ravel(), token)
        for projection in (p for p in self.network.out_of(name) if not p.reach.resends):
            target = self.network[projection.target]
            if projection.is_recurrent and step == population.steps - 1:
                continue
            if not self.network.narrows(projection) or place == self._place(target, 0):
                self.waiting[projection].append(outputs[projection.source.output].ravel())


def _stack(population: Population, signal: Signal, samples: list[_Sample]) -> Array:
    rows = [levels for sample in samples for levels in sample.history[signal]]
    widest = int(population.in_use(np.concatenate([s.lengths for s in samples])).max()) // population.groups
    return np.array([np.pad(levels, ((0, 0), (0, widest - levels.shape[1]))).ravel() for levels in rows])
