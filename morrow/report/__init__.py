"""The pages and the terminal summary, rendered from a run."""
