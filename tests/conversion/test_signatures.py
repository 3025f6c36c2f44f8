"""Whatever shaped a trace is either followed, or fixed so that another value is refused."""

import numpy as np
import pytest
import torch
import transformers
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import neuro
from neuro import memory
from neuro.conversion import convert
from neuro.conversion.batches import batches_of
from neuro.conversion.options import Options
from support import zoo
from support.modules import WIDTH, Model, encoder, source_output

X = zoo.vectors(6, 8, WIDTH)
MASK = zoo.real_tokens(6, 8, seed=0)


def graph_of(model, *batches, **options):
    return convert.read(zoo.lively(model), batches, Options(**options)).graph


def assert_follows(graph, model, batch):
    expected = source_output(model, batch)
    found = graph.answer([graph.unpad(batch)]).numpy()
    np.testing.assert_allclose(found, expected.reshape(found.shape), atol=1e-4)


class Optional(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(WIDTH, 3)

    def forward(self, x, mask=None, gain=1.0, squash=False, state=None):
        y = self.layer(x) * gain
        y = y.tanh() if squash else y
        return y.mean(1) if mask is None else (y * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)


@pytest.fixture(scope="module")
def doubled(tmp_path_factory):
    """A network that was converted with a gain of 2 and no mask, after a trip through its file."""
    model, path = zoo.lively(Optional()), tmp_path_factory.mktemp("signature") / "net.safetensors"
    neuro.convert(model, [{"x": X, "mask": None, "gain": 2, "squash": False}], alpha=0.01).save(path)
    return model, neuro.load(path)


@pytest.mark.parametrize(
    "same", [{"gain": 2.0}, {"gain": torch.tensor(2)}, {"gain": np.float32(2), "mask": None, "squash": False}]
)
def test_the_values_of_calibration_are_taken_however_they_are_spelt(doubled, same):
    model, network = doubled
    found = neuro.simulate(network, {"x": X} | same).output
    assert zoo.relative_error(found, source_output(model, {"x": X, "gain": 2})) < 0.02


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"gain": 2, "mask": MASK}, "converted with mask=None, and this batch has an array of shape"),
        ({"gain": 3}, "converted with gain=2, and this batch has 3"),
        ({"gain": 2, "squash": True}, "converted with squash=False, and this batch has True"),
        ({}, "gain=2, which is not the model's default"),
    ],
)
def test_any_other_value_is_refused(doubled, other, message):
    with pytest.raises(neuro.NeuroError, match=message):
        neuro.simulate(doubled[1], {"x": X} | other)


def test_calibration_batches_must_agree_on_them_and_hold_no_state():
    with pytest.raises(neuro.NeuroError, match="gain=2, and this batch has 3"):
        graph_of(Optional(), (X, None, 2), (X, None, 3))
    with pytest.raises(neuro.NeuroError, match="argument state is a tuple"):
        graph_of(Optional(), {"x": X, "state": (X, X)})


def test_a_mask_in_any_calibration_batch_is_followed_and_may_be_left_out():
    graph = graph_of(model := Optional(), {"x": X.repeat(2, 2, 1), "mask": None}, {"x": X, "mask": MASK})
    assert_follows(graph, model, {"x": X, "mask": MASK})
    assert_follows(graph, model, {"x": X})


def test_a_mask_whose_absence_changes_the_model_is_required():
    def pooled(m, x, mask=None):
        return m.out(x)[:, 0] if mask is None else (m.out(x) * mask[..., None]).sum(1)

    graph = graph_of(model := Model(pooled), (X, MASK))
    assert_follows(graph, model, (X, MASK))
    with pytest.raises(neuro.NeuroError, match="has no 'argument_1'"):
        graph.unpad(X)


def test_a_scalar_tensor_and_a_shape_that_the_model_reads_are_fixed():
    model = Model(lambda m, x, heat, other: m.out(x) / heat * other.shape[0])
    graph = graph_of(model, (X, torch.tensor(2.0), torch.zeros(3)))
    assert_follows(graph, model, (X, torch.tensor(2.0), torch.ones(3)))
    for others, message in (((3, [0] * 3), "has 3"), ((2, [0] * 5), r"has an array of shape \[5\]")):
        with pytest.raises(neuro.NeuroError, match=message):
            graph.unpad((X, *others))


def test_a_mask_is_taken_in_just_the_forms_that_the_model_reads_alike():
    graph = graph_of(model := Optional(), (X, MASK))
    for mask in (MASK.long(), MASK.float()):
        assert_follows(graph, model, (X, mask))
    with pytest.raises(neuro.NeuroError, match="reads additive masks in another way"):
        graph_of(Model(lambda m, x, mask: (x * mask[..., None]).sum(1)), (X, MASK)).unpad((X, -1e4 * MASK))


@pytest.mark.parametrize("pad_id", [0, 7])
def test_a_model_that_finds_its_padding_when_it_has_no_mask_needs_one(pad_id):
    def summed(m, ids, mask=None):
        return (m.table(ids) * (ids != m.pad_id if mask is None else mask)[..., None]).sum(1)

    model, ids = Model(summed, table=nn.Embedding(20, 4), pad_id=pad_id), torch.arange(8, 20).view(2, 6)
    assert graph_of(model, (ids, torch.ones_like(ids))).signature.required == ("argument_1",)


def test_a_model_of_one_length_is_checked_at_that_length():
    place = zoo.vectors(8, WIDTH)
    masked = Model(lambda m, x, mask: ((x + place) * mask[..., None]).sum(1))
    assert graph_of(masked, (X, MASK)).signature.other_masks == ("additive",)
    with pytest.raises(neuro.NeuroError, match="or the batch size"):
        graph_of(Model(lambda m, x: m.out(x + place) if x.shape[0] > 1 else x + place), X)


def test_a_tuple_follows_forward_and_a_default_is_fixed_too():
    graph = graph_of(model := Optional(), {"mask": MASK, "x": X})
    assert_follows(graph, model, (X, MASK, 1))
    with pytest.raises(neuro.NeuroError, match="gain=1, and this batch has None"):
        graph.unpad({"x": X, "gain": None})


def test_bytes_are_refused_by_a_model_that_scales_them():
    model, pixels = Model(lambda m, x: m.out(x / 255 if x.dtype == torch.uint8 else x)), X.abs().byte()
    assert graph_of(nn.Linear(WIDTH, 2), pixels).signature.floats == ()
    with pytest.raises(neuro.NeuroError, match="holds uint8"):
        neuro.convert(model, [pixels])


def test_a_model_may_write_into_its_argument():
    graph = graph_of(model := Model(lambda m, x: m.out(x.add_(1))), X)
    np.testing.assert_allclose(
        graph.answer([graph.unpad(X)]), model.out(X + 1).flatten(0, 1).detach(), atol=1e-5
    )


@pytest.mark.parametrize(
    ("is_other", "most"),
    [
        (lambda n: n > 20, 20),
        (lambda n: n == 13, 12),
        (lambda n: n % 11 == 0, 10),
    ],
)
def test_a_network_ends_at_the_length_where_its_model_switches(is_other, most):
    model = Model(lambda m, x: m.out(x).tanh() if is_other(x.shape[1]) else m.out(x))
    graph = graph_of(model, X)
    assert graph.max_tokens == most
    assert_follows(graph, model, zoo.vectors(2, most, WIDTH))


def test_padding_cannot_carry_a_batch_past_the_switch():
    model = Model(lambda m, x, real: (m.out(x) * real[..., None]).sum(1) * (1 + (x.shape[1] > 20) * 1))
    graph, wide = graph_of(model, (X, MASK)), zoo.vectors(1, 21, WIDTH)
    assert_follows(graph, model, (wide[:, :20], torch.arange(20)[None] < 5))
    with pytest.raises(neuro.NeuroError, match=r"21 tokens wide.*more than 20"):
        graph.unpad((wide, torch.arange(21)[None] < 5))


def test_a_model_that_treats_one_token_apart_takes_two_or_more():
    graph = graph_of(model := Model(lambda m, x: x if x.shape[1] == 1 else m.out(x)), X)
    assert_follows(graph, model, X[:, :2])
    with pytest.raises(neuro.NeuroError, match="fewer than 2"):
        graph.unpad(X[:, :1])


@pytest.mark.parametrize(
    "is_other", [lambda x: x.shape[0] == 1, lambda x: x.shape[0] > 100, lambda x: len(x) > 32]
)
def test_a_model_that_changes_with_the_batch_size_is_refused(is_other):
    with pytest.raises(neuro.NeuroError, match="or the batch size"):
        graph_of(Model(lambda m, x: m.out(x).tanh() if is_other(x) else m.out(x)), X)


def test_a_model_that_remembers_its_calls_is_refused():
    def drifting(m, x):
        m.drift.add_(0.1)
        return m.out(x) + m.drift

    (model := Model(drifting)).register_buffer("drift", torch.zeros(WIDTH))
    with pytest.raises(neuro.NeuroError, match="state that lasts from one call to the next"):
        graph_of(model, X)
    assert not model.drift.any()


@pytest.mark.slow
def test_long_rope_holds_on_the_side_of_its_switch_that_is_asked_for():
    def build():
        factors = {"short_factor": [1.0] * 3, "long_factor": [8.0] * 3}
        rope = {"rope_type": "longrope", "rope_theta": 1e4, "original_max_position_embeddings": 12} | factors
        sizes = {
            "num_hidden_layers": 1,
            "original_max_position_embeddings": 12,
            "max_position_embeddings": 40,
        }
        return zoo.llama(transformers.Phi3ForCausalLM, rope_parameters=rope, pad_token_id=0, **sizes)

    ids = zoo.sentences(4, 0, 12)["input_ids"]
    graph = graph_of(model := build(), ids[:, :9])
    assert graph.max_tokens == 12
    assert_follows(graph, build(), ids)
    wide = ids.repeat(1, 2)
    with pytest.warns(UserWarning, match="fewer than 13 tokens"):
        network = neuro.convert(model, [wide[:, :15], ids[:, :9]], alpha=0.01)
    assert (network.signature.widths, network.max_tokens) == ((13, None), 1024)
    graph = graph_of(model, ids[:, :9], max_tokens=24)
    for width in (13, 24):
        assert_follows(graph, build(), wide[:, :width])
    with pytest.raises(neuro.NeuroError, match="fewer than 13"):
        graph.unpad(ids)


@pytest.mark.slow
@pytest.mark.long
def test_dynamic_rope_holds_up_to_its_switch():
    def build():
        rope = {"rope_type": "dynamic", "rope_theta": 1e4, "factor": 4.0}
        sizes = {"num_hidden_layers": 1, "max_position_embeddings": 12}
        return zoo.llama(transformers.LlamaForCausalLM, rope_parameters=rope, **sizes)

    ids = zoo.sentences(4, 0, 12)["input_ids"]
    graph = graph_of(model := build(), ids)
    assert (graph.max_tokens, graph.signature.widths) == (12, (1, 12))
    assert_follows(graph, build(), ids[:, :7])
    with pytest.raises(neuro.NeuroError, match="max_tokens is 16, but past 12 tokens"):
        graph_of(model, ids[:, :9], max_tokens=16)
    with pytest.raises(neuro.NeuroError, match="Calibrate on at most 12 tokens"):
        graph_of(model, ids.repeat(1, 2))


def test_a_branch_on_positions_is_followed_and_one_on_values_is_refused():
    model = Model(lambda m, x: m.out(x).tanh() if torch.arange(x.shape[1]).max() == 17 else m.out(x))
    graph = graph_of(model, X)
    assert graph.max_tokens == 17
    assert_follows(graph, model, zoo.vectors(2, 17, WIDTH))
    with pytest.raises(neuro.NeuroError, match="depend on the input's values"):
        graph_of(Model(lambda m, x: m.out(x).tanh() if x.max() > 100 else m.out(x)), X)


def test_a_length_that_cannot_fit_in_memory_is_refused_at_once(monkeypatch):
    monkeypatch.setattr(memory, "free_bytes", lambda: 2**30)
    attending = Model(lambda m, x: nn.functional.scaled_dot_product_attention(*m.heads(x)).sum(1))
    with pytest.raises(neuro.NeuroError, match=r"16,384 tokens would take .* Lower max_tokens"):
        graph_of(attending, X, max_tokens=16384)
    assert graph_of(nn.Linear(WIDTH, 2), X, max_tokens=16384).max_tokens == 16384
    with pytest.raises(neuro.NeuroError, match="Lower max_tokens"):
        graph_of(nn.Linear(WIDTH, 2), X, max_tokens=10**9)
    with pytest.raises(neuro.NeuroError, match="Give fewer batches"):
        batches_of(None, iter(lambda: torch.empty(2**22), None))


class WithLabels(nn.Linear):
    def forward(self, x, labels=None):
        return super().forward(x) if labels is None else super().forward(x).sum()


@pytest.mark.parametrize(
    "model", [nn.Linear(WIDTH, 2), WithLabels(WIDTH, 2), encoder(batch_first=True), Model(lambda m, x: x)]
)
def test_a_loaders_labels_are_left_out(model):
    batches = batches_of(model, DataLoader(TensorDataset(X, torch.arange(6)), 4))
    assert [[part.shape for part in batch] for batch in batches] == [[(4, 8, WIDTH)], [(2, 8, WIDTH)]]


def test_a_loaders_mask_is_kept():
    (batch,) = batches_of(Optional(), DataLoader(TensorDataset(X, MASK), 6))
    assert torch.equal(batch[1], MASK)
