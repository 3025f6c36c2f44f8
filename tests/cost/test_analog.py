"""Analog tiles against closed forms, with the constants of the published fits written out."""

import json
import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file
from torch import nn

import neuro
from neuro.cost import analog, devices
from neuro.engine.pipeline.tiles import Tiles
from neuro.files.document import Document, Override
from neuro.network.circuit.circuit import Circuit
from neuro.network.formats import storage
from neuro.network.pipeline.codes import Graded, PowersOfTwo
from neuro.network.pipeline.pipeline import Pipeline
from neuro.network.pipeline.weights import Weights
from support import STORED, zoo
from support.pipelines import assert_same_run, both_schedules, take

pytestmark = pytest.mark.slow

PCM = devices.load("pcm-analog")
YEAR = 365 * 86_400
SMALL = {"tile_rows": 16, "tile_columns": 10}  # which divide no layer of the test network
WIDE = {"dac_bits": 16, "adc_bits": 32, "adc_range": 256, "output_noise": 0}
QUIET = {"noise_scale": 0, "drift_scale": 0}
NO_PROGRAMMING_ERROR = {f"programming_error.{term}_us": 0 for term in ("constant", "linear", "quadratic")}
NO_READ_NOISE = {"read_noise.coefficient": 0}


def content(values):
    document = Document(Path(), PCM.model_dump(mode="json"), {})
    for key, value in values.items():
        constant = {"value": value, "kind": "assumed", "source": "a test"}
        document.override(["analog", *key.split(".")], constant, Override(key, "a test"))
    return document.content


def chip(values):
    return devices.Chip.model_validate(content(values))


@pytest.fixture(scope="module")
def layer():
    """256 inputs by 256 neurons, whose first input has the largest weight of every column."""
    converted = neuro.convert(zoo.lively(nn.Linear(256, 256)), [zoo.vectors(2, 4, 256)], alpha=0.01)

    def tiles(weight, values, age_s=0):
        weights = np.full((256, 256), weight, np.int8)
        weights[:, 0] = 100
        (dense,) = converted.projections
        network = replace(converted, projections=(replace(dense, weights=Weights.of(weights)),))
        programmed = analog.program(network, chip(values), age_s=age_s)
        return Tiles(programmed, programmed.projections[0])

    return tiles


def read(tiles, levels):
    return tiles.read(np.asarray(levels, np.int16), np.arange(len(levels)), seed=0)


def conductances(tiles):
    """Each pair of devices but the first input's, as a share of the largest, read one input at a time."""
    return read(tiles, 100 * np.eye(256)[1:])[0] / 100**2


def read_noise(g, seconds):
    return g * min(0.0088 / g**0.65, 0.2) * math.sqrt(math.log((seconds + 250e-9) / 500e-9))


@pytest.mark.parametrize(("weight", "scale"), [(20, 1), (-60, 1), (100, 0.5)])
def test_programming_error_has_the_fitted_spread(layer, weight, scale):
    found = np.sign(weight) * conductances(layer(weight, WIDE | NO_READ_NOISE | {"noise_scale": scale}))
    g = abs(weight) / 100
    used, idle = (scale * (0.26348 + 1.965 * x - 1.1731 * x**2) / 25 for x in (g, 0))
    # The idle device cannot go below zero, so its error is half of a Gaussian.
    assert found.mean() == pytest.approx(g - idle / math.sqrt(2 * math.pi), abs=5e-4)
    assert found.var() == pytest.approx(used**2 + idle**2 * (1 - 1 / math.pi) / 2, rel=0.02)


@pytest.mark.parametrize(("weight", "mean", "spread"), [(100, 0.049, 0.008), (-10, 0.06009, 0.02288)])
def test_each_device_drifts_by_a_power_law_of_its_own(layer, weight, mean, spread):
    values = WIDE | {"noise_scale": 0, "drift.compensated": False}
    day, year = (
        -np.log(conductances(layer(weight, values, age)) * 100 / weight) / math.log(age / 20)
        for age in (86_400, YEAR)
    )
    assert (year.mean(), year.std()) == pytest.approx((mean, spread), rel=0.02)
    assert np.corrcoef(day.ravel(), year.ravel())[0, 1] > 0.999
    np.testing.assert_array_equal(conductances(layer(weight, values, 20)), weight / 100)


def test_compensation_restores_the_mean_and_not_the_spread(layer):
    found = conductances(layer(80, WIDE | {"noise_scale": 0}, YEAR))
    assert found.mean() == pytest.approx(0.8, rel=1e-3)
    assert found.std() / 0.8 == pytest.approx(0.008 * math.log(YEAR / 20), rel=0.02)


@pytest.mark.parametrize("age_s", [20, YEAR])
def test_slow_and_fast_read_noise_add_up_to_the_fit(layer, age_s):
    tiles = layer(50, WIDE | NO_PROGRAMMING_ERROR | {"drift_scale": 0, "drift.compensated": False}, age_s)
    assert conductances(tiles).std() == pytest.approx(read_noise(0.5, age_s), rel=0.02)

    levels = np.append(0, np.arange(255) - 127)
    again = read(tiles, np.tile(levels, (200, 1)))[0]
    expected = 100 * read_noise(0.5, 1e-5) * np.linalg.norm(levels)
    assert math.sqrt(again.var(axis=0, ddof=1).mean()) == pytest.approx(expected, rel=0.02)
    assert (again - again.mean(axis=0)).mean(axis=1).std() == pytest.approx(expected / 16, rel=0.2)


def test_every_tile_and_pulse_has_output_noise_of_its_own(layer):
    values = (
        NO_PROGRAMMING_ERROR | NO_READ_NOISE | WIDE | {"output_noise": 0.5, "dac_bits": 1, "tile_rows": 64}
    )
    sums = read(layer(100, values), np.full((100, 256), 7))[0]  # +8 and -1 through each of four tiles
    assert sums.mean() == pytest.approx(7 * 256 * 100, abs=20)
    assert sums.std() == pytest.approx(0.5 * 100 * math.sqrt(4 * (8**2 + 1)), rel=0.02)


def test_each_tile_has_its_sum_rounded_and_clipped_by_its_adc(layer):
    tiles = layer(100, QUIET | {"tile_rows": 128, "dac_bits": 1, "adc_bits": 3, "adc_range": 12})
    levels = np.zeros((5, 256))
    for row, (first, second) in zip(levels, [(1, 1), (3, 0), (5, 7), (20, 3), (0, 0)], strict=True):
        row[:first], row[128 : 128 + second] = 1, -1
    sums, clipped = read(tiles, levels)  # the ADC counts from -12 to 12 in fours
    assert (sums[:, 0].tolist(), clipped) == ([0, 400, 400 - 800, 1200 - 400, 0], 256)


def test_adc_error_is_uniform_in_a_step_that_follows_the_largest_input(layer):
    tiles = layer(np.random.default_rng(0).integers(-100, 101, (256, 256)), QUIET | {"adc_range": 30})
    for peak, span in (127, 127), (20, 127 / 6):
        levels = np.random.default_rng(1).integers(-peak, peak + 1, (100, 256))
        levels[:, 5] = peak
        error = read(tiles, levels)[0] - levels @ tiles.projection.weights.values.T.astype(int)
        assert error.std() == pytest.approx(30 * 100 * span / 127 / math.sqrt(12), rel=0.02)


def test_a_narrow_dac_rounds_inputs_to_shares_of_the_largest(layer):
    levels = np.zeros((2, 256))
    levels[:, :3] = [90, 40, -14], [3, 2, -1]  # three bits give thirds of 90, and hold the others exactly
    assert read(layer(100, QUIET | WIDE | {"dac_bits": 3}), levels)[0][:, 0].tolist() == [12_000, 400]


def test_noise_cannot_take_a_sum_past_what_programs_were_proved_for(layer):
    tiles = layer(100, WIDE | {"output_noise": 100, "noise_scale": 100, "adc_range": 1e6})
    assert np.abs(read(tiles, np.full((1, 256), tiles.code.limit))[0]).max() == 256 * 128 * tiles.code.limit


def test_reads_are_counted_by_hand():
    levels = np.array([[7, 0, 0, 0, 2], [0, 0, -3, 1, 0]], np.int16)  # 7 is 8 - 1, and -3 is -4 + 1
    dac, pulses = (chip({"tile_rows": 2, "dac_bits": bits}).analog for bits in (8, 1))
    silent = [0, 0, 0]
    assert analog.tile_reads(levels, PowersOfTwo(4), dac).tolist() == [
        [silent, silent, silent, [1, 0, 1]],
        [silent, silent, silent, [0, 1, 0]],
    ]
    assert analog.tile_reads(levels, PowersOfTwo(4), pulses).tolist() == [
        [[1, 0, 0], silent, [0, 0, 1], [1, 0, 0]],
        [silent, [0, 1, 0], silent, [0, 1, 0]],
    ]
    assert analog.tile_reads(levels, Graded(4), dac).tolist() == [[[1, 0, 1]], [[0, 1, 0]]]
    assert analog.tile_reads(levels, Graded(4), pulses).tolist() == [[[2, 0, 1]], [[0, 2, 0]]]


@pytest.mark.parametrize("dac_bits", [1, 8])
def test_the_reads_that_are_counted_are_those_that_are_simulated(layer, dac_bits):
    values = {"tile_rows": 100, "dac_bits": dac_bits, "adc_range": 1e-9}  # so every conversion clips
    random = np.random.default_rng(0)
    levels = random.integers(-90, 90, (30, 256)) * (random.random((30, 256)) < 0.01)
    tiles = layer(50, values)
    assert read(tiles, levels)[1] == 256 * analog.tile_reads(levels, tiles.code, chip(values).analog).sum()


@pytest.fixture(scope="module")
def programmed(network):
    return analog.program(network, chip(SMALL), age_s=YEAR, seed=1)


@pytest.mark.parametrize("dac_bits", [1, 16])
def test_ideal_tiles_give_the_digital_result(network, batch, dac_bits):
    ideal = analog.program(network, chip(SMALL | QUIET | WIDE | {"dac_bits": dac_bits}), age_s=YEAR)
    assert_same_run(neuro.simulate(ideal, batch, record=True), neuro.simulate(network, batch, record=True))


@pytest.mark.parametrize("dac_bits", [1, 5, 12])
def test_both_schedules_agree_bit_for_bit(network, dac_bits):
    noisy = analog.program(network, chip(SMALL | {"dac_bits": dac_bits, "adc_range": 1}), age_s=YEAR)
    fast, plain = both_schedules(noisy, zoo.sentences(2, seed=2, tokens=4))
    assert_same_run(fast, plain)
    assert fast.activity.saturations


def test_results_do_not_depend_on_batch_order_padding_or_threads(programmed):
    batch = zoo.sentences(40, seed=3)  # more than one block of rows
    whole = neuro.simulate(programmed, batch, threads=1)
    assert_same_run(neuro.simulate(programmed, batch, threads=3), whole)
    padded = {name: nn.functional.pad(values, (0, 2)) for name, values in batch.items()}
    for rows in [7], [39, 3, 20]:
        np.testing.assert_array_equal(
            neuro.simulate(programmed, take(padded, rows)).output, whole.output[rows]
        )


def test_one_seed_picks_the_devices_and_the_other_the_reads(network, programmed, batch):
    same, other = (analog.program(network, chip(SMALL), age_s=YEAR, seed=seed) for seed in (1, 2))
    output = neuro.simulate(programmed, batch).output
    np.testing.assert_array_equal(neuro.simulate(same, batch).output, output)
    assert (other.crossbars["classifier"].errors != same.crossbars["classifier"].errors).mean() > 0.9
    reread = neuro.simulate(programmed, take(batch, [1]), seed=5)
    assert (reread.output != output[1]).all()
    assert_same_run(neuro.simulate(programmed, take(batch, [1]), seed=5, backend="reference"), reread)


def test_the_answer_worsens_with_noise_age_and_fewer_bits(network):
    batch = zoo.sentences(40, seed=3)
    digital = neuro.simulate(network, batch).output

    def error(values, age_s=20):
        return zoo.relative_error(
            neuro.simulate(analog.program(network, chip(values), age_s=age_s), batch).output, digital
        )

    usual = error({})
    assert error({"noise_scale": 0.2}) < usual < error({}, YEAR) < error({"drift.compensated": False}, YEAR)
    assert error({"adc_bits": 4}) > 2 * usual


def test_a_programmed_network_is_saved_in_a_format_of_its_own(network, programmed, batch, tmp_path):
    programmed.save(tmp_path / "analog")
    network.save(tmp_path / "digital")
    assert [storage.format_of(tmp_path / name).version for name in ("digital", "analog")] == [5, 6]
    loaded = neuro.load(tmp_path / "analog")
    assert (loaded.device, loaded.age_s, loaded.seed) == ("PCM analog", YEAR, 1)
    assert_same_run(neuro.simulate(loaded, batch), neuro.simulate(programmed, batch))
    with pytest.raises(neuro.NeuroError, match="format 6; this release reads"):
        storage.read(tmp_path / "analog", Pipeline.RECORD, Circuit)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda description, _: description["crossbars"].pop("classifier"), "'classifier' needs both"),
        (lambda description, _: description["periphery"].update(rows=4), r"must be float64 \(6, "),
        (lambda description, _: description["periphery"].update(adc_bits=1), "no tile can have"),
        (lambda d, tensors: tensors[d["crossbars"]["classifier"]["gain"]].fill(np.nan), "gain must lie"),
        (
            lambda d, tensors: tensors[d["crossbars"]["classifier"]["variances"]].fill(-1),
            "variances must lie",
        ),
    ],
)
def test_a_damaged_crossbar_is_refused(programmed, damage, message, tmp_path):
    programmed.save(path := tmp_path / "net")
    tensors = load_file(path)
    with safe_open(path, "numpy") as file:
        metadata = file.metadata()
    damage(description := json.loads(metadata["neuro-sim.network"]), tensors)
    save_file(tensors, tmp_path / "damaged", metadata | {"neuro-sim.network": json.dumps(description)})
    with pytest.raises(neuro.NeuroError, match=message):
        neuro.load(tmp_path / "damaged")


def test_what_cannot_be_programmed_is_named(network, programmed):
    for given, device, options, message in [
        (programmed, PCM, {}, "already programmed onto PCM analog"),
        (network, devices.load("loihi2"), {}, "has no analog section"),
        (network, PCM, {"seed": -1}, "seed must be"),
        *((network, PCM, {"age_s": age}, "age_s must be") for age in (-1, math.nan, math.inf, "1 day", True)),
    ]:
        with pytest.raises(neuro.NeuroError, match=message):
            analog.program(given, device, **options)
    with pytest.raises(neuro.NeuroError, match="A circuit cannot be programmed"):
        neuro.program(neuro.Network(dt=1e-3), "pcm-analog")


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"adc_bits": 1}, "analog.adc_bits.value should be greater than or equal to 2"),
        ({"dac_bits": 17}, "analog.dac_bits.value should be less than or equal to 16"),
        ({"max_conductance_us": 25e-6}, "analog.max_conductance_us.value should be greater"),
        ({"noise_scale": -1}, "analog.noise_scale.value should be greater"),
        ({"drift.exponent_mean.least": 0.5}, "least, 0.5, lies above most"),
    ],
)
def test_a_wrong_value_in_a_chip_is_named(values, message, tmp_path):
    (tmp_path / "chip.yaml").write_text(json.dumps(content(values)))
    with pytest.raises(neuro.NeuroError, match=message):
        devices.load(tmp_path / "chip.yaml")


@pytest.mark.figures
@pytest.mark.long
def test_an_experiment_scores_each_analog_chip_at_each_age(tmp_path):
    (tmp_path / "ideal.yaml").write_text(json.dumps(content(QUIET | WIDE)))
    chips = ["pcm-analog", str(tmp_path / "ideal.yaml"), "loihi2"]
    overrides = {"hardware": chips, "analog.ages_s": [YEAR, 20], "data.limit": 64}
    result = neuro.run("offline", tmp_path / "out", overrides=overrides)
    noisy, ideal, digital = result["hardware"].values()
    assert "quality" not in digital
    for quality, age in zip(ideal["quality_by_age"], (YEAR, 20), strict=True):
        saturations = result["activity"]["saturations"]
        assert quality == result["quality"] | {"age_s": age, "saturations": saturations}
    old, young = noisy["quality_by_age"]
    assert noisy["quality"] == old
    assert old["relative_error"] > young["relative_error"] > result["quality"]["relative_error"]
    assert noisy["ledger"] != ideal["ledger"]  # each is priced on its own spikes
    assert "at 1 year" in (tmp_path / "out/report.html").read_text()
    assert (tmp_path / "out/figures/quality_by_age.pdf").exists()


@pytest.mark.long
def test_distilbert_survives_a_year_on_tiles(tmp_path):
    quick = {"data.limit": 32, "calibration.limit": 32, "convert.alpha": 0.18, "hardware": "pcm-analog"}
    result = neuro.run("analog", tmp_path, overrides=quick | {"analog.ages_s": [YEAR]})
    quality = result["hardware"]["pcm-analog"]["quality"]
    assert quality["agreement"] >= 0.85
    assert 1.5 * result["quality"]["relative_error"] < quality["relative_error"] < 0.4


def test_tiles_are_billed_by_hand(tmp_path):
    """40 inputs by 25 neurons are 3 by 3 tiles. Of 4 tokens, 2 leave the first 16 inputs silent."""
    batch = zoo.vectors(1, 4, 40)
    batch[0, :2, :16] = 0
    around_zero = [batch, -batch]  # so that no offset is taken off the inputs
    run = neuro.simulate(neuro.convert(zoo.lively(nn.Linear(40, 25)), around_zero, alpha=0.01), batch)
    (path := tmp_path / "small.yaml").write_text(json.dumps({"extends": "pcm-analog", "analog": SMALL}))
    ledger, reads = neuro.estimate(run, path, mapping={"cores": "fewest"}), np.array([2, 4, 4])
    rows = {row.event: row for row in ledger.rows if row.layer == run.network.populations[-1].name}
    assert "synop" not in rows
    counts = [rows[event].count for event in ("tile_read", "dac", "adc")]
    assert counts == [3 * reads.sum(), 3 * reads @ [16, 16, 8], 25 * reads.sum()]
    assert (rows["tile_read"].energy_j, rows["adc"].energy_j) == pytest.approx((30 * 52.8e-9, 0))
    assert (ledger.cores, ledger.on_chip.seconds_by_limit["tile_read"]) == (1 + 9, pytest.approx(4 * 520e-9))


def test_a_programmed_network_of_format_4_still_opens():
    stored = STORED
    expected = json.loads((stored / "network-4.json").read_text())
    run = neuro.simulate(neuro.load(stored / "network-4.safetensors"), np.array(expected["batch"]))
    assert run.output.tolist() == expected["output"]


def test_a_programmed_run_is_priced_on_its_own_tiles_alone_and_can_be_pinned(tmp_path):
    (path := tmp_path / "small.yaml").write_text(json.dumps({"extends": "pcm-analog", "analog": SMALL}))
    network = neuro.convert(zoo.lively(nn.Linear(40, 25)), [batch := zoo.vectors(1, 4, 40)], alpha=0.01)
    run = neuro.simulate(neuro.program(network, path), batch)
    for other in ("pcm-analog", "loihi2"):
        with pytest.raises(neuro.NeuroError, match=r"programmed onto PCM analog \(small\)"):
            neuro.estimate(run, other)
    notes = {network.populations[-1].name: {"cores": list(range(20, 29))}}
    assert list(neuro.estimate(run, path, mapping={"layers": notes}).placement.values())[-1] == list(
        range(20, 29)
    )
