"""A sketch's expected counts, against the tallies of runs and against closed forms."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers
from torch import nn

import neuro
from neuro.cost import devices, estimate
from neuro.cost.chip.model import ChipModel
from neuro.cost.counting.activations import Activations
from neuro.cost.mapping import mapper
from neuro.cost.mapping.options import MappingOptions
from neuro.cost.mapping.pipeline import folding
from neuro.cost.sketch.firing import FiringRate
from neuro.engine.run import Activity, PipelineRun
from neuro.errors import InputError, MappingError
from neuro.network.pipeline.parts import Signal
from neuro.network.pipeline.timetable import Timetable
from neuro.network.pipeline.weights import Weights
from support import tiny_attention, zoo

CHIPS = ["loihi2", "transformorphic"]
TOKENS = 48

pytestmark = pytest.mark.filterwarnings("ignore::neuro.NeuroWarning")  # random weights convert badly


def config(width, blocks, **more):
    sizes = {"hidden_size": width, "intermediate_size": 3 * width, "num_hidden_layers": blocks}
    return (
        {"model_type": "llama", "vocab_size": 96, "num_attention_heads": 4, "num_key_value_heads": 2}
        | sizes
        | more
    )


def simulated(width, blocks, code="graded"):
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.for_model(**config(width, blocks))
    )
    ids = torch.randint(3, 96, (5, TOKENS))
    return neuro.simulate(neuro.convert(model.eval(), [ids[1:]], code, alpha=0.2, max_tokens=TOKENS), ids[:1])


@pytest.fixture(scope="module")
def run():
    return simulated(32, 2)


@pytest.fixture(scope="module")
def deep():
    return neuro.sketch(config(64, 12), 1000, "graded", s=0.5)


@pytest.fixture
def small_cores(tmp_path):
    """A chip on which a tiny model takes many cores, in which sending and receiving take time too."""
    path = tmp_path / "small.yaml"
    path.write_text(
        "extends: loihi2\ncapacity: {core_synapse_bytes: 4096, cores: 16, mesh_rows: 2}\n"
        "time: {receive_ns: 2, send_ns: 2, barrier_per_chip_ns: 10}"
    )
    return path


def counts(ledger):
    return {(row.layer, row.event): row.count for row in ledger.rows}


def costs(ledger):
    return [ledger.energy_j, ledger.latency_s, ledger.saturated_energy_j, ledger.throughput_per_s]


def without_zeros(network, lengths):
    """A made-up run in which every weight is 1, and so is every level that exists."""
    ones = {
        p: replace(p, weights=Weights.of(np.ones(p.weights.shape, np.int8))) for p in network.fixed.values()
    }
    network = replace(network, projections=tuple(ones.get(p, p) for p in network.projections))
    timetable, levels = Timetable(network, lengths), {}
    for population in network.populations:
        first, stop = (edge[:, np.newaxis] for edge in timetable.working(population))
        neurons = np.arange(population.in_use(lengths).max() // population.groups)
        in_use = np.tile((first <= neurons) & (neurons < stop), population.groups).astype(np.int16)
        levels |= {Signal(population.name, output): in_use for output in range(len(population.outputs))}
    return PipelineRun(
        network=network, activity=Activity(), output=np.empty(0), lengths=lengths, levels=levels
    )


@pytest.mark.parametrize("chip", ["small cores", "transformorphic"])
def test_where_every_neuron_fires_the_expected_counts_are_the_tallies(run, chip, small_cores):
    device = devices.load(small_cores if chip == "small cores" else chip)
    options = MappingOptions(cores="fewest", placement="row-major")
    full = without_zeros(run.network, np.array([20]))
    sketch, layout = neuro.sketch(full.network, 20, s=1), mapper.of(full.network).layout(device, options)
    tallied = {
        sketch: estimate.on_chip(full, device, 1, options),
        sketch.prefill(12): estimate.phase_on_chip(Activations.prefill(full, 12), layout, device, 1),
        sketch.decode(12): estimate.phase_on_chip(
            Activations.decode(full, np.array([11])), layout, device, 1
        ),
    }
    for phase, ledger in tallied.items():
        expected = estimate.on_chip(phase, device, 1, options)
        assert counts(expected) == pytest.approx(counts(ledger))
        assert costs(expected) == pytest.approx(costs(ledger))


@pytest.mark.parametrize("chip", CHIPS)
def test_a_sketch_of_linear_attention_expects_the_products_of_its_keys_and_values(chip):
    """Three of the four levels of the keys are not zero, and all the values'. The queries send 4 spikes."""
    run = neuro.simulate(tiny_attention.linear(), tiny_attention.TOKENS)
    sketch = neuro.sketch(run.network, tiny_attention.TOKENS, like=run)
    assert sketch.activity.layers["context"].synops == 2 * 4 * 3 / 4 + 4 * 2
    assert counts(neuro.estimate(sketch, chip))["context", "synop"] == 14


@pytest.mark.slow
@pytest.mark.parametrize("chip", CHIPS)
def test_a_sketch_of_a_convolution_agrees_with_its_run(chip):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, 4, 3, padding=1))
    images = torch.randn(4, 3, 8, 8)
    run = neuro.simulate(neuro.convert(model, [images], "graded", alpha=0.1), images)
    sketch, mapping = (
        neuro.sketch(run.network, images, like=run),
        {"tokens_per_slot": 8} if chip == "loihi2" else None,
    )
    assert sketch.activity.synops == pytest.approx(run.activity.synops, rel=0.03)
    expected, counted = (neuro.estimate(each, chip, mapping=mapping) for each in (sketch, run))
    assert (expected.samples, costs(expected)) == (4, pytest.approx(costs(counted), rel=0.1))


@pytest.mark.slow
@pytest.mark.parametrize("code", zoo.long_but(["graded"], ["graded", "binary"]))
def test_a_sketch_agrees_with_its_own_run_and_predicts_a_larger_sibling(code):
    small, large = simulated(32, 2, code), simulated(64, 3, code)
    for shape, run, error in (((32, 2), small, 0.1), ((64, 3), large, 0.2)):
        sketch = neuro.sketch(config(*shape), TOKENS, like=small)
        assert sketch.activity.dense_macs == run.activity.dense_macs
        for chip in CHIPS:
            assert costs(neuro.estimate(sketch, chip)) == pytest.approx(
                costs(neuro.estimate(run, chip)), rel=error
            )
        assert costs(neuro.estimate(sketch, "h100")) == pytest.approx(costs(neuro.estimate(run, "h100")))


@pytest.mark.parametrize(("prune", "bits"), [(None, 8), (0.4, 2)])
def test_a_stated_s_is_that_of_the_ledger(run, prune, bits):
    sketch = neuro.sketch(run.network, TOKENS, s=0.3, prune=prune, weight_bits=bits)
    assert sketch.activity.s == pytest.approx(0.3, rel=0.02)
    for chip in CHIPS:
        synops = sum(row.count for row in neuro.estimate(sketch, chip).rows if row.event == "synop")
        assert synops == pytest.approx(sketch.activity.synops, rel=0.001)


def test_a_stated_s_above_1_spreads_over_the_ticks_of_the_binary_code():
    sketch = neuro.sketch(tiny_attention.linear(), tiny_attention.TOKENS, s=1.1, prune=0)
    firing = sketch.network.firing[Signal("x", 0)]
    assert firing.rate == pytest.approx(1.1)
    assert (firing.by_tick > 0).all()
    assert firing.active < 1


def test_attention_s_rate_goes_on_as_a_power_of_the_context():
    def factor(*factors):
        return FiringRate(np.ones(1), 1, np.array([16.0, 64]), np.array(factors)).factor(
            np.array([1, 32, 1024])
        )

    assert factor(1, 0.5) == pytest.approx([1, 0.5**0.5, 0.125])
    assert factor(1, 2)[-1] == pytest.approx(2)  # the share that fires never grows
    assert factor(1, 0.01)[-1] == pytest.approx(0.01 / 16)  # and a query's spikes never fall


@pytest.mark.slow
@pytest.mark.long
def test_excerpts_and_a_few_blocks_stand_for_the_whole(deep, small_cores, monkeypatch):
    """The ordinary schedule counts every token on every core. Placement differs, and with it the hops."""
    chip, options = devices.load(small_cores), MappingOptions(cores="fewest", placement="row-major")
    whole, model = mapper.of(deep.network).layout(chip, options), ChipModel(chip)
    mapper.forget_layouts(deep.network)
    monkeypatch.setattr(folding, "MAPPED_WHOLE", 200)
    for phase in (deep, deep.prefill(), deep.prefill(40), deep.decode(), deep.decode(10)):
        work = phase.work(phase.lengths)
        counted = model.price(mapper.usage_of(work, whole.mapped, model, 1))
        unfolded = estimate.on_chip(phase, chip, 1, options)
        assert len(unfolded.placement) < len(counted.placement) / 2
        assert (unfolded.cores, unfolded.chips) == (counted.cores, counted.chips)
        assert unfolded.on_chip.core_ticks == counted.on_chip.core_ticks
        assert costs(unfolded) == pytest.approx(costs(counted), rel=0.1)
        on_cores = {
            key: n for key, n in counts(counted).items() if "hop" not in key[1] and key[0] != "(device)"
        }
        assert {key: counts(unfolded)[key] for key in on_cores} == pytest.approx(on_cores, rel=0.03)
    with pytest.raises(MappingError, match="takes the fewest cores"):
        neuro.estimate(deep, small_cores, mapping={"chips": 1000})


def test_a_layer_wider_than_a_core_s_axons_shares_them(tmp_path):
    """With an axon each, every layer would need six times the slices of the one after it."""
    with torch.device("meta"):
        model = nn.Sequential(*(part for _ in range(4) for part in (nn.Linear(100, 100), nn.ReLU())))
    sketch, path = neuro.sketch(model, torch.zeros(2, 100), "graded", s=0.5), tmp_path / "few.yaml"
    path.write_text("extends: loihi2\ncapacity: {core_axons_out: 16, core_synapse_bytes: 625}")
    placement = neuro.estimate(sketch, path, mapping={"cores": "fewest"}).placement
    assert [len(cores) for cores in placement.values()][1:] == [16] * 4  # blocks of 25 by 25
    assert "shared_axons" in mapper.of(sketch.network).features(devices.load(path), MappingOptions())
    path.write_text(f"{path.read_text()}\nsupports: {{shared_axons: false}}")
    with pytest.raises(MappingError, match="core_axons_out"):
        neuro.estimate(sketch, path)


def test_a_sketch_says_that_it_is_one_and_has_nothing_that_is_simulated(run):
    sketch = neuro.sketch(run.network, TOKENS, like=run)
    assert repr(sketch).startswith("<Sketch of 1 samples, expected S = 0.")
    for name in ("output", "outputs", "levels", "spikes"):
        with pytest.raises(neuro.NeuroError, match="A sketch has no"):
            getattr(sketch, name)
    for device in ("transformorphic", "h100"):
        ledger, real = neuro.estimate(sketch, device), neuro.estimate(run, device)
        assert (ledger.is_sketch, ledger.at_full_load.is_sketch, real.is_sketch) == (True, True, False)
        assert repr(ledger).startswith("<Ledger of a sketch for")
        with pytest.raises(InputError, match="does not add"):
            ledger + real


def test_samples_of_several_lengths_cost_their_mean(network, batch):
    sketch = neuro.sketch(network, batch, s=0.5)
    alone = [
        neuro.estimate(type(sketch)(sketch.network, np.array([n])), "transformorphic") for n in sketch.lengths
    ]
    assert len(set(sketch.lengths)) > 1
    assert neuro.estimate(sketch, "transformorphic").energy_j == pytest.approx(
        np.mean([x.energy_j for x in alone])
    )
    with pytest.raises(InputError, match="Only a causal language model"):
        sketch.decode()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "needs firing rates"),
        ({"s": 0}, "s must be a number above 0"),
        ({"s": 1.5}, "s is 1.5: that takes .* up to 1"),
        ({"like": "run"}, "like must be"),
        ({"s": 0.5, "code": "binary"}, "converted with 'graded'"),
        ({"s": 0.5, "weight_bits": 9}, "weight_bits"),
    ],
)
def test_a_mistake_is_named(run, options, words):
    with pytest.raises(InputError, match=words):
        neuro.sketch(run.network, TOKENS, **options)


def test_what_a_sketch_cannot_give_is_refused(run):
    sketch = neuro.sketch(run.network, TOKENS, s=0.5)
    stranger = neuro.simulate(tiny_attention.linear(), tiny_attention.TOKENS)
    refused = {
        "has no layer such as": lambda: neuro.sketch(run.network, TOKENS, like=stranger),
        "sized for 48 tokens": lambda: sketch.decode(49),
        "analog tiles": lambda: neuro.estimate(sketch, "pcm-analog"),
        "Huffman": lambda: neuro.estimate(sketch, "loihi2", mapping={"messages": "huffman"}),
        "can guide": lambda: neuro.estimate(sketch, "loihi2", guide=run),
        "no values": lambda: neuro.simulate(sketch.network, zoo.real_tokens(1, 4, 0).long() + 3),
    }
    for words, call in refused.items():
        with pytest.raises(neuro.NeuroError, match=words):
            call()
