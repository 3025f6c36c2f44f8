"""A binary graph network that classifies a graph's nodes, and gives each a code to search by.

A few labels are too little to train weights of one bit on. So a float network of the same shape learns from
them first, and the binary one learns its answers for every node. Neither sees a label of a test node.
"""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

import neuro
from neuro import layers
from neuro.binary import HammingIndex

NEAREST = 10
SHARPENING = 2  # the factor on the float network's logits, as the binary one's target


class Classifier(nn.Module):
    """Two graph convolutions. If it is `binary`, its weights and its embedding are −1 or 1."""

    def __init__(
        self, edges: Tensor, nodes: int, sizes: tuple[int, int, int], hops: int, binary: bool
    ) -> None:
        super().__init__()
        features, width, classes = sizes
        options = {"hops": hops, "weight_bits": 1 if binary else None}
        sign = layers.BinaryActivation() if binary else None
        self.first = layers.GraphConvolution(edges, nodes, features, width, neuron=sign, **options)
        self.embedding, self.dropout = sign or nn.ReLU(), nn.Dropout(0.1 if binary else 0.5)
        self.second = layers.GraphConvolution(edges, nodes, width, classes, **options)

    def forward(self, features: Tensor) -> Tensor:
        return self.second(self.dropout(self.embedding(self.first(features))))


def train(
    model: Classifier,
    features: Tensor,
    nodes: Tensor,
    targets: Tensor,
    epochs: int,
    dropout: float,
    decay: float,
) -> None:
    """Fit the model's answers at some nodes to their targets, with a share of the features left out."""
    sparse = features.to_sparse()
    optimiser = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=decay)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, epochs)
    for _ in range(epochs):
        kept = functional.dropout(sparse.values(), dropout)
        noisy = torch.sparse_coo_tensor(sparse.indices(), kept, sparse.shape, check_invariants=False)
        optimiser.zero_grad()
        functional.cross_entropy(model(noisy)[nodes], targets).backward()
        optimiser.step()
        schedule.step()
    model.eval().requires_grad_(False)


def nearest_codes(bits: np.ndarray, queries: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each query's nearest nodes by Hamming distance. They are shuffled, so that ties fall at random."""
    codes, order = np.packbits(bits, axis=1), rng.permutation(len(bits))
    return order[HammingIndex(codes[order]).search(codes[queries], NEAREST + 1)[1]]


def nearest_vectors(vectors: Tensor, queries: np.ndarray) -> np.ndarray:
    """Each query's nearest nodes by cosine."""
    units = functional.normalize(vectors)
    return torch.cat(
        [(part @ units.T).topk(NEAREST + 1).indices for part in units[queries].split(256)]
    ).numpy()


def of_same_class(found: np.ndarray, queries: np.ndarray, labels: np.ndarray) -> float:
    """The share of the nodes found that have their query's label. A query does not find itself."""
    others = np.argsort(found == queries[:, None], axis=1, kind="stable")[:, :NEAREST]
    return float(np.mean(labels[np.take_along_axis(found, others, axis=1)] == labels[queries, None]))


def numbers(split: np.ndarray, nodes: int) -> np.ndarray:
    """The nodes that a split names, by their numbers or by a mask of 0 and 1."""
    if split.shape == (nodes,) and np.isin(split, (0, 1)).all():
        return np.flatnonzero(split)
    if split.ndim != 1 or len(np.unique(split)) < len(split):
        raise neuro.NeuroError(f"train and test must list each node once, or be masks of all {nodes} nodes.")
    return split.astype(int)


def read(bench: neuro.Bench) -> tuple[Tensor, Tensor, np.ndarray, np.ndarray, np.ndarray]:
    """The features, the edges as `[2, edges]`, the labels, and the numbers of the training and test nodes."""
    features, edges, labels, *splits = bench.data.arrays("features", "edges", "labels", "train", "test")
    known, tested = (numbers(split, labels.size) for split in splits)
    if features.ndim != 2 or labels.shape != features.shape[:1]:
        raise neuro.NeuroError(f"features of {features.shape} need a label for each row, not {labels.shape}.")
    if not all(len(nodes) and np.isin(nodes, np.flatnonzero(labels >= 0)).all() for nodes in (known, tested)):
        raise neuro.NeuroError("train and test must each list some nodes, and only nodes that have a label.")
    if np.count_nonzero(labels >= 0) <= NEAREST:
        raise neuro.NeuroError(f"The search needs more than {NEAREST} nodes that have a label.")
    if np.isin(tested, known).any():
        raise neuro.NeuroError("train and test share some nodes. Keep them apart.")
    ends = torch.from_numpy(edges.T if edges.shape[1:] == (2,) else edges)
    return torch.from_numpy(features).float(), ends, labels.astype(int), known, tested


def experiment(bench: neuro.Bench, bits: int = 64, hops: int = 2, epochs: int = 150) -> None:
    """Train both networks, and score the binary one in the engine. A sample is the whole graph."""
    features, edges, labels, known, tested = read(bench)
    nodes, sizes = len(features), (features.shape[1], bits, int(labels.max()) + 1)
    in_float, binary = (Classifier(edges, nodes, sizes, hops, is_binary) for is_binary in (False, True))
    train(in_float, features, torch.from_numpy(known), torch.from_numpy(labels[known]), epochs, 0.8, 0.02)
    logits = in_float(features)
    train(binary, features, torch.arange(nodes), (SHARPENING * logits).softmax(1), epochs, 0.5, 0)

    run = neuro.simulate(neuro.convert(binary, [features[None]], cache=False), features[None])
    bench.price(run)

    for name, scores in (("Accuracy", run.output[0]), ("Float accuracy", logits.numpy())):
        note = f"on {len(tested):,} test nodes, from {len(known):,} labels"
        bench.score(name, np.mean(scores[tested].argmax(axis=1) == labels[tested]), note)
    among = np.flatnonzero(labels >= 0)
    queries, classes, rng = np.searchsorted(among, tested), labels[among], np.random.default_rng(bench.seed)
    by_code = nearest_codes(run.trains["embedding"][0, 0, among] > 0, queries, rng)
    by_vector = nearest_vectors(in_float.embedding(in_float.first(features))[among], queries)
    note = f"the share of a test node's {NEAREST} nearest that have its class, by"
    bench.score("Search accuracy", of_same_class(by_code, queries, classes), f"{note} {bits} bits")
    bench.score("Float search accuracy", of_same_class(by_vector, queries, classes), f"{note} {bits} floats")


def write_graph(path: Path, nodes: int = 600, words: int = 1000, classes: int = 5) -> None:
    """Write made-up papers, which favour their own field in their words and in their citations."""
    rng = np.random.default_rng(0)
    labels, fields = np.arange(nodes) % classes, np.arange(words) % classes
    features = rng.random((nodes, words)) < np.where(labels[:, None] == fields, 0.022, 0.007)
    cites = np.triu(rng.random((nodes, nodes)) < np.where(labels[:, None] == labels, 16, 1) / nodes, 1)
    splits = {"train": np.arange(20 * classes), "test": np.arange(nodes // 2, nodes)}
    np.savez_compressed(path, features=features, labels=labels, edges=np.argwhere(cites), **splits)


if __name__ == "__main__":
    write_graph(Path(__file__).parent.parent / "experiments/data/papers.npz")
