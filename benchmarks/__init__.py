"""Benchmarks of Morrow against peer libraries: `python -m benchmarks`."""
