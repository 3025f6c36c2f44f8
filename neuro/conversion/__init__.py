"""From a torch module to a Network: export, trace, remove dead work, calibrate, lower."""
