import csv

import numpy as np
import pytest

import neuro
from neuro.cost import devices, gpu, rates
from neuro.network.source import Product

BLOCK = [
    *(Product(name, "linear", 768, 768, shares_input=name in "kv") for name in "qkvo"),
    *(Product(name, "attention", 768, 768) for name in ("scores", "context")),
    Product("up", "linear", 768, 3072),
    Product("down", "linear", 3072, 768),
]
BERT_BASE = [
    Product(**vars(product) | {"layer": f"{n}.{product.layer}"}) for n in range(12) for product in BLOCK
]


def on_a100(products, length, batch, runtime="fused", precision="fp16"):
    return gpu.estimate(products, np.array([length]), devices.load("a100"), batch, runtime, precision)


def test_a_large_product_runs_at_the_efficient_rate_and_full_power():
    ledger = on_a100([Product("wide", "linear", 8192, 8192)], length=512, batch=16)
    seconds = 2 * 16 * 512 * 8192**2 / (0.42 * 312e12)
    assert (ledger.latency_s, ledger.energy_j) == pytest.approx((seconds, 400 * seconds / 16))


def test_one_token_waits_for_the_weights():
    ledger = on_a100([Product("wide", "linear", 8192, 8192)], length=1, batch=1)
    assert ledger.latency_s == pytest.approx(2 * (8192**2 + 2 * 8192) / (0.65 * 2039e9))


def test_a_small_model_sits_on_the_floor_at_nearly_idle_power():
    ledger = on_a100([Product("small", "linear", 8, 8)] * 3, length=4, batch=1)
    assert ledger.latency_s == pytest.approx(3 * 15.4e-6)
    assert ledger.energy_j == pytest.approx(81 * ledger.latency_s, rel=1e-3)


def test_the_precision_is_the_one_that_takes_less_energy():
    for batch, better, worse in ((1, "fp16", "int8"), (64, "int8", "fp16")):
        energies = [on_a100(BERT_BASE, 32, batch, precision=name).energy_j for name in (None, better, worse)]
        assert energies[0] == energies[1] < energies[2]


def test_the_a100_reproduces_the_timings_that_it_was_fitted_to(public_data):
    """A check of the fit, and no validation: these are the rows that the constants came from."""
    with (public_data / "measured/gpu_fastertransformer/encoder_latency.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if (row["gpu"], row["model"]) == ("A100", "bert_base")]
    errors = []
    for row in rows:
        if precision := {"fp16": "fp16", "int8-v2": "int8"}.get(row["precision"]):
            runtime = "fused" if row["runtime"] == "fused" else "eager"
            ledger = on_a100(BERT_BASE, int(row["seq_len"]), int(row["batch"]), runtime, precision)
            errors.append(abs(1e3 * ledger.latency_s / float(row["latency_ms"]) - 1))
    assert len(errors) == 18
    assert np.mean(errors) < 0.12
    assert max(errors) < 0.3


@pytest.mark.parametrize(("batch", "milliseconds"), [(1, 0.67), (128, 16.14)])
def test_the_range_reaches_down_to_tensorrt(batch, milliseconds):
    """BERT-base at length 128 in fp16, from demo/BERT/README.md of NVIDIA/TensorRT."""
    assert on_a100(BERT_BASE, 128, batch).latency_range_s[0] == pytest.approx(milliseconds / 1e3, rel=0.03)


def test_a_rare_request_pays_for_the_idle_time():
    ledgers = [on_a100(BERT_BASE, 32, batch) for batch in (1, 8, 64)]
    rare, *_, full = rates.on_gpu(ledgers, devices.load("a100"))
    assert rare.energy_j[1] == pytest.approx(ledgers[0].energy_j + 81 * (1 - ledgers[0].latency_s))
    assert full.energy_j[1] == pytest.approx(ledgers[2].energy_j)


@pytest.mark.parametrize(
    ("device", "options", "message"),
    [
        ("h10", {}, "Did you mean 'h100'"),
        ("h100", {"batch": 0}, "batch must be"),
        ("h100", {"runtime": "fuse"}, "Did you mean 'fused'"),
        ("h100", {"runtime": "eager", "precision": "int8"}, "Choose from: fp16"),
        ("loihi2", {"batch": 8}, "Loihi 2 is a chip"),
    ],
)
def test_a_bad_device_or_option_is_named(network, batch, device, options, message):
    with pytest.raises(neuro.NeuroError, match=message):
        neuro.estimate(neuro.simulate(network, batch), device, **options)
