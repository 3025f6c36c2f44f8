"""What a chip keeps for each text: keys and values, Kᵀ V, and the state of a recurrence.

A head keeps its keys on a ring of places, where key t overwrites the one that is a whole lap older. Full
attention has a place for every token, so its ring never turns. A sliding window or a block needs fewer.
"""

import numpy as np

from neuro.cost.events import WORD_BITS
from neuro.cost.mapping.tiling import Block
from neuro.network.arrays import Array
from neuro.network.pipeline.parts import Population
from neuro.network.pipeline.pipeline import Pipeline
from neuro.network.pipeline.timetable import Timetable


def ring(network: Pipeline, name: str) -> int:
    """The places for keys or values in each head of a layer that has written synapses."""
    rings: dict[str, int] = network.derived("rings", lambda: _rings(network))
    return rings[name]


def _rings(network: Pipeline) -> dict[str, int]:
    """A window needs a place for each key that a query reads, and for those that are written meanwhile."""
    longest, rings = Timetable(network, network.longest), dict[str, int]()
    for scores in (population for population in network.populations if population.per_token):
        layers = [scores.name, *(mix.target for mix in network.out_of(scores.name))]
        band, places = network.band(scores.name), scores.group_size
        if band.before is not None and not band.block:
            ahead = max(int((longest.start[n] - longest.departure(network.writes[n]))[0]) for n in layers)
            places = min(places, band.before + 1 - (-ahead // network.steps))
        rings |= dict.fromkeys(layers, places)
    return rings


def keys_below(place: Array, first: Array, stop: Array, places: int) -> Array:
    """How many of the keys from `first` to `stop` lie before some `place`, on a ring of so many `places`."""
    (laps_before, before), (laps, rest) = np.divmod(first, places), np.divmod(stop, places)
    return np.asarray((laps - laps_before) * place + np.minimum(rest, place) - np.minimum(before, place))


def block_on_chip(network: Pipeline, name: str) -> Block:
    """The shape of a layer's synapses and neurons on a chip, where scores have a neuron for each place."""
    attending = network.written.get(name) or network.accumulated.get(name)
    heads = attending.heads if attending else 1
    block = Block(heads, network.fan_in(name), network[name].size // heads)
    if edges := network.edges.get(name):
        return block._replace(fan_in=edges.adjacency.nodes)
    if written := network.written.get(name):
        return block._replace(**{"fan_out" if written.holds == "keys" else "fan_in": ring(network, name)})
    return block


def neurons_on_chip(network: Pipeline, name: str) -> int:
    """The number of a layer's neurons that a chip holds."""
    heads, _, in_head = block_on_chip(network, name)
    return heads * in_head


def synapse_bits(network: Pipeline, name: str, texts: int) -> int:
    """The room for one written or accumulated synapse, with all its time steps and for all the texts.

    Attention within blocks holds two, since one is written while the other is read. A graph's layer holds a
    node's spikes in that way.
    """
    if edges := network.edges.get(name):
        return network.code(edges.source).bits * network.steps
    blocks = 1
    if name in network.writes and network.band(name).block:
        blocks += network.room(network.keys(name)) > ring(network, name)
    kept = 1 if network[name].tokens.is_source else texts
    return network.written_state(name).bits * network.steps * blocks * kept


def written_bytes(network: Pipeline, name: str, texts: int) -> float:
    """The room for all of a layer's keys, values or Kᵀ V, where each head has its own."""
    heads, fan_in, fan_out = block_on_chip(network, name)
    return heads * fan_in * fan_out * synapse_bits(network, name, texts) / 8


def state_words(population: Population, texts: int) -> int:
    """The words of state that one neuron holds. What lasts the sequence is kept for each step and text."""
    kept = population.steps * (1 if population.tokens.is_source else texts)
    return sum(
        state.size * (kept * -(-state.bits // WORD_BITS) if state.lifetime == "sequence" else 1)
        for state in population.state
    )


def moved_state_bytes(population: Population) -> int:
    """The bytes that one neuron moves in reading its state from the token before, and in writing it back."""
    lasting = (state for state in population.state if state.lifetime == "sequence")
    return 2 * sum(state.size * -(-state.bits // 8) for state in lasting)


def texts_in_turn(network: Pipeline, contexts: Array, texts: int) -> Array:
    """How many texts of each context fit in the room for so many of the longest. Short ones may share it."""
    sharing = [np.ones(len(contexts), np.int64)] if network.has_running_state else []
    for name in (name for name in network.writes if not network[name].tokens.is_source):
        band, keys = network.band(name), network.keys(name).span(contexts)
        held = keys if band.before is None else np.minimum(keys, band.before + 1)
        sharing.append(ring(network, name) // np.minimum(held, ring(network, name)))
    return np.asarray(texts * np.min(sharing or [np.ones(len(contexts), np.int64)], axis=0))
