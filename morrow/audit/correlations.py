"""Finds inputs and forecasts that correlate implausibly with later returns.

Perturbing later data cannot expose an input whose earlier values already contain the future.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from datafeeds.forecasts import MAX_PLAUSIBLE_CORRELATION
from morrow.audit.finding import AuditFinding
from morrow.pipeline.stages import PipelineOutput

LEAK_CORRELATION = 0.5
MAX_PLAUSIBLE_WINDOW_CORRELATION = 0.3
"""The counterpart of `MAX_PLAUSIBLE_CORRELATION` for returns over several bars."""
_MIN_Z_SCORE = 5
_WINDOW_BAR_COUNTS = (5, 21, 63)
_MAX_OBSERVATIONS_PER_WINDOW = 10
"""Stocks move together, so one window counts as at most this many independent observations."""


def check_return_correlations(output: PipelineOutput) -> Iterator[AuditFinding]:
    """Yield a finding for each input or forecast of `output` that predicts returns implausibly well."""
    market = output.market
    log_close = np.log(market.close)
    next_returns = pd.DataFrame(log_close).bfill().shift(-1).to_numpy() - log_close
    windows = ReturnWindows(log_close)
    for name, panel in (*market.exog.items(), *market.extras.items()):
        changes = np.diff(panel, axis=0, prepend=np.nan)
        for subject, values in (("The values of", panel), ("Changes in", changes)):
            yield from _check_next_returns(f"{subject} the input {name}", values, next_returns)
            yield from windows.check_values(f"{subject} the input {name}", values, panel)
    for forecasts in (prediction.forecasts for prediction in output.predictions):
        subject = f"The forecasts of {forecasts.predictor}"
        yield from _check_next_returns(subject, forecasts.returns, next_returns)
        yield from windows.check_values(subject, forecasts.returns, forecasts.returns)
    for horizon in output.settings.horizons:
        tradable_returns = output.costs.conditions.compute_tradable_returns(horizon)
        for forecasts in (prediction.forecasts for prediction in output.predictions):
            subject = f"The forecasts of {forecasts.predictor} over {horizon} bars"
            yield from _check_next_returns(subject, forecasts.tradable[horizon], tradable_returns)


class ReturnWindows:
    """Returns over disjoint windows of several bars, which reveal a value used before its period ends.

    Args:
        log_close: The log of each close, shape (bars, assets), with NaN where an asset has no bar.
    """

    def __init__(self, log_close: np.ndarray) -> None:
        self._has_bar = np.isfinite(log_close)
        self._log_close = pd.DataFrame(log_close).ffill().to_numpy()
        bar_returns = pd.DataFrame(self._log_close).diff().where(self._has_bar)
        self._log_market = bar_returns.mean(axis=1).fillna(0).cumsum().to_numpy()

    def check_values(self, subject: str, values: np.ndarray, series: np.ndarray) -> Iterator[AuditFinding]:
        """Yield a finding on `subject` for the window whose returns `values` predict best, if implausibly.

        The windows have fixed lengths, or run from one update of `series` to the next. Both arrays have
        shape (bars, assets).
        """
        is_start_by_window = {}
        for bar_count in _WINDOW_BAR_COUNTS:
            is_start = np.zeros(values.shape, bool)
            is_start[::bar_count] = True
            is_start_by_window[f"the return over the next {bar_count} bars"] = is_start
        is_update = np.isfinite(series) & (np.diff(series, axis=0, prepend=np.nan) != 0)
        if is_update.mean() < 0.5:
            is_start_by_window["the return until the next value"] = is_update
        correlations = {
            window: self._measure_correlation(values, is_start)
            for window, is_start in is_start_by_window.items()
        }
        window = max(correlations, key=lambda window: abs(correlations[window]))
        yield from _judge_correlation(subject, window, correlations[window], MAX_PLAUSIBLE_WINDOW_CORRELATION)

    def _measure_correlation(self, values: np.ndarray, is_start: np.ndarray) -> float:
        """Return the correlation of the ranks of `values` with the return from each start to the next one.

        It is the larger of those with total returns and with returns in excess of the market's, and 0
        if neither is significant. `is_start` marks the first bar of each window, by asset.
        """
        assets, bars = np.nonzero(is_start.T)
        is_complete = assets[:-1] == assets[1:]
        assets, starts, ends = assets[:-1][is_complete], bars[:-1][is_complete], bars[1:][is_complete]
        returns = self._log_close[ends, assets] - self._log_close[starts, assets]
        samples = pd.DataFrame(
            {
                "start": starts,
                "value": values[starts, assets],
                "total": returns,
                "excess": returns - (self._log_market[ends] - self._log_market[starts]),
            }
        )[self._has_bar[starts, assets]].dropna()
        if samples.empty:
            return 0.0
        # Stocks that share a value, as they do a market-wide series, are one observation.
        samples = samples.groupby(["start", "value"], as_index=False).mean()
        # Windows that start on different bars overlap, so count how many fit end to end.
        window_count = min(samples["start"].nunique(), np.ptp(starts) / np.median(ends - starts) + 1)
        pooled_count = min(len(samples), _MAX_OBSERVATIONS_PER_WINDOW * window_count)
        counts = {"total": window_count, "excess": pooled_count if values.shape[1] > 1 else 0}
        # Returns stay unranked: a trend signal predicts their median until its next update, not their mean.
        ranked = samples.assign(value=samples["value"].rank())
        correlations = ranked[["value", *counts]].corr()["value"].clip(-0.999, 0.999)
        significant = [
            float(correlations[kind])
            for kind, count in counts.items()
            if abs(np.arctanh(correlations[kind])) * np.sqrt(max(count - 3, 0)) > _MIN_Z_SCORE
        ]
        return max(significant, key=abs, default=0.0)


def _check_next_returns(subject: str, values: np.ndarray, returns: np.ndarray) -> Iterator[AuditFinding]:
    """Yield a finding on `subject` if `values` correlate implausibly with the `returns` of the same cells."""
    is_valid = np.isfinite(values) & np.isfinite(returns)
    if is_valid.any() and np.ptp(values[is_valid]) and np.ptp(returns[is_valid]):
        correlation = np.corrcoef(values[is_valid], returns[is_valid])[0, 1]
        if abs(correlation) * np.sqrt(is_valid.any(axis=1).sum()) > _MIN_Z_SCORE:
            yield from _judge_correlation(subject, "the next return", correlation, MAX_PLAUSIBLE_CORRELATION)


def _judge_correlation(
    subject: str, target: str, correlation: float, max_plausible: float
) -> Iterator[AuditFinding]:
    """Yield a leak or a caution if the `correlation` of `subject` with `target` exceeds `max_plausible`."""
    description = f"{subject} correlate {correlation:.2f} with {target}"
    if abs(correlation) > LEAK_CORRELATION:
        yield AuditFinding(
            True, f"{description}, which no honest forecast does. Check when each value became known."
        )
    elif abs(correlation) > max_plausible:
        yield AuditFinding(
            False, f"{description}. On liquid stocks, treat that as a leak until you can explain it."
        )
