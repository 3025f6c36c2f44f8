"""What a spiking network is: neuron programs, spike codes, projections, and its file."""
