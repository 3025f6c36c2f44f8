"""Experiments: their file, their data and models, and the runner."""
