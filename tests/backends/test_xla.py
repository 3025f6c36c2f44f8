"""What the XLA back end does beyond the contract: sharding, exact products and experiments."""

import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import neuro
from neuro import errors
from neuro.backends.xla.arithmetic import bytes_for, product
from support import STORED, zoo
from support.circuits import assert_same, everything, random_circuit, recurrent_loihi

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def network():
    return neuro.load(STORED / "network-1.safetensors")


@pytest.mark.parametrize("seed", zoo.long_but([0], [0, 2]))
def test_a_run_of_real_numbers_passes_between_the_back_ends(seed):
    network, batch = random_circuit(seed, largest=40, learns=False)
    inputs, options = batch(90, 2), {"record": everything(network), "seed": seed}
    found, expected = None, None
    for first, backend in ((0, "xla"), (30, "native"), (60, "xla")):
        part = {name: array[first : first + 30] for name, array in inputs.items()}
        found = neuro.simulate(network, part, resume=found, backend=backend, **options)
        expected = neuro.simulate(network, part, resume=expected, **options)
        assert_same(found, expected)


@pytest.mark.parametrize("limit", [127, 128, 32639, 32640, 2**23])
def test_products_are_exact_at_the_ends_of_their_range(limit):
    left = np.random.default_rng(0).choice([-limit, limit, 1 - limit], (3, 700)).astype(np.int32)
    left[0] = -limit
    right = np.stack([np.full(700, -128), np.full(700, 127)]).astype(np.int8)
    with jax.enable_x64(True):
        found = product("bi,ni->bn", left, right, (bytes_for(limit), 1))
    np.testing.assert_array_equal(found, left.astype(np.int64) @ right.T.astype(np.int64))
    assert not jax.config.jax_enable_x64


SHARDED = """
import sys, jax, numpy, neuro
from support import circuits
from support.pipelines import assert_same_run
from neuro.backends.xla import pipeline

parts, run = {}, pipeline.Pass.run
def watched(self):
    for signal, levels in run(self).levels.items():
        parts[signal.population] = levels.size / levels.addressable_shards[0].data.size
    return self
pipeline.Pass.run = watched

network = neuro.load(f"{sys.argv[1]}/network.safetensors")
batch = dict(numpy.load(f"{sys.argv[1]}/batch.npz"))
assert len(jax.devices()) == 4
found = neuro.simulate(network, batch, record=True, backend="xla", shard=["batch", "*ffn.lin1"])
assert_same_run(found, neuro.simulate(network, batch, record=True))
assert parts["distilbert.transformer.layer.0.ffn.lin1"] == 4 and min(parts.values()) == 2

network, spikes = circuits.recurrent_loihi()
for shard in ("batch", "a"):
    found = neuro.simulate(network, spikes, record=True, backend="xla", shard=shard)
    circuits.assert_same(found, neuro.simulate(network, spikes, record=True))
"""


@pytest.mark.long
def test_a_run_sharded_over_four_devices_equals_the_unsharded_one(batch, tmp_path):
    model = zoo.distilbert(n_layers=1, hidden_dim=36)
    neuro.convert(model, zoo.sentences(32, seed=1), alpha=0.05).save(tmp_path / "network.safetensors")
    np.savez(tmp_path / "batch.npz", **batch)
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "4", "JAX_PLATFORMS": "cpu"}
    subprocess.run(
        [sys.executable, "-c", SHARDED, tmp_path], cwd=Path(__file__).parents[1], env=environment, check=True
    )


def test_an_experiment_gives_the_same_result(project):
    found, expected = (neuro.run("e.yaml", overrides={"backend": name}) for name in ("xla", "native"))
    for section in ("quality", "activity", "hardware"):
        assert found[section] == expected[section]
    assert "jax" in found["provenance"]["versions"]


def test_a_wrong_name_or_shard_is_refused(network):
    batch = [[5, 6], [7, 8]]
    for arguments, options, message in [
        ((network, batch), {"backend": "iree"}, "export --format iree"),
        ((network, batch), {"shard": "batch"}, "shard goes with the xla back end"),
        ((network, batch), {"backend": "xla", "shard": "batch"}, "JAX_NUM_CPU_DEVICES=4"),
        ((network, batch), {"backend": "xla", "shard": "clasifier"}, "no layer matches.*classifier"),
    ]:
        with pytest.raises(neuro.NeuroError, match=message):
            neuro.simulate(*arguments, **options)


@pytest.mark.parametrize(("name", "message"), [("analog", "analog tiles"), ("adapt", "learning rule")])
def test_an_experiment_that_it_cannot_run_is_refused(name, message, tmp_path):
    with pytest.raises(neuro.NeuroError, match=message):
        neuro.run(name, tmp_path, overrides={"backend": "xla", "train": None})


def test_without_the_extra_the_error_gives_the_command(monkeypatch, tmp_path):
    monkeypatch.setattr(errors, "find_spec", lambda _: None)
    network, spikes = recurrent_loihi()
    for attempt in (
        lambda: neuro.simulate(network, spikes, backend="xla"),
        lambda: neuro.to_stablehlo(network, tmp_path / "a"),
        lambda: neuro.to_iree(network, tmp_path / "a"),
        lambda: neuro.convert("block.mlir", [np.ones((2, 2))]),
        lambda: neuro.run("offline", tmp_path, overrides={"backend": "xla"}),
    ):
        with pytest.raises(neuro.NeuroError, match=r'pip install ".\[xla\]"'):
            attempt()
