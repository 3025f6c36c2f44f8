"""The CUBA network of Brette et al. (2007), written twice from the same edges: for us, and for Brian2.

Voltages are in millivolts. Four in five neurons excite, and each neuron has 80 inputs on average.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

import neuro

DT = 1e-4
EXCITATION, INHIBITION = 60 * 0.27 / 10, -20 * 4.5 / 10
A_PLUS, A_MINUS, W_MAX = 0.02, 0.021, 2 * EXCITATION


@dataclass
class Edges:
    pre: np.ndarray
    post: np.ndarray
    delay: np.ndarray
    weight: float
    port: str
    learns: bool


class Cuba:
    def __init__(self, size: int, stdp: bool = False, longest_delay: int = 0, seed: int = 0) -> None:
        rng = np.random.default_rng(seed)
        self.size, self.v_init = size, rng.uniform(-60, -50, size)
        pre, post = np.divmod(np.unique(rng.integers(size * size, size=80 * size)), size)
        delay, excites = rng.integers(0, longest_delay + 1, len(pre)), pre < 0.8 * size
        learns = excites & (post < 0.8 * size) & stdp
        groups = {
            "learning": (learns, EXCITATION, "ge"),
            "excitatory": (excites & ~learns, EXCITATION, "ge"),
            "inhibitory": (~excites, INHIBITION, "gi"),
        }
        self.edges = {
            name: Edges(pre[chosen], post[chosen], delay[chosen], weight, port, name == "learning")
            for name, (chosen, weight, port) in groups.items()
            if chosen.any()
        }

    def ours(self) -> neuro.Network:
        net = neuro.Network(dt=DT)
        neuron = neuro.LIF(
            tau_mem=0.02,
            tau_syn={"ge": 0.005, "gi": 0.01},
            v_rest=-49,
            v_threshold=-50,
            v_reset=-60,
            refractory=0.005,
            v_init=self.v_init,
        )
        net.population("a", self.size, neuron)
        rule = neuro.STDP(a_plus=A_PLUS, a_minus=A_MINUS, tau_plus=0.02, tau_minus=0.02, w_max=W_MAX)
        for name, edges in self.edges.items():
            weights, delay = (
                sparse.csr_array((values, (edges.post, edges.pre)), (self.size, self.size))
                for values in (np.full(len(edges.pre), edges.weight), edges.delay)
            )
            net.connect(
                "a",
                "a",
                weights,
                name=name,
                delay=delay,
                port=edges.port,
                rule=rule if edges.learns else None,
            )
        return net

    def in_brian2(self) -> dict:
        """Its objects by name. Fixed weights are constants, which is Brian2's fastest form."""
        import brian2 as b

        dt = DT * b.second
        equations = """
            dv/dt = (ge + gi - (v + 49)) / (20*ms) : 1 (unless refractory)
            dge/dt = -ge / (5*ms) : 1
            dgi/dt = -gi / (10*ms) : 1
        """
        neurons = b.NeuronGroup(
            self.size,
            equations,
            threshold="v > -50",
            reset="v = -60",
            refractory=5 * b.ms,
            method="exact",
            dt=dt,
            name="a",
        )
        neurons.v = self.v_init
        objects = {"a": neurons, "spikes": b.SpikeMonitor(neurons)}
        learning = {
            "model": """
                w : 1
                dx/dt = -x / (20*ms) : 1 (event-driven)
                dy/dt = -y / (20*ms) : 1 (event-driven)
            """,
            "on_pre": f"ge += w; x += {A_PLUS}; w = clip(w - y, 0, {W_MAX})",
            "on_post": f"y += {A_MINUS}; w = clip(w + x, 0, {W_MAX})",
        }
        for name, edges in self.edges.items():
            code = learning if edges.learns else {"on_pre": f"{edges.port} += {edges.weight}"}
            objects[name] = synapses = b.Synapses(neurons, neurons, dt=dt, name=name, **code)
            synapses.connect(i=edges.pre, j=edges.post)
            if edges.delay.any():
                synapses.delay = edges.delay * dt
            if edges.learns:
                synapses.w = edges.weight
        return objects
