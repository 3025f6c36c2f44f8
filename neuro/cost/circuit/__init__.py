"""Maps a circuit onto cores, and counts what its spikes do there."""
