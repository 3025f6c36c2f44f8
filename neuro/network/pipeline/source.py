"""What a network remembers of the model that it was converted from."""

from dataclasses import dataclass, field, replace
from typing import Annotated, Literal

import numpy as np

from neuro.network.arrays import IF_GIVEN, Array
from neuro.network.pipeline.tokens import FULL, Band, TokenAxis

DEFAULT_MAX_TOKENS = 512  # what memory is sized for, unless the model or the user says otherwise
DEFAULT_CONTEXT = 1024  # the default for a causal model


@dataclass(frozen=True)
class Product:
    """One matrix product of the source model, after dead work is removed.

    Attributes:
        layer: The population that does this work.
        kind: Linear attention has two products of one shape: Kᵀ V, and the queries times that. A
            `recurrence` is a GPU's elementwise work on state, and is never stored or part of S. `edges` is a
            graph's sparse matrix times the `outputs` channels of its nodes.
        inputs, outputs: Channels for each token. For attention, both are the heads' total width. For linear
            attention, they are that of the keys and that of the values. For a recurrence, they are the
            numbers of its state and its multiply-accumulates.
        tokens: The tokens that the product is needed for.
        shares_input: The product reads the same input as an earlier one, so a GPU fuses the two.
        band: For attention, the keys that each query reads.
        keys: For attention, the tokens of the keys and values, unless they are the queries' own.
        group: For attention, the query heads that share one head of keys and values.
        heads: For linear attention, the heads that its channels form.
        prefix: The tokens at the start that skip it, as a class token skips the patches' embedding.
        taps: For a convolution, the tokens that its inputs come from, which a GPU reads only once.
        weight_bits: On a GPU, the width of its weights, if they are narrower than its arithmetic.
        sparse: On a GPU, two of every four weights may be left out.
        chosen: For an expert, `(k, experts)`: a router gives each token to k of so many.
        nonzero: The entries of a sparse factor in one sample: a graph's edges, or its nodes' features that
            are not zero. Dense work counts all the features.
    """

    layer: str
    kind: Literal["linear", "attention", "linear attention", "recurrence", "edges"]
    inputs: int
    outputs: int
    tokens: TokenAxis = field(default_factory=TokenAxis)
    shares_input: bool = False
    band: Band = FULL
    group: int = 1
    prefix: int = 0
    taps: int = 1
    weight_bits: int | None = None
    sparse: bool = False
    heads: int = 1
    keys: TokenAxis | None = None
    chosen: tuple[int, int] | None = None
    nonzero: int | None = None

    def macs(self, lengths: Array) -> Array:
        """Dense multiply-accumulates for samples of these lengths. Masked pairs do not count.

        An expert counts for its even share of the tokens.
        """
        if self.kind == "attention":
            return self.inputs * self._pairs(lengths)
        if self.kind == "recurrence":
            return self.outputs * self.tokens.count(lengths)
        if self.kind == "edges":
            return self.sparse_macs(lengths)
        skipped = 0 if self.tokens.is_single else self.prefix
        whole = self.inputs * self.outputs // self.heads * (self.tokens.count(lengths) - skipped)
        return np.asarray(whole * self.chosen[0] // self.chosen[1] if self.chosen else whole)

    def sparse_macs(self, lengths: Array) -> Array:
        """The multiply-accumulates of each sample if only the `nonzero` entries take part."""
        return np.full(len(lengths), (self.nonzero or 0) * self.outputs)

    def _pairs(self, lengths: Array) -> Array:
        if self.keys:
            return np.asarray(self.tokens.count(lengths) * self.keys.span(lengths))
        return self.band.pairs(self.tokens, lengths)

    def context(self, lengths: Array) -> Array:
        """For attention, the number of keys that each sample has."""
        return (self.keys or self.tokens).span(lengths)

    def keys_read(self, lengths: Array) -> Array:
        """For attention, the number of keys or values that a GPU holds and reads for each sample."""
        is_one_step = self.tokens.takes == "last"
        return self._pairs(lengths) if is_one_step else self.context(lengths)

    def for_last_token(self) -> "Product":
        """This product in one step of decoding, where no key lies ahead of the query."""
        return replace(self, tokens=replace(self.tokens, takes="last"), band=replace(self.band, after=None))


@dataclass(frozen=True)
class Sparsity:
    """What `sparsify` did to a model. Each `after` is a share of the source's multiply-accumulates.

    Attributes:
        price: The squared error of the output that a synaptic operation was taken to be worth.
        after_dropping: What is left without the layers, hidden neurons and heads that were dropped.
        after_factoring, after_pruning: What is left after each further means. Thresholds then give S.
        shift, max_shift: For a classifier, the share of the probability that moves to other classes, on
            samples that were spliced from the held-out ones, and what that was held to.
    """

    price: float
    after_dropping: float
    after_factoring: float
    after_pruning: float
    shift: float | None = None
    max_shift: float | None = None


@dataclass(frozen=True)
class Conversion:
    """How the steps were chosen, and the errors measured on the calibration data.

    Errors are RMS differences from the float model, relative to its RMS.

    Attributes:
        alpha: The step of a spike code, as a share of its site's RMS.
        output_error: The error of the output. It and `kl` are measured on the `held_out` samples, if any.
        error_budget: What `output_error` was held to, unless a budget was given in KL or S.
        layer_errors: Each population's error, which includes that of the layers before it.
        own_errors: The error that each population adds to the inputs that it really got.
        kl: The KL divergence in nats of the output's softmax from the source's, where it was measured.
        s: Synaptic operations for each dense multiply-accumulate.
        firing_rates: For a model that spikes already, each neuron module's mean output in the source and
            in the network. The first is None where they are equal by construction.
        held_out: How many of the samples were kept out of the fit. At 0 there were too few, and others
            were made up to measure on.
    """

    code: str
    alpha: float | None
    samples: int
    output_error: float
    error_budget: float | None
    layer_errors: dict[str, float]
    own_errors: dict[str, float] = field(default_factory=dict)
    method: str = "forward"
    weight_bits: int = 8
    prune: float = 0.0
    kl: float | None = None
    max_kl: float | None = None
    s: float | None = None
    target_s: float | None = None
    firing_rates: dict[str, tuple[float | None, float]] = field(default_factory=dict)
    held_out: int | None = None
    sparsity: Annotated[Sparsity | None, IF_GIVEN] = None


def label_names(model: object) -> tuple[str, ...]:
    """The names of a Hugging Face model's classes, or none for any other model."""
    names = getattr(getattr(model, "config", None), "id2label", None)
    return tuple(str(names[index]) for index in sorted(names)) if isinstance(names, dict) else ()
