"""The schema of the files in `hardware/`. Every constant has a unit in its key, a kind and a source."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Literal, Self, get_args

import numpy as np
from pydantic import Field, ValidationInfo, field_validator, model_validator

from neuro.errors import InputError, suggestion
from neuro.files import bundled
from neuro.files.document import Count, Document, Format, Number, Schema
from neuro.network.arrays import Array

Kind = Literal["measured", "pre-silicon", "datasheet", "fitted", "derived", "assumed"]
Text = Annotated[str, Field(min_length=1)]

# The events that have a cost of their own. A chip gives `<event>_pj` for each, or covers it.
Event = Literal[
    "synop", "payload_bit", "synapse_write", "neuron_update", "idle_neuron", "program_add",
    "program_multiply", "program_lookup", "spike", "message", "hop", "chip_hop", "buffer_byte", "barrier",
    "weight_update", "trace_update",
]  # fmt: skip
_LEARNING_EVENTS = ("weight_update", "trace_update")  # which only a chip that learns must give


class Sourced(Schema):
    kind: Kind
    source: Text


class Constant(Sourced):
    value: Annotated[Number, Field(ge=0)]
    range: tuple[Annotated[Number, Field(ge=0)], Number] | None = None

    @model_validator(mode="after")
    def _inside_range(self) -> Self:
        if self.range and not self.range[0] <= self.value <= self.range[1]:
            raise ValueError(
                f"the value {self.value:g} lies outside its range {list(self.range)}. Widen the range."
            )
        return self

    @property
    def span(self) -> Array:
        """Low, nominal and high."""
        low, high = self.range or (self.value, self.value)
        return np.array([low, self.value, high])


class Positive(Constant):
    @model_validator(mode="after")
    def _above_zero(self) -> Self:
        if self.span[0] <= 0:
            raise ValueError("the value and its range must lie above zero.")
        return self


class Share(Positive):
    value: Annotated[Number, Field(gt=0, le=1)]


class Energy(Constant):
    """`covers` names the other events that an all-in figure already pays for."""

    covers: tuple[Event, ...] = ()


class Size(Sourced):
    value: Count


class Support(Sourced):
    """A feature. One whose kind is `assumed` is named in the verdict."""

    value: bool


class Supports(Schema):
    graded_spikes: Support
    synapse_writes: Support
    neuron_programs: Support
    learning: Support | None = None


class Capacity(Schema):
    cores: Size
    cores_per_router: Size
    mesh_rows: Size
    core_neurons: Size
    core_memory_bytes: Size
    core_synapse_bytes: Size
    core_axons_in: Size
    core_axons_out: Size
    address_bits: Size


class Energies(Schema):
    static_mw: Constant
    synop_pj: Energy
    payload_bit_pj: Energy | None = None
    synapse_write_pj: Energy | None = None
    neuron_update_pj: Energy | None = None
    idle_neuron_pj: Energy | None = None
    program_add_pj: Energy | None = None
    program_multiply_pj: Energy | None = None
    program_lookup_pj: Energy | None = None
    spike_pj: Energy | None = None
    message_pj: Energy | None = None
    hop_pj: Energy | None = None
    chip_hop_pj: Energy | None = None
    buffer_byte_pj: Energy | None = None
    barrier_pj: Energy | None = None
    weight_update_pj: Energy | None = None
    trace_update_pj: Energy | None = None

    @model_validator(mode="after")
    def _billed_once(self) -> Self:
        self.require_billed(event for event in get_args(Event) if event not in _LEARNING_EVENTS)
        for event in get_args(Event):
            if self._billed().count(event) > 1:
                raise ValueError(
                    f"{event} would be billed twice. Remove {event}_pj, or take it out of `covers`."
                )
        return self

    def require_billed(self, events: Iterable[str]) -> None:
        for event in events:
            if event not in self._billed():
                raise ValueError(
                    f"{event}_pj is missing. Add it, or list {event} under another constant's `covers`."
                )

    def _billed(self) -> list[str]:
        return [*self.priced(), *(event for energy in self.priced().values() for event in energy.covers)]

    def priced(self) -> dict[str, Energy]:
        return {event: energy for event in get_args(Event) if (energy := getattr(self, f"{event}_pj"))}


class Times(Schema):
    synop_ns: Constant
    synapse_write_ns: Constant
    neuron_ns: Constant
    program_op_ns: Constant
    hop_ns: Constant
    chip_hop_ns: Constant
    barrier_ns: Positive
    multi_chip_barrier_ns: Positive


class Device(Schema):
    format: Format = 1
    name: Text
    description: str = ""
    process_nm: Positive

    def constants(self) -> Iterator[tuple[str, Sourced]]:
        """Every sourced figure, under its dotted key."""
        return _sourced(self, "")


def _sourced(section: Schema, prefix: str) -> Iterator[tuple[str, Sourced]]:
    for key, value in section:
        if isinstance(value, Sourced):
            yield prefix + key, value
        elif isinstance(value, Schema):
            yield from _sourced(value, f"{prefix}{key}.")


class Chip(Device):
    """A chip that is not `built` is called a proposal in the verdict."""

    type: Literal["chip"]
    built: bool = True
    area_mm2: Positive
    supports: Supports
    capacity: Capacity
    energy: Energies
    time: Times

    @field_validator("energy")
    @classmethod
    def _learning_is_billed(cls, energy: Energies, checked: ValidationInfo) -> Energies:
        learning = getattr(checked.data.get("supports"), "learning", None)
        energy.require_billed(_LEARNING_EVENTS if learning and learning.value else ())
        return energy


class Runtime(Schema):
    """How one way of running the model reaches the hardware."""

    floor_per_product_us: Constant
    efficiency: Share


class Precision(Schema):
    peak_tops: Positive
    fused: Runtime
    eager: Runtime | None = None


class Gpu(Device):
    """`basis` says how far the model is from measurements of this very device."""

    type: Literal["gpu"]
    basis: Literal["modelled", "extrapolated"]
    bandwidth_gb_per_s: Positive
    bandwidth_efficiency: Share
    idle_w: Constant
    busy_w: Positive
    fp16: Precision
    int8: Precision | None = None


def load(name: str | Path, base: Path = Path()) -> Chip | Gpu:
    """A bundled device by name, or a device file by its path from `base`."""
    path = bundled.find("hardware", name, base).resolve()
    status = path.stat()
    return _read(path, status.st_mtime_ns, status.st_size)


@lru_cache(maxsize=64)
def _read(path: Path, *_version: int) -> Chip | Gpu:
    document = Document.read(path)
    kind = document.content.get("type")
    if kind == "chip":
        return document.validate(Chip)
    if kind == "gpu":
        return document.validate(Gpu)
    problem = "is missing" if kind is None else f"{kind!r} is unknown"
    raise InputError(f"{document.where(('type',))}: type {problem}. {suggestion(kind, ['chip', 'gpu'])}")
