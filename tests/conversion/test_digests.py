"""The cache tells apart whatever computes differently, and keeps nothing that it cannot read."""

from functools import partial

import pytest
import torch
from torch import nn

import neuro
from neuro.conversion import cache
from neuro.conversion.digests import OpaqueError, digest, node_values
from neuro.conversion.graph.nodes import Activation
from neuro.files import store


def curve_key(curve):
    return digest(node_values(Activation("a", (), 1, "table", curve)))


@pytest.mark.parametrize(
    "curve",
    [
        lambda limit, x: x.clamp(max=limit),
        lambda limit, x: x.clamp(max=torch.tensor(limit)),
        lambda limit, x: nn.functional.hardshrink(x, limit / 1e4),
    ],
)
def test_activations_differ_however_far_out_or_close_together(curve):
    first, again, other = (curve_key(partial(curve, limit)) for limit in (30.0, 30.0, 30.001))
    assert first == again != other


@torch.library.custom_op("neuro_tests::bent", mutates_args=())
def bent(x: torch.Tensor) -> torch.Tensor:
    return x.tanh()


def test_what_cannot_be_read_has_no_key():
    with pytest.raises(OpaqueError):
        curve_key(bent)
    assert cache.key({"argument": nn.Identity()}) is None
    assert cache.fetch(None) == []


def test_values_that_print_alike_have_their_own_keys():
    long, changed = torch.zeros(5000, dtype=torch.bfloat16), torch.zeros(5000, dtype=torch.bfloat16)
    changed[2500] = 1
    values = [
        long,
        changed,
        long.half(),
        [[1], 2],
        [[1, 2]],
        1,
        1.0,
        True,
        "1",
        {1},
        ["a", "bc"],
        ["ab", "c"],
    ]
    assert len({cache.key(value) for value in values} - {None}) == len(values)


@pytest.mark.slow
def test_a_model_that_differs_beyond_20_is_converted_anew(tmp_path, monkeypatch):
    monkeypatch.setenv("NEURO_SIM_CACHE", str(tmp_path))
    torch.manual_seed(0)
    first, last, x = nn.Linear(3, 4), nn.Linear(4, 2), 100 * torch.randn(32, 3)
    for limit in (25, 80):
        model = nn.Sequential(first, nn.Hardtanh(-limit, limit), last)
        expected, output = model(x).detach(), neuro.simulate(neuro.convert(model, [x], alpha=0.01), x).output
        assert (torch.from_numpy(output) - expected).norm() < 0.03 * expected.norm()


def test_eviction_leaves_files_that_are_not_the_caches(tmp_path, monkeypatch):
    monkeypatch.setenv("NEURO_SIM_CACHE", str(tmp_path))
    monkeypatch.setattr(store, "MAX_BYTES", 1)
    store.folder().mkdir()
    (store.folder() / "model.safetensors").write_bytes(b"a user's")
    for number in range(2):
        cache.tensors(name := cache.key(number), lambda: {"x": torch.ones(1)})
    assert {path.stem for path in store.folder().iterdir()} == {"model", name}
