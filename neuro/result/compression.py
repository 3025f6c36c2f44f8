"""What compressing a file costs, for each of its bytes."""

from typing import NamedTuple

from pydantic import Field

from neuro.result.costs import Costs
from neuro.result.record import Record, optional


class ByteCosts(Record):
    """What one byte of a file costs on one device."""

    title: str = Field(description="Name of the device, for display.")
    compress: Costs = Field(description="Costs of a byte's share of a window, which is read in one pass.")
    decompress: Costs = Field(description="Costs of a byte's share of a token, which is decoded alone.")
    chips: int = optional("Number of chips in use, for a chip.", 0)
    built: bool = optional("False for a chip that is a proposal.", True)
    assumes: list[str] = optional("Features that a chip is assumed to have.", [])
    kind: str = optional("What a baseline's figures rest on: modelled or extrapolated.", "")


class CompressionCosts(NamedTuple):
    """A byte's costs on each device, and the tokens of the window that they were counted on."""

    tokens: int
    hardware: list[ByteCosts]
    baselines: list[ByteCosts]
