"""The S that training penalises and plots is the one that the engine counts."""

import pytest
import snntorch
import torch
from torch import nn
from torch.nn import functional

import neuro
from neuro import layers
from neuro.conversion import convert
from neuro.conversion.capture.watched.stepping import Stepped
from neuro.conversion.options import Options
from neuro.conversion.quantise import tuned
from neuro.network.formats.packing import WIDE_BITS
from neuro.training import pruning
from neuro.training.coded import CodedLearner
from neuro.training.modules import ModuleLearner, in_float32
from neuro.training.recipe import Pruning
from support import zoo
from support.modules import WIDTH, Model


def leaky():
    return snntorch.Leaky(0.5, 0.2, init_hidden=True)


def frames(*shape):
    return (torch.rand(6, *shape) < 0.4).float()


def padded():
    return {
        "input_ids": torch.randint(9, (3, 7)),
        "attention_mask": (torch.arange(7) < torch.tensor([[7], [2], [4]])).long(),
    }


def awake(model):
    for module in model.modules():
        if isinstance(module, nn.BatchNorm1d):
            nn.init.normal_(module.bias, 0.9, 0.3)
    return model


class Custom(nn.Module):
    """A layer before the time steps, fused Q, K and V, a layer after their mean, and a head that is dead."""

    def __init__(self, mix):
        super().__init__()
        self.mix, self.neuron = mix, layers.LIF(threshold=0.2)
        self.first, self.qkv = layers.QuantisedLinear(5, 8), layers.QuantisedLinear(8, 24)
        self.head, self.dead = nn.Parameter(torch.randn(8, 30)), nn.Linear(8, 50)

    def forward(self, x):
        x = self.neuron(self.first(x).expand(3, -1, -1, -1))
        q, k, v = (z.unflatten(-1, (2, 4)).transpose(2, 3) for z in self.neuron(self.qkv(x)).chunk(3, -1))
        x = self.neuron(self.mix(q, k, v).transpose(2, 3).flatten(-2) / 8)
        return x.mean(dim=0).mean(dim=1) @ self.head, self.dead(x)


class Voting(nn.Sequential):
    def forward(self, x):
        return functional.avg_pool1d(super().forward(x).unsqueeze(1), 4).squeeze(1)


class Counting(nn.Module):
    """Its last layer reads spike counts, which a loop adds up."""

    def __init__(self):
        super().__init__()
        self.first, self.neuron, self.last = nn.Linear(5, 8), leaky(), nn.Linear(8, 9)

    def forward(self, x):
        currents = self.first(x)
        return self.last(sum(self.neuron(currents) for _ in range(4)))


def by_einsum(q, k, v):
    return torch.einsum("...qk,...kc->...qc", torch.einsum("tbhqc,tbhkc->tbhqk", q, k), v)


MODELS = {
    "padding, strides, groups and pooling": lambda: (
        nn.Sequential(
            *(nn.Conv2d(2, 4, 3, padding=2, dilation=2), leaky(), nn.MaxPool2d(2)),
            *(nn.Conv2d(4, 6, 3, stride=2, padding=1, groups=2), leaky(), nn.AvgPool2d(2)),
            *(nn.Flatten(), nn.Linear(6, 2)),
        ),
        frames(2, 8, 8),
        3,
    ),
    "ternary weights and padded attention": lambda: (
        awake(layers.SpikingClassifier(9, 2, 8, 1, 2, steps=3, weight_bits=2, linear=True)),
        padded(),
        None,
    ),
    "a graph's edges": lambda: (
        nn.Sequential(
            layers.DirectEncoder(3),
            layers.GraphConvolution(torch.randint(9, (2, 20)), 9, 5, 8, neuron=layers.LIF(threshold=0.2)),
            *(layers.LIF(threshold=0.2), layers.QuantisedLinear(8, 2), layers.Readout("sum")),
        ),
        frames(9, 5),
        None,
    ),
    "keys times values first": lambda: (Custom(lambda q, k, v: q @ (k.mT @ v * 2)), frames(4, 5), None),
    "one dimension and a vote": lambda: (
        Voting(nn.Conv1d(2, 3, 3, padding=1), leaky(), nn.Flatten(), nn.Linear(12, 8), leaky()),
        frames(2, 4),
        2,
    ),
    "causal attention with binary scores": lambda: (
        awake(layers.SpikingLanguageModel(9, 8, 1, 2, steps=2, binary_scores=True)),
        torch.randint(9, (3, 6)),
        None,
    ),
    "channels first": lambda: (Custom(lambda q, k, v: (v.mT @ (q @ k.mT).mT).mT), frames(6, 5), None),
    "values times keys, channels first": lambda: (
        Custom(lambda q, k, v: (v.mT @ k @ q.mT).mT),
        frames(6, 5),
        None,
    ),
    "spike counts": lambda: (Counting(), frames(5), None),
    "a quantised layer after the mean": lambda: (
        nn.Sequential(
            *(layers.DirectEncoder(3), layers.SpikingLinear(5, 8, neuron=layers.IntegerNeuron(3, 0.5, 0.2))),
            *(layers.Readout(pool=True), layers.QuantisedLinear(8, 30)),
        ),
        frames(4, 5),
        None,
    ),
    "einsum": lambda: (Custom(by_einsum), frames(6, 5), None),
}


def learner_of(model, batch, steps):
    def read():
        capture = convert.read(model, [batch], Options(steps=steps, weight_bits=None))
        return capture.stepped, capture.graph

    whole, graph = read()
    return ModuleLearner(whole, graph.axes, None, graph, lambda: read()[1], WIDE_BITS)


def assert_as_the_engine(learner, model, batch, steps):
    outcome = learner.eval().outcome(batch)
    activity = neuro.simulate(neuro.convert(model, [batch], steps=steps, weight_bits=None), batch).activity
    assert outcome.macs == activity.dense_macs
    assert outcome.s.item() == pytest.approx(activity.s, rel=1e-5)
    return activity


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.long] * (index > 3)) for index, name in enumerate(MODELS)]
)
def test_a_spiking_models_s_is_the_engines(name):
    torch.manual_seed(0)
    model, batch, steps = MODELS[name]()
    activity = assert_as_the_engine(learner_of(model, batch, steps), model, batch, steps)
    assert all(layer.synops for layer in activity.layers.values() if layer.dense_macs)


@pytest.mark.slow
def test_it_stays_so_when_pruning_leaves_convolutions_sparse_and_channels_unread():
    torch.manual_seed(0)
    parts = (
        nn.Conv2d(4, 12, 3, padding=1),
        leaky(),
        nn.Conv2d(12, 2, 1),
        leaky(),
        nn.Flatten(),
        nn.Linear(32, 2),
    )
    model, batch = nn.Sequential(*parts).to(memory_format=torch.channels_last), frames(4, 4, 4)
    with in_float32(model):
        pruning.prune(learner := learner_of(model, batch, 2), Pruning(weights=0.8), [batch])
    assert 0 < parts[0].weight.flatten(1).any(dim=1).sum() < 6
    assert assert_as_the_engine(learner, model, batch, 2).s < 0.2


@pytest.mark.slow
@pytest.mark.parametrize("code", ["graded", pytest.param("binary", marks=pytest.mark.long)])
def test_a_fine_tuned_transformers_s_has_its_attention_too(code):
    model, batch, options = zoo.distilbert(n_layers=1), zoo.sentences(16, seed=0), Options(code)
    capture = convert.read(model, [batch], options)
    graph, tokens = capture.graph, capture.tokens
    learner = CodedLearner(graph, tokens, options, None).eval()
    pruning.prune(learner, Pruning(weights=0.5, heads=0.34), [batch])
    activity = neuro.simulate(tuned.convert(graph, learner.tuned(), tokens, options), batch).activity
    outcome = learner.outcome(batch)
    assert outcome.macs == activity.dense_macs
    assert outcome.s.item() == pytest.approx(activity.s, rel=0.01)  # the engine rounds attention too


@pytest.mark.slow
def test_attention_without_a_softmax_is_counted_as_the_engine_does():
    def attend(m, x):
        q, k, v = m.heads(x)
        return m.merged((q @ k.mT / 3).tril() @ v)

    batch, options = zoo.vectors(16, 24, WIDTH), Options("binary")
    capture = convert.read(zoo.lively(Model(attend)), [batch], options)
    graph, tokens = capture.graph, capture.tokens
    learner = CodedLearner(graph, tokens, options, None).eval()
    activity = neuro.simulate(tuned.convert(graph, learner.tuned(), tokens, options), batch).activity
    assert learner.outcome(batch).s.item() == pytest.approx(activity.s, rel=0.02)


def test_a_weight_that_conversion_rounds_to_zero_is_no_work():
    model = nn.Sequential(layers.DirectEncoder(2), nn.Linear(3, 1), layers.LIF())
    model[1].weight.data = torch.tensor([[1, 0.1, 0.001]])
    for bits, kept in ((8, 2), (3, 1)):
        learner = ModuleLearner(Stepped(model, 2), ("step", "batch", "feature"), None, weight_bits=bits)
        assert learner.outcome(torch.ones(4, 3)).s.item() == pytest.approx(2 * kept / 3)
