"""The `sketch` section of an experiment, from its file to its report and its sweep."""

import csv
import json
from pathlib import Path

import pytest

import neuro
from neuro.files import bundled
from neuro.files.document import Document
from support.commands import invoke, refused

CONFIG = {
    "model_type": "llama",
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "vocab_size": 50,
}
SKETCH = {
    "model": "tiny",
    "sketch": {"config": CONFIG, "tokens": [16, 64], "s": 0.5},
    "convert": {"code": "graded"},
    "baselines": ["h100"],
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("s.yaml").write_text(json.dumps(SKETCH))


@pytest.mark.slow
def test_every_view_of_a_sketch_says_that_it_is_one():
    shown = invoke("run", "s.yaml", "--out", "out", "--set", "baselines.memory_gb=0.00002").stdout
    result = json.loads(Path("out/result.json").read_text())
    assert result["sketch"] == {"s": 0.5, "like": None}
    assert (result["quality"]["metric"], result["generation"]["contexts"]) == (None, [16, 64])
    assert "a sketch, with no simulation or accuracy" in result["verdict"]
    assert result["cautions"][0].startswith("This is a sketch")
    assert "tiny: a sketch of 1 sample, 64 tokens" in shown
    for name in ("report.html", "table.md", "table.tex"):
        assert "This is a sketch" in Path("out", name).read_text(encoding="utf-8")
    assert "expected_count" in Path("out/ledger.csv").read_text().partition("\n")[0]

    gpus = result["baselines"]["h100"]["batches"][0]["gpus"]
    assert gpus > 1
    assert f"H100 × {gpus}" in shown
    sketch = neuro.sketch(CONFIG, 64, "graded", s=0.5)
    assert result["hardware"]["loihi2"]["energy_j"] == pytest.approx(
        neuro.estimate(sketch, "loihi2").energy_j
    )
    token = result["generation"]["hardware"]["loihi2"]["decode"][0]
    assert token["latency_s"] == pytest.approx(neuro.estimate(sketch.decode(16), "loihi2").latency_s)


@pytest.mark.slow
def test_a_sweep_varies_a_sketch_and_lists_the_costs_of_a_token():
    grid = {"sketch.config.num_hidden_layers": [1, 2], "hardware": ["transformorphic", "loihi2"]}
    Path("s.yaml").write_text(json.dumps(SKETCH | {"sweep": grid}))
    assert "4 points, 4 sketched" in invoke("sweep", "s.yaml", "--out", "out", "--workers", 0).stdout
    with Path("out/sweep.csv").open(encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if row["chip"] == "loihi2"]
    assert {row["is_sketch"] for row in rows} == {"true"}
    shallow, deep = (float(row["tokens_per_s"]) for row in rows)
    assert 1.5 < shallow / deep < 2
    assert float(rows[0]["h100.saturated_token_energy_j"]) < float(rows[0]["h100.token_energy_j"])
    invoke("report", "out")
    assert "This is a sketch" in next(Path("out").rglob("*.html")).read_text(encoding="utf-8")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::neuro.NeuroWarning")
def test_a_sketch_borrows_from_another_experiment(project):
    Path("s.yaml").write_text("model: model/config.json\nsketch: {like: e.yaml, tokens: 8}\nbaselines: []")
    sketched, real = neuro.run("s.yaml", "sketched"), neuro.run("e.yaml", "real")
    assert sketched["sketch"]["like"] == real["model"]
    assert sketched["conversion"]["code"] == real["conversion"]["code"]
    assert sketched["activity"]["s"] == pytest.approx(real["activity"]["s"], rel=0.1)


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("data.path=texts.txt", "no use for data"),
        ("convert.alpha=0.1", "no use for convert.alpha"),
        ("sketch.s=null", "needs firing rates"),
        ("sketch.like=s.yaml", "has a sketch section"),
        ("sketch.config.model_type=none", "No model can be built"),
    ],
)
def test_a_mistake_is_named(setting, words):
    assert words in refused("run", "s.yaml", "--set", setting)


@pytest.mark.slow
@pytest.mark.long
def test_the_scale_study_runs_with_its_recurrent_and_expert_models_shrunk():
    study = Document.read(bundled.find("experiments", "scale")).content
    tiny = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "vocab_size": 50}
    tiny |= {"num_attention_heads": 2, "num_key_value_heads": 2}
    names = "Experts 47B", "Experts 47B, 32 texts", "Recurrent 130M, DRAM"
    steps = {name: study["steps"][name] for name in names}
    steps = {name: step | {"sketch.config": step["sketch.config"] | tiny} for name, step in steps.items()}
    Path("s.yaml").write_text(json.dumps(study | {"steps": steps, "baselines": ["h100"]}))
    alone, together, recurrent = neuro.sweep("s.yaml", "out", workers=0).rows
    assert alone["saturated_tokens_per_s"] == alone["tokens_per_s"]
    for row in (together, recurrent):
        assert row["saturated_tokens_per_s"] > row["tokens_per_s"]
        assert row["saturated_token_energy_j"] < row["token_energy_j"]
