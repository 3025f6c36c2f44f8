"""Everything that a ledger bills or that a tick waits for, with one row for each kind.

The keys of a chip's file, the units of a core and the report's labels all follow from these rows.
"""

from enum import IntEnum, auto
from typing import Literal, NamedTuple

WHOLE_DEVICE = "(device)"  # the layer of costs that belong to no one layer
WORD_BITS = 32  # a link's time and energy are given for one word
PRICED_WEIGHT_BITS = 8  # the energy of a synaptic operation is given for a weight this wide


class Unit(IntEnum):
    """A part of a chip that does its jobs one after another, side by side with the other parts."""

    SYNAPSES = auto()
    WEIGHTS = auto()
    WRITES = auto()
    NEURONS = auto()
    PROGRAMS = auto()
    HOST_LINK = auto()  # one each way. Its load is kept with the first core of the layer that it serves.
    LINK = auto()
    CHIP_LINK = auto()
    DRAM = auto()
    OTHER = auto()


class EventKind(NamedTuple):
    """One kind of event. A chip's file gives its energy as `<name>_pj`, and its time as `<name>_ns`.

    Attributes:
        time: Whether a chip must give it a time or may give one. By default it takes no time of its own.
        billed: Whether it has a row in a ledger. Some jobs only take time.
        same_as: The event whose energy and time it has, so that it has no keys of its own.
        feature: Only a chip with this feature needs its keys.
        as_limit: Its label as something that a tick waits for, if that is not `label`.
        price: The dotted key of its energy, if it has no key of its own.
    """

    name: str
    label: str
    unit: Unit
    time: Literal["required", "optional"] | None = None
    billed: bool = True
    same_as: str | None = None
    feature: str | None = None
    as_limit: str | None = None
    price: str | None = None

    @property
    def energy_key(self) -> str:
        """The dotted key of the constant that prices one such event."""
        return self.price or f"energy.{self.same_as or self.name}_pj"

    @property
    def time_key(self) -> str:
        """The key of its time in the `time` section of a chip's file."""
        return f"{self.same_as or self.name}_ns"


_ROWS = (
    EventKind("synop", "Synaptic operations", Unit.SYNAPSES, "required"),
    EventKind("payload_bit", "Multiplying by payloads", Unit.SYNAPSES),
    EventKind("scatter", "Scattered sums", Unit.SYNAPSES, "optional", feature="sums in SRAM"),
    EventKind("weight_byte", "Reading weights", Unit.WEIGHTS, "optional", price="energy.synop_pj"),
    EventKind("dram_byte", "Streaming from DRAM", Unit.DRAM, "optional", feature="DRAM"),
    EventKind("synapse_write", "Writing synapses", Unit.WRITES, "required"),
    EventKind("neuron", "Sweeping neurons", Unit.NEURONS, "required", billed=False),
    EventKind("neuron_update", "Neuron updates", Unit.NEURONS, "optional", as_limit="Updating neurons"),
    EventKind("idle_neuron", "Idle neurons", Unit.NEURONS),
    EventKind("program_op", "Neuron programs", Unit.PROGRAMS, "required", billed=False),
    EventKind("program_add", "Program additions", Unit.PROGRAMS),
    EventKind("program_multiply", "Program multiplications", Unit.PROGRAMS),
    EventKind("program_lookup", "Program table look-ups", Unit.PROGRAMS),
    EventKind("spike", "Firing spikes", Unit.NEURONS, "optional"),
    EventKind("send", "Sending messages", Unit.NEURONS, "optional", billed=False),
    EventKind("message", "Messages", Unit.LINK),
    EventKind("partial_sum", "Partial sums", Unit.LINK, same_as="message"),
    EventKind("reduction", "Reduction messages", Unit.LINK, same_as="message"),
    EventKind("hop", "Hops on a chip", Unit.LINK, "required", as_limit="Links on a chip"),
    EventKind("chip_hop", "Hops between chips", Unit.CHIP_LINK, "required", as_limit="Links between chips"),
    EventKind("transfer", "Inputs and outputs", Unit.HOST_LINK, "required", same_as="chip_hop"),
    EventKind("buffer_byte", "Token buffers", Unit.OTHER),
    EventKind("state_byte", "State of recurrences", Unit.OTHER, same_as="buffer_byte"),
    EventKind("index_byte", "Indices, bitmaps and zeros", Unit.SYNAPSES, same_as="buffer_byte"),
    EventKind("table_byte", "Reading embedding tables", Unit.OTHER, price="tables.byte_pj"),
    EventKind("barrier", "Barrier", Unit.OTHER),
    EventKind("weight_update", "Weight updates", Unit.WRITES, feature="learning"),
    EventKind("trace_update", "Trace updates", Unit.WRITES, feature="learning"),
    EventKind("tile_read", "Crossbar reads", Unit.SYNAPSES, "optional", feature="analog"),
    EventKind("adc", "ADC conversions", Unit.SYNAPSES, feature="analog"),
    EventKind("dac", "DAC conversions", Unit.SYNAPSES, feature="analog"),
    EventKind("receive", "Receiving messages", Unit.SYNAPSES, "optional", billed=False),
    EventKind("decode", "Decoding messages", Unit.SYNAPSES, "optional", feature="coded_messages"),
)
EVENT_KINDS = {kind.name: kind for kind in _ROWS}
_BY_UNIT = sorted(_ROWS, key=lambda kind: kind.unit)
TIMED = {kind.name: kind for kind in _BY_UNIT if kind.time}
CORE_UNITS = Unit.SYNAPSES, Unit.WRITES, Unit.NEURONS, Unit.PROGRAMS
LINKS = tuple(name for name, kind in TIMED.items() if kind.unit in (Unit.LINK, Unit.CHIP_LINK))


class PowerKind(NamedTuple):
    """Something that is billed by the second.

    Attributes:
        key, watts: The dotted key of its power, and that key's unit in watts.
        in_standby: Whether it goes on drawing power between requests.
        share: The dotted key of the share of that power which this one is, if it is not the whole.
    """

    label: str
    key: str
    watts: float = 1.0
    in_standby: bool = True
    share: str | None = None


POWERS = {
    "static": PowerKind("Static power", "energy.static_mw", 1e-3),
    "retention": PowerKind("Retention of memory", "energy.static_mw", 1e-3, share="energy.retention_share"),
    "core_logic": PowerKind("Leakage of logic", "energy.static_mw", 1e-3, False, "energy.logic_share"),
    "dram": PowerKind("DRAM power", "energy.dram_mw", 1e-3),
    "running_core": PowerKind("Running cores", "energy.core_mw", 1e-3, in_standby=False),
    "table_memory": PowerKind("Holding embedding tables", "tables.w_per_gb"),
    "host": PowerKind("Host", "host_w"),
}

# What a report calls each row of a ledger, and each thing that a tick can wait for.
ROW_LABELS = {kind.name: kind.label for kind in _BY_UNIT if kind.billed}
ROW_LABELS |= {name: power.label for name, power in POWERS.items()}
LIMIT_LABELS = {name: kind.as_limit or kind.label for name, kind in TIMED.items()}
LIMIT_LABELS |= {"barrier": "Barrier", "clock": "The clock"}
