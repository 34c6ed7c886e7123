"""Random search: the CGM paper's architecture search, and the baseline for the other tuners."""

from tuners.base import Search, Tuner


class RandomSearch(Tuner):
    """Uniform random search, which ignores the reported costs."""

    def search(self) -> Search:
        """Yield independent uniform random populations."""
        while True:
            yield self.sample_population()
