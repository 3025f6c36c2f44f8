"""Networks whose neurons keep state from tick to tick: models, synapses, learning rules and inputs."""
