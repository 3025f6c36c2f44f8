import copy
import math

import numpy as np
import pytest
import torch
import transformers
from torch import nn
from torch.nn import functional

import neuro
from neuro.conversion.quantise import budget, search
from neuro.files import store
from support import zoo
from support.modules import HEADS, WIDTH, Model, encoder, source_output
from support.pipelines import assert_same_run, both_schedules


def spelt_out(m, x, real):
    q, k, v = m.heads(x)
    scores = (q @ k.transpose(-1, -2) / math.sqrt(8)).masked_fill(real[:, None, None] == 0, -math.inf)
    return m.merged(scores.softmax(-1) @ v)


def by_einsum(m, x, real):
    q, k, v = (part.unflatten(-1, (HEADS, -1)) for part in m.qkv(x).chunk(3, dim=-1))
    scores = torch.einsum("bihd,bjhd->bhij", q * 0.3, k) + (1.0 - real[:, None, None].float()) * -1e4
    return x + torch.einsum("bhij,bjhd->bihd", scores.softmax(-1), v).flatten(2)


def masked_mean(m, x, real):
    x, weight = spelt_out(m, x, real), real[..., None].float()
    return torch.tanh(m.out((x * weight).sum(1) / weight.sum(1).clamp(min=1e-9))).softmax(-1)


def features(seed, tokens):
    return zoo.vectors(24, tokens, WIDTH, seed=seed), zoo.real_tokens(24, tokens, seed)


def attention_layer():
    return nn.MultiheadAttention(WIDTH, HEADS, batch_first=True)


def bert(kind, **options):
    sizes = {
        "hidden_size": WIDTH,
        "num_attention_heads": HEADS,
        "intermediate_size": 24,
        "num_hidden_layers": 1,
    }
    return kind(kind.config_class(vocab_size=zoo.VOCABULARY, max_position_embeddings=20, **sizes, **options))


def sentences(seed, tokens, types=False):
    batch = zoo.sentences(24, seed, tokens)
    if types:
        batch["token_type_ids"] = batch["input_ids"] % 2
    return batch, batch["attention_mask"].bool()


def both(x, real):
    return (x, real), real


def unmasked(x, _):
    return x, None


# Each case is a model, and a function from a seed and a length to a batch and its real tokens.
CASES = {
    "bert": (lambda: bert(transformers.BertModel), lambda *a: sentences(*a, types=True)),
    "bert classifier, eager": (
        lambda: bert(transformers.BertForSequenceClassification, attn_implementation="eager"),
        sentences,
    ),
    "encoder, post-norm": (
        lambda: encoder(batch_first=True),
        lambda *a: ({"src": features(*a)[0], "src_key_padding_mask": ~features(*a)[1]}, features(*a)[1]),
    ),
    "encoder, pre-norm, tokens first": (
        lambda: encoder(norm_first=True, activation="gelu"),
        lambda *a: ((features(*a)[0].transpose(0, 1), None, ~features(*a)[1]), features(*a)[1].T),
    ),
    "encoder, tokens first, no mask": (encoder, lambda *a: (features(*a)[0].transpose(0, 1), None)),
    "bare attention": (attention_layer, lambda *a: ((features(*a)[0],) * 3, None)),
    "attention with an additive mask": (
        lambda: Model(
            lambda m, x, real: m.layer(x, x, x, torch.where(real, 0, -math.inf))[0], layer=attention_layer()
        ),
        lambda *a: both(*features(*a)),
    ),
    "fused attention": (
        lambda: Model(lambda m, x: m.merged(functional.scaled_dot_product_attention(*m.heads(x)))),
        lambda *a: unmasked(*features(*a)),
    ),
    "one head, no projections": (
        lambda: Model(lambda m, x: (x @ x.mT / 8).softmax(2) @ x),
        lambda *a: unmasked(*features(*a)),
    ),
    "spelt out": (lambda: Model(spelt_out), lambda *a: both(*features(*a))),
    "einsum": (lambda: Model(by_einsum), lambda *a: both(*features(*a))),
    "masked mean": (lambda: Model(masked_mean), lambda *a: both(*features(*a))),
    "positions and a plain mean": (
        lambda: Model(
            lambda m, x: functional.gelu(
                m.out(x) + m.table(torch.arange(x.shape[1])), approximate="tanh"
            ).mean(1),
            table=nn.Embedding(15, WIDTH),
        ),
        lambda *a: unmasked(*features(*a)),
    ),
    "padding from ids, a sigmoid, and len": (
        lambda: Model(
            lambda m, ids: spelt_out(m, m.table(ids), ids > 0).sigmoid().reshape(len(ids), -1, WIDTH),
            table=nn.Embedding(zoo.VOCABULARY, WIDTH),
        ),
        lambda *a: (sentences(*a)[0]["input_ids"], sentences(*a)[1]),
    ),
    "vectors, no tokens": (
        lambda: nn.Sequential(nn.Linear(WIDTH, 9), nn.Tanh(), nn.Linear(9, 1)),
        lambda *a: (features(*a)[0][:, 0], None),
    ),
}


@pytest.mark.parametrize("case", zoo.quick_first(2, CASES))
def test_a_model_keeps_its_answer_on_other_inputs_of_another_length(case):
    build, inputs = CASES[case]
    model = zoo.lively(build())
    network = neuro.convert(model, [inputs(seed, 7)[0] for seed in range(4)], alpha=0.02, cache=False)
    batch, real = inputs(9, 11)
    found, expected = neuro.simulate(network, batch).output, source_output(model, batch)
    assert found.shape == expected.shape
    if real is not None and found.ndim == 3:
        assert not found[~real].any()
        found, expected = found[real], expected[real]
    assert zoo.relative_error(found, expected) < 0.04  # in bare attention, int8 keys and values alone cost 3%


def test_values_are_written_without_bias():
    """Uniform attention averages rounding noise away, but it would keep a bias."""
    model = zoo.lively(Model(lambda m, x: (x @ x.mT * 1e-6).softmax(2) @ m.out(x)))
    x = zoo.vectors(4, 256, WIDTH)
    found = neuro.simulate(neuro.convert(model, [x], alpha=0.002), x).output
    step = 1.25 * 3.5 / 127
    assert np.abs((found - source_output(model, x)).mean(axis=(0, 1))).max() < step / 10


def pooled_beside_attention(m, x):
    """Two pools that are ready at different times. Here x also spikes in two codes."""
    return m.out(x).mean(1) + ((x @ x.mT).softmax(2) @ x).mean(1)


def late_partner(m, x):
    early = m.out(x)
    return (x @ x.mT).softmax(2).matmul(x)[:, 0] + early.mean(1)


@pytest.mark.parametrize(
    ("function", "arguments"), [(masked_mean, 2), (pooled_beside_attention, 1), (late_partner, 1)]
)
def test_both_schedules_agree_on_pooling(function, arguments):
    network = neuro.convert(zoo.lively(Model(function)), [features(0, 7)[:arguments]], alpha=0.02)
    assert_same_run(*both_schedules(network, tuple(part[:3] for part in features(1, 5)[:arguments])))


@pytest.mark.parametrize(
    "function",
    [
        lambda m, x: m.out(x) if x.shape[1] > 4 else m.out(x).tanh(),
        lambda m, x: m.out(x) + torch.linspace(0, 3, x.shape[1])[:, None],
        lambda m, x: m.out(x) * (1 / x.shape[1]),
    ],
)
def test_a_model_that_changes_with_the_length_is_refused(function):
    with pytest.raises(neuro.NeuroError, match="change with the length"):
        neuro.convert(Model(function), [features(0, 8)[0]], max_tokens=8)


def test_the_error_of_every_layer_is_measured(network, classifier, batch):
    errors = network.conversion.layer_errors
    assert errors.keys() == {p.name for p in network.populations if not p.per_token}
    assert all(0 < error < 0.15 for error in errors.values())
    calibration = {name: x[torch.arange(32) % 8 < 7] for name, x in zoo.sentences(32, seed=1).items()}
    found = zoo.relative_error(
        neuro.simulate(network, calibration).output, source_output(classifier, calibration)
    )
    assert errors["classifier"] == pytest.approx(found, rel=1e-3)


def test_a_coarser_step_saves_spikes_and_adds_error():
    model, x = zoo.lively(nn.Linear(WIDTH, WIDTH)), features(0, 7)[0]
    fine, coarse = (neuro.convert(model, [x], alpha=alpha) for alpha in (0.02, 0.5))
    assert neuro.simulate(coarse, x).activity.s < neuro.simulate(fine, x).activity.s / 2
    assert coarse.conversion.output_error > 5 * fine.conversion.output_error


@pytest.mark.parametrize(
    ("error_at", "low", "high"),
    [
        (lambda alpha: 0.2 * alpha, 0.18, 0.18),
        (lambda alpha: 0.5 * alpha, 0.11 / 1.05, 0.11),
        (lambda alpha: 2.0 * alpha, 0.0275 / 1.05, 0.0275),
        (lambda alpha: math.hypot(0.2, alpha), 0.03, 0.07),  # the weights alone are past the budget
    ],
)
def test_the_default_step_is_the_largest_within_the_budget(error_at, low, high):
    assert low <= budget.largest_alpha(error_at) <= high


@pytest.mark.slow
def test_one_token_of_one_sample_is_enough_to_convert():
    model, x = zoo.lively(encoder(batch_first=True)), zoo.vectors(1, 1, WIDTH)
    network = neuro.convert(model, [x], alpha=0.02)
    assert zoo.relative_error(neuro.simulate(network, x).output, source_output(model, x)) < 0.03
    assert neuro.simulate(network, zoo.vectors(2, 5, WIDTH)).output.shape == (2, 5, WIDTH)


def test_the_model_is_left_as_it_was():
    model = nn.Sequential(nn.Linear(4, 4), nn.Dropout(0.5)).double().train()
    before = copy.deepcopy(model.state_dict())
    with torch.autocast("cpu"):
        network = neuro.convert(model, [zoo.vectors(8, 3, 4)], alpha=0.02)
    assert network.conversion.output_error < 0.03
    assert all(module.training for module in model.modules())
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


def write_into_slice(m, x):
    y = m.out(x)
    y[:, :, 0].mul_(3)
    return y


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (
            lambda m, x: m.block(x).cumprod(1),
            r"(?s)softshrink in block\.1\n.*cumprod in the model's own forward",
        ),
        (
            lambda m, x: m.out(x).sin().atan2(m.block(x)),
            r"(?s)sin in the model's.*softshrink in block\.1\n.*atan2 in",
        ),
        (lambda m, x: m.block(x.sort(1)[0]), r"(?s)sort in the model's own forward.*softshrink in block\.1"),
        (lambda m, x: m.out(x) * x[:, :1], "mul in .*channels of one token"),
        (lambda m, x: m.out(x) * torch.arange(x.shape[1])[:, None], "mul in .*part of a rotation"),
        (
            lambda m, x: (x @ x.mT + (torch.arange(x.shape[1]) == 1) * -1e9).softmax(2) @ x,
            "may hide only padding",
        ),
        (lambda m, x: (x @ x.mT).softmax(1) @ x, "all the keys of one query"),
        (lambda m, x: m.out(x)[:, 1], "first or last token of each sample"),
        (lambda m, x: m.out(x) if x.sum() > 0 else x, "torch.export cannot capture"),
        (lambda m, x: m.out(x) / x.shape[1], "exported operators do not show"),
        (write_into_slice, "exported operators do not show"),
    ],
)
def test_what_has_no_spiking_form_is_named(function, message, capfd):
    model = Model(function, block=nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Softshrink()))
    with pytest.raises(neuro.NeuroError, match=message):
        neuro.convert(model, [features(0, 5)[0]])
    assert capfd.readouterr() == ("", "")


def test_a_mean_over_padding_is_refused():
    with pytest.raises(neuro.NeuroError, match=r"mean in .*takes in padding"):
        neuro.convert(Model(lambda m, x, real: spelt_out(m, x, real).mean(1)), [features(0, 5)])


def test_nan_weights_are_named():
    model = nn.Sequential(nn.Linear(4, 4))
    model[0].weight.data[1, 2] = math.nan
    with pytest.raises(neuro.NeuroError, match=r"0\.weight hold 1 NaN"):
        neuro.convert(model, [zoo.vectors(2, 3, 4)])


@pytest.mark.parametrize(
    ("calibration", "options", "message"),
    [
        ([], {}, "calibration is empty"),
        (None, {}, "iterable of batches"),
        (["a film"], {}, "holds no tensor"),
        ([torch.zeros(2, 3, 5)], {}, r"fails on a batch of input \[2, 3, 5\]"),
        ([torch.full((2, 3, 4), math.nan)], {}, "input holds NaN"),
        ([torch.ones(2, 3, 4)], {"code": "binry"}, "Did you mean 'binary'"),
        ([torch.ones(2, 3, 4)], {"alpha": -1}, "alpha must be"),
        ([torch.ones(2, 3, 4)], {"weight_bits": 9}, "weight_bits must be a whole number from 2 to 8"),
        ([torch.ones(2, 3, 4)], {"prune": 1}, "prune must be a share"),
        ([torch.ones(2, 3, 4)], {"max_kl": math.nan}, "max_kl must be a number above 0"),
        ([torch.ones(2, 3, 4)], {"max_kl": 0.1, "target_s": 1}, "max_kl and target_s each fix the step"),
        ([torch.ones(2, 3, 4)], {"method": "gradients"}, "Did you mean 'gradient'"),
        ([torch.ones(2, 3, 4)], {"rules": {"sin": "table"}}, "must be a function or 'elementwise'"),
        ([torch.ones(2, 3, 4)], {"max_tokens": 2}, "has 3 tokens, but max_tokens is 2"),
    ],
)
def test_bad_calibration_or_options_are_named(calibration, options, message):
    with pytest.raises(neuro.NeuroError, match=message):
        neuro.convert(nn.Linear(4, 4), calibration, **options)


class TestCache:
    @pytest.fixture
    def conversions(self, monkeypatch, tmp_path):
        monkeypatch.setenv("NEURO_SIM_CACHE", str(tmp_path))
        done, calibrated = [], search.convert
        monkeypatch.setattr(search, "convert", lambda *a: done.append(1) or calibrated(*a))
        return done

    def convert(self, scale=2.0, seed=0, x=0, **options):
        model = zoo.lively(Model(lambda m, x: m.out(x) * scale), seed)
        return neuro.convert(model, [features(x, 4)[0]], **options)

    def test_the_same_content_is_converted_once(self, conversions):
        first, second = self.convert(), self.convert()
        assert len(conversions) == 1
        assert_same_run(*(neuro.simulate(network, features(3, 4)[0]) for network in (first, second)))

    def test_any_change_of_content_converts_again(self, conversions):
        for change in ({}, {"scale": 3.0}, {"seed": 1}, {"x": 1}, {"alpha": 0.1}, {"cache": False}):
            self.convert(**change)
        assert len(conversions) == 6

    def test_a_damaged_entry_is_replaced(self, conversions):
        self.convert()
        next(store.folder().iterdir()).write_bytes(b"half a file")
        self.convert()
        self.convert()
        assert len(conversions) == 2

    def test_old_entries_make_room(self, conversions, monkeypatch):
        monkeypatch.setattr(store, "MAX_BYTES", 1)
        self.convert()
        self.convert(seed=1)
        assert len(list(store.folder().iterdir())) == 1

    def test_a_cache_that_cannot_be_written_is_no_error(self, conversions, tmp_path):
        (tmp_path / "conversions").write_text("a file in the way")
        assert np.isfinite(self.convert().conversion.output_error)
