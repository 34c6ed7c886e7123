"""The worker pool for all parallel work, on joblib processes or a Dask cluster, one thread per task."""

import os
import re
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import AbstractContextManager, ExitStack, suppress
from functools import lru_cache, partial
from importlib import import_module
from typing import TYPE_CHECKING, Any, Self

import joblib
import psutil
from joblib.externals.loky import process_executor
from threadpoolctl import ThreadpoolController

from datafeeds.common.errors import ResourceError, report_plugin_errors
from morrow.runtime.gc_tuning import enable_gc_freeze, freeze_new_imports, pause_gc_for_imports
from morrow.runtime.shared_arrays import SharedValue
from morrow.settings.plugin_modules import MODULE_TRACKER
from predictors.workers import Workers

if TYPE_CHECKING:
    from morrow.runtime.cluster import DaskCluster

_OUT_OF_MEMORY_PATTERN = re.compile("out of memory|allocate memory|not enough memory")
_OUT_OF_MEMORY_REMEDY = (
    "Lower --jobs or --budget, or give fewer stocks or dates. "
    "Finished work is in the cache, so a rerun with fewer --jobs resumes."
)
_MAX_WORKER_GROWTH_BYTES = 10**9
"""loky replaces a worker whose resident memory grows by this much. Its default, which has no public setting,
is less than PyTorch's libraries, so that every worker would be replaced and import them twice."""
_TASK_LOCK = threading.RLock()
"""Allows one task at a time in a process, even in a Dask worker with several threads.

Tasks and plug-ins change process-wide state: random seeds, thread limits and warning filters.
"""
TaskFunction = Callable[[Any, Any], Any]


class WorkerPool(Workers):
    """A pool of workers, used as a context manager.

    The `shared` value of successive calls is sent to each worker once. An out-of-memory failure in the
    block is raised as a `ResourceError`.
    """

    def __init__(self, jobs: int | None = None, cluster: str | None = None) -> None:
        """Use `jobs` local processes (default: one per core), or the Dask scheduler at address `cluster`."""
        self.jobs, self._address = min(jobs or joblib.cpu_count(), 4 * joblib.cpu_count()), cluster
        self._cluster: DaskCluster | None = None
        self._resources, self._shared_resources = ExitStack(), ExitStack()
        self._parallel: joblib.Parallel | None = None
        self._shared: Any = None
        self._preloaded_keys: set[tuple] = set()
        self._pending_imports: list[Generator] = []

    def __enter__(self) -> Self:
        if self._address:
            self._cluster = self._resources.enter_context(_open_cluster(self._address))
        self._resources.enter_context(self._shared_resources)
        return self

    def __exit__(self, error_type: Any, error: BaseException | None, traceback: Any) -> None:
        # joblib warns of the tasks that an error or Ctrl-C has just cancelled.
        with warnings.catch_warnings(action="ignore"):
            self._resources.close()
            for results in self._pending_imports:
                if error is None:
                    list(results)  # Closing them unread terminates the workers, which later runs reuse.
                results.close()
        if isinstance(error, BrokenExecutor):
            raise ResourceError(
                f"A worker was killed, most likely for lack of memory. {_OUT_OF_MEMORY_REMEDY}"
            ) from error
        # PyTorch reports a lack of memory as a RuntimeError.
        if isinstance(error, MemoryError) or (
            isinstance(error, RuntimeError) and _OUT_OF_MEMORY_PATTERN.search(str(error))
        ):
            raise ResourceError(f"The machine ran out of memory. {_OUT_OF_MEMORY_REMEDY}") from error

    @property
    def max_concurrency(self) -> int:
        return self._cluster.max_concurrency if self._cluster else self.jobs

    @property
    def idle_thread_count(self) -> int:
        """The number of the cluster's threads that stay unused, since a process runs one task at a time."""
        return self._cluster.idle_thread_count if self._cluster else 0

    def map_unordered(
        self, function: TaskFunction, shared: Any, items: Sequence[Any]
    ) -> Iterator[tuple[int, Any]]:
        """Call `function` on `shared` and each of `items`; iterate (index, result) in order of completion.

        Tasks start in the order given. Local tasks start before the first result is requested.
        """
        if not items:
            return iter(())
        start = self._cluster.map_unordered if self._cluster else self._start_local_tasks
        return start(partial(_run_single_threaded, function), shared, items)

    def preload_modules(self, modules: Sequence[str]) -> None:
        """Start the local workers and have them import `modules`, without waiting for either."""
        key = *modules, self.jobs, MODULE_TRACKER.generation
        if modules and self.jobs > 1 and not self._cluster and key not in self._preloaded_keys:
            self._preloaded_keys.add(key)
            tasks = [joblib.delayed(_import_modules)(modules)] * self.jobs
            self._pending_imports.append(_create_executor(self.jobs)(tasks))

    def release_shared(self) -> None:
        """Release the last `shared` value and the workers' copies of it."""
        self._shared_resources.close()
        self._parallel = self._shared = None
        if self._cluster:
            self._cluster.release_shared()

    def _start_local_tasks(
        self, function: TaskFunction, shared: Any, items: Sequence[Any]
    ) -> Iterator[tuple[int, Any]]:
        """Submit `items` to joblib, reusing the executor if `shared` is unchanged."""
        while self._pending_imports:
            list(self._pending_imports.pop())
        if self._parallel is None or self._shared is not shared:
            self.release_shared()
            self._parallel = self._shared_resources.enter_context(_create_executor(self.jobs))
            self._shared = shared
        task, wrapped = joblib.delayed(_run_indexed_task), SharedValue(shared)
        results = self._parallel(task(function, wrapped, *indexed_item) for indexed_item in enumerate(items))
        self._shared_resources.callback(results.close)
        return results


class SingleThreadWorkers(Workers):
    """Runs each task in the calling process with a worker's thread limit, so that it rounds alike."""

    def map_unordered(
        self, function: TaskFunction, shared: Any, items: Sequence[Any]
    ) -> Iterator[tuple[int, Any]]:
        """Lazily call `function` on `shared` and each of `items`; yield (index, result) in order."""
        return enumerate(_run_single_threaded(function, shared, item) for item in items)


def _create_executor(job_count: int) -> joblib.Parallel:
    """Create a loky executor with `job_count` single-threaded processes."""
    # loky warns, but loses no task, when it replaces a worker that has idled or grown, and when
    # `job_count` changes during `preload_modules`.
    warnings.filterwarnings("ignore", "A worker stopped while some jobs", module="joblib")
    warnings.filterwarnings("ignore", "Trying to resize an executor", module="joblib")
    # joblib reuses the previous run's workers unless these arguments differ.
    initargs = os.getpid(), MODULE_TRACKER.generation
    with joblib.parallel_config(
        backend="loky", inner_max_num_threads=1, initializer=_initialize_worker, initargs=initargs
    ):
        return joblib.Parallel(job_count, return_as="generator_unordered", batch_size=1)


def _run_indexed_task(
    function: TaskFunction, shared: SharedValue, task_index: int, item: Any
) -> tuple[int, Any]:
    return task_index, function(shared.value, item)


def _run_single_threaded(function: TaskFunction, shared: Any, item: Any) -> Any:
    """Return `function(shared, item)`, as this process's only task, with one BLAS and OpenMP thread."""
    with _TASK_LOCK, _get_threadpool_controller(len(sys.modules)).limit(limits=1), report_plugin_errors():
        result = function(shared, item)
    freeze_new_imports()
    return result


@lru_cache(maxsize=1)
def _get_threadpool_controller(module_count: int) -> ThreadpoolController:
    """Return a controller, cached until `module_count` changes: discovery takes longer than a small task."""
    return ThreadpoolController()


def _import_modules(modules: Sequence[str]) -> None:
    """Import `modules`. A missing library is left to the task that needs it to report."""
    with pause_gc_for_imports(), suppress(ImportError):
        for module in modules:
            import_module(module)


def _initialize_worker(parent_pid: int, module_generation: int) -> None:
    """Make this worker ignore SIGINT, which its parent handles, and exit when `parent_pid` dies.

    `module_generation` is unused. A change in it makes joblib start new workers, with fresh imports.
    """
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    process_executor._MAX_MEMORY_LEAK_SIZE = _MAX_WORKER_GROWTH_BYTES
    enable_gc_freeze()
    threading.Thread(target=_exit_with_parent, args=(parent_pid,), daemon=True).start()


def _exit_with_parent(parent_pid: int) -> None:
    """Poll the process `parent_pid`, and exit this process when it has ended."""
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(parent_pid)
        # On Linux and macOS, a killed process remains as a zombie until its own parent waits for it.
        while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
            time.sleep(1)
    os._exit(1)


def _open_cluster(address: str) -> AbstractContextManager[DaskCluster]:
    """Import the optional Dask backend, and return a context manager that connects to `address`."""
    try:
        from morrow.runtime.cluster import connect_to_cluster
    except ImportError:
        raise ResourceError(
            '--cluster needs Dask. Install Morrow with its extra: pip install ".[dask]".'
        ) from None
    return connect_to_cluster(address)
