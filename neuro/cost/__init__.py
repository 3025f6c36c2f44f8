"""What a run costs: on a chip, from counted events; on a GPU, from the source model's shapes."""
