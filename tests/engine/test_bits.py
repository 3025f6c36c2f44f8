import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.numpy import load_file

import neuro
from neuro import layers
from neuro.engine.pipeline.bits import BitPanels
from neuro.engine.pipeline.synapses import FixedSynapses, Panels
from support import zoo
from support.spiking_zoo import settled

VALUES = [(0, 1), (-1, 1), (-1, 0, 1), (-1, 0), (0,), (1,), (-1,)]
WIDTHS = st.integers(1, 70) | st.sampled_from([479, 480, 481, 1025])


@settings(max_examples=200)
@given(st.integers(1, 9), WIDTHS, st.integers(1, 35), st.sampled_from([(1, 1), (3, 3), (4, 2)]), st.data())
def test_products_are_those_of_plain_integers(rows, inputs, neurons, heads, data):
    random = np.random.default_rng(data.draw(st.integers(0, 99)))
    levels = random.choice(data.draw(st.sampled_from(VALUES)), (rows, heads[0], inputs))
    weights = random.choice(data.draw(st.sampled_from(VALUES)), (heads[1], inputs, neurons))
    expected = np.einsum("rhi,hin->rhn", levels, weights.repeat(heads[0] // heads[1], axis=0))
    assert np.array_equal(BitPanels.pack(weights).currents(levels), expected)


@pytest.mark.parametrize("inputs", [2**15 - 1, 2**15, 70_001])
def test_the_largest_sums_do_not_overflow(inputs):
    weights = np.array([1, -1, 0])[np.newaxis, np.newaxis].repeat(inputs, axis=1)
    for neurons in (1, 2, 3):
        found = BitPanels.pack(weights[..., :neurons]).currents(np.ones((1, 1, inputs), np.int16))
        assert found.ravel().tolist() == [inputs, -inputs, 0][:neurons]


@pytest.mark.slow
@pytest.mark.long
def test_a_cpu_without_vector_popcount_gives_the_same(tmp_path):
    tests = [f"{__file__}::test_products_are_those_of_plain_integers"]
    tests += [f"{Path(__file__).parents[1] / 'binary/test_binary.py'}::test_distances_are_those_of_faiss"]
    plain = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": "", "NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-m", "pytest", "-q", *tests], env=os.environ | plain, check=True)


@pytest.mark.parametrize("case", ["spikes", "signs"])
@pytest.mark.slow
def test_the_engine_uses_them_and_gives_the_references_spikes(case, monkeypatch):
    torch.manual_seed(0)
    if case == "spikes":
        options = {"weight_bits": 2, "binary_scores": True, "causal": True}
        model, x = layers.SpikingTransformerBlock(6, 2, 7, **options), 2 * zoo.vectors(2, 9, 5, 6)
    else:
        model = torch.nn.Sequential(
            layers.BinaryActivation(),
            layers.BinaryLinear(6, 35),
            layers.TernaryActivation(),
            layers.TernaryLinear(35, 3),
        )
        x = zoo.vectors(9, 6)
    model = settled(model, x)
    network = neuro.convert(model, [x])
    for other in (Panels, FixedSynapses):
        monkeypatch.delattr(other, "padded_currents")
    native, reference = (
        neuro.simulate(network, x, backend=own, threads=2) for own in ("native", "reference")
    )
    assert np.array_equal(native.output, reference.output)
    assert np.allclose(native.output, model(x).detach(), atol=1e-4)
    assert native.activity == reference.activity


@pytest.mark.parametrize(("layer", "bits"), [(layers.BinaryLinear, 1), (layers.TernaryLinear, 2)])
def test_weights_are_saved_at_one_or_two_bits(layer, bits, tmp_path):
    torch.manual_seed(0)
    model, x = torch.nn.Sequential(layers.BinaryActivation(), layer(1001, 512)).eval(), zoo.vectors(4, 1001)
    converted, circuit = neuro.convert(model, [x]), neuro.Network(dt=1e-3)
    weights = next(p.weights.values for p in converted.fixed.values())
    circuit.input("in", 1001)
    circuit.population("out", 512, neuro.Integrator())
    circuit.connect("in", "out", weights, same_tick=True)
    circuit.output("out")
    for network, batch in ((converted, x), (circuit, {"in": x[np.newaxis] > 0})):
        network.save(tmp_path / "n.safetensors")
        large = [own for own in load_file(tmp_path / "n.safetensors").values() if own.size > 2000]
        assert 0 < sum(own.nbytes for own in large) <= weights.size * bits / 8
        again = neuro.load(tmp_path / "n.safetensors")
        assert np.array_equal(neuro.simulate(again, batch).output, neuro.simulate(network, batch).output)
