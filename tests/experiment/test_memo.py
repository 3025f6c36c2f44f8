"""A second run takes what the first learned from a pretrained model's files, but nothing that has changed."""

import subprocess
import sys

import pytest
import torch
import transformers

import neuro
from neuro.experiment.models import pretrained


def run(**overrides):
    result = neuro.run(
        "e.yaml", overrides={key.replace("__", "."): value for key, value in overrides.items()}
    )
    return {key: value for key, value in result.items() if key != "timing_s"}


@pytest.fixture
def loads(monkeypatch):
    done, load = [], pretrained.load_model
    monkeypatch.setattr(pretrained, "load_model", lambda *given: done.append(1) or load(*given))
    return done


def test_a_second_run_gives_the_same_without_the_model(project, loads):
    first = run()
    assert first["control"]["int8_quality"]
    assert (run(), len(loads)) == (first, 1)


@pytest.mark.parametrize(
    "change",
    [{"convert__alpha": 0.2}, {"data__limit": 3}, {"calibration": {"path": "reviews.tsv", "limit": 2}}],
)
def test_other_settings_load_the_model_and_give_a_first_runs_result(project, loads, monkeypatch, change):
    before, after = run(), run(**change)
    assert (before != after, len(loads)) == (True, 2)
    monkeypatch.setenv("NEURO_SIM_CACHE", str(project / "empty"))
    assert run(**change) == after


def test_other_weights_in_files_of_the_same_size_are_noticed(project, monkeypatch):
    before = run()
    model = transformers.AutoModelForSequenceClassification.from_pretrained("model")
    with torch.no_grad():
        model.classifier.weight.neg_()
    model.save_pretrained("model")
    after = run()
    monkeypatch.setenv("NEURO_SIM_CACHE", str(project / "empty"))
    assert before != after == run()


@pytest.mark.slow
@pytest.mark.long
def test_a_damaged_or_emptied_cache_changes_nothing(project, monkeypatch):
    monkeypatch.setenv("NEURO_SIM_CACHE", str(project / "cache"))
    first = run()
    for entry in sorted((project / "cache/conversions").iterdir()):
        entry.write_bytes(entry.read_bytes()[:20])
        assert run() == first


@pytest.mark.slow
def test_a_second_run_imports_no_torch(project):
    run()
    script = "import sys, neuro.report.pages as p, neuro; p.save = lambda *_: ''; neuro.run('e.yaml')"
    subprocess.run([sys.executable, "-c", f"{script}; assert 'torch' not in sys.modules"], check=True)
