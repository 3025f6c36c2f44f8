"""Runs a network: tick by tick in NumPy, or stage by stage on compiled kernels."""
