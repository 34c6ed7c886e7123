"""`RuntimeContext`, which a command passes to each pipeline stage."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from datafeeds.common.cache import Cache, NullCache
from morrow.runtime.cache import DiskCache
from morrow.runtime.pool import WorkerPool
from morrow.runtime.progress import ProgressDisplay
from morrow.settings import RuntimeSettings


@dataclass(frozen=True)
class RuntimeContext:
    """The worker pool, the cache and the progress display of one command."""

    pool: WorkerPool
    cache: Cache
    progress: ProgressDisplay


def open_cache(settings: RuntimeSettings, warn: Callable[[str], None] | None = None) -> Cache:
    """Return the cache that `settings` describes. `warn` receives a message on the first failed write."""
    return NullCache() if settings.no_cache else DiskCache(settings.cache_gb, warn)


@contextmanager
def open_runtime(settings: RuntimeSettings) -> Iterator[RuntimeContext]:
    """Yield the runtime context that `settings` describes, and close its worker pool on exit."""
    _limit_openmp_on_macos()
    progress = ProgressDisplay(settings.quiet)
    cache = open_cache(settings, progress.print_message)
    with WorkerPool(settings.jobs, settings.cluster) as pool:
        if idle_thread_count := pool.idle_thread_count:
            progress.print_message(
                f"Each Dask worker runs one task at a time, so {idle_thread_count} of the cluster's threads "
                "stay idle. To use every core, start the workers with --nworkers -1 --nthreads 1."
            )
        yield RuntimeContext(pool, cache, progress)


def _limit_openmp_on_macos() -> None:
    """On macOS, limit each OpenMP runtime that this process initializes from now on to one thread.

    PyTorch, LightGBM and scikit-learn each load their own libomp there, and its worker threads crash when
    several copies are loaded: https://github.com/pytorch/pytorch/issues/191933. The variable also covers
    joblib's result thread, which deserializes models and is not subject to threadpoolctl's limits.
    """
    if sys.platform == "darwin":
        os.environ["OMP_NUM_THREADS"] = "1"
