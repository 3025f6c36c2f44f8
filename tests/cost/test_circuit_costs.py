"""A circuit's ledger against a count by hand, and against a slow count of every message."""

import json
from collections import Counter

import numpy as np
import pytest
from scipy import sparse

import neuro
from neuro.cost import devices
from neuro.cost.chip.circuit_ticks import pace
from neuro.cost.mapping import mapper
from neuro.cost.mapping.circuit import synapse_tables
from neuro.cost.mapping.circuit.cut import Cut
from neuro.cost.mapping.options import MappingOptions
from neuro.cost.mapping.tiling import Block, Tiling, even_edges
from neuro.files import bundled
from neuro.files.document import Document
from support import zoo
from support.circuits import DT, random_circuit
from support.counting import FEWEST, links_between, usage_of


def counts(ledger):
    totals = Counter()
    for row in ledger.rows:
        totals[row.event] += row.count
    return totals


def learner(limits=None):
    """Input 0 fires in ticks 1 and 2, and so makes both neurons fire in ticks 2 and 3."""
    net = neuro.Network(dt=DT)
    net.input("in", 3)
    net.population("a", 2, neuro.IF(v_threshold=0.1))
    net.connect("in", "a", np.full((2, 3), 0.5), rule=neuro.STDP(a_plus=0.01, a_minus=0.01, limits=limits))
    return neuro.simulate(net, neuro.SpikeList([1, 2], 0), steps=8)


def test_a_learning_network_by_hand(tmp_path):
    times = {"synop_ns": 10, "synapse_write_ns": 100, "neuron_ns": 1, "barrier_ns": 1000}
    ledger = neuro.estimate(learner(), zoo.chip_file(tmp_path / "chip.yaml", weight_update_pj=7, **times))
    found = counts(ledger)
    del found["static"]
    assert found == {
        "synop": 2 * 2,
        "message": 2,
        "spike": 4,
        "neuron_update": 2 * 7,  # they rest in tick 1, until the first spike arrives
        "idle_neuron": 2,
        "weight_update": 2 * 2 + 4 * 3,
        "trace_update": (3 + 2) * 8,
        "barrier": 8,
        "transfer": 2,
    }
    quiet_tick = 2 + 5  # two neurons and five traces
    assert ledger.latency_s * 1e9 == pytest.approx(8 * 1000 + 5 * quiet_tick + 100 * (2 + 8 + 6))
    assert next(row.energy_j for row in ledger.rows if row.event == "weight_update") == pytest.approx(
        16 * 7e-12
    )
    assert sum(row.energy_j for row in ledger.rows) == pytest.approx(ledger.energy_j)


def test_an_epoch_pools_updates():
    found = counts(neuro.estimate(learner(neuro.Limits(epoch=4)), "loihi2"))
    assert (found["weight_update"], found["trace_update"]) == (2 + 2 * 3, 5 * 2)


def test_a_device_file_without_learning_still_loads_and_refuses_only_learning(tmp_path):
    content = Document.read(bundled.find("hardware", "loihi2")).content
    del content["energy"]["weight_update_pj"]
    (path := tmp_path / "half.yaml").write_text(json.dumps(content))
    with pytest.raises(neuro.NeuroError, match="weight_update_pj is missing"):
        neuro.estimate(learner(), path)
    del content["supports"]["learning"], content["energy"]["trace_update_pj"]
    (path := tmp_path / "old.yaml").write_text(json.dumps(content))
    assert neuro.estimate(neuro.simulate(learner().frozen(), steps=3), path).energy_j > 0
    with pytest.raises(neuro.NeuroError, match="does not support learning, which layer 'a' needs"):
        neuro.estimate(learner(), path)


@pytest.mark.parametrize("seed", zoo.quick_first(3, range(8)))
def test_counts_and_peaks_equal_those_of_following_every_synapse(seed, tmp_path):
    shape = {"cores": 12, "cores_per_router": 2, "mesh_rows": 2, "core_neurons": 9, "core_axons_in": 60}
    chip = devices.load(zoo.chip_file(tmp_path / "chip.yaml", **shape))
    net, batch = random_circuit(seed, largest=70, learns=False)
    run = neuro.simulate(net, batch(12), record=True)
    mapping = mapper.of(run.network).layout(chip, MappingOptions())
    usage, (period, lags) = usage_of(mapping, run, chip), pace(net)

    synops, messages, links, sources_on = Counter(), {}, Counter(), {}
    for projection in net.projections:
        tiling, source = mapping.tilings[projection.target], net.sources[projection.source]
        inputs = list(dict.fromkeys(p.source for p in net.into(projection.target)))
        first = sum(net.sources[name].size for name in inputs[: inputs.index(source.name)])
        matrix, spikes = sparse.csc_array(run.weights[projection.name]), run.spikes[source.name]
        for post, pre in zip(*matrix.nonzero(), strict=True):
            core = int(tiling.core(post, first + pre))
            sources_on.setdefault(core, set()).add((source.name, pre))
            for tick in spikes.ticks[spikes.neurons == pre] * period + lags[source.name]:
                synops[tick, core] += 1
                messages[tick, source.name, pre, core] = (
                    mapping.homes[source.name][pre],
                    1 + (source.payload_bits > 8),
                )
    sent = [(tick, home, core, words) for (tick, _, _, core), (home, words) in messages.items()]
    for name, tiling in mapping.tilings.items():
        for home, neurons in zip(tiling.homes, np.diff(tiling.edges), strict=True):
            ticks = np.arange(12) * period + lags[name]
            sent += [
                (tick, home + part, home, 3 * neurons) for part in range(1, tiling.parts) for tick in ticks
            ]
    for home, core in {message[1:3] for message in sent}:
        crossed = list(links_between(mapping, home, core))
        for tick, _, _, words in (message for message in sent if message[1:3] == (home, core)):
            links.update(dict.fromkeys(((tick, *link) for link in crossed), words))

    totals = Counter()
    for (_, event), count in usage.counts.items():
        totals[event] += count
    within, between = ({k: n for k, n in links.items() if k[1] == kind} for kind in ("hop", "chip_hop"))
    assert totals["synop"] == synops.total() == run.activity.synops > 0
    assert (totals["message"], totals["hop"], totals["chip_hop"]) == (
        len(messages),
        sum(within.values()),
        sum(between.values()),
    )
    for resource, loads in (("synop", synops), ("hop", within), ("chip_hop", between)):
        expected = [
            max((n for key, n in loads.items() if key[0] == tick), default=0)
            for tick in range(len(usage.peaks[resource]))
        ]
        assert usage.peaks[resource].tolist() == expected
    assert max(map(len, sources_on.values())) <= 60
    assert all(np.diff(tiling.edges).max() <= 9 for tiling in mapping.tilings.values())


@pytest.mark.parametrize(("slices", "parts"), [(3, 1), (400, 1), (400, 2)])
@pytest.mark.parametrize("overlap", [0, 20])
def test_a_cut_counts_the_synapses_of_each_source_on_each_core(slices, parts, overlap):
    """On 400 slices a neuron rarely has two synapses on one core, and on 3 it has more than a byte counts."""
    rng, net = np.random.default_rng(0), neuro.Network(dt=DT)
    net.input("in", 60)
    net.population("a", 2000, neuro.IF())
    density = 0.6 if slices == 3 else 0.01
    present = [(rng.random((2000, 60)) < density) & s for s in (np.r_[:60] < 30 + overlap, np.r_[:60] >= 30)]
    for weights in present:
        net.connect("in", "a", sparse.csr_array(0.1 * weights))
    tiling = Tiling(Block(1, 60, 2000), even_edges(2000, slices), parts)
    cut, expected = Cut(net, net["a"], tiling, 1), np.zeros((60, tiling.cores), int)
    for post, pre in map(np.nonzero, present):
        np.add.at(expected, (pre, tiling.core(post, pre)), 1)
    assert expected.max() > 1
    np.testing.assert_array_equal(cut.by_source("in").toarray(), expected)
    apart = {p: synapse_tables.census(net, p, tiling) for p in net.projections}
    by_hand = expected.sum(axis=0), (expected > 0).sum(axis=0), (expected > 0).sum(axis=1)
    np.testing.assert_equal(tuple(synapse_tables.joint_census(net, apart, tiling)), by_hand)


def chain(closed):
    net = neuro.Network(dt=DT)
    for name in "abc":
        net.population(name, 1, neuro.IF(bias=0.3))
    net.connect("a", "b", [[1]], same_tick=True)
    net.connect("b", "c", [[1]], same_tick=True)
    net.connect("c" if closed else "a", "a", [[1]])
    return counts(neuro.estimate(neuro.simulate(net, steps=10), "loihi2"))["barrier"] / 3


def test_same_tick_layers_are_pipelined_unless_they_lie_on_a_loop():
    assert chain(closed=False) == 10 + 2
    assert chain(closed=True) == 3 * 10 + 2


def test_a_convolution_stores_only_its_kernel(tmp_path):
    window = neuro.Convolution(np.ones((4, 2, 3, 3)))
    chip, cores = zoo.chip_file(tmp_path / "chip.yaml", core_synapse_bytes=100), []
    for weights in (window, window.matrix((2, 8, 8))):
        net = neuro.Network(dt=DT)
        net.input("in", (2, 8, 8))
        net.population("a", (4, 6, 6), neuro.IF())
        net.connect("in", "a", weights)
        cores.append(neuro.estimate(neuro.simulate(net, steps=1), chip, mapping=FEWEST).cores)
    assert cores[0] == 1
    assert cores[1] >= 144 * 18 / 100


@pytest.mark.parametrize(
    ("chip", "delay", "message"),
    [
        (zoo.PLAIN_CHIP, 65_535, r"262,1\d\d of core_memory_bytes.* 262,144"),
        ("loihi2", 63, "63 of delay_ticks, and a core has 62"),
    ],
)
def test_what_cannot_fit_is_refused_with_the_need_and_the_limit(chip, delay, message):
    net = neuro.Network(dt=DT)
    net.population("a", 3, neuro.IF())
    net.connect("a", "a", np.ones((3, 3)), delay=delay)
    with pytest.raises(neuro.NeuroError, match=f"'a' does not fit .* {message}"):
        neuro.estimate(neuro.simulate(net, steps=1), chip)


def test_a_layer_that_is_split_by_input_does_not_cut_its_source_finer(tmp_path):
    net = neuro.Network(dt=DT)
    net.population("a", 101, neuro.IF())
    net.population("b", 200, neuro.IF())
    net.connect("a", "b", 1)
    chip = zoo.chip_file(tmp_path / "chip.yaml", core_axons_in=100, core_axons_out=110)
    assert neuro.estimate(neuro.simulate(net, steps=1), chip, mapping=FEWEST).cores == 1 + 2


def test_the_pieces_of_a_run_count_what_the_whole_does():
    net = neuro.Network(dt=DT)
    net.input("in", 30, rate=100)
    net.population("a", 20, neuro.AdaptiveLIF(tau_mem=0.01, adaptation=0.1, tau_adaptation=0.1))
    net.population("b", 5, neuro.IF())
    net.connect("in", "a", 0.1, rule=neuro.STDP(a_plus=0.01, a_minus=0.01, limits=neuro.Limits(epoch=16)))
    net.connect("a", "b", 0.1, same_tick=True)
    run, pieces = None, []
    for _ in range(20):
        pieces.append(neuro.estimate(run := neuro.simulate(net, steps=5, resume=run), "transformorphic"))
    total, whole = (
        counts(sum(pieces)),
        counts(neuro.estimate(neuro.simulate(net, steps=100), "transformorphic")),
    )
    del total["static"], whole["static"]
    assert {event: 20 * count for event, count in total.items()} == pytest.approx(whole)
    assert whole["program_multiply"] == 3 * 20 * 100  # two decays and a gain
