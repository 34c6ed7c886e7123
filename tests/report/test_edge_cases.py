"""Degenerate runs are scored, saved, reloaded and rendered without warnings or non-finite text."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from datafeeds.market import BAR_FIELDS
from morrow.report.labels import get_predictor_labels
from morrow.report.page import render_report
from morrow.run import load_run, save_run
from morrow.verdict.outcome import Outcome, classify_outcome
from predictors.workers import InProcessWorkers
from tests.markets import make_random_market
from tests.scoring.outcomes import (
    add_index,
    make_noise_forecasts,
    make_output,
    score_as_run,
    weight_equally,
    weight_rising_stocks,
)

pytestmark = pytest.mark.filterwarnings("error")

MARKET = add_index(make_random_market(3, 200))
CONSTANT_MARKET = add_index(replace(MARKET, **dict.fromkeys(BAR_FIELDS, np.full((200, 3), 10.0))))
INTRADAY_MARKET = replace(
    MARKET, dates=pd.date_range("2020-01-06 09:30", periods=200, freq="5min"), periods_per_year=19656
)


def build_backtest_output(market, rule=weight_rising_stocks, forecasts=None, **options):
    return make_output(
        market,
        {"model": make_noise_forecasts(market, 1) if forecasts is None else forecasts},
        {"rule": rule},
        **options,
    )


CASES = {
    "one stock": (build_backtest_output(MARKET.select_symbols(("S00",))), "buying and holding"),
    "two days": (build_backtest_output(MARKET, start_index=197), "the test has 2 days"),
    "no day": (build_backtest_output(MARKET, start_index=199), "the test has 0 days"),
    "no history": (
        make_output(MARKET, {"model": make_noise_forecasts(MARKET, 1)}, start_index=0),
        Outcome.NO_SKILL,
    ),
    "constant prices": (build_backtest_output(CONSTANT_MARKET), "no forecast was followed by a move"),
    "all cash": (
        build_backtest_output(
            replace(MARKET, risk_free=np.full(200, 0.04)), lambda forecasts: 0 * weight_equally(forecasts)
        ),
        "never left cash",
    ),
    "ruin": (
        build_backtest_output(MARKET, lambda forecasts: 80 * weight_rising_stocks(forecasts)),
        "lost everything",
    ),
    "intraday": (build_backtest_output(INTRADAY_MARKET), "Sharpe ratio of"),
    "no forecasts": (make_output(MARKET, {"model": np.nan}), "no forecast was followed"),
    "absurd forecasts": (make_output(MARKET, {"model": 1e4}), "does not beat"),
    "only naive": (make_output(MARKET, {}, {"rule": weight_rising_stocks}), "no skill to test"),
    "only equal weights": (
        make_output(MARKET, {}, {"equal-weight": weight_equally}),
        "equal weights has a Sharpe",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_degenerate_run_renders_without_nan_or_warnings(case, tmp_path, caplog, capsys):
    pipeline_output, expected = CASES[case]
    run = score_as_run(pipeline_output)
    if isinstance(expected, Outcome):
        assert classify_outcome(run) == expected
    else:
        assert expected in " ".join(run.verdict)
    run_directory = save_run(run, tmp_path, InProcessWorkers())
    page = (run_directory / "report.html").read_text(encoding="utf-8")
    assert render_report(load_run(run_directory)) == page
    visible_text = repr(run) + run._repr_html_() + page[page.index("<main>") : page.index("</main>")]
    visible_text += re.search(r'id="content">(.*?)</script>', page)[1]
    assert not re.findall(r"\b(?:nan|NaN|NaT|None|inf)\b", visible_text)
    assert not caplog.records
    assert not capsys.readouterr().err  # A page that fails to render is reported there.


def test_summary_does_not_keep_labels_of_an_edited_run():
    run = score_as_run(build_backtest_output(MARKET))
    repr(run)
    run.summary["predictors"].append("added")
    assert "added" in get_predictor_labels(run)
