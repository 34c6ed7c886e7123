"""The pooling of `--seeds` in every test and main table."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from morrow.metrics.seeds import average_seeds, run_difference_test
from morrow.report.page import build_sections
from morrow.report.sections.overview import build_overview
from morrow.report.sections.tuning import build_tuning_section
from morrow.report.summary import build_summary_table
from morrow.scoring.score import score_run
from tests.markets import make_random_market
from tests.scoring.outcomes import (
    compute_past_returns,
    make_noise_forecasts,
    make_output,
    make_reversal_forecasts,
    weight_rising_stocks,
)
from tests.scoring.test_paired import compute_t_statistic

MARKET = make_random_market(12, 300, reversal=0.3)
SIGNAL = make_reversal_forecasts(MARKET)
NOISE_SIZES = {"net-pso": 0.0, "net-pso@1": 0.02, "net-pso@2": 0.03}
NOISE_SIZES |= dict.fromkeys(["net-gwo", "net-gwo@1", "net-gwo@2"], 0.002)
PANELS = {
    name: SIGNAL + make_noise_forecasts(MARKET, seed, size)
    for seed, (name, size) in enumerate(NOISE_SIZES.items(), 1)
}
PSO_SEEDS = ["net-pso", "net-pso@1", "net-pso@2"]


def score_panels(panels):
    output = make_output(MARKET, panels, {"rule": weight_rising_stocks})
    predictions = [
        replace(item, forecasts=replace(item.forecasts, tradable={1: item.forecasts.returns}))
        for item in output.predictions
    ]
    return score_run(replace(output, predictions=tuple(predictions)))


@pytest.fixture(scope="module")
def run():
    return score_panels(PANELS)


def test_outcome_agrees_with_answer_when_only_first_seed_follows_styles(monkeypatch):
    def add_style_findings(significance, signal, prior_trial_count):
        return {
            "significance": significance.assign(p_skill=1.0, has_skill=False),
            "signal": signal.assign(p_skill=1.0, p_raw=0.001, style_share=[0.3, 0.1]),
        }

    monkeypatch.setattr("morrow.scoring.score.add_skill_tests", add_style_findings)
    run = score_panels({"net": make_noise_forecasts(MARKET, 1), "net@1": make_noise_forecasts(MARKET, 2)})
    assert (run.summary["outcome"], run.verdict[0]) == ("no_skill", "No evidence of skill.")


def test_main_table_verdict_and_chart_show_mean_over_seeds(run):
    seeds = run.results.xs("rule", level="strategy").loc[PSO_SEEDS]
    final_value = 1e5 * (1 + seeds["total_return"].mean())
    header, rows = build_summary_table(run)
    assert "mean of 3 seeds" in header[0]
    assert rows[1][:3] == ["  net-pso", f"{final_value:,.0f}", f"{seeds['sharpe'].mean():.2f}"]
    assert run.results["sharpe"]["net-pso", "rule"] > run.results["sharpe"]["net-gwo", "rule"]
    assert float(rows[1][2]) < float(rows[2][2])
    assert f"Sharpe ratio of {seeds['sharpe'].mean():.2f}" in " ".join(run.verdict)
    overview = build_overview(run)
    assert overview.chart.views[""]["data"][0]["y"].iloc[-1] == pytest.approx(final_value)
    assert overview.opening == list(run.verdict[1:3])


def test_naive_test_averages_losses_over_seeds(run):
    actual = compute_past_returns(MARKET)[101:]
    gains = [(actual**2 - (actual - PANELS[name][100:-1]) ** 2).sum(axis=1) for name in PSO_SEEDS]
    statistic = run.significance.set_index("predictor")["dm_statistic"]["net-pso"]
    assert statistic == pytest.approx(compute_t_statistic(np.mean(gains, axis=0)))
    assert run.beats_naive == {"net-pso": False, "net-gwo": True}


def test_active_return_and_rank_ic_tests_average_over_seeds(run):
    equity = run.equity.pivot(index="date", columns=["strategy", "predictor"], values="equity")
    returns = equity.pct_change().dropna()
    active = returns["rule"][PSO_SEEDS].mean(axis=1) - returns["equal-weight", "naive"]
    assert run.results["active_t"]["net-pso", "rule"] == pytest.approx(compute_t_statistic(active))
    ics = run.signal_by_date.pivot(index="date", columns="predictor", values="rank_ic")[PSO_SEEDS]
    assert run.signal["t"][0] == pytest.approx(compute_t_statistic(ics.mean(axis=1)))


def test_identical_seeds_add_no_evidence():
    one, three = (
        average_seeds(score_panels(panels))
        for panels in (
            {name: PANELS[name] for name in ("net-pso", "net-gwo")},
            {name: PANELS[name.partition("@")[0]] for name in PANELS},
        )
    )
    for name in ("significance", "signal", "signal_by_group", "paired_tests", "performance", "comparisons"):
        pd.testing.assert_frame_equal(getattr(one, name), getattr(three, name), obj=name)


def test_tests_do_not_depend_on_order_of_seeds(run):
    swapped = score_panels(PANELS | {"net-pso": PANELS["net-pso@2"], "net-pso@2": PANELS["net-pso"]})
    for name in ("significance", "signal", "signal_by_group", "performance", "comparisons"):
        pd.testing.assert_frame_equal(
            *(getattr(average_seeds(scored), name) for scored in (run, swapped)), obj=name
        )
    assert swapped.paired_tests["gain"].tolist() == pytest.approx(run.paired_tests["gain"].tolist())


def test_difference_test_does_not_credit_lucky_seeds():
    rng = np.random.default_rng(0)

    def compute_rejection_rate(effect):
        """Each seed has a persistent offset, of three standard errors over the dates."""
        samples = rng.normal(size=(150, 2, 100, 3)) + rng.normal(0, 0.3, (150, 2, 1, 3))
        tests = [run_difference_test(pd.DataFrame(a + effect), pd.DataFrame(b)) for a, b in samples]
        return np.mean([p_value < 0.05 for _, p_value in tests])

    assert compute_rejection_rate(0) < 0.09 and compute_rejection_rate(2) > 0.9


def test_tuners_of_one_model_are_tested_against_each_other(run):
    assert set(run.paired_tests["relation"]) == {"tuner"} and (run.paired_tests["gain"] < 0).all()
    assert any("tuner of net-pso" in text and "that of net-gwo" in text for text in run.verdict)


def test_paper_metrics_have_mean_and_deviation_by_model(run):
    actual = compute_past_returns(MARKET)[101:]
    mapes = [np.abs(1 - np.exp(PANELS[name][100:-1] - actual)).mean() for name in PSO_SEEDS]
    expected = [np.mean(mapes), np.std(mapes, ddof=1)]
    row = run.seeds.set_index(["predictor", "metric"]).loc["net-pso", "mape"]
    assert row[["mean", "sd"]].tolist() == pytest.approx(expected)
    (table,) = (
        item
        for items in build_sections(run).values()
        for item in items
        if getattr(item, "title", "") == "The papers' metrics, over seeds"
    )
    assert table.frame["mape"].iloc[0] == "{:.3%} ± {:.3%}".format(*expected)


def test_ruined_seed_leaves_no_mean_sharpe_ratio(run):
    performance = run.performance.copy()
    performance.loc[performance["predictor"] == "net-pso@1", ["sharpe", "total_return"]] = np.nan, -1
    assert np.isnan(average_seeds(replace(run, performance=performance)).results["sharpe"]["net-pso", "rule"])


def test_convergence_is_drawn_against_evaluations_with_band_over_seeds(run):
    scores = {"net-pso": [5, 6, 2], "net-pso@1": [9, 3, 4], "net-pso@2": [7, 7, 1]}
    trials = pd.concat(
        run.trials[:3].assign(predictor=name, validation_score=values, evaluations=[10, 20, 50])
        for name, values in scores.items()
    )
    (chart,) = (
        item
        for item in build_tuning_section(replace(run, trials=trials.reset_index(drop=True)))
        if getattr(item, "title", "") == "Convergence"
    )
    ((band, line),) = (figure["data"] for figure in chart.views.values())
    assert line["y"].to_dict() == {10: 7, 20: 5, 50: 2}
    assert band["y"][50].tolist() == [3, 1, 3, 7]
