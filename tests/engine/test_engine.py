import numpy as np
import pytest
import torch
from torch import nn

import neuro
from neuro.engine.pipeline.shares import even_shares
from neuro.network.pipeline.host import Tokens
from support import zoo
from support.pipelines import assert_same_run, both_schedules, take


def test_both_schedules_give_the_same_spikes_outputs_and_counts(network, batch):
    fast, plain = both_schedules(network, batch)
    assert_same_run(fast, plain)
    assert len(plain.spikes) == 14  # the input, six in each block, and the head
    assert all(len(spikes.ticks) for spikes in plain.spikes.values())


def test_overflow_saturates_and_is_counted_alike_in_both_schedules():
    model = zoo.lively(nn.Sequential(nn.Linear(5, 9), nn.ReLU(), nn.Linear(9, 3)))
    x = zoo.vectors(4, 6, 5)
    network = neuro.convert(model, [x])
    assert neuro.simulate(network, x).activity.saturations == 0

    fast, plain = both_schedules(network, x * 1e12)
    assert_same_run(fast, plain)
    assert fast.activity.layers["input"].saturations == 2 * x.numel()  # as 24-bit state, then in the code
    np.testing.assert_array_equal(np.sign(fast.levels["input", 0]), x.flatten(0, 1).sign())


def test_both_schedules_agree_on_levels_wider_than_sixteen_bits():
    x = zoo.vectors(3, 4, 6)
    x[:, 0] *= 5000
    network = neuro.convert(zoo.lively(nn.Linear(6, 4)), [x], alpha=0.05)
    fast, plain = both_schedules(network, x)
    assert np.abs(fast.levels["input", 0]).max() > 2**16
    assert_same_run(fast, plain)


def test_results_do_not_depend_on_batch_size(network):
    batch = zoo.sentences(40, seed=3)  # more than one block of rows
    whole = neuro.simulate(network, batch)
    parts = [neuro.simulate(network, take(batch, rows)) for rows in (slice(1), slice(1, 8), slice(8, None))]
    np.testing.assert_array_equal(np.concatenate([part.output for part in parts]), whole.output)
    assert parts[0].activity + parts[1].activity + parts[2].activity == whole.activity


def test_results_do_not_depend_on_order(network, batch):
    order = [3, 0, 4, 2, 1]
    shuffled, run = neuro.simulate(network, take(batch, order)), neuro.simulate(network, batch)
    np.testing.assert_array_equal(shuffled.output, run.output[order])
    assert shuffled.activity == run.activity


def test_results_do_not_depend_on_padding(network, batch):
    mask = nn.functional.pad(batch["attention_mask"], (0, 20))  # wider than the model's positions
    ids = torch.where(mask == 1, nn.functional.pad(batch["input_ids"], (0, 20)), 10**6)
    assert_same_run(
        neuro.simulate(network, (ids, mask), record=True), neuro.simulate(network, batch, record=True)
    )


@pytest.mark.parametrize("threads", [2, 3, 7])
def test_results_do_not_depend_on_threads(network, threads):
    batch = zoo.sentences(40, seed=3)
    assert_same_run(
        neuro.simulate(network, batch, threads=threads), neuro.simulate(network, batch, threads=1)
    )


def test_dense_work_leaves_out_padding_and_dead_work(network, batch):
    n, width, hidden = batch["attention_mask"].sum(dim=1).numpy(), 21, 37
    per_query = 2 * width**2 + 2 * width * hidden + 2 * width * n  # Q, output, MLP, and both products
    keys_and_values = 2 * width**2 * n
    expected = (n * per_query + keys_and_values) + (per_query + keys_and_values) + width * (width + 3)
    assert neuro.simulate(network, batch).activity.dense_macs == expected.sum()


def test_a_raster_holds_the_spikes(network, batch):
    run = neuro.simulate(network, batch, record=["embeddings"])
    raster = run.spikes["embeddings"].dense()
    assert raster.shape[1:] == (5, 21)
    assert np.count_nonzero(raster) == run.activity.layers["embeddings"].spikes


IDS = np.array([[5, 6, 7]])


@pytest.mark.parametrize(
    ("given", "options", "message"),
    [
        (IDS[0], {}, r"shape \(3,\)"),
        (IDS * 1.0, {}, "whole numbers"),
        (IDS + 100, {}, "holds 105.*0 to 49"),
        (-IDS, {}, "holds -5"),
        (np.ones((1, 13), int), {}, "13 tokens; the network takes 12"),
        (np.ones((0, 3), int), {}, "empty"),
        ([[1, 2], [3]], {}, "different lengths"),
        (["a film"], {}, "Tokenize text first"),
        ((IDS, IDS * 0), {}, "all padding"),
        ((IDS, np.array([[0, 1, 1]])), {}, "Pad on the right"),
        ((IDS, np.array([[1, 0.5, 0]])), {}, "attention_mask holds 0.5"),
        ((IDS, np.ones((1, 4))), {}, "padding mask must be"),
        ({"attention_mask": IDS}, {}, "no 'input_ids'"),
        ({"input_ids": IDS, "atention_mask": IDS}, {}, "Did you mean 'attention_mask'"),
        (IDS, {"threads": 0}, "threads must be"),
        (IDS, {"backend": "nativ"}, "Did you mean 'native'"),
        (IDS, {"record": ["embedings"]}, "Did you mean 'embeddings'"),
        (IDS, {"steps": 10}, "sets its own ticks"),
    ],
)
def test_a_bad_batch_or_option_is_named(network, given, options, message):
    with pytest.raises(neuro.NeuroError, match=message):
        neuro.simulate(network, given, **options)


@pytest.mark.parametrize(
    ("lengths", "threads", "edges"),
    [([5, 4, 1, 8], 2, [0, 2, 4]), ([9, 1, 1], 2, [0, 3]), ([3, 3], 3, [0, 2]), ([2, 2, 2], 1, [0, 3])],
)
def test_threads_take_whole_samples_only_if_those_share_out_evenly(lengths, threads, edges):
    tokens = Tokens(np.arange(9) < np.array(lengths)[:, np.newaxis], {})
    assert even_shares(tokens, threads) == [*map(slice, edges, edges[1:])]
