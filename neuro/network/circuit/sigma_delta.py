"""The sigma-delta neuron, which sends only the changes of its activation."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from neuro.errors import blame, require_choice, require_count
from neuro.network.circuit.leaky import REAL_PAYLOAD_BITS
from neuro.network.circuit.neuron import MAX_PAYLOAD_BITS, Cell, Neuron
from neuro.network.circuit.numbers import Numbers, finite, not_negative


@dataclass(frozen=True, eq=False, kw_only=True)
class SigmaDelta(Neuron):
    """Sums the changes that arrive, and sends a change of its own once that reaches `threshold`.

        sigma = sigma + input,    change = activation(sigma + bias) - sent

    So the sum of its spikes stays within `threshold` of its activation.
    """

    threshold: Numbers
    bias: Numbers = 0.0
    activation: Literal["relu", "identity"] = "relu"
    payload_bits: int = REAL_PAYLOAD_BITS

    def __post_init__(self) -> None:
        with blame("SigmaDelta"):
            not_negative("threshold", self.threshold)
            finite("bias", self.bias)
            require_choice("activation", self.activation, ("relu", "identity"))
            require_count("payload_bits", self.payload_bits, most=MAX_PAYLOAD_BITS)

    def step(self, cell: Cell) -> Any:
        sigma, sent = cell.current("sigma"), cell.state("sent")
        active = np.maximum(sigma + self.bias, 0) if self.activation == "relu" else sigma + self.bias
        due = abs(active - sent) >= self.threshold
        cell.update(sent=np.where(due, active, sent))
        return np.where(due, active - sent, 0)
