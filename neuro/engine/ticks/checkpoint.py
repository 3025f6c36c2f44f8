"""Where a run of a circuit stopped, so that another can go on from there."""

from dataclasses import dataclass
from hashlib import sha256
from os import PathLike
from typing import ClassVar

from neuro.engine.ticks.state import State
from neuro.errors import InputError, require_count, require_path
from neuro.network import storage
from neuro.network.circuit.circuit import Circuit


@dataclass(frozen=True, eq=False, repr=False)
class Checkpoint:
    """The state of each sample after `tick` ticks: neurons, spikes under way, traces and learned weights.

    Attributes:
        outline: A digest of the parts of the network that it belongs to.
    """

    FORMAT: ClassVar = storage.Format("checkpoint", 1)

    outline: str
    tick: int
    seed: int
    samples: tuple[State, ...]

    def __post_init__(self) -> None:
        require_count("tick", self.tick, 0, 2**52)
        require_count("the number of samples", len(self.samples))

    def __repr__(self) -> str:
        return f"<Checkpoint at tick {self.tick:,}>"

    def save(self, path: str | PathLike[str]) -> None:
        """Write one safetensors file, which `neuro.simulate` takes as `resume`."""
        storage.write(require_path("path", path), self)

    def require_fit(self, circuit: Circuit) -> None:
        if self.outline != outline(circuit):
            raise InputError("it belongs to a network with other parts, sizes, synapses or dt.")


def outline(circuit: Circuit) -> str:
    """Parameters and fixed weights are left out, so that they may change between two runs."""
    return circuit.derived("outline", lambda: _digest(circuit))


def _digest(circuit: Circuit) -> str:
    parts = [(p.name, p.size, *p.initial) for p in circuit.populations]
    digest = sha256(repr((circuit.dt, parts)).encode())
    for projection in circuit.projections:
        wiring, plasticity = projection.wiring, projection.plasticity
        variables = [variable.name for variable in plasticity.variables] if plasticity else []
        digest.update(repr((projection.name, projection.source, projection.target, variables)).encode())
        if plasticity or projection.longest_delay:  # the state names their axons or synapses by number
            for array in (
                wiring.sources,
                wiring.delays,
                *((wiring.starts, wiring.targets) if plasticity else ()),
            ):
                digest.update(array.data)
    return digest.hexdigest()
