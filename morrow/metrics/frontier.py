"""The ex-post mean-variance efficient frontier of the test period."""

from contextlib import suppress

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from datafeeds.market import Market
from morrow.metrics.sharpe import MIN_SHARPE_BARS
from portfolio.limits import PortfolioLimits
from portfolio.problem import AllocationProblem, SolveError
from portfolio.risk import FactorRiskModel, estimate_risk
from portfolio.solvers.convex import solve_convex, to_min_variance_problem
from strategies.resolve import MAX_ASSETS_WITHOUT_FACTORS

RISK_AVERSIONS = np.geomspace(300, 0.1, 24)


def build_frontier_table(market: Market, start_index: int) -> pd.DataFrame:
    """Return the rows of `frontier.csv` for the bars of `market` from `start_index`.

    There is a row for each stock quoted throughout, then one without a symbol for each frontier point.
    """
    prices = pd.DataFrame(market.close, columns=market.symbols).ffill(limit_area="inside")
    returns = prices.iloc[start_index:].dropna(axis=1).pct_change().iloc[1:]
    returns = returns.loc[:, returns.std() > 0]
    if len(returns) < MIN_SHARPE_BARS or returns.shape[1] < 2:
        return pd.DataFrame()
    with threadpool_limits(1):  # More threads would change the rounding, and gain nothing at this size.
        portfolios = pd.DataFrame(returns.to_numpy() @ _solve_frontier_weights(returns.to_numpy()).T)
    both, periods_per_year = (
        pd.concat([returns.reset_index(drop=True), portfolios], axis=1),
        market.periods_per_year,
    )
    return pd.DataFrame(
        {
            "symbol": [*returns.columns, *[None] * portfolios.shape[1]],
            "volatility": (both.std().to_numpy() * np.sqrt(periods_per_year)).round(6),
            "mean_return": (both.mean().to_numpy() * periods_per_year).round(6),
        }
    ).drop_duplicates(ignore_index=True)


def _solve_frontier_weights(returns: np.ndarray) -> np.ndarray:
    """Return long-only efficient portfolios, from minimum variance to the best stock alone."""
    asset_count, means = returns.shape[1], returns.mean(axis=0)
    if asset_count > MAX_ASSETS_WITHOUT_FACTORS:
        risk = estimate_risk(returns, "factor", fallback_variance=0.0)
    else:
        risk = FactorRiskModel((returns - means).T / np.sqrt(len(returns)), 1e-6 * returns.var(axis=0))
    problems = [
        AllocationProblem.from_cash(means, risk, PortfolioLimits(), aversion) for aversion in RISK_AVERSIONS
    ]
    weights = []
    for problem in [to_min_variance_problem(problems[0]), *problems]:
        # A missing point only makes the curve coarser.
        with suppress(SolveError):
            weights.append(solve_convex(problem))
    return np.array([*weights, np.arange(asset_count) == means.argmax()])
