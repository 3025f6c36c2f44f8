"""A converted transformer: populations that tokens pass through, stage by stage."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any

from pydantic import Field

from neuro.errors import InputError
from neuro.network import checks, storage
from neuro.network.codes import Code
from neuro.network.host import Feed, Signature, Tokens
from neuro.network.network import Network
from neuro.network.parts import Pooled, Population, Projection, Signal, Synaptic, Write
from neuro.network.readout import Readout
from neuro.network.source import Conversion, Product


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Pipeline(Network):
    """Populations and the projections between them, with the host's work at either end.

    Populations stand in an order in which every projection points forward. A program's inputs are
    its population's feed, if it has one, and then its projections other than `Write`, in order.

    Attributes:
        max_tokens: The longest sample. Synapses for keys and values, and token buffers, are sized for it.
        products: The source model's matrix products: the dense work that spikes are compared with.
        labels: The names of the output's classes, where the source has them.
        conversion: The step size and the error of each layer.
    """

    FORMAT = storage.Format("network", 1)

    populations: tuple[Population, ...]
    projections: tuple[Annotated[Projection, Field(discriminator="kind")], ...]
    signature: Signature
    feeds: tuple[Feed, ...]
    readout: Readout
    max_tokens: int
    products: tuple[Product, ...] = ()
    labels: tuple[str, ...] = ()
    conversion: Conversion | None = None

    def __post_init__(self) -> None:
        checks.check(self.populations, self.projections, self.feeds, self.readout, self.max_tokens)

    def __repr__(self) -> str:
        neurons = sum(population.size for population in self.populations)
        return f"<Network of {len(self.populations)} populations, {neurons:,} neurons>"

    def __getitem__(self, name: str) -> Population:
        return self._by_name[name]

    def code(self, signal: Signal) -> Code:
        return self[signal.population].outputs[signal.output]

    def into(self, name: str) -> list[Projection]:
        return [projection for projection in self.projections if projection.target == name]

    def out_of(self, name: str) -> list[Projection]:
        return [projection for projection in self.projections if projection.source.population == name]

    def synapses(self, name: str) -> Synaptic | None:
        """The projection that reaches a population through synapses. It has at most one."""
        return next((p for p in self.into(name) if isinstance(p, Synaptic)), None)

    def writer(self, name: str) -> Signal:
        """The signal that fills a population's written synapses."""
        return next(p.source for p in self.into(name) if isinstance(p, Write))

    def narrows(self, projection: Projection) -> bool:
        """Whether a projection carries only the first of its source's tokens."""
        source, target = self[projection.source.population], self[projection.target]
        return target.once and not source.once and not isinstance(projection, Write | Pooled)

    def spiking(self, name: str) -> list[Synaptic]:
        """For each output that a population sends as spikes, a projection that carries all of them."""
        fullest: dict[Signal, Synaptic] = {}
        for projection in sorted(self.out_of(name), key=self.narrows):
            if isinstance(projection, Synaptic):
                fullest.setdefault(projection.source, projection)
        return list(fullest.values())

    def unpad(self, batch: Any) -> Tokens:
        """Check a batch against this network, and keep its real tokens."""
        tokens = self.signature.unpad(batch)
        if tokens.lengths.max() > self.max_tokens:
            raise InputError(
                f"Sample {tokens.lengths.argmax()} has {tokens.lengths.max()} tokens; the network takes "
                f"{self.max_tokens}. Shorten it, or convert with a larger max_tokens if the model allows."
            )
        if self._reads_first_column and not tokens.real[:, 0].all():
            raise InputError(
                f"Sample {tokens.real[:, 0].argmin()} starts with padding, but the model reads its answer "
                "from the first token. Pad on the right."
            )
        return tokens

    @cached_property
    def _by_name(self) -> dict[str, Population]:
        return {population.name: population for population in self.populations}

    @cached_property
    def _reads_first_column(self) -> bool:
        fed = any(self[feed.target].once for feed in self.feeds)
        return fed or any(map(self.narrows, self.projections))
