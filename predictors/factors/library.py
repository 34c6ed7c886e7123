"""The factor library. To add a factor, write its function and add an entry to `LIBRARY`.

A factor function maps `FactorPanels` and one integer parameter to a panel of shape (bars, assets).
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from predictors.factors.panels import FactorPanels
from predictors.factors.rolling import (
    Panel,
    compute_rolling_correlation,
    compute_rolling_covariance,
    compute_rolling_max,
    compute_rolling_mean,
    compute_rolling_min,
    compute_rolling_std,
    shift_values,
)


class FactorDefinition(NamedTuple):
    """A factor's function, and the parameter values at which the library evaluates it."""

    compute: Callable[[FactorPanels, int], Panel]
    parameters: tuple[int, ...]
    """Window lengths or lags in bars; for `weekday`, days of the week."""


# Price factors: trend and reversal, overnight and intraday returns, volatility and range.


def compute_mean_return(panels: FactorPanels, window_bars: int) -> Panel:
    """Return the mean log return of `panels` over `window_bars`."""
    return compute_rolling_mean(panels.returns, window_bars)


def compute_momentum(panels: FactorPanels, window_bars: int) -> Panel:
    """Return the mean log return of `panels` over `window_bars`, skipping the last 20 bars.

    The last month is skipped because it tends to reverse.
    """
    return shift_values(compute_rolling_mean(panels.returns, window_bars - 20), 20)


def compute_mean_return_sign(panels: FactorPanels, window_bars: int) -> Panel:
    """Return the fraction of up bars minus that of down bars in `panels` over `window_bars`."""
    return compute_rolling_mean(np.sign(panels.returns), window_bars)


def compute_distance_above_mean(panels: FactorPanels, window_bars: int) -> Panel:
    """Return the log close of `panels` minus its moving average over `window_bars`."""
    return panels.close - compute_rolling_mean(panels.close, window_bars)


def compute_distance_below_high(panels: FactorPanels, window_bars: int) -> Panel:
    """Return the highest log high of `panels` over `window_bars`, minus the log close."""
    return compute_rolling_max(panels.high, window_bars) - panels.close


def compute_distance_above_low(panels: FactorPanels, window_bars: int) -> Panel:
    """Return the log close of `panels` minus the lowest log low over `window_bars`."""
    return panels.close - compute_rolling_min(panels.low, window_bars)


def compute_mean_overnight_return(panels: FactorPanels, window_bars: int) -> Panel:
    """Return the mean close-to-open log return of `panels` over `window_bars`."""
    return compute_rolling_mean(panels.overnight_returns, window_bars)


def compute_mean_intraday_return(panels: FactorPanels, window_bars: int) -> Panel:
    """Return the mean open-to-close log return of `panels` over `window_bars`."""
    return compute_rolling_mean(panels.intraday_returns, window_bars)


def compute_mean_absolute_gap(panels: FactorPanels, window_bars: int) -> Panel:
    """Return the mean absolute overnight log return of `panels` over `window_bars`."""
    return compute_rolling_mean(np.abs(panels.overnight_returns), window_bars)


def compute_log_volatility(panels: FactorPanels, window_bars: int) -> Panel:
    """Return the log standard deviation of the returns in `panels` over `window_bars`."""
    return np.log(compute_rolling_std(panels.returns, window_bars))


def compute_max_return(panels: FactorPanels, window_bars: int) -> Panel:
    """Return the largest one-bar log return of `panels` over `window_bars`."""
    return compute_rolling_max(panels.returns, window_bars)


def compute_min_return(panels: FactorPanels, window_bars: int) -> Panel:
    """Return the smallest one-bar log return of `panels` over `window_bars`."""
    return compute_rolling_min(panels.returns, window_bars)


def compute_skewness(panels: FactorPanels, window_bars: int) -> Panel:
    """Return the skewness about zero of the log returns in `panels` over `window_bars`."""
    squares = np.square(panels.returns)
    variance = compute_rolling_mean(squares, window_bars)
    return compute_rolling_mean(squares * panels.returns, window_bars) / (variance * np.sqrt(variance))


def compute_mean_range(panels: FactorPanels, window_bars: int) -> Panel:
    """Return the mean log high-low range of `panels` over `window_bars`."""
    return compute_rolling_mean(panels.high_low_range, window_bars)


def compute_range_ratio(panels: FactorPanels, window_bars: int) -> Panel:
    """Return the mean high-low range of `panels` over `window_bars`, divided by its 20-bar mean."""
    return compute_rolling_mean(panels.high_low_range, window_bars) / compute_rolling_mean(
        panels.high_low_range, 20
    )


def compute_stochastic_oscillator(panels: FactorPanels, window_bars: int) -> Panel:
    """Return the close of `panels` as a fraction of the low-to-high range over `window_bars`."""
    low = compute_rolling_min(panels.low, window_bars)
    return (panels.close - low) / (compute_rolling_max(panels.high, window_bars) - low)


def compute_upper_wick(panels: FactorPanels, window_bars: int) -> Panel:
    """Return the mean of the log high minus max(open, close) in `panels` over `window_bars`."""
    return compute_rolling_mean(panels.high - np.maximum(panels.open, panels.close), window_bars)


def compute_lower_wick(panels: FactorPanels, window_bars: int) -> Panel:
    """Return the mean of min(open, close) minus the log low in `panels` over `window_bars`."""
    return compute_rolling_mean(np.minimum(panels.open, panels.close) - panels.low, window_bars)


def compute_closing_strength(panels: FactorPanels, window_bars: int) -> Panel:
    """Return the mean of the log close minus the high-low midpoint in `panels` over `window_bars`."""
    return compute_rolling_mean(panels.close - (panels.high + panels.low) / 2, window_bars)


def compute_lagged_closing_strength(panels: FactorPanels, lag_bars: int) -> Panel:
    """Return the log close minus the high-low midpoint in `panels`, `lag_bars` bars earlier."""
    return shift_values(compute_closing_strength(panels, 1), lag_bars)


def compute_return_closing_at_high(panels: FactorPanels, window_bars: int) -> Panel:
    """Return the mean log return of `panels` over `window_bars`, with 0 unless the close is the high.

    It picks out bars that hit a daily price limit.
    """
    return compute_rolling_mean((panels.close == panels.high) * panels.returns, window_bars)


def compute_return_closing_at_low(panels: FactorPanels, window_bars: int) -> Panel:
    """Return the mean log return of `panels` over `window_bars`, with 0 unless the close is the low."""
    return compute_rolling_mean((panels.close == panels.low) * panels.returns, window_bars)


# Volume factors: liquidity, and how traded value relates to price.


def compute_relative_liquidity(panels: FactorPanels, window_bars: int) -> Panel:
    """Return the mean log traded value of `panels` over `window_bars`, minus the universe's mean.

    It is relative because traded values grow over the years.
    """
    return panels.subtract_market_mean(compute_rolling_mean(panels.traded_value, window_bars))


def compute_amihud_illiquidity(panels: FactorPanels, window_bars: int) -> Panel:
    """Return the market-relative log absolute return per traded value in `panels` over `window_bars`."""
    return panels.subtract_market_mean(
        np.log(compute_rolling_mean(np.abs(panels.returns), window_bars) + 1e-06)
        - compute_rolling_mean(panels.traded_value, window_bars)
    )


def compute_abnormal_volume(panels: FactorPanels, window_bars: int) -> Panel:
    """Return the mean log traded value of `panels` over `window_bars`, minus its 20-bar or 120-bar mean."""
    return compute_rolling_mean(panels.traded_value, window_bars) - compute_rolling_mean(
        panels.traded_value, 20 if window_bars < 5 else 120
    )


def compute_volume_change(panels: FactorPanels, lag_bars: int) -> Panel:
    """Return the change in the log traded value of `panels` over `lag_bars`."""
    return panels.traded_value - shift_values(panels.traded_value, lag_bars)


def compute_volume_volatility(panels: FactorPanels, window_bars: int) -> Panel:
    """Return the standard deviation of the log traded value of `panels` over `window_bars`."""
    return compute_rolling_std(panels.traded_value, window_bars)


def compute_price_volume_correlation(panels: FactorPanels, window_bars: int) -> Panel:
    """Return the correlation of the log close with the log traded value in `panels` over `window_bars`."""
    return compute_rolling_correlation(panels.close, panels.traded_value, window_bars)


def compute_return_volume_correlation(panels: FactorPanels, window_bars: int) -> Panel:
    """Return the correlation of returns with changes in traded value in `panels` over `window_bars`."""
    return compute_rolling_correlation(panels.returns, compute_volume_change(panels, 1), window_bars)


def compute_volume_weighted_return(panels: FactorPanels, window_bars: int) -> Panel:
    """Return the mean of the return times the bar's abnormal volume in `panels` over `window_bars`."""
    return compute_rolling_mean(panels.returns * compute_abnormal_volume(panels, 1), window_bars)


def compute_gap_volume_correlation(panels: FactorPanels, window_bars: int) -> Panel:
    """Return the correlation of absolute gaps with lagged traded value in `panels` over `window_bars`."""
    return compute_rolling_correlation(
        np.abs(panels.overnight_returns), shift_values(panels.traded_value), window_bars
    )


def compute_lagged_abnormal_volume(panels: FactorPanels, lag_bars: int) -> Panel:
    """Return the one-bar abnormal volume of `panels`, `lag_bars` bars earlier."""
    return shift_values(compute_abnormal_volume(panels, 1), lag_bars)


def compute_distance_above_vwap(panels: FactorPanels, window_bars: int) -> Panel:
    """Return the log close of `panels` minus the value-weighted typical log price over `window_bars`."""
    traded_value = np.exp(panels.traded_value)
    return panels.close - compute_rolling_mean(
        traded_value * (panels.high + panels.low + panels.close) / 3, window_bars
    ) / compute_rolling_mean(traded_value, window_bars)


def compute_traded_bar_fraction(panels: FactorPanels, window_bars: int) -> Panel:
    """Return the fraction of `window_bars` with a close in `panels`, minus the universe's mean.

    It is relative so that it shows suspensions, and not exchange holidays.
    """
    return panels.subtract_market_mean(
        compute_rolling_mean(np.isfinite(panels.close) * 1.0, window_bars) + 0 * panels.close
    )


# Factors relative to the market, to statistical peers and to the sector.


def compute_mean_beta(panels: FactorPanels, window_bars: int) -> Panel:
    """Return the mean of the rolling market beta of `panels` over `window_bars`."""
    return compute_rolling_mean(panels.beta, window_bars)


def compute_market_correlation(panels: FactorPanels, window_bars: int) -> Panel:
    """Return the correlation of each asset's returns with the market's in `panels` over `window_bars`."""
    return compute_rolling_correlation(panels.returns, panels.market_returns, window_bars)


def compute_residual_trend(panels: FactorPanels, window_bars: int) -> Panel:
    """Return the mean residual return of `panels` over `window_bars`, divided by the volatility."""
    return compute_rolling_mean(panels.residual_returns, window_bars) / panels.volatility


def compute_residual_volatility(panels: FactorPanels, window_bars: int) -> Panel:
    """Return the log standard deviation of the residual returns in `panels` over `window_bars`."""
    return np.log(compute_rolling_std(panels.residual_returns, window_bars))


def compute_peer_trend(panels: FactorPanels, window_bars: int) -> Panel:
    """Return the mean return of each asset's statistical peers in `panels` over `window_bars`."""
    return compute_rolling_mean(panels.peer_returns, window_bars)


def compute_peer_relative_return(panels: FactorPanels, window_bars: int) -> Panel:
    """Return the mean residual minus peer return of `panels` over `window_bars`, divided by volatility."""
    return (
        compute_rolling_mean(panels.residual_returns - panels.peer_returns, window_bars) / panels.volatility
    )


def compute_sector_trend(panels: FactorPanels, window_bars: int) -> Panel:
    """Return the mean sector return minus market return of `panels` over `window_bars`."""
    return compute_rolling_mean(panels.sector_returns - panels.market_returns, window_bars)


def compute_sector_relative_return(panels: FactorPanels, window_bars: int) -> Panel:
    """Return the mean asset minus sector return of `panels` over `window_bars`, divided by the volatility."""
    return compute_rolling_mean(panels.returns - panels.sector_returns, window_bars) / panels.volatility


def compute_lagged_residual(panels: FactorPanels, lag_bars: int) -> Panel:
    """Return the residual return of `panels`, `lag_bars` bars earlier."""
    return shift_values(panels.residual_returns, lag_bars)


def compute_lagged_overnight_return(panels: FactorPanels, lag_bars: int) -> Panel:
    """Return the market-relative overnight return of `panels`, `lag_bars` bars earlier."""
    return shift_values(panels.subtract_market_mean(panels.overnight_returns), lag_bars)


def compute_residual_autocorrelation(panels: FactorPanels, window_bars: int) -> Panel:
    """Return the lag-1 autocorrelation of the residual returns in `panels` over `window_bars`."""
    return compute_rolling_correlation(
        panels.residual_returns, shift_values(panels.residual_returns), window_bars
    )


def compute_gap_intraday_correlation(panels: FactorPanels, window_bars: int) -> Panel:
    """Return the correlation of overnight with previous intraday returns in `panels` over `window_bars`.

    Both are relative to the market.
    """
    return compute_rolling_correlation(
        panels.subtract_market_mean(panels.overnight_returns),
        shift_values(panels.subtract_market_mean(panels.intraday_returns)),
        window_bars,
    )


def compute_intraday_follow_through(panels: FactorPanels, window_bars: int) -> Panel:
    """Return the next return implied by the latest market-relative intraday return in `panels`.

    The slope regresses returns on the previous bar's intraday return over `window_bars`.
    """
    intraday = panels.subtract_market_mean(panels.intraday_returns)
    slope = compute_rolling_covariance(
        intraday + panels.subtract_market_mean(panels.overnight_returns), shift_values(intraday), window_bars
    ) / compute_rolling_covariance(intraday, intraday, window_bars)
    return slope * intraday


# Market-state factors. They are equal for all assets, and let a model condition the other factors.


def compute_market_trend(panels: FactorPanels, window_bars: int) -> Panel:
    """Return the universe's mean log return in `panels` over `window_bars`."""
    return panels.compute_market_mean(compute_rolling_mean(panels.returns, window_bars))


def compute_market_dispersion(panels: FactorPanels, window_bars: int) -> Panel:
    """Return the log of the universe's mean absolute residual return in `panels` over `window_bars`."""
    return np.log(
        panels.compute_market_mean(compute_rolling_mean(np.abs(panels.residual_returns), window_bars))
    )


def compute_market_overnight_return(panels: FactorPanels, window_bars: int) -> Panel:
    """Return the universe's mean overnight return in `panels` over `window_bars`."""
    return panels.compute_market_mean(compute_mean_overnight_return(panels, window_bars))


def compute_market_closing_strength(panels: FactorPanels, window_bars: int) -> Panel:
    """Return the universe's mean closing strength in `panels` over `window_bars`."""
    return panels.compute_market_mean(compute_closing_strength(panels, window_bars))


def compute_market_abnormal_volume(panels: FactorPanels, window_bars: int) -> Panel:
    """Return the universe's mean abnormal volume in `panels` over `window_bars`."""
    return panels.compute_market_mean(compute_abnormal_volume(panels, window_bars))


def compute_weekday_indicator(panels: FactorPanels, weekday: int) -> Panel:
    """Return 1 on the bars of `panels` that fall on `weekday` (Monday is 1), and 0 on the others."""
    return (panels.market.dates.day_of_week.to_numpy()[:, None] + 1 == weekday) + 0 * panels.close


LIBRARY: dict[str, FactorDefinition] = {
    "trend": FactorDefinition(compute_mean_return, (1, 2, 5, 10, 20, 60)),
    "momentum": FactorDefinition(compute_momentum, (120, 250)),
    "up_share": FactorDefinition(compute_mean_return_sign, (20,)),
    "above_average": FactorDefinition(compute_distance_above_mean, (5, 20, 60)),
    "below_high": FactorDefinition(compute_distance_below_high, (1, 5, 20, 250)),
    "above_low": FactorDefinition(compute_distance_above_low, (1, 5, 20, 60)),
    "overnight": FactorDefinition(compute_mean_overnight_return, (1, 2, 5, 20, 60, 250)),
    "session": FactorDefinition(compute_mean_intraday_return, (1, 2, 5, 20)),
    "overnight_size": FactorDefinition(compute_mean_absolute_gap, (20,)),
    "volatility": FactorDefinition(compute_log_volatility, (5, 20, 60)),
    "best_day": FactorDefinition(compute_max_return, (20,)),
    "worst_day": FactorDefinition(compute_min_return, (20,)),
    "skew": FactorDefinition(compute_skewness, (60,)),
    "bar_range": FactorDefinition(compute_mean_range, (1, 5, 20)),
    "range_surprise": FactorDefinition(compute_range_ratio, (1,)),
    "place_in_range": FactorDefinition(compute_stochastic_oscillator, (1, 10, 60)),
    "upper_wick": FactorDefinition(compute_upper_wick, (1, 5, 20)),
    "lower_wick": FactorDefinition(compute_lower_wick, (1, 5, 20)),
    "closing_strength": FactorDefinition(compute_closing_strength, (1, 5, 20, 60)),
    "closing_strength_ago": FactorDefinition(compute_lagged_closing_strength, (1, 2)),
    "closed_at_high": FactorDefinition(compute_return_closing_at_high, (1, 10)),
    "closed_at_low": FactorDefinition(compute_return_closing_at_low, (1,)),
    "liquidity": FactorDefinition(compute_relative_liquidity, (20,)),
    "illiquidity": FactorDefinition(compute_amihud_illiquidity, (20,)),
    "activity": FactorDefinition(compute_abnormal_volume, (1, 3, 5, 20, 60)),
    "activity_change": FactorDefinition(compute_volume_change, (1,)),
    "activity_spread": FactorDefinition(compute_volume_volatility, (20,)),
    "price_volume": FactorDefinition(compute_price_volume_correlation, (5, 10, 20, 60)),
    "return_volume": FactorDefinition(compute_return_volume_correlation, (20,)),
    "active_return": FactorDefinition(compute_volume_weighted_return, (1, 5, 20)),
    "gap_after_activity": FactorDefinition(compute_gap_volume_correlation, (20,)),
    "activity_ago": FactorDefinition(compute_lagged_abnormal_volume, (1, 2)),
    "above_cost": FactorDefinition(compute_distance_above_vwap, (20, 120)),
    "bars_traded": FactorDefinition(compute_traded_bar_fraction, (20,)),
    "beta": FactorDefinition(compute_mean_beta, (1,)),
    "market_correlation": FactorDefinition(compute_market_correlation, (20,)),
    "residual": FactorDefinition(compute_residual_trend, (1, 5, 20)),
    "residual_volatility": FactorDefinition(compute_residual_volatility, (20,)),
    "residual_ago": FactorDefinition(compute_lagged_residual, (1, 2, 3)),
    "overnight_ago": FactorDefinition(compute_lagged_overnight_return, (1, 2)),
    "persistence": FactorDefinition(compute_residual_autocorrelation, (120,)),
    "gap_after_session": FactorDefinition(compute_gap_intraday_correlation, (120,)),
    "session_follow_through": FactorDefinition(compute_intraday_follow_through, (250,)),
    "peer_trend": FactorDefinition(compute_peer_trend, (1, 5, 20)),
    "against_peers": FactorDefinition(compute_peer_relative_return, (1, 3, 10, 20)),
    "sector_trend": FactorDefinition(compute_sector_trend, (1, 5, 20)),
    "against_sector": FactorDefinition(compute_sector_relative_return, (1, 5, 20)),
    "market_trend": FactorDefinition(compute_market_trend, (1, 5)),
    "market_dispersion": FactorDefinition(compute_market_dispersion, (5,)),
    "market_overnight": FactorDefinition(compute_market_overnight_return, (1,)),
    "market_closing_strength": FactorDefinition(compute_market_closing_strength, (1,)),
    "market_activity": FactorDefinition(compute_market_abnormal_volume, (1,)),
    "weekday": FactorDefinition(compute_weekday_indicator, (1, 2, 3, 4, 5)),
}
"""Factors by public name. `<name>_<parameter>` appears in `importance.csv`, options and saved runs."""
LIBRARY_SIZE = sum(len(definition.parameters) for definition in LIBRARY.values())
