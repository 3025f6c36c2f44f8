"""The report of a sparsified model shows the way to it, and what each means gave."""

import pytest

import neuro
from neuro.conversion.sparsify import pricing

pytestmark = pytest.mark.slow

GRADED = {"convert.code": "graded", "hardware": "transformorphic", "baselines": "h100"}


@pytest.mark.long
def test_each_waypoint_is_the_result_that_it_would_have_alone(tmp_path, monkeypatch):
    monkeypatch.setattr(pricing, "_TOKENS_BY_SAMPLE", 2000)
    monkeypatch.setattr(pricing, "_SPLICED_TOKENS", 2000)
    plain = neuro.run("offline", tmp_path / "plain", overrides=GRADED)
    result = neuro.run("offline", tmp_path / "sparse", overrides=GRADED | {"convert.sparsify": True})
    first, *others = result["sparsification"]["waypoints"]
    (chosen,) = (point for point in others if point["chosen"])
    for point, alone in ((first, plain), (chosen, result)):
        assert (point["quality"], point["s"]) == (alone["quality"], alone["activity"]["s"])
        assert point["hardware"]["transformorphic"]["energy_j"] == alone["control"]["spiking"]["energy_j"]
        assert point["baselines"]["h100"]["energy_j"] == alone["baselines"]["h100"]["batches"][0]["energy_j"]
    assert chosen["s"] < first["s"] / 2
    assert chosen["quality"]["agreement"] >= 0.93

    means = result["sparsification"]["means"]
    work, energies = ([each[key] for each in means] for key in ("work", "energy_j"))
    assert work == sorted(work, reverse=True)
    assert energies[0] == plain["control"]["int8"]["energy_j"] > energies[2] > energies[3]
    counted, done = result["textbook"], result["activity"]["synops"] / result["activity"]["samples"]
    assert counted["synops"] < done < counted["synops"] + counted["macs"] < plain["textbook"]["synops"]
    assert "int8_quality" not in result["control"]
    assert "The way to sparsity" in (tmp_path / "sparse/report.html").read_text("utf-8")
