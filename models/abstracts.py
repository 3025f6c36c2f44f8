"""Writes made-up abstracts of papers, each with a summary of one sentence, from a few patterns."""

import json
import random
from pathlib import Path

WORDS = {
    "task": "speech recognition, image retrieval, weather forecasting, protein folding, robot navigation, "
    "fraud detection, machine translation, music tagging, crop mapping, traffic control, chess play, "
    "fault diagnosis",
    "model": "transformer, autoencoder, graph network, decision forest, spiking network, kernel machine, "
    "recurrent network, diffusion model",
    "quality": "sparse, shallow, robust, modular, tiny, stochastic, causal, low-rank",
    "trick": "prunes idle neurons, shares weights across layers, learns from its own mistakes, skips quiet "
    "inputs, caches earlier answers, mixes several experts, rounds its weights, predicts missing labels",
    "fault": "slow to train, hungry for data, hard to inspect, costly to run, brittle under noise",
    "amount": "two, three, four, five, six",
}
BACKGROUND = (
    "Interest in {task} has grown quickly over the last {amount} years.",
    "Many products now depend on {task}.",
    "Current systems for {task} are {fault}.",
    "Earlier attempts at {task} remain {fault}, despite much effort.",
)
IDEAS = (
    "We propose a {quality} {model} for {task} that {trick}.",
    "Our answer is a {quality} {model} that {trick} during {task}.",
    "Here a {quality} {model} tackles {task}, and {trick} as it goes.",
    "This work studies a {quality} {model} that {trick}, applied to {task}.",
)
FINDINGS = (
    "Experiments on {amount} public benchmarks show clear gains.",
    "The approach is less {fault} than {amount} strong baselines.",
    "We also introduce a new test set, and release our code.",
    "An ablation shows which parts matter most.",
)
SUMMARIES = ("A {quality} {model} for {task} that {trick}.", "We improve {task} with a {model} that {trick}.")


def abstract(rng: random.Random) -> dict[str, list[str]]:
    """One abstract's sentences under `source`, and its summary under `target`."""
    words = {name: rng.choice(choices.split(", ")) for name, choices in WORDS.items()}
    before, after = (rng.sample(part, rng.randint(1, 3)) for part in (BACKGROUND, FINDINGS))
    source = [pattern.format(**words) for pattern in (*before, rng.choice(IDEAS), *after)]
    return {"source": source, "target": [rng.choice(SUMMARIES).format(**words)]}


def write(folder: Path) -> None:
    """Write abstracts to summarise, and the sentences of some others as running text."""
    rng = random.Random(0)
    for name, count in (("train", 96), ("dev", 48), ("test", 32)):
        (folder / f"{name}.jsonl").write_text("".join(f"{json.dumps(abstract(rng))}\n" for _ in range(count)))
    (folder / "sentences.txt").write_text(
        "".join(f"{' '.join(abstract(rng)['source'])}\n" for _ in range(160))
    )


if __name__ == "__main__":
    write(Path(__file__).parent.parent / "experiments/data/abstracts")
