"""What every baseline is asked, whether it is modelled or was measured."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from math import isnan
from typing import Literal, NamedTuple, get_args

import numpy as np

from neuro.cost.devices.gpus import Baseline, RuntimeName
from neuro.cost.draws import Cases
from neuro.cost.ledger import EventCounts, Joules, Ledger
from neuro.cost.tables import TableBytes
from neuro.cost.traffic import Totals
from neuro.errors import require_choice, require_count
from neuro.network.arrays import Array
from neuro.network.pipeline.pipeline import Pipeline
from neuro.network.pipeline.source import Product
from neuro.network.pipeline.tokens import one_step

Phase = Literal["prefill", "decode"]
Computed = tuple[Totals, Array, Joules]  # the counts of some products, their seconds and their energy

_MAX_SAMPLES = 2**53
NEAR_BEST = 1.01


class Workload(NamedTuple):
    """What a baseline does for each sample. By default it takes as many `gpus` as its memory needs.

    Attributes:
        resting: The products whose weights it holds and does not use, as an encoder's while it decodes.
        unfactored: The same work with each layer's factors multiplied out and all features dense, if that
            differs.
    """

    products: Sequence[Product]
    tables: TableBytes = TableBytes()
    phase: Phase = "prefill"
    gpus: int | None = None
    resting: Sequence[Product] = ()
    unfactored: Sequence[Product] = ()

    def decoding(self) -> "Workload":
        """The work of one new token for each sample, whose length is then that of its context."""
        stepping, unfactored = (
            [product.for_last_token() for product in products if not product.tokens.is_source]
            for products in (self.products, self.unfactored)
        )
        resting = [product for product in self.products if product.tokens.is_source]
        return self._replace(products=stepping, resting=resting, unfactored=unfactored, phase="decode")

    def reads(self, lengths: Array) -> Totals:
        """The ledger's count of the bytes that samples of these lengths read from embedding tables."""
        return self.tables.reads(lengths if self.phase == "prefill" else one_step(lengths))


class BatchChoice(NamedTuple):
    """One batch: the precision that takes the least energy, and the quickest one.

    Attributes:
        cost: A sample's nominal joules, or its share of the time where energy was not measured.
    """

    batch: int
    cheapest: str
    quickest: str
    cost: float


class Pricer(ABC):
    """Prices workloads on one baseline.

    Attributes:
        cases: The values of its constants that every ledger is worked out for.
        basis: What its figures rest on: `measured`, `modelled` or `extrapolated`.
        runtime: The runtime that is used unless another is asked for.
    """

    baseline: Baseline
    cases: Cases
    basis: str
    runtime: str

    @abstractmethod
    def workload(self, network: Pipeline) -> Workload:
        """The work that this baseline does in place of a network."""

    @abstractmethod
    def _products(self, work: Workload, lengths: Array, batch: int, runtime: str, precision: str) -> Computed:
        """Price the matrix products, with the idle power that is drawn meanwhile."""

    @abstractmethod
    def _precision(self, work: Workload, lengths: Array, batch: int, runtime: str, asked: str | None) -> str:
        """Refuse what the baseline cannot price. Return the precision asked for, or the best usual one."""

    @abstractmethod
    def _options(self, work: Workload, lengths: Array) -> Iterator[tuple[int, dict[str, Ledger]]]:
        """Yield each batch to choose from, with a ledger for each precision."""

    def covers(self, work: Workload, lengths: Array) -> bool:
        """True if the baseline has figures for this phase at these lengths."""
        return True

    def fits(self, work: Workload, lengths: Array, batch: int, precision: str) -> bool:
        """True unless a batch of these samples is known to have no room in the baseline's memory."""
        return True

    def gpus(self, work: Workload, lengths: Array, batch: int, precision: str) -> int:
        """The number of GPUs that a batch of these samples is priced on."""
        return 1

    def ledger(self, work: Workload, lengths: Array, batch: int, runtime: str, precision: str) -> Ledger:
        """Price samples of these lengths, with choices that have been checked."""
        counts, seconds, (rows, events, powers) = self._products(work, lengths, batch, runtime, precision)
        for key, read in work.reads(lengths).items():
            reading = read * self.cases["tables.byte_pj"] * 1e-12
            counts[key], rows, events = read, np.append(rows, reading[0]), events + reading
        if self.baseline.host_w:
            powers["host"] = self.cases["host_w"] * seconds / batch
        return Ledger(
            device=self.baseline.name,
            setup=(self.baseline, tuple(work.products), runtime, precision),
            samples=len(lengths),
            counts=EventCounts(counts),
            seconds=seconds,
            powered=dict.fromkeys(powers, seconds / batch),
            joules=Joules(rows, events, powers),
            batch=batch,
            gpus=self.gpus(work, lengths, batch, precision),
        )

    def estimate(
        self,
        work: Workload,
        lengths: Array,
        batch: int = 1,
        runtime: str | None = None,
        precision: str | None = None,
    ) -> Ledger:
        """Check a user's choices, and price one pass over samples of these lengths."""
        require_count("batch", batch, most=_MAX_SAMPLES)
        require_choice("runtime", runtime := runtime or self.runtime, get_args(RuntimeName))
        precision = self._precision(work, lengths, batch, runtime, precision)
        return self.ledger(work, lengths, batch, runtime, precision)

    def choices(self, work: Workload, lengths: Array) -> list[BatchChoice]:
        """The best precisions at batch 1, and at each other batch that was timed or that fits in memory."""
        choices = []
        for batch, options in self._options(work, lengths):
            cheapest = min(options, key=lambda name: options[name].energy_j)
            quickest = min(options, key=lambda name: options[name].latency_s)
            joules, seconds = options[cheapest].energy_j, options[quickest].latency_s / batch
            choices.append(BatchChoice(batch, cheapest, quickest, seconds if isnan(joules) else joules))
        return choices

    def at_full_load(self, work: Workload, lengths: Array) -> Ledger:
        """Price samples at the best batch, in the precision that takes the least energy."""
        choices = self.choices(work, lengths)
        best = choices[best_of([choice.cost for choice in choices])]
        return self.ledger(work, lengths, best.batch, self.runtime, best.cheapest)


def best_of(costs: Sequence[float]) -> int:
    """The place of the best batch, from the costs of rising batches: the first within 1% of the least."""
    return next(place for place, cost in enumerate(costs) if cost <= NEAR_BEST * min(costs))
