"""Refuses a network whose parts do not fit together, so that the kernels need no checks of their own."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from math import prod

import numpy as np

from neuro.errors import InputError
from neuro.network.arrays import Array
from neuro.network.formats.packing import WIDE_BITS, bits_of
from neuro.network.pipeline.codes import CURRENT_LIMIT, MAX_BITS, MAX_SPIKE_BITS, MAX_TICKS, Spike
from neuro.network.pipeline.host import Features, Feed
from neuro.network.pipeline.parts import (
    Accumulated,
    Bias,
    Dense,
    Direct,
    Edges,
    Filling,
    OuterFactor,
    Population,
    Projection,
    Signal,
    Synaptic,
    Wake,
    Write,
    Written,
    sum_limit,
)
from neuro.network.pipeline.preview import is_order
from neuro.network.pipeline.readout import HostReadout
from neuro.network.pipeline.tokens import (
    ALL_TOKENS,
    CAUSAL,
    FULL,
    SAME_TOKEN,
    STEP_BEFORE,
    Band,
    TokenAxis,
    Window,
)
from neuro.network.pipeline.weights import KnownWeights, Weights


def check(
    populations: Sequence[Population],
    projections: Sequence[Projection],
    feeds: Sequence[Feed],
    readouts: Sequence[HostReadout],
    neurons: Mapping[str, Sequence[Signal]],
    longest: Array,
) -> None:
    """Raise `InputError` unless the parts fit together, for samples up to the one length in `longest`."""
    earlier: dict[str, Population] = {}
    into, steps = defaultdict(list), readouts[0].steps
    for projection in projections:
        into[projection.target].append(projection)
    for population in populations:
        incoming = into[population.name]
        band = next((p.reach for p in incoming if isinstance(p, Write)), FULL)
        try:
            _require(population.name not in earlier, "its name is used twice")
            _check_shape(population, band, longest)
            limits = [_feed_limit(feed, population) for feed in feeds if feed.target == population.name]
            _require(len(limits) <= 1, "it has more than one feed")
            _check_waking(population, incoming, is_fed=bool(limits))
            limits += _input_limits(population, incoming, earlier, longest)
            limits += [_bias_limit(population.bias, population, band, longest)] if population.bias else []
            _require(limits, "nothing reaches it")
            _require(population.steps == steps > 0, "its time steps are not the network's")
            _check_program(population, [*limits, *(state.limit for state in population.state)], longest)
        except InputError as error:
            raise InputError(f"Population {population.name!r}: {error}.") from None
        earlier[population.name] = population
    for target in (*into, *(feed.target for feed in feeds)):
        _require(target in earlier, f"There is no population {target!r}.")
    for readout in readouts:
        _check_readout(readout, _source(readout.source, earlier))
    takes = {p.tokens.takes for p in populations}
    _require(not {"first", "last"} <= takes, "Its layers answer for different tokens.")
    _check_bands(projections)
    clustered = {p.target for p in projections if isinstance(p, Wake) and p.cluster}
    for name in clustered & {p.source.population for p in projections}:
        raise InputError(f"Only the host can read {name!r}, whose clusters sleep.")
    for signal in (signal for signals in neurons.values() for signal in signals):
        _source(signal, earlier)


def _check_readout(readout: HostReadout, last: Population) -> None:
    named = [axis for axis in readout.axes if axis != "one"]
    is_whole = last.size > readout.has_mean and last.steps == readout.steps
    _require(len(named) == len(set(named)) and is_whole, "The output is malformed.")
    has_tokens = "token" in readout.axes
    _require(last.tokens.is_single != has_tokens, "The output's axes do not match its population.")
    fits_grid = not readout.grid or prod(readout.grid) == last.tokens.extent
    _require(fits_grid, "The output's grid is not its tokens.")
    if (places := readout.places) is not None:
        is_each_once = places.ndim == 1 and is_order(places, last.size) and not readout.has_mean
        _require(is_each_once, "The output must read each of its neurons once.")


def _check_waking(population: Population, incoming: list[Projection], is_fed: bool) -> None:
    """Require that a population which sleeps has nothing to do for a token that does not wake it."""
    if wakes := sum(isinstance(p, Wake) for p in incoming):
        _require(wakes == 1, "two projections wake it")
        is_plain = all(isinstance(p, Dense | Direct | Wake) and p.reach == SAME_TOKEN for p in incoming)
        _require(is_plain and not is_fed, "it sleeps, so it can only read its own token, from other layers")
        _require(not population.state, "it sleeps, so it cannot keep state")
    for wake in (p for p in incoming if isinstance(p, Wake) and p.cluster is not None):
        _require(0 < (wake.cluster or 0) <= population.size, f"it has no clusters of {wake.cluster} neurons")
        _require(
            0 < wake.woken < len(wake.edges(population.size)), f"it has no {wake.woken} clusters to wake"
        )
        is_layer = [type(p) for p in incoming if p is not wake] == [Dense] and population.steps == 1
        _require(is_layer, "its clusters sleep, so it can only read fixed synapses, in one time step")
        is_apart = population.groups == len(population.program.work) == 1
        _require(is_apart, "its clusters sleep, so its program can have no groups or reductions")


def _room(tokens: TokenAxis, longest: Array) -> int:
    """The most tokens that a sample has on an axis."""
    return int(tokens.span(longest)[0])


def _check_bands(projections: Sequence[Projection]) -> None:
    """Require that attention mixes the values of the same tokens whose keys it scored."""
    bands: dict[str, Band] = {p.target: p.reach for p in projections if isinstance(p, Write)}
    for mix in (p for p in projections if isinstance(p, Written) and p.holds == "values"):
        is_same = bands[mix.target] == bands[mix.source.population]
        _require(is_same, f"Population {mix.target!r} reads other tokens than its scores do.")


def _require(condition: object, problem: str) -> None:
    if not condition:
        raise InputError(problem)


def _source(signal: Signal, earlier: dict[str, Population]) -> Population:
    source = earlier.get(signal.population)
    if source is None or not 0 <= signal.output < len(source.outputs):
        raise InputError(f"no earlier population has output {signal.output} of {signal.population!r}")
    return source


def _check_shape(population: Population, band: Band, longest: Array) -> None:
    size, groups, parameters = population.size, population.groups, population.parameters
    _require(size > 0 and groups > 0 and size % groups == 0, f"{size} neurons do not form {groups} groups")
    tokens = population.tokens
    _require(longest.ndim == 2 or not tokens.is_source, "the network has no source sequence for it")
    _require(tokens.extent is None or 0 < tokens.extent <= tokens.given(longest)[0], "it has too many tokens")
    _require(band.block is None or band.block > 0, "its blocks need a token")
    has_room = not population.keys or size == groups * band.most_keys(_room(population.keys, longest))
    _require(has_room, "it needs a neuron for each token")
    _require(
        parameters.dtype == np.int32 and parameters.shape[1:] == (size,),
        f"its parameters must be int32 with {size} columns, not {parameters.dtype} {parameters.shape}",
    )
    outputs = len(population.outputs) + len(population.state)
    _require(population.outputs and outputs == len(population.program.outputs), "each output needs one code")
    _require(all(0 < state.limit < 2**62 for state in population.state), "its state needs limits")
    if population.has_sequence_state:
        _require(not tokens.is_single, "its state lasts the sequence, so it must work on every token")
        _require(not population.per_token, "attention's scores cannot keep state from token to token")
    for code in population.outputs:
        _require(0 < code.ticks <= MAX_TICKS, f"{code} is past {MAX_TICKS} ticks")
        _require(isinstance(code, Spike) or 1 < code.bits <= MAX_BITS, f"{code} is past {MAX_BITS} bits")


def _bias_limit(bias: Bias, population: Population, band: Band, longest: Array) -> int:
    table, heads, tokens = bias.table, population.groups, population.tokens
    sizes = _room(tokens, longest), int(tokens.given(longest)[0])
    shapes: list[tuple[int, ...]] = [(heads, size, bias.block or size) for size in sizes]
    shapes += [] if bias.block else [(heads, 2 * size - 1) for size in sizes]
    _require(bias.block in (None, band.block), "its bias is for other blocks than its scores are")
    fits = population.keys == tokens.whole and table.dtype == np.int32 and table.shape in shapes
    _require(fits, f"its scores cannot take a bias of {table.dtype} {table.shape}")
    return max(-int(table.min()), int(table.max()))


def _feed_limit(feed: Feed, population: Population) -> int:
    for term in feed.terms:
        shape = (1, *term.gain.shape) if isinstance(term, Features) else term.table.shape
        _require(shape[1:] == (population.size,), f"it is fed from a table of shape {shape}")
    _require(not population.per_token, "it can only be driven through written keys")
    _require(feed.terms and feed.unit > 0, "its feed needs a term and a positive unit")
    is_features = len(feed.terms) == 1 and isinstance(feed.terms[0], Features)
    _require(is_features or feed.rounding != "spikes", "only features can be fed as spikes")
    return 1 if feed.rounding == "spikes" else CURRENT_LIMIT


def _input_limits(
    target: Population, incoming: list[Projection], earlier: dict[str, Population], longest: Array
) -> list[int]:
    """The largest magnitude that each projection into a population can deliver."""
    writes = [p for p in incoming if isinstance(p, Write)]
    _require(sum(isinstance(p, Synaptic) for p in incoming) <= 1, "it has two synaptic projections")
    _require(sum(p.reach == ALL_TOKENS for p in incoming) <= 1, "it has two pooled projections")
    _require(len(writes) == sum(isinstance(p, Written) for p in incoming), "written synapses need one write")
    factors = sorted((p for p in incoming if isinstance(p, OuterFactor)), key=lambda p: p.holds)
    wanted = ["keys", "values"] * any(isinstance(p, Accumulated) for p in incoming)
    _require([p.holds for p in factors] == wanted, "accumulated synapses need one key and one value a token")
    limits = []
    for projection in incoming:
        if projection.is_recurrent:
            is_loop = isinstance(projection, Dense) and projection.source.population == target.name
            _require(is_loop, "only its own fixed synapses can bring it the step before")
        source = _source(projection.source, {target.name: target} if projection.is_recurrent else earlier)
        code = source.outputs[projection.source.output]
        has_enough = target.tokens.is_single or projection.reach.resends or not source.tokens.is_single
        _require(has_enough, f"{source.name!r} has one token only")
        if source.tokens.sequence != target.tokens.sequence:
            is_cross = isinstance(projection, Write) and projection.reach == FULL and source.tokens.is_source
            _require(is_cross, f"only full cross-attention can read the other sequence, from {source.name!r}")
        is_synaptic = isinstance(projection, Synaptic)
        _require(not is_synaptic or code.bits <= MAX_SPIKE_BITS, f"{code} is too wide")
        is_summed = isinstance(projection, Dense) and any(variable.delta for variable in target.state)
        taps, reach = _taps(projection, source, target), projection.reach
        is_summed = is_summed and (reach.follows_source if isinstance(reach, Window) else reach == SAME_TOKEN)
        _require(is_summed or not code.delta, f"it does not sum up the changes that {source.name!r} sends")
        if isinstance(projection, Written):
            writer = _source(writes[0].source, earlier)
            fan_in = _written_fan_in(projection, source, writer, target)
            limits.append(sum_limit(fan_in, code, writer.outputs[writes[0].source.output].bits))
            continue
        _require(not source.per_token, f"{source.name!r} can only drive written values")
        if isinstance(projection, Filling):
            fits = code.ticks == 1 and code.bits <= WIDE_BITS and not source.tokens.is_single
            _require(fits, f"synapses are written with up to {WIDE_BITS} bits of every token")
            limits_of_band = projection.reach.before or 0, projection.reach.after or 0
            _require(min(limits_of_band) >= 0, "each query must read its own key")
            continue
        _require(not target.per_token, "it can only be driven through written keys")
        if isinstance(projection, Wake):
            last = projection.picks(target.size)[-1]
            _require(
                0 <= projection.neuron <= last < source.size, f"{source.name!r} has no neuron to wake it"
            )
            continue
        if isinstance(projection, Accumulated):
            largest = _largest_product_sum(projection, factors, target, earlier, longest)
            limits.append(source.size // projection.heads * code.limit * largest)
            continue
        if isinstance(projection, Edges):
            graph, nodes = projection.adjacency, TokenAxis(projection.adjacency.nodes)
            fits = graph.is_valid and source.tokens == target.tokens == nodes and reach == FULL
            _require(fits, "its edges do not fit its tokens")
            _require(code.ticks == 1 and source.size == target.size, f"it does not match {source.name!r}")
            limits.append(code.limit * graph.largest_sum)
            continue
        if isinstance(projection, Dense):
            _require(
                projection.sums == 1 or projection.is_recurrent, "only a recurrent layer has several sums"
            )
            _check_weights(projection.weights, (projection.sums * target.size, taps * source.size))
            limits += [sum_limit(taps * source.size, code, projection.weights.bits)] * projection.sums
            continue
        is_matched = isinstance(projection, Direct) and _is_matched(projection, source, target)
        _require(code.ticks == 1 and is_matched, f"it does not match {source.name!r}")
        pooled = projection.reach == ALL_TOKENS
        ends_in_one = target.tokens.is_single and not source.tokens.is_single
        _require(not pooled or ends_in_one, "pooling turns all tokens into one")
        limits.append(code.limit * (int(source.tokens.given(longest)[0]) if pooled else taps))
    return limits


def _is_matched(direct: Direct, source: Population, target: Population) -> bool:
    """True if each neuron of a direct projection's target has a source neuron."""
    if (picks := direct.picks) is None:
        return source.size == target.size
    _require(direct.reach == SAME_TOKEN, "it can pick neurons only from its own token")
    is_table = picks.dtype.kind == "i" and picks.shape == (target.size,)
    return bool(is_table and picks.min() >= -1 and picks.max() < source.size)


def _taps(projection: Projection, source: Population, target: Population) -> int:
    """The number of tokens that a projection brings at once. Its ends must agree on their tokens."""
    reach, sent, taken = projection.reach, source.tokens, target.tokens
    if isinstance(reach, Window):
        table = reach.table
        rows, sources = 1 if taken.is_single else taken.extent, 1 if sent.is_single else sent.extent or 0
        fits = table.dtype.kind == "i" and table.ndim == 2 and len(table) == rows and table.size
        _require(fits and table.min() >= -1 and table.max() < sources, "its window does not fit its tokens")
    elif reach not in (ALL_TOKENS, FULL, STEP_BEFORE) and not sent.is_single:
        _require(sent.extent == taken.extent, f"its tokens are not those of {source.name!r}")
        _require(not (sent.extent and taken.is_single), "it needs a window")
    return reach.taps


def _check_weights(weights: Weights, shape: tuple[int, int]) -> None:
    bits = weights.bits
    _require(weights.shape == shape, f"its weights must be {shape}, not {weights.shape}")
    _require(1 <= bits <= 8 or bits == WIDE_BITS, f"its weights are not of {bits} bits")
    if isinstance(weights, KnownWeights):
        values, dtype = weights.values, "int32" if bits == WIDE_BITS else "int8"
        _require(values.dtype == dtype, f"its weights must be {dtype}, not {values.dtype}")
        fits = np.all(np.abs(values) == 1) if bits == 1 else bits == 8 or bits_of(values) <= bits
        _require(fits, f"its weights are not of {bits} bits")


def _written_fan_in(projection: Written, source: Population, writer: Population, target: Population) -> int:
    scores, vectors = (target, source) if projection.holds == "keys" else (source, target)
    _require(min(projection.heads, projection.group) > 0, "its heads and their group must be at least 1")
    fits = scores.per_token and not vectors.per_token and scores.groups == projection.heads
    fits &= vectors.size == writer.size * projection.group and vectors.size % projection.heads == 0
    fits &= projection.heads % projection.group == 0
    _require(fits, f"its {projection.holds} do not form {projection.heads} heads")
    is_scored = scores.keys == writer.tokens.whole
    _require(is_scored, f"its {projection.holds} are not of the tokens that the scores stand for")
    return vectors.size // projection.heads if projection.holds == "keys" else scores.group_size


def _largest_product_sum(
    projection: Accumulated,
    factors: list[OuterFactor],
    target: Population,
    earlier: dict[str, Population],
    longest: Array,
) -> int:
    """The largest magnitude in Kᵀ V, whose keys must match the queries, and whose values the target."""
    queries, keys, values = (_source(p.source, earlier) for p in (projection, *factors))
    heads = projection.heads
    fits = heads > 0 and (keys.size, values.size) == (queries.size, target.size)
    _require(fits and keys.size % heads == values.size % heads == 0, f"its Kᵀ V does not form {heads} heads")
    _require(keys.tokens == values.tokens, "its keys and its values are of different tokens")
    is_sum = {p.reach for p in factors} in ({FULL}, {CAUSAL})
    _require(is_sum, "its Kᵀ V must be a sum over all tokens, or over those up to each query")
    each = prod(earlier[p.source.population].outputs[p.source.output].limit for p in factors)
    return _room(keys.tokens, longest) * each


def _check_program(population: Population, input_limits: list[int], longest: Array) -> None:
    max_tokens = int(population.tokens.given(longest)[0])
    leaves = {
        "input": [(-limit, limit) for limit in input_limits],
        "parameter": [(int(row.min()), int(row.max())) for row in population.parameters],
        "constant": [(number, number) for number in population.constants],
        "length": [(1, max_tokens)],
        "position": [(0, max_tokens - 1)],
        "step": [(0, population.steps - 1)],
    }
    by_step = population.program.ranges(leaves, population.group_size)
    ranges = [by_step[output] for output in population.program.outputs]
    for (low, high), code in zip(ranges, population.outputs, strict=False):
        _require(max(-low, high) <= code.limit, f"an output can reach {max(-low, high)}, past {code}")
        _require(low >= 0 or not isinstance(code, Spike), "a plain spike could be negative")
    for (low, high), state in zip(ranges[len(population.outputs) :], population.state, strict=True):
        _require(max(-low, high) <= state.limit, f"its state can reach {max(-low, high)}, past {state.limit}")
