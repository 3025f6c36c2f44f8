"""Times simulation against PyTorch, and pricing against simulation, side by side on equal threads.

The contenders take turns, and each keeps its best time. Compilation is left out.

    python benchmarks/speed.py [--threads N] [--sentences FILE.tsv]
"""

import argparse
import os
from pathlib import Path

import torch
import transformers

import neuro
from timing import best_times

MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
DATA = Path(__file__).parent.parent / "experiments/data"
ROUNDS = 7


def sentences(path: Path) -> list[str]:
    return [line.split("\t")[0] for line in path.read_text(encoding="utf-8").splitlines()[1:]]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--sentences", type=Path, default=DATA / "reviews.tsv")
    options = parser.parse_args()
    torch.set_num_threads(threads := options.threads)

    model = transformers.AutoModelForSequenceClassification.from_pretrained(MODEL).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    network = neuro.convert(model, [tokenizer(sentences(DATA / "calibration.tsv"), padding=True)])
    batch = tokenizer(sentences(options.sentences)[:32], padding=True, return_tensors="pt")
    # PyTorch also works on padding, so it gets a second try on as many tokens with none.
    unpadded = batch["input_ids"][:, : round(batch["attention_mask"].sum().item() / 32)]
    run = neuro.simulate(network, batch, threads=threads)

    contenders = {
        "PyTorch fp32": torch.inference_mode()(lambda: model(**batch)),
        "PyTorch fp32, no padding": torch.inference_mode()(lambda: model(unpadded)),
        "simulate": lambda: neuro.simulate(network, batch, threads=threads),
        "estimate": lambda: neuro.estimate(run, "loihi2", threads=threads),
    }
    best = best_times(contenders, ROUNDS)

    print(
        f"DistilBERT, 32 sentences, {run.activity.tokens} tokens, {threads} threads, S = {run.activity.s:.2f}"
    )
    missed = 0
    for ours, peer, target in (
        ("simulate", "PyTorch fp32", 2.5),
        ("simulate", "PyTorch fp32, no padding", 2.5),
        ("estimate", "simulate", 1.0),
    ):
        ratio = best[ours] / best[peer]
        missed += ratio > target
        print(
            f"{ours} {best[ours]:.3f} s / {peer} {best[peer]:.3f} s = {ratio:.2f} (target: at most {target})"
        )
    return missed


if __name__ == "__main__":
    raise SystemExit(main())
