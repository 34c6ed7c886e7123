"""Forecast accuracy: the papers' error metrics on prices, and hit rates and correlations on returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from bottleneck import rankdata

from datafeeds.forecasts import Forecasts
from datafeeds.market import ESCAPED_POOLED_SYMBOL, POOLED_SYMBOL
from datafeeds.trading.conditions import TradingConditions


@dataclass(frozen=True, eq=False)
class RealizedOutcomes:
    """What followed each close. Arrays have shape (bars, assets), NaN without a bar or a later one."""

    close: np.ndarray
    next_close: np.ndarray
    returns: np.ndarray
    """The log return to the stock's next close."""
    next_bar_index: np.ndarray
    """The bar index of that next close; infinite where there is none."""
    tradable: np.ndarray
    """The log return from the fill that follows this close to the next; NaN if it could not be made."""
    volatility: np.ndarray
    """The per-bar volatility of the returns up to this close."""


def compute_realized_outcomes(conditions: TradingConditions) -> RealizedOutcomes:
    """Return the outcomes that forecasts are scored against, for the market of `conditions`."""
    close = conditions.market.close
    bar_indices = np.where(np.isnan(close), np.nan, np.arange(len(close))[:, None])
    next_close = shift_to_next_bar(close)
    return RealizedOutcomes(
        close=close,
        next_close=next_close,
        returns=np.log(next_close / close),
        next_bar_index=np.nan_to_num(shift_to_next_bar(bar_indices), copy=False, nan=np.inf),
        tradable=conditions.compute_tradable_returns(1),
        volatility=conditions.volatility,
    )


def shift_to_next_bar(panel: np.ndarray) -> np.ndarray:
    """Replace each value of `panel` by the asset's next value that is not NaN."""
    return np.where(np.isnan(panel), np.nan, pd.DataFrame(panel).bfill().shift(-1))


PRICE_METRICS = ("mse", "rmse", "mae", "mape", "mspe", "rmsre", "rmspe", "theil_u", "sd")
MIN_CORRELATION_PAIRS = 5


def compute_price_metrics(actual: np.ndarray, forecast: np.ndarray) -> dict[str, float]:
    """Return each of `PRICE_METRICS` for `forecast` prices against `actual` prices.

    Relative errors are fractions of the actual price, but `rmspe` is in percent.
    """
    actual, forecast = np.asarray(actual, float), np.asarray(forecast, float)
    if not len(actual):
        return dict.fromkeys(PRICE_METRICS, np.nan)
    error = actual - forecast
    mse, mspe = np.mean(error**2), np.mean((error / actual) ** 2)
    metrics = {
        "mse": mse,
        "rmse": np.sqrt(mse),
        "mae": np.mean(np.abs(error)),
        "mape": np.mean(np.abs(error / actual)),
        "mspe": mspe,
        "rmsre": np.sqrt(mspe),
        "rmspe": 100 * np.sqrt(mspe),
        "theil_u": np.sqrt(mse) / (_compute_rms(actual) + _compute_rms(forecast)),
        "sd": np.std(error, ddof=1) if len(error) > 1 else np.nan,
    }
    return {name: float(value) for name, value in metrics.items()}


def compute_return_metrics(actual: np.ndarray, forecast: np.ndarray) -> dict[str, float]:
    """Return the RMSE relative to naive, the hit rate and the IC of `forecast` against `actual` returns.

    The hit rate excludes pairs in which either value is zero.
    """
    sign_products = np.sign(actual) * np.sign(forecast)
    return {
        "rmse_vs_naive": _compute_rms(actual - forecast) / _compute_rms(actual) if actual.any() else np.nan,
        "hit_rate": _compute_true_fraction(sign_products[sign_products != 0] > 0),
        "ic": compute_correlation(actual, forecast),
    }


def compute_correlation(a: np.ndarray, b: np.ndarray) -> float:
    """Return the Pearson correlation of `a` and `b` without NaN pairs; NaN if few or constant."""
    is_known = ~np.isnan(a + b)
    a, b = a[is_known], b[is_known]
    if len(a) < MIN_CORRELATION_PAIRS or not (np.ptp(a) and np.ptp(b)):
        return np.nan
    a, b = a - a.mean(), b - b.mean()
    return float(np.mean(a * b) / (_compute_rms(a) * _compute_rms(b)))


def build_accuracy_table(
    forecasts: Forecasts, realized: RealizedOutcomes, widths: Mapping[int, np.ndarray], symbols: Sequence[str]
) -> pd.DataFrame:
    """Return the rows of `accuracy.csv`: the pooled row, with each close rebased to 100, then each stock's.

    Args:
        forecasts: One predictor's forecasts.
        realized: The outcomes that followed.
        widths: Interval half-widths in log return, by coverage level in percent.
        symbols: The market's symbols.
    """
    is_scored = find_scored_cells(forecasts, realized)

    def build_row(cells: tuple, symbol: str, close: np.ndarray | float) -> dict:
        """Return the row for `symbol`: error metrics, ICs, interval coverage and count over `cells`."""
        actual, forecast = realized.returns[cells], forecasts.returns[cells]
        absolute_errors = np.abs(actual - forecast)
        width = {level: panel[cells] for level, panel in widths.items()}
        return {
            "predictor": forecasts.predictor,
            "symbol": symbol,
            **compute_price_metrics(close * np.exp(actual), close * np.exp(forecast)),
            **compute_return_metrics(actual, forecast),
            "rank_ic": compute_correlation(rankdata(actual), rankdata(forecast)),
            "ic_tradable": compute_correlation(realized.tradable[cells], forecast),
            **{
                f"coverage_{level}": _compute_true_fraction((absolute_errors <= w)[~np.isnan(w)])
                for level, w in width.items()
            },
            "count": len(actual),
        }

    rows = [build_row(np.nonzero(is_scored), POOLED_SYMBOL, 100.0)]
    for asset_index in np.flatnonzero(is_scored.any(axis=0)).tolist():
        cells = (np.flatnonzero(is_scored[:, asset_index]), asset_index)
        name = ESCAPED_POOLED_SYMBOL if symbols[asset_index] == POOLED_SYMBOL else symbols[asset_index]
        rows.append(build_row(cells, name, realized.close[cells]))
    return pd.DataFrame(rows)


def build_fold_table(
    forecasts: Forecasts, realized: RealizedOutcomes, dates: pd.DatetimeIndex, start_indices: Sequence[int]
) -> pd.DataFrame:
    """Return the rows of `folds.csv`: the metrics of `forecasts` against `realized` in each fold.

    `start_indices` are the folds' first indices into `dates`.
    """
    is_scored = find_scored_cells(forecasts, realized)
    rows = []
    for fold, (start, stop) in enumerate(zip(start_indices, [*start_indices[1:], len(dates)], strict=True)):
        cells = is_scored[start:stop]
        metrics = compute_return_metrics(
            realized.returns[start:stop][cells], forecasts.returns[start:stop][cells]
        )
        span = {"fold": fold, "start": dates[start], "end": dates[stop - 1]}
        rows.append({"predictor": forecasts.predictor, **span, **metrics, "count": int(cells.sum())})
    return pd.DataFrame(rows)


def find_scored_cells(forecasts: Forecasts, realized: RealizedOutcomes) -> np.ndarray:
    """Return the (bars, assets) mask of cells where both `forecasts` and `realized` have a return."""
    return np.isfinite(forecasts.returns) & np.isfinite(realized.returns)


def _compute_rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(values**2)))


def _compute_true_fraction(flags: np.ndarray) -> float:
    return float(flags.mean()) if len(flags) else np.nan
