"""Comparing runs of converted networks."""

from dataclasses import replace
from unittest import mock

import numpy as np

import neuro
from neuro.engine.pipeline import native


def assert_same_run(found, expected):
    for output, wanted in zip(found.outputs, expected.outputs, strict=True):
        np.testing.assert_array_equal(output, wanted)
    assert found.activity == expected.activity
    assert found.levels.keys() == expected.levels.keys()
    for signal, levels in expected.levels.items():
        np.testing.assert_array_equal(found.levels[signal], levels)
    assert found.spikes.keys() == expected.spikes.keys()
    for name, spikes in expected.spikes.items():
        assert len(spikes.ticks) == expected.activity.layers[name].spikes
        assert found.spikes[name].shape == spikes.shape
        for field in ("samples", "ticks", "neurons", "values"):
            np.testing.assert_array_equal(getattr(found.spikes[name], field), getattr(spikes, field))


def both_schedules(network, batch):
    """The native run and the reference's. The former must be the same when each sample has its own thread."""
    runs = [neuro.simulate(network, batch, record=True, backend=name) for name in ("native", "reference")]
    samples = len(runs[0].lengths)
    with mock.patch.object(native, "even_shares", return_value=[slice(n, n + 1) for n in range(samples)]):
        assert_same_run(neuro.simulate(network, batch, record=True, threads=samples), runs[0])
    return runs


def take(batch, rows):
    return {name: values[rows] for name, values in batch.items()}


def with_band(network, band):
    """A network whose attention reads another band of keys."""
    writes = {write: replace(write, reach=band) for write in network.writes.values()}
    return replace(
        network,
        projections=tuple(writes.get(projection, projection) for projection in network.projections),
        products=tuple(replace(p, band=band) if p.kind == "attention" else p for p in network.products),
    )
