"""The stage-by-stage schedule: all tokens of a batch pass through one population at a time.

It gives the same levels, spikes and counts as `reference`, which the tests hold it to.
"""

import math
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

import numpy as np

from neuro.engine.pipeline.attention import KeysRead, WrittenSynapses, through_running_sum
from neuro.engine.pipeline.bits import BitPanels
from neuro.engine.pipeline.compiler import Compiled, shared_by_rows
from neuro.engine.pipeline.counting import finished, layer_counts, population_counts
from neuro.engine.pipeline.memory import TextMemory
from neuro.engine.pipeline.shares import even_shares, level_types, level_width, room_for_levels, rows_of_share
from neuro.engine.pipeline.synapses import FixedSynapses, WidePanels
from neuro.engine.pipeline.tiles import Tiles
from neuro.engine.run import Counts, Levels, PipelineRun, accumulated_synapses, sample_rows, total
from neuro.engine.threads import MapFunction, parallel_map, together
from neuro.network.arrays import Array
from neuro.network.formats.packing import is_ternary
from neuro.network.pipeline.host import Tokens
from neuro.network.pipeline.parts import Dense, Direct, Population, Projection, Signal
from neuro.network.pipeline.pipeline import Pipeline
from neuro.network.pipeline.timetable import Timetable
from neuro.network.pipeline.tokens import offsets

_BLOCK_SUMS = 2**21  # a block's sums are still in the last cache when its program reads them
_BLOCK_ROWS = 96, 1152  # the fewest, which share the cost of fetching a weight, and the most
_TILE_ROWS = 6  # a multiple of every CPU's
_NO_VARIABLES = np.zeros(0, np.int64)

_Inputs = list[tuple[Projection | None, Array]]  # what each projection sends, or with None a feed
_Held = KeysRead | WidePanels | None  # one sample's keys or values, or its Kᵀ V
_Block = tuple[slice, _Held]


def simulate(
    network: Pipeline, tokens: Tokens, record: Collection[str], threads: int, seed: int = 0
) -> PipelineRun:
    """Run a batch. If its samples share out evenly, each thread takes its own through every layer."""
    timetable = Timetable.of(network, tokens)
    levels, shares = room_for_levels(timetable), even_shares(tokens, threads)
    _kept_stages(network)  # before the threads start, or each would pack the weights for itself

    def run_share(samples: slice) -> dict[str, Counts]:
        share = tokens.take(np.arange(samples.start, samples.stop)) if shares[1:] else tokens
        batch = ForwardBatch(network, share, seed, into=rows_of_share(timetable, levels, samples))
        with parallel_map(own_threads := threads // len(shares)) as spread:
            if not network.rests:
                return dict(batch.counts(spread, own_threads))
            made = dict(batch.signals(spread, own_threads))
            return layer_counts(batch.timetable, made, batch.saturations, spread)

    by_share = together(run_share, shares)
    layers = {name: total(*(counts[name] for counts in by_share)) for name in by_share[0]}
    return finished(timetable, tokens, levels, layers, record)


@dataclass(eq=False)
class ForwardBatch:
    """Tokens on their way through a network.

    Attributes:
        memory: If given, the tokens are one sample that continues the text which it holds.
        keeps_stages: Whether the network keeps its packed weights for later batches. If not, one population's
            are in memory at a time.
        into: If given, zeros that each signal's levels are written to. Scores may have neurons to spare.
        levels: Each signal, from when it is made until its last reader has it.
    """

    network: Pipeline
    tokens: Tokens
    seed: int = 0
    memory: TextMemory | None = None
    keeps_stages: bool = True
    into: Levels | None = None
    levels: Levels = field(default_factory=dict)
    saturations: Counter[str] = field(default_factory=Counter)

    def __post_init__(self) -> None:
        self.timetable = Timetable.of(self.network, self.tokens)

    def signals(
        self, spread: MapFunction = map, threads: int = 1, only: tuple[str, ...] = ()
    ) -> Iterator[tuple[Signal, Array]]:
        """Every signal's `[tokens, neurons]` levels, in the order that they are made.

        With `only`, just those populations run, and `levels` must hold what they read.
        """
        for stage in (_kept_stages if self.keeps_stages else _stages)(self.network, only):
            if stage.population.tokens.is_source and self.tokens.past:
                continue  # the keys and values of the source sequence are in place
            made = stage.run(self, spread, threads)
            self.levels |= made
            yield from made.items()
            for signal in stage.reads_last:
                self.levels.pop(signal, None)

    def counts(self, spread: MapFunction = map, threads: int = 1) -> Iterator[tuple[str, Counts]]:
        """Run the batch, and count each population while its levels are in cache. None is taken to rest."""
        for (name, output), _ in self.signals(spread, threads):
            if not output:
                population, saturations = self.network[name], self.saturations[name]
                yield name, population_counts(population, self.timetable, self.levels, saturations)

    def answer(self, spread: MapFunction = map, threads: int = 1) -> Array:
        """Run the batch, and return the levels of the output alone."""
        wanted = self.network.readout.source
        return next(levels for signal, levels in self.signals(spread, threads) if signal == wanted)

    def token_info(self, population: Population) -> Array:
        """A row for each token that a population works on, in the columns that a compiled program reads."""

        def rows() -> Array:
            lengths, places = self.timetable.spans(population), self.timetable.places(population)
            steps = np.arange(len(places)) % population.steps
            return np.stack([lengths, places, steps, *self.timetable.working(population)], axis=1)

        return self.timetable.derived(("rows", *self.timetable.shape_of(population)), rows)


class _Stage:
    """One population, made ready to run. Blocks of tokens touch separate rows, so they run side by side.

    Where state lasts the sequence, the blocks of a sample form a chain, and only chains run side by side.
    """

    def __init__(self, network: Pipeline, population: Population) -> None:
        name, groups = population.name, population.groups
        self.population, self.sleeps = population, name in network.wakes
        self.feeds = [feed for feed in network.feeds if feed.target == name]
        self.arriving, self.recurrent = network.inputs(name), network.recurrent.get(name)
        self.synapses, self.tiles = network.synapses(name), Tiles.of(network, name)
        self.fixed = (
            _packed(network, network.fixed[name]) if name in network.fixed and not self.tiles else None
        )
        self.written = WrittenSynapses(network, name) if name in network.written else None
        self.lifetimes = [state.lifetime for state in population.state]
        parameters = population.parameters.reshape(-1, groups, population.group_size)
        self.program = Compiled(population.program, parameters, population.constants, self.lifetimes)
        self.dtypes = level_types(population)
        widest = max(population.size, network.fixed[name].weights.shape[1] if name in network.fixed else 0)
        self.block_rows = (
            _BLOCK_ROWS[0] if self.written else int(np.clip(_BLOCK_SUMS // widest, *_BLOCK_ROWS))
        )
        last_readers = network.derived("last readers", lambda: _last_readers(network))
        self.reads_last = {p.source for p in network.into(name) if last_readers[p.source] == name}

    def run(self, batch: ForwardBatch, spread: MapFunction, threads: int) -> Levels:
        population, timetable, info = self.population, batch.timetable, batch.token_info(self.population)
        fed = (batch.network.fed(feed, batch.tokens) for feed in self.feeds)
        taken = timetable.taken(population.tokens) if population.tokens.is_single else slice(None)
        inputs: _Inputs = [(None, rows[taken]) for rows in fed]
        inputs += [(p, _sent(batch, p)) for p in self.arriving if p is not self.recurrent]
        outputs = {s: batch.into[s] for s in self.dtypes} if batch.into else self._room(batch, len(info))
        if not self.sleeps:
            self._work(batch, inputs, outputs, info, spread, threads)
        elif len(awake := np.flatnonzero(timetable.awake(population, batch.levels))):
            inputs = [(projection, sent[awake]) for projection, sent in inputs]
            made = self._room(batch, len(awake))
            woken = self._woken(batch, awake) if population.name in batch.network.clustered else None
            self._work(batch, inputs, made, info[awake], spread, threads, woken)
            for signal, levels in made.items():
                outputs[signal][awake] = levels
        return outputs

    def _room(self, batch: ForwardBatch, rows: int) -> Levels:
        neurons = level_width(self.population, batch.timetable)
        has_gaps = self.sleeps or self.population.per_token  # a score outside the band is never written
        fresh = np.zeros if has_gaps else np.empty
        return {signal: fresh((rows, neurons), dtype) for signal, dtype in self.dtypes.items()}

    def _woken(self, batch: ForwardBatch, rows: Array) -> Array:
        """Whether each neuron's cluster is awake, as `[rows, 1, neurons]`."""
        sizes = np.diff(batch.network.clustered[self.population.name].edges(self.population.size))
        return batch.timetable.clusters_awake(self.population, batch.levels)[rows, None].repeat(sizes, axis=2)

    def _work(
        self,
        batch: ForwardBatch,
        inputs: _Inputs,
        outputs: Levels,
        info: Array,
        spread: MapFunction,
        threads: int,
        woken: Array | None = None,
    ) -> None:
        """Fill the outputs. Each row of `inputs` has a row of token `info` and of `woken`."""
        population = self.population

        def run_block(rows: slice, held: _Held, lasting: Array) -> int:
            arrived, clipped = self._arrive(batch, inputs, rows, info[rows, 1], held)
            filled = [levels[rows].reshape(*arrived[0].shape[:2], -1) for levels in outputs.values()]
            if self.recurrent:
                return self._step_by_step(batch, arrived, filled, info[rows], lasting)
            saturated = self.program.run(arrived, filled, info[rows], self._state(lasting, filled[0]))
            if woken is not None:
                for levels in filled:
                    levels *= woken[rows]
                saturated = saturated and self._saturations_of(woken[rows], arrived[0], info[rows])
            return clipped + saturated

        def run_chain(chain: list[_Block]) -> int:
            lasting = self._lasting(batch)
            return sum(run_block(rows, held, lasting) for rows, held in chain)

        chains: list[list[_Block]] = []
        for rows, held in self._blocks(batch, len(info), threads):
            if not (chains and "sequence" in self.lifetimes and info[rows.start, 1]):
                chains.append([])
            chains[-1].append((rows, held))
        batch.saturations[population.name] += sum((spread if chains[1:] else map)(run_chain, chains))

    def _saturations_of(self, woken: Array, sums: Array, info: Array) -> int:
        """Count the saturations again, since a compiled program also runs the clusters that sleep."""
        layer, (lengths, places) = self.population, info.T[:2, :, None, None]
        sums, parameters = sums[..., : layer.size].astype(np.int64), layer.parameters[:, np.newaxis]
        return int(
            layer.program.evaluate([sums], parameters, layer.constants, lengths, places, 0, woken)[1].sum()
        )

    def _lasting(self, batch: ForwardBatch) -> Array:
        """The variables that last the sequence, as the text so far has left them."""
        population, count = self.population, self.lifetimes.count("sequence")
        if not count:
            return _NO_VARIABLES
        at_rest = np.zeros((count, population.steps, population.groups, population.group_size), np.int64)
        return batch.memory.state.setdefault(population.name, at_rest) if batch.memory else at_rest

    def _state(self, lasting: Array, rows: Array) -> list[Array]:
        """An array for each variable. A recurrent layer takes one step of all its `rows` at a time."""
        kept = iter(lasting)
        return [
            next(kept)
            if lifetime == "sequence"
            else (np.zeros(rows.shape, np.int64) if self.recurrent else shared_by_rows(rows.shape))
            for lifetime in self.lifetimes
        ]

    def _step_by_step(
        self, batch: ForwardBatch, arrived: list[Array], filled: list[Array], info: Array, lasting: Array
    ) -> int:
        """Run a recurrent layer on a block, each time step for all its tokens. Returns the saturations."""
        assert self.recurrent
        steps, size, sums = self.population.steps, self.population.size, self.recurrent.sums
        shape, port = filled[0][::steps].shape, len(self.feeds) + self.arriving.index(self.recurrent)
        state = self._state(lasting, filled[0][::steps])
        fed_back, saturations = np.zeros((shape[0], sums * size), np.int64), 0
        for step in range(steps):
            now = slice(step, None, steps)
            if step:
                sent = filled[self.recurrent.source.output][step - 1 :: steps].reshape(-1, size)
                fed_back, clipped = self._through_fixed(np.ascontiguousarray(sent), info[now, 1], batch.seed)
                saturations += clipped
            inputs = [x[now] for x in arrived]
            inputs[port:port] = fed_back[:, : sums * size].reshape(-1, sums, *shape[1:]).swapaxes(0, 1)
            saturations += self.program.run(inputs, [x[now] for x in filled], info[now], state)
        return saturations

    def _blocks(self, batch: ForwardBatch, count: int, threads: int) -> Iterator[_Block]:
        """Cut `count` rows into slices, each with what its sample has put into the population's synapses."""
        network, timetable, name = batch.network, batch.timetable, self.population.name
        sharing = 1 if len(timetable.lengths) > 1 else threads  # the threads that share one sample
        if self.written:
            memory = None if self.population.tokens.is_source else batch.memory
            yield from self.written.blocks(timetable, batch.levels, memory, lambda x: self._cut(x, sharing))
        elif name in network.accumulated and name not in network.running_sums:
            for rows, synapses in accumulated_synapses(name, batch.levels, timetable):
                panels = WidePanels.pack(synapses)
                yield from ((block, panels) for block in self._cut(rows, sharing))
        elif "sequence" in self.lifetimes:
            shares = np.array_split(self.population.rows(timetable.lengths), threads)
            for rows in sample_rows(np.array([share.sum() for share in shares if len(share)])):
                yield from ((block, None) for block in self._cut(rows, 1))
        else:
            yield from ((block, None) for block in self._cut(slice(0, count), threads))

    def _cut(self, rows: slice, threads: int) -> Iterator[slice]:
        steps = self.population.steps
        if not self.recurrent:
            return _even_blocks(rows, self.block_rows, threads, steps)
        whole_tokens = slice(rows.start // steps, rows.stop // steps)
        by_token = _even_blocks(whole_tokens, self.block_rows // steps + 1, threads, 1)
        return (slice(tokens.start * steps, tokens.stop * steps) for tokens in by_token)

    def _arrive(
        self, batch: ForwardBatch, inputs: _Inputs, rows: slice, places: Array, held: _Held
    ) -> tuple[list[Array], int]:
        """The program's inputs for some rows, and the ADCs that clipped."""
        population, arrived, clipped = self.population, [], 0
        for projection, sent in inputs:
            levels = sent[rows]
            if projection is None or projection is not self.synapses:
                levels = projection.reduce(levels) if isinstance(projection, Direct) else levels
            elif isinstance(held, WidePanels):
                fan_in = batch.network.fan_in(population.name)
                levels = held.currents(levels.reshape(len(levels) // population.steps, -1, fan_in))
            elif self.written and held:
                levels = self.written.sums(levels, held)
            elif self.fixed or self.tiles:
                levels, clipped = self._through_fixed(levels, places, batch.seed)
                if population.groups > 1:
                    levels = np.ascontiguousarray(levels[..., : population.size])
            arrived.append(levels.reshape(len(places), population.groups, -1))
        if population.bias and self.written and isinstance(held, KeysRead):
            arrived.append(population.bias.at(places, held.stop, self.written.band))
        return arrived, clipped

    def _through_fixed(self, levels: Array, places: Array, seed: int) -> tuple[Array, int]:
        """The sums through fixed synapses, which some spare ones may follow, and the ADCs that clipped."""
        if self.tiles:
            return self.tiles.read(levels, places, seed)
        assert self.fixed
        sums = self.population.size * (self.recurrent.sums if self.recurrent else 1)
        return self.fixed.padded_currents(levels[:, np.newaxis], sums)[:, 0], 0


def _stages(network: Pipeline, only: tuple[str, ...]) -> Iterator[_Stage]:
    return (_Stage(network, p) for p in network.populations if p.name in only or not only)


def _kept_stages(network: Pipeline, only: tuple[str, ...] = ()) -> Iterator[_Stage]:
    return iter(network.derived(("stages", only), lambda: list(_stages(network, only))))


def _last_readers(network: Pipeline) -> dict[Signal, str]:
    return {p.source: each.name for each in network.populations for p in network.into(each.name)}


def _packed(network: Pipeline, projection: Dense) -> FixedSynapses | WidePanels | BitPanels:
    if projection.weights.values.dtype != np.int8:
        return WidePanels.pack(projection.synapses())
    if network.code(projection.source).limit == 1 and is_ternary(projection.weights.values):
        return BitPanels.pack(projection.synapses())
    return FixedSynapses(projection.weights)


def _sent(batch: ForwardBatch, projection: Projection) -> Array:
    """The rows that a projection carries. Those of a sum over tokens or edges are summed already."""
    levels, timetable = batch.levels[projection.source], batch.timetable
    if projection is batch.network.running_sums.get(projection.target):
        return through_running_sum(projection.target, timetable, batch.levels, batch.memory)[0]
    if projection is (edges := batch.network.edges.get(projection.target)):
        return edges.adjacency.sums(levels, batch.network.steps)
    if projection.reach.streams:  # to the one token that sums them
        steps = batch.network.steps
        by_token = levels.reshape(len(levels) // steps, -1)
        sums = np.add.reduceat(by_token, offsets(timetable.carried(projection) // steps), dtype=np.int64)
        return sums.reshape(-1, levels.shape[1])
    return timetable.on(projection, levels)


def _even_blocks(rows: slice, most: int, threads: int, steps: int) -> Iterator[slice]:
    """Cut rows into blocks of whole tiles and about `most` rows, in a number that the threads can share."""
    start, stop = rows.start, rows.stop
    if threads == 1 and 0 < stop - start <= most:
        return iter((rows,))
    count = threads * -(-(stop - start) // (threads * most))
    tile = math.lcm(_TILE_ROWS, steps)
    size = tile * -(-(stop - start) // (count * tile))
    return (slice(first, min(first + size, stop)) for first in range(start, stop, size))
