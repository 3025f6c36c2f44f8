"""A small spiking transformer for sentences, in which every synapse meets only spikes of 0 and 1."""

from torch import nn

from neuro.layers import IF, SpikingClassifier

VOCABULARY = 30_522  # that of BERT's tokenizer


def build(dim: int = 128, depth: int = 1, heads: int = 4, steps: int = 4, weight_bits: int = 8) -> nn.Module:
    block = {"hidden": 2 * dim, "neuron": IF(reset="subtract"), "weight_bits": weight_bits}
    return SpikingClassifier(
        VOCABULARY, 2, dim, depth, heads, steps=steps, dropout=0.1, binary_scores=True, **block
    )
