"""Bits for each byte of some files: in an archive, by the float model on the same windows, and by xz.

    python benchmarks/archives.py MODEL FILE...

`More` is how much longer the archive is than the float model's code, and `Payload` the same without the
archive's header and checksums.
"""

import lzma
import math
import sys
import time
from pathlib import Path

import torch

from neuro.experiment.compressor import Compressor
from neuro.experiment.models.source import load_source
from neuro.experiment.models.spec import ModelSpec
from neuro.experiment.schema import Experiment


def float_bits(model, codec, data):
    """What a perfect coder would take with the float model's probabilities, with no header."""
    nats = 0.0
    for ids, predicted in codec.windows(data):
        with torch.no_grad():
            logits = model(torch.tensor([ids]))[0][0]
        rows, symbols = torch.tensor(predicted).T
        nats += float(torch.nn.functional.cross_entropy(logits[rows], symbols, reduction="sum"))
    return nats / math.log(2)


def main(name, *files):
    experiment = Experiment.read("llm", {"model": name})
    codec = Compressor(experiment, lambda _: None).codec
    model = load_source(ModelSpec.of(experiment), seed=0).module
    titles = "Bytes", "Archive", "Float", "More", "Payload", "xz", "Bytes/s"
    print(f"{'File':24}", *(f"{title:>8}" for title in titles))
    for file in map(Path, files):
        data, start = file.read_bytes(), time.perf_counter()
        archive = codec.compress(data)
        speed, in_float = len(data) / (time.perf_counter() - start), float_bits(model, codec, data)
        ours, of_xz = (
            8 * len(x) for x in (archive.to_bytes(), lzma.compress(data, preset=9 | lzma.PRESET_EXTREME))
        )
        more = f"{ours / in_float - 1:8.2%} {8 * len(archive.payload) / in_float - 1:8.2%}"
        cells = f"{ours / len(data):8.3f} {in_float / len(data):8.3f} {more} {of_xz / len(data):8.3f}"
        print(f"{file.name:24} {len(data):8,} {cells} {speed:8,.0f}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
