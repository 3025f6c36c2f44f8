"""A binary policy that picks the sentence which sums up an abstract. It learns from reward alone.

A spiking sentence embedder reads each sentence, and the policy scores it from that vector and its place. In
training the policy draws sentences by the softmax of its scores, and is told only their ROUGE-1 (REINFORCE).

Its last layer then goes on learning as a circuit. For each new abstract, the hidden spikes of the sentences
pass through it, a tick each, and the host draws one. They pass a second time, each with an error: the reward
less its running mean, times the sentence's probability less 1 if it was drawn. A local rule does the rest.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
import transformers
from rouge_score.rouge_scorer import RougeScorer
from scipy.special import softmax
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

import neuro
from neuro import layers

KEYWORDS = "propose", "introduce", "in this paper"
MAX_TOKENS, PLACES = 128, 16  # of a sentence, and the bits in each of the two codes for its place
BATCH, DRAWS, ENTROPY = 32, 16, 0.05
CHIP_RATE, POINTS, EXAMPLES = 0.05, 8, 4


class Abstracts(NamedTuple):
    """Some abstracts. The tensors are padded to `[abstracts, sentences]`."""

    sentences: list[list[str]]
    rouge: Tensor  # ROUGE-1 of each sentence against the summary that suits it best
    mask: Tensor

    @classmethod
    def read(cls, bench: neuro.Bench, name: str) -> "Abstracts":
        scorer, sentences, rouge = RougeScorer(["rouge1"], use_stemmer=False), [], []
        for number, record in enumerate(bench.data.records("source", "target", name=name), start=1):
            source, target = record["source"], record["target"]
            target = [target] if isinstance(target, str) else target
            if not all(x and isinstance(x, list) and {*map(type, x)} == {str} for x in (source, target)):
                raise neuro.NeuroError(
                    f"Abstract {number} of {name} needs lists of sentences as source and target."
                )
            sentences.append(source)
            rouge.append(
                torch.tensor([scorer.score_multi(target, each)["rouge1"].fmeasure for each in source])
            )
        padded = pad_sequence([each.float() for each in rouge], True, -1)
        if padded.max() <= 0:
            raise neuro.NeuroError(
                f"No sentence of {name} scores any ROUGE, which reads only a to z and digits."
            )
        return cls(sentences, padded.clamp(min=0), padded >= 0)

    def picks(self, scores: Any) -> Tensor:
        """The place of each abstract's sentence with the highest score, or of the first among several."""
        return torch.as_tensor(scores).float().masked_fill(~self.mask, -torch.inf).argmax(dim=1)

    def score(self, scores: Any) -> float:
        return 100 * float(self.rouge.gather(1, self.picks(scores)[:, None]).mean())


class Embedder(nn.Module):
    """A pretrained encoder, with the mean over its tokens as a sentence's vector."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.encoder = transformers.AutoModel.from_pretrained(name)

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        states, real = self.encoder(input_ids, attention_mask)[0], attention_mask[..., None]
        return (states * real).sum(dim=1) / real.sum(dim=1)


def embedded(bench: neuro.Bench, name: str, splits: list[Abstracts]) -> list[Tensor]:
    """The policy's input for each split: a sentence's vector, and where it stands in its abstract."""
    transformers.logging.disable_progress_bar()
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)

    def batch(texts: Any) -> tuple[Tensor, Tensor]:
        given = tokenizer([*texts], padding=True, truncation=True, max_length=MAX_TOKENS, return_tensors="pt")
        return given["input_ids"], given["attention_mask"]

    texts = [[each for source in split.sentences for each in source] for split in splits]
    network = neuro.convert(Embedder(name), [batch(texts[0][:64])], max_tokens=MAX_TOKENS)
    bench.price(neuro.simulate(network, batch(texts[-1][:BATCH])), part="Embedding one sentence")
    vectors = [
        np.concatenate(
            [neuro.simulate(network, batch(each[at : at + 64])).output for at in range(0, len(each), 64)]
        )
        for each in texts
    ]
    inputs, edges = [], torch.arange(PLACES)
    for split, each in zip(splits, vectors, strict=True):
        owners, places = split.mask.nonzero().T
        shares = places / split.mask.sum(dim=1)[owners]
        codes = torch.cat([2 * places[:, None] > edges, PLACES * shares[:, None] > edges], dim=1)
        standard = torch.from_numpy((each - vectors[0].mean(axis=0)) / vectors[0].std(axis=0).clip(1e-6))
        inputs.append(torch.zeros(*split.mask.shape, standard.shape[1] + 2 * PLACES))
        inputs[-1][split.mask] = torch.cat([standard, 2.0 * codes - 1], dim=1)
    return inputs


class Policy(nn.Module):
    """Scores each sentence of `[abstracts, sentences, features]`, through one layer of binary neurons."""

    def __init__(self, features: int, hidden: int) -> None:
        super().__init__()
        fire = layers.BinaryActivation(signed=False)
        self.hidden = nn.Sequential(nn.Dropout(0.3), layers.BinaryLinear(features, hidden), fire)
        self.last = layers.QuantisedLinear(hidden, 1, bias=False)

    def forward(self, sentences: Tensor, mask: Tensor | None = None) -> Tensor:
        return self.last(self.hidden(sentences))[..., 0]


def reinforce(policy: Policy, inputs: Tensor, abstracts: Abstracts, epochs: int) -> None:
    """Raise the probability of each drawn sentence by how far its reward beats the mean of the draws."""
    optimiser = torch.optim.Adam(policy.parameters(), lr=2e-3)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, epochs)
    for _ in range(epochs):
        for batch in torch.randperm(len(inputs)).split(BATCH):
            logits = policy(inputs[batch]).masked_fill(~abstracts.mask[batch], -1e9)
            choice = torch.distributions.Categorical(logits=logits)
            reward = abstracts.rouge[batch, drawn := choice.sample((DRAWS,))]
            gain = ((reward - reward.mean(dim=0)) * choice.log_prob(drawn)).mean()
            optimiser.zero_grad()
            (-gain - ENTROPY * choice.entropy().mean()).backward()
            optimiser.step()
        schedule.step()


def plastic(weights: np.ndarray, reach: float) -> neuro.Network:
    """The last layer as a circuit, whose weights of 8 bits lie within ±`reach`."""
    rule = neuro.ErrorDriven(
        modulator="error",
        learning_rate=CHIP_RATE,
        tau_pre=1e-5,  # a spike's trace is gone by the next tick
        w_min=-reach,
        w_max=reach * 127 / 128,
        limits=neuro.Limits(weight_bits=8, trace_max=1),
    )
    net = neuro.Network(dt=1e-3)
    net.input("hidden", weights.shape[1])
    net.input("error", 1, payload_bits=8)
    net.population("score", 1, neuro.Integrator(tau_mem=1e-5, input_gain=1))
    net.connect("hidden", "score", weights, name="last", rule=rule, same_tick=True)
    net.output("score")
    return net


def learn_on_chip(
    net: neuro.Network, spikes: np.ndarray, stream: Abstracts, order: np.ndarray, seed: int
) -> Any:
    """Pick a sentence from each abstract in `order`, and learn from its reward. Returns it as one run."""
    rng, run, usual, shown, errors = np.random.default_rng(seed), None, 0.0, [], []
    for count, index in enumerate(order, start=1):
        hidden = spikes[index, stream.mask[index].numpy(), None]
        run = neuro.simulate(net, {"hidden": hidden}, resume=run, seed=seed)
        chances = softmax(run.output.ravel())
        reward = float(stream.rouge[index, drawn := rng.choice(len(chances), p=chances)])
        usual += (reward - usual) / min(count, 100)
        error = np.rint(127 * (reward - usual) * (chances - (np.arange(len(chances)) == drawn))) / 127
        run = neuro.simulate(net, {"hidden": hidden, "error": error[:, None, None]}, resume=run)
        shown += [hidden, hidden]
        errors += [0 * error, error]
    inputs = {"hidden": np.concatenate(shown), "error": np.concatenate(errors)[:, None, None]}
    every = max(len(inputs["error"]) // POINTS, 1)
    return neuro.simulate(net, inputs, record=["last.w"], every=every, seed=seed)  # which learns the same


def go_on_learning(
    bench: neuro.Bench, policy: Policy, inputs: list[Tensor], stream: Abstracts, test: Abstracts, passes: int
) -> None:
    """Let the last layer learn from a stream: from its trained weights, and for comparison from zero."""
    hidden = neuro.convert(policy.hidden, [inputs[0][:BATCH, 0]], cache=False)
    new, tested = (neuro.simulate(hidden, x.flatten(0, 1)).output.reshape(*x.shape[:2], -1) for x in inputs)
    rng, trained, curves = np.random.default_rng(bench.seed), policy.last.weight.detach().numpy(), {}
    order = np.concatenate([rng.permutation(len(new)) for _ in range(passes)])
    for name, start in (("From the trained weights", trained), ("From zero", 0 * trained)):
        run = learn_on_chip(plastic(start, 2 * np.abs(trained).max()), new, stream, order, bench.seed)
        history = [start, *run.states["last.w"][: POINTS - 1, 0], run.weights["last"]]
        curves[name] = [test.score(tested @ weights[0]) for weights in history]
        if start is trained:
            bench.price(run, samples=len(order), part="Learning from one abstract")
            bench.score("After learning on the chip", curves[name][-1], f"from {len(order):,} more rewards")
    rewards, title = np.linspace(0, len(order), len(history)), "The last layer learns on the chip"
    bench.curve(title, rewards, curves, x_label="Rewards", y_label="ROUGE-1 on the test abstracts")


def experiment(
    bench: neuro.Bench,
    embedder: str = "sentence-transformers/all-MiniLM-L6-v2",
    hidden: int = 256,
    epochs: int = 10,
    passes: int = 4,
) -> None:
    """Train on train.jsonl, go on learning on the chip from dev.jsonl, and score on test.jsonl."""
    if min(epochs, passes) < 1:
        raise neuro.NeuroError("epochs and passes must each be at least 1.")
    splits = [Abstracts.read(bench, f"{name}.jsonl") for name in ("train", "dev", "test")]
    (known, stream, test), inputs = splits, embedded(bench, embedder, splits)
    policy = Policy(inputs[0].shape[2], hidden)
    reinforce(policy, inputs[0], known, epochs)

    typical, longest = (inputs[0][:BATCH], known.mask[:BATCH]), max(x.shape[1] for x in inputs)
    network = neuro.convert(policy, [typical], max_tokens=longest, cache=False)
    bench.price(run := neuro.simulate(network, (inputs[2], test.mask)))
    note = f"F1 on {len(test.mask):,} test abstracts, without stemming"
    bench.score("ROUGE-1", test.score(run.output), note)
    go_on_learning(bench, policy, inputs[1:], stream, test, passes)

    keyed = [torch.tensor([any(map(x.lower().count, KEYWORDS)) for x in each]) for each in test.sentences]
    bench.score("First sentence", test.score(test.mask), "ROUGE-1")
    note = f"the first sentence with any of: {', '.join(KEYWORDS)}"
    bench.score("Keyword rule", test.score(pad_sequence(keyed, batch_first=True)), note)
    bench.score("Oracle", test.score(test.rouge), "the best sentence of each abstract")
    picks = zip(test.sentences[:EXAMPLES], test.picks(run.output).tolist(), test.rouge, strict=False)
    rows = ([f"{at + 1} of {len(each)}", each[at], f"{100 * rouge[at]:.0f}"] for each, at, rouge in picks)
    bench.table("What it picks from the first test abstracts", ["Place", "Sentence", "ROUGE-1"], rows)
