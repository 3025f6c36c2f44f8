"""What a network or a run can ask of a back end. A back end lists the features that it has."""

from enum import Enum, auto
from typing import NamedTuple


class Feature(Enum):
    """One ability of a back end."""

    PIPELINES = auto()
    LINEAR_ATTENTION = auto()  # synapses that accumulate Kᵀ V
    RECURRENCE = auto()  # a pipeline's synapses from a layer's own step before
    RUNNING_SUMS = auto()  # Kᵀ V of the tokens up to each query's own
    SEQUENCE_STATE = auto()  # a neuron program's variables that pass from token to token
    PICKS = auto()  # direct projections that broadcast or select neurons
    BLOCKS = auto()  # attention within blocks of tokens
    SLEEPING = auto()  # populations that work only on the tokens that wake them
    EDGES = auto()  # sparse synapses between the nodes of a graph
    TWO_SEQUENCES = auto()
    ANALOG_TILES = auto()
    DECODING = auto()  # generating a text token by token
    CIRCUITS = auto()
    RANDOM_DRAWS = auto()
    DELAYED_PAYLOADS = auto()
    PLASTICITY = auto()
    LEARNED_DELAYS = auto()
    RULE_LIMITS = auto()
    RESUMING = auto()
    SHARDING = auto()


class Need(NamedTuple):
    """A feature that is asked for, with the words for the error if a back end lacks it.

    Attributes:
        part: What needs the feature, such as "the rule STDP of 'a->b'".
        alternative: What the user could run on the same back end instead.
    """

    feature: Feature
    part: str
    alternative: str | None = None
