"""Compares a tear sheet's metrics and plots with values computed from the run's CSV files."""

import re
from dataclasses import replace

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import dates, pyplot

from morrow.report.tear_sheet.drawing import draw_plot
from morrow.report.tear_sheet.plots import build_plot_specs
from morrow.report.tear_sheet.render import build_dated_returns, get_tear_sheet_paths, render_tear_sheets
from morrow.run import save_run
from morrow.scoring.score import score_run
from predictors.workers import InProcessWorkers
from tests.markets import make_random_market
from tests.report import expected_tear_sheet
from tests.report.saved_runs import RUN_BUILDERS, RunFiles
from tests.scoring.outcomes import add_index, make_output, make_reversal_forecasts, weight_rising_stocks

MARKET = add_index(make_random_market(3, 300, reversal=0.2))
WEEKLY_DATES = pd.date_range("2001-01-05", periods=300, freq="W-FRI")


def trade_after_delay(forecasts):
    return weight_rising_stocks(forecasts) * (np.arange(len(forecasts)) > 60)[:, None]


@pytest.fixture(scope="module", params=[*RUN_BUILDERS, "weekly"])
def run(request, get_saved_run, tmp_path_factory):
    """The weekly run covers four years, with rates that vary and turn negative. Its cash earns nothing."""
    if request.param in RUN_BUILDERS:
        return get_saved_run(request.param)
    market = replace(
        MARKET, dates=WEEKLY_DATES, periods_per_year=52.18, risk_free=np.linspace(0.05, -0.02, 300)
    )
    run = score_run(
        make_output(
            market,
            {"model": make_reversal_forecasts(market)},
            {"rule": trade_after_delay},
            start_index=80,
            cash_rate=0,
        )
    )
    save_run(run, tmp_path_factory.mktemp("weekly"), InProcessWorkers())
    return run


@pytest.fixture(scope="module")
def accounts(run):
    run_files = RunFiles(run.path)
    benchmark = run_files.benchmark.set_index("date")
    levels = run_files.get_balances(*run.backtest_keys[0])["equity"], benchmark["level"]
    return [
        expected_tear_sheet.ReferenceAccount(
            level_series, benchmark["risk_free"], run_files.periods_per_year, run.settings.cash_rate
        )
        for level_series in levels
    ]


def read_table_rows(run, table_id):
    page = (run.path / get_tear_sheet_paths(run)[run.backtest_keys[0]]).read_text("utf-8")
    body = re.search(rf'id="{table_id}">.*?</thead>(.*?)</table>', page, re.S)[1]
    return [re.findall(r"<t[dh][^>]*>(.*?)</t[dh]>", row) for row in body.split("<tr>")[1:]]


def assert_text_matches_value(text, value, name=""):
    """Assert that `text` equals `value` to its last displayed digit."""
    if np.isnan(value):
        assert text == "n/a", name
        return
    digits, scale = text.replace(",", "").removesuffix("%"), 100 if text.endswith("%") else 1
    last_digit_unit = 0.1 * abs(float(digits)) if "e" in digits else 10.0 ** -len(digits.partition(".")[2])
    assert float(digits) == pytest.approx(scale * value, abs=0.501 * last_digit_unit), name


@np.errstate(invalid="ignore")
def test_metrics_match_reference(run, accounts):
    strategy, benchmark = accounts
    expected = (
        benchmark.compute_metrics(),
        strategy.compute_metrics() | strategy.compute_relative_metrics(benchmark),
    )
    for account, metrics in zip((benchmark, strategy), expected, strict=True):
        if account.returns.min() <= -1:
            metrics |= dict.fromkeys(
                ["Sharpe", "Prob. Sharpe Ratio", "Smart Sharpe", "Sortino", "Omega"], np.nan
            )
    displayed = {name: cells for name, *cells in read_table_rows(run, "metrics")}
    assert set(displayed) == set(expected[1])
    for column, metrics in enumerate(expected):
        for name, value in metrics.items():
            assert_text_matches_value(displayed[name][column], value, name)
    assert_text_matches_value(displayed["Sharpe"][1], run.results["sharpe"].iloc[0])


def test_yearly_and_monthly_returns_match_reference(run, accounts):
    strategy, benchmark = (strategy_return.compute_yearly_returns() for strategy_return in accounts)
    years = read_table_rows(run, "years")
    assert [int(row[0]) for row in years] == list(benchmark.index)
    for year, *cells in years:
        benchmark_return, strategy_return = benchmark[int(year)], strategy.get(int(year), np.nan)
        for text, value in zip(
            cells, (benchmark_return, strategy_return, strategy_return - benchmark_return), strict=True
        ):
            assert_text_matches_value(text, value, year)
    cells = {
        100 * int(row[0]) + month: row[month]
        for row in read_table_rows(run, "months")
        for month in range(1, 13)
    }
    assert [month for month, text in cells.items() if text] == list(
        accounts[0].compute_monthly_returns().index
    )
    for month, value in accounts[0].compute_monthly_returns().items():
        assert_text_matches_value(cells[month], 100 * value, month)


def test_drawdown_table_matches_reference(run, accounts):
    for row, (depth, *expected_dates, duration_days) in zip(
        read_table_rows(run, "drawdowns"), accounts[0].find_drawdown_periods()[:10], strict=True
    ):
        assert [None if text == "not yet" else pd.Timestamp(text) for text in row[:3]] == expected_dates
        assert_text_matches_value(row[3], depth)
        assert_text_matches_value(row[4], duration_days)


def test_plots_match_reference(run, accounts):
    dated_returns = [build_dated_returns(run, "", account.values) for account in accounts]
    expected = expected_tear_sheet.compute_plot_series(*accounts)
    for plot in build_plot_specs(*dated_returns):
        series = expected.pop(next(title for title in expected if plot.title.startswith(title)))
        assert list(plot.series) == list(series), plot.title
        for name, values in series.items():
            np.testing.assert_allclose(plot.series[name], values, 1e-6, 1e-7, err_msg=plot.title)
        assert_plot_is_drawn(plot, accounts[0])
    assert not expected


def assert_plot_is_drawn(plot, account):
    drawing = draw_plot(plot)

    def select_points(css_class):
        return [shape.points for shape in drawing.shapes if shape.css_class == css_class]

    def list_rectangles(points):
        """Return the (left, bottom, right, top) of each rectangle."""
        return points.reshape(-1, 6, 2)[:, [0, 2]].reshape(-1, 4)

    if plot.kind == "bars":
        for bars, series in zip(select_points("bar"), plot.series.values(), strict=True):
            assert {round((left + right) / 2): top for left, _, right, top in list_rectangles(bars)} == {
                period.year: value for period, value in series.items()
            }
        assert list(drawing.x_axis.ticks.values()) == list(map(str, drawing.x_axis.ticks))
    elif plot.kind == "histogram":
        for steps, series in zip(select_points("histogram"), plot.series.values(), strict=True):
            edges, counts = steps[1:-1:2].T
            assert list(np.cumsum(counts)) == [*((series < edge).sum() for edge in edges[1:]), len(series)]
    elif plot.kind == "boxes":
        for box, series in zip(select_points("box"), plot.series.values(), strict=True):
            assert list(list_rectangles(box)[0, 1::2]) == pytest.approx(
                series.quantile([0.25, 0.75]).tolist()
            )
    else:
        for line, series in zip(select_points("line"), plot.series.values(), strict=True):
            assert line[-1, 0] == dates.date2num(account.values.index[-1])
            np.testing.assert_allclose(10 ** line[:, 1] if plot.kind == "log" else line[:, 1], series, 1e-12)
    if plot.title.startswith("Worst 5"):
        spans = [
            (drawdown_period[1], drawdown_period[3] or account.values.index[-1])
            for drawdown_period in account.find_drawdown_periods()[:5]
        ]
        np.testing.assert_array_equal(list_rectangles(*select_points("range"))[:, ::2], dates.date2num(spans))
    points = np.concatenate([shape.points for shape in drawing.shapes])
    for axis, values in zip((drawing.x_axis, drawing.y_axis), points.T, strict=True):
        assert len(axis.ticks) >= (1 if plot.kind == "bars" else 2), plot.title
        assert axis.low <= np.nanmin([*values, *axis.ticks]) <= np.nanmax([*values, *axis.ticks]) <= axis.high


def test_svg_curve_ends_at_the_value_that_its_tick_labels_give(run, accounts):
    page = (run.path / get_tear_sheet_paths(run)[run.backtest_keys[0]]).read_text("utf-8")
    svg = re.search("<svg.*?</svg>", page, re.S)[0]
    pixels, labels = np.array(re.findall(r'y="([\d.]+)" dy=[^>]*>(.*?)%<', svg.replace(",", "")), float).T
    last_pixel = float(re.findall(r'class="line"[^>]* ([\d.]+)"', svg)[-1])
    total_return = max(accounts[0].values.iloc[-1] / accounts[0].values.iloc[0] - 1, -1)
    assert last_pixel == pytest.approx(np.polyval(np.polyfit(labels, pixels, 1), 100 * total_return), abs=0.2)


def test_tear_sheet_is_isolated_from_user_matplotlib_style():
    run = score_run(
        make_output(
            replace(MARKET, benchmark=None),
            {"model": make_reversal_forecasts(MARKET)},
            {"rule": weight_rising_stocks},
        )
    )
    ((_, default_page),) = render_tear_sheets(run, InProcessWorkers())
    with matplotlib.rc_context({"font.size": 31, "lines.linestyle": ":", "axes.facecolor": "red"}):
        user_figure, user_style = pyplot.figure(), dict(matplotlib.rcParams)
        ((_, page),) = render_tear_sheets(run, InProcessWorkers())
        assert dict(matplotlib.rcParams) == user_style
    assert pyplot.get_fignums() == [user_figure.number]
    pyplot.close(user_figure)
    assert page == default_page
    assert "Benchmark: equal weights" in page


def test_baselines_and_seed_replicates_get_no_tear_sheet():
    run = score_run(
        make_output(
            MARKET,
            dict.fromkeys(["model", "model@1"], make_reversal_forecasts(MARKET)),
            {"rule": weight_rising_stocks},
        )
    )
    assert list(get_tear_sheet_paths(run).values()) == ["tearsheets/model.rule.html"]
