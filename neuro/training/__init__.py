"""Training: through a converted transformer's spike code, or of a model that spikes already."""
