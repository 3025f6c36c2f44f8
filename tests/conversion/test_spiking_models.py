"""Models that spike already, from their own code to a price."""

import runpy

import numpy as np
import pytest
import snntorch
import torch
from spikingjelly.activation_based import functional, layer
from spikingjelly.activation_based import neuron as jelly
from torch import nn

import neuro
from neuro import layers
from neuro.cost import control, devices
from support import zoo
from support.pipelines import assert_same_run, both_schedules
from support.spiking_zoo import (
    HEADS,
    STEPS,
    WIDTH,
    JellySpikformer,
    Membrane,
    SnnSpikformer,
    SpikeDriven,
    Tutorial,
    settled,
    spikes_by_module,
)

IDS = torch.randint(30, (3, 6), generator=torch.Generator().manual_seed(1))
MASK = (torch.arange(6) < torch.tensor([[6], [2], [4]])).long()


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def by_token(spikes, channels_first=False):
    """As `[steps, batch, tokens, neurons]`."""
    spikes = spikes.flatten(3).mT if channels_first else spikes
    return spikes.reshape(*spikes.shape[:2], -1, spikes.shape[-1]).numpy()


def assert_own_spikes(model, network, x):
    output, expected = spikes_by_module(model, layers.LIF, x)
    run = neuro.simulate(network, x)
    assert run.trains.keys() == expected.keys()
    for name, spikes in expected.items():
        spikes = spikes.transpose(2, 3).flatten(3) if name.endswith("score_neuron") else spikes
        np.testing.assert_array_equal(run.trains[name], by_token(spikes), name)
        assert spikes.any(), name
    np.testing.assert_allclose(run.output, output, atol=1e-3)
    return run


@pytest.fixture(scope="module")
def student():
    torch.manual_seed(0)
    model = settled(layers.SpikingClassifier(30, 3, 16, 1, 2, max_tokens=12, binary_scores=True), IDS)
    return model, neuro.convert(model, [(IDS, MASK)])


def test_our_classifier_sends_just_the_spikes_of_eval_mode_on_data_that_calibration_never_saw(student):
    model, network = student
    assert_own_spikes(model, network, torch.randint(30, (40, 12)))
    assert (network.max_tokens, network.conversion.method) == (12, "exact")
    assert (network.signature.widths, network.signature.required) == ((1, None), ())
    synaptic = network.synaptic.values()
    assert {network.code(p.source).kind for p in synaptic} == {"binary"}


def test_padding_never_enters_and_both_schedules_agree(student, tmp_path):
    model, network = student
    network.save(tmp_path / "student.safetensors")
    fast, plain = both_schedules(neuro.load(tmp_path / "student.safetensors"), (IDS, MASK))
    assert_same_run(fast, plain)
    assert fast.activity.tokens == 12
    np.testing.assert_allclose(fast.output, model(IDS, MASK).detach(), atol=1e-3)


def test_dense_work_and_the_gpu_count_one_step_and_the_ledger_counts_all(student):
    model, network = student
    run = neuro.simulate(network, IDS[:1])
    per_token = 4 * 16 * 16 + 2 * 16 * 64 + 16 * 3 + 2 * 6 * 16
    assert run.activity.dense_macs == 6 * per_token
    assert sum(row.count for row in neuro.estimate(run, "h100").rows if row.event == "mac") == 6 * per_token
    assert (
        sum(row.count for row in neuro.estimate(run, "loihi2").rows if row.event == "synop")
        == run.activity.synops
    )
    levels = model.head.folded()[0].detach().numpy()
    assert run.activity.layers["head"].synops == (run.trains["neuron"] @ (levels != 0).sum(axis=0)).sum()
    int8 = control.estimate(run.network, run.lengths, control.twin(devices.load("transformorphic")))
    assert (
        next(row.count for row in int8.rows if (row.layer, row.event) == ("head", "synop"))
        == 6 * (levels != 0).sum()
    )


@pytest.mark.slow
def test_the_gpu_runs_a_named_baseline_in_its_place(student):
    class Plain(nn.Module):
        def __init__(self):
            super().__init__()
            self.embedding, self.head = nn.Embedding(30, 8), nn.Linear(8, 5)

        def forward(self, input_ids):
            return self.head(self.embedding(input_ids))

    run = neuro.simulate(neuro.convert(student[0], [IDS], baseline_model=Plain()), IDS[:1])
    assert sum(row.count for row in neuro.estimate(run, "h100").rows if row.event == "mac") == 6 * 8 * 5
    with pytest.raises(neuro.NeuroError, match="baseline_model spikes"):
        neuro.convert(student[0], [IDS], baseline_model=student[0])


@pytest.mark.parametrize(
    "neuron",
    [
        layers.LIF(
            torch.rand(12), 0.3 + torch.rand(12), input_gain=0.7, reset="subtract late", fires_when=">"
        ),
        layers.IntegerNeuron(3, decay=0.9, threshold=0.3),
    ],
)
def test_real_inputs_and_every_kind_of_neuron_are_exact_too(neuron):
    model = nn.Sequential(
        layers.SpikingLinear(7, 12, neuron=neuron), layers.SpikingLinear(12, 12, weight_bits=1)
    )
    network = neuro.convert(settled(model, x := torch.randn(5, 4, 7)), [x])
    assert_own_spikes(model, network, torch.randn(5, 2000, 7))


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"linear": True, "shortcut": "spikes"}, {"mixer": "recurrence"}])
def test_our_language_model_is_exact_and_decodes_token_by_token(options):
    model = settled(layers.SpikingLanguageModel(30, 16, 1, 2, max_tokens=12, **options), IDS)
    network = neuro.convert(model, [IDS])
    assert not network.written  # so nothing grows with the text
    assert_own_spikes(model, network, IDS)
    assert_same_run(*both_schedules(network, IDS[:1]))
    text = IDS[0].tolist() + list(neuro.generate(network, IDS[0], 5))
    assert model(torch.tensor([text[:-1]]))[0, 5:].argmax(dim=1).tolist() == text[6:]


@pytest.mark.slow
def test_a_binary_model_has_no_time_axis_and_takes_a_bit_for_each_weight():
    parts = (
        layers.BinaryEmbedding(30, 16),
        layers.BinaryAttention(16, 2, causal=True),
        layers.TernaryActivation(),
    )
    model = settled(nn.Sequential(*parts, layers.TernaryLinear(16, 4)), IDS)
    network = neuro.convert(model, [IDS])
    np.testing.assert_array_equal(neuro.simulate(network, IDS).output, model(IDS).detach())
    assert [p.weights.bits for p in network.fixed.values()] == [1, 1, 1, 1, 2]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("build", "kind"), [(JellySpikformer, jelly.BaseNode), (SnnSpikformer, snntorch.Leaky)]
)
def test_a_spikformer_keeps_its_librarys_spikes_and_is_priced_with_its_attention(build, kind, tmp_path):
    images, trained = torch.randn(4, 3, 12, 12), settled(build(), torch.randn(16, 3, 12, 12))
    (model := build()).load_state_dict(trained.state_dict())
    neuro.convert(model, [torch.randn(2, 3, 12, 12)], weight_bits=None).save(tmp_path / "float.safetensors")
    run = neuro.simulate(network := neuro.load(tmp_path / "float.safetensors"), images)
    output, expected = spikes_by_module(model.eval(), kind, images)
    for name, spikes in expected.items():
        channels_first = kind is snntorch.Leaky or spikes.ndim == 5
        np.testing.assert_array_equal(run.trains[name], by_token(spikes, channels_first), name)
        assert 0.01 < spikes.mean() < 0.9, name
    np.testing.assert_allclose(run.output, output, atol=1e-5)
    assert_same_run(*both_schedules(network, images[:1]))

    products = [p.name for p in network.populations if p.role == "attention product"]
    macs = [2 * 4 * 9 * WIDTH * WIDTH // HEADS] if kind is snntorch.Leaky else [4 * 9 * 9 * WIDTH] * 2
    assert [run.activity.layers[name].dense_macs for name in products] == macs  # snnTorch's takes Kᵀ V first
    priced = {
        row.layer: 4 * row.count
        for row in neuro.estimate(run, "transformorphic").rows
        if row.event == "synop"
    }
    assert priced == {name: own.synops for name, own in run.activity.layers.items() if own.synops}
    if kind is snntorch.Leaky:  # each spike of a query meets the values that fired with its channel's key
        q, k, v = (expected[f"lif.{part}"].unflatten(2, (HEADS, -1)) for part in "qkv")
        assert priced[products[0]] == (k @ v.mT).sum() + (q.mT @ (k @ v.mT).sign()).sum()


@pytest.mark.slow
def test_rounding_is_reported_as_firing_rates_before_and_after():
    model, images = settled(JellySpikformer(), images := torch.randn(8, 3, 12, 12)), images
    expected = spikes_by_module(model, jelly.BaseNode, images)[1]
    for bits, most in ((8, 0.03), (3, 0.2)):
        network = neuro.convert(model, [images], weight_bits=bits)
        trains = neuro.simulate(network, images).trains
        for name, (before, after) in network.conversion.firing_rates.items():
            assert (before, after) == pytest.approx((expected[name].mean().item(), trains[name].mean()))
            assert abs(before - after) < most
        assert max(np.abs(p.weights.values).max() for p in network.fixed.values()) <= 2 ** (bits - 1)


@pytest.mark.slow
def test_spike_driven_attention_converts():
    model, frames = SpikeDriven(), torch.randn(3, 2, 2, 4, 4)
    fast, plain = both_schedules(neuro.convert(model, [frames], weight_bits=None), frames)
    assert_same_run(fast, plain)
    np.testing.assert_allclose(fast.output, model(frames).detach(), atol=1e-5)
    assert all(0 < train.mean() < 1 for train in fast.trains.values())


@pytest.mark.slow
def test_frames_synaptic_neurons_and_a_membrane_as_the_answer():
    model, frames = Tutorial(), (torch.rand(3, 5, 2, 9, 9) < 0.5).float()
    network = neuro.convert(model, [frames], weight_bits=None)
    np.testing.assert_allclose(neuro.simulate(network, frames).output, model(frames).detach(), atol=1e-5)
    with pytest.raises(neuro.NeuroError, match="only spikes of 0 and 1"):
        neuro.simulate(network, frames / 2)
    with pytest.raises(neuro.NeuroError, match=r"\[batch, 5 steps, \.\.\.\]"):
        neuro.simulate(network, frames[:, :4])


@pytest.mark.parametrize("by_step", [False, True])
def test_a_model_of_one_step_is_run_for_as_many_as_asked_and_left_as_it_was(by_step):
    model = nn.Sequential(layer.Flatten(), layer.Linear(6, 8), jelly.IFNode(0.5), layer.VotingLayer(2))
    x = 2 * torch.rand(*[5] * by_step, 3, 2, 3)
    with pytest.raises(neuro.NeuroError, match="steps=8"):
        neuro.convert(model, [x[0] if by_step else x])
    expected = torch.stack([model(frame) for frame in (x if by_step else [x] * 5)]).detach()
    voltages = model[2].v
    run = neuro.simulate(neuro.convert(model, [x], steps=5, weight_bits=None), x)
    np.testing.assert_allclose(run.output, expected, atol=1e-6)
    assert expected.any()
    assert model[2].v is voltages
    on_gpu = [row.count for row in neuro.estimate(run, "h100").rows if row.event == "mac"]
    assert on_gpu[0] == 6 * 8 * (5 if by_step else 1)  # it runs once, and sees every frame


@pytest.mark.slow
def test_neurons_and_heads_that_nothing_reads_are_dropped_but_stay_dense_work():
    block, x = layers.SpikingTransformerBlock(WIDTH, HEADS, 32), torch.randn(STEPS, 2, 5, WIDTH)
    whole = neuro.simulate(neuro.convert(settled(block, x), [x]), x)
    block.mlp.output.weight.data[:, 8:] = 0
    block.attention.output.weight.data[:, : WIDTH // HEADS] = 0
    run = neuro.simulate(network := neuro.convert(block, [x]), x)
    np.testing.assert_array_equal(run.output, block(x).detach())
    assert (network["mlp.hidden.linear"].size, network["attention.key"].size) == (8, WIDTH // HEADS)
    assert run.activity.dense_macs == whole.activity.dense_macs


FRAMES = """
from spikingjelly.activation_based import functional, layer, neuron
from torch import nn

def spiking():
    model = nn.Sequential(layer.Conv2d(2, 4, 3), neuron.IFNode(0.5), layer.Flatten(), layer.Linear(36, 3))
    functional.set_step_mode(model, "m")
    return model

def plain():
    stem = nn.Conv2d(2, 6, 3), nn.ReLU(), nn.Conv2d(6, 6, 2), nn.MaxPool2d(2)
    return nn.Sequential(*stem, nn.Flatten(), nn.Linear(6, 3))
"""


@pytest.mark.slow
def test_an_experiment_takes_frames_and_a_convolutional_baseline_and_reports_rounding(tmp_path):
    (tmp_path / "frames.py").write_text(FRAMES)
    np.savez(
        tmp_path / "d.npz", x=np.random.default_rng(0).random((12, 4, 2, 5, 5)) < 0.4, label=np.arange(12) % 3
    )
    (tmp_path / "e.yaml").write_text(
        "model: {source: 'frames.py:spiking', time_first: true}\nbaseline_model: frames.py:plain\n"
        "data: d.npz\ncalibration: d.npz\nhardware: loihi2\n"
    )
    result = neuro.run(tmp_path / "e.yaml", tmp_path / "out")
    assert (result["quality"]["metric"], result["conversion"]["steps"]) == ("accuracy", 4)
    assert result["quality"]["agreement"] > 0.9
    assert result["activity"]["dense_macs"] == 12 * (9 * 18 * 4 + 36 * 3)
    assert "Rate before rounding" in (tmp_path / "out/report.html").read_text()
    models = runpy.run_path(tmp_path / "frames.py")
    frames = torch.rand(4, 2, 2, 5, 5)
    run = neuro.simulate(
        neuro.convert(models["spiking"](), [frames], baseline_model=models["plain"]()), frames
    )
    macs = sum(row.count for row in neuro.estimate(run, "h100").rows if row.event == "mac")
    assert macs == 9 * (4 * 18) * 6 + 4 * 24 * 6 + 6 * 3  # its first layer reads all four frames


@pytest.mark.slow
def test_a_model_fresh_from_training_in_double_with_a_fixed_batch_of_as_many_samples_as_steps():
    model, images = Membrane().double(), torch.randn(8, 1, 4, 4).double()
    images[:2] /= 100
    model.first.bias.data /= 100
    expected = torch.stack([model(images) for _ in range(8)]).detach()
    run = neuro.simulate(neuro.convert(model, [images], steps=8), images)
    assert zoo.relative_error(run.output, expected) < 0.02


@pytest.mark.slow
def test_vectors_take_a_mask_and_one_of_our_neurons_may_serve_twice():
    class Twice(nn.Module):
        def __init__(self):
            super().__init__()
            self.lif, self.readout = layers.LIF(threshold=0.25), layers.Readout(pool=True)

        def forward(self, x, mask):
            first, second = self.lif(x), self.lif(2 * x)
            return self.readout(first + second, mask)

    model, x = Twice().eval(), torch.randn(4, 3, 6, 5)
    run = neuro.simulate(neuro.convert(model, [(x, MASK)]), (x, MASK))
    np.testing.assert_allclose(run.output, model(x, MASK), atol=1e-3)
    assert list(run.trains) == ["lif", "lif#2"]


class Wrong(nn.Module):
    def __init__(self, work):
        super().__init__()
        self.linear, self.lif, self.work = nn.Linear(4, 4), snntorch.Leaky(0.5), work

    def forward(self, x):
        spikes, mem, record = torch.zeros_like(x), self.lif.init_leaky(), []
        for _ in range(3):
            spikes, mem = self.lif(self.work(self.linear(x), spikes), mem)
            record.append(spikes)
        return torch.stack(record)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (Wrong(lambda x, _: (torch.rand_like(x) < x).float()), {}, "outside the model"),
        (Wrong(lambda x, _: x.sin().cos()), {}, "sin in the model's own forward\n  cos in"),
        (Wrong(lambda x, _: x - x.mean(dim=0)), {}, "mean in"),
        (Wrong(lambda x, _: x * x.max().item()), {}, "max in"),
        (Wrong(lambda x, _: x), {"steps": 4}, "runs 3 by itself"),
        (Wrong(lambda x, _: x), {"target_s": 0.5}, "spikes already"),
        (nn.Linear(4, 4), {"steps": 2}, "has none"),
        (nn.Linear(4, 4), {"weight_bits": None}, "Only a model that spikes"),
    ],
)
def test_what_cannot_convert_is_refused_with_its_cause(model, options, message):
    with pytest.raises(neuro.NeuroError, match=message):
        neuro.convert(model, [torch.rand(5, 4)], **options)
    functional.reset_net(nn.ModuleList(m for m in model.modules() if isinstance(m, jelly.BaseNode)))


def test_a_model_that_reads_its_padding_is_refused(student):
    class Careless(nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = student[0]

        def forward(self, input_ids, attention_mask):
            return self.inner(input_ids)

    with pytest.raises(neuro.NeuroError, match="changes with the padding"):
        neuro.convert(Careless(), [(IDS, MASK)])
