"""Each account's return and risk by source, and its exposures through time."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from datafeeds.trading.styles import NEUTRALIZED_STYLES, STYLES
from morrow.metrics.factor_returns import FactorReturns
from morrow.metrics.frames import concatenate_tables, prepend_labels
from morrow.metrics.positions import PositionHistory
from morrow.metrics.returns import ReturnSeries
from morrow.metrics.sharpe import MIN_DEVIATION

MARKET, SPECIFIC, CASH, COSTS, BORROWING = "market", "specific", "cash", "costs", "borrowing"
FIXED_SOURCES = (MARKET, *STYLES, SPECIFIC, CASH, COSTS, BORROWING)
"""The sources that every account has. Any other source is a sector."""
UNCLASSIFIED_SECTOR = "unclassified"


def build_attribution_tables(
    histories: Sequence[PositionHistory], accounts: Sequence[ReturnSeries]
) -> tuple[dict[str, pd.DataFrame], list[np.ndarray]]:
    """Return the tables `attribution` and `exposures` for `histories`, whose returns are `accounts`.

    The second result is each account's per-bar return from the sectors and the styles that are not skill.
    """
    factors = FactorReturns(histories[0].costs.styles, histories[0].first_index)
    attribution, exposures, style_returns = [], [], []
    for history, account in zip(histories, accounts, strict=True):
        labels = {"predictor": history.backtest.predictor, "strategy": history.backtest.strategy}
        shares = history.compute_shares()
        table, account_style_returns = _attribute_account(history, shares, account, factors)
        attribution.append(prepend_labels(table, **labels))
        style_returns.append(account_style_returns)
        exposures.append(prepend_labels(_build_exposure_table(history, shares), **labels))
    tables = {"attribution": concatenate_tables(attribution), "exposures": concatenate_tables(exposures)}
    return tables, style_returns


def format_sector_name(name: str) -> str:
    """Return the label of the sector `name`, which is not empty and differs from every other source."""
    return (
        f"{name} (sector)" if name in (*FIXED_SOURCES, UNCLASSIFIED_SECTOR) else name or UNCLASSIFIED_SECTOR
    )


def _attribute_account(
    history: PositionHistory, shares: np.ndarray, account: ReturnSeries, factors: FactorReturns
) -> tuple[pd.DataFrame, np.ndarray]:
    """Return the rows of `attribution.csv` for `history`, which held `shares` and earned `account`.

    The second result is the per-bar return from sectors and `NEUTRALIZED_STYLES`.
    """
    if not len(account.returns):
        return pd.DataFrame(), np.zeros(0)
    costs, first_index = history.costs, history.first_index
    share_weights = costs.conditions.last_close[first_index:-1] / history.equity[:-1, None]
    weights = shares[:-1] * share_weights
    session_weights = weights + _compute_session_trades(history)[1:] * share_weights
    cash_weights = history.backtest.equity["cash"].to_numpy(float)[:-1] / history.equity[:-1]
    interest_rates = [costs.get_cash_return(first_index + row) for row in range(len(weights))]
    sector_names = factors.model.sector_names.tolist()
    factor_names = [MARKET, *STYLES, *map(format_sector_name, sector_names if len(sector_names) > 1 else [])]
    factor_returns = factors.attribute_returns([weights, session_weights])[:, : len(factor_names)]
    financing = np.column_stack(
        [cash_weights * interest_rates, account.borrowing - account.costs, -account.borrowing]
    )
    specific = account.returns - factor_returns.sum(axis=1) - financing.sum(axis=1)
    returns = np.column_stack([factor_returns, specific, financing])

    # The positions after each bar's fills, so that an account does not count as empty on its first bar.
    factor_exposures = np.column_stack(
        [
            session_weights.sum(axis=1),
            factors.compute_style_exposures(session_weights),
            factors.sum_by_sector(session_weights),
        ]
    )[:, : len(factor_names)].mean(axis=0)
    mean_short = np.maximum(-session_weights, 0).sum(axis=1).mean()
    mean_cash = np.isfinite(history.equity[:-1]).mean() - factor_exposures[0]
    deviations, variance = account.returns - account.returns.mean(), account.returns.var()
    covariances = np.einsum("ts,t->s", returns, deviations) / len(returns)
    is_style = [name in NEUTRALIZED_STYLES or name not in FIXED_SOURCES for name in factor_names]
    table = pd.DataFrame(
        {
            "source": [*factor_names, SPECIFIC, CASH, COSTS, BORROWING],
            "annual_return": returns.mean(axis=0) * account.periods_per_year + 0.0,
            "risk_share": covariances / variance + 0.0 if variance > MIN_DEVIATION**2 else np.nan,
            "mean_exposure": [*factor_exposures, np.nan, mean_cash, np.nan, mean_short],
        }
    )
    return table, factor_returns[:, is_style].sum(axis=1)


def _compute_session_trades(history: PositionHistory) -> np.ndarray:
    """Return the traded shares of `history` that count from the fill price to the close, (closes, assets).

    A fill at that price counts in full, and one at the close not at all. A limit or stop order that fills
    between them counts by the part of the move that remained.
    """
    fills, costs, conditions = history.fills, history.costs, history.costs.conditions
    bar_indices, asset_indices, shares, prices, values = (
        fills[name].to_numpy() for name in ("bar_index", "asset_index", "shares", "price", "value")
    )
    quotes = prices / (1 + np.sign(shares) * costs.compute_slippage(bar_indices - 1, asset_indices, values))
    closes = conditions.last_close[bar_indices, asset_indices]
    moves = closes - conditions.fill_price[bar_indices, asset_indices]
    fractions = np.divide(closes - quotes, moves, out=np.ones(len(moves)), where=np.abs(moves) > 0)
    return history.sum_by_cell(fills, shares * np.clip(fractions, 0, 1))


def _build_exposure_table(history: PositionHistory, shares: np.ndarray) -> pd.DataFrame:
    """Return the rows of `exposures.csv` for `history`, which held `shares` at each close."""
    costs, closes = history.costs, slice(history.first_index, None)
    weights = shares * costs.conditions.last_close[closes] / history.equity[:, None]
    long, short = np.maximum(weights, 0).sum(axis=1), np.maximum(-weights, 0).sum(axis=1)
    styles = {
        style: np.einsum("ta,ta->t", weights, costs.styles.exposures[style][closes]) for style in STYLES
    }
    table = pd.DataFrame({"long": long, "short": short, "net": long - short, **styles})
    # A closed position leaves a rounding error in the cumulative sum of its trades.
    return pd.concat([history.backtest.equity[["date"]], table.round(12) + 0.0], axis=1)
