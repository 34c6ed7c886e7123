"""Keeps Python's garbage collector from scanning the million objects that the libraries create on import.

It acts only in the command's own process and its workers, never in a user's script. Without it, a whole
backtest of the sample at the quick budget takes about 15% longer.
"""

import atexit
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_frozen_module_count: int | None = None


def enable_gc_freeze() -> None:
    """Enable `freeze_new_imports` and register `gc.freeze` with `atexit`.

    Skipping the final collection saves about 1 s. Call it only from the CLI or a worker process.
    """
    global _frozen_module_count
    _frozen_module_count = 0
    atexit.register(gc.freeze)


def freeze_new_imports() -> None:
    """Collect and freeze all objects if modules were imported since the last call.

    joblib and statsmodels request full collections, each of which would scan every imported object.
    It does nothing unless `enable_gc_freeze` was called.
    """
    global _frozen_module_count
    if _frozen_module_count not in (None, len(sys.modules)):
        _frozen_module_count = len(sys.modules)
        gc.collect()
        gc.freeze()


@contextmanager
def pause_gc_for_imports() -> Iterator[None]:
    """Disable collection in a block that only imports, and freeze what it creates without scanning it.

    It does nothing unless `enable_gc_freeze` was called.
    """
    global _frozen_module_count
    if _frozen_module_count is None:
        yield
        return
    gc.collect()
    gc.disable()
    try:
        yield
    finally:
        _frozen_module_count = len(sys.modules)
        gc.freeze()
        gc.enable()
