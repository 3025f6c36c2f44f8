"""A pipeline as a function of arrays of fixed shapes, whose levels go to the engine's own counting.

Levels are `[batch, tokens, steps, neurons]`, with each sample's real tokens first and zero after them.
A population that works once has one token.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import partial
from math import prod
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from neuro.backends.xla.arithmetic import bytes_for, product
from neuro.backends.xla.sharding import Shards
from neuro.engine.pipeline.counting import counted
from neuro.engine.run import PipelineRun
from neuro.network.arrays import Array
from neuro.network.pipeline.host import Tokens
from neuro.network.pipeline.parts import Dense, Direct, Population, Projection, Signal
from neuro.network.pipeline.pipeline import Pipeline
from neuro.network.pipeline.state import Lifetime
from neuro.network.pipeline.tokens import Band, Takes, TokenAxis, Window
from neuro.network.program.program import Program


def simulate(
    network: Pipeline, tokens: Tokens, record: Collection[str], threads: int, shard: Any
) -> PipelineRun:
    shards = Shards.of(shard, [population.name for population in network.populations])
    lengths = np.zeros(shards.room_for(_usual_size(len(tokens.lengths))), np.int64)
    lengths[: len(tokens.lengths)] = tokens.lengths
    room = min(_usual_size(int(lengths.max())), network.max_tokens)

    fed = {}
    for feed in network.feeds:
        is_real, rows = _real_tokens(network[feed.target], lengths, room), network.fed(feed, tokens)
        fed[feed.target] = np.zeros((*is_real.shape, network.steps, rows.shape[1]), rows.dtype)
        fed[feed.target][is_real] = rows.reshape(-1, network.steps, rows.shape[1])
    with jax.enable_x64(True):
        weights = network.derived(("xla", shards), lambda: weights_of(network, shards))
        done = Pass(network, weights, shards.batch(fed), shards.batch(lengths), room, shards).run()
        padded, saturations = jax.device_get((done.levels, done.saturations))
    levels = {signal: _rows(network[signal.population], array, lengths) for signal, array in padded.items()}
    return counted(network, tokens, levels, jax.tree.map(int, saturations), record, threads)


def _usual_size(size: int) -> int:
    """Round a size up to 1, 2, 3, 4, 6, 8, 12 and so on, since each new shape costs a compilation."""
    step = max((1 << size.bit_length()) // 4, 1)
    return size + -size % step


def _real_tokens(population: Population, lengths: Array, room: int) -> Array:
    """`[batch, tokens]`: True where a population's padded levels hold a real token."""
    tokens = population.tokens.span(lengths) * (lengths > 0)
    return np.arange(population.tokens.extent or room) < tokens[:, None]


def _rows(population: Population, padded: Array, lengths: Array) -> Array:
    """Turn padded levels into the rows that the native engine has."""
    is_single = population.tokens.is_single
    is_real = lengths > 0 if is_single else _real_tokens(population, lengths, padded.shape[1])
    by_group = padded[is_real].reshape(-1, population.groups, padded.shape[-1] // population.groups)
    width = int(population.in_use(lengths).max()) // population.groups
    return np.ascontiguousarray(by_group[..., :width]).reshape(len(by_group), -1)


def weights_of(network: Pipeline, shards: Shards) -> dict[str, Any]:
    """The weights of each population that has fixed synapses, placed on the devices."""
    return {name: shards.weights(name, dense.weights.values, axis=0) for name, dense in network.fixed.items()}


@dataclass(eq=False)
class Pass:
    """One batch on its way through a network. Each stage is compiled alone, unless JAX is tracing all.

    Attributes:
        fed: The levels of each feed. They may have one step for all.
        lengths: `[batch]`. A sample of no tokens only fills the batch, and counts for nothing.
        tokens: The room for each sample.
    """

    network: Pipeline
    weights: dict[str, Any]
    fed: dict[str, Any]
    lengths: Any
    tokens: int
    shards: Shards = field(default_factory=Shards)
    levels: dict[Signal, Any] = field(default_factory=dict)
    saturations: dict[str, Any] = field(default_factory=dict)

    def run(self) -> "Pass":
        for population in self.network.populations:
            self._stage(population)
        return self

    def _stage(self, population: Population) -> None:
        network, name, tokens = self.network, population.name, population.tokens
        room, inputs = tokens.extent or self.tokens, [self.fed[name]] if name in self.fed else []
        inputs = [_answer(x, self.lengths, tokens.takes) if tokens.is_single else x for x in inputs]
        inputs += (self._arrive(p) for p in network.inputs(name) if not p.is_recurrent)
        parameters = population.parameters.reshape(-1, population.groups, population.group_size)
        bias, wake = None, network.wakes.get(name)
        if population.keys:
            band = network.band(name)
            keys = band.most_keys(population.keys.extent or self.tokens)
            parameters = parameters[..., :keys]
            bias = population.bias and population.bias.at(np.arange(room), keys, band)
        outputs, self.saturations[name] = _compute(
            _Form.of(network, population, room),
            inputs,
            wake and self._carried(wake)[..., wake.picks(population.size if wake.cluster else 1)] != 0,
            bias,
            parameters,
            np.array(population.constants, np.int64),
            self.lengths,
            self.weights[name] if name in network.recurrent else None,
        )
        for index, levels in enumerate(outputs):
            self.levels[Signal(name, index)] = self.shards.neurons(name, levels)

    def _carried(self, projection: Projection) -> Any:
        sent = self.levels[projection.source]
        if projection.reach.streams:  # to the one token that sums them
            return sent.sum(axis=1, keepdims=True, dtype=np.int64)
        if isinstance(projection.reach, Window):
            return _taps(sent, projection.reach.table)
        if self.network.narrows(projection):
            return _answer(sent, self.lengths, self.network[projection.target].tokens.takes)
        return sent

    def _arrive(self, projection: Projection) -> Any:
        network, name = self.network, projection.target
        if projection is (edges := network.edges.get(name)):
            return _over_edges(self.levels[edges.source], edges.adjacency.ends, edges.adjacency.weights)
        sent = self._carried(projection)
        takes = network[name].tokens.takes
        if isinstance(projection, Direct):
            return projection.reduce(sent)
        size = bytes_for(network.code(projection.source).limit)
        if written := network.written.get(name):
            held, sizes = (
                self.levels[network.writer(name)],
                (size, bytes_for(network.written_state(name).limit)),
            )
            attend = partial(
                _attend, sizes=sizes, holds=written.holds, heads=written.heads, group=written.group
            )
            if block := network.band(name).block:
                return _by_block(attend, sent, held, block, self.lengths, takes)
            return attend(sent, held)
        if accumulated := network.accumulated.get(name):
            keys, values = (self.levels[factor.source] for factor in network.factors(name))
            key_size, value_size = (bytes_for(network.code(p.source).limit) for p in network.factors(name))
            if name in network.running_sums:
                limits = (network.code(p.source).limit for p in (projection, network.factors(name)[0]))
                score_size, heads = bytes_for(network.fan_in(name) * prod(limits)), accumulated.heads
                scores = _attend(sent, keys, (size, key_size), "keys", heads, 1)
                scores = _up_to_each_query(scores, self.lengths, takes, heads)
                return _attend(scores, values, (score_size, value_size), "values", heads, 1)
            sizes = size, bytes_for(network.written_state(name).limit)
            return _attend_linearly(sent, keys, values, (key_size, value_size), sizes, accumulated.heads)
        return _Fixed.of(network, network.fixed[name]).sums(sent, self.weights[name])


class _Fixed(NamedTuple):
    """Fixed synapses without their weights: the bytes of a level and of a weight, and the count of sums."""

    sizes: tuple[int, int]
    rows: int

    @classmethod
    def of(cls, network: Pipeline, dense: Dense) -> "_Fixed":
        limits = network.code(dense.source).limit, (1 << dense.weights.bits) // 2
        return cls((bytes_for(limits[0]), bytes_for(limits[1])), dense.weights.shape[0])

    def sums(self, sent: Any, weights: Any) -> Any:
        return product("btsi,ni->btsn", sent, weights, self.sizes)[..., : self.rows]


class _Loop(NamedTuple):
    """A recurrent layer's synapses, the output that they read, and the program's first input from them."""

    synapses: _Fixed
    output: int
    port: int

    @classmethod
    def of(cls, network: Pipeline, dense: Dense) -> "_Loop":
        feeds = sum(feed.target == dense.target for feed in network.feeds)
        return cls(
            _Fixed.of(network, dense), dense.source.output, feeds + network.inputs(dense.target).index(dense)
        )

    def joined(self, inputs: list[Any], outputs: list[Any], weights: Any) -> list[Any]:
        """One step's inputs, with the sums that the outputs of the step before bring."""
        shape = inputs[0].shape
        sums = self.synapses.sums(outputs[self.output].reshape(*shape[:3], -1), weights)
        by_sum = jnp.moveaxis(sums.reshape(*shape[:3], -1, *shape[3:]), 3, 0)
        return [*inputs[: self.port], *by_sum, *inputs[self.port :]]


class _Form(NamedTuple):
    """A population without its numbers. The layers of one form share one compilation.

    Attributes:
        keys, band: For attention scores, the tokens of the keys, and those that each query reads.
        room: The number of tokens that the arrays have for each sample.
    """

    program: Program
    groups: int
    steps: int
    lifetimes: tuple[Lifetime, ...]
    tokens: TokenAxis
    keys: TokenAxis | None
    band: Band | None
    room: int
    types: tuple[type, ...]
    loop: _Loop | None

    @classmethod
    def of(cls, network: Pipeline, p: Population, room: int) -> "_Form":
        types = tuple(np.int16 if code.bits <= 16 else np.int32 for code in p.outputs)
        band = network.band(p.name) if p.per_token else None
        loop = _Loop.of(network, network.recurrent[p.name]) if p.name in network.recurrent else None
        lifetimes = tuple(state.lifetime for state in p.state)
        return cls(p.program, p.groups, p.steps, lifetimes, p.tokens, p.keys, band, room, types, loop)


@partial(jax.jit, static_argnums=0, inline=True)
def _compute(
    form: _Form,
    arrived: list[Any],
    awake: Any,
    bias: Any,
    parameters: Any,
    constants: Any,
    lengths: Any,
    loop_weights: Any,
) -> tuple[list[Any], Any]:
    """A population's levels and saturations. Its program sees `[batch, tokens, steps, groups, neurons]`."""
    tokens = form.tokens
    length = tokens.extent or jnp.maximum(lengths, 1)[:, None]
    place = _answer_place(lengths, tokens.takes) if tokens.is_single else jnp.arange(form.room)[None]
    is_real = (lengths[:, None] > 0) & ((place < length) | tokens.is_single)
    shape = *is_real.shape, form.steps
    inputs = [jnp.broadcast_to(x, (*shape, x.shape[-1])).reshape(*shape, form.groups, -1) for x in arrived]
    if bias is not None:
        inputs.append(jnp.broadcast_to(bias[place][:, :, None], inputs[0].shape))
    length, place, is_real = (jnp.reshape(x, (*np.shape(x), 1, 1, 1)) for x in (length, place, is_real))
    neurons = jnp.arange(inputs[0].shape[-1])
    first, stop = 0, len(neurons)
    if form.keys and form.band:
        query = jnp.minimum(place, length - 1)
        first, stop = (
            key - form.band.origin(query) for key in form.band.span(query, form.keys.extent or length)
        )
    used = (first <= neurons) & (neurons < stop)
    if awake is not None:  # it has a last axis of one, or of the neurons if they sleep in clusters
        is_real &= awake.any(axis=-1)[..., None, None]
        used = awake[..., None, :] if awake.shape[-1] > 1 else used

    def evaluate(inputs: list[Any], place: Any, step: Any) -> tuple[list[Any], Any]:
        return form.program.evaluate(inputs, parameters, constants, length, place, step, used)

    if "sequence" in form.lifetimes:
        outputs, saturations = _token_by_token(evaluate, form, inputs, loop_weights)
    else:
        outputs, saturations = _all_steps(evaluate, form, inputs, [], place, loop_weights)
    levels = [
        jnp.where(is_real & used, output, 0).astype(kind).reshape(*shape, -1)
        for output, kind in zip(outputs, form.types, strict=True)
    ]
    return levels, jnp.where(is_real[..., 0], saturations, 0).sum()


def _token_by_token(evaluate: Callable[..., Any], form: _Form, inputs: list[Any], loop_weights: Any) -> Any:
    """Evaluate a program one token after another, for neurons whose state lasts the sequence."""
    sent = len(form.types)

    def token(lasting: list[Any], now: Any) -> tuple[list[Any], Any]:
        arrived = [x[:, None] for x in now[0]]
        outputs, saturations = _all_steps(evaluate, form, arrived, lasting, now[1], loop_weights)
        return outputs[sent:], (outputs[:sent], saturations)

    at_rest = [jnp.zeros_like(inputs[0][:, :1], np.int64)] * form.lifetimes.count("sequence")
    _, by_token = jax.lax.scan(
        token, at_rest, ([jnp.moveaxis(x, 1, 0) for x in inputs], jnp.arange(form.room))
    )
    return jax.tree.map(lambda x: jnp.moveaxis(x[:, :, 0], 0, 1), by_token)


def _all_steps(
    evaluate: Callable[..., Any], form: _Form, inputs: list[Any], lasting: list[Any], place: Any, weights: Any
) -> Any:
    """Evaluate the time steps of some tokens, in turn if the neurons keep state or read their own outputs.

    The variables that last the sequence are given as `lasting`, and their new values follow the outputs.
    """
    sent, steps = len(form.types), jnp.arange(form.steps).reshape(-1, 1, 1)
    if "token" not in form.lifetimes and not form.loop:
        return evaluate(inputs + lasting, place, steps)
    lasts = [index for index, lifetime in enumerate(form.lifetimes, sent) if lifetime == "sequence"]

    def step(before: list[Any], now: Any) -> tuple[list[Any], Any]:
        arrived, kept = ([x[:, :, None] for x in arrays] for arrays in now[:2])
        arrived = form.loop.joined(arrived, before, weights) if form.loop else arrived
        state = [kept[lasts.index(i)] if i in lasts else before[i] for i in range(sent, len(before))]
        outputs, saturations = evaluate(arrived + state, place, now[2])
        return outputs, (outputs[:sent] + [outputs[index] for index in lasts], saturations)

    at_rest = [jnp.zeros_like(inputs[0][:, :, :1], np.int64)] * len(form.program.outputs)
    steps_first = jax.tree.map(lambda x: jnp.moveaxis(x, 2, 0), (inputs, lasting))
    _, by_step = jax.lax.scan(step, at_rest, (*steps_first, steps))
    return jax.tree.map(lambda x: jnp.moveaxis(x[:, :, :, 0], 0, 2), by_step)


def _answer_place(lengths: Any, takes: Takes) -> Any:
    return TokenAxis(takes=takes).start(jnp.maximum(lengths[:, None], 1))


@partial(jax.jit, static_argnums=2, inline=True)
def _answer(levels: Any, lengths: Any, takes: Takes) -> Any:
    """The levels of the one token that a population takes, from those of all tokens."""
    is_taken = jnp.arange(levels.shape[1]) == _answer_place(lengths, takes)
    return jnp.where(is_taken[..., None, None], levels, 0).sum(axis=1, keepdims=True, dtype=levels.dtype)


@partial(jax.jit, inline=True)
def _taps(levels: Any, table: Any) -> Any:
    return Window(table).gather(levels)


@partial(jax.jit, inline=True)
def _over_edges(levels: Any, ends: Any, weights: Any) -> Any:
    products = levels[:, ends[0]].astype(np.int64) * weights[:, np.newaxis, np.newaxis]
    return jnp.zeros(levels.shape, np.int64).at[:, ends[1]].add(products)


@partial(jax.jit, static_argnums=(2, 3, 4, 5), inline=True)
def _attend(sent: Any, written: Any, sizes: tuple[int, int], holds: str, heads: int, group: int) -> Any:
    """Sum through keys or values. The axes are batch, query, key, step, head, group member and channel."""
    written = written.reshape(*written.shape[:3], heads // group, -1)
    sent = sent.reshape(*sent.shape[:3], heads // group, group, -1)
    equation = "bqshmc,bkshc->bqshmk" if holds == "keys" else "bqshmk,bkshc->bqshmc"
    return product(equation, sent, written, sizes).reshape(*sent.shape[:3], -1)


def _by_block(
    attend: Callable[..., Any], sent: Any, written: Any, block: int, lengths: Any, takes: Takes
) -> Any:
    """Attend within each block of tokens, as if the blocks were samples."""
    (batch, tokens), size = written.shape[:2], min(block, written.shape[1])

    def in_blocks(x: Any) -> Any:
        return jnp.pad(x, ((0, 0), (0, -tokens % size), (0, 0), (0, 0))).reshape(
            batch, -1, size, *x.shape[2:]
        )

    if takes != "all":
        return attend(
            sent, in_blocks(written)[jnp.arange(batch), _answer_place(lengths, takes)[:, 0] // block]
        )
    sums = attend(*(jax.lax.collapse(in_blocks(x), 0, 2) for x in (sent, written)))
    return sums.reshape(batch, -1, *sums.shape[2:])[:, :tokens]


@partial(jax.jit, static_argnums=(2, 3), inline=True)
def _up_to_each_query(scores: Any, lengths: Any, takes: Takes, heads: int) -> Any:
    """Scores without those of the keys that come after their query."""
    keys = jnp.arange(scores.shape[-1] // heads)
    places = keys[None] if takes == "all" else _answer_place(lengths, takes)
    return jnp.where(jnp.tile(keys, heads) <= places[..., None, None], scores, 0)


@partial(jax.jit, static_argnums=(3, 4, 5), inline=True)
def _attend_linearly(
    sent: Any, keys: Any, values: Any, factor_sizes: tuple[int, int], sizes: tuple[int, int], heads: int
) -> Any:
    """Sum through Kᵀ V. The axes are batch, token, step, head, a key's channel and a value's channel."""
    sent, keys, values = (x.reshape(*x.shape[:3], heads, -1) for x in (sent, keys, values))
    synapses = product("bshkt,btshv->bshkv", jnp.moveaxis(keys, 1, -1), values, factor_sizes)
    return product("btshk,bshkv->btshv", sent, synapses, sizes).reshape(*sent.shape[:3], -1)
