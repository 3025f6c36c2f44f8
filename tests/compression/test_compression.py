"""`compress` and `decompress`: any bytes come back, and whatever could lose them is refused."""

import os
import zlib
from pathlib import Path

import numpy as np
import pytest
import tokenizers
import torch
import transformers
from hypothesis import example, given
from hypothesis import strategies as st
from scipy.special import log_softmax
from torch import nn

import neuro
from neuro import layers
from neuro.backends.table import BACKENDS
from neuro.compression.archive import FRAME_BYTES, MAX_BYTES, Archive
from neuro.compression.codec import Codec
from neuro.compression.vocabulary import Vocabulary
from neuro.engine.backend import RunOptions
from neuro.experiment.compressor import Compressor
from neuro.experiment.schema import Experiment
from neuro.files import bundled
from support import STORED, zoo
from support.commands import invoke, refused

PROSE = (bundled.ROOT / "experiments/data/prose.txt").read_bytes()
ODD_TEXT = "\ufeffÉté  à\r\n東京 🙂 <s> <0x41> ▁x\0 ".encode()
ANY_BYTES = st.lists(st.binary(max_size=6) | st.text(max_size=6).map(str.encode) | st.just(b" the")).map(
    b"".join
)
ONE_CHIP = "--set", "hardware=transformorphic", "--set", "baselines=h100"


def byte_model(seed=0, **options):
    """A network whose ids are bytes. It favours the letters of English, and its context matters too."""
    torch.manual_seed(seed)
    model = layers.SpikingLanguageModel(256, 16, 1, 2, steps=2, max_tokens=12, **options)
    counts = np.bincount(np.frombuffer(PROSE, np.uint8), minlength=256)
    model.head.bias.data = torch.tensor(np.log(counts + 0.5) / 2).float()
    return neuro.convert(model, [torch.randint(256, (2, 12))], max_tokens=12, cache=False)


def codec_of(network, backend="native", threads=1, tokenizer=None):
    return Codec(network, tokenizer, BACKENDS[backend], RunOptions(threads))


@pytest.fixture(scope="module", params=["attention", "recurrence"])
def network(request):
    return byte_model(mixer=request.param)


def trained(model, trainer, **parts):
    tokenizer = tokenizers.Tokenizer(model)
    for name, part in parts.items():
        setattr(tokenizer, name, part)
    tokenizer.train_from_iterator([PROSE.decode()], trainer)
    return tokenizer


@pytest.fixture(scope="module")
def kinds():
    """Tokenizers like GPT-2's, like Llama's, and like BERT's, which changes its text."""
    models, splitters, trainers = tokenizers.models, tokenizers.pre_tokenizers, tokenizers.trainers
    alphabet, options = splitters.ByteLevel.alphabet(), {"vocab_size": 400, "show_progress": False}
    return {
        "byte level": trained(
            models.BPE(),
            trainers.BpeTrainer(initial_alphabet=alphabet, special_tokens=["<s>"], **options),
            pre_tokenizer=splitters.ByteLevel(add_prefix_space=False),
            decoder=tokenizers.decoders.ByteLevel(),
        ),
        "sentence piece": trained(
            models.BPE(byte_fallback=True),
            trainers.BpeTrainer(special_tokens=["<s>", *(f"<0x{n:02X}>" for n in range(200))], **options),
            pre_tokenizer=splitters.Metaspace(),
        ),
        "word piece": trained(
            models.WordPiece(unk_token="<s>"),
            trainers.WordPieceTrainer(special_tokens=["<s>"], **options),
            normalizer=tokenizers.normalizers.BertNormalizer(),
            pre_tokenizer=splitters.BertPreTokenizer(),
        ),
    }


@pytest.fixture(scope="module")
def vocabularies(kinds):
    return [Vocabulary(each, ids, unusable={40}) for each in kinds.values() for ids in (300, 450)]


@given(data=ANY_BYTES)
@example(data=ODD_TEXT + bytes(range(256)))
@example(data=b"a" * (2**16 - 1) + "é".encode())
def test_the_pieces_of_any_bytes_join_to_them(vocabularies, data):
    for vocabulary in vocabularies:
        symbols = [*vocabulary.symbols(data)]
        assert b"".join(vocabulary.pieces[symbol] for symbol in symbols) == data
        assert 40 not in symbols


def test_text_gets_the_tokenizers_own_ids_and_a_stray_byte_costs_only_itself(kinds):
    tokenizer, text = kinds["byte level"], PROSE + ODD_TEXT
    vocabulary, expected = Vocabulary(tokenizer, 400), tokenizer.encode(text.decode()).ids
    assert [*vocabulary.symbols(text)] == expected
    assert len([*vocabulary.symbols(b"\xff\n" + text)]) == len(expected) + 2
    spaced = kinds["sentence piece"]
    assert len([*Vocabulary(spaced, 400).symbols(PROSE)]) < len(spaced.encode(PROSE.decode())) + 10


@given(data=ANY_BYTES)
@example(data=b"")
@example(data=b"e" * 4)  # which makes three full windows
def test_any_bytes_come_back_on_other_threads(network, data):
    data += b"e te" * (len(data) + 4)  # so that coding it pays
    archive = codec_of(network).compress(data)
    assert archive.window == 12
    assert codec_of(network, threads=3).decompress(archive) == data


def test_the_reference_writes_and_reads_the_same_archive(network):
    data, reference = PROSE[:26] + b"\xff", codec_of(network, "reference")
    archive = codec_of(network, threads=2).compress(data)
    assert (archive.window, reference.compress(data)) == (12, archive)
    assert reference.decompress(archive) == data


def test_an_archive_takes_the_bits_that_the_networks_softmax_says(network):
    text = np.frombuffer(b"\n" + PROSE[:2400], np.uint8).astype(int)
    logits = neuro.simulate(network, text[:-1].reshape(-1, 12)).output.reshape(-1, 256)
    bits = -log_softmax(logits.astype(float), axis=1)[np.arange(2400), text[1:]].sum() / np.log(2)
    assert 8 * len(codec_of(network).compress(PROSE[:2400]).payload) == pytest.approx(bits + 24, abs=32)


def test_bytes_that_the_model_cannot_shorten_are_kept_as_they_are(network):
    data, codec = np.random.default_rng(0).bytes(300), codec_of(network)
    archive = codec.compress(data)
    assert (len(archive.to_bytes()), codec.decompress(archive)) == (300 + FRAME_BYTES, data)


def test_a_byte_without_a_token_is_coded_and_never_read(network, kinds):
    codec, data = codec_of(network, tokenizer=kinds["sentence piece"]), (b"ee\xfe" + b"e" * 20) * 4
    assert max(codec.vocabulary.symbols(data)) >= 256
    archive = codec.compress(data)
    assert (archive.window, codec.decompress(archive)) == (12, data)


def test_every_changed_byte_and_every_cut_is_refused(network, tmp_path):
    whole, path = codec_of(network).compress(PROSE[:40]).to_bytes(), tmp_path / "a.nsz"
    changed = (whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in range(len(whole)))
    for content in (*changed, *(whole[:at] for at in range(len(whole))), whole + b"\0"):
        path.write_bytes(content)
        with pytest.raises(neuro.NeuroError, match="damaged"):
            Archive.read(path)


@pytest.mark.parametrize("payload", [b"", b"\xff" * 24, bytes(range(23))])
def test_a_wrong_payload_under_a_right_checksum_is_refused(network, payload):
    codec = codec_of(network)
    with pytest.raises(neuro.NeuroError, match="does not decode to the bytes that were compressed"):
        codec.decompress(codec.compress(PROSE[:40])._replace(payload=payload))


def test_a_stored_archive_of_version_1_opens():
    codec = codec_of(neuro.load(STORED / "archive-network.safetensors"))
    assert (
        codec.decompress(Archive.read(STORED / "archive-1.nsz")) == b"the same bytes on every machine \xff\n"
    )


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("bytes.safetensors").write_bytes((STORED / "archive-network.safetensors").read_bytes())
    Path("a.txt").write_bytes(PROSE[:200])
    return tmp_path


def test_the_commands_restore_a_file_and_replace_none(folder):
    Path("a.txt").chmod(0o600)
    shown = " ".join(invoke("compress", "bytes.safetensors", "a.txt", *ONE_CHIP).stdout.split())
    size = Path("a.txt.nsz").stat().st_size
    assert f"and its archive {size}: {8 * size / 200:.3f} bits for each byte. xz takes" in shown
    assert "Transformorphic × 1" in shown
    assert "a.txt.nsz already exists" in refused("compress", "bytes.safetensors", "a.txt")
    assert "a.txt already exists" in refused("decompress", "bytes.safetensors", "a.txt.nsz")
    Path("empty").touch()
    Path("link").symlink_to("nowhere")
    for out in ("empty", "link", "a.txt.nsz"):
        assert "already exists" in refused("decompress", "bytes.safetensors", "a.txt.nsz", "--out", out)
    assert invoke("decompress", "bytes.safetensors", "a.txt.nsz", "--out", "b.txt", *ONE_CHIP).exit_code == 0
    assert Path("b.txt").read_bytes() == Path("a.txt").read_bytes() == PROSE[:200]
    assert {Path(name).stat().st_mode & 0o777 for name in ("a.txt.nsz", "b.txt")} == {0o600}

    assert invoke("compress", "bytes.safetensors", "empty").exit_code == 0
    assert invoke("decompress", "bytes.safetensors", "empty.nsz", "--out", "again").exit_code == 0
    assert Path("again").read_bytes() == b""


def test_mistakes_are_refused_and_write_nothing(folder):
    byte_model(seed=1).save("other.safetensors")
    reads_ahead = nn.Sequential(nn.Embedding(256, 4), layers.GraphConvolution([[0], [1]], 3, 4, 256))
    neuro.convert(reads_ahead, [torch.randint(256, (2, 3))], cache=False).save("ahead.safetensors")
    transformers.ByT5Tokenizer().save_pretrained("slow")
    stored = STORED / "archive-1.nsz"
    later = b"NSZ\2" + stored.read_bytes()[4:-4]
    Path("later.nsz").write_bytes(later + zlib.crc32(later).to_bytes(4, "little"))
    Path("large").touch()
    os.truncate("large", MAX_BYTES + 1)
    before = {*folder.iterdir()}
    for arguments, message in (
        (("decompress", "other.safetensors", stored, "--out", "b"), "it needs the network"),
        (("decompress", "bytes.safetensors", "a.txt", "--out", "b"), "is not from neuro-sim compress"),
        (("decompress", "bytes.safetensors", "later.nsz"), "has format 2; this release reads 1"),
        (("compress", "bytes.safetensors", "large"), "larger than the limit of 16 MiB"),
        (("compress", "bytes.safetensors", "missing"), "Cannot read missing"),
        (
            ("compress", "bytes.safetensors", "a.txt", "--set", "hardware=pcm-analog"),
            "its noise would lose data",
        ),
        (("compress", STORED / "network-1.safetensors", "a.txt"), "is no causal language model"),
        (("compress", "ahead.safetensors", "a.txt", "--set", "model.task=language"), "no causal language"),
        (("compress", "bytes.safetensors", "a.txt", "--set", "model.tokenizer=slow"), "where in a text"),
    ):
        assert message in refused(*arguments)
    assert {*folder.iterdir()} == before


def test_a_mapping_that_fails_loses_no_file(folder):
    done = invoke(
        "compress", "bytes.safetensors", "a.txt", *ONE_CHIP, "--set", "mapping.layers={none: {shards: 2}}"
    )
    assert (done.exit_code, Archive.read(Path("a.txt.nsz")).size) == (0, 200)
    assert "The file is whole, but has no price." in done.stderr


def test_a_bytes_cost_is_its_share_of_a_windows(folder):
    compressor = Compressor(Experiment.read("llm", {"model": "bytes.safetensors"}), print)
    costs, ids = compressor.costs(PROSE[:120]), np.frombuffer(b"\n" + PROSE[:11], np.uint8)
    run = neuro.simulate(compressor.codec.network, ids[np.newaxis].astype(int))
    for found, device in ((costs.hardware[0], "loihi2"), (costs.baselines[0], "h100")):
        assert found.compress.energy_j == pytest.approx(neuro.estimate(run, device).energy_j / 12)
        assert found.decompress.latency_s > 2 * found.compress.latency_s


@pytest.mark.slow
def test_a_converted_model_is_kept_beside_its_archive_since_it_may_convert_otherwise(folder, kinds):
    model = zoo.llama(vocab_size=400, num_hidden_layers=1)
    model.save_pretrained("tiny")
    wrapped = transformers.PreTrainedTokenizerFast(tokenizer_object=kinds["byte level"], eos_token="<s>")
    wrapped.save_pretrained("tiny")
    Path("a.txt").write_bytes(data := PROSE[:900] + b"\xff")
    fewer = "--set", "calibration.limit=4", *ONE_CHIP
    assert invoke("compress", "tiny", "a.txt", *fewer).exit_code == 0
    (kept,) = folder.glob("tiny-*.safetensors")
    assert Archive.read(Path("a.txt.nsz")).window == 40
    otherwise = "decompress", "tiny", "a.txt.nsz", "--set", "convert.weight_bits=4", *fewer
    assert invoke(*otherwise, "--out", "b.txt").exit_code == 0
    assert Path("b.txt").read_bytes() == data

    kept.rename("moved.safetensors")
    assert kept.name.removeprefix("tiny") in refused(*otherwise, "--out", "c.txt")
    by_file = "decompress", "moved.safetensors", "a.txt.nsz", *ONE_CHIP, "--out"
    assert "has no tokenizer" in refused(*by_file, "c.txt")
    assert invoke(*by_file, "c.txt", "--set", "model.tokenizer=tiny").exit_code == 0
    words = kept.with_suffix(".tokenizer.json").rename("moved.tokenizer.json")
    assert invoke(*by_file, "d.txt").exit_code == 0
    assert Path("c.txt").read_bytes() == Path("d.txt").read_bytes() == data
    words.write_text("{")
    assert "moved.tokenizer.json is damaged" in refused(*by_file, "e.txt")
    Path("bytes.safetensors").rename(kept)
    assert "is not the network that its name says" in refused(
        "compress", "tiny", "a.txt", "--out", "d", *fewer
    )
