"""Bid-ask spreads, estimated from the bounce that they leave in bars.

A close at the bid or the ask is off the mid price by half the spread, and the next bar undoes that. The
*bounce* is the squared half-spread as a fraction of the variance of returns: 0 without a spread, and 0.5 if
only the spread moves the price. It has no unit, so assets of any price and volatility can be pooled.
"""

from typing import NamedTuple

import bottleneck
import numpy as np

from datafeeds.cross_section import CrossSection
from datafeeds.trading.conditions import PRICE_TOLERANCE, fill_forward, get_previous_values
from datafeeds.trading.liquidity import Liquidity
from datafeeds.trading.pooling import MeanEstimate
from datafeeds.trading.rolling import compute_rolling_mean, compute_rolling_sum

BOUNCE_WINDOW = 750
SHORT_WINDOW, LONG_WINDOW, MIN_BAR_COUNT = 60, 250, 10
"""The windows of the volatilities that standardize returns and that convert a bounce to a spread."""
MAX_Z_SCORE = 4
POOLED_T_STATISTIC, OWN_T_STATISTIC = 2.5, 3.5
"""The standard errors that chance can add to a pooled estimate, and to one of many assets' own."""
FULL_BOUNCE_RATIO = 1.5
"""A bounce counts for nothing up to its threshold, and in full from this multiple of the threshold."""
ILLIQUID_VOLUME, LIQUID_VOLUME = 1e4, 1e6  # shares per bar
SECOND_LAG_WEIGHT = 4
"""The first-lag reversal that one unit of second-lag autocorrelation shows to be real."""
TICK_TOLERANCE, MIN_TICK_MOVE_COUNT = 0.01, 3


class _Calibration(NamedTuple):
    """How much of an apparent bounce is put down to a liquid asset's real reversals, and how much counts."""

    range_allowance: float
    close_allowance: float
    """The apparent bounce that ordinary reversals give each estimator."""
    second_lag_margin: float
    """The standard errors added to the evidence of a real reversal."""
    bounce_margin: float
    """The standard errors added to a bounce that counts."""


_POINT_IN_TIME = _Calibration(
    range_allowance=0.01, close_allowance=0.07, second_lag_margin=0.5, bounce_margin=0
)
_HINDSIGHT = _Calibration(range_allowance=0.005, close_allowance=0.03, second_lag_margin=0, bounce_margin=2)


class SpreadEstimates(NamedTuple):
    """Full bid-ask spreads as fractions of the price, shape (bars, assets); zero before the test period."""

    point_in_time: np.ndarray
    """The spreads shown by the last `BOUNCE_WINDOW` bars, or the tick size if that is larger."""
    bounce: np.ndarray
    """The same without the tick floor."""
    maximum: np.ndarray
    """The largest spreads that the bars support, never below `point_in_time`. They use hindsight: the upper
    confidence bound of any bounce that is significant over the whole test period."""


def estimate_spreads(liquidity: Liquidity, start_index: int) -> SpreadEstimates:
    """Return the spreads in the bars of `liquidity`, for a test period that begins at `start_index`."""
    return _BounceSamples(liquidity, start_index).estimate_spreads()


class _BounceSamples:
    """One sample of the bounce per traded bar, from each of two estimators.

    The range-based one multiplies how far a bar's open and close lie from its high and low by how far the
    next high and low lie from the two closes. A drift during either bar cancels out of both factors, so a
    real reversal of returns does not look like a spread to it.

    The close-based one is Roll's negative autocovariance of returns. It serves where there are no highs and
    lows, or too few trades for them to reach the bid and the ask.
    """

    def __init__(self, liquidity: Liquidity, start_index: int) -> None:
        conditions, market = liquidity.conditions, liquidity.market
        bar_slice = slice(max(0, start_index - BOUNCE_WINDOW - 2 * SHORT_WINDOW), None)
        self._shape, self._start_index = market.close.shape, start_index
        self._test_slice = slice(start_index - bar_slice.start, None)
        self._is_member, is_traded = market.member[bar_slice], conditions.is_traded[bar_slice]
        open_, high, low, close, self._raw_close = (
            np.where(is_traded & (prices[bar_slice] > 0), prices[bar_slice], np.nan)
            for prices in (market.open, market.high, market.low, market.close, market.raw_close)
        )
        previous_close = get_previous_values(close)
        returns = np.log(close / previous_close)
        self._volatility = _estimate_volatility(returns, LONG_WINDOW)[self._test_slice]
        self._scale = _estimate_volatility(returns, SHORT_WINDOW)
        self._liquidity_weight = _compute_liquidity_weight(liquidity, bar_slice)[self._test_slice]

        # A bar without a range must have no offset, or momentum in a file of copied closes would be bounce.
        open_ = np.where(high == low, close, np.where(np.isnan(open_), previous_close, open_))
        close_offsets = self._standardize(np.log(close / high * (open_ / low)))
        # Some assets' highs stay further from the open and close than their lows do, which is no bounce.
        close_offsets -= compute_rolling_mean(close_offsets, SHORT_WINDOW // 3, 1)
        range_offsets = self._standardize(np.log(high / close * (low / previous_close)))
        self._range_samples = -range_offsets * get_previous_values(self._subtract_market(close_offsets))

        returns = self._standardize(returns)
        lagged_returns = get_previous_values(self._subtract_market(returns))
        self._close_samples = -returns * lagged_returns
        self._second_lag_samples = returns * get_previous_values(np.where(is_traded, lagged_returns, np.nan))

    def estimate_spreads(self) -> SpreadEstimates:
        """Return the point-in-time and hindsight estimates from these samples."""
        bounce = self._to_spreads(self._estimate_bounce(BOUNCE_WINDOW, self._test_slice, _POINT_IN_TIME))
        point_in_time = bounce.copy()
        point_in_time[self._start_index :] = np.fmax(
            bounce[self._start_index :], _estimate_relative_ticks(self._raw_close)[self._test_slice]
        )
        window = max(BOUNCE_WINDOW, len(self._volatility))
        hindsight = self._to_spreads(self._estimate_bounce(window, slice(-1, None), _HINDSIGHT))
        return SpreadEstimates(point_in_time, bounce, np.maximum(point_in_time, hindsight))

    def _estimate_bounce(self, window: int, bar_slice: slice, calibration: _Calibration) -> np.ndarray:
        """Return the largest bounce over `window` bars, at `bar_slice`, beyond chance and real reversals."""
        is_member = compute_rolling_sum(self._is_member, window)[bar_slice] > 0
        range_based, close_based, second_lag = (
            MeanEstimate.from_samples(samples, window, bar_slice)
            for samples in (self._range_samples, self._close_samples, self._second_lag_samples)
        )
        # A spread is undone in one bar, so a positive autocorrelation at two bars shows a real reversal.
        second_lag, weight = second_lag.pool_assets(is_member), self._liquidity_weight
        margin = weight * calibration.second_lag_margin * second_lag.standard_error
        real_reversal = SECOND_LAG_WEIGHT * np.fmax(second_lag.mean + margin, 0)
        bounce = np.zeros(self._volatility.shape)
        for own, reversal in [
            (range_based, weight * calibration.range_allowance),
            (close_based, weight * calibration.close_allowance + real_reversal),
        ]:
            pooled = own.pool_assets(is_member)
            for estimate, t_statistic in [(own, OWN_T_STATISTIC), (pooled, POOLED_T_STATISTIC)]:
                standard_error = estimate.standard_error
                threshold = np.maximum(reversal + t_statistic * standard_error, np.finfo(float).eps)
                credibility = np.clip((estimate.mean / threshold - 1) / (FULL_BOUNCE_RATIO - 1), 0, 1)
                bounce = np.fmax(
                    bounce, credibility**2 * (estimate.mean + calibration.bounce_margin * standard_error)
                )
        return bounce

    def _to_spreads(self, bounce: np.ndarray) -> np.ndarray:
        """Convert the test period's `bounce` to full spreads, shape (bars, assets)."""
        spreads = np.zeros(self._shape)
        spreads[self._start_index :] = np.nan_to_num(2 * np.sqrt(bounce) * self._volatility)
        return spreads

    def _standardize(self, returns: np.ndarray) -> np.ndarray:
        """Return `returns` in units of recent volatility, clipped so that a bad tick has little weight."""
        return np.clip(returns / self._scale, -MAX_Z_SCORE, MAX_Z_SCORE)

    def _subtract_market(self, values: np.ndarray) -> np.ndarray:
        """Return `values` less the mean of the other members': a market-wide reversal is no bounce."""
        members = CrossSection(self._is_member & np.isfinite(values))
        totals = members.compute_sums(members.take_cells(values))
        other_totals = totals[:, None] - np.where(members.mask, values, 0)
        return values - other_totals / np.maximum(members.counts[:, None] - members.mask, 1)


def _estimate_volatility(returns: np.ndarray, window: int) -> np.ndarray:
    """Return the volatility of `returns` over `window` bars, from their mean absolute value.

    It is forward-filled over suspensions and over periods in which the price does not move.
    """
    volatility = np.sqrt(np.pi / 2) * compute_rolling_mean(np.abs(returns), window, MIN_BAR_COUNT)
    return fill_forward(np.where(volatility > PRICE_TOLERANCE / window, volatility, np.nan))


def _compute_liquidity_weight(liquidity: Liquidity, bar_slice: slice) -> np.ndarray:
    """Return 0 up to `ILLIQUID_VOLUME`, rising with the log volume to 1 at `LIQUID_VOLUME` or without any.

    Where closes cannot tell a spread from a real reversal, a spread is the likelier the fewer shares trade.
    """
    market = liquidity.market
    volume = market.traded_value[bar_slice] / market.raw_close[bar_slice]
    log_volume = np.log(np.where(volume > 0, volume, np.nan) / ILLIQUID_VOLUME)
    weight = compute_rolling_mean(log_volume, LONG_WINDOW, 1) / np.log(LIQUID_VOLUME / ILLIQUID_VOLUME)
    return np.nan_to_num(np.clip(fill_forward(weight), 0, 1), nan=1.0)


def _estimate_relative_ticks(raw_close: np.ndarray) -> np.ndarray:
    """Return the tick size as a fraction of `raw_close`, or 0 where the prices show none.

    The tick is the smallest move in `LONG_WINDOW` bars, if that move recurs and some closes are unchanged.
    """
    moves = np.abs(raw_close - get_previous_values(raw_close))
    is_unchanged = moves < PRICE_TOLERANCE * raw_close
    moves[is_unchanged] = np.nan
    ticks = bottleneck.move_min(moves, min(LONG_WINDOW, len(moves)), min_count=1, axis=0)
    is_repeated = np.abs(moves / get_previous_values(ticks) - 1) < TICK_TOLERANCE
    has_tick = (compute_rolling_sum(is_repeated, LONG_WINDOW) >= MIN_TICK_MOVE_COUNT) & (
        compute_rolling_sum(is_unchanged, LONG_WINDOW) > 0
    )
    return np.where(has_tick, ticks / fill_forward(raw_close), 0)
