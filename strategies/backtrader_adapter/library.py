"""Imports Backtrader, and lets it instantiate classes from a plug-in file."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

from datafeeds.common.errors import PLUGIN_MODULE

with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # Its source predates Python 3.12's stricter syntax.
    import backtrader as bt

__all__ = ["bt", "register_plugin_module"]


@contextmanager
def register_plugin_module() -> Iterator[None]:
    """Temporarily add the plug-in module to `sys.modules`.

    Backtrader looks up the module of every class that it instantiates, and a plug-in has none.
    """
    sys.modules[PLUGIN_MODULE] = ModuleType(PLUGIN_MODULE)
    try:
        yield
    finally:
        sys.modules.pop(PLUGIN_MODULE, None)
