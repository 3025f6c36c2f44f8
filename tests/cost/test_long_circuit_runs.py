"""A run with too many spikes or ticks to hold is counted in pieces, and costs what it would all at once."""

import tracemalloc

import numpy as np
import pytest

import neuro
from neuro.cost.chip import schedule
from neuro.engine.circuit import driver, native, replay
from support import zoo
from support.circuits import DT, random_circuit

SMALL_CORES = {"cores": 12, "cores_per_router": 2, "mesh_rows": 2, "core_neurons": 9, "core_axons_in": 20}


def figures(ledger):
    """All that a ledger says, for a sample alone and in a stream."""
    used = ledger.on_chip.utilisation
    return [
        list(ledger.counts.items()),
        ledger.seconds.tolist(),
        ledger.energy_cases.tolist(),
        ledger.on_chip.seconds_by_limit,
        {kind: seconds.tolist() for kind, seconds in used.core_seconds.items()},
        used.link_words.tolist(),
        ledger.saturated and figures(ledger.saturated),
    ]


def keep_no_spikes(monkeypatch, chunk):
    monkeypatch.setattr(driver, "MAX_KEPT_BYTES", 0)
    monkeypatch.setattr(driver, "_LONGEST_CHUNK", chunk)


def layered(loops=False):
    """Same-tick layers that learn in epochs and through delays. On a loop, a tick takes three of a chip's."""
    rng, net = np.random.default_rng(0), neuro.Network(dt=DT)
    net.input("in", 30, rate=150)
    for name in "abc":
        net.population(name, 12, neuro.LIF(tau_mem=0.01, input_gain=10))
    net.population("out", 3, neuro.Integrator(tau_mem=0.01))
    rule = neuro.STDP(a_plus=0.05, a_minus=0.02, limits=neuro.Limits(epoch=8))
    net.connect("in", "a", rng.random((12, 30)) / 4, rule=rule, delay=rng.integers(5, size=(12, 30)))
    for source, target in ("ab", "bc", ("c", "out")):
        net.connect(source, target, rng.random((net[target].size, 12)) / 2, same_tick=True)
    net.connect("c", "a" if loops else "c", -0.02)
    net.output("out")
    return net


@pytest.mark.parametrize("loops", [False, True])
@pytest.mark.parametrize(("samples", "earlier"), [(1, 0), (3, 0), (1, 13)], ids=["one", "batch", "resumed"])
def test_a_replayed_run_has_the_ledger_of_one_that_kept_its_spikes(
    loops, samples, earlier, tmp_path, monkeypatch
):
    net, chip = layered(loops), zoo.chip_file(tmp_path / "chip.yaml", **SMALL_CORES)
    resume = neuro.simulate(net, steps=earlier, seed=4) if earlier else None
    arguments = {"batch": neuro.Poisson(np.full((samples, 30), 150)), "steps": 24, "resume": resume}
    kept = neuro.simulate(net, **arguments)
    assert all(kept.activity.layers[name].spikes for name in "abc")
    whole = [figures(neuro.estimate(kept, device)) for device in (chip, "transformorphic")]
    keep_no_spikes(monkeypatch, chunk=1 + 4 * loops)
    dropped = neuro.simulate(net, **arguments)
    assert isinstance(dropped.trains, replay.Replay)
    assert [figures(neuro.estimate(dropped, device)) for device in (chip, "transformorphic")] == whole


@pytest.mark.parametrize("backend", ["native", "reference", pytest.param("xla", marks=pytest.mark.slow)])
def test_a_batch_is_replayed_on_its_own_back_end_and_can_guide_its_mapping(backend, monkeypatch):
    net, batch = random_circuit(1, largest=30, learns=False)
    kept = neuro.simulate(net, batch(15, 2), seed=3)
    keep_no_spikes(monkeypatch, chunk=4)
    dropped = neuro.simulate(net, batch(15, 2), seed=3, backend=backend, threads=2)
    ledgers = [neuro.estimate(run, "loihi2", mapping={"messages": "huffman"}) for run in (kept, dropped)]
    assert figures(ledgers[0]) == figures(ledgers[1])


def test_a_replay_refuses_inputs_that_have_changed(monkeypatch):
    keep_no_spikes(monkeypatch, chunk=4)
    run = neuro.simulate(layered(), spikes := np.eye(8, 30, dtype=bool)[:, np.newaxis])
    spikes[:] = spikes[::-1].copy()
    with pytest.raises(neuro.NeuroError, match="Leave its input arrays as they are"):
        neuro.estimate(run, "loihi2")


@pytest.mark.parametrize("stretch", [7, 24])
def test_ticks_that_are_timed_in_stretches_take_as_long(stretch, monkeypatch):
    arguments = layered(), neuro.Poisson(np.full((3, 30), 150))
    kept = neuro.simulate(*arguments, steps=24)
    whole = neuro.estimate(kept, "loihi2")
    monkeypatch.setattr(schedule, "STRETCH", stretch)
    parts = neuro.estimate(kept, "loihi2")
    for ours, theirs in ((parts, whole), (parts.saturated, whole.saturated)):
        assert (ours.samples, ours.counts, ours.on_chip.core_ticks) == (
            3,
            theirs.counts,
            theirs.on_chip.core_ticks,
        )
        np.testing.assert_allclose(ours.seconds, theirs.seconds, rtol=1e-13)
        np.testing.assert_allclose(ours.energy_cases, theirs.energy_cases, rtol=1e-13)
        assert ours.on_chip.seconds_by_limit == pytest.approx(theirs.on_chip.seconds_by_limit, rel=1e-13)
    keep_no_spikes(monkeypatch, chunk=5)
    assert figures(neuro.estimate(neuro.simulate(*arguments, steps=24), "loihi2")) == figures(parts)


def test_memory_does_not_grow_with_the_length_of_a_run(monkeypatch):
    net = neuro.Network(dt=DT)
    net.population("a", 100, neuro.IF(bias=0.6))
    keep_no_spikes(monkeypatch, chunk=2000)
    monkeypatch.setattr(native, "SPARE_SPIKES", 100_000)
    monkeypatch.setattr(replay, "ENDING_SIZE", 1000)
    monkeypatch.setattr(schedule, "STRETCH", 4000)

    def peak(steps):
        tracemalloc.start()
        try:
            neuro.estimate(neuro.simulate(net, steps=steps), "loihi2")
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    neuro.estimate(neuro.simulate(net, steps=1), "loihi2")  # so that nothing compiles below
    assert peak(100_000) < 1.2 * peak(10_000)


def test_a_replayed_run_keeps_its_last_ticks(monkeypatch):
    net, batch = random_circuit(1, learns=False)
    start, whole = neuro.simulate(net, batch(40, 2)).ending()
    keep_no_spikes(monkeypatch, chunk=3)
    monkeypatch.setattr(
        replay, "ENDING_SIZE", sum(len(t.between(30, 40).neurons) + 10 for t in whole.values())
    )
    later, ending = neuro.simulate(net, batch(40, 2)).ending()
    assert (start, later) == (0, 30)
    for name, train in whole.items():
        np.testing.assert_equal(ending[name], train.between(30, 40))
