"""A network on a chip's cores: what it asks of the chip, where it lies, and the routes of its spikes."""

import weakref
from dataclasses import dataclass

import numpy as np

from neuro.cost.devices import Chip
from neuro.cost.mesh import Mesh, Routes
from neuro.cost.partition import partition, total_cores
from neuro.cost.tally import reach
from neuro.errors import MappingError
from neuro.network.arrays import Array
from neuro.network.parts import Dense, Projection, Synaptic, Write
from neuro.network.pipeline import Pipeline


@dataclass(frozen=True, eq=False)
class Fan:
    """How a projection's source neurons send: those on one core with the same receivers are one sender."""

    sender: Array
    senders: int
    routes: Routes


class Mapping:
    """Where a network lies on chips of one shape. Unit costs play no part in it."""

    def __init__(self, network: Pipeline, chip: Chip) -> None:
        # The network keeps its mappings, and a reference back would keep its weights past their use.
        self.network: Pipeline = weakref.proxy(network)
        self.mesh = Mesh.of(chip.capacity)
        self.address_bits = chip.capacity.address_bits.value
        self.tilings = partition(network, chip)
        self.cores = total_cores(self.tilings)
        self.chips = -(-self.cores // self.mesh.cores_per_chip)
        self._fans: dict[Projection, Fan] = {}
        self._reaches: dict[Dense, Array] = {}

    @classmethod
    def of(cls, network: Pipeline, chip: Chip) -> "Mapping":
        for feature, layer in features_used(network).items():
            if not getattr(chip.supports, feature).value:
                raise MappingError(
                    f"{chip.name} does not support {feature}, which layer {layer!r} needs. "
                    "Choose another chip, or set it to true with kind: assumed in a copy of the chip's file."
                )
        return network.derived(chip.capacity, lambda: cls(network, chip))

    def words(self, payload_bits: int) -> int:
        """The 32-bit words of a message."""
        return -(-(self.address_bits + payload_bits) // 32)

    def fan(self, projection: Projection) -> Fan:
        if projection not in self._fans:
            source, target = self.tilings[projection.source.population], self.tilings[projection.target]
            neurons = np.arange(source.edges[-1])
            receivers = target.receivers if isinstance(projection, Synaptic) else target.home(neurons)
            self._fans[projection] = self.gather(source.home(neurons), receivers.reshape(len(neurons), -1))
        return self._fans[projection]

    def gather(self, sources: Array, receivers: Array) -> Fan:
        """Route from each source core to its row of `receivers`, which the row's first entry stands for."""
        _, first, sender = np.unique(
            sources * self.cores + receivers[:, 0], return_index=True, return_inverse=True
        )
        return Fan(sender, len(first), self.mesh.route(sources[first], receivers[first]))

    def dense_reach(self, projection: Dense) -> Array:
        if projection not in self._reaches:
            self._reaches[projection] = reach(self.tilings[projection.target], projection.synapses())
        return self._reaches[projection]


def features_used(network: Pipeline) -> dict[str, str]:
    """Each feature that a network needs of a chip, with the first layer that needs it."""
    graded = [p.target for p in network.projections if network.code(p.source).kind == "graded"]
    writes = [p.target for p in network.projections if isinstance(p, Write)]
    layers = {
        "neuron_programs": [p.name for p in network.populations],
        "graded_spikes": graded,
        "synapse_writes": writes,
    }
    return {feature: names[0] for feature, names in layers.items() if names}
