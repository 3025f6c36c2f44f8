"""Every kernel gives the same bits on every CPU, and does the work that its densities call for."""

from dataclasses import replace

import numpy as np
import pytest

import neuro
from neuro.engine.pipeline.compiler import Compiled
from neuro.engine.pipeline.digits import Digits
from neuro.engine.pipeline.synapses import FixedSynapses, Panels, WidePanels
from neuro.network.pipeline.weights import Weights
from neuro.network.program.integer import ProgramBuilder
from support import zoo
from support.cpus import CPUS, running_on
from support.pipelines import assert_same_run


@pytest.fixture(params=CPUS)
def cpu(request):
    with running_on(CPUS[request.param]):
        yield


def sparse(rng, shape, limit, density, dtype):
    return (rng.integers(-limit - 1, limit + 1, shape) * (rng.random(shape) < density)).astype(dtype)


def product(levels, weights):
    return np.einsum("thi,hin->thn", levels, weights, dtype=np.int64)


@pytest.mark.parametrize(("dtype", "limit"), [(np.int16, 2**15 - 1), (np.int32, 2**24)])
def test_dense_and_listed_products_are_exact(cpu, dtype, limit):
    rng = np.random.default_rng(0)
    for tokens, heads, inputs, neurons in (1, 1, 1, 1), (7, 2, 130, 65), (13, 1, 67, 17), (40, 1, 64, 64):
        weights = sparse(rng, (heads, inputs, neurons), 127, 1, np.int8)
        for most, density in (63, 1), (63, 0.1), (63, 0), (limit, 1), (limit, 0.02):
            levels = sparse(rng, (tokens, heads, inputs), most, density, dtype)
            np.testing.assert_array_equal(Panels.pack(weights).currents(levels), product(levels, weights))


@pytest.mark.parametrize("silent", [1, 2**17])
def test_the_largest_sums_do_not_overflow_on_the_way(silent):
    weights, levels = np.full((1, 2**17 + 1, 2), [127, -128], np.int8), np.zeros((6, 1, 2**17 + 1), np.int16)
    for level in 32767, -32768, -128, 64:
        levels[: 6 if silent == 1 else 1] = level
        np.testing.assert_array_equal(Panels.pack(weights).currents(levels), product(levels, weights))


@pytest.mark.parametrize(
    ("kept", "firing", "is_listed"), [(0.03, 1, True), (1, 1, False), (0.03, 0.01, False)]
)
def test_weights_are_listed_where_they_are_sparser_than_spikes(cpu, kept, firing, is_listed):
    rng = np.random.default_rng(1)
    weights, levels = (
        sparse(rng, (150, 700), 127, kept, np.int8),
        sparse(rng, (61, 1, 700), 127, firing, np.int16),
    )
    layer = FixedSynapses(Weights.of(weights))
    for outliers in (5, slice(None)):  # the second needs sums of 64 bits
        levels[3, 0, outliers] = 32000
        np.testing.assert_array_equal(
            layer.padded_currents(levels, 150)[..., :150], product(levels, weights.T[np.newaxis])
        )
    assert ("_synapses" in vars(layer)) == is_listed


@pytest.mark.parametrize(("density", "is_listed"), [(0.05, True), (1, False)])
def test_only_sparse_spikes_are_listed(cpu, monkeypatch, density, is_listed):
    rng, digits = np.random.default_rng(2), Digits.room(12, 1, 64)
    levels, digits.starts[:] = sparse(rng, (12, 1, 64), 60, density, np.int16), -1
    monkeypatch.setattr(Digits, "room", lambda *_: digits)
    Panels.pack(sparse(rng, (1, 64, 64), 127, 1, np.int8)).currents(levels)
    assert (digits.starts[-1] >= np.count_nonzero(levels)) == is_listed


def test_keys_may_be_written_piece_by_piece_and_be_wide(cpu):
    rng = np.random.default_rng(3)
    keys, levels = (
        sparse(rng, (2, 150, 20), 2**14, 1, np.int16).swapaxes(1, 2),
        sparse(rng, (3, 4, 20), 99, 1, np.int16),
    )
    panels = WidePanels.empty(2, 20, 150)
    for first, stop in (0, 1), (1, 70), (70, 150):
        panels.write(keys[..., first:stop], 0, first)
    np.testing.assert_array_equal(panels.currents(levels), product(levels, keys.repeat(2, axis=0)))


def at_the_edges(trace):
    """Values that just fit 32 bits, and values that just do not, with tables of every size that matters."""
    x, y = trace.input(0), trace.input(1)
    held, shift = x.saturate(2**31 - 1), y & 31
    tables = [
        (y & 255).at_most(size - 1).lookup([n * n - 50 for n in range(size)]) for size in (5, 33, 64, 200)
    ]
    wide = (y & 3).lookup([2**40, 1, -(2**31) - 1, 0])
    rounded = held.shift_round(shift), abs(held).shift_round(1), (y & 7).shift_round(shift), (y & 1) << shift
    return [*tables, wide, *rounded, abs(x), x + y, -x, x * y, held.peak() - held, x.sum(), x.bit_length()]


def test_programs_are_narrowed_only_where_nothing_is_lost(cpu):
    trace = ProgramBuilder(37)
    program, edges = trace.program(at_the_edges(trace)), [2**31 - 1, -(2**31), -1, 0, 1, 30, 31, 32, 63, 199]
    inputs = np.random.default_rng(4).choice(edges, (2, 20, 1, 37)).astype(np.int32)
    outputs, parameters = (
        np.zeros((len(program.outputs), 20, 1, 37), np.int64),
        np.zeros((0, 1, 37), np.int32),
    )
    saturations = Compiled(program, parameters, []).run(inputs, outputs, np.tile([20, 0, 0, 0, 37], (20, 1)))
    expected, counts = program.evaluate(inputs, parameters, [], 20)
    np.testing.assert_array_equal(outputs, expected)
    assert saturations == counts.sum() > 0


@pytest.fixture(scope="module")
def simulated(classifier):
    network, batch = (
        neuro.convert(classifier, zoo.sentences(32, seed=1), alpha=0.05),
        zoo.sentences(2, seed=2),
    )
    run = neuro.simulate(network, batch, backend="reference")
    return network, batch, run, neuro.estimate(run, "loihi2")


@pytest.mark.slow
@pytest.mark.parametrize("cpu", zoo.long_but(["avx2", "dotprod"], CPUS), indirect=True)
def test_a_transformer_gives_the_references_run_and_ledger(simulated, cpu):
    network, batch, reference, ledger = simulated
    run = neuro.simulate(replace(network), batch, threads=1)
    assert_same_run(run, reference)
    priced = neuro.estimate(run, "loihi2", threads=1)
    assert (priced.energy_j, priced.latency_s) == (ledger.energy_j, ledger.latency_s)


def test_a_search_for_steps_compiles_nothing_anew(classifier, monkeypatch):
    from neuro.engine import llvm

    calibration = zoo.sentences(32, seed=1)
    neuro.convert(classifier, calibration, alpha=0.051)
    monkeypatch.setattr(llvm, "compiled", lambda recipe, *_: pytest.fail(f"compiled {recipe[0]}"))
    for alpha in 0.03, 0.11:
        assert neuro.convert(classifier, calibration, alpha=alpha).conversion.alpha == alpha
