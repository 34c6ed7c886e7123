"""Exports a finished run's prices and forecasts as data feeds for a user's `Cerebro`."""

from datafeeds.common.errors import SettingsError
from datafeeds.trading.liquidity import Liquidity
from morrow.live.incremental_forecast import (
    build_live_plan,
    build_live_settings,
    load_stored_forecasts,
    resolve_predictor,
)
from morrow.results.tables import Results
from morrow.runtime.context import open_runtime
from predictors.registry import NAIVE
from strategies.backtrader_adapter.feeds import AssetFeed, build_feeds


def build_run_feeds(run: Results, predictor: str | None, warm_up: int) -> list[AssetFeed]:
    """Reload the prices of `run`, and return one Backtrader feed per asset with its forecasts.

    `predictor` is one of the run's predictors, or None for its first. The feeds start `warm_up` bars
    before the first forecast.
    """
    predictor = resolve_predictor(run, predictor)
    if not (isinstance(warm_up, int) and warm_up >= 0):
        raise SettingsError(f"warm_up cannot be {warm_up!r:.60}: give a number of bars, such as 200.")
    settings = build_live_settings(run, NAIVE, {"end": run.summary["last_date"][:10], "jobs": 1})
    with open_runtime(settings) as runtime:
        plan = build_live_plan(run, settings, runtime.cache)
    forecasts = load_stored_forecasts(run, predictor, plan)
    feeds = build_feeds(Liquidity(plan.conditions), forecasts, max(0, plan.test_start_index - warm_up))
    return [feed for feed in feeds if len(feed.p.columns["datetime"])]
