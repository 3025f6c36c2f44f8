"""A variational autoencoder for sentences, whose latent is a string of bits and whose decoder spikes.

The prior is a fair coin for each bit. The encoder gives each bit a probability, and the decoder reads the
bits beside every token. A decoder that is left to itself learns to ignore them. So in training the bits must
also predict the sentence's bag of words, and the KL counts for less than it does in the bound.
"""

import math
import re

import numpy as np
import tokenizers
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

import neuro
from neuro import layers

END, PAD = 0, -1  # END also starts a sentence
MIN_TOKENS, MAX_TOKENS = 5, 48
MIN_SENTENCES = 50
BATCH, STEPS = 32, 2
KL_WEIGHT, BAG_WEIGHT = 0.05, 2  # in the loss, beside the decoder's own surprise
GAIN = 6  # on the encoder's logits, which are means over tokens and so start out small
SAMPLES = 8


class Decoder(nn.Module):
    """Scores each next token, from bits of ±1 as `[B, tokens, bits]` and the ids so far."""

    def __init__(self, vocabulary: int, bits: int, dim: int) -> None:
        super().__init__()
        self.embedding, self.latent = nn.Embedding(vocabulary, dim), layers.QuantisedLinear(bits, dim)
        self.dropout, self.encoder = nn.Dropout(0.2), layers.DirectEncoder(STEPS)
        self.block = layers.SpikingTransformerBlock(dim, hidden=2 * dim, mixer="recurrence")
        self.neuron, self.readout = layers.LIF(), layers.Readout("sum")
        self.head = layers.QuantisedLinear(dim, vocabulary)

    def forward(self, bits: Tensor, ids: Tensor, mask: Tensor | None = None) -> Tensor:
        currents = self.encoder(self.dropout(self.embedding(ids)) + self.latent(bits))
        return self.head(self.dropout(self.readout(self.neuron(self.block(currents, mask)))))


def read(bench: neuro.Bench, vocabulary: int) -> tuple[tokenizers.ByteLevelBPETokenizer, Tensor, Tensor]:
    """A tokenizer that is fitted to the text's first nine tenths, and the ids of those and of the rest."""
    sentences = [each for line in bench.data.lines() for each in re.split(r"(?<=[.!?]) +(?=[A-Z])", line)]
    cut, tokenizer = 9 * len(sentences) // 10, tokenizers.ByteLevelBPETokenizer(add_prefix_space=True)
    tokenizer.train_from_iterator(sentences[:cut], vocabulary, show_progress=False, special_tokens=["\n"])
    splits = []
    for part in (sentences[:cut], sentences[cut:]):
        kept = [x.ids for x in tokenizer.encode_batch(part) if MIN_TOKENS <= len(x.ids) < MAX_TOKENS]
        if 10 * len(kept) < MIN_SENTENCES:
            raise neuro.NeuroError(
                f"The text needs {MIN_SENTENCES} sentences of {MIN_TOKENS} to {MAX_TOKENS - 1} tokens."
            )
        splits.append(pad_sequence([torch.tensor([END, *ids, END]) for ids in kept], True, PAD))
    return tokenizer, *splits


def shifted(sentences: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The ids that the decoder reads, those that follow them, and the mask of both."""
    sentences = sentences[:, : int((sentences != PAD).sum(dim=1).max())]
    return sentences[:, :-1].clamp(min=0), sentences[:, 1:].clamp(min=0), sentences[:, 1:] != PAD


def drawn(logits: Tensor) -> tuple[Tensor, Tensor]:
    """Draw bits of ±1 with a straight-through gradient, and give the sum of their KL from the prior."""
    chances = (logits := GAIN * logits).sigmoid()
    entropy = functional.binary_cross_entropy_with_logits(logits, chances, reduction="none")
    return 2 * (chances + (chances.bernoulli() - chances).detach()) - 1, (math.log(2) - entropy).sum()


def beside(bits: Tensor, ids: Tensor) -> Tensor:
    return bits[:, None].expand(-1, ids.shape[1], -1)


def surprise(logits: Tensor, wanted: Tensor, mask: Tensor) -> Tensor:
    """The negative log-likelihood of each sentence, in nats."""
    nats = functional.cross_entropy(logits.flatten(0, 1), wanted.flatten(), reduction="none")
    return (nats.view_as(mask) * mask).sum(dim=1)


def train(
    encoder: nn.Module, decoder: Decoder, sentences: Tensor, unigram: Tensor, epochs: int
) -> list[float]:
    """Returns the bound on each epoch's training batches, in bits for each token."""
    bag = nn.Linear(decoder.latent.in_features, len(unigram))
    bag.bias.data, decoder.head.bias.data = unigram.clone(), unigram.clone()
    parameters = [*encoder.parameters(), *decoder.parameters(), *bag.parameters()]
    optimiser = torch.optim.AdamW(parameters, lr=5e-3, weight_decay=0.1, fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, epochs)
    lengths, bounds = (sentences != PAD).sum(dim=1) - 1, []
    for _ in range(epochs):
        batches, nats = (lengths + 6 * torch.rand(len(lengths))).argsort().split(BATCH), 0.0
        for batch in torch.randperm(len(batches)):
            ids, wanted, mask = shifted(sentences[batches[batch]])
            bits, kl = drawn(encoder(wanted, mask))
            in_order = surprise(decoder(beside(bits, ids), ids), wanted, mask).sum()
            in_bag = -bag(bits).log_softmax(dim=1).gather(1, wanted)[mask].sum()
            optimiser.zero_grad()
            ((in_order + BAG_WEIGHT * in_bag + KL_WEIGHT * kl) / mask.sum()).backward()
            optimiser.step()
            nats += (in_order + kl).item()
        schedule.step()
        bounds.append(nats / int(lengths.sum()) / math.log(2))
    return bounds


def written(decoder: neuro.Network, bits: Tensor) -> list[int]:
    """The ids that the decoder writes from one string of bits. Each is drawn as the decoder scores it."""
    ids = [END]
    pieces = ((bits[None, None], torch.tensor([ids[-1:]])) for _ in range(MAX_TOKENS))
    for logits in neuro.stream(decoder, pieces):
        ids.append(int(torch.from_numpy(logits[0, 0]).softmax(dim=0).multinomial(1)))
        if ids[-1] == END:
            break
    return ids


def reconstructed(
    decoder: neuro.Network, bits: Tensor, sentences: Tensor, bench: neuro.Bench | None = None
) -> Tensor:
    """The decoder's surprise at each sentence, given a string of bits for each. A `bench` prices that."""
    nats = []
    for batch, given in zip(sentences.split(BATCH), bits.split(BATCH), strict=True):
        ids, wanted, mask = shifted(batch)
        run = neuro.simulate(decoder, (beside(given, ids), ids, mask))
        nats.append(surprise(torch.from_numpy(run.output), wanted, mask))
        if bench:
            bench.price(run)
    return torch.cat(nats)


def experiment(
    bench: neuro.Bench, bits: int = 32, dim: int = 128, vocabulary: int = 2000, epochs: int = 20
) -> None:
    """Train the model, and score it in the engine. A sample is one held-out sentence through the decoder."""
    if epochs < 1:
        raise neuro.NeuroError("epochs must be at least 1.")
    tokenizer, known, held_out = read(bench, vocabulary)
    vocabulary, (_, wanted, mask) = tokenizer.get_vocab_size(), shifted(known)
    unigram = (wanted[mask].bincount(minlength=vocabulary) + 0.5).log().log_softmax(dim=0)
    reader = layers.SpikingClassifier(vocabulary, bits, dim, depth=0, steps=STEPS, max_tokens=MAX_TOKENS)
    writer = Decoder(vocabulary, bits, dim)
    bounds = {"Bound": train(reader, writer, known, unigram, epochs)}
    bench.curve(
        "On the training text", range(1, epochs + 1), bounds, x_label="Epoch", y_label="Bits for each token"
    )

    (ids, wanted, mask), coins = shifted(known[:SAMPLES]), drawn(torch.zeros(SAMPLES, bits))[0]
    encoder = neuro.convert(reader, [(wanted, mask)], max_tokens=MAX_TOKENS, cache=False)
    decoder = neuro.convert(writer, [(beside(coins, ids), ids, mask)], max_tokens=MAX_TOKENS, cache=False)

    _, wanted, mask = shifted(held_out)
    bench.price(encoded := neuro.simulate(encoder, (wanted, mask)), part="Encoding one sentence")
    own, kl = drawn(torch.from_numpy(encoded.output))
    with_own = reconstructed(decoder, own, held_out, bench)
    with_other = reconstructed(decoder, own.roll(len(own) // 2, dims=0), held_out)
    scale, note = mask.sum() * math.log(2), f"bits for each token of {len(held_out):,} held-out sentences"
    bench.score(
        "Bound", (with_own.sum() + kl) / scale, f"{note}: the surprise with their own bits, and the KL"
    )
    bench.score("Unigram model", -unigram[wanted[mask]].sum() / scale, "bits for each of the same tokens")
    bench.score(
        "With its own bits", with_own.sum() / scale, "the surprise at a sentence, in bits for each token"
    )
    bench.score("With another's bits", with_other.sum() / scale, "those from half the held-out text away")
    note = "the share of sentences that their own bits predict better"
    bench.score("Matching accuracy", (with_own < with_other).float().mean(), note)

    def text(ids: list[int]) -> str:
        return tokenizer.decode([each for each in ids if each > END]).strip()

    note = f"The first {SAMPLES}, with none left out. Every token is drawn at a temperature of 1."
    new = ([np.packbits(code > 0).tobytes().hex(), text(written(decoder, code))] for code in coins)
    bench.table("New sentences, from bits drawn at random", ["Bits", "Sentence"], new, note)
    pairs = zip(held_out[:SAMPLES].tolist(), own, strict=False)
    again = ([text(ids), text(written(decoder, code))] for ids, code in pairs)
    bench.table("Held-out sentences, written again from their bits", ["Sentence", "Written"], again, note)
