"""The values that the report's tables derive from a run."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from morrow.report import lookup_data
from morrow.report.blocks import ReportBlock
from morrow.report.page import build_sections
from morrow.report.sections.tuning import format_active_hyperparameters
from tests.markets import make_random_market
from tests.report.expected_charts import EQUAL_WEIGHT_KEY, compute_final_value, parse_account_label
from tests.report.saved_runs import RunFiles
from tests.scoring.outcomes import make_noise_forecasts, make_output, score_as_run


def find_block(run, title):
    blocks = (
        item
        for section_items in build_sections(run).values()
        for item in section_items
        if isinstance(item, ReportBlock)
    )
    return next(item for item in blocks if item.title.startswith(title))


def read_table(run, title, view_index=0):
    """Return the values of one view of a table, indexed by its first column."""
    payload = find_block(run, title).build_payload()
    rows = [[value for value, _ in row["cells"]] for row in payload["views"][view_index]]
    frame = pd.DataFrame(rows, columns=[column["heading"] for column in payload["columns"]])
    return frame.set_index(frame.columns[0])


def test_final_value_equals_last_equity(run, run_files):
    for account, value in read_table(run, "Every account")["Final value"].items():
        if "dividends" not in account:
            assert value == pytest.approx(
                run_files.get_balances(*parse_account_label(account))["equity"].iloc[-1]
            )


def test_break_even_costs_eliminate_profit_and_lead(get_saved_run):
    run = get_saved_run("edge")
    run_files, (account, row) = RunFiles(run.path), next(read_table(run, "Costs and break-even").iterrows())
    balances, parity_cost_bps = (
        run_files.get_balances(*parse_account_label(account)),
        row["Ends level with equal weights at"],
    )
    assert compute_final_value(balances, row["Profit is gone at"]) == pytest.approx(100_000)
    assert compute_final_value(balances, parity_cost_bps) == pytest.approx(
        compute_final_value(run_files.get_balances(*EQUAL_WEIGHT_KEY), parity_cost_bps)
    )
    assert row["Paid in all"] == pytest.approx(balances["costs"].sum())


def test_round_trips_are_summarized_per_account(run, run_files):
    for account, row in read_table(run, "Round trips").iterrows():
        predictor, strategy = parse_account_label(account)
        profits = run_files.select_rows("round_trips", predictor=predictor, strategy=strategy)["profit"]
        expected = len(profits), (profits > 0).mean(), profits.sum()
        assert row[["Round trips", "Profitable", "Profit"]].tolist() == pytest.approx(expected)


def test_latest_forecasts_are_sorted_by_tradable_return(get_saved_run):
    run = get_saved_run("edge")
    actual, predictor = (
        read_table(run, "Forecasts made"),
        find_block(run, "Forecasts made").build_payload()["names"][0],
    )
    expected = (
        RunFiles(run.path).select_rows("forecasts", predictor=predictor.split()[0]).groupby("symbol").last()
    )
    expected = expected.sort_values("tradable_1", ascending=False)
    assert list(actual.index) == list(expected.index)
    np.testing.assert_allclose(actual["Next close"], expected["forecast_close"])
    np.testing.assert_allclose(actual["Tradable, 5 days"], np.exp(expected["tradable_5"]) - 1)


def test_ablations_are_labelled_and_share_convergence_chart(get_saved_run):
    run = get_saved_run("edge")
    assert set(read_table(run, "Against no tuning")["Against"]) == {
        "ridge (untuned)",
        "ridge-nas (random search)",
    }
    (search,) = find_block(run, "Convergence").views.values()
    assert {trace["name"] for trace in search["data"]} == {"ridge-pso", "ridge-nas (random search)"}
    assert search["layout"]["yaxis"]["title"]["text"] == "Screening loss"


def test_search_without_retraining_shows_curve_end_beside_choice():
    market = make_random_market(3, 200)
    run = score_as_run(make_output(market, {"ridge-pso": make_noise_forecasts(market)}))
    trials = run.trials[:3].assign(validation_score=[0.995, 1.01, 0.994], chosen=[True, False, False])
    table = read_table(replace(run, trials=trials), "Final round")
    assert table[["Trial", "Screening loss", "Chosen"]].to_numpy().tolist() == [
        [0, 0.995, "yes"],
        [2, 0.994, "no"],
    ]


def test_trial_zero_is_untuned_only_under_default_protocol():
    market = make_random_market(3, 200)
    run = score_as_run(make_output(market, {"ridge-pso": make_noise_forecasts(market)}))
    trials = run.trials[:3].assign(validation_score=[0.995, 1.01, 0.994], chosen=[False, False, True])
    assert trials["parameter_count"].dtype == float
    run = replace(run, trials=trials.assign(parameter_count=[10, 20, 30]))
    assert "Trial 0 is the untuned" in find_block(run, "Final round").note
    run = replace(run, settings=run.settings.model_copy(update={"protocol": "paper"}))
    assert "untuned" not in find_block(run, "Final round").note
    assert read_table(run, "Final round")["Trial"].tolist() == [2]
    assert read_table(run, "Chosen settings")["Parameters"].tolist() == [30]


def test_weight_search_shows_training_error():
    market = make_random_market(3, 200)
    run = score_as_run(make_output(market, {"anfis-pso": make_noise_forecasts(market)}))
    run = replace(run, trials=run.trials[:12].assign(generation=range(12)))
    (search,) = find_block(run, "Convergence").views.values()
    assert search["layout"]["yaxis"]["title"]["text"] == "Training error"
    assert [name for name in read_table(run, "Chosen settings") if "loss" in name or "error" in name] == [
        "Training error"
    ]


def test_inactive_hyperparameters_are_omitted():
    hyperparameters = {"layers": 1, "width0": 8, "width1": 9, "l2": 0.5, "epochs": 70}
    assert format_active_hyperparameters(hyperparameters, None) == "layers 1, width0 8, l2 0.5, epochs 70"
    assert format_active_hyperparameters(hyperparameters, 5) == "layers 1, width0 8, l2 0.5"


def test_model_table_lists_untuned_hyperparameters(get_saved_run):
    run = get_saved_run("edge")
    window = run.summary["model_settings"]["ridge"][0]["settings"]["window"]
    assert (
        f"window {window}"
        in read_table(run, "Each model's settings").loc[["ridge (untuned)"], "Settings"].iloc[0]
    )


def test_truncated_lookup_payload_keeps_featured_account(get_saved_run, monkeypatch):
    monkeypatch.setattr(lookup_data, "MAX_FORECAST_COUNT", 1)
    monkeypatch.setattr(lookup_data, "MAX_TRADE_COUNT", 1)
    run = get_saved_run("edge")
    payload = lookup_data.build_lookup_payload(run)
    assert (len(payload["predictors"]), len(payload["accounts"]), payload["is_complete"]) == (1, 1, False)
    assert payload["accounts"][0]["name"].split(" (")[0] in run.verdict[2]
