"""Each library's neurons are traced, and then send that library's own spikes."""

import norse.torch as norse
import numpy as np
import pytest
import sinabs.activation
import sinabs.layers
import snntorch
import torch
from norse.torch.functional.izhikevich import tonic_spiking
from spikingjelly.activation_based import layer
from spikingjelly.activation_based import neuron as jelly
from torch import nn

import neuro
from support.neuron_zoo import INPUTS, STEPS, WIDTH, TwoLayers, answer, assert_same_spikes, spikingjelly
from support.pipelines import assert_same_run, both_schedules

HIDDEN = {"init_hidden": True}
BY_ZERO = {"reset_mechanism": "zero", **HIDDEN}
SINGLE = {"spike_fn": sinabs.activation.SingleSpike, "reset_fn": sinabs.activation.MembraneReset()}


def recurrent_container():
    return layer.LinearRecurrentContainer(jelly.IFNode(), WIDTH, WIDTH)


# How a neuron takes its time steps, how to make it, and the gain on its weights.
NEURONS = {
    "jelly LIF": ("all steps", lambda: jelly.LIFNode(tau=3.0, v_reset=0.25, step_mode="m"), 3),
    "jelly IF": ("one step", lambda: jelly.IFNode(v_reset=None), 3),
    "jelly PLIF": ("one step", lambda: jelly.ParametricLIFNode(3.0, decay_input=False), 3),
    "jelly QIF": ("all steps", lambda: jelly.QIFNode(step_mode="m"), 3),
    "jelly EIF": ("one step", jelly.EIFNode, 3),
    "jelly Izhikevich": ("one step", jelly.IzhikevichNode, 3),
    "jelly KLIF": ("one step", jelly.KLIFNode, 3),
    "jelly CUBALIF": ("one step", jelly.CUBALIFNode, 3),
    "jelly ILIF": ("all steps", lambda: jelly.ILIFNode(step_mode="m"), 3),
    "jelly ternary": ("one step", jelly.TernaryLIFNode, 3),
    "jelly gated": ("all steps", lambda: jelly.GatedLIFNode(STEPS), 3),
    "jelly resonator": ("one step", jelly.RAFNode, 3),
    "jelly sliding PSN": ("all steps", lambda: jelly.SlidingPSN(3, step_mode="m"), 3),
    "jelly recurrent": ("one step", recurrent_container, 3),
    "snnTorch Leaky": ("one step", lambda: snntorch.Leaky(torch.rand(WIDTH), **HIDDEN), 3),
    "snnTorch Leaky at once": ("one step", lambda: snntorch.Leaky(0.8, reset_delay=False, **HIDDEN), 3),
    "snnTorch Synaptic": ("one step", lambda: snntorch.Synaptic(0.6, 0.8, **BY_ZERO), 3),
    "snnTorch Alpha": ("one step", lambda: snntorch.Alpha(0.8, 0.6, **HIDDEN), 3),
    "snnTorch Lapicque": ("one step", lambda: snntorch.Lapicque(0.7, **BY_ZERO), 9),
    "snnTorch RLeaky, one to one": ("one step", lambda: snntorch.RLeaky(0.8, 0.5, False, **HIDDEN), 3),
    "snnTorch RLeaky": ("one step", lambda: snntorch.RLeaky(0.8, linear_features=WIDTH, **HIDDEN), 3),
    "snnTorch RSynaptic": (
        "one step",
        lambda: snntorch.RSynaptic(0.5, 0.8, linear_features=WIDTH, **BY_ZERO),
        3,
    ),
    "snnTorch SLSTM": ("one step", lambda: snntorch.SLSTM(WIDTH, WIDTH, threshold=0.1, **HIDDEN), 3),
    "snnTorch SLSTM with a reset": (
        "one step",
        lambda: snntorch.SLSTM(WIDTH, WIDTH, threshold=0.1, **BY_ZERO),
        3,
    ),
    "snnTorch DeltaLeaky": ("one step", lambda: snntorch.DeltaLeaky(2.0, beta=0.8, **HIDDEN), 3),
    "snnTorch LeakyParallel": ("all steps", lambda: snntorch.LeakyParallel(WIDTH, WIDTH, 0.8), 3),
    "snnTorch StateLeaky": ("all steps", lambda: snntorch.StateLeaky(0.8, WIDTH), 3),
    "Norse LIF": ("all steps", norse.LIF, 8),
    "Norse LIFCell": ("state", norse.LIFCell, 8),
    "Norse LIFBox": ("state", norse.LIFBoxCell, 12),
    "Norse refractory": ("state", norse.LIFRefracCell, 8),
    "Norse AdEx": ("state", norse.LIFAdExCell, 8),
    "Norse LSNN": ("state", norse.LSNNCell, 12),
    "Norse Izhikevich": ("state", lambda: norse.IzhikevichCell(tonic_spiking), 200),
    "Norse LIFRecurrent": ("all steps", lambda: norse.LIFRecurrent(WIDTH, WIDTH), 8),
    "Norse LIFRecurrentCell": ("state", lambda: norse.LIFRecurrentCell(WIDTH, WIDTH), 8),
    "Norse recurrent LSNN": ("state", lambda: norse.LSNNRecurrentCell(WIDTH, WIDTH), 8),
    "Norse recurrent AdEx": ("state", lambda: norse.LIFAdExRefracRecurrentCell(WIDTH, WIDTH), 8),
    "sinabs LIFRecurrent": (
        "batch first",
        lambda: sinabs.layers.LIFRecurrent(3.0, nn.Linear(WIDTH, WIDTH)),
        6,
    ),
    "sinabs IAF": ("batch first", sinabs.layers.IAF, 3),
    "sinabs single spikes": ("batch first", lambda: sinabs.layers.IAF(min_v_mem=-1.0, **SINGLE), 3),
    "sinabs LIF": ("batch first", lambda: sinabs.layers.LIF(3.0, 2.0, norm_input=False), 3),
    "sinabs ALIF": ("batch first", lambda: sinabs.layers.ALIF(3.0, 5.0), 8),
}
QUICK = "jelly LIF", "snnTorch Synaptic", "snnTorch RLeaky", "Norse LIFCell", "sinabs IAF"


@pytest.fixture(autouse=True)
def seeded(monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(snntorch.SpikingNeuron, "instances", [])  # whose reset fails on some of these


@pytest.mark.parametrize("is_static", [False, True], ids=["frames", "static"])
@pytest.mark.parametrize(
    "name",
    [
        pytest.param(n, marks=[pytest.mark.slow, *[pytest.mark.long] * (i % 4 > 0)] * (n not in QUICK))
        for i, n in enumerate(NEURONS)
    ],
)
def test_a_neuron_sends_its_librarys_spikes(name, is_static):
    takes, make, gain = NEURONS[name]
    assert_same_spikes(TwoLayers(make, takes, gain), is_static)


def built_for_cupy(neuron):
    vars(neuron)["_backend" if "_backend" in vars(neuron) else "backend"] = "cupy"
    return neuron


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("version", ["0.0.0.0.12", "0.0.0.0.14"])
def test_earlier_spikingjellies_convert_also_when_built_for_cupy(version):
    with spikingjelly(version) as old:
        if version.endswith("12"):
            kinds = old.MultiStepLIFNode, old.MultiStepParametricLIFNode
        else:
            kinds = (lambda: old.LIFNode(step_mode="m"), lambda: old.ParametricLIFNode(step_mode="m"))
        for make in kinds:
            model = TwoLayers(lambda make=make: built_for_cupy(make()), "all steps")
            run = assert_same_spikes(model, is_static=True)
            assert (model.early.backend, len(run.network["first"].state)) == ("cupy", 1)
        assert_same_spikes(TwoLayers(lambda: old.IFNode(v_reset=None), "one step"))


def test_spikes_of_any_height_travel_as_plain_spikes():
    model = TwoLayers(lambda: snntorch.Leaky(0.8, graded_spikes_factor=1.7, **HIDDEN), "one step")
    network = assert_same_spikes(model, height=1.7).network
    assert network.code(network.fixed["second"].source).kind == "binary"
    assert all(before == after for before, after in network.conversion.firing_rates.values())


def test_the_reference_runs_a_traced_neuron_as_the_native_engine_does(tmp_path):
    model, x = TwoLayers(norse.LIFAdExCell, "state", 8), torch.randn(STEPS, 3, INPUTS)
    neuro.convert(model, [x]).save(tmp_path / "network.safetensors")
    assert_same_run(*both_schedules(neuro.load(tmp_path / "network.safetensors"), x))


@pytest.mark.parametrize(
    "readout",
    [
        lambda: jelly.NonSpikingLIFNode(decode="max-mem"),
        lambda: jelly.NonSpikingLIFNode(decode="mean-mem"),
        lambda: jelly.NonSpikingIFNode(decode="last_mem"),
        lambda: layer.SynapseFilter(3.0, step_mode="m"),
    ],
)
def test_a_read_out_that_does_not_spike_gives_the_answer(readout):
    parts = nn.Linear(INPUTS, WIDTH), jelly.IFNode(0.3, step_mode="m"), nn.Linear(WIDTH, 3), readout()
    model, x = nn.Sequential(*parts), torch.randn(STEPS, 20, INPUTS)
    run = neuro.simulate(neuro.convert(model, [x], weight_bits=None), x)
    np.testing.assert_allclose(run.output, answer(model, x), atol=1e-4)


def test_norses_cells_are_given_back_their_state_in_each_step():
    parts = (
        nn.Linear(INPUTS, WIDTH),
        norse.LIFCell(norse.LIFParameters(v_th=0.2)),
        nn.Linear(WIDTH, 3),
        norse.LICell(),
    )
    model, x, state, expected = norse.SequentialState(*parts), torch.randn(STEPS, 20, INPUTS), None, []
    for frame in x:
        y, state = model(frame, state)
        expected.append(y.detach())
    with pytest.raises(neuro.NeuroError, match="steps=8"):
        neuro.convert(model, [x[0]])
    run = neuro.simulate(neuro.convert(model, [x], steps=STEPS, weight_bits=None), x)
    np.testing.assert_allclose(run.output, torch.stack(expected), atol=1e-5)
    assert run.trains["1"].any()


def test_a_neuron_that_reads_later_steps_is_refused_for_that():
    with pytest.raises(neuro.NeuroError, match="addmm in early: a time step may not read later ones"):
        neuro.convert(TwoLayers(lambda: jelly.PSN(STEPS), "all steps"), [torch.randn(STEPS, 4, INPUTS)])
