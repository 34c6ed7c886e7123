"""The peers' implementations of the benchmarks. Each runs in its peer's virtual environment."""
