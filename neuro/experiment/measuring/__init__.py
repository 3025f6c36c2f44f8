"""Times an experiment's source model on this machine, for use as a baseline, and checks a GPU."""
