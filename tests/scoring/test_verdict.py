import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from datafeeds.market import DataNote
from datafeeds.trading.conditions import TradingConditions
from morrow.formatting import format_amounts
from morrow.metrics.accuracy import compute_realized_outcomes
from morrow.metrics.significance import build_significance_table
from morrow.scoring.score import score_run
from morrow.verdict.answer import write_verdict
from morrow.verdict.caveats import list_caveats
from morrow.verdict.outcome import Outcome, classify_outcome
from morrow.verdict.selection import Check, select_featured_key
from tests.markets import make_random_market
from tests.scoring.outcomes import (
    add_index,
    make_forecasts,
    make_noise_forecasts,
    make_output,
    make_reversal_forecasts,
    weight_equally,
    weight_rising_stocks,
)

SIGNAL = add_index(make_random_market(5, 900, reversal=0.3))
NOISE = make_random_market(5, 900)


def join_verdict(run):
    return " ".join(run.verdict)


def test_a_planted_signal_is_called_skill_and_flagged_as_too_good_for_real_stocks():
    run = score_run(
        make_output(
            SIGNAL,
            {"model": make_reversal_forecasts(SIGNAL), "dice": make_noise_forecasts(SIGNAL, 1)},
            {"rule": weight_rising_stocks},
        )
    )
    assert run.beats_naive == {"model": True, "dice": False}
    assert run.verdict[0] == "Evidence of skill after costs, for rule on model."
    assert run.summary["outcome"] == "skill_after_costs"
    assert "Index (no dividends)" in join_verdict(run)
    assert "The accuracy of model is beyond" in join_verdict(run)


def test_noise_is_called_no_skill():
    run = score_run(
        make_output(NOISE, {"dice": make_noise_forecasts(NOISE, 1)}, {"rule": weight_rising_stocks})
    )
    assert classify_outcome(run) is Outcome.NO_SKILL
    assert "dice does not beat the naive forecast" in join_verdict(run)


def test_the_second_sentence_is_the_money_of_the_pairing_that_the_answer_rests_on():
    run = score_run(
        make_output(
            SIGNAL,
            {"dice": make_noise_forecasts(SIGNAL, 1), "model": make_reversal_forecasts(SIGNAL)},
            {"rule": weight_rising_stocks},
        )
    )
    finals = run.equity.groupby(["predictor", "strategy"])["equity"].last()
    said = [float(figure.replace(",", "")) for figure in re.findall(r"\d[\d,]*\d", run.verdict[1])]
    assert said == pytest.approx([1e5, finals["model", "rule"], finals["naive", "equal-weight"]], rel=5e-3)
    assert run.verdict[1].endswith("unlikely to be luck.")
    assert run.verdict[2].startswith("These figures are for rule on model.")
    assert "on dice" not in join_verdict(run)


def test_without_a_winner_the_first_pairing_is_shown_however_it_did():
    panels = {f"dice{seed}": make_noise_forecasts(NOISE, seed) for seed in range(1, 5)}
    run = score_run(make_output(NOISE, panels, {"rule": weight_rising_stocks}))
    assert run.results["sharpe"].idxmax() != ("dice1", "rule")
    assert run.verdict[2].startswith("These figures are for rule on dice1.")
    assert set(re.findall(r"rule on (\w+)", " ".join(write_verdict(run)))) == {"dice1"}


def test_better_sharpe_ratio_with_lower_return_does_not_pay():
    market = replace(SIGNAL, close=SIGNAL.close * np.exp(0.001 * np.arange(900))[:, None])
    run = score_run(
        make_output(
            market,
            {"model": make_reversal_forecasts(SIGNAL)},
            {"rule": lambda panel: 0.1 * weight_rising_stocks(panel)},
        )
    )
    assert run.comparisons["sharpe_difference"].min() > 0 > run.performance["excess_return"][0]
    assert classify_outcome(run) is Outcome.FORECASTING_SKILL


def test_a_small_gap_could_be_luck():
    run = score_run(
        make_output(
            NOISE,
            {"dice": make_noise_forecasts(NOISE, 1) + 0.002},
            {"rule": weight_rising_stocks},
            start_index=700,
        )
    )
    finals = run.equity.groupby(["predictor", "strategy"])["equity"].last()
    ahead = finals["dice", "rule"] > finals["naive", "equal-weight"]
    assert run.verdict[1].endswith("that lead could be luck." if ahead else "shortfall could be bad luck.")


def test_the_answer_names_the_strongest_first_and_omits_those_that_deflation_removed():
    blurred = {
        f"blurred{index}": make_reversal_forecasts(SIGNAL) + make_noise_forecasts(SIGNAL, index, 0.003)
        for index in (1, 2, 3)
    }
    run = score_run(
        make_output(
            SIGNAL, {**blurred, "model": make_reversal_forecasts(SIGNAL)}, {"rule": weight_rising_stocks}
        )
    )
    assert run.results["sharpe"].idxmax() == ("model", "rule")
    assert write_verdict(run)[0].startswith("Evidence of skill after costs, for rule on model, ")
    assert re.search("These passed every test: .*blurred1", join_verdict(run))
    doubted = run.performance["deflated_sharpe"].mask(run.performance["predictor"] == "blurred1", 0.5)
    said = write_verdict(replace(run, performance=run.performance.assign(deflated_sharpe=doubted)))
    assert set(re.findall(r"rule on (\w+)", said[0])) == {"model", "blurred2", "blurred3"}
    assert "rule on blurred2" in said[2]


def test_sums_of_money_get_the_digits_that_tell_them_apart():
    assert format_amounts([359_123.4, 314_159.2], 1e5) == ["359,000", "314,000"]
    assert format_amounts([100_040.0, 99_990.0], 1e5) == ["100,040", "99,990"]


def test_equal_final_equities_are_rounded_identically():
    run = score_run(
        make_output(NOISE, {"dice": make_noise_forecasts(NOISE, 1)}, {"rule": weight_rising_stocks})
    )
    total_returns = np.where(run.performance["strategy"] == "rule", 0.26706, 0.26855)
    verdict = write_verdict(replace(run, performance=run.performance.assign(total_return=total_returns)))
    assert verdict[1].startswith("100,000 became 126,700 after costs, against 126,900 ")
    assert verdict[2].endswith("the same strategy ended with 126,700.")


def test_skill_that_no_strategy_uses_does_not_pay():
    run = score_run(
        make_output(SIGNAL, {"model": make_reversal_forecasts(SIGNAL)}, {"guarded": weight_rising_stocks})
    )
    assert classify_outcome(run) is Outcome.FORECASTING_SKILL
    assert "Trust stayed at zero under guarded on model, so the forecasts were not used" in join_verdict(run)


def test_earlier_tries_reach_every_test():
    def score_with(tries):
        panels = {"model": make_reversal_forecasts(SIGNAL)}
        return score_run(
            make_output(SIGNAL, panels, {"rule": weight_rising_stocks}, start_index=700, tries=tries)
        )

    first, later = score_with(0), score_with(999)
    for table, column in [
        ("significance", "p_adjusted"),
        ("signal", "p_skill"),
        ("comparisons", "p_adjusted"),
        ("performance", "active_p_adjusted"),
    ]:
        assert getattr(later, table)[column][0] == pytest.approx(
            1000 * getattr(first, table)[column][0], abs=0
        )
    assert later.performance["deflated_sharpe"][0] < first.performance["deflated_sharpe"][0]
    assert classify_outcome(first) is Outcome.SKILL_AFTER_COSTS
    doubted = replace(first, performance=first.performance.assign(deflated_sharpe=0.9))
    assert classify_outcome(doubted) is Outcome.WEAK_SKILL_AFTER_COSTS


@pytest.mark.parametrize("check", Check)
def test_lead_must_pass_each_robustness_check(check):
    run = score_run(
        make_output(SIGNAL, {"model": make_reversal_forecasts(SIGNAL)}, {"rule": weight_rising_stocks})
    )
    failing = replace(run, performance=run.performance.assign(**{check.value: 1.0}))
    assert [classify_outcome(run), classify_outcome(failing)] == [
        Outcome.SKILL_AFTER_COSTS,
        Outcome.FORECASTING_SKILL,
    ]


def test_verdict_features_order_strategy_and_names_the_leader():
    rules = {"rule": weight_rising_stocks, "markowitz-guarded": weight_equally}
    run = score_run(make_output(SIGNAL, {"model": make_reversal_forecasts(SIGNAL)}, rules))
    assert select_featured_key(run) == ("model", "markowitz-guarded")
    assert "The answer rests on rule on model" in run.verdict[2]


def test_one_lucky_predictor_among_many_seldom_beats_naive():
    lucky = fooled = 0
    for seed in range(100, 120):
        market = make_random_market(2, 300, seed)
        dice = [
            make_forecasts(market, f"dice{i}", make_noise_forecasts(market, i, 1e-6), 0) for i in range(12)
        ]
        table = build_significance_table(
            dice, compute_realized_outcomes(TradingConditions(market, None)), seed=0
        )
        lucky += table["p_value"].min() < 0.05
        fooled += table["beats_naive"].any()
    assert lucky >= 6
    assert fooled <= 2


def test_copies_of_one_stock_add_no_evidence():
    one = NOISE.select_symbols(("S00",))
    many = replace(NOISE.select_symbols(("S00",) * 5), symbols=NOISE.symbols)
    tests = [
        score_run(make_output(m, {"dice": make_noise_forecasts(one, 1)})).significance["dm_statistic"][0]
        for m in (one, many)
    ]
    assert tests[0] == pytest.approx(tests[1])


def test_seed_repeats_give_a_spread_and_no_further_chance_to_beat_naive():
    panels = {
        "dice": make_noise_forecasts(SIGNAL, 1),
        "dice@1": make_reversal_forecasts(SIGNAL),
        "dice@2": make_noise_forecasts(SIGNAL, 2),
    }
    run = score_run(make_output(SIGNAL, panels, {"rule": weight_rising_stocks}))
    tests = run.significance.set_index("predictor").drop("naive")
    assert list(tests.index) == ["dice"] and tests["p_adjusted"].equals(tests["p_value"])
    sharpes = [run.results.loc[(name, "rule"), "sharpe"] for name in panels]
    spread = run.seeds.set_index("metric").loc["sharpe", ["seeds", "mean", "sd", "max"]]
    assert spread.tolist() == pytest.approx([3, np.mean(sharpes), np.std(sharpes, ddof=1), max(sharpes)])
    assert "Over 3 seeds" in join_verdict(run)
    costs = run.performance["predictor"].map({"dice": 0.01, "dice@1": 0.02, "dice@2": 0.06})
    caveats = list_caveats(replace(run, performance=run.performance.assign(spreads_per_year=costs)))
    assert "Bid-ask spreads cost rule on dice 3.0% a year" in " ".join(caveats)


@pytest.mark.parametrize(
    ("rules", "has_holidays", "has_delisting", "is_warned"),
    [
        ((), True, False, True),
        ((), False, False, False),
        ((), True, True, False),
        (("universe",), True, False, False),
        (("universe", "survivorship"), False, False, True),
    ],
)
def test_survivorship_caveat_appears_only_where_it_applies(rules, has_holidays, has_delisting, is_warned):
    dates = pd.bdate_range("2015-01-01", periods=901).delete(400 if has_holidays else 900)
    close = np.where(
        (np.arange(900) > 800)[:, None] & (np.arange(5) == 0) & has_delisting, np.nan, NOISE.close
    )
    market = replace(NOISE, dates=dates, close=close, notes=tuple(DataNote("", rule, "") for rule in rules))
    assert ("survivorship bias" in join_verdict(score_run(make_output(market, {})))) == is_warned


def test_exchanges_with_different_holidays_do_not_pass_for_a_simulation():
    close = NOISE.close.copy()
    close[400, :4] = close[450, 4] = np.nan
    market = replace(NOISE, dates=pd.bdate_range("2015-01-01", periods=900), close=close)
    assert "survivorship bias" in join_verdict(score_run(make_output(market, {})))
