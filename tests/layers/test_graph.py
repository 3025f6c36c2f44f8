"""Graph convolutions: their arithmetic, their synapses in every back end, and their costs."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

import neuro
from neuro import layers
from neuro.network.pipeline.parts import Edges

PATH = torch.tensor([[0, 1, 2], [1, 2, 3]])  # and node 4 is alone
NODES, FEATURES = 23, 40


def random_edges(nodes, edges, seed=0):
    return torch.randint(nodes, (2, edges), generator=torch.Generator().manual_seed(seed))


def features(samples=1, nodes=NODES, width=FEATURES, density=0.2):
    return (torch.rand(samples, nodes, width, generator=torch.Generator().manual_seed(1)) < density).float()


def binary(edges, nodes=NODES, width=FEATURES, hidden=12):
    sign = layers.BinaryActivation()
    return nn.Sequential(
        layers.GraphConvolution(edges, nodes, width, hidden, neuron=sign, hops=2),
        sign,
        layers.GraphConvolution(edges, nodes, hidden, 3, normalise="mean", directed=True),
    )


def spiking(edges):
    neuron = layers.LIF(threshold=0.2)
    return nn.Sequential(
        layers.DirectEncoder(4),
        layers.GraphConvolution(edges, NODES, FEATURES, 12, neuron=neuron, weight_bits=8, normalise="sum"),
        neuron,
        layers.GraphConvolution(edges, NODES, 12, 3, weight_bits=4, self_loops=False),
        layers.Readout("sum"),
    )


@pytest.fixture(scope="module", params=[binary, spiking])
def converted(request):
    torch.manual_seed(0)
    model = request.param(random_edges(NODES, 40)).eval()
    return model, neuro.convert(model, [features()], cache=False)


@pytest.mark.parametrize("normalise", ["symmetric", "mean", "sum"])
@pytest.mark.parametrize("directed", [False, True])
def test_aggregation_is_the_normalised_adjacency_matrix(normalise, directed):
    matrix = np.eye(5) + np.eye(5, k=-1) * [1, 1, 1, 0, 0]
    matrix = matrix if directed else np.maximum(matrix, matrix.T)
    degree = matrix.sum(axis=1, keepdims=True)
    expected = matrix / {"symmetric": np.sqrt(degree * degree.T), "mean": degree, "sum": 1}[normalise]
    options, twice = {"normalise": normalise, "directed": directed}, PATH.repeat(1, 2)
    in_float = layers.GraphAggregation(twice, 5, quantised=False, **options)
    np.testing.assert_allclose(in_float(torch.eye(5)), expected, rtol=1e-6)
    rounded = layers.GraphAggregation(twice, 5, **options).eval()
    np.testing.assert_allclose(rounded(torch.eye(5)), expected, rtol=2**-7)


def test_the_mean_over_a_hubs_neighbours_stays_a_mean():
    star = torch.stack([torch.arange(1, 5000), torch.zeros(4999, dtype=torch.long)])
    layer = layers.GraphAggregation(star, 5000, normalise="mean").eval()
    np.testing.assert_allclose(layer(torch.ones(5000, 1)), 1, rtol=2**-7)


def test_sparse_features_give_the_answer_and_the_gradient_of_dense_ones():
    torch.manual_seed(0)
    model, x, found = binary(random_edges(NODES, 40)), features()[0], []
    for given in (x, x.to_sparse()):
        gradient = torch.autograd.grad(model.train()(given).square().sum(), model[0].linear.weight)[0]
        found.append((gradient, model.eval()(given)))
    assert found[0][0].any()
    torch.testing.assert_close(*found)


def test_sparse_features_and_reversed_views_of_edges_convert_and_run_as_plain_ones():
    edges, x = random_edges(NODES, 40).numpy(), features()
    model = nn.Sequential(layers.GraphAggregation(edges[::-1], NODES)).eval()
    run = neuro.simulate(neuro.convert(model, [x.to_sparse()], cache=False), x.to_sparse())
    np.testing.assert_array_equal(run.output, layers.GraphAggregation(edges, NODES).eval()(x))
    np.testing.assert_array_equal(run.output, model(x.to_sparse()))
    with pytest.raises(neuro.NeuroError, match=r"\[batch, nodes, features\]"):
        neuro.convert(model, [x[0]], cache=False)


@pytest.mark.parametrize(
    ("edges", "message"),
    [
        (PATH.T, "Transpose it"),
        (PATH + 2, "the node 5, but the nodes are 0 to 4"),
        (PATH - 1, "the node -1"),
        (PATH / 2, "not torch.float32"),
        (None, "not a NoneType"),
    ],
)
def test_bad_edges_are_refused(edges, message):
    with pytest.raises(neuro.NeuroError, match=message):
        layers.GraphAggregation(edges, 5)


def test_another_number_of_nodes_is_refused(converted):
    model, network = converted
    with pytest.raises(neuro.NeuroError, match="The graph has 23 nodes"):
        model(features(nodes=22))
    with pytest.raises(neuro.NeuroError, match="23"):
        neuro.simulate(network, features(nodes=22))


@pytest.mark.parametrize("backend", ["native", "reference", pytest.param("xla", marks=pytest.mark.slow)])
def test_every_back_end_gives_the_models_answer_and_the_same_counts(converted, backend):
    (model, network), x = converted, features(3, density=0.3)
    run, native = (neuro.simulate(network, x, backend=each, record=True) for each in (backend, "native"))
    assert len(np.unique(run.output)) > 20
    np.testing.assert_array_equal(run.output, model(x).detach())
    assert run.activity == native.activity
    for name, spikes in native.spikes.items():
        np.testing.assert_array_equal(run.spikes[name].dense(), spikes.dense())


def test_a_saved_network_keeps_its_edges_and_damaged_ones_are_refused(converted, tmp_path):
    network, x = converted[1], features()
    network.save(tmp_path / "graph.safetensors")
    loaded = neuro.load(tmp_path / "graph.safetensors")
    np.testing.assert_array_equal(neuro.simulate(loaded, x).output, neuro.simulate(network, x).output)
    assert loaded.products == network.products

    def moved(p):
        return replace(p, adjacency=replace(p.adjacency, ends=p.adjacency.ends + 1))

    with pytest.raises(neuro.NeuroError, match="its edges do not fit its tokens"):
        replace(
            network, projections=tuple(moved(p) if isinstance(p, Edges) else p for p in network.projections)
        )


def test_a_float_graph_network_converts_with_rounding():
    torch.manual_seed(0)
    edges, x = random_edges(NODES, 40), features(4)
    first, second = (
        layers.GraphConvolution(edges, NODES, *size, weight_bits=None) for size in ((40, 12), (12, 3))
    )
    model = nn.Sequential(first, nn.ReLU(), second).eval()
    run, expected = neuro.simulate(neuro.convert(model, [x], cache=False), x), model(x).detach().numpy()
    assert np.linalg.norm(run.output - expected) < 0.03 * np.linalg.norm(expected)


@pytest.fixture(scope="module")
def on_path():
    """Node 1 has three edges and fires in both channels. Node 4 has one, and fires in one."""
    x = torch.tensor([[[0.0, 0], [1, 1], [0, 0], [0, 0], [1, 0]]])
    return neuro.simulate(neuro.convert(nn.Sequential(layers.GraphAggregation(PATH, 5)), [x], cache=False), x)


def counts_of(ledger, layer):
    return {row.event: row.count for row in ledger.rows if row.layer == layer}


@pytest.mark.parametrize("chip", ["loihi2", "transformorphic"])
@pytest.mark.parametrize("parts", [None, 3])
def test_a_spike_costs_one_operation_for_each_edge_that_it_crosses(on_path, chip, parts):
    assert (on_path.activity.synops, on_path.activity.dense_macs, on_path.activity.spikes) == (7, 22, 3)
    mapping = parts and {"layers": {"0": {"input_shards": parts}}}
    counts = counts_of(neuro.estimate(on_path, chip, mapping=mapping), "0")
    assert (counts["synop"], counts["synapse_write"]) == (7, 10)
    if chip == "loihi2":  # 11 edges of 3 + 3 + 13 bits, each of which reads 2 bits
        assert (counts["message"], counts["index_byte"], counts["buffer_byte"]) == (
            3,
            11 * 19 / 8,
            11 * 2 / 8,
        )
        assert counts.get("partial_sum", 0) == (20 if parts else 0)


def test_edges_that_outgrow_a_core_are_split_over_several():
    nodes, x = 3000, features(nodes=3000, width=2)
    model = nn.Sequential(layers.GraphAggregation(random_edges(nodes, 60_000), nodes))
    run = neuro.simulate(neuro.convert(model, [x], cache=False), x)
    ledger = neuro.estimate(run, "loihi2")
    assert len(ledger.placement["0"]) * 192 * 1024 > run.network.edges["0"].adjacency.packed_bytes > 500_000
    assert counts_of(ledger, "0")["synop"] == run.activity.synops


@pytest.mark.parametrize(("density", "is_sparse"), [(0.01, True), (0.9, False)])
def test_a_gpu_takes_the_features_as_sparse_only_where_that_saves_energy(density, is_sparse):
    nodes, x = 300, features(nodes=300, width=1000, density=density)
    model = layers.GraphConvolution(random_edges(nodes, 600), nodes, 1000, 64)
    run = neuro.simulate(neuro.convert(model, [x], cache=False), x)
    ledger = neuro.estimate(run, "h100", batch=1024)
    assert counts_of(ledger, "linear")["mac"] == 64 * (int(x.sum()) if is_sparse else x.numel())
    assert counts_of(ledger, "hops.0")["mac"] == 64 * len(model.hops[0].weights)


def test_verilog_refuses_edges_by_name(on_path, tmp_path):
    with pytest.raises(neuro.NeuroError, match="Verilog cannot express the edges of the graph in '0'"):
        neuro.to_verilog(on_path.network, tmp_path / "out")


@pytest.mark.parametrize("chip", ["loihi2", "transformorphic", "pcm-analog"])
def test_a_batch_of_graphs_costs_what_its_graphs_cost_alone(converted, chip):
    network, x = converted[1], features(2)
    network = neuro.program(network, chip) if chip == "pcm-analog" else network
    both, *alone = (neuro.simulate(network, batch) for batch in (x, x[:1], x[1:]))
    together, apart = neuro.estimate(both, chip), sum(neuro.estimate(run, chip) for run in alone)
    assert (together.energy_j, together.latency_s) == pytest.approx((apart.energy_j, apart.latency_s))
    for name in network.edges:
        assert counts_of(together, name)["synop"] == both.activity.layers[name].synops / 2
