"""A daily Markowitz backtest of 300 stocks, against cvxportfolio."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks import allocation_market as workload
from benchmarks.harness import BenchmarkCase, PeerLibrary
from benchmarks.measure import Measurement, measure_call
from datafeeds.forecasts import Forecasts
from datafeeds.market import Market
from strategies.builtin.markowitz import allocate_markowitz
from strategies.point_in_time.data import PointInTimeData
from strategies.resolve import resolve_trading
from strategies.settings import TradingSettings
from strategies.simulation.simulator import simulate_strategy

CVXPORTFOLIO = PeerLibrary("cvxportfolio", ("cvxportfolio==1.5.1", "threadpoolctl"))


def build_cases() -> Iterator[BenchmarkCase]:
    """Yield one case for each of cvxportfolio's solvers."""
    for solver in ("CLARABEL", "OSQP"):
        yield BenchmarkCase(
            workload=f"{workload.ASSET_COUNT} stocks, {workload.TEST_BARS} bars, {solver}",
            peer=CVXPORTFOLIO.name,
            target_speedup=5,
            measure_morrow=measure_morrow,
            measure_peer=partial(measure_peer, solver),
            quality_metric="growth",
            is_quality_acceptable=partial(math.isclose, rel_tol=0.02),
        )


def measure_morrow(seed: int) -> Measurement:
    """Time Morrow's backtest of the market generated from `seed`.

    Morrow decides one bar before it fills, so the forecasts are shifted one bar earlier.
    """
    returns, forecasts = workload.simulate_returns_and_forecasts(seed)
    start_index = workload.HISTORY_BARS - 1

    def run_backtest() -> float:
        close = (1 + returns.shift(fill_value=0)).cumprod().to_numpy()
        missing_fields = dict.fromkeys(("open", "high", "low", "volume"), np.full(close.shape, np.nan))
        market = Market(
            dates=returns.index,
            symbols=tuple(returns),
            close=close,
            raw_close=close,
            member=np.ones(close.shape, bool),
            risk_free=np.zeros(len(close)),
            **missing_fields,
        )
        settings = TradingSettings(
            cash=workload.CASH,
            commission_bps=1e4 * workload.COST,
            slippage_bps=0,
            risk_aversion=workload.RISK_AVERSION,
            max_weight=workload.MAX_WEIGHT,
        )
        shifted_forecasts = Forecasts(
            "", start_index, np.log1p(forecasts.shift(-1)[start_index:].reindex(returns.index).to_numpy())
        )
        point_in_time_data = PointInTimeData.from_market(
            market, shifted_forecasts, resolve_trading(settings, market, start_index)
        )
        backtest = simulate_strategy(point_in_time_data, "markowitz", allocate_markowitz, seed)
        return backtest.equity["equity"].iloc[-1] / workload.CASH

    with threadpool_limits(1):
        return measure_call(run_backtest)


def measure_peer(solver: str, seed: int) -> Measurement:
    """Time cvxportfolio's backtest with `solver`, on the market generated from `seed`."""
    return CVXPORTFOLIO.run_module("benchmarks.peers.cvxportfolio_allocation", seed=seed, solver=solver)
