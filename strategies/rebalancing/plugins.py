"""Calls a weight strategy, and validates strategy plug-ins and their output."""

import inspect
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from datafeeds.common.errors import PluginError, UserError, report_plugin_errors
from portfolio.limits import WEIGHT_TOLERANCE
from strategies import builtin
from strategies.situation import Situation, TargetWeights

Strategy = Callable[..., Any]
"""A function of a `Situation`, or a class with such instances. A class is instantiated at each close, so
it keeps no state, which `morrow orders` could not rebuild. It may also be a `bt.Strategy` subclass."""
_INTERFACE_HINT = (
    "A strategy takes a Situation and returns a weight for each of its symbols, as in "
    "`def hold(now): return now.held`, or it is a subclass of backtrader.Strategy that defines next(self)."
)


class LookAheadError(PluginError):
    """A strategy read a future bar."""


def is_backtrader_strategy(strategy: Any) -> bool:
    """Return whether `strategy` subclasses `bt.Strategy`, without importing Backtrader."""
    backtrader = sys.modules.get("backtrader")
    return bool(backtrader and isinstance(strategy, type) and issubclass(strategy, backtrader.Strategy))


def check_strategy(reference: str, strategy: Any) -> None:
    """Raise `PluginError` unless the plug-in `strategy`, loaded from `reference`, can be traded."""
    if not is_backtrader_strategy(strategy):
        try:
            with report_plugin_errors():
                inspect.signature(strategy() if isinstance(strategy, type) else strategy).bind("now")
        except TypeError, KeyError, AttributeError:  # Backtrader's other classes raise the last two.
            raise PluginError(f"{reference} is not a strategy. {_INTERFACE_HINT}") from None
    elif strategy.next_open is not sys.modules["backtrader"].Strategy.next_open:
        raise PluginError(
            f"{reference} defines next_open, which can see the day's close before it trades at the open. "
            "Place the orders in next(self): they fill at the next open, cut to the cash if the price gaps."
        )


def run_strategy(name: str, strategy: Strategy, now: Situation) -> TargetWeights:
    """Call `strategy` with the context `now`, and return its validated target weights.

    Raises:
        PluginError: If a plug-in fails or returns invalid weights. The message includes `name`.
    """
    if strategy.__module__.startswith(f"{builtin.__name__}."):
        return strategy(now)
    try:
        with report_plugin_errors(strategy.__module__):
            output = (strategy() if isinstance(strategy, type) else strategy)(now)
        return (
            output
            if isinstance(output, TargetWeights)
            else _build_plugin_targets(_parse_weights(output, now.symbols), now)
        )
    except UserError as error:
        raise PluginError(f"Strategy {name}, on {now.date:%Y-%m-%d}: {error}") from error
    except TypeError as error:  # The call itself failed, before any line of the plug-in ran.
        raise PluginError(
            f"Strategy {name} cannot be called on {now.date:%Y-%m-%d} ({error}). {_INTERFACE_HINT}"
        ) from error


def _parse_weights(output: Any, symbols: tuple[str, ...]) -> np.ndarray:
    """Convert a plug-in's `output` to one finite weight for each of `symbols`."""
    if isinstance(output, Mapping | pd.Series):
        if unknown_symbols := [
            symbol for symbol, weight in output.items() if weight and symbol not in symbols
        ]:
            raise PluginError(
                f"{unknown_symbols[0]} cannot be chosen on that date. Choose among `now.symbols`."
            )
        output = [output.get(symbol, 0.0) for symbol in symbols]
    try:
        weights = np.array(output, dtype=float)
    except TypeError, ValueError:
        raise PluginError(f"it returned {output!r:.60}. Return numbers.") from None
    if weights.shape != (len(symbols),):
        raise PluginError(
            f"it returned {output!r:.60}. Return {len(symbols)} weights, one for each of `now.symbols`, "
            "or a mapping from symbol to weight."
        )
    for asset_index in np.flatnonzero(~np.isfinite(weights))[:1]:
        raise PluginError(
            f"the weight of {symbols[asset_index]} is {weights[asset_index]}. Return 0 for no position."
        )
    return weights


def _build_plugin_targets(weights: np.ndarray, now: Situation) -> TargetWeights:
    """Validate a plug-in's `weights`, and drop the position limits, whose defaults it never chose."""
    if weights.min() < 0 and not now.limits.shorts:
        raise PluginError(
            f"the weight of {now.symbols[weights.argmin()]} is negative. Allow that with --shorts."
        )
    if weights.sum() > max(1.0, now.held.sum()) + 10 * WEIGHT_TOLERANCE:
        raise PluginError(
            f"the weights add up to {weights.sum():.6g}. They are fractions of equity, and nothing is "
            "bought with borrowed money: keep their sum at 1 or less."
        )
    limits = replace(now.limits, max_weight=np.inf, min_weight=0.0, max_holdings=None)
    if weights.any() and abs(weights.sum()) <= WEIGHT_TOLERANCE:  # The limits must keep this net weight of 0.
        is_tradable = np.arange(len(now.asset_indices)) < len(weights)
        limits = replace(limits, neutral_loadings=is_tradable[:, None].astype(float))
    return TargetWeights(weights, limits)
