"""Runs the forecasting and trading stages of a plan."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from datafeeds.market import Market
from morrow.pipeline.plan import Plan
from morrow.pipeline.trading import AnalyzerResults, run_backtests
from morrow.pipeline.walk_forward.predict import run_predictors
from morrow.pipeline.walk_forward.results import WalkForwardResult
from morrow.runtime.context import RuntimeContext
from morrow.settings import Settings
from strategies.point_in_time.costs import CostModel
from strategies.simulation.backtest import Backtest


@dataclass(frozen=True, eq=False)
class PipelineOutput:
    """The predictions and backtests of a run, before scoring.

    `naive` is always among the predictions. With trading, it is backtested with every strategy (the
    no-forecast baseline) and with `equal-weight`. Without trading, `backtests` is empty.
    """

    settings: Settings
    """The settings, with every default resolved."""
    costs: CostModel
    """The cost model, which also holds the market and its trading conditions."""
    fold_start_indices: tuple[int, ...]
    """The bar index of each fold's first forecast."""
    predictions: tuple[WalkForwardResult, ...]
    backtests: tuple[Backtest, ...] = ()
    analyses: AnalyzerResults = field(default_factory=dict)

    @property
    def market(self) -> Market:
        """The market data of the run."""
        return self.costs.conditions.market

    @property
    def repeats(self) -> dict[str, str]:
        """The predictor of each additional seed, by that seed's name."""
        return {p.forecasts.predictor: p.base_predictor for p in self.predictions if p.base_predictor}


def run_pipeline(
    plan: Plan, runtime: RuntimeContext, include_trading: bool, analyzers: Sequence[Any] = ()
) -> PipelineOutput:
    """Run the walk-forward of `plan` on `runtime`, then the backtests if `include_trading` is true.

    `analyzers` are Backtrader analyzers to attach to every backtest.
    """
    predictions = run_predictors(plan, runtime)
    forecasts = [prediction.forecasts for prediction in predictions]
    backtests, analyses = run_backtests(plan, forecasts, runtime, analyzers) if include_trading else ([], {})
    start_indices = tuple(fold.start_index for fold in plan.folds)
    return PipelineOutput(
        plan.settings, plan.costs, start_indices, tuple(predictions), tuple(backtests), analyses
    )
