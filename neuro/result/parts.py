"""The costs of the further networks that an experiment's function priced beside its main one."""

from pydantic import Field

from neuro.result.costs import Costs, LedgerEntry
from neuro.result.record import Record


class PartCosts(Costs):
    """What one sample costs a further network on a chip."""

    updates_j: float = Field(description="Energy of the updates of weights and traces, in joules.")
    cores: int = Field(description="Number of cores in use.")
    chips: int = Field(description="Number of chips in use.")
    ledger: list[LedgerEntry] = Field(description="Counts and energies.")


class PartResult(Record):
    """One further network, on chips of its own."""

    samples: int = Field(description="Number of samples that its runs stand for.")
    hardware: dict[str, PartCosts] = Field(description="Costs on each chip.")
    baselines: dict[str, Costs] = Field(
        description="Costs at batch 1 on each modelled GPU, unless a circuit."
    )
