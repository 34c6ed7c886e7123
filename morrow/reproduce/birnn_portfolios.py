"""The Bi-RNN paper's portfolios, traded through the test with and without its forecasts."""

from dataclasses import replace

import numpy as np
import pandas as pd

from datafeeds.market import Benchmark
from morrow.metrics.performance import compute_sharpe_at_cost
from morrow.metrics.returns import ReturnSeries, build_account_returns, build_index_returns
from morrow.metrics.seeds import group_seeds
from morrow.pipeline.plan import Plan
from morrow.pipeline.trading import run_backtests
from morrow.reproduce.experiment import PaperExperiment
from morrow.runtime.context import RuntimeContext
from predictors.registry import NAIVE
from strategies.registry import EQUAL_WEIGHT
from strategies.resolve import build_trading_notes, resolve_trading

STRATEGY = "markowitz-msoa"
VOLATILITY_CAP = 0.129
"""The paper gives no value for its cap; this is the volatility of the portfolio that it prefers."""
PORTFOLIOS: dict[str, dict] = {
    "1: aversion 0.1": {"risk_aversion": 0.1},
    "2: aversion 0.5": {"risk_aversion": 0.5},
    "3: aversion 1": {"risk_aversion": 1.0},
    f"capped at {VOLATILITY_CAP:.1%}": {"max_volatility": VOLATILITY_CAP, "allow_cash": True},
}
PUBLISHED_PORTFOLIOS = {"2: aversion 0.5": (0.115, 0.142), "3: aversion 1": (0.109, 0.129)}
"""Annual return and volatility. The first portfolio and the index appear only in a chart."""


def compare_portfolios(experiment: PaperExperiment, runtime: RuntimeContext) -> pd.DataFrame:
    """Backtest each portfolio with the Bi-RNN's and the naive forecasts of `experiment`, on `runtime`.

    Returns annual metrics by (portfolio, source), as means over seeds, with the paper's, equal weights' and
    the benchmark's.
    """
    market, predictions = experiment.plan.market, experiment.pipeline_output.predictions
    traded_names = [*experiment.proposed, *experiment.added, NAIVE]
    forecasts = [
        p.forecasts for p in predictions if (p.base_predictor or p.forecasts.predictor) in traded_names
    ]
    rows = {}
    for title, options in PORTFOLIOS.items():
        if title in PUBLISHED_PORTFOLIOS:
            annual_return, volatility = PUBLISHED_PORTFOLIOS[title]
            rows[title, "the paper"] = {
                "return": annual_return,
                "volatility": volatility,
                "sharpe": annual_return / volatility,
            }
        (*backtests, equal_weight), _ = run_backtests(
            _build_trading_plan(experiment.plan, options), forecasts, runtime
        )
        metrics = {
            backtest.predictor: _compute_portfolio_metrics(build_account_returns(backtest.equity, market))
            for backtest in backtests
        }
        for name, seeds in group_seeds(metrics, experiment.repeats).items():
            rows[title, name] = pd.DataFrame(seeds).mean().to_dict()
    rows[EQUAL_WEIGHT, NAIVE] = _compute_portfolio_metrics(build_account_returns(equal_weight.equity, market))
    if benchmark := _get_benchmark(experiment.plan):
        rows["index", benchmark.name] = _compute_portfolio_metrics(
            build_index_returns(benchmark.close[experiment.plan.test_start_index :], market)
        )
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis(["portfolio", "source"])


def build_portfolio_notes(plan: Plan) -> list[str]:
    """Return sentences on the trading assumptions and the benchmark of `plan`."""
    settings, benchmark = _build_trading_plan(plan, {}).settings, _get_benchmark(plan)
    sentences = [
        f"Portfolios are long only, decided at each close on the tradable forecasts, and pay "
        f"{settings.flat_cost_bps:g} basis points a side. The paper omits the first "
        "risk aversion and the cap, so those are ours. Cash is allowed under the cap, and for one stock.",
        *build_trading_notes(settings),
    ]
    if benchmark is None:
        sentences.append("No index spans the test. Add one with --benchmark.")
    elif not benchmark.has_dividends:
        sentences.append("The index's file shows no dividends.")
    return sentences


def _build_trading_plan(plan: Plan, options: dict) -> Plan:
    """Return `plan` with `options` applied and, as in the paper, no cardinality or weight limits."""
    no_limits = {"max_holdings": len(plan.market.symbols), "max_weight": 1.0, "min_weight": 0.0}
    settings = plan.settings.model_copy(update={"strategy": (STRATEGY,), **no_limits, **options})
    return replace(plan, settings=resolve_trading(settings, plan.market, plan.test_start_index))


def _get_benchmark(plan: Plan) -> Benchmark | None:
    """Return the benchmark of `plan` if it has a close on the first test bar, otherwise None."""
    benchmark = plan.market.benchmark
    return benchmark if benchmark and np.isfinite(benchmark.close[plan.test_start_index]) else None


def _compute_portfolio_metrics(account: ReturnSeries) -> dict[str, float]:
    """Return annual return, volatility and Sharpe ratios. The return is arithmetic, as the paper's is."""
    return {
        "return": account.returns.mean() * account.periods_per_year,
        "volatility": account.compute_growth_metrics()["volatility"],
        "sharpe": account.sharpe,
        "sharpe_before_costs": compute_sharpe_at_cost(account, 0),
    }
