"""Spiking and binary layers for PyTorch. Time comes first, `[T, B, ...]`, and no state outlives a call."""

from neuro.layers.attention import BinaryAttention, SpikingAttention, TernaryAttention
from neuro.layers.binary import BinaryActivation, BinaryEmbedding, TernaryActivation, TernaryEmbedding
from neuro.layers.blocks import SpikingMLP, SpikingTransformerBlock
from neuro.layers.coding import DirectEncoder, LatencyEncoder, PoissonEncoder, RateEncoder, Readout
from neuro.layers.graph import GraphAggregation, GraphConvolution
from neuro.layers.linear import BinaryLinear, QuantisedLinear, SpikingLinear, TernaryLinear
from neuro.layers.models import SpikingClassifier, SpikingLanguageModel
from neuro.layers.neurons import IF, LIF, IntegerNeuron, stream
from neuro.layers.recurrence import SpikingRecurrence

__all__ = [
    "IF", "LIF", "BinaryActivation", "BinaryAttention", "BinaryEmbedding", "BinaryLinear", "DirectEncoder",
    "GraphAggregation", "GraphConvolution", "IntegerNeuron", "LatencyEncoder", "PoissonEncoder",
    "QuantisedLinear", "RateEncoder", "Readout", "SpikingAttention", "SpikingClassifier",
    "SpikingLanguageModel", "SpikingLinear", "SpikingMLP", "SpikingRecurrence", "SpikingTransformerBlock",
    "TernaryActivation", "TernaryAttention", "TernaryEmbedding", "TernaryLinear", "stream",
]  # fmt: skip
