"""Walk-forward backtests of tuned next-day forecasts. Names load on first use, so importing is instant."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from datafeeds.common.errors import (
        DataError,
        PluginError,
        ResourceError,
        RunDirectoryError,
        SettingsError,
        UnsafeOrderError,
        UserError,
    )
    from morrow.api import backtest, walkforward
    from morrow.comparison.run_comparison import compare
    from morrow.live.account import LiveAccount, advance_account
    from morrow.run import Run, load_run
    from morrow.sweeps.api import sweep
    from morrow.sweeps.result import Sweep
    from morrow.verdict.outcome import Outcome

__all__ = [
    "DataError",
    "LiveAccount",
    "Outcome",
    "PluginError",
    "ResourceError",
    "Run",
    "RunDirectoryError",
    "SettingsError",
    "Sweep",
    "UnsafeOrderError",
    "UserError",
    "advance_account",
    "backtest",
    "compare",
    "load_run",
    "sweep",
    "walkforward",
]

_DEFINING_MODULES = {
    "Run": "morrow.run",
    "LiveAccount": "morrow.live.account",
    "advance_account": "morrow.live.account",
    "Outcome": "morrow.verdict.outcome",
    "backtest": "morrow.api",
    "walkforward": "morrow.api",
    "load_run": "morrow.run",
    "sweep": "morrow.sweeps.api",
    "Sweep": "morrow.sweeps.result",
    "compare": "morrow.comparison.run_comparison",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'morrow' has no attribute {name!r}")
    from morrow.shadowing import detect_shadowing

    if problem := detect_shadowing():
        raise ImportError(problem)
    return getattr(import_module(_DEFINING_MODULES.get(name, "datafeeds.common.errors")), name)


def __dir__() -> list[str]:
    return __all__
