import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from morrow.reproduce import anfis, birnn, cgm, fastrnn
from morrow.runtime.context import open_runtime
from morrow.settings import Settings
from tests.markets import SHARED_DIRECTORY, make_random_market, needs_shared, remove_bars, write_prices
from tests.reproduce.studies import run_small_study


def compute_rms(values):
    return np.sqrt(np.mean(values**2, axis=0))


@pytest.fixture(scope="module")
def birnn_study(tmp_path_factory):
    directory, market = tmp_path_factory.mktemp("birnn"), make_random_market(2, 300)
    index = write_prices(replace(make_random_market(1, 300, seed=1), symbols=("IDX",)), directory) / "IDX.csv"
    market = replace(market, symbols=("BBWI", "ZZZ"))
    return market, *run_small_study(birnn, market, directory, benchmark=index)


def test_birnn_study_reports_naive_error_for_each_model(birnn_study):
    market, _, tables = birnn_study
    relative_errors = 1 - market.close[240:-1] / market.close[241:]
    assert tables["Table 5"].loc[("gru-msoa", "mspe"), ["paper", "naive"]].tolist() == pytest.approx(
        [0.022, np.mean(relative_errors**2)]
    )
    assert len(tables["Table 5"]) == 18 and tables["Table 5"].notna().all(axis=None)
    np.testing.assert_allclose(tables["Losses by stock"]["naive"], np.abs(relative_errors).mean(0))
    np.testing.assert_array_equal(tables["Losses by stock"]["paper birnn"], [0.0253, np.nan])
    assert "Losses by portfolio" not in tables


def test_birnn_study_lists_published_and_tuned_hyperparameters(birnn_study):
    table = birnn_study[2]["Table 4"]
    paper = table.loc["bilstm-msoa", "the paper"]
    assert paper[["mspe", "hidden", "layers", "optimiser"]].tolist() == [0.019, 150, 3, "rmsprop"]
    measured = table.drop("the paper", level="symbol")
    assert measured.shape == (8, 14) and measured.notna().all(axis=None)


def test_birnn_portfolio_table_includes_benchmark(birnn_study):
    table, benchmark_closes = birnn_study[2]["Portfolios"], make_random_market(1, 300, seed=1).close[240:, 0]
    returns = benchmark_closes[1:] / benchmark_closes[:-1] - 1
    periods_per_year = birnn_study[1].settings.periods_per_year
    assert table.loc["index", "return"].item() == pytest.approx(returns.mean() * periods_per_year)
    assert table.loc[("3: aversion 1", "the paper"), "sharpe"] == pytest.approx(0.84, abs=0.006)
    measured = table.xs("birnn-msoa", level="source")
    assert len(measured) == 4 and (measured["sharpe_before_costs"] > measured["sharpe"]).all()
    assert measured["volatility"].iloc[3] < 0.16 < measured["volatility"].iloc[0]


def test_portfolio_loss_table_omits_incomplete_portfolios():
    symbols = ["BBWI", "DVA", "FCX", "FL", "KSS", "LB"]
    index = pd.MultiIndex.from_product([birnn.FIGURE_4_MODELS, symbols], names=["predictor", "symbol"])
    table = birnn.build_portfolio_loss_table(pd.DataFrame({"mape": [1, 2, 3, 50, 6, 100] * 4}, index))
    assert table["naive"].to_dict() == {"DVA FCX KSS LB": 3}


def test_fastrnn_study_reports_errors_on_scaled_prices(tmp_path):
    market = make_random_market(1, 300)
    _, tables = run_small_study(fastrnn, market, tmp_path)
    naive = compute_rms(np.diff(market.close[270:, 0])) / np.ptp(market.close)
    assert tables["Table 4"].loc[("S00", "naive"), "rmse"] == pytest.approx(naive)
    rmse = tables["Table 5"].xs("rmse", level="metric")
    assert rmse["paper"].tolist() == pytest.approx([0.0516, 0.03884, 0.038464, 0.039918])
    assert rmse["naive"].tolist() == pytest.approx([naive] * 4) and (rmse["ours"] != naive).all()


def test_cgm_study_compares_three_variants_by_symbol(tmp_path):
    market = make_random_market(1, 200)
    errors = run_small_study(cgm, market, tmp_path)[1]["Errors by stock"].loc["S00", "rmse"]
    assert list(errors.index) == [*cgm.MODELS, "naive"] and errors.is_unique
    assert errors["naive"] == pytest.approx(compute_rms(np.diff(market.close[180:, 0])))


def test_anfis_study_detects_informative_input_and_extrapolates(tmp_path):
    market = make_random_market(1, 400)
    close = market.close * np.exp(0.004 * np.arange(400))[:, None]
    rng = np.random.default_rng(0)
    # The high leaks the next close. The open and the low are noisy copies of the current close.
    high = 1.2 * np.vstack([close[1:], close[-1:]]) * rng.normal(1, 0.001, close.shape)
    open_, low = close * rng.normal(1, 0.01, close.shape), 0.8 * close * rng.normal(1, 0.01, close.shape)
    market = replace(market, open=open_, high=high, low=low, close=close)
    study, tables = run_small_study(anfis, market, tmp_path, population=10, generations=10)
    assert tables["Errors"].shape == (8, 8) and tables["Range"].loc["S00", "outside"] > 0.5
    assert tables["Verdict"]["beats_naive"].all() and "anfis-chhho" in study.notes[-1]
    rmse = tables["Input sensitivity"].loc["S00"].drop("naive")
    assert (rmse["without high"] > 3 * rmse.drop(columns="without high").max(axis=1)).all()


def test_only_same_day_fit_beats_naive_on_random_walk(tmp_path):
    study, tables = run_small_study(
        anfis, make_random_market(1, 600), tmp_path, population=10, generations=10
    )
    fit = tables["Same-day fit"].loc["S00"]
    models, naive = fit.drop("naive"), fit.loc["naive", "next-day rmse"]
    assert (models["same-day rmse"] < 0.6 * naive).all()
    assert models["next-day rmse"].between(naive, 1.5 * naive).all()
    assert not tables["Verdict"]["beats_naive"].any()
    assert not any(model in study.notes[-1] for model in anfis.MODELS)


def test_same_day_market_skips_suspended_bars():
    market = remove_bars(make_random_market(1, 5), np.arange(5)[:, None] == 2)
    high = market.high[:, 0]
    np.testing.assert_array_equal(
        anfis.build_same_day_market(market).high[:, 0], [high[1], high[3], np.nan, high[4], np.nan]
    )


def test_anfis_study_skips_ablation_on_close_only_data(tmp_path):
    market = make_random_market(1, 300)
    missing_panel = np.full(market.close.shape, np.nan)
    study, tables = run_small_study(
        anfis, replace(market, open=missing_panel, high=missing_panel, low=missing_panel), tmp_path
    )
    assert "Same-day fit" not in tables and anfis.MISSING_INPUTS_NOTE in study.notes
    assert tables["Errors"]["anfis-chhho"].notna().all()


@needs_shared
def test_anfis_study_matches_reference_values_on_egx_30():
    data = SHARED_DIRECTORY / "data/world/EGX30.csv"
    settings = Settings(data=data, end="2019-06-27", budget="quick", jobs=1, no_cache=True, quiet=True)
    with open_runtime(settings) as runtime:
        fit = anfis.run_study(settings, runtime).tables["Same-day fit"].loc["EGX30"]
    assert fit.loc["line", ["same-day rmse", "next-day rmse"]].tolist() == pytest.approx(
        [48.5, 176], rel=0.002
    )
    assert fit.loc["naive", "next-day rmse"] == pytest.approx(151, rel=0.002)


@needs_shared
def test_fastrnn_published_figures_match_paper_text():
    text = (SHARED_DIRECTORY / "papers/fastrnn-gan.txt").read_text(encoding="utf-8").partition("Table 4. ")[2]
    rows = re.findall(r"(?:FastRNN|GAN)_\w+\t([\d.\t]+)\n", text)
    printed = np.array([row.split() for row in rows[:20]], float).reshape(5, 4, 4)
    np.testing.assert_array_equal(list(fastrnn.TABLE_4.values()), printed.swapaxes(0, 1))
