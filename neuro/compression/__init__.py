"""Lossless compression of bytes by a spiking language model and a range coder."""
