"""The audit's check of inputs against returns over several bars."""

import numpy as np
import pandas as pd
import pytest

from morrow.audit.correlations import ReturnWindows

BAR_COUNT, QUARTER_BARS = 2520, 63


def make_log_close(asset_count, seed=0):
    rng = np.random.default_rng(seed)
    return (rng.normal(0, 0.015, (BAR_COUNT, asset_count)) + rng.normal(0, 0.01, (BAR_COUNT, 1))).cumsum(
        axis=0
    )


def has_leak(log_close, panel):
    return any(finding.is_leak for finding in ReturnWindows(log_close).check_values("It", panel, panel))


@pytest.mark.parametrize("is_market_wide", [False, True])
@pytest.mark.parametrize(("delay_bars", "expected"), [(4, True), (QUARTER_BARS, False)])
def test_quarterly_return_leaks_until_quarter_ends(is_market_wide, delay_bars, expected):
    log_close = make_log_close(12)
    returns = np.diff(log_close[::QUARTER_BARS], axis=0)
    if is_market_wide:
        returns[:] = returns.mean(axis=1, keepdims=True)
    panel = pd.DataFrame(returns.repeat(QUARTER_BARS, axis=0)).reindex(range(BAR_COUNT)).shift(delay_bars)
    assert has_leak(log_close, panel.to_numpy()) == expected


def test_daily_series_of_monthly_forward_returns_leaks():
    log_close = make_log_close(3)
    assert has_leak(log_close, -pd.DataFrame(log_close).diff(-21).to_numpy())


@pytest.mark.parametrize("asset_count", [1, 12])
def test_causal_series_raise_no_finding(asset_count):
    log_close = make_log_close(asset_count, seed=1)
    frame = pd.DataFrame(log_close)
    for series in (frame, frame.diff(63), np.sign(frame - frame.rolling(50).mean()), frame * np.nan):
        panel = series.to_numpy()
        assert not list(ReturnWindows(log_close).check_values("It", panel, panel))
