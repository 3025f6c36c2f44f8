"""What a simulation of a circuit returns."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from neuro.engine.circuit.checkpoint import Checkpoint
from neuro.engine.circuit.replay import Replay
from neuro.engine.circuit.trains import Trains
from neuro.engine.run import Run, Spikes
from neuro.errors import InputError, require_choice
from neuro.network.arrays import Array
from neuro.network.circuit.circuit import Circuit
from neuro.network.circuit.synapses import Synapses


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CircuitRun(Run):
    """The spikes and state of one batch on a circuit. Ticks count from this run's `first_tick`.

    Attributes:
        states: Each recorded variable, as `[times, batch, ...]`.
        trains: For each sample, the spikes of every input and population. They are what a chip is
            billed for. If there were too many to keep, this is a `Replay`, which makes them again in pieces.
        synops: The synaptic operations of each projection.
        learned: For each projection that learns, the last values of its rule's variables.
        earlier_spikes: The `last_spikes` of the checkpoint that the run went on from.
    """

    network: Circuit
    steps: int
    first_tick: int = 0
    states: dict[str, Array] = field(default_factory=dict)
    trains: list[Trains] | Replay = field(default_factory=list)
    synops: dict[str, int] = field(default_factory=dict)
    learned: dict[str, list[Array]] = field(default_factory=dict)
    earlier_spikes: dict[str, Array] = field(default_factory=dict)
    readout: Spikes | Array | None = None
    stopped_at: Checkpoint | str = "The run has no state to go on from."

    def __repr__(self) -> str:
        return f"<Run of {self.steps:,} ticks, with {self.activity.spikes:,} spikes>"

    @cached_property
    def output(self) -> Array | None:
        """The output population's spikes or voltages as `[ticks, batch, *shape]`, or None without one."""
        if not isinstance(self.readout, Spikes):
            return self.readout
        return self.readout.dense().reshape(self.steps, -1, *self.network[str(self.network.readout)].shape)

    @property
    def outputs(self) -> tuple[Array | None]:
        """Every output, of which a circuit has one."""
        return (self.output,)

    @property
    def weights(self) -> Mapping[str, Any]:
        """Each projection's weights at the end: `(post, pre)`, an array or CSR matrix as they were given."""
        return _Weights(self)

    @property
    def checkpoint(self) -> Checkpoint:
        if isinstance(self.stopped_at, str):
            raise InputError(self.stopped_at)
        return self.stopped_at

    def pieces(self) -> Iterable[Iterable[Trains]]:
        """The spikes of each sample, some ticks at a time. They must be read in order."""
        return self.trains.pieces() if isinstance(self.trains, Replay) else ([whole] for whole in self.trains)

    @cached_property
    def spikes_by_neuron(self) -> dict[str, Array]:
        """The number of spikes of each neuron of every input and population, in all samples."""
        counts = {name: np.zeros(source.size, np.int64) for name, source in self.network.sources.items()}
        for trains in (piece for sample in self.pieces() for piece in sample):
            for name, train in trains.items():
                np.add.at(counts[name], train.neurons, 1)
        return counts

    def ending(self) -> tuple[int, Trains]:
        """The tick from which the last sample's spikes were kept, and those spikes."""
        trains = self.trains.ending if isinstance(self.trains, Replay) else self.trains[-1]
        return self.first_tick + self.steps - next(iter(trains.values())).steps, trains

    def frozen(self) -> Circuit:
        """The network with the weights and delays that it has learned, and no rules."""

        def fixed(projection: Synapses) -> Synapses:
            if projection.plasticity is None:
                return projection
            variables, delay = self.learned[projection.name], projection.plasticity.index("d")
            return projection.frozen(variables[0], None if delay is None else variables[delay])

        return replace(self.network, projections=tuple(map(fixed, self.network.projections)))


class _Weights(Mapping[str, Any]):
    """A run's final weights by projection. They are made on demand, which saves a copy of them all."""

    def __init__(self, run: CircuitRun) -> None:
        self._wirings = {projection.name: projection.wiring for projection in run.network.projections}
        self._learned = run.learned

    def __getitem__(self, name: str) -> Any:
        require_choice("weights", name, self._wirings)
        return self._wirings[name].as_given(self._learned[name][0] if name in self._learned else None)

    def __contains__(self, name: object) -> bool:
        return name in self._wirings

    def __iter__(self) -> Iterator[str]:
        return iter(self._wirings)

    def __len__(self) -> int:
        return len(self._wirings)
