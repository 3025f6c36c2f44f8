"""Reading the files that people write, and writing ours without losing any."""
