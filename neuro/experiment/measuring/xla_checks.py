"""Checks that the XLA back end on a device gives the reference back end's outputs and counts, to the bit."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from neuro import api, layers
from neuro.experiment.measuring.checks import Check, NotRunError
from neuro.network.circuit.loihi import LoihiLIF
from neuro.network.circuit.models import LIF
from neuro.network.forms import Network

_REMEDY = 'Run pip install ".[xla-cuda]" in a clone'


def checks(device: str, _folder: Path) -> Iterator[Check]:
    # JAX reads these when it starts. Left alone, it takes three quarters of the GPU's memory.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if device == "cpu":
        os.environ["JAX_PLATFORMS"] = "cpu"
    yield Check("a transformer", partial(_compare, _transformer, device))
    yield Check("a circuit in fixed point", partial(_compare, _fixed_point_circuit, device))
    yield Check("a circuit in float64", partial(_compare, _real_circuit, device))
    yield Check("a spiking transformer", partial(_compare, _spiking_transformer, device))


def _transformer() -> tuple[Any, Any]:
    """A block whose sizes are no multiples of 4, which a GPU's products of bytes have to pad."""
    block = nn.TransformerEncoderLayer(18, 2, 37, activation="gelu", batch_first=True).eval()
    tokens = torch.randn(32, 7, 18)
    return api.convert(block, [tokens], alpha=0.05), tokens[:3]


def _spiking_transformer() -> tuple[Any, Any]:
    model, ids = layers.SpikingClassifier(20, 3, 16, depth=1, heads=2, steps=2), torch.randint(20, (32, 6))
    for _ in range(30):  # until the norms know their inputs, few neurons fire
        model(ids)
    return api.convert(model.eval(), [ids]), ids[:3]


def _fixed_point_circuit() -> tuple[Any, Any]:
    return _circuit(LoihiLIF(current_decay=1024, voltage_decay=300, threshold=60), weight_unit=1)


def _real_circuit() -> tuple[Any, Any]:
    return _circuit(LIF(tau_mem=0.02, tau_syn=0.005, refractory=0.002), weight_unit=0.03)


def _circuit(neuron: Any, weight_unit: float) -> tuple[Any, Any]:
    """A recurrent population with delays, in which one wrong bit soon changes the spikes."""
    random, circuit = np.random.default_rng(0), Network(dt=1e-3)
    circuit.input("in", 20)
    circuit.population("recurrent", 64, neuron)
    circuit.connect("in", "recurrent", weight_unit * random.integers(-20, 30, (64, 20)))
    circuit.connect("recurrent", "recurrent", weight_unit * random.integers(-9, 6, (64, 64)), delay=3)
    return circuit, random.random((100, 4, 20)) < 0.2


def _compare(case: Callable[[], tuple[Any, Any]], device: str) -> str:
    if find_spec("jax") is None:
        raise NotRunError(f"JAX is not installed. {_REMEDY}")
    import jax

    if device == "cuda" and jax.default_backend() != "gpu":
        raise NotRunError(f"JAX sees no GPU. {_REMEDY}")
    torch.manual_seed(0)
    network, inputs = case()
    expected, found = (api.simulate(network, inputs, backend=name) for name in ("reference", "xla"))
    spikes = expected.activity.spikes
    if found.activity != expected.activity:
        raise AssertionError(f"the counts differ, with {found.activity.spikes:,} spikes for {spikes:,}")
    if not np.array_equal(found.output, expected.output):
        raise AssertionError(f"{np.count_nonzero(found.output != expected.output):,} outputs differ")
    return f"the same outputs and counts, with {spikes:,} spikes, on {jax.devices()[0].device_kind}"
