"""All that one sample of a circuit carries from a tick to the next. Every back end works on this."""

from dataclasses import dataclass

import numpy as np

from neuro.errors import InputError, blame
from neuro.network.arrays import LINE_BYTES, Array, Stored
from neuro.network.circuit.circuit import Circuit
from neuro.network.circuit.numbers import as_array, finite, whole
from neuro.network.circuit.plasticity import MAX_LEARNED_DELAY, Plasticity, Variable, require_within
from neuro.network.circuit.populations import Neurons
from neuro.network.circuit.synapses import Synapses

BLOCK = 8  # neurons step, rest and wake in blocks of this many
REST_PERIOD = 64  # once in this many ticks, blocks that did not change go to rest
NEGLIGIBLE = 1e-30  # and smaller values become zero, so that decay ends
_PAGE_BYTES = 4096


def padded(shape: tuple[int, ...], dtype: type) -> Array:
    """Zeros whose rows start on cache lines and have room up to the next, so kernels need no tail loop.

    Rows never lie whole pages apart, where they would compete for the same places in the cache.
    """
    row_bytes = max(-(-shape[-1] * np.dtype(dtype).itemsize // LINE_BYTES), 1) * LINE_BYTES
    row_bytes += LINE_BYTES * (row_bytes % _PAGE_BYTES == 0)
    rows = shape[0] if len(shape) == 2 else 1
    memory = np.zeros(rows * row_bytes + LINE_BYTES, np.uint8)
    start = -memory.ctypes.data % LINE_BYTES
    aligned = memory[start : start + rows * row_bytes].reshape(*shape[:-1], row_bytes)
    return aligned.view(dtype)[..., : shape[-1]]


@dataclass(eq=False)
class Cells:
    """A population's state: its `values` as `[variables, neurons]`, and whether each block is `awake`."""

    values: Stored
    awake: Stored

    @classmethod
    def fresh(cls, population: Neurons) -> "Cells":
        values = padded((len(population.initial), population.size), np.float64)
        for row, initial in zip(values, population.initial.values(), strict=True):
            row[:] = initial
        awake = padded((-(-population.size // BLOCK),), np.uint8)
        awake[:] = 1
        return cls(values, awake)


@dataclass(eq=False)
class Wires:
    """A projection's state: its spikes under way, and the variables of its rule.

    Attributes:
        due, axons, payloads: The spikes under way, in the order in which they will arrive.
        variables: The rule's variables. One that fades is `[elements, 2]`: its value, and that value's tick.
        touched_axons, touched_targets: Flags for the axons and targets that had an event in this epoch.
    """

    due: Stored
    axons: Stored
    payloads: Stored
    variables: list[Stored]
    touched_axons: Stored
    touched_targets: Stored

    @classmethod
    def fresh(cls, projection: Synapses, learned: "Wires | None") -> "Wires":
        wiring, plasticity = projection.wiring, projection.plasticity

        def initial(index: int, variable: Variable) -> Array:
            if learned and variable.tau is None:
                return learned.variables[index]
            if variable.name in ("w", "d"):
                return (wiring.weights if variable.name == "w" else wiring.delays).astype(np.float64)
            size = 0 if variable.mirrors else projection.count(variable.home)
            return np.zeros(size if variable.tau is None else (size, 2))

        variables = [initial(*numbered) for numbered in enumerate(plasticity.variables)] if plasticity else []
        axons = padded((projection.count("axon") if plasticity else 0,), np.uint8)
        targets = padded((projection.count("target") if plasticity else 0,), np.uint8)
        return cls(np.zeros(0, np.int64), np.zeros(0, np.int32), np.zeros(0), variables, axons, targets)


@dataclass(eq=False)
class CircuitState:
    """The state of one sample: each population's `cells` and each projection's `wires`."""

    cells: dict[str, Cells]
    wires: dict[str, Wires]

    @classmethod
    def fresh(cls, circuit: Circuit, learned: "CircuitState | None" = None) -> "CircuitState":
        """The state at rest. What does not fade in a synapse is taken from `learned`, without a copy."""
        return cls(
            {population.name: Cells.fresh(population) for population in circuit.populations},
            {p.name: Wires.fresh(p, learned.wires[p.name] if learned else None) for p in circuit.projections},
        )

    def row(self, population: Neurons, variable: str) -> Array:
        """A view of one variable in each neuron of a population."""
        return np.asarray(self.cells[population.name].values[population.row(variable)])

    def copied(self, circuit: Circuit, tick: int) -> "CircuitState":
        """A copy in the engine's layout. It may come from a file, so all that kernels trust is checked."""
        copy = CircuitState.fresh(circuit)
        if (self.cells.keys(), self.wires.keys()) != (copy.cells.keys(), copy.wires.keys()):
            raise InputError("it has other parts than the network.")
        for name, cells in self.cells.items():
            with blame(repr(name)):
                _fill([copy.cells[name].values, copy.cells[name].awake], [cells.values, cells.awake])
        for projection in circuit.projections:
            original, wires = self.wires[projection.name], copy.wires[projection.name]
            with blame(repr(projection.name)):
                if original.due.size or original.axons.size or original.payloads.size:
                    _copy_spikes(projection, original, wires, tick)
                if projection.plasticity:
                    _copy_learning(projection.plasticity, original, wires, tick)
        return copy


def _fill(copies: list[Array], originals: list[Array]) -> None:
    if [array.shape for array in copies] != [array.shape for array in originals]:
        raise InputError("its state has the wrong shape.")
    for copy, original in zip(copies, originals, strict=True):
        is_flags = copy.dtype == np.uint8
        copy[...] = whole("a flag", original, 0, 1) if is_flags else as_array("its state", original)


def _copy_spikes(projection: Synapses, original: Wires, copy: Wires, tick: int) -> None:
    if not original.due.shape == original.axons.shape == original.payloads.shape == (original.due.size,):
        raise InputError("its spikes under way are malformed.")
    last_tick, last_axon = tick + projection.longest_delay - 1, len(projection.wiring.sources) - 1
    copy.due = whole("a spike's tick", original.due, tick, last_tick).astype(np.int64)
    copy.axons = whole("a spike's axon", original.axons, 0, last_axon).astype(np.int32)
    copy.payloads = finite("a spike's payload", original.payloads)


def _copy_learning(rule: Plasticity, original: Wires, copy: Wires, tick: int) -> None:
    _fill(*([wires.touched_axons, wires.touched_targets, *wires.variables] for wires in (copy, original)))
    require_within(copy.variables[0], rule.bounds)
    for variable, values in zip(rule.variables, copy.variables, strict=True):
        if variable.tau is not None:
            whole("a trace's tick", values[:, 1], 0, tick)
        if variable.name == "d":
            whole("a learned delay", np.rint(values), 0, MAX_LEARNED_DELAY)
