"""Paired tests between predictors, against a regression with HAC errors."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from statsmodels.api import OLS

from morrow.scoring.score import score_run
from tests.markets import make_random_market
from tests.scoring.outcomes import (
    compute_past_returns,
    make_noise_forecasts,
    make_output,
    make_reversal_forecasts,
)

MARKET = make_random_market(12, 500, reversal=0.3)
PANELS = {
    "net-pso": make_reversal_forecasts(MARKET),
    "other": make_noise_forecasts(MARKET, 1),
    "net": make_reversal_forecasts(MARKET, -0.1),
    "net-nas": make_reversal_forecasts(MARKET) + make_noise_forecasts(MARKET, 2, 1e-5),
}


@pytest.fixture(scope="module")
def run():
    output = make_output(MARKET, PANELS)
    tradable = [
        replace(item, forecasts=replace(item.forecasts, tradable={1: item.forecasts.returns}))
        for item in output.predictions
    ]
    return score_run(replace(output, predictions=tuple(tradable)))


def compute_t_statistic(values):
    """With Newey and West's number of lags, and the correction for a short sample."""
    lags = int(4 * (len(values) / 100) ** (2 / 9))
    fit = OLS(np.asarray(values), np.ones(len(values))).fit(cov_type="HAC", cov_kwds={"maxlags": lags})
    return fit.tvalues[0] * np.sqrt(1 - 1 / len(values))


def test_pairs_are_ablations_and_families(run):
    assert set(run.paired_tests[["predictor", "rival", "relation"]].itertuples(index=False)) == {
        ("net-pso", "net", "untuned"),
        ("net-pso", "net-nas", "random search"),
        ("net-pso", "other", "family"),
    }


def test_errors_are_compared_date_by_date(run):
    actual = compute_past_returns(MARKET)[101:]
    predictor_errors, rival_errors = (
        ((actual - PANELS[name][100:-1]) ** 2).sum(axis=1) for name in ("net-pso", "other")
    )
    test = run.paired_tests.set_index(["rival", "measure"]).loc["other", "error"]
    expected = (
        399,
        1 - np.sqrt(predictor_errors.sum() / rival_errors.sum()),
        compute_t_statistic(rival_errors - predictor_errors),
    )
    assert test[["dates", "gain", "t"]].tolist() == pytest.approx(expected, rel=1e-5)


def test_rank_ics_are_compared_date_by_date(run):
    daily = run.signal_by_date.query("horizon == 1").pivot(
        index="date", columns="predictor", values="rank_ic"
    )
    differences = pd.Series(daily["net-pso"] - daily["net"]).dropna()
    test = run.paired_tests.set_index(["rival", "measure"]).loc["net", "rank_ic"]
    assert test[["gain", "t"]].tolist() == pytest.approx(
        [differences.mean(), compute_t_statistic(differences)]
    )


def test_each_question_is_corrected_for_its_own_tests(run):
    for _, tests in run.paired_tests.groupby(run.paired_tests["relation"] == "family"):
        assert tests["p_adjusted"].min() == pytest.approx(len(tests) * tests["p_value"].min(), abs=0)


def test_the_verdict_says_whether_the_tuner_helped(run):
    (sentence,) = (item for item in run.verdict if "tuner" in item)
    assert "net-pso did better than no tuning (corrected p < 0.001)" in sentence
    assert "did not clearly do better or worse than random search" in sentence


def test_verdict_reports_identical_tuned_forecasts():
    run = score_run(make_output(MARKET, dict.fromkeys(["net-pso", "net"], make_reversal_forecasts(MARKET))))
    assert "Out of sample, the tuner of net-pso gave the same forecasts as no tuning." in run.verdict
