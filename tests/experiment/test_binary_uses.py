"""The bundled experiments on graphs, summaries and latent bits: small, and on the public data."""

import numpy as np
import pytest

import neuro
from neuro.files import bundled

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:The verdict leaves out|The GPUs run")]

ONE_CHIP = {"hardware": "loihi2", "baselines": "h100"}
LONG = pytest.mark.long


def run(name, out, **settings):
    """A result, with its scores by name. With several seeds they are the means."""
    result = neuro.run(name, out, overrides=ONE_CHIP | settings)
    if "repeats" in result:
        return result, {name: spread["mean"] for name, spread in result["repeats"]["scores"].items()}
    return result, {score["metric"]: score["value"] for score in result["scores"]}


@pytest.mark.parametrize(
    ("name", "least", "seeds"),
    [
        ("cora", 0.8, 1),
        pytest.param("cora", 0.8, 10, marks=LONG),
        pytest.param("citeseer", 0.68, 10, marks=LONG),
    ],
)
def test_a_binary_graph_network_classifies_and_searches_as_well_as_a_float_one(
    public_data, tmp_path, name, least, seeds
):
    path = public_data / f"planetoid/{name}.npz"
    result, scores = run("graph", tmp_path, data={"path": str(path)}, repeats=seeds)
    assert scores["Accuracy"] >= least
    assert scores["Search accuracy"] >= scores["Float search accuracy"] - 0.02
    with np.load(path) as graph:
        words, edges = np.count_nonzero(graph["features"]), 2 * len(graph["edges"]) + len(graph["labels"])
    synops = {layer["layer"]: layer["synops"] for layer in result["activity"]["layers"]}
    assert (synops["first.linear"], synops["first.hops.0"]) == (64 * words, 64 * edges)
    assert (result["conversion"]["method"], result["conversion"]["output_error"]) == ("exact", 0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"test": np.arange(50, 400)}, "train and test share some nodes"),
        ({"train": np.array([600])}, "only nodes that have a label"),
        ({"train": np.ones(600, np.uint8)}, "train and test share some nodes"),
        ({"train": np.arange(599) < 100}, "or be masks of all 600 nodes"),
        ({"labels": np.zeros(5, int)}, "need a label for each row"),
        ({"edges": np.array([[0, 600]])}, "edges holds the node 600"),
    ],
)
def test_a_graph_that_does_not_hold_together_is_refused(tmp_path, change, message):
    with np.load(bundled.ROOT / "experiments/data/papers.npz") as graph:
        np.savez(tmp_path / "graph.npz", **{**graph, **change})
    with pytest.raises(neuro.NeuroError, match=message):
        run("graph", tmp_path / "out", data={"path": str(tmp_path / "graph.npz")})


def test_a_policy_learns_made_up_summaries_from_reward_and_its_last_layer_does_on_the_chip(tmp_path):
    result, scores = run("summary", tmp_path)
    assert min(scores["ROUGE-1"], scores["After learning on the chip"]) > scores["Oracle"] - 5
    assert scores["Oracle"] - 30 > scores["Keyword rule"] > scores["First sentence"]
    (from_zero,) = result["curves"][0]["lines"]["From zero"]
    assert from_zero[0] == scores["First sentence"]
    assert from_zero[-1] > scores["Oracle"] - 5
    assert result["parts"]["Learning from one abstract"]["hardware"]["loihi2"]["updates_j"] > 0


@LONG
def test_the_policy_reaches_36_on_scitldr(public_data, tmp_path):
    _, scores = run("summary", tmp_path, data={"path": str(public_data / "scitldr")}, repeats=3)
    assert (scores["First sentence"], scores["Oracle"]) == pytest.approx((28.2, 45.8), abs=0.05)
    assert min(scores["ROUGE-1"], scores["After learning on the chip"]) >= 36


@pytest.mark.parametrize("is_real", [False, pytest.param(True, marks=LONG)])
def test_a_sentences_own_bits_predict_it_and_the_bound_beats_a_unigram_model(public_data, tmp_path, is_real):
    real = {"data.path": str(public_data / "wikitext2/wiki.valid.raw")}
    result, scores = run(
        "latent", tmp_path, **real if is_real else {"model.parameters": {"dim": 64, "epochs": 6}}
    )
    assert scores["With its own bits"] < scores["Bound"] < scores["Unigram model"] - 1
    assert scores["With its own bits"] < scores["With another's bits"] - 0.3
    assert scores["Matching accuracy"] > 0.9
    assert [len(table["rows"]) for table in result["tables"]] == [8, 8]
