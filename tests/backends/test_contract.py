"""What every back end owes: the reference's answer where it has the features, and else a refusal by name."""

import re
from functools import cache

import numpy as np
import pytest
import snntorch
from torch import nn

import neuro
from neuro import layers
from neuro.backends.table import BACKENDS
from neuro.network.features import Feature, Need
from neuro.network.pipeline.tokens import Band
from support import STORED, circuits, hand_built, neuron_zoo, spiking_zoo, zoo
from support.pipelines import assert_same_run, with_band
from support.toy_backend import Toy

UNDER_TEST = {name: backend for name, backend in BACKENDS.items() if name != "reference"} | {"toy": Toy()}
# Each new shape costs XLA a compilation, so CI gives it only these.
IN_CI_ON_XLA = {
    "classifier",
    "sliding window",
    "linear attention",
    "reduced keys",
    "recurrent",
    "state space",
    "experts",
    "blocks",
    "two sequences",
    "fixed point",
    "resumed",
    "plasticity",
    "analog tiles",
}


def classifier():
    network = neuro.convert(zoo.distilbert(n_layers=1), zoo.sentences(32, seed=1), alpha=0.05)
    return network, zoo.sentences(3, seed=2)


def analog_tiles():
    network, batch = case("classifier")
    return neuro.program(network, "pcm-analog"), batch


def decoder():
    ids = zoo.sentences(8, seed=1)["input_ids"]
    return neuro.convert(zoo.llama(num_hidden_layers=1), [ids], "graded", alpha=0.05), ids[:2, :7]


def banded(name, band, prefill=False):
    network, batch = case(name)
    return with_band(network.for_next_token if prefill else network, band), batch


def spiking_convolutions():
    images = zoo.vectors(6, 3, 12, 12)
    return neuro.convert(spiking_zoo.settled(spiking_zoo.JellySpikformer(), images), [images]), images[:2]


def linear_attention():
    model = zoo.lively(spiking_zoo.LinearAttention(layers.IntegerNeuron(4, 0.5, 0.2), late=True))
    frames = zoo.vectors(2, 4, 7, 8)
    return neuro.convert(model, [frames], max_tokens=64), frames[:, :3]


def reduced_keys():
    frames = zoo.vectors(2, 4, 8, 4, 4)
    return neuro.convert(zoo.lively(spiking_zoo.ReducedAttention()), [frames], weight_bits=None), frames[
        :, :3
    ]


def wide_linear_attention():
    model, frames = zoo.lively(spiking_zoo.LinearAttention(nn.Identity())), zoo.vectors(2, 4, 7, 8)
    model = nn.Sequential(layers.LIF(threshold=0.3), model).eval()
    return neuro.convert(model, [frames], weight_bits=None, max_tokens=64), frames[:, :3]


def recurrent():
    return neuro.load(STORED / "network-9-recurrent.safetensors"), 2 * zoo.vectors(4, 3, 3)


def gates():
    model = neuron_zoo.TwoLayers(lambda: snntorch.SLSTM(8, 8, threshold=0.1, init_hidden=True), "one step")
    frames = zoo.vectors(neuron_zoo.STEPS, 16, neuron_zoo.INPUTS)
    return neuro.convert(model, [frames], weight_bits=None), frames[:, :3]


def graph():
    features = zoo.vectors(2, 4, 3)
    model = layers.GraphConvolution([[0, 1, 1], [1, 2, 3]], 4, 3, 5, neuron=layers.BinaryActivation())
    return neuro.convert(model, [features]), features


def small_circuit(neuron=None, source="in", rule=None):
    net = neuro.Network(dt=circuits.DT)
    net.input("in", 6, rate=150)
    net.input("signal", 1, payload_bits=8)
    net.population("a", 3, neuron or neuro.LIF(tau_mem=0.01))
    weights = np.random.default_rng(0).random((3, 6 if source == "in" else 1))
    net.connect(source, "a", weights, name="w", rule=rule, delay=2)
    return net, {"signal": np.sin(np.arange(40.0)).reshape(40, 1, 1) + 1}


def fixed_point():
    network, spikes = circuits.recurrent_loihi()
    return network, spikes[:, :2]


PAIR = {"a_plus": 0.05, "a_minus": 0.04}
CASES = {
    "classifier": classifier,
    "analog tiles": analog_tiles,
    "decoder": decoder,
    "sliding window": lambda: banded("decoder", Band(2, 0)),
    "sliding window for the last token": lambda: banded("decoder", Band(2, 0), prefill=True),
    "local attention with padding": lambda: banded("classifier", Band(1, 2)),
    "spiking convolutions": spiking_convolutions,
    "linear attention": linear_attention,
    "real linear attention": wide_linear_attention,
    "reduced keys": reduced_keys,
    "recurrent": recurrent,
    "recurrent gates": gates,
    "state space": lambda: (hand_built.state_space(), hand_built.texts()),
    "both lifetimes": lambda: (hand_built.both_lifetimes(), hand_built.texts()),
    "both lifetimes on a loop": lambda: (hand_built.both_lifetimes(is_recurrent=True), hand_built.texts()),
    "experts": lambda: (hand_built.experts(), hand_built.texts()),
    "experts for the last token": lambda: (hand_built.experts().for_next_token, hand_built.texts()),
    "blocks": lambda: (hand_built.attention(Band(block=4), bias="block"), hand_built.texts()),
    "blocks of pixels": lambda: (hand_built.pooled_blocks(), hand_built.texts((16, 16))),
    "experts on tiles": lambda: (neuro.program(hand_built.experts(), "pcm-analog"), hand_built.texts()),
    "blocks for the last token": lambda: (
        hand_built.attention(Band(after=0, block=4), bias="relative").for_next_token,
        hand_built.texts(),
    ),
    "causal linear attention": lambda: (hand_built.linear_attention(), hand_built.texts()),
    "causal linear attention for the last token": lambda: (
        hand_built.linear_attention(steps=2).for_next_token,
        hand_built.texts(),
    ),
    "two sequences": lambda: (hand_built.encoder_decoder(), hand_built.pairs()),
    "graph": graph,
    "fixed point": fixed_point,
    "resumed": fixed_point,
    "random draws": lambda: small_circuit(circuits.Izhikevich(noise=1)),
    "delayed payloads": lambda: small_circuit(source="signal"),
    "plasticity": lambda: small_circuit(rule=neuro.STDP(**PAIR)),
    "limited rule": lambda: small_circuit(rule=neuro.STDP(**PAIR, limits=neuro.Limits())),
    "learned delays": lambda: small_circuit(rule=neuro.LoihiRule("dd = x0")),
}


@cache
def case(name):
    return CASES[name]()


def needs(name):
    return [*case(name)[0].needs(), *[Need(Feature.RESUMING, "`resume`")] * (name == "resumed")]


def is_circuit(name):
    return needs(name)[0].feature == Feature.CIRCUITS


@cache
def run(name, backend):
    network, batch = case(name)
    resume = run("fixed point", "reference") if name == "resumed" else None
    record = circuits.everything(network) if is_circuit(name) else True
    return neuro.simulate(network, batch, record=record, resume=resume, backend=backend)


def marks(backend, name):
    is_heavy = backend in ("xla", "brian2") or name == "spiking convolutions"
    return [pytest.mark.slow] * is_heavy + [pytest.mark.long] * (
        backend == "xla" and name not in IN_CI_ON_XLA
    )


@pytest.mark.parametrize(
    ("backend", "name"),
    [pytest.param(backend, name, marks=marks(backend, name)) for name in CASES for backend in UNDER_TEST],
)
def test_a_back_end_gives_the_references_run_or_names_what_it_lacks(backend, name):
    backend = UNDER_TEST[backend]
    if lacking := [need.part for need in needs(name) if need.feature not in backend.features]:
        with pytest.raises(neuro.NeuroError, match=re.escape(f"{backend.title} cannot express {lacking[0]}")):
            run(name, backend)
        return
    actual, expected = run(name, backend), run(name, "reference")
    assert actual.activity.synops == expected.activity.synops > 0
    if not is_circuit(name):
        assert_same_run(actual, expected)
        return
    circuits.assert_same_spikes(actual, expected)
    for variable, values in expected.states.items():  # Brian2 sums in another order
        np.testing.assert_allclose(actual.states[variable], values, rtol=0, atol=1e-9, err_msg=variable)


@pytest.mark.slow
def test_the_cases_need_every_feature_of_a_network():
    needed = {need.feature for name in CASES for need in needs(name)}
    assert set(Feature) - needed == {Feature.DECODING, Feature.SHARDING}


def test_a_run_from_another_back_end_is_priced_alike():
    toy, native = (run("classifier", backend) for backend in (UNDER_TEST["toy"], "native"))
    assert neuro.estimate(toy, "loihi2").rows == neuro.estimate(native, "loihi2").rows


def test_only_a_back_end_that_shards_takes_shard():
    with pytest.raises(neuro.NeuroError, match="shard goes with the xla back end"):
        neuro.simulate(neuro.load(STORED / "network-1.safetensors"), [[5]], backend=Toy(), shard="batch")
