"""The allocation benchmark in cvxportfolio. Like Morrow, it fits a risk model every fifth bar."""

import tempfile

import cvxportfolio as cvx
import numpy as np
import pandas as pd
from scipy.linalg import eigh
from threadpoolctl import threadpool_limits

from benchmarks import allocation_market as workload
from benchmarks.measure import Measurement, measure_call, serve_measurement


def estimate_risk_model(returns: pd.DataFrame) -> cvx.FactorModelCovariance:
    """Return a rolling principal-component risk model of `returns`, as in Morrow."""
    exposures, specific_variances = {}, {}
    for bar_index in range(workload.HISTORY_BARS, len(returns)):
        if (bar_index - workload.HISTORY_BARS) % 5 == 0:
            past_returns = returns.iloc[bar_index - workload.HISTORY_BARS : bar_index].to_numpy()
            volatilities = past_returns.std(axis=0)
            standardized_returns = (
                (past_returns - past_returns.mean(axis=0)) / volatilities / np.sqrt(workload.HISTORY_BARS)
            )
            eigenvalue_range = workload.HISTORY_BARS - workload.FACTOR_COUNT, workload.HISTORY_BARS - 1
            loadings = (
                eigh(standardized_returns @ standardized_returns.T, subset_by_index=eigenvalue_range)[1].T
                @ standardized_returns
                * volatilities
            )
            variances = volatilities**2 - (loadings**2).sum(axis=0)
            # The last 80 residuals, with a half-life of 20 bars, update these. They count as 8 bars.
            recent_returns, directions = standardized_returns[-80:], loadings / volatilities
            residuals = (
                recent_returns - (recent_returns @ directions.T / (directions**2).sum(axis=1)) @ directions
            )
            bar_weights = 0.5 ** (np.arange(80)[::-1] / 20)
            recent_sums = bar_weights @ residuals**2 * workload.HISTORY_BARS * volatilities**2
            variances = (recent_sums + 8 * variances) / (bar_weights.sum() + 8)
        exposures[returns.index[bar_index]] = pd.DataFrame(loadings, columns=returns.columns)
        specific_variances[returns.index[bar_index]] = variances
    return cvx.FactorModelCovariance(
        F=pd.concat(exposures), d=pd.DataFrame(specific_variances, returns.columns).T
    )


def measure_peer(seed: int, solver: str) -> Measurement:
    """Time a backtest with `solver` on the market generated from `seed`."""
    returns, forecasts = workload.simulate_returns_and_forecasts(seed)

    def run_backtest() -> float:
        risk = estimate_risk_model(returns)
        objective = (
            cvx.ReturnsForecast(forecasts)
            - workload.RISK_AVERSION / 2 * risk
            - cvx.TransactionCost(a=workload.COST)
        )
        constraints = [cvx.LongOnly(), cvx.NoCash(), cvx.MaxWeights(workload.MAX_WEIGHT)]
        policy = cvx.SinglePeriodOptimization(objective, constraints, solver=solver)
        with tempfile.TemporaryDirectory() as temporary_directory:
            data = cvx.UserProvidedMarketData(
                returns.assign(cash=0.0),
                cash_key="cash",
                min_history=pd.Timedelta(0),
                base_location=temporary_directory,
            )
            simulator = cvx.MarketSimulator(
                market_data=data,
                costs=[cvx.TransactionCost(a=workload.COST)],
                base_location=temporary_directory,
            )
            result = simulator.backtest(
                policy, returns.index[workload.HISTORY_BARS], initial_value=workload.CASH
            )
        return result.v.iloc[-1] / workload.CASH

    with threadpool_limits(1):
        return measure_call(run_backtest)


if __name__ == "__main__":
    serve_measurement(measure_peer)
