"""An independent reference implementation of the accounting, without the simulator's code.

It takes the estimated spreads as an input. They are tested against planted spreads in test_spreads.py.
"""

import numpy as np
import pandas as pd

from datafeeds.market import BAR_FIELDS
from datafeeds.trading.conditions import TradingConditions
from datafeeds.trading.liquidity import Liquidity
from datafeeds.trading.spreads import estimate_spreads


def replay_ledger(market, backtest, settings):
    """Recompute each close's cash and equity from the traded shares, asserting each trade's feasibility."""
    last_closes = dict(zip(market.symbols, pd.DataFrame(market.close).ffill().to_numpy().T, strict=True))
    is_repeated = np.isclose(market.open, pd.DataFrame(market.close).ffill().shift(), rtol=1e-5, atol=0)
    has_missing_open = (np.isnan(market.open) & np.isfinite(market.close) | is_repeated).any(axis=1)
    by_date = dict(list(backtest.trades.groupby("date")))
    cash, shares, written_off, balances = settings.cash, {}, {}, []
    first_index = market.dates.get_loc(backtest.equity["date"].iloc[0])
    spreads = estimate_spreads(Liquidity(TradingConditions(market, settings.fill)), first_index).point_in_time
    for bar_index in range(first_index, len(market)):
        if bar_index > first_index:
            rate = market.risk_free[bar_index - 1] if settings.cash_rate is None else settings.cash_rate
            short_value = sum(
                -share_count * last_closes[symbol][bar_index - 1]
                for symbol, share_count in shares.items()
                if share_count < 0
            )
            cash *= (1 + rate) ** (1 / market.periods_per_year)
            cash -= short_value * settings.borrow_bps / 10_000 / market.periods_per_year
        for order in by_date.get(market.dates[bar_index], backtest.trades[:0]).itertuples():
            bars, held_shares = (
                get_asset_history(market, order.symbol, bar_index),
                shares.get(order.symbol, 0.0),
            )
            if order.kind == "write-off":
                assert order.shares == -held_shares
                written_off[order.symbol] = _compute_write_off_price(bars, held_shares, settings)
            if order.kind in ("write-off", "reversal"):
                cash -= order.shares * written_off[order.symbol]
            else:
                spread = spreads[bar_index - 1, market.symbols.index(order.symbol)]
                cash -= _compute_cash_outflow(
                    order, bars, held_shares, settings, has_missing_open[bar_index], spread
                )
            shares[order.symbol] = held_shares + order.shares
        balances.append(
            (
                cash,
                cash
                + sum(share_count * last_closes[symbol][bar_index] for symbol, share_count in shares.items()),
            )
        )
    return pd.DataFrame(balances, columns=["cash", "equity"])


def get_asset_history(market, symbol, bar_index):
    asset_index = market.symbols.index(symbol)
    bars = {name: getattr(market, name)[: bar_index + 1, asset_index] for name in (*BAR_FIELDS, "raw_close")}
    splits = 1 if market.later_splits is None else market.later_splits[: bar_index + 1, asset_index]
    bars["money"] = bars["volume"] / splits * bars["raw_close"]
    bars["traded"] = np.isfinite(bars["close"]) & (
        (bars["volume"] != 0) | ((bars["volume"] > 0).cumsum() == 0)
    )
    return bars


def compute_reference_volatility(closes):
    newest_first = np.diff(np.log(closes[np.isfinite(closes)]))[::-1][:60]
    if len(newest_first) < 5:
        return 0.3 / 252**0.5
    weights = [0.06 * 0.94**age + 1 / 60 for age in range(len(newest_first))]
    return max(1e-6, np.average(newest_first**2, weights=weights) ** 0.5)


def _compute_write_off_price(bars, held_shares, settings):
    assert not bars["traded"][-settings.write_off_bars :].any(), "written off too soon"
    closes, recovery = bars["close"][bars["traded"]], settings.write_off_recovery
    if recovery is None:
        recovery = 0.3 if closes[-1] < max(0.7 * closes[-20:].max(), 0.2 * closes[-250:].max()) else 1
    return bars["close"][np.isfinite(bars["close"])][-1] * (recovery if held_shares > 0 else 1)


def _compute_cash_outflow(order, bars, held_shares, settings, some_open_missing, spread):
    closes = bars["close"]
    previous = closes[:-1][np.isfinite(closes[:-1])][-1]
    assert bars["traded"][-1], "a fill on a bar without a trade"
    if bars["high"][-1] == bars["low"][-1]:
        assert order.shares * (closes[-1] - previous) <= 0, "a fill against a locked price"
    quoted = order.shares * closes[-1] / bars["raw_close"][-1]
    np.testing.assert_allclose(order.quoted_shares, quoted, atol=1e-7)
    if settings.lot and abs(order.shares + held_shares) > 1e-9:
        np.testing.assert_allclose(quoted, round(quoted / settings.lot) * settings.lot, err_msg="an odd lot")
    volumes = bars["money"] / closes
    average_volume = pd.Series(volumes[:-1]).rolling(20, min_periods=1).mean()
    average_volume = [np.inf, *average_volume[average_volume > 0]][-1]
    assert abs(order.shares) <= (settings.max_volume_share or 0.05) * min(average_volume, volumes[-1]) * (
        1 + 1e-9
    )
    slippage = max(3e-4, spread / 2) if settings.slippage_bps is None else settings.slippage_bps / 10_000
    impact_coefficient = settings.impact and settings.impact * compute_reference_volatility(closes[:-1])

    def compute_fill_price(quote):
        impact = impact_coefficient * (abs(order.shares) * quote / average_volume / previous) ** 0.5
        return quote * (1 + np.sign(order.shares) * (slippage + impact))

    # A purchase waits for the close when the sale that funds it has no open.
    quotes = [closes[-1]] if settings.fill == "close" or np.isnan(bars["open"][-1]) else [bars["open"][-1]]
    quotes += [closes[-1]] if some_open_missing else []
    price = min(map(compute_fill_price, quotes), key=lambda price: abs(price - order.price))
    value = abs(order.shares) * price
    bps = settings.commission_bps + (settings.sell_tax_bps if order.shares < 0 else settings.buy_tax_bps)
    commission = min(value, settings.fee + value * bps / 10_000)
    np.testing.assert_allclose([order.price, order.commission], [price, commission], rtol=1e-10)
    return order.shares * price + commission
