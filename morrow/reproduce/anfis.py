"""The ANFIS paper's five models and eight metrics, an input ablation, and a same-day (look-ahead) fit."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from datafeeds.market import Market
from morrow.metrics.accuracy import RealizedOutcomes, compute_price_metrics, compute_realized_outcomes
from morrow.pipeline.walk_forward.predict import run_predictors
from morrow.reproduce.experiment import PaperExperiment
from morrow.reproduce.tables import StudyResult, average_errors
from morrow.runtime.context import RuntimeContext
from morrow.settings import Settings
from morrow.settings.catalogue import parse_predictors
from predictors.registry import NAIVE

TRAIN_FRACTION = 0.7
MODELS = ("anfis-chhho", "anfis-hho", "anfis-pso", "anfis-gwo", "anfis")
ABLATION_MODELS = ("anfis-chhho", "anfis")
INPUTS = ("open", "high", "low")
METRICS = ["rmse", "mae", "sd", "theil_u", "mape", "mspe", "rmsre", "rmspe"]
PUBLISHED_FIGURES = {
    "paper chhho": {"rmse": 38.2695, "theil_u": 0.0019, "mape": 0.002792},
    "paper gwo": {"rmse": 64.9128, "theil_u": 0.0033},
}
"""The paper's best and worst models on the EGX-30, for the metrics that its text quotes."""
NOTES = (
    "The paper's figures are for the EGX-30, 2010 to mid-2019; its MARE is mape and its MSRE is mspe.",
    "`line` is a least-squares line on the same inputs.",
    "The paper finds that the open and the high matter most, and the low least.",
    "The same-day rows are no forecasts: they read the open, high and low of the day whose close they give.",
)
MISSING_INPUTS_NOTE = (
    "Input sensitivity and the same-day fit need every stock's open, high and low; some are missing."
)


def run_study(settings: Settings, runtime: RuntimeContext, tuners: Sequence[str] = ()) -> StudyResult:
    """Reproduce the paper's errors and input ablation on the data in `settings`, using `runtime`.

    Each of `tuners` also trains the model.
    """
    experiment = PaperExperiment.run_models(settings, MODELS, TRAIN_FRACTION, runtime, tuners)
    market, seed_errors = experiment.plan.market, experiment.seed_errors[METRICS]
    tables = {"Errors": _build_error_table(experiment)}
    if not all(
        np.isfinite(getattr(market, name)[: experiment.plan.test_start_index]).any(0).all() for name in INPUTS
    ):
        return experiment.build_study_result(tables, [NOTES[0], MISSING_INPUTS_NOTE], seed_errors)
    missing_panel = np.full(market.close.shape, np.nan)
    markets = {f"without {name}": _replace_panels(market, {name: missing_panel}) for name in INPUTS}
    markets = {"all three": market, **markets, "same day": build_same_day_market(market)}
    errors = _refit_on_markets(experiment, markets, runtime)
    tables["Input sensitivity (RMSE when refitted)"] = errors["rmse"].drop(columns="same day")
    tables["Same-day fit"] = _build_same_day_table(errors)
    return experiment.build_study_result(tables, NOTES, seed_errors)


def build_same_day_market(market: Market) -> Market:
    """Return `market` with deliberate look-ahead: each bar has the asset's next open, high and low."""
    shifted_panels = {name: np.full(market.close.shape, np.nan) for name in INPUTS}
    for asset_index, close in enumerate(market.close.T):
        bar_indices = np.flatnonzero(np.isfinite(close))
        for name, panel in shifted_panels.items():
            panel[bar_indices[:-1], asset_index] = getattr(market, name)[bar_indices[1:], asset_index]
    return _replace_panels(market, shifted_panels)


def compute_linear_forecasts(market: Market, realised: RealizedOutcomes, split_index: int) -> np.ndarray:
    """Return next-close forecasts (bars, assets) from a regression on each asset's open, high and low.

    It is fitted on the bars of `market` whose `realised` next close is known by `split_index`.
    Forecasts before `split_index` are NaN.
    """
    forecasts = np.full(market.close.shape, np.nan)
    for asset_index in range(len(market.symbols)):
        inputs = (getattr(market, name)[:, asset_index] for name in INPUTS)
        design = np.column_stack(
            [*(values for values in inputs if np.isfinite(values).any()), np.ones(len(market))]
        )
        target = realised.next_close[:, asset_index]
        is_train_sample = (realised.next_bar_index[:, asset_index] <= split_index) & np.isfinite(design).all(
            axis=1
        )
        forecasts[split_index:, asset_index] = (
            design[split_index:]
            @ np.linalg.lstsq(design[is_train_sample], target[is_train_sample], rcond=None)[0]
        )
    return forecasts


def _replace_panels(market: Market, panels: dict) -> Market:
    """Return `market` with the fields named in `panels` replaced."""
    return replace(market, **panels)


def _build_error_table(experiment: PaperExperiment) -> pd.DataFrame:
    """Return the published and the measured errors of each model, by symbol and metric."""
    measured = experiment.errors[METRICS].rename_axis(columns="metric").stack().unstack("predictor")
    measured = measured.reindex(pd.MultiIndex.from_product([experiment.plan.market.symbols, METRICS]))
    metrics = measured.index.get_level_values(1)
    published = pd.DataFrame(
        {title: metrics.map(figures) for title, figures in PUBLISHED_FIGURES.items()}, measured.index
    )
    return published.join(measured[[*MODELS, *experiment.added, NAIVE]]).rename_axis(["symbol", "metric"])


def _refit_on_markets(
    experiment: PaperExperiment, markets: dict[str, Market], runtime: RuntimeContext
) -> pd.DataFrame:
    """Refit the ablation models on each of `markets`, which share their closes, and return the errors.

    Rows are (symbol, predictor), and columns are (metric, market title).
    """
    plan = replace(experiment.plan, predictors=parse_predictors((*ABLATION_MODELS, NAIVE)))
    realised = compute_realized_outcomes(plan.conditions)
    columns: dict[tuple[str, str], dict] = {}
    for title, market in markets.items():
        forecasts = [
            prediction.forecasts for prediction in run_predictors(replace(plan, market=market), runtime)
        ]
        closes = {"line": compute_linear_forecasts(market, realised, plan.test_start_index)}
        closes |= {forecast.predictor: market.close * np.exp(forecast.returns) for forecast in forecasts}
        for asset_index, symbol in enumerate(market.symbols):
            for name, close in closes.items():
                actual, predicted = realised.next_close[:, asset_index], close[:, asset_index]
                is_scored = np.isfinite(actual + predicted)
                for metric, value in compute_price_metrics(actual[is_scored], predicted[is_scored]).items():
                    columns.setdefault((metric, title), {})[symbol, name] = value
    return average_errors(pd.DataFrame(columns).rename_axis(["symbol", "predictor"]), experiment.repeats)


def _build_same_day_table(errors: pd.DataFrame) -> pd.DataFrame:
    """Return the published, same-day and next-day RMSE and MAPE, by symbol and predictor."""
    published = PUBLISHED_FIGURES["paper chhho"]
    columns = {}
    for metric in ("rmse", "mape"):
        columns[f"paper {metric}"] = np.where(
            errors.index.isin(["anfis-chhho"], 1), published[metric], np.nan
        )
        columns[f"same-day {metric}"] = errors[metric, "same day"]
        columns[f"next-day {metric}"] = errors[metric, "all three"]
    return pd.DataFrame(columns, errors.index)
