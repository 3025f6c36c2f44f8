import pytest
import transformers

import neuro
from test_engine import assert_same_run, both_schedules

pytestmark = pytest.mark.slow

DISTILBERT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


@pytest.mark.parametrize(("code", "most_s"), [("binary", 1.05), ("graded", 0.65)])
def test_distilbert_keeps_its_accuracy_on_sst2(public_data, tmp_path, code, most_s):
    files = {
        "data.path": public_data / "sst2/dev.tsv",
        "calibration.path": public_data / "sst2/train-sample.tsv",
    }
    result = neuro.run(
        "attn", tmp_path, overrides=files | {"convert.code": code, "hardware": "transformorphic"}
    )
    quality = result["quality"]
    assert (result["conversion"]["samples"], quality["samples"], quality["source"]) == (128, 872, 794 / 872)
    assert abs(quality["spiking"] - quality["source"]) <= 0.01
    assert quality["agreement"] >= 0.98
    assert result["activity"]["s"] <= most_s


def test_both_schedules_agree_on_a_pretrained_block():
    model = transformers.AutoModel.from_pretrained(DISTILBERT, n_layers=1)
    texts = ["A warm and funny film about two sisters.", "Dull."]
    batch = transformers.AutoTokenizer.from_pretrained(DISTILBERT)(texts, padding=True, return_tensors="pt")
    assert_same_run(*both_schedules(neuro.convert(model, [batch]), batch))


def test_a_pretrained_bert_keeps_its_embeddings(tmp_path):
    result = neuro.run("attn", tmp_path, overrides={"model": "sentence-transformers/all-MiniLM-L6-v2"})
    assert result["quality"]["metric"] == "cosine"
    assert result["quality"]["spiking"] > 0.995
