"""The records in a saved pipeline's file, and their conversion to and from the live classes.

Users' files depend on the name and meaning of every field here, so a record never follows a change to a live
class. A new field needs a new version, and is left out of the files that do not use it.

| Version | Analog version | What it added |
|---|---|---|
| 1 | 4 | Converted transformers |
| 5 | 6 | Models that were trained to spike, convolutions and narrow weights |
| 7 | 8 | Attention over a local band |
| 9 | 10 | Linear attention, recurrence, keys with their own tokens or over 8 bits, time on any axis |
| | | State that lasts a sequence, picks, blocks, sleeping, later outputs, two sequences, deltas |
| | | Clusters that sleep, a preview of the vocabulary, and the edges of a graph |
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field

from neuro.network.arrays import IF_ANY, IF_GIVEN, Stored
from neuro.network.formats import storage
from neuro.network.formats.packing import Packed
from neuro.network.pipeline import parts
from neuro.network.pipeline.adjacency import Adjacency
from neuro.network.pipeline.codes import SYNAPSE, Code
from neuro.network.pipeline.crossbar import Crossbar, Periphery
from neuro.network.pipeline.host import Feed
from neuro.network.pipeline.preview import Preview
from neuro.network.pipeline.readout import HostReadout
from neuro.network.pipeline.signature import Signature
from neuro.network.pipeline.source import Conversion, Product
from neuro.network.pipeline.state import State
from neuro.network.pipeline.tokens import (
    ALL_TOKENS,
    CAUSAL,
    FULL,
    SAME_TOKEN,
    STEP_BEFORE,
    Band,
    SequenceName,
    TokenAxis,
    Window,
)
from neuro.network.pipeline.weights import Weights
from neuro.network.program.program import Program

_AnswersAt = Literal["first", "last"]
_Count = Annotated[int, Field(ge=0)]
_LocalBand = Annotated[tuple[_Count | None, _Count | None] | None, IF_GIVEN]  # tokens before and after
_Positive = Annotated[int, Field(ge=1)]
_Block = Annotated[_Positive | None, IF_GIVEN]
_OtherKeys = Annotated[TokenAxis | None, IF_GIVEN]  # the keys' tokens, unless they are the queries'


def _local(band: Band) -> tuple[int | None, int | None] | None:
    return (band.before, band.after) if band.is_local else None


def _band(causal: bool, local: tuple[int | None, int | None] | None, block: int | None) -> Band:
    return Band(*local, block) if local else CAUSAL if causal else FULL


def _shared(source: object, kind: type, *but: str) -> dict[str, Any]:
    """The attributes of `source` that the dataclass `kind` has under the same name, but for those named."""
    names = (each.name for each in fields(kind) if each.name not in but)
    return {name: getattr(source, name) for name in names if hasattr(source, name)}


@dataclass(frozen=True, eq=False, kw_only=True)
class _PopulationRecord:
    name: str
    size: int
    program: Program
    outputs: tuple[Annotated[Code, Field(discriminator="kind")], ...]
    parameters: Stored
    constants: tuple[int, ...] = ()
    groups: int = 1
    per_token: bool = False
    causal: bool = False
    bias: parts.Bias | None = None
    once: bool = False
    role: parts.Role = "other"
    steps: int = 1
    memory: tuple[int, ...] = ()
    extent: int | None = None
    band: _LocalBand = None
    keys: _OtherKeys = None
    block: _Block = None
    lasting: Annotated[tuple[_Count, ...], IF_ANY] = ()  # the places in `memory` that last the sequence
    deltas: Annotated[tuple[_Count, ...], IF_ANY] = ()  # those of them that serve the delta code
    sequence: SequenceName = "target"

    @classmethod
    def of(cls, population: parts.Population, band: Band) -> Self:
        return cls(
            **_shared(population, cls, "keys"),
            keys=None if population.keys == population.tokens.whole else population.keys,
            causal=band.is_causal,
            once=population.tokens.is_single,
            memory=tuple(state.limit for state in population.state),
            extent=population.tokens.extent,
            band=_local(band),
            block=band.block,
            lasting=tuple(i for i, state in enumerate(population.state) if state.lifetime == "sequence"),
            deltas=tuple(i for i, state in enumerate(population.state) if state.delta),
            sequence=population.tokens.sequence,
        )

    def live(self, answers_at: _AnswersAt) -> parts.Population:
        tokens = TokenAxis(self.extent, answers_at if self.once else "all", self.sequence)
        return parts.Population(
            **_shared(self, parts.Population, "keys"),
            keys=self.keys or tokens.whole if self.per_token else None,
            tokens=tokens,
            state=tuple(
                State.of_variable(limit, "sequence" if i in self.lasting else "token", i in self.deltas)
                for i, limit in enumerate(self.memory)
            ),
        )


@dataclass(frozen=True, kw_only=True)
class _ProductRecord:
    """A stored `Product`. Without `takes`, one that is both `once` and `causal` takes the first token."""

    layer: str
    kind: Literal["linear", "attention", "linear attention", "edges"]
    inputs: int
    outputs: int
    once: bool = False
    shares_input: bool = False
    causal: bool = False
    group: int = 1
    prefix: int = 0
    extent: int | None = None
    taps: int = 1
    weight_bits: int | None = None
    sparse: bool = False
    band: _LocalBand = None
    takes: Annotated[Literal["all", "first", "last"] | None, IF_GIVEN] = None
    heads: Annotated[int, Field(ge=1, exclude_if=lambda heads: heads == 1)] = 1
    keys: _OtherKeys = None
    block: _Block = None
    chosen: Annotated[tuple[_Positive, _Positive] | None, IF_GIVEN] = None
    sequence: SequenceName = "target"
    nonzero: Annotated[_Positive | None, IF_GIVEN] = None

    @classmethod
    def of(cls, product: Product) -> Self:
        tokens, band = product.tokens, product.band
        return cls(
            **_shared(product, cls, "band"),
            once=tokens.is_single,
            causal=band.is_causal and tokens.takes != "last",
            extent=tokens.extent,
            band=_local(band),
            takes=tokens.takes if band.is_local else None,
            block=band.block,
            sequence=tokens.sequence,
        )

    def live(self, answers_at: _AnswersAt) -> Product:
        takes = self.takes or ("all" if not self.once else "first" if self.causal else answers_at)
        tokens, band = TokenAxis(self.extent, takes, self.sequence), _band(self.causal, self.band, self.block)
        return Product(**_shared(self, Product, "band"), tokens=tokens, band=band)


@dataclass(frozen=True, eq=False, kw_only=True)
class _Ends:
    source: parts.Signal
    target: str


@dataclass(frozen=True, eq=False, kw_only=True)
class _DenseRecord(_Ends):
    weights: Packed
    bits: int = 8
    window: Stored | None = None
    kind: Literal["dense"] = "dense"


@dataclass(frozen=True, eq=False, kw_only=True)
class _RecurrentRecord(_Ends):
    weights: Packed
    bits: int
    sums: Annotated[int, Field(ge=1)]
    kind: Literal["recurrent"] = "recurrent"


@dataclass(frozen=True, eq=False, kw_only=True)
class _WrittenRecord(_Ends):
    heads: int
    holds: Literal["keys", "values"]
    group: int = 1
    kind: Literal["written"] = "written"


@dataclass(frozen=True, eq=False, kw_only=True)
class _AccumulatedRecord(_Ends):
    heads: int
    kind: Literal["accumulated"] = "accumulated"


@dataclass(frozen=True, eq=False, kw_only=True)
class _FactorRecord(_Ends):
    holds: Literal["keys", "values"]
    causal: Annotated[bool, IF_ANY] = False
    kind: Literal["factor"] = "factor"


@dataclass(frozen=True, eq=False, kw_only=True)
class _PickedRecord(_Ends):
    picks: Stored
    kind: Literal["picked"] = "picked"


@dataclass(frozen=True, eq=False, kw_only=True)
class _WakeRecord(_Ends):
    neuron: int
    cluster: Annotated[_Positive | None, IF_GIVEN] = None
    woken: Annotated[int, Field(ge=1, exclude_if=lambda woken: woken == 1)] = 1
    kind: Literal["wake"] = "wake"


@dataclass(frozen=True, eq=False, kw_only=True)
class _PlainRecord(_Ends):
    kind: Literal["write", "direct", "pooled"]


@dataclass(frozen=True, eq=False, kw_only=True)
class _GatheredRecord(_Ends):
    window: Stored
    takes: Literal["sum", "max"]
    kind: Literal["gathered"] = "gathered"


@dataclass(frozen=True, eq=False, kw_only=True)
class _EdgesRecord(_Ends):
    adjacency: Adjacency
    kind: Literal["edges"] = "edges"


_ProjectionRecord = (
    _DenseRecord
    | _RecurrentRecord
    | _WrittenRecord
    | _AccumulatedRecord
    | _FactorRecord
    | _PickedRecord
    | _WakeRecord
    | _PlainRecord
    | _GatheredRecord
    | _EdgesRecord
)


def _record_of(projection: parts.Projection) -> _ProjectionRecord:
    ends, reach = _shared(projection, _Ends), projection.reach
    match projection:
        case parts.Dense(weights=weights, is_recurrent=True):
            return _RecurrentRecord(**ends, weights=weights.values, bits=weights.bits, sums=projection.sums)
        case parts.Dense(weights=weights):
            window = reach.table if isinstance(reach, Window) else None
            return _DenseRecord(**ends, weights=weights.values, bits=weights.bits, window=window)
        case parts.Written():
            return _WrittenRecord(**_shared(projection, _WrittenRecord))
        case parts.Accumulated():
            return _AccumulatedRecord(**ends, heads=projection.heads)
        case parts.Edges():
            return _EdgesRecord(**ends, adjacency=projection.adjacency)
        case parts.OuterFactor():
            return _FactorRecord(**ends, holds=projection.holds, causal=reach == CAUSAL)
        case parts.Wake():
            return _WakeRecord(
                **ends, neuron=int(projection.neuron), cluster=projection.cluster, woken=projection.woken
            )
        case parts.Direct(picks=picks) if picks is not None:
            return _PickedRecord(**ends, picks=picks)
        case parts.Direct(reach=Window(table=table)):
            return _GatheredRecord(**ends, window=table, takes=projection.reduction)
        case parts.Direct():
            return _PlainRecord(**ends, kind="pooled" if reach == ALL_TOKENS else "direct")
    return _PlainRecord(**ends, kind="write")


def _projection_of(record: _ProjectionRecord, bands: Mapping[str, Band]) -> parts.Projection:
    ends = _shared(record, _Ends)
    match record:
        case _DenseRecord(window=window):
            reach = SAME_TOKEN if window is None else Window(window)
            return parts.Dense(**ends, weights=Weights.of(record.weights, record.bits), reach=reach)
        case _RecurrentRecord():
            weights = Weights.of(record.weights, record.bits)
            return parts.Dense(**ends, weights=weights, reach=STEP_BEFORE, sums=record.sums)
        case _WrittenRecord():
            return parts.Written(**_shared(record, parts.Written))
        case _AccumulatedRecord():
            return parts.Accumulated(**ends, heads=record.heads)
        case _EdgesRecord():
            return parts.Edges(**ends, adjacency=record.adjacency)
        case _FactorRecord():
            return parts.OuterFactor(**ends, holds=record.holds, reach=CAUSAL if record.causal else FULL)
        case _WakeRecord():
            return parts.Wake(**_shared(record, parts.Wake))
        case _PickedRecord():
            return parts.Direct(**ends, picks=record.picks)
        case _GatheredRecord():
            return parts.Direct(**ends, reach=Window(record.window), reduction=record.takes)
        case _PlainRecord(kind="write"):
            return parts.Write(**ends, reach=bands.get(record.target, FULL))
    return parts.Direct(**ends, reach=ALL_TOKENS if record.kind == "pooled" else SAME_TOKEN)


@dataclass(frozen=True, eq=False, kw_only=True)
class PipelineRecord:
    """The content of a saved `Pipeline`. Attention's band is stored once, with its scores."""

    FORMAT: ClassVar[storage.Format] = storage.Format("network", 9, earlier=(1, 5, 7))

    populations: tuple[_PopulationRecord, ...]
    projections: tuple[Annotated[_ProjectionRecord, Field(discriminator="kind")], ...]
    signature: Signature
    feeds: tuple[Feed, ...]
    readout: HostReadout
    max_tokens: int
    answers_at: _AnswersAt = "first"
    products: tuple[_ProductRecord, ...] = ()
    labels: tuple[str, ...] = ()
    conversion: Conversion | None = None
    baseline: tuple[_ProductRecord, ...] = ()
    neurons: dict[str, tuple[parts.Signal, ...]] = field(default_factory=dict)
    row_bytes: _Count = 0
    table_bytes: _Count = 0
    later_readouts: Annotated[tuple[HostReadout | None, ...], IF_ANY] = ()
    max_source_tokens: Annotated[_Positive | None, IF_GIVEN] = None
    preview: Annotated[Preview | None, IF_GIVEN] = None

    @classmethod
    def of(cls, live: Mapping[str, Any]) -> Self:
        """The record of a pipeline, from the pipeline's fields."""
        bands = {p.target: p.reach for p in live["projections"] if isinstance(p, parts.Write)}
        records = {
            "populations": tuple(
                _PopulationRecord.of(p, bands[p.name] if p.per_token else FULL) for p in live["populations"]
            ),
            "projections": tuple(map(_record_of, live["projections"])),
            "answers_at": "last" if any(p.tokens.takes == "last" for p in live["populations"]) else "first",
            "products": tuple(map(_ProductRecord.of, live["products"])),
            "baseline": tuple(map(_ProductRecord.of, live["baseline"])),
        }
        return cls(**{**live, **records})

    def live(self) -> dict[str, Any]:
        """The fields of the pipeline that this record describes."""
        bands = {p.name: _band(p.causal, p.band, p.block) for p in self.populations}
        mixes = (p for p in self.projections if isinstance(p, _WrittenRecord) and p.holds == "values")
        bands |= {mix.target: bands.get(mix.source.population, FULL) for mix in mixes}
        return _shared(self, type(self), "answers_at") | {
            "populations": tuple(population.live(self.answers_at) for population in self.populations),
            "projections": tuple(_projection_of(record, bands) for record in self.projections),
            "products": tuple(product.live(self.answers_at) for product in self.products),
            "baseline": tuple(product.live(self.answers_at) for product in self.baseline),
        }

    def write(self, path: Path) -> None:
        """Save the record. It gets the earliest version that says all of it, which older releases open."""
        products, (*_, plain, with_bands) = self.products + self.baseline, self.FORMAT.earlier
        if self._needs_version_9():
            storage.write(path, self)
        else:
            has_band = any(p.band for p in self.populations) or any(p.band for p in products)
            storage.write(path, self, with_bands if has_band else plain)

    def _needs_version_9(self) -> bool:
        products, most = self.products + self.baseline, self.max_tokens
        usual_biases = (most, most), (2 * most - 1,)
        outputs = {population.name: population.outputs for population in self.populations}
        written = (
            outputs[p.source.population][p.source.output] for p in self.projections if p.kind == "write"
        )
        return (
            any(p.kind in ("accumulated", "recurrent", "picked", "wake", "edges") for p in self.projections)
            or any(p.kind == "linear attention" or p.keys or p.block or p.chosen for p in products)
            or any(p.keys or p.block or p.lasting for p in self.populations)
            or any(p.bias and p.bias.table.shape[1:] not in usual_biases for p in self.populations)
            or bool(self.later_readouts or self.max_source_tokens or self.signature.start or self.preview)
            or self.readout.places is not None
            or bool(self.conversion and self.conversion.sparsity)
            or any(code.bits > SYNAPSE.bits for code in written)
            or bool(self.signature.time and self.signature.time[0] > 1)
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class ProgrammedRecord(PipelineRecord):
    """The content of a saved pipeline whose fixed synapses lie on analog tiles."""

    FORMAT = storage.Format("network", 10, earlier=(4, 6, 8))

    device: str
    age_s: float
    seed: int
    periphery: Periphery
    crossbars: dict[str, Crossbar]
