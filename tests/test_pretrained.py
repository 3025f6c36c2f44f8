"""The README's claims for pretrained models, at their full size."""

import lzma
from dataclasses import replace

import pytest
import transformers

import accuracy
import archives
import neuro
from neuro.experiment import waypoints
from neuro.experiment.compressor import Compressor
from neuro.experiment.schema import Experiment
from neuro.files import bundled
from support.pipelines import assert_same_run, both_schedules

pytestmark = pytest.mark.slow

DATA = bundled.ROOT / "experiments/data"
DISTILBERT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
DISTILGPT2, WHISPER = "distilbert/distilgpt2", "openai/whisper-tiny"
TO_GERMAN = 'model.prefix="translate English to German: "'


def on_sst2(public_data, out, **settings):
    files = {"data.path": "dev.tsv", "calibration.path": "train-sample.tsv"}
    paths = {key: str(public_data / "sst2" / name) for key, name in files.items()}
    return neuro.run("attn", out, overrides=paths | {"baselines": "h100"} | settings)


def test_distilbert_keeps_its_accuracy_on_sst2_at_the_stated_cost(public_data, tmp_path, monkeypatch):
    """Pruning differs by CPU, and so do the 25 or so answers that change. That is 0.6 points of accuracy."""
    others = waypoints._others  # the search's other networks are not checked below, so they are not scored
    monkeypatch.setattr(waypoints, "_others", lambda model, *rest: others(replace(model, tried=()), *rest))
    result = on_sst2(public_data, tmp_path)
    quality, (plain, *_) = result["quality"], result["sparsification"]["waypoints"]
    assert (quality["samples"], quality["source"]) == (872, 794 / 872)
    assert quality["kl"] <= 0.1
    assert quality["agreement"] >= 0.955
    assert quality["spiking"] == pytest.approx(quality["source"], abs=0.02)
    assert result["activity"]["s"] <= 0.25
    ours, twin = result["control"]["spiking"], result["control"]["int8"]
    assert ours["energy_j"] < min(0.65 * plain["twin"]["energy_j"], 1.01 * twin["energy_j"])
    assert result["hardware"]["loihi2"]["energy_j"] < 0.55 * plain["hardware"]["loihi2"]["energy_j"]

    assert plain["quality"]["kl"] <= 0.02
    assert plain["quality"]["agreement"] >= 0.975
    assert plain["s"] == pytest.approx(0.65, abs=0.02)
    on_chips = [plain["hardware"][name]["energy_j"] for name in ("loihi2", "transformorphic")]
    assert [*on_chips, plain["twin"]["energy_j"]] == pytest.approx([63e-3, 0.48e-3, 0.44e-3], rel=0.05)
    alone = plain["baselines"]["h100"]
    assert (alone["energy_j"], alone["latency_s"]) == pytest.approx((0.022, 0.000131), rel=0.02)


@pytest.mark.long
def test_distilbert_keeps_its_accuracy_as_binary_spikes(public_data, tmp_path):
    """Calibration varies a little by CPU. If only the accuracy fails, KL and agreement show it for chance."""
    result = on_sst2(public_data, tmp_path, convert={"code": "binary"}, hardware="loihi2")
    quality, chip = result["quality"], result["hardware"]["loihi2"]
    assert (quality["samples"], quality["source"]) == (872, 794 / 872)
    assert quality["kl"] <= 0.015
    assert quality["agreement"] >= 0.98
    assert quality["spiking"] == pytest.approx(quality["source"], abs=0.01)
    assert result["activity"]["s"] == pytest.approx(0.98, abs=0.03)
    assert chip["chips"] == 4
    assert (chip["energy_j"], chip["latency_s"]) == pytest.approx((0.105, 0.035), rel=0.05)
    alone = result["baselines"]["h100"]["batches"][0]
    assert (alone["energy_j"], alone["latency_s"]) == pytest.approx((0.022, 0.000131), rel=0.02)
    ours, twin = result["control"]["spiking"], result["control"]["int8"]
    assert (ours["energy_j"], ours["latency_s"]) == pytest.approx((0.47e-3, 0.15e-3), rel=0.05)
    assert twin["energy_j"] == pytest.approx(ours["energy_j"], rel=0.1)
    assert result["control"]["int8_quality"]["spiking"] == pytest.approx(quality["source"], abs=0.01)


@pytest.mark.long
def test_graded_spikes_meet_the_targets_of_our_own_chip(public_data, tmp_path):
    settings = {"convert": {"code": "graded"}, "hardware": "transformorphic"}
    chip = on_sst2(public_data, tmp_path / "attn", **settings)["hardware"]["transformorphic"]
    low, high = chip["energy_range_j"]
    assert (chip["energy_j"] <= 0.5e-3, chip["latency_s"] <= 0.15e-3, high <= 4 * low) == (True, True, True)
    generation = neuro.run("llm", tmp_path / "llm", overrides=settings | {"data.limit": 1})["generation"]
    assert generation["hardware"]["transformorphic"]["decode"][-1]["energy_j"] <= 0.1e-3


def test_both_schedules_agree_on_a_pretrained_block():
    model = transformers.AutoModel.from_pretrained(DISTILBERT, n_layers=1)
    texts = ["A warm and funny film about two sisters.", "Dull."]
    batch = transformers.AutoTokenizer.from_pretrained(DISTILBERT)(texts, padding=True, return_tensors="pt")
    assert_same_run(*both_schedules(neuro.convert(model, [batch]), batch))


def test_minilm_keeps_its_sentence_embeddings():
    found = accuracy.score("minilm", DATA / "reviews.tsv", DATA / "calibration.tsv")
    assert (found["metric"], found["samples"]) == ("cosine", 128)
    assert found["spiking"] >= 0.995


def on_wikitext(public_data, folder, *settings):
    text = public_data / "wikitext2/wiki.valid.raw"
    (folder / "other.txt").write_bytes(text.read_bytes()[800_000:].partition(b"\n")[2])
    return accuracy.score("distilgpt2", text, folder / "other.txt", "data.limit=16", *settings)


@pytest.mark.long
def test_sparsified_distilgpt2_meets_its_targets_in_scoring_and_in_greedy_generation(public_data, tmp_path):
    found = on_wikitext(public_data, tmp_path, "convert={code: graded, sparsify: true}")
    assert (found["kl"] <= 0.015, found["s"] <= 0.72) == (True, True)
    assert (found["greedy"]["agreement"] >= 0.91, found["greedy"]["s"] <= 0.5) == (True, True)


def test_distilgpt2_keeps_its_perplexity_on_wikitext_and_compresses_it(public_data, tmp_path):
    found = on_wikitext(public_data, tmp_path, "calibration.limit=8")
    assert found["tokens"] == 4096
    assert found["spiking"] <= 1.015 * found["source"]
    assert found["kl"] <= 0.015
    assert found["agreement"] >= 0.92
    assert found["s"] <= 1.45

    calibration = {"path": str(tmp_path / "other.txt"), "limit": 8}  # so the cache has this network
    settings = {"model": "distilgpt2", "calibration": calibration, "convert.max_tokens": 256}
    codec = Compressor(Experiment.read("llm", settings), print).codec
    text = (public_data / "wikitext2/wiki.valid.raw").read_bytes()[:16_000]
    in_float = archives.float_bits(transformers.AutoModelForCausalLM.from_pretrained(DISTILGPT2), codec, text)
    assert len(codec.compress(text).to_bytes()) <= min(1.02 * in_float / 8, len(lzma.compress(text)) / 2)
    short = text[:300] + bytes(range(120, 140))
    assert (archive := codec.compress(short)).window
    assert codec.decompress(archive) == short


@pytest.mark.long
@pytest.mark.parametrize(
    ("model", "write", "settings", "target"),
    [
        ("distilbert-squad", accuracy.write_questions, (), 0.95),
        ("t5-small", accuracy.write_sentences, (TO_GERMAN,), 0.92),
        ("whisper-tiny", accuracy.write_digits, (), 0.92),
    ],
)
def test_answers_and_steps_agree_with_the_source(public_data, tmp_path, model, write, settings, target):
    assert accuracy.score(model, *write(public_data, tmp_path), *settings)["agreement"] >= target


def test_distilbert_finds_its_sources_answers_to_a_few_questions(public_data, tmp_path):
    """This and the next two are cheap forms of the test above. On so few samples, KL is the steady figure."""
    few = "convert.max_tokens=128", "data.limit=30", "calibration.limit=12"
    found = accuracy.score("distilbert-squad", *accuracy.write_questions(public_data, tmp_path), *few)
    assert (found["task"], found["samples"]) == ("question-answering", 30)
    assert found["kl"] <= 0.01
    assert found["agreement"] >= 0.85


def test_t5_takes_its_sources_steps_in_a_few_sentences(public_data, tmp_path):
    few = (
        "convert.max_tokens=24",
        "data.limit=20",
        "calibration.limit=16",
        "data.length=20",
        "calibration.length=20",
    )
    found = accuracy.score("t5-small", *accuracy.write_sentences(public_data, tmp_path), TO_GERMAN, *few)
    assert found["kl"] <= 0.02
    assert found["agreement"] >= 0.92


@pytest.mark.filterwarnings("ignore:.*values saturated")
def test_whisper_takes_its_sources_steps_in_a_window_of_four_seconds(public_data, tmp_path):
    """The encoder keeps only its first 200 positions, since all 1,500 take two minutes."""
    model = transformers.WhisperForConditionalGeneration.from_pretrained(WHISPER)
    positions = model.model.encoder.embed_positions
    positions.weight.data, model.config.max_source_positions = positions.weight.data[:200].clone(), 200
    model.save_pretrained(folder := tmp_path / "model")
    transformers.AutoTokenizer.from_pretrained(WHISPER).save_pretrained(folder)
    transformers.WhisperFeatureExtractor(chunk_length=4).save_pretrained(folder)
    settings = "model.generation={language: en}", "convert.max_tokens=8", "data.limit=15"
    found = accuracy.score(str(folder), *accuracy.write_digits(public_data, tmp_path), *settings)
    assert found["kl"] <= 0.025
    assert found["agreement"] >= 0.8


@pytest.mark.long
def test_vit_agrees_with_its_source_on_the_bundled_photographs():
    found = accuracy.score("vit-base", DATA / "photos", DATA / "photos-calibration", "calibration.limit=4")
    assert (found["agreement"], found["tokens"]) == (1, 8 * 197)
