"""The numbers of a run: forecast accuracy, signal tests, performance and significance."""
