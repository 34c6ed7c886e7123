"""Combines each predictor's tests into one finding of skill, corrected for multiple testing."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from datafeeds.cross_section import compute_expanding_means
from datafeeds.forecasts import Forecasts
from datafeeds.trading.conditions import TradingConditions
from morrow.metrics.accuracy import RealizedOutcomes
from morrow.metrics.alpha import subtract_expanding_mean
from morrow.metrics.inference import SIGNIFICANCE_LEVEL, adjust_holm, run_mean_test, to_one_sided


def add_skill_tests(
    significance: pd.DataFrame, signal: pd.DataFrame, prior_trial_count: int
) -> dict[str, pd.DataFrame]:
    """Return the tables `significance` and `signal` with their corrected findings.

    `p_skill` and `p_raw` are their `_uncorrected` columns, corrected for every predictor and horizon, and for
    `prior_trial_count` earlier variants with as many horizons. Repeats with other seeds are not tests of
    their own.
    """
    if signal.empty:
        return {"significance": significance.assign(p_skill=np.nan, has_skill=False), "signal": signal}
    is_judged = signal["predictor"].isin(significance["predictor"])
    prior_test_count = prior_trial_count * signal["horizon"].nunique()
    signal = signal.assign(
        **{
            name: adjust_holm(
                signal[f"{name}_uncorrected"].where(is_judged).to_numpy(float), prior_test_count
            )
            for name in ("p_skill", "p_raw")
        }
    )
    p_skill = significance["predictor"].map(signal.groupby("predictor")["p_skill"].min())
    significance = significance.assign(p_skill=p_skill, has_skill=p_skill < SIGNIFICANCE_LEVEL)
    return {"significance": significance, "signal": signal}


def compute_next_close_timing(
    predictors: Iterable[Sequence[Forecasts]], realized: RealizedOutcomes, conditions: TradingConditions
) -> list[float]:
    """Return a one-sided p-value for each of `predictors` timing the `realized` next close, net of drift.

    Each predictor is a sequence of seeds. The drift is each asset's past mean log return in `conditions`.
    """
    log_returns = np.log1p(conditions.returns)
    drift = np.nan_to_num(compute_expanding_means(log_returns, np.isfinite(log_returns)))
    surprises, p_values = (realized.returns - drift) / realized.volatility**2, []
    del log_returns, drift
    for seeds in predictors:
        products = sum(subtract_expanding_mean(forecasts.returns) for forecasts in seeds) * surprises
        payoffs = np.nansum(products, axis=1)[np.isfinite(products).any(axis=1)]
        p_values.append(to_one_sided(*run_mean_test(payoffs)))
    return p_values
