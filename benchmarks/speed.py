"""Times DistilBERT's simulation against PyTorch and ONNX Runtime, and its pricing against its simulation.

The contenders take turns on equal threads, and each keeps its best time. Compilation is left out. With
`--avx2`, neuro-sim and PyTorch keep to AVX2. ONNX Runtime has no such setting, and so is left out.

    python benchmarks/speed.py [--threads N] [--avx2] [--sentences FILE.tsv]
"""

import argparse
import os
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from timing import best_times, misses

MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
DATA = Path(__file__).parent.parent / "experiments/data"
ROUNDS = 15
ONLY_AVX2 = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx,+avx2,+bmi,+bmi2,+fma,+lzcnt,+popcnt",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
}
SPARSE = {"S near 0.1": 0.09, "S near 0.025": 0.025}  # their targets on the calibration data


def sentences(path: Path) -> list[str]:
    return [line.split("\t")[0] for line in path.read_text(encoding="utf-8").splitlines()[1:]]


def onnx_runtime(model, ids, threads: int) -> dict[str, Callable[[], object]]:
    """The model in fp32, and with dynamic int8 quantisation, with all of the runtime's optimisations."""
    import onnxruntime
    import torch
    from onnxruntime.quantization import quantize_dynamic

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    settings.add_session_config_entry("session.force_spinning_stop", "1")  # or it slows the next contender
    with tempfile.TemporaryDirectory() as folder:
        files = {kind: Path(folder, f"{kind}.onnx") for kind in ("fp32", "int8")}
        torch.onnx.export(model, (ids,), files["fp32"], input_names=["ids"], dynamo=False)
        quantize_dynamic(files["fp32"], files["int8"], op_types_to_quantize=["MatMul"])
        sessions = {kind: onnxruntime.InferenceSession(file, settings) for kind, file in files.items()}
    return {
        f"ONNX Runtime {kind}": partial(each.run, None, {"ids": ids.numpy()})
        for kind, each in sessions.items()
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--avx2", action="store_true")
    parser.add_argument("--sentences", type=Path, default=DATA / "reviews.tsv")
    options = parser.parse_args()
    os.environ.update(ONLY_AVX2 if options.avx2 else {})  # before the libraries read them

    import torch
    import transformers

    import neuro
    from neuro.engine.cpu import target

    model = transformers.AutoModelForSequenceClassification.from_pretrained(MODEL).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    calibration = [tokenizer(sentences(DATA / "calibration.tsv"), padding=True)]
    networks = {"simulate": neuro.convert(model, calibration)}
    networks |= {name: neuro.convert(model, calibration, target_s=s) for name, s in SPARSE.items()}
    batch = tokenizer(sentences(options.sentences)[:32], padding=True, return_tensors="pt")
    # The peers would also work on padding, so they get as many tokens with none.
    unpadded = batch["input_ids"][:, : round(batch["attention_mask"].sum().item() / 32)].contiguous()
    runs = {name: neuro.simulate(network, batch) for name, network in networks.items()}

    torch.set_num_threads(threads := options.threads)
    contenders = {
        name: partial(neuro.simulate, network, batch, threads=threads) for name, network in networks.items()
    }
    contenders["twice the threads"] = partial(
        neuro.simulate, networks["simulate"], batch, threads=2 * threads
    )
    contenders["PyTorch fp32"] = torch.inference_mode()(partial(model, unpadded))
    contenders |= {} if options.avx2 else onnx_runtime(model, unpadded, threads)
    for chip in ("loihi2", "transformorphic"):
        contenders[f"estimate on {chip}"] = partial(neuro.estimate, runs["simulate"], chip, threads=threads)
    if 2 * threads > os.cpu_count():
        del contenders["twice the threads"]
    best = best_times(contenders, ROUNDS)

    print(
        f"DistilBERT, 32 sentences, {runs['simulate'].activity.tokens} tokens, {threads} threads, {target()}"
    )
    for name, seconds in best.items():
        print(
            f"{name}: {1000 * seconds:.0f} ms"
            + (f", S = {runs[name].activity.s:.3f}" if name in runs else "")
        )
    targets = [
        ("simulate", "PyTorch fp32", 0.8),
        ("simulate", "ONNX Runtime fp32", 0.8),
        ("simulate", "ONNX Runtime int8", 1),
        *((name, "simulate", 0.333) for name in SPARSE),
        ("twice the threads", "simulate", 0.588),
        *((f"estimate on {chip}", "simulate", 1) for chip in ("loihi2", "transformorphic")),
    ]
    return misses(
        *((f"{a} over {b}", best[a] / best[b], most) for a, b, most in targets if {a, b} <= best.keys())
    )


if __name__ == "__main__":
    raise SystemExit(main())
