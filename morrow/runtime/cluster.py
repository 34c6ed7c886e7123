"""The Dask backend of the worker pool, imported only for `--cluster`."""

import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from distributed import Client, Future, as_completed

from datafeeds.common.errors import ResourceError
from predictors.workers import Workers

_CONNECT_TIMEOUT_SECONDS = 10
_MAX_ATTEMPTS = 3
_RETRYABLE_ERRORS = (CancelledError, OSError)


@dataclass(frozen=True, eq=False)
class _OpaquePayload:
    """A wrapper that stops Dask from searching a list, tuple or dict for nested tasks."""

    value: Any


@dataclass(frozen=True)
class _TaskFailure:
    """A task's exception, returned as its result so that it is not mistaken for a failure of Dask."""

    error: Exception


class DaskCluster(Workers):
    """Runs tasks on the workers of a Dask scheduler, and resubmits them after a worker is lost."""

    def __init__(self, client: Client, address: str) -> None:
        self._client, self._address = client, address
        self._scattered: tuple[Any, Future] | None = None

    @property
    def max_concurrency(self) -> int:
        return max(1, len(self._client.nthreads()))

    @property
    def idle_thread_count(self) -> int:
        """The number of threads beyond the first of each worker."""
        return sum(thread_count - 1 for thread_count in self._client.nthreads().values())

    def map_unordered(
        self, function: Callable[[Any, Any], Any], shared: Any, items: Sequence[Any]
    ) -> Iterator[tuple[int, Any]]:
        """Call `function` on `shared` and each of `items`, and yield (index, result) as each completes."""
        for task_index, outcome in self._run_with_retries(function, shared, dict(enumerate(items))):
            if isinstance(outcome, _TaskFailure):
                raise outcome.error
            yield task_index, outcome

    def release_shared(self) -> None:
        """Drop the reference to the scattered `shared` value, so that Dask frees the workers' copies."""
        self._scattered = None

    def _run_with_retries(
        self, function: Callable[[Any, Any], Any], shared: Any, pending_items: dict[int, Any]
    ) -> Iterator[tuple[int, Any]]:
        """Yield the outcome of each of `pending_items`.

        Dask reruns a dead worker's tasks, unless the only copy of `shared` was lost: then both are resent.
        """
        for _ in range(_MAX_ATTEMPTS):
            try:
                for future in self._submit_tasks(function, shared, pending_items):
                    task_index, outcome = _fetch_result(future)
                    del pending_items[task_index]
                    yield task_index, outcome
                return
            except _RETRYABLE_ERRORS as error:
                self._scattered, cause = None, str(error).strip()
        raise ResourceError(
            f"The Dask cluster at {self._address} keeps losing work ({cause}). "
            "Check its workers; the same command then resumes."
        )

    def _submit_tasks(
        self, function: Callable[[Any, Any], Any], shared: Any, items: dict[int, Any]
    ) -> Iterator[Future]:
        """Scatter `shared` if it is new, submit `items`, and return their futures in order of completion."""
        if self._scattered is None or self._scattered[0] is not shared:
            self._scattered = shared, self._client.scatter(_OpaquePayload(shared), broadcast=True, hash=False)
        futures = [
            self._client.submit(
                _run_task,
                self._scattered[1],
                _OpaquePayload((function, task_index, item)),
                pure=False,
                priority=-task_index,
            )
            for task_index, item in items.items()
        ]
        return as_completed(futures, loop=self._client.loop)


def _run_task(shared: _OpaquePayload, task: _OpaquePayload) -> tuple[int, Any]:
    """Run `task` on a worker, and return its index with its result or a `_TaskFailure`."""
    function, task_index, item = task.value
    try:
        return task_index, function(shared.value, item)
    except Exception as error:
        error.add_note(f"On the cluster's worker:\n{traceback.format_exc()}")
        return task_index, _TaskFailure(error)


def _fetch_result(future: Future) -> tuple[int, Any]:
    """Return the result of `future`, converting a non-retryable Dask error into a `ResourceError`."""
    try:
        return future.result()
    except _RETRYABLE_ERRORS:
        raise
    except Exception as error:
        remedy = "Every machine needs the same Morrow, and each worker enough memory."
        raise ResourceError(f"The Dask cluster could not run a task ({error!s:.200}). {remedy}") from error


@contextmanager
def connect_to_cluster(address: str) -> Iterator[DaskCluster]:
    """Connect to the Dask scheduler at `address`, wait for one worker, and yield the cluster."""
    try:
        client = Client(address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ResourceError(f"No Dask scheduler answers at {address} ({error}). Check --cluster.") from None
    with client:
        try:
            client.wait_for_workers(1, timeout=6 * _CONNECT_TIMEOUT_SECONDS)
        except TimeoutError:
            raise ResourceError(
                f"The Dask scheduler at {address} has no workers. Start `dask worker {address}`."
            ) from None
        yield DaskCluster(client, address)
