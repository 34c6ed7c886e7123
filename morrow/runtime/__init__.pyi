from .cache import DiskCache
from .context import RuntimeContext, open_runtime
from .fingerprint import (
    get_installed_version,
    hash_forecasting_code,
    hash_histories,
    hash_market,
    hash_values,
)
from .gc_tuning import enable_gc_freeze, freeze_new_imports, pause_gc_for_imports
from .pool import WorkerPool
from .progress import ProgressDisplay, StageTracker

__all__ = [
    "DiskCache",
    "ProgressDisplay",
    "RuntimeContext",
    "StageTracker",
    "WorkerPool",
    "enable_gc_freeze",
    "freeze_new_imports",
    "get_installed_version",
    "hash_forecasting_code",
    "hash_histories",
    "hash_market",
    "hash_values",
    "open_runtime",
    "pause_gc_for_imports",
]
