"""`morrow compare` tests like against like, and its page shows every p-value."""

import re
from dataclasses import replace

import numpy as np
import pytest

import morrow
from morrow.scoring.score import score_run
from tests.chromium import launch_chromium, needs_chromium
from tests.markets import make_random_market, write_prices
from tests.scoring.outcomes import (
    add_index,
    make_backtest,
    make_noise_forecasts,
    make_output,
    make_reversal_forecasts,
    weight_equally,
    weight_rising_stocks,
)

MARKET = add_index(make_random_market(12, 350, reversal=0.4))
PANELS = {"noise": make_noise_forecasts(MARKET), "model": make_reversal_forecasts(MARKET)}
RULES = {"rule": weight_rising_stocks, "equal-weight": weight_equally}


def score_panels(panels, cost_bps=5.0, market=MARKET):
    output = make_output(market, panels, {"rule": weight_rising_stocks})
    predictions = {item.forecasts.predictor: item for item in output.predictions}
    backtests = [
        make_backtest(
            market, predictions[item.predictor].forecasts, item.strategy, RULES[item.strategy], cost_bps
        )
        for item in output.backtests
    ]
    return score_run(replace(output, backtests=tuple(backtests)))


@pytest.fixture(scope="module")
def runs():
    return [score_panels(PANELS, cost_bps) for cost_bps in (5, 10)]


@pytest.fixture(scope="module")
def comparison(runs):
    return morrow.compare(*runs)


def test_identical_forecasts_have_no_winner(comparison):
    assert "none is better" in comparison.verdict[1]
    assert comparison.forecasts.filter(regex="^p_(error|rank)").isna().all(axis=None)
    assert not any("error" in sentence for sentence in comparison.verdict)


def test_accounts_are_tested_against_counterparts_in_first_run(runs, comparison):
    table = comparison.trading.set_index("label")
    assert table.query("run == 'run 1'")[["against", "p_value"]].isna().all(axis=None)
    assert all(
        row.against == label.replace("run 2", "run 1")
        for label, row in table.query("run == 'run 2'").iterrows()
    )
    expected = runs[1].results["sharpe"]["model", "rule"] - runs[0].results["sharpe"]["model", "rule"]
    row = table.loc["rule on model (run 2)"]
    assert row["sharpe_difference"] == pytest.approx(expected) and row["high"] < 0


def test_unmatched_predictor_is_tested_against_featured_one(runs):
    table = morrow.compare(runs[0], score_panels({"other": PANELS["noise"]})).trading.set_index("label")
    assert table["against"]["rule on other (run 2)"] == "rule on model (run 1)"


def test_chart_draws_accounts_that_verdict_names(runs, comparison):
    text = " ".join(comparison.verdict)
    assert set(comparison.growth) == {label for label in comparison.trading["label"] if label in text}
    final_value = comparison.growth["rule on model (run 2)"].iloc[-1]
    assert final_value == pytest.approx(1 + runs[1].results["total_return"]["model", "rule"])


def test_baselines_are_listed_and_named(runs, comparison):
    sharpes, text = comparison.trading.set_index("label")["sharpe"], " ".join(comparison.verdict)
    expected = {
        "rule without forecasts (run 1)": runs[0].results["sharpe"]["naive", "rule"],
        "equal weights (run 1)": runs[0].results["sharpe"]["naive", "equal-weight"],
        "Index (no dividends) (run 1)": runs[0].summary["index"]["sharpe"],
    }
    for label, sharpe in expected.items():
        assert sharpes[label] == pytest.approx(sharpe) and f"{sharpe:.2f} for {label}" in text
    assert comparison.forecasts.iloc[-1][["predictor", "rmse_vs_naive"]].tolist() == ["naive", 1]


def test_account_rejected_by_own_run_is_not_endorsed(runs, comparison):
    assert "is more than the best" in comparison.verdict[-1]
    rejected = [replace(run, performance=run.performance.assign(stressed_t=0.0)) for run in runs]
    comparison = morrow.compare(*rejected)
    assert comparison.trading["deflated_sharpe"].max() > 0.95 and not comparison.trading["has_skill"].any()
    assert "does not credit it" in comparison.verdict[-1] and "flukes" not in " ".join(comparison.verdict)


def test_only_tested_stocks_are_counted(runs):
    narrower = replace(runs[1], forecasts=runs[1].forecasts.query("symbol != 'S00'"))
    settings = morrow.compare(runs[0], narrower).settings.set_index("setting")
    assert settings.loc["stocks tested"].tolist() == ["12", "11"]


def test_seeds_are_pooled(runs):
    repeated = score_panels({"model": PANELS["model"], "model@1": PANELS["noise"]})
    comparison = morrow.compare(runs[0], repeated)
    row = comparison.trading.set_index("label").loc["rule on model (run 2)"]
    assert row["sharpe"] == pytest.approx(runs[0].results["sharpe"].xs("rule", level=1).iloc[:2].mean())
    assert row["p_value"] > 0.05
    error = comparison.forecasts.set_index("label")["rmse_vs_naive"]["model (run 2)"]
    assert error == pytest.approx(runs[0].pooled_accuracy["rmse_vs_naive"].iloc[:2].mean())


@pytest.mark.parametrize("invested_fraction", [0.2, 1.0])
def test_risk_free_rate_makes_no_difference(invested_fraction, tmp_path):
    strategy = tmp_path / "strategy.py"
    strategy.write_text(
        f"def hold_fraction(situation):\n    return dict.fromkeys(['S00', 'S01'], {invested_fraction / 2})\n"
    )
    settings = {"data": write_prices(make_random_market(2, 300), tmp_path / "prices"), "predictor": "drift"}
    runs = [
        morrow.backtest(
            strategy=f"{strategy}:hold_fraction", risk_free=rate, max_weight=1, jobs=1, **settings
        )
        for rate in (0.0, 0.08)
    ]
    assert np.ptp([run.results["sharpe"].iloc[-1] for run in runs]) > 0.1
    comparison = morrow.compare(*runs)
    assert comparison.trading["sharpe_difference"].abs().max() < 0.005
    assert comparison.trading["p_value"].isna().all() and "risk-free rates differ" in comparison.verdict[-1]


@needs_chromium
def test_page_shows_every_cell_on_phone_and_in_print(runs, tmp_path):
    long_name = "a_model_with_a_very_long_name_and_no_spaces_in_it"
    renamed = score_panels({long_name: PANELS["noise"]})
    comparison = morrow.compare(*runs, replace(renamed, path=tmp_path / ("directory" * 6)))
    url = comparison.save(tmp_path / "page.html").as_uri()
    find_clipped_cells = """() => [...document.querySelectorAll("td:not(:empty)")].filter(cell => {
        const box = cell.getBoundingClientRect(), body = document.body.getBoundingClientRect();
        return !box.width || box.right > body.right || cell.scrollWidth > cell.clientWidth + 1;
    }).map(cell => cell.textContent)"""
    with launch_chromium() as browser:
        page = browser.new_page()
        page.goto(url)
        # A4 paper with margins of 1 cm is 718 CSS pixels wide.
        for media, width in [
            ("screen", 320),
            ("screen", 390),
            ("screen", 620),
            ("print", 600),
            ("print", 718),
        ]:
            page.emulate_media(media=media)
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate(find_clipped_cells) == []
            assert page.evaluate("document.documentElement.scrollWidth") <= width
        p_values = page.locator("table").last.locator("td[data-header=p]").all_inner_texts()
    assert (
        sum(bool(re.search(r"0\.\d", text)) for text in p_values) >= comparison.trading["p_value"].count() > 0
    )
