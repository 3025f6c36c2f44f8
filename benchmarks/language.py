"""Times SmolLM2 as spikes against `transformers` in fp32, side by side on equal threads.

It is converted first, in a process of its own with nothing cached, whose time and peak memory are
measured. Then the contenders take turns, and each keeps its best time. Linux and macOS only.

    python benchmarks/language.py [--threads N]
"""

import argparse
import os
import tempfile
from pathlib import Path

import torch
import transformers

import neuro
from experiment import ROOT, measure
from timing import best_times, misses

MODEL = "HuggingFaceTB/SmolLM2-135M"
TEXT = Path(__file__).parent.parent / "experiments/data/prose.txt"
WINDOW, PROMPT, NEW_TOKENS, ROUNDS = 256, 32, 64, 4


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--calibration", type=Path, help="Another text, for the conversion.")
    options = parser.parse_args()
    torch.set_num_threads(threads := options.threads)

    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    with tempfile.TemporaryDirectory() as name:
        other = ["--set", f"calibration.path={options.calibration.resolve()}"] if options.calibration else []
        seconds, gigabytes = measure(ROOT, Path(name), "convert", "llm", "--set", f"model={MODEL}", *other)
        network = neuro.load(Path(name) / "llm.safetensors")
    window = tokenizer(TEXT.read_text(encoding="utf-8"), return_tensors="pt")["input_ids"][:, :WINDOW]
    prompt = window[:, :PROMPT]

    def source_writes(count: int) -> None:
        mask = torch.ones_like(prompt)
        model.generate(
            prompt, attention_mask=mask, min_new_tokens=count, max_new_tokens=count, pad_token_id=0
        )

    def network_writes(count: int) -> None:
        list(neuro.generate(network, prompt, count, threads=threads))

    contenders = {
        "their prefill": torch.inference_mode()(lambda: model(window, use_cache=False)),
        "our prefill": lambda: neuro.simulate(network, window, threads=threads),
        "their first": lambda: source_writes(1),
        "our first": lambda: network_writes(1),
        "their text": lambda: source_writes(1 + NEW_TOKENS),
        "our text": lambda: network_writes(1 + NEW_TOKENS),
    }
    best = best_times(contenders, ROUNDS)

    ours, theirs = (NEW_TOKENS / (best[f"{side} text"] - best[f"{side} first"]) for side in ("our", "their"))
    print(f"Prefill of {WINDOW} tokens: {best['our prefill']:.2f} s, PyTorch {best['their prefill']:.2f} s")
    print(f"Decoding: {ours:.1f} tokens a second, transformers {theirs:.1f}")
    return misses(
        ("prefill time over PyTorch's", best["our prefill"] / best["their prefill"], 3),
        ("decoding time over that of transformers", theirs / ours, 1),
        ("conversion, s", seconds, 180),
        ("conversion, peak GB", gigabytes, 4),
    )


if __name__ == "__main__":
    raise SystemExit(main())
