"""A network on a chip's cores: what it asks of the chip, where it lies, and the routes of its spikes."""

import weakref
from dataclasses import dataclass

import numpy as np

from neuro.cost.devices import Chip
from neuro.cost.layout import Layout, require_support
from neuro.cost.mesh import Routes
from neuro.cost.partition import partition
from neuro.cost.tally import reach
from neuro.network.arrays import Array
from neuro.network.parts import Dense, Projection, Synaptic, Write
from neuro.network.pipeline import Pipeline


@dataclass(frozen=True, eq=False)
class Fan:
    """How a projection's source neurons send: those on one core with the same receivers are one sender."""

    sender: Array
    senders: int
    routes: Routes


class Mapping(Layout):
    """A pipeline on chips of one shape."""

    def __init__(self, network: Pipeline, chip: Chip) -> None:
        super().__init__(chip, partition(network, chip), _features_used(network), network.products)
        # The network keeps its mappings, and a reference back would keep its weights past their use.
        self.network: Pipeline = weakref.proxy(network)
        self._fans: dict[Projection, Fan] = {}
        self._reaches: dict[Dense, Array] = {}

    @classmethod
    def of(cls, network: Pipeline, chip: Chip) -> "Mapping":
        require_support(chip, _features_used(network))
        return network.derived(chip.capacity, lambda: cls(network, chip))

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


def _features_used(network: Pipeline) -> dict[str, str]:
    graded = [p.target for p in network.projections if network.code(p.source).kind == "graded"]
    writes = [p.target for p in network.projections if isinstance(p, Write)]
    layers = {
        "neuron_programs": [p.name for p in network.populations],
        "graded_spikes": graded,
        "synapse_writes": writes,
    }
    return {feature: names[0] for feature, names in layers.items() if names}
