"""The compiled tick loop against the reference, and against itself however a run is cut up."""

import ctypes

import numpy as np
import pytest
from scipy import sparse

import neuro
from neuro.engine import llvm
from neuro.engine.circuit import compiler, driver, native
from neuro.engine.circuit.replay import Replay
from neuro.engine.threads import together
from support.circuits import DT, assert_same, everything, random_circuit
from support.cpus import CPUS, running_on


def seeds(every, quick, in_gate):
    """The first few run in every tier, some more in the gate, and the rest only in the long tests."""
    marks = [pytest.mark.slow, pytest.mark.long]
    return [pytest.param(seed, marks=marks[: (i >= quick) + (i >= in_gate)]) for i, seed in enumerate(every)]


@pytest.fixture
def threads_for_small_networks(monkeypatch):
    monkeypatch.setattr(native, "NEURONS_FOR_A_THREAD", 1)


@pytest.mark.parametrize("seed", seeds(range(16), quick=2, in_gate=5))
def test_kernels_give_the_references_spikes_state_weights_and_counts(seed):
    net, batch = random_circuit(seed, largest=30)
    options = {"record": everything(net), "seed": seed}
    run = neuro.simulate(net, batch(68, 1 + seed % 2), **options)
    assert run.activity.synops > 0
    assert_same(run, neuro.simulate(net, batch(68, 1 + seed % 2), backend="reference", **options))


@pytest.mark.parametrize("name", [name for name in ("sse2", "avx2", "avx512", "neon") if name in CPUS])
@pytest.mark.parametrize("seed", [1, 3])
def test_each_cpus_code_gives_the_references_results(name, seed, monkeypatch):
    """The loop reaches each formula through Python here, since ARM's code may have to run in an emulator."""
    net, batch = random_circuit(seed, largest=30)
    plain = neuro.simulate(net, batch(68), record=everything(net), backend="reference")
    kinds = [ctypes.c_int64] * len(compiler.FormulaArguments._fields)

    def through_python(formula):
        function = llvm.as_callable(compiler.compiled(formula), kinds)
        callback = ctypes.CFUNCTYPE(ctypes.c_int64, *kinds)(lambda *arguments: function(*arguments))
        return llvm.MachineFunction(ctypes.cast(callback, ctypes.c_void_p).value, callback)

    monkeypatch.setattr(llvm, "target", lambda: CPUS[name])
    monkeypatch.setattr(compiler, "_compiled", compiler._compiled.__wrapped__)
    monkeypatch.setattr(native, "compiled", through_python)
    with running_on(CPUS[name]):
        assert_same(plain, neuro.simulate(net, batch(68), record=everything(net)))


@pytest.mark.usefixtures("threads_for_small_networks")
@pytest.mark.parametrize("kind", ["one weight", "f4", "f8"])
@pytest.mark.parametrize("longest_delay", [0, 40])
def test_rows_of_any_length_add_in_the_references_order(kind, longest_delay):
    """With delays most rows are short, and a tick has more of them than are joined at once or fill a page."""
    rng, net = np.random.default_rng(0), neuro.Network(dt=DT)
    net.input("in", 30, payload_bits=8)
    net.population("a", 140, neuro.LIF(tau_mem=0.01, tau_syn=0.005))
    present = (rng.random((140, 30)) < 0.7) | (np.arange(30) == 3)
    weights = 0.3 * present if kind == "one weight" else (rng.random((140, 30)) * present).astype(kind)
    delay = rng.integers(longest_delay + 1, size=(140, 30)) * (np.arange(30) != 3)
    net.connect("in", "a", sparse.csr_array(weights), delay=delay)
    batch, record = rng.normal(0.2, 1, size=(45, 1, 30)), everything(net)
    plain = neuro.simulate(net, batch, record=record, backend="reference")
    assert plain.activity.layers["a"].spikes
    for threads in (1, 2):
        assert_same(plain, neuro.simulate(net, batch, record=record, threads=threads))


@pytest.mark.usefixtures("threads_for_small_networks")
@pytest.mark.parametrize("seed", seeds(range(100, 112), quick=2, in_gate=4))
def test_threads_change_nothing(seed):
    net, batch = random_circuit(seed, largest=300)
    one, *others = (
        neuro.simulate(net, batch(60), record=everything(net), every=7, threads=n) for n in (1, 2, 3)
    )
    for other in others:
        assert_same(one, other)


@pytest.mark.usefixtures("threads_for_small_networks")
@pytest.mark.parametrize("seed", seeds(range(12), quick=3, in_gate=6))
def test_a_run_saved_and_resumed_equals_one_long_run(seed, tmp_path):
    net, batch = random_circuit(seed, largest=30 if seed % 2 else 150)
    record, inputs = everything(net), batch(90, 1 if net.learns else 2)
    whole = neuro.simulate(net, inputs, record=record, seed=5)

    def part(first, end):
        return {name: array[first:end] for name, array in inputs.items()}

    first = neuro.simulate(net, part(0, 37), record=record, seed=5, threads=2)
    second = neuro.simulate(
        net, part(37, 50), record=record, resume=first, backend=["native", "reference"][seed % 2]
    )
    net.save(tmp_path / "net")
    second.checkpoint.save(tmp_path / "state")
    third = neuro.simulate(
        neuro.load(tmp_path / "net"), part(50, 90), record=record, resume=tmp_path / "state"
    )
    parts = first, second, third
    for name, spikes in whole.spikes.items():
        np.testing.assert_array_equal(spikes.dense(), np.concatenate([p.spikes[name].dense() for p in parts]))
    for name, values in whole.states.items():
        np.testing.assert_array_equal(values, np.concatenate([p.states[name] for p in parts]), name)
    assert whole.activity.layers == (first.activity + second.activity + third.activity).layers
    assert third.first_tick == 50


def test_a_run_can_be_resumed_twice():
    net, batch = random_circuit(3)
    first = neuro.simulate(net, batch(20))
    assert_same(*(neuro.simulate(net, batch(20), resume=first, record=everything(net)) for _ in range(2)))


@pytest.mark.usefixtures("threads_for_small_networks")
@pytest.mark.parametrize("seed", range(4))
def test_full_buffers_change_nothing(seed, monkeypatch):
    net, batch = random_circuit(seed)
    roomy = neuro.simulate(net, batch(60), record=everything(net), every=3)
    monkeypatch.setattr(native, "SPARE_SPIKES", 2)
    assert_same(roomy, neuro.simulate(net, batch(60), record=everything(net), every=3, threads=2))


def test_samples_that_do_not_learn_do_not_depend_on_their_batch():
    net, batch = random_circuit(7, learns=False)
    inputs = batch(50, 3)
    together = neuro.simulate(net, inputs, record="a", threads=2).spikes["a"].dense()
    alone = neuro.simulate(net, {name: array[:, :1] for name, array in inputs.items()}, record="a")
    np.testing.assert_array_equal(together[:, :1], alone.spikes["a"].dense())
    assert together[:, 0].any()
    assert (together[:, 0] != together[:, 1]).any()


def resting_network(size):
    net = neuro.Network(dt=DT)
    net.input("in", size)
    net.population("a", size, neuro.LIF(tau_mem=0.002, tau_syn=0.001))
    net.connect("in", "a", 10 * sparse.eye_array(size))
    return net


def test_neurons_at_rest_are_skipped_until_a_spike_wakes_them():
    net = resting_network(8000)
    silent = neuro.simulate(net, steps=1000)
    assert silent.activity.neuron_updates == 8000  # the first tick, which finds them at rest

    woken = neuro.simulate(net, neuro.SpikeList([100, 700], [5000, 5000]), steps=1000, record=["a", "a.v"])
    assert woken.spikes["a"].ticks.tolist() == [101, 701]
    assert 8000 < woken.activity.neuron_updates < 8000 + 2 * 8 * 300
    small = resting_network(20), neuro.SpikeList([100, 700], [19, 19])
    assert_same(
        *(neuro.simulate(*small, steps=800, record=["a.v"], backend=b) for b in ("native", "reference"))
    )


def test_neurons_at_rest_wake_when_a_run_goes_on_with_other_parameters():
    def network(bias):
        net = neuro.Network(dt=DT)
        net.population("a", 8, neuro.LIF(tau_mem=0.02, bias=bias))
        return net

    rested = neuro.simulate(network(0), steps=100)
    assert neuro.simulate(network(0), steps=10, resume=rested).activity.neuron_updates == 0
    assert neuro.simulate(network(0.5), steps=99, resume=rested).activity.spikes == 8 * 33


@pytest.mark.parametrize("refractory", [0, 0.15])
@pytest.mark.parametrize("tau_syn", [None, 0.001])
def test_resting_changes_nothing_over_long_silences(refractory, tau_syn):
    net = neuro.Network(dt=DT)
    net.input("in", 30, rate=0.5)
    net.population("a", 30, neuro.LIF(tau_mem=0.001, tau_syn=tau_syn, refractory=refractory, v_reset=-0.5))
    net.connect("in", "a", 9 * sparse.eye_array(30), delay=2)
    run, expected = (
        neuro.simulate(net, steps=700, record=everything(net), backend=b) for b in ("native", "reference")
    )
    assert run.activity.layers["a"].spikes > 5
    assert run.activity.neuron_updates < 0.8 * 30 * 700
    assert_same(run, expected)


def test_threads_that_wait_for_each_other_all_start_or_none_does():
    class Interrupted(list):
        def __iter__(self):
            yield 1
            raise KeyboardInterrupt

    started = []
    with pytest.raises(KeyboardInterrupt):
        together(started.append, Interrupted([1, 2]))
    assert not started


def test_counters_survive_when_there_are_too_many_spikes_to_keep(monkeypatch):
    net, batch = random_circuit(1, learns=False)
    kept = neuro.simulate(net, batch(50), record="a")
    monkeypatch.setattr(driver, "MAX_KEPT_BYTES", 100)
    dropped = neuro.simulate(net, batch(50), record="a")
    assert_same(kept, dropped)
    assert isinstance(dropped.trains, Replay)
    assert dropped.synops == kept.synops
    assert sum(kept.synops.values()) == kept.activity.synops


def test_a_run_keeps_its_network_as_it_was():
    net = resting_network(8)
    run = neuro.simulate(net, np.ones((5, 1, 8)))
    before = neuro.estimate(run, "loihi2").energy_j
    net.population("b", 5, neuro.IF())
    net.connect("a", "b", np.ones((5, 8)))
    assert list(run.weights) == ["in->a"]
    assert neuro.estimate(run, "loihi2").energy_j == before
    with pytest.raises(neuro.NeuroError, match="differs in its populations"):
        neuro.simulate(net, steps=5, resume=run)
    neuro.simulate(net, steps=1).network.population("c", 1, neuro.IF())
    assert "c" not in neuro.simulate(net, steps=1).activity.layers
