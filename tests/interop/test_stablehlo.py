"""Exported networks give the engine's integers, in programs that know nothing of this package."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import neuro
from neuro.layers import SpikingTransformerBlock
from neuro.network.pipeline.parts import Signal
from support import STORED, hand_built, zoo
from support.circuits import learning, recurrent_loihi
from support.commands import invoke, refused

pytestmark = pytest.mark.slow

RUNTIME = """
import json, sys
import numpy as np
from iree import runtime

path = sys.argv[1]
described, given = json.load(open(path + ".json")), np.load(path + ".in.npz")
module = runtime.load_vm_flatbuffer_file(path, driver=described["driver"])
results = module[described["function"]](*(given[p["name"]].astype(p["dtype"]) for p in described["inputs"]))
np.savez(path + ".out.npz", **{p["name"]: x.to_host() for p, x in zip(described["outputs"], results)})
assert not {"neuro", "jax", "iree.compiler"} & sys.modules.keys()
"""


def on_iree(path, inputs):
    np.savez(f"{path}.in.npz", **inputs)
    subprocess.run([sys.executable, "-c", RUNTIME, path], check=True)
    return np.load(f"{path}.out.npz")


def on_xla(path, inputs):
    """As any PJRT client would load it."""
    import jax
    from jax.extend import backend
    from jax.interpreters import mlir
    from jaxlib.mlir.dialects import stablehlo

    described = json.loads(path.with_name(f"{path.name}.json").read_text())
    with mlir.make_ir_context() as context, jax.enable_x64(True):
        module = stablehlo.deserialize_portable_artifact(context, path.read_bytes())
        program = backend.get_backend("cpu").compile_and_load(str(module), jax.devices("cpu")[:1])
        given = [jax.device_put(np.asarray(inputs[p["name"]], p["dtype"])) for p in described["inputs"]]
        results = [np.asarray(result) for result in program.execute(given)]
    assert [[list(x.shape), x.dtype] for x in results] == [
        [p["shape"], p["dtype"]] for p in described["outputs"]
    ]
    return {port["name"]: result for port, result in zip(described["outputs"], results, strict=True)}


@pytest.fixture(scope="module")
def block():
    """One whole block, which answers for every token."""
    return neuro.convert(zoo.distilbert(n_layers=1).distilbert, zoo.sentences(32, seed=1), alpha=0.05)


@pytest.mark.long
def test_a_distilbert_block_is_the_same_in_iree_and_in_the_oldest_stablehlo(block, batch, tmp_path):
    expected = neuro.simulate(block, batch).output
    neuro.to_iree(block, tmp_path / "block.vmfb", batch=5, length=9)
    neuro.to_stablehlo(block, tmp_path / "old", batch=5, length=9, version="0.9.0")
    assert b"StableHLO_v0.9.0" in (tmp_path / "old").read_bytes()[:40]
    ids = np.where(batch["attention_mask"], batch["input_ids"], -100)  # padding may hold any id
    ids[3:, 0], expected[3:] = (-1, zoo.VOCABULARY), np.nan  # a real token may not
    given = batch | {"input_ids": ids}
    for found in (on_iree(tmp_path / "block.vmfb", given), on_xla(tmp_path / "old", given)):
        np.testing.assert_array_equal(found["output"], expected)
        np.testing.assert_array_equal(found["levels"][:3], np.rint(expected[:3] / block.readout.unit))


def test_a_recurrent_network_is_the_same_in_iree_and_in_every_version(tmp_path):
    network, spikes = recurrent_loihi()
    run = neuro.simulate(network, spikes, record=["a", "b", "a.v"])
    sizes = {"length": len(spikes), "batch": spikes.shape[1]}
    neuro.to_iree(network, tmp_path / "a.vmfb", **sizes)
    results = [on_iree(tmp_path / "a.vmfb", {"in": spikes})]
    for version in ("0.9.0", None, "1.17.0"):
        neuro.to_stablehlo(network, tmp_path / "a", version=version, **sizes)
        results.append(on_xla(tmp_path / "a", {"in": spikes}))
    for found in results:
        np.testing.assert_array_equal(found["a"], run.spikes["a"].dense())
        np.testing.assert_array_equal(found["b"], run.spikes["b"].dense())
        np.testing.assert_array_equal(found["a.v"], run.states["a.v"][-1])


def test_a_recurrent_layer_goes_round_in_iree(tmp_path):
    network, x = neuro.load(STORED / "network-9-recurrent.safetensors"), 2 * zoo.vectors(4, 3, 3).numpy()
    neuro.to_iree(network, tmp_path / "ring.vmfb", batch=3)
    expected = neuro.simulate(network, x)
    assert expected.activity.synops > 0
    np.testing.assert_array_equal(on_iree(tmp_path / "ring.vmfb", {"x": x})["output"], expected.output)


def test_a_model_with_time_steps_keeps_its_own_axes(tmp_path):
    spikes = (zoo.vectors(3, 4, 5, 8) > 0).float()
    network = neuro.convert(zoo.lively(SpikingTransformerBlock(8, heads=2)), [spikes])
    described = neuro.to_stablehlo(network, tmp_path / "a", batch=4, length=5)
    found = on_xla(tmp_path / "a", {described["inputs"][0]["name"]: spikes})
    np.testing.assert_array_equal(found["output"], neuro.simulate(network, spikes).output)


@pytest.mark.parametrize(
    ("target", "mark"),
    [
        ("aarch64", b"arm_64"),
        pytest.param("cuda", b".target sm_80", marks=pytest.mark.long),
        pytest.param("vulkan", b"vulkan-spirv", marks=pytest.mark.long),
    ],
)
def test_other_targets_compile(target, mark, tmp_path):
    recurrent_loihi()[0].save(tmp_path / "a.safetensors")
    out = tmp_path / "a.vmfb"
    outcome = invoke(
        "export", tmp_path / "a.safetensors", "--format", "iree", "--target", target, "--out", out
    )
    assert "Inputs: in int8 [100, 1, 20]" in outcome.stdout
    assert mark in out.read_bytes()


def test_mistakes_are_named_and_nothing_is_lost(block, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    block.save("block.safetensors")
    recurrent_loihi()[0].save("a.safetensors")
    learning().save("learning.safetensors")
    (tmp_path / "notes.json").write_text("{}")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for file, kind, options, message in [
        ("block", "stablehlo", "--length 13", "length"),
        ("block", "stablehlo", "--batch 0", "batch"),
        ("block", "stablehlo", "--stablehlo-version 0.1.0", "from 0.9.0 to"),
        ("block", "stablehlo", "--target cpu", "--target goes with --format iree"),
        ("block", "stablehlo", "--out block.safetensors", "block.safetensors"),
        ("block", "stablehlo", "--out notes", "notes.json"),
        ("block", "iree", "--target tpu", "'tpu' is unknown"),
        ("a", "iree", "--target cuda:sm_90", "cannot compile this network for cuda:sm_90"),
        ("learning", "iree", "", "rule STDP of 'learned'"),
    ]:
        assert message in refused("export", f"{file}.safetensors", "--format", kind, *options.split())
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.long
def test_state_and_later_outputs_are_exported_and_two_sequences_are_refused(tmp_path):
    network, batch = hand_built.state_space(), hand_built.texts()
    network = replace(network, later_readouts=(None, replace(network.readout, source=Signal("u", 0))))
    neuro.to_iree(network, tmp_path / "net.vmfb", batch=3, length=11)
    found, (first, _, later) = on_iree(tmp_path / "net.vmfb", batch), neuro.simulate(network, batch).outputs
    np.testing.assert_array_equal(found["output"], first)
    np.testing.assert_array_equal(found["output 2"], later)
    with pytest.raises(neuro.NeuroError, match="cannot express the two sequences"):
        neuro.to_stablehlo(hand_built.encoder_decoder(), tmp_path / "net.stablehlo")
