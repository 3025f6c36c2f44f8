"""Recurrences over tokens, experts, windows and stems: as people and `transformers` spell them."""

import numpy as np
import pytest
import torch
import transformers
from torch import nn
from torch.nn import functional

import neuro
from neuro.engine.pipeline.decoding import DecodeState
from support import zoo
from support.modules import HEADS, WIDTH, Model, source_output
from support.pipelines import assert_same_run, both_schedules

EXPERTS, CHOSEN, IDS = 4, 2, 50


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def converted(model, batch, alpha=0.01, **options):
    return neuro.convert(model.eval(), [batch], alpha=alpha, cache=False, **options)


def assert_follows(network, model, batch, error=0.03):
    """Hold the answers to the source's, and the native engine to the reference."""
    run = neuro.simulate(network, batch)
    assert zoo.relative_error(run.output, source_output(model, batch)) < error
    assert_same_run(*both_schedules(network, batch[:1]))
    return run


def gated(m, x):
    forget, candidate, _ = m.qkv(x).chunk(3, -1)
    state, states = torch.ones(len(x), WIDTH), []
    for f, c in zip(forget.sigmoid().unbind(1), functional.silu(candidate).unbind(1), strict=True):
        state = f * state + (1 - f) * c
        states.append(state)
    return m.out(torch.stack(states, 1))


def selective(m, x):
    rate, into, out_of = m.qkv(x).chunk(3, -1)
    state, y = x.new_zeros(len(x), WIDTH, 3), torch.empty_like(x)
    for t in range(x.shape[1]):
        decay = torch.exp(-functional.softplus(rate[:, t, :, None]) * torch.arange(1, 4))
        state = decay * state + x[:, t, :, None] * into[:, t, None, :3]
        y[:, t] = torch.einsum("bdn,bn->bd", state, out_of[:, t, :3])
    return m.out(y)


def running_sums(m, x):
    q, k, v = (part.sigmoid() for part in m.heads(x))
    sums = torch.einsum("bhtk,bhtv->bhtkv", k, v).cumsum(2)
    return m.merged(torch.einsum("bhtk,bhtkv->bhtv", q, sums) / (q * k.cumsum(2)).sum(-1, keepdim=True))


def normalised_loop(m, x):
    q, k, v = m.qkv(x).sigmoid().chunk(3, -1)
    sums, total, y = x.new_zeros(len(x), WIDTH, WIDTH), x.new_zeros(len(x), WIDTH), []
    for t in range(x.shape[1]):
        sums, total = torch.addcmul(sums, k[:, t, :, None], v[:, t, None]), total + k[:, t]
        y.append((q[:, t, :, None] * sums).sum(1) / (q[:, t] * total).sum(1, keepdim=True))
    return m.out(torch.stack(y, 1))


def masked_scores(m, x):
    q, k, v = m.heads(x)
    return m.merged((q @ k.mT).tril() @ v)


def convolving(groups, dilation=1, by_hand=False):
    reach = 2 * dilation

    def forward(m, x):
        y = m.conv(functional.pad(x.mT, (reach, 0))) if by_hand else m.conv(x.mT).relu()[..., :-reach]
        return m.out(y.mT + x)

    layer = nn.Conv1d(WIDTH, WIDTH, 3, padding=0 if by_hand else reach, dilation=dilation, groups=groups)
    return Model(forward, conv=layer)


RECURRENCES = {
    "gated": lambda: Model(gated),
    "selective": lambda: Model(selective),
    "running sums": lambda: Model(running_sums),
    "normalised loop": lambda: Model(normalised_loop),
    "masked scores": lambda: Model(masked_scores),
    "depthwise": lambda: convolving(WIDTH),
    "dilated": lambda: convolving(1, 2, by_hand=True),
    "shift": lambda: Model(lambda m, x: m.out(x - torch.cat([torch.zeros_like(x[:, :2]), x[:, :-2]], 1))),
}


def quick(names, *chosen, others=(pytest.mark.slow,)):
    return [pytest.param(name, marks=() if name in chosen else others) for name in names]


def assert_decodes_as_one_pass(network, ids):
    text = DecodeState(network)
    pieces = [network.readout.rows(text.extended(part).answer()) for part in np.split(ids, [3, 4, 5, 11])]
    np.testing.assert_array_equal(np.concatenate(pieces), neuro.simulate(network, ids[None]).output[0])


@pytest.mark.parametrize("name", quick(RECURRENCES, "selective", "depthwise"))
def test_state_lasts_past_the_calibrations_length_and_decodes_as_one_pass(name):
    model = nn.Sequential(nn.Embedding(IDS, WIDTH), RECURRENCES[name](), nn.Linear(WIDTH, IDS))
    network, ids = converted(model, torch.randint(IDS, (32, 8)), max_tokens=40), torch.randint(IDS, (3, 30))
    assert_follows(network, model, ids)
    assert_decodes_as_one_pass(network, ids[0].numpy())
    assert not network.written  # so nothing grows with the text


def test_a_states_broadcast_inputs_take_no_synapses_and_one_population():
    network = converted(Model(selective), zoo.vectors(8, 6, WIDTH), max_tokens=8)
    assert [(p.size, len(p.state)) for p in network.populations if p.state] == [(3 * WIDTH, 1)]
    assert sum(dense.weights.size for dense in network.fixed.values()) == WIDTH * (2 * WIDTH + 6)


def test_a_convolution_that_reads_later_tokens_takes_one_length():
    model = Model(lambda m, x: m.conv(x.mT)[..., 1:-1].mT, conv=nn.Conv1d(WIDTH, WIDTH, 3, padding=2))
    network = converted(model, zoo.vectors(16, 7, WIDTH))
    assert_follows(network, model, zoo.vectors(3, 7, WIDTH, seed=1))
    assert network.signature.length == 7


def test_a_matrix_on_a_loop_over_tokens_is_refused_for_that():
    def elman(m, x):
        state, states = torch.zeros_like(x[:, 0]), []
        for t in range(x.shape[1]):
            states.append(state := torch.tanh(x[:, t] + m.out(state)))
        return torch.stack(states, 1)

    with pytest.raises(neuro.NeuroError, match=r"a loop over tokens in .*goes through a Linear"):
        converted(Model(elman), zoo.vectors(4, 6, WIDTH))


def by_index(m, x):
    best, chosen = m.router(x).topk(CHOSEN)
    y = (m.weights[chosen] @ x[..., None, :, None]).squeeze(-1).relu()
    return (y * best.softmax(-1).unsqueeze(-1)).sum(-2)


def by_scatter(m, x):
    shares = m.router(x).softmax(-1)
    weights = torch.zeros_like(shares).scatter(-1, *shares.topk(CHOSEN)[::-1])
    return sum(weights[..., e, None] * (x @ m.weights[e].T).relu() for e in range(EXPERTS))


def by_comparing(m, x):
    shares, chosen = m.router(x).sigmoid().topk(CHOSEN)
    weights = [(shares * (chosen == e)).sum(-1, keepdim=True) for e in range(EXPERTS)]
    return sum(weight * (x @ m.weights[e].T).relu() for e, weight in enumerate(weights))


def every_expert(m, x):
    return torch.stack([(x @ weights.T).relu() for weights in m.weights], -2)


def by_stack(m, x):
    scores = m.router(x)
    weights = torch.full_like(scores, -torch.inf).scatter(-1, *scores.topk(CHOSEN)[::-1]).softmax(-1)
    return torch.einsum("bte,bted->btd", weights, every_expert(m, x))


def by_one_hot(m, x):
    shares, chosen = m.router(x).softmax(-1).topk(CHOSEN)
    weights = (functional.one_hot(chosen, EXPERTS) * shares[..., None]).sum(-2)
    return (weights[..., None] * every_expert(m, x)).sum(-2)


def by_gathering(m, x):
    best, chosen = m.router(x).topk(CHOSEN)
    y = every_expert(m, x).gather(2, chosen[..., None].expand(-1, -1, -1, WIDTH))
    return (y * best.softmax(-1)[..., None]).sum(2)


def test_one_expert_for_each_token_needs_no_sum():
    def switch(m, x):
        share, chosen = m.router(x).softmax(-1).topk(1)
        return x + share * (m.weights[chosen[..., 0]] @ x[..., None])[..., 0]

    model = Model(
        switch, router=nn.Linear(WIDTH, EXPERTS), weights=nn.Parameter(torch.randn(EXPERTS, WIDTH, WIDTH) / 4)
    )
    run = assert_follows(converted(model, x := zoo.vectors(8, 8, WIDTH), max_tokens=8), model, x)
    assert run.activity.dense_macs == 64 * WIDTH * (EXPERTS + WIDTH)


@pytest.mark.parametrize(
    "route", [by_index, *quick([by_scatter, by_comparing, by_stack, by_one_hot, by_gathering])]
)
def test_only_the_chosen_experts_work(route):
    weights = nn.Parameter(torch.randn(EXPERTS, WIDTH, WIDTH) / 4)
    model = Model(route, router=nn.Linear(WIDTH, EXPERTS), weights=weights)
    network = converted(model, zoo.vectors(32, 8, WIDTH), code="graded", max_tokens=20)
    x = zoo.vectors(1, 200, WIDTH, seed=1)
    ranked = model.router(x)[0].detach().sort(descending=True)
    is_clear = ranked.values[:, CHOSEN - 1] - ranked.values[:, CHOSEN] > 0.05
    x, chosen = x[:, is_clear][:, :20], ranked.indices[is_clear][:20, :CHOSEN]
    run = assert_follows(network, model, x)
    assert run.activity.dense_macs == 20 * WIDTH * (EXPERTS + CHOSEN * WIDTH)
    work = [run.activity.layers[product.layer].synops for product in network.products if product.chosen]
    np.testing.assert_allclose(np.array(work) / WIDTH**2, chosen.flatten().bincount(), rtol=0.05)


def one_key_head(m, x):
    q, k, v = m.heads(x)
    scores = torch.einsum("bhqd,bkd->bhqk", q, k[:, 0]) / 3
    return m.merged(torch.einsum("bhqk,bkd->bhqd", scores.softmax(-1), v[:, 0]))


def capped(m, x):
    q, k, v = m.heads(x)
    return m.merged((2 * torch.tanh(q @ k.mT * 2)).softmax(-1) @ v)


def rounded_by_token(m, x):
    scale = 127 / x.abs().amax(-1, keepdim=True).clamp(min=1e-5)
    return m.out((x * scale).round().clamp(-128, 127) / scale)


def by_head(m, x):
    return torch.einsum("bthi,hio->btho", x.unflatten(-1, (HEADS, -1)), m.weights).flatten(2)


OPERATORS = {
    "one key head": one_key_head,
    "capped scores": capped,
    "rounding by token": rounded_by_token,
    "weights by head": by_head,
    "centring": lambda m, x: x - x.mean(-1, keepdim=True),
    "roots and quotients": lambda m, x: m.out(x) / (1 + x * x).sqrt() + 1 / (x.exp() + 1),
    "joined channels": lambda m, x: torch.cat([x.relu().flip(-1), m.out(x).tanh()[..., :5]], -1),
}


@pytest.mark.parametrize("name", quick(OPERATORS, "one key head"))
def test_an_operator_gives_the_sources_answers(name):
    model = Model(OPERATORS[name], weights=nn.Parameter(torch.randn(HEADS, 8, 8)))
    network = converted(model, zoo.vectors(64, 8, WIDTH), max_tokens=12)
    assert_follows(network, model, zoo.vectors(4, 12, WIDTH, seed=1))


SMALL = {"vocab_size": IDS, "hidden_size": 16, "num_hidden_layers": 2}
ATTENDING = SMALL | {
    "intermediate_size": 24,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 8,
    "initializer_range": 0.15,
}
LANGUAGE_MODELS = {
    "mistral": ATTENDING | {"sliding_window": 5},
    "gemma2": ATTENDING
    | {"sliding_window": 5, "attn_logit_softcapping": 1.0, "attn_implementation": "eager"},
    "mixtral": ATTENDING | {"num_local_experts": 4, "num_hidden_layers": 1},
    "mamba": SMALL | {"state_size": 4, "initializer_range": 0.5, "time_step_min": 0.05, "time_step_max": 0.5},
    "rwkv": SMALL | {"rescale_every": 1},
    "qwen2_moe": ATTENDING
    | {
        "num_experts": 4,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": 8,
        "shared_expert_intermediate_size": 8,
    },
    "jamba": ATTENDING
    | {"num_experts": 4, "attn_layer_period": 2, "attn_layer_offset": 1, "mamba_d_state": 4},
    "recurrent_gemma": ATTENDING | {"num_hidden_layers": 3, "lru_width": 16},
    "lfm2": ATTENDING | {"full_attn_idxs": [1]},
}
SLOW, LONG = [pytest.mark.slow], [pytest.mark.slow, pytest.mark.long]


@pytest.mark.slow
@pytest.mark.parametrize("kind", quick(LANGUAGE_MODELS, "mistral", "mixtral", "mamba", others=LONG))
def test_a_language_model_is_within_its_budget_past_its_calibration_and_any_window(kind):
    config = transformers.AutoConfig.for_model(kind, **LANGUAGE_MODELS[kind])
    model, ids = transformers.AutoModelForCausalLM.from_config(config).eval(), torch.randint(3, IDS, (8, 24))
    network = neuro.convert(model, [torch.randint(3, IDS, (32, 12))], max_tokens=24, cache=False)
    source, found = (
        torch.as_tensor(y).log_softmax(-1)
        for y in (source_output(model, ids), neuro.simulate(network, ids).output)
    )
    assert (source.exp() * (source - found)).sum(-1).mean() < 1.5 * network.conversion.max_kl
    assert_same_run(*both_schedules(network, ids[:1, :9]))
    assert_decodes_as_one_pass(network, ids[0].numpy())


def swin(size):
    config = transformers.SwinConfig(
        image_size=size,
        patch_size=2,
        embed_dim=8,
        depths=[2, 1],
        num_heads=[2, 2],
        window_size=4,
        initializer_range=0.2,
    )
    model = transformers.SwinForImageClassification(config)
    for name, table in model.named_parameters():
        if "relative_position_bias" in name:
            nn.init.normal_(table)
    return model, (3, size, size)


def wav2vec2():
    stem = {"conv_dim": (8, 8), "conv_stride": (5, 2), "conv_kernel": (10, 3)}
    positions = {"num_conv_pos_embeddings": 4, "num_conv_pos_embedding_groups": 2}
    config = transformers.Wav2Vec2Config(
        **SMALL, num_attention_heads=2, intermediate_size=24, **stem, **positions
    )
    return transformers.Wav2Vec2ForCTC(config), (150,)


@pytest.mark.slow
@pytest.mark.parametrize(
    "make",
    [lambda: swin(16), wav2vec2, pytest.param(lambda: swin(20), marks=pytest.mark.long)],
    ids=["swin", "wav2vec2", "padded swin"],
)
@pytest.mark.long
def test_windows_and_stems_are_within_their_budget(make):
    model, shape = make()
    network = neuro.convert(model.eval(), [torch.randn(48, *shape)], cache=False)
    assert_follows(network, model, torch.randn(8, *shape), 2 * network.conversion.error_budget)


def test_attention_within_windows_counts_only_their_pairs():
    def windows(m, x):
        return m.merged(
            functional.scaled_dot_product_attention(*m.heads(x.roll(1, 1).reshape(-1, 4, WIDTH)))
        ).view_as(x)

    network = converted(model := Model(windows), zoo.vectors(32, 12, WIDTH))
    run = assert_follows(network, model, zoo.vectors(2, 12, WIDTH, seed=1))
    assert run.activity.dense_macs == 2 * 12 * (4 * WIDTH**2 + 2 * 4 * WIDTH)


@pytest.mark.parametrize("skips_idle", [False, True])
def test_experts_that_pick_out_their_tokens_are_told_the_spelling_that_converts(skips_idle):
    def forward(m, x):
        rows = x.flatten(0, 1)
        (weights, chosen), y = m.qkv(rows)[:, :EXPERTS].softmax(-1).topk(CHOSEN), torch.zeros_like(rows)
        if not skips_idle or (chosen == 0).any():
            token, slot = torch.where(chosen == 0)
            y.index_add_(0, token, m.out(rows[token]) * weights[token, slot, None])
        return y.view_as(x)

    with pytest.raises(neuro.NeuroError, match=r"may not pick out its own tokens.*scatter"):
        converted(Model(forward), torch.randn(4, 5, WIDTH), max_tokens=8)
