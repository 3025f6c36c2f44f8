"""Experiments on circuits, from the file to the report, and whether the bundled ones learn."""

import csv
import json

import nir
import numpy as np
import pytest
from typer.testing import CliRunner

import neuro
from neuro.cli import app
from neuro.engine.circuit import driver

pytestmark = pytest.mark.slow


def figures(folder):
    return {path.stem for path in (folder / "figures").glob("*.png")}


def scores(result):
    return {score["metric"]: score["value"] for score in result["scores"]}


@pytest.mark.figures
def test_cuba_gives_a_whole_report(tmp_path, monkeypatch):
    monkeypatch.setattr(driver, "MAX_KEPT_BYTES", 0)  # so that the figures are drawn from the run's ending
    ran = CliRunner().invoke(app, ["run", "cuba", "--out", str(tmp_path), "--set", "simulate.steps=2000"])
    assert ran.exit_code == 0, ran.output
    result = json.loads((tmp_path / "result.json").read_text())
    assert ran.stdout.strip().endswith(result["verdict"])
    assert 4 < result["activity"]["spikes"] / 4000 / 0.2 < 8
    assert result["activity"]["synops"] / result["activity"]["spikes"] == pytest.approx(80, rel=0.02)
    assert figures(tmp_path) >= {"raster", "firing_rates", "weights", "energy_by_event", "mesh"}
    with (tmp_path / "ledger.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["hardware"] == "loihi2"]
    assert sum(float(row["energy_j"]) for row in rows) == pytest.approx(
        result["hardware"]["loihi2"]["energy_j"]
    )


def test_a_run_with_too_many_spikes_to_keep_gives_the_same_result(tmp_path, monkeypatch):
    overrides = {"simulate.steps": 200, "hardware": "loihi2"}
    kept = neuro.run("cuba", tmp_path / "kept", overrides=overrides)
    monkeypatch.setattr(driver, "MAX_KEPT_BYTES", 0)
    monkeypatch.setattr(driver, "_LONGEST_CHUNK", 30)
    replayed = neuro.run("cuba", tmp_path / "replayed", overrides=overrides)
    for part in ("hardware", "activity", "neurobench", "verdict"):
        assert replayed[part] == kept[part]


@pytest.mark.long
@pytest.mark.figures
def test_stdp_learns_digits_without_the_chips_limits_too(tmp_path):
    result = neuro.run(
        "stdp", tmp_path, overrides={"model.parameters.chip_limits": False, "hardware": "loihi2"}
    )
    assert scores(result)["Held-out accuracy"] >= max(0.8, scores(result)["Thresholds-only accuracy"] + 0.15)
    assert figures(tmp_path) >= {"raster", "curve_1", "weights", "images_1"}
    assert {"weight_update", "trace_update"} <= {
        row["event"] for row in result["hardware"]["loihi2"]["ledger"]
    }


@pytest.mark.long
@pytest.mark.figures
def test_reward_alone_teaches_every_one_of_five_seeds(tmp_path):
    result = neuro.run("reward", tmp_path, overrides={"hardware": "loihi2"})
    assert len(result["curves"][0]["lines"]["Agents"]) == 5
    assert scores(result)["Least gain in success"] > 0.3
    assert figures(tmp_path) >= {"raster", "curve_1", "weights"}


def test_spike_counts_rank_pages_as_scipy_does(tmp_path):
    result = neuro.run("pagerank", tmp_path)
    assert result["quality"]["spiking"] == scores(result)["Rank correlation"] >= 0.99
    assert scores(result)["L1 error"] < 0.01
    assert (result["activity"]["samples"], result["activity"]["ticks"]) == (1, 200_000)


@pytest.fixture
def study(tmp_path, monkeypatch):
    """A NIR network whose class is the input that fires most, and data with one tie and one wrong label."""
    monkeypatch.chdir(tmp_path)
    nir.write(
        "net.nir", nir.NIRGraph.from_list(nir.Linear(2 * np.eye(2)), nir.IF(np.full(2, 1000.0), np.ones(2)))
    )
    spikes = np.zeros((4, 5, 2))
    spikes[0, :3, 0] = spikes[1, :2, 1] = spikes[2, :, 1] = 1
    np.savez("data.npz", spikes=spikes, label=[0, 1, 0, 0])
    (tmp_path / "study.yaml").write_text(
        "model: {source: net.nir, dt: 1e-3}\ndata: data.npz\nbaselines: [h100]\n"
    )
    return tmp_path


def test_a_nir_file_is_scored_on_data(study):
    result = neuro.run("study.yaml")
    assert result["quality"] == {
        "samples": 4,
        "metric": "accuracy",
        "spiking": 0.5,
        "source": None,
        "agreement": None,
        "kl": None,
        "ties": 0.25,
    }
    assert result["activity"]["synops"] == 10
    assert "The baselines are left out" in (study / "results/study/report.html").read_text()


def test_a_circuit_is_saved_and_runs_from_its_file(study):
    assert CliRunner().invoke(app, ["convert", "study.yaml"]).exit_code == 0
    (study / "saved.yaml").write_text(
        "model: study.safetensors\nsimulate: {steps: 20, rate: 1000}\nhardware: loihi2\n"
    )
    assert neuro.run("saved.yaml")["activity"]["synops"] == 2 * 20


OWN = """
import neuro

def run(bench, size=2):
    net = neuro.Network(dt=1e-3)
    net.population("<b>$a$</b>", size, neuro.IF(bias=0.3))
    bench.price(neuro.simulate(net, steps=50), samples=5)
    bench.score("<i>Score", 3, "<u>note")
    bench.curve("<s>Curve", [0, 1], {"_line": [[0, 1], [1, 2]]}, x_label="$x", y_label="y")

def nothing():
    pass

def wrong():
    neuro.LIF(tau_mem=0)
"""


@pytest.mark.figures
def test_a_users_function_runs_its_own_protocol_and_its_names_stay_text(study):
    (study / "own.py").write_text(OWN)
    (study / "own.yaml").write_text("model: {source: 'own.py:run', parameters: {size: 7}}\n")
    result = neuro.run("own.yaml")
    assert result["verdict"].startswith("With 7 neurons, own.py:run scores 3 (<i>score)")
    assert "One sample of 10 ticks" in result["verdict"]
    page = (study / "results/own/report.html").read_text()
    assert not any(tag in page for tag in ("<b>$", "<i>", "<u>", "<s>"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("model: net.nir\ndata: data.npz", "line 1: a NIR file does not store its tick. Add model.dt"),
        ("model: {source: other.nir, dt: 1}", "other.nir: there is no such file"),
        ("model: {source: net.nir, dt: 1e-3}", "nothing says how long to run"),
        ("model: {source: net.nir, dt: 1e-3}\ndata: flat.npz", r"needs \[samples, ticks, 2\]"),
        ("model: {source: net.nir, dt: 1e-3}\ndata: text.txt", "line 2: this network takes spikes, not text"),
        ("model: {source: cuba, dt: 1}", "model.dt goes with a source of the form file.nir"),
        ("model: {source: cuba, parameters: {nuerons: 5}}", "Did you mean 'neurons'"),
        ("model: own.py:nothing", "It returned NoneType"),
        ("model: own.py:wrong", r"own.py, line 15: LIF: tau_mem must be above zero"),
        ("model: own.py:run\nsimulate: {steps: 5}", "line 2: the model's function runs the network itself"),
    ],
)
def test_a_mistake_gives_one_message_and_no_results(study, text, message):
    (study / "own.py").write_text(OWN)
    (study / "text.txt").write_text("good\n")
    np.savez("flat.npz", x=np.zeros((3, 2)))
    (study / "bad.yaml").write_text(text)
    with pytest.raises(neuro.NeuroError, match=message):
        neuro.run("bad.yaml")
    assert not (study / "results").exists()
