"""The interface to the worker pool that the application passes to the lower layers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence


class Workers(ABC):
    """Applies a function to many items, possibly in parallel."""

    @property
    def max_concurrency(self) -> int:
        """The number of tasks that can run at the same time."""
        return 1

    def preload_modules(self, modules: Sequence[str]) -> None:  # noqa: B027
        """Start importing `modules` in any other processes that will run tasks."""

    @abstractmethod
    def map_unordered[Shared, Item, Result](
        self, function: Callable[[Shared, Item], Result], shared: Shared, items: Sequence[Item]
    ) -> Iterator[tuple[int, Result]]:
        """Apply `function` to `shared` and each of `items`; yield (index, result) in order of completion.

        Large data belongs in `shared`, which is not sent again for each item.
        """

    def map[Shared, Item, Result](
        self, function: Callable[[Shared, Item], Result], shared: Shared, items: Sequence[Item]
    ) -> list[Result]:
        """Apply `function` to `shared` and each of `items`, and return the results in order."""
        results = dict(self.map_unordered(function, shared, items))
        return [results[index] for index in range(len(items))]


class InProcessWorkers(Workers):
    """Runs each task in the calling process, when its result is requested."""

    def map_unordered[Shared, Item, Result](
        self, function: Callable[[Shared, Item], Result], shared: Shared, items: Sequence[Item]
    ) -> Iterator[tuple[int, Result]]:
        """Lazily apply `function` to `shared` and each of `items`; yield (index, result) in order."""
        return enumerate(function(shared, item) for item in items)
