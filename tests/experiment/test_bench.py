"""An experiment's own function that reads its data, and prices converted networks."""

import gzip
import json

import numpy as np
import pytest
import torch

import neuro
from support.commands import invoke

OWN = """
import numpy as np
import torch

import neuro
from neuro import layers


def converted(width):
    first, last = layers.BinaryLinear(8, width), layers.BinaryLinear(width, 3)
    first.weight.data.sign_()  # so that inputs fifty times as large would saturate it
    model = torch.nn.Sequential(first, layers.BinaryActivation(), last)
    return neuro.convert(model, [torch.ones(2, 8)], cache=False)


def run(bench, mistake=""):
    (x,), main, other = bench.data.arrays("x"), converted(4), converted(4000)
    for batch in np.split(x, 2):
        bench.price(neuro.simulate(main, batch), samples=1 if mistake == "samples" else None)
    bench.price(neuro.simulate(other, x[:3]), part=None if mistake == "networks" else "<i>Wide")
    net = neuro.Network(dt=1e-3)
    net.input("in", 2, rate=1000)
    net.population("a", 3, neuro.IF())
    net.connect("in", "a", 0.5, rule=neuro.STDP(a_plus=0.01, a_minus=0.01))
    bench.price(neuro.simulate(net, steps=10), samples=5, part=None if mistake == "forms" else "Learning")
    bench.score("Drawn", torch.rand(()))
    bench.table("<b>Title", ["<u>A", "B"], [["<s>cell", 1][: 1 if mistake == "row" else 2]], "<em>note")
    bench.curve("Loss", [0, 1], {"line": [1, 0]}, x_label="x", y_label="y")
    main.save("main.safetensors")
    other.save("other.safetensors")


def read(bench, how="lines", name=""):
    found = bench.data.lines(name) if how == "lines" else bench.data.records("text", name=name)
    bench.table("Read", ["Entry"], [[each if how == "lines" else each["text"]] for each in found])
    bench.price(neuro.simulate(converted(4), np.ones((1, 8))))
"""
X = np.random.default_rng(0).integers(0, 2, (6, 8)).astype(np.float32)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own.py").write_text(OWN)
    (tmp_path / "own.yaml").write_text("model: own.py:run\ndata: x.npz\nhardware: loihi2\nbaselines: h100\n")
    np.savez("x.npz", x=X, unread=np.arange(2))
    return tmp_path


@pytest.mark.figures
@pytest.mark.filterwarnings("ignore:The verdict leaves out")
def test_the_main_network_and_each_part_cost_what_estimate_says(folder):
    result = neuro.run("own.yaml")
    main, other = (
        neuro.simulate(neuro.load(f"{name}.safetensors"), x) for name, x in (("main", X), ("other", X[:3]))
    )
    wide, learning = result["parts"]["<i>Wide"], result["parts"]["Learning"]
    assert (result["activity"]["samples"], result["activity"]["synops"]) == (6, main.activity.synops)
    for found, run, device in (
        (result["hardware"]["loihi2"], main, "loihi2"),
        (result["baselines"]["h100"]["batches"][0], main, "h100"),
        (wide["hardware"]["loihi2"], other, "loihi2"),
        (wide["baselines"]["h100"], other, "h100"),
    ):
        assert found["energy_j"] == pytest.approx(neuro.estimate(run, device).energy_j)
    counts = {
        row["event"]: row["count"] for row in learning["hardware"]["loihi2"]["ledger"] if row["layer"] == "a"
    }
    assert (learning["samples"], counts["synop"], learning["baselines"]) == (5, 2 * 3 * 10 / 5, {})
    assert learning["hardware"]["loihi2"]["updates_j"] > 0 == wide["hardware"]["loihi2"]["updates_j"]
    (caution,) = result["cautions"]
    assert caution.startswith("The verdict leaves out “<i>Wide”")
    assert f"at a score of {result['scores'][0]['value']:.4g} (Drawn)" in result["verdict"]
    assert result["tables"][0]["rows"] == [["<s>cell", "1"]]
    page = (folder / "results/own/report.html").read_text()
    assert all(f"&lt;{tag}&gt;" in page and f"<{tag}>" not in page for tag in ("i", "u", "s", "em"))
    assert (folder / "results/own/figures/curve_1.png").is_file()


def test_each_seed_seeds_torch_and_every_score_gets_a_mean(folder):
    before = torch.random.get_rng_state()
    shown = invoke("run", "own.yaml", "--set", "repeats=2").stdout
    result = json.loads((folder / "results/own/result.json").read_text())
    drawn = result["repeats"]["scores"]["Drawn"]
    assert len(set(drawn["values"])) == 2
    assert f"{drawn['mean']:.4g} ± {drawn['deviation']:.2g}" in shown
    assert invoke("run", "own.yaml", "--set", "seed=1", "--out", "again").exit_code == 0
    assert json.loads((folder / "again/result.json").read_text())["scores"][0]["value"] == drawn["values"][1]
    assert torch.equal(torch.random.get_rng_state(), before)


def test_convert_saves_the_main_network():
    assert invoke("convert", "own.yaml").exit_code == 0
    saved, main = (neuro.simulate(neuro.load(f"{name}.safetensors"), X) for name in ("own", "main"))
    np.testing.assert_array_equal(saved.output, main.output)


def test_a_sweep_prices_one_call_of_the_function_on_each_chip():
    points = neuro.sweep(
        "own.yaml", overrides={"sweep": {"hardware": ["loihi2", "transformorphic"]}}, workers=1
    )
    run = neuro.simulate(neuro.load("main.safetensors"), X)
    expected = [neuro.estimate(run, chip).energy_j for chip in ("loihi2", "transformorphic")]
    assert [row["energy_j"] for row in points.rows] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("name", "content", "how", "settings"),
    [
        ("a.txt", "\ufeffcafé\r\n\r\n  two \r\nthree".encode(), "lines", {}),
        ("a.txt", "café\ntwo\n".encode("utf-16"), "lines", {}),
        ("a.txt.gz", gzip.compress("café\ntwo".encode("cp1252")), "lines", {"encoding": "windows-1252"}),
        ("a.jsonl", '\ufeff{"text": "café"}\r\n\r\n{"text": "two"}\r\n{}'.encode(), "records", {}),
        ("a.json", b'[{"text": "caf\\u00e9"}, {"text": "two"}]', "records", {}),
    ],
)
def test_files_are_read_as_people_save_them(folder, name, content, how, settings):
    (folder / name).write_bytes(content)
    model = {"source": "own.py:read", "parameters": {"how": how, "name": name}}
    result = neuro.run("own.yaml", overrides={"model": model, "data": {"path": ".", "limit": 2, **settings}})
    assert result["tables"][0]["rows"] == [["café"], ["two"]]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"model.parameters": {"mistake": "networks"}}, "runs of two networks. Give one of them a title"),
        ({"model.parameters": {"mistake": "forms"}}, "runs of two networks"),
        ({"model.parameters": {"mistake": "samples"}}, "stands for its own batch"),
        ({"model.parameters": {"mistake": "row"}}, "a cell for each of the 2 names"),
        ({"data": None}, "the model's function reads data. Add"),
        ({"data.path": "y.npz"}, "y.npz has no array 'x'"),
        ({"data.path": "none.npz"}, "none.npz must be a file"),
        ({"data.limit": 2}, "reads whole arrays"),
        ({"data.label": "y"}, "reads the data itself"),
        ({"model": "own.py:read", "data.path": "empty.txt"}, "empty.txt is empty"),
        ({"model": "own.py:read", "model.parameters": {"name": "a.txt"}}, "a folder with the file a.txt"),
        (
            {"model": "own.py:read", "model.parameters": {"how": "json"}, "data.path": "b.jsonl"},
            "line 2 has no 'text'",
        ),
    ],
)
def test_a_mistake_gives_one_message_and_no_results(folder, overrides, message):
    np.savez("y.npz", y=X)
    (folder / "empty.txt").write_text("\n")
    (folder / "b.jsonl").write_text('{"text": "a"}\n{"txt": "b"}\n')
    with pytest.raises(neuro.NeuroError, match=message):
        neuro.run("own.yaml", overrides=overrides)
    assert not (folder / "results").exists()
