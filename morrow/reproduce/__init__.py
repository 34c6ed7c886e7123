"""Each paper's own experiments, run again."""
