format: 1
description: The CUBA benchmark, a recurrent network of LIF neurons with synaptic currents.
source: cuba.py:build
