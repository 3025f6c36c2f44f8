"""A network on CUBA's edges, written twice: for us, and for SuperNeuroMAT.

SuperNeuroMAT has no synaptic currents or exponential leak, so the neurons are its own: a constant leak to
zero, a reset and a refractory time. Random kicks keep them firing. All numbers are whole, so sums are exact.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from superneuromat import SNN

import neuro
from cuba_twins import DT, Cuba

THRESHOLD, LEAK, REFRACTORY_TICKS = 100, 1, 50
WEIGHTS = {"excitatory": 6, "inhibitory": -30}
KICK, KICKS_A_TICK = 110, 0.0007  # for each neuron


@dataclass
class ConstantLeak(neuro.Neuron):
    def step(self, cell):
        v, (until, now) = cell.state("v"), cell.timer("refractory_until")
        v = v - np.clip(v, -LEAK, LEAK) + cell.input()
        fired = (v > THRESHOLD) & (now > until)
        cell.update(v=np.where(fired, 0, v), refractory_until=np.where(fired, now + REFRACTORY_TICKS, until))
        return fired


class KickedNetwork:
    def __init__(self, size: int, steps: int) -> None:
        self.size, self.steps, self.edges = size, steps, Cuba(size).edges
        kicks = max(round(KICKS_A_TICK * size * steps), 1)
        chosen = np.random.default_rng(0).choice(size * steps, kicks, replace=False)
        self.kicks = neuro.SpikeList(*np.divmod(chosen, size))

    def ours(self) -> neuro.Network:
        net = neuro.Network(dt=DT)
        net.input("kicks", self.size)
        net.population("a", self.size, ConstantLeak())
        net.connect("kicks", "a", KICK * sparse.eye_array(self.size), same_tick=True)
        for name, edges in self.edges.items():
            weights = np.full(len(edges.pre), float(WEIGHTS[name])), (edges.post, edges.pre)
            net.connect("a", "a", sparse.csr_array(weights, (self.size, self.size)), name=name)
        return net

    def theirs(self) -> SNN:
        snn = SNN()
        for _ in range(self.size):
            snn.create_neuron(threshold=THRESHOLD, leak=LEAK, refractory_period=REFRACTORY_TICKS)
        for name, edges in self.edges.items():
            for pre, post in zip(edges.pre.tolist(), edges.post.tolist(), strict=True):
                snn.create_synapse(pre, post, weight=WEIGHTS[name])
        for tick, neuron in zip(self.kicks.ticks.tolist(), self.kicks.neurons.tolist(), strict=True):
            snn.add_spike(tick, neuron, KICK)
        snn.manual_setup = True  # so that a run leaves the network as it was, and its set-up is not timed
        return snn
