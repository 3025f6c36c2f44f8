"""How an event gets from its sender to its receivers."""

import numpy as np

from neuro.cost.mapping.layout import Layout
from neuro.cost.mesh import Routes
from neuro.cost.traffic import Fanout
from neuro.network.arrays import Array


class Interconnect:
    """Unicast: a sender puts a message on the mesh for each receiver, and each goes the whole way alone."""

    def routes(self, layout: Layout, fanout: Fanout) -> Routes:
        """The routes of a fan-out between placed cores. They are worked out once."""
        if fanout not in layout.routes:
            layout.routes[fanout] = self.route(fanout)
        return layout.routes[fanout]

    def route(self, fanout: Fanout) -> Routes:
        """Choose how many messages each sender sends, and whether its deliveries share links."""
        return Routes(fanout.deliveries)

    def copies(self, receivers: Array) -> Array:
        """The copies of a message on a link that has so many of its receivers behind it."""
        return receivers


class Multicast(Interconnect):
    """A sender puts one message on the mesh for all its receivers in a layer, and routers copy it.

    The message follows the tree of the unicast routes, so a link carries it once. Receivers that each need
    other bits, as when each has a Huffman table of its own, cannot share a message.
    """

    def copies(self, receivers: Array) -> Array:
        return np.minimum(receivers, 1)

    def route(self, fanout: Fanout) -> Routes:
        if not fanout.alike:
            return super().route(fanout)
        return Routes(np.minimum(fanout.deliveries, 1), is_tree=True)
