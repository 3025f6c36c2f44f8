"""The stream experiment: its front end, its folders of words, and what a second costs."""

from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch

import neuro
from neuro.engine.pipeline.streaming import StreamState
from neuro.errors import InputError
from neuro.experiment.build import build
from neuro.experiment.data import words
from neuro.experiment.front_end import FrontEnd
from neuro.experiment.load import load
from neuro.experiment.schema import Experiment
from neuro.progress import Progress
from support.pages import ROOT

DIGITS = ROOT / "experiments/data/digits"
ONE_CHIP = {"hardware": ["transformorphic"]}


def test_the_front_end_gives_white_noise_its_level_over_the_floor_and_reads_no_later_sample():
    front_end, random = FrontEnd(), np.random.default_rng(0)
    np.testing.assert_allclose((10 ** front_end.noise(2000, -20, random)).mean(axis=0), 1e4, rtol=0.1)
    assert not front_end.noise(100, None, random).any()
    sound = random.normal(size=800)
    np.testing.assert_allclose(front_end.frames(sound)[:5], front_end.frames(sound[:400]), atol=1e-5)
    tones = (np.sin(2 * np.pi * hertz * np.arange(800) / 8000) for hertz in (300, 1000, 3000))
    mels = np.log1p(np.array([300, 1000, 3000, 4000]) / 700)
    assert [front_end.frames(x)[-1].argmax() for x in tones] == list(np.rint(33 * mels[:3] / mels[3]) - 1)


@pytest.mark.parametrize(
    ("learned", "scored"),
    [
        ({"7_ann_5.wav": "7", "3_ann_12.wav": "3"}, {"7_ann_0.wav": "7", "3_bo_4.wav": "3"}),
        ({"01/7_01_9.wav": "7"}, {"02/3_02_0.wav": "3"}),
        ({"train/yes/a.wav": "yes", "valid/no/b.WAV": "no"}, {"Test/no/c.wav": "no"}),
        ({"on/b.wav": "on", "off/b.wav": "off"}, {"on/a.wav": "on", "off/a.wav": "off"}),
        ({"Go (2).wav": "go", "stop2.flac": "stop"}, {"Go (1).wav": "go", "stop-1.wav": "stop"}),
        ({"go/0a_nohash_0.wav": "go", "up/0b_nohash_0.wav": "up"}, {"go/1c_nohash_7.wav": "go"}),
    ],
)
def test_a_folder_shows_its_words_and_its_split(tmp_path, learned, scored):
    for name in (*learned, *scored, "_background_noise_/tap.wav", "README.md"):
        (tmp_path / name).parent.mkdir(exist_ok=True, parents=True)
        (tmp_path / name).touch()
    if "nohash" in next(iter(scored)):
        (tmp_path / "testing_list.txt").write_text("\r\n".join(scored))
    parts = words.split(words.files_in(tmp_path), is_shared=True)
    assert [{x.path.relative_to(tmp_path).as_posix(): x.word for x in part} for part in parts] == [
        learned,
        scored,
    ]


def own_words(folder, names):
    """Copy some of the bundled digits under other words, in stereo and at twice the rate."""
    for digit, word in names.items():
        (folder / word).mkdir(parents=True)
        for number, file in enumerate(sorted(DIGITS.rglob(f"{digit}-*"))):
            soundfile.write(
                folder / word / f"{number}.wav", np.tile(soundfile.read(file)[0].repeat(2), (2, 1)).T, 16000
            )
    return folder


def test_an_unknown_word_is_refused_unless_all_are_and_then_the_clips_are_only_priced(tmp_path):
    def loaded(names):
        folder = own_words(tmp_path / "".join(names.values()), names)
        return load(Experiment.read("stream", {"data.path": folder}).as_trained(), Progress(visible=False))

    with pytest.raises(InputError, match=r"does not know the word 'sixx'.*'six'"):
        loaded({"one": "one", "six": "sixx"})
    with pytest.warns(neuro.NeuroWarning, match="knows none of the words"):
        assert loaded({"one": "yes", "six": "no"}).data.scored.labels is None


@pytest.mark.slow
@pytest.mark.long
def test_the_bundled_stream_bills_every_device_for_the_whole_second(tmp_path):
    result = neuro.run("stream", tmp_path, overrides={"calibration.path": DIGITS, "calibration.limit": 20})
    stream, gpu = result["stream"], result["stream"]["baselines"]["jetson-orin-nano"]
    assert min(stream["spotting"]["accuracy"], stream["spotting"]["accuracy_in_stream"]) >= 0.9
    assert (
        stream["spotting"]["synops"] == result["activity"]["synops"] < stream["without_deltas"]["synops"] / 2
    )
    assert [sound["word_share"] for sound in stream["sounds"][1:3]] == [0, 0]
    assert (gpu["frames_at_once"], gpu["keeps_up"], gpu["standby_j"]) == (10, True, pytest.approx(5))
    for device in (gpu, stream["twin"], stream["hardware"]["transformorphic"]):
        for second in device["seconds"]:
            assert second["energy_j"] == pytest.approx(device["standby_j"] + second["dynamic_j"], rel=1e-4)
    speech, silence, faint, loud = (x["dynamic_j"] for x in stream["hardware"]["transformorphic"]["seconds"])
    assert silence <= faint < speech / 10 < loud < speech
    assert len({second["dynamic_j"] for second in stream["twin"]["seconds"]}) == 1
    assert "second of speech" in result["verdict"]
    assert "A stream in real time" in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.figures
def test_other_words_are_learned_and_their_weights_run_again_a_frame_at_a_time(tmp_path):
    folder = own_words(tmp_path / "sounds", {"one": "yes", "six": "no", "two": "maybe"})
    settings = ONE_CHIP | {"data.path": folder}
    trained = neuro.train("stream", tmp_path / "a", overrides=settings | {"train.epochs": 60})
    assert trained["quality"]["spiking"] >= 5 / 6
    assert neuro.load(tmp_path / "a/network.safetensors").labels == ("maybe", "no", "yes", words.NO_WORD)
    settings |= {"model.weights": tmp_path / "a/weights.safetensors", "stream.latency_ms": 5}
    again = neuro.run("stream", tmp_path / "b", overrides=settings)["stream"]
    assert again["spotting"] == trained["stream"]["spotting"]
    assert again["twin"]["frames_at_once"] == 1
    assert again["twin"]["seconds"][0]["dynamic_j"] > trained["stream"]["twin"]["seconds"][0]["dynamic_j"]
    assert Path(tmp_path, "b/figures/stream.png").is_file()


@pytest.mark.slow
def test_spoken_digits_are_spotted_with_about_a_third_of_the_operations(public_data, tmp_path):
    settings = ONE_CHIP | {"data.path": public_data / "spoken_digits"}
    result = neuro.train("stream", tmp_path, overrides=settings)
    deltas, levels = result["stream"]["spotting"], result["stream"]["without_deltas"]
    assert result["quality"]["samples"] == 300
    assert deltas["accuracy"] >= max(0.95, levels["accuracy"] - 0.01)
    assert deltas["synops"] < 0.4 * levels["synops"]
    speech, silence, faint, _ = (
        x["dynamic_j"] for x in result["stream"]["hardware"]["transformorphic"]["seconds"]
    )
    assert max(silence, faint) < speech / 10


@pytest.mark.slow
@pytest.mark.long
def test_the_error_after_an_hour_is_that_after_a_second():
    progress = Progress(visible=False)
    model = build(load(Experiment.read("stream", {}).as_trained(), progress), progress)
    clips, random = [clip.frames for clip in model.inputs.data.scored.clips], np.random.default_rng(0)
    probe = np.concatenate(clips)[np.newaxis]
    expected = model.inputs.source.module(torch.from_numpy(probe)).detach().numpy()[:, 50:]

    def error_after(seconds):
        stream = StreamState(network := model.network)
        for _ in range(seconds):
            stream.answer(np.concatenate([clips[n] for n in random.integers(len(clips), size=8)])[None, :100])
        state = {name: kept[:, 0].reshape(len(kept), -1) for name, kept in stream._memory.state.items()}
        for name, dense in network.fixed.items():  # a receiver's first variable, and its sender's last
            sums = dense.weights.values @ state[dense.source.population][-1]
            np.testing.assert_array_equal(state[name][0], sums)
        return np.linalg.norm(stream.answer(probe)[:, 50:] - expected) / np.linalg.norm(expected)

    # What a neuron last sent depends on what it heard before, so the error scatters a little with that.
    early, late = [error_after(1) for _ in range(30)], error_after(3600)
    assert abs(late - np.mean(early)) < 3 * np.std(early) < 0.1 * np.mean(early)
