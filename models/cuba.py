"""The CUBA benchmark of Brette et al. (2007): a random network that keeps itself firing, in millivolts.

Four in five neurons excite and the rest inhibit, through currents that decay at different speeds.
"""

import numpy as np
from scipy import sparse

import neuro

EXCITATION, INHIBITION = 1.62, -9.0


def build(seed: int = 0, neurons: int = 4000, fan_in: int = 80) -> neuro.Network:
    rng = np.random.default_rng(seed)
    net = neuro.Network(dt=1e-4)
    sizes = {"excitatory": 4 * neurons // 5, "inhibitory": neurons - 4 * neurons // 5}
    for name, size in sizes.items():
        neuron = neuro.LIF(
            tau_mem=0.02,
            tau_syn={"excitatory": 0.005, "inhibitory": 0.01},
            v_rest=-49,
            v_threshold=-50,
            v_reset=-60,
            refractory=0.005,
            v_init=rng.uniform(-60, -50, size),
        )
        net.population(name, size, neuron)
    for source, weight in zip(sizes, (EXCITATION, INHIBITION), strict=True):
        for target in sizes:
            edges = sparse.random_array(
                (sizes[target], sizes[source]), density=min(fan_in / neurons, 1), rng=rng
            )
            net.connect(source, target, weight * edges.sign(), port=source, name=f"{source[0]}->{target[0]}")
    return net
