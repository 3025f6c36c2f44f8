"""Converts models that spike already: those of `neuro.layers`, SpikingJelly and snnTorch."""
