"""The records that the compiled tick loop reads. Plural fields are mostly the addresses of arrays."""

from typing import Any, NamedTuple

import numpy as np

from neuro.network.arrays import Array


def _record(integers: str, reals: str = "") -> np.dtype[Any]:
    fields = [(name, np.int64) for name in integers.split()]
    return np.dtype(fields + [(name, np.float64) for name in reals.split()])


# One thread's share of a population: neurons `first` to `end`. An input is all in the first thread's.
BANK = _record(
    "size first end waits "  # it waits for the other threads if same-tick spikes reach it
    "formula rows stride parameters constants key "
    "awake blocks spans span_count awake_count some_asleep woken updates "
    "starts fired payloads room"  # its log of spikes, as in a `SpikeTrain`, and the count that fills it
)

# One thread's share of a projection: the synapses onto its neurons, `lows` to `highs` of each axon.
WIRE = _record(
    "source target same_tick port "
    "delay add "  # the kernels that hold its spikes back, if it has delays, and that add their weights
    "lows highs targets synapses "  # a block has none of these
    "weights weight_bytes "  # with 0 bytes, all synapses have the first weight, which is a float64
    "joined_targets joined_amounts "  # where short rows are joined, if most are short
    "arrived arrived_payloads arrivals "  # the axons whose spikes arrive in this tick
    "first_axons delays learned_delays "
    "slots heads tails links queued queued_payloads free used waiting room "  # see `queue`
    "first_variable end_variable first_gate end_gate modulator commits loihi_order stochastic "
    "learns_on_post column_starts column_synapses column_axons "  # the synapses again, by target
    "touched_axons axon_count touched_targets chosen chosen_payloads "
    "scratch scratch_stride scratch_span"  # the rows of the synapses that a formula is run on
)

VARIABLE = _record("home values fine coarse last_coarse raised_by key", "impulse step limit")

# `variables` lists the numbers of its rows' variables, and `changed` the rows to write back.
GATE = _record("event period formula constants key variables rows changed changed_count")

PROBE = _record("watched elements count every out")

SHARED = _record("threads meeting let_others_run inputs")


class LoopTables(NamedTuple):
    """One thread's tables. Only `shared` and `banks`, which is `[threads, sources]`, are common to all."""

    thread: int
    shared: Array
    banks: Array
    wires: Array
    variables: Array
    gates: Array
    probes: Array


def table(kind: np.dtype[Any], rows: list[dict[str, Any]]) -> Array:
    """Make a table of records, in which an array or a function is its address. The caller keeps those alive.

    A field that a row leaves out is 0, which kernels read as not in use.
    """
    blank = dict.fromkeys(kind.names or (), 0)
    return np.array([tuple(map(_as_number, (blank | row).values())) for row in rows], kind)


def _as_number(field: Any) -> Any:
    return field.ctypes.data if isinstance(field, np.ndarray) else getattr(field, "address", field) or 0
