"""What a run was asked to record, and the room for it, which is checked before the first tick."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from neuro.engine.ticks.stretch import Probe
from neuro.errors import InputError, blame, require_choice, require_count
from neuro.network.arrays import Array
from neuro.network.circuit.circuit import Circuit
from neuro.network.circuit.numbers import require_room, whole
from neuro.network.circuit.wiring import Wiring


class Recording:
    """`a` asks for a population's spikes, `a.v` for one of its variables, and `aa.w` for weights that learn.

    Attributes:
        spikes: The populations and inputs whose spikes were asked for.
        output: The variable that is the network's output, if its readout never fires.
    """

    def __init__(
        self, circuit: Circuit, record: Any, every: int, first_tick: int, steps: int, samples: int
    ) -> None:
        require_count("every", every)
        self.every, self._first_tick = int(every), first_tick
        variables = {f"{p.name}.{name}": (p.name, name) for p in circuit.populations for name in p.initial}
        variables |= {f"{p.name}.w": (p.name, "w") for p in circuit.projections if p.plasticity}
        wanted = _wanted(circuit, record)
        for name, chosen in wanted.items():
            require_choice("record", name, [*circuit.names, *variables])
            if chosen is not None and name in circuit.names:
                raise InputError(f"record: only a variable can be narrowed to some elements, not {name!r}.")
        self.spikes = [name for name in wanted if name in circuit.sources]
        asked = {
            name: (*variables[name], chosen) for name, chosen in wanted.items() if name not in circuit.names
        }
        self.output = None
        if circuit.readout is not None and not circuit[circuit.readout].fires:
            self.output = ""  # which is no variable's name
            asked[self.output] = circuit.readout, next(iter(circuit[circuit.readout].initial)), None

        self._shapes: dict[str, tuple[int, ...]] = {}
        elements = {
            name: self._elements(circuit, name, part, chosen) for name, (part, _, chosen) in asked.items()
        }
        times = self._times(steps)
        require_room(
            f"Recording {', '.join(name or 'the output' for name in asked)} {times:,} times",
            8 * samples * times * sum(map(len, elements.values())),
            "Raise `every`, choose elements as in record={'a.v': [0, 1]}, or run in pieces with `resume`.",
        )
        self._probes = {
            name: Probe(part, variable, elements[name], np.empty((samples, times, len(elements[name]))))
            for name, (part, variable, _) in asked.items()
        }

    def probes(self, sample: int, done: int) -> list[Probe]:
        return [probe._replace(out=probe.out[sample, self._times(done) :]) for probe in self._probes.values()]

    def states(self) -> dict[str, Array]:
        """`[times, batch, ...]`."""
        return {
            name: probe.out.reshape(*probe.out.shape[:2], *self._shapes[name]).swapaxes(0, 1)
            for name, probe in self._probes.items()
        }

    def _times(self, steps: int) -> int:
        return (self._first_tick + steps) // self.every - self._first_tick // self.every

    def _elements(self, circuit: Circuit, name: str, part: str, chosen: Any) -> Array:
        if part in circuit.sources:
            elements, self._shapes[name] = np.arange(circuit[part].size), circuit[part].shape
        else:
            wiring = next(projection.wiring for projection in circuit.projections if projection.name == part)
            elements = _by_row(wiring)
            self._shapes[name] = wiring.shape if wiring.dense else elements.shape
        if chosen is None:
            return elements
        with blame(f"record[{name!r}]"):
            elements = elements[
                whole("each element", chosen, 0, len(elements) - 1).astype(np.int64).reshape(-1)
            ]
        self._shapes[name] = elements.shape
        return elements


def _by_row(wiring: Wiring) -> Array:
    """The synapses in the order of a CSR matrix's `data`."""
    return np.asarray(wiring.matrix(np.arange(len(wiring.targets), dtype=np.int64)).data)


def _wanted(circuit: Circuit, record: Any) -> Mapping[str, Any]:
    if record is None or isinstance(record, bool):
        return {name: None for name, source in circuit.sources.items() if record and source.fires}
    if isinstance(record, Mapping):
        return record
    names = list(record) if isinstance(record, Iterable) and not isinstance(record, str) else [record]
    if not all(isinstance(name, str) for name in names):
        raise InputError(f"record must be names, such as ['a', 'a.v'], not {record!r}.")
    return dict.fromkeys(names)
