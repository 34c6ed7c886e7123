"""The report and tear sheets in headless Chromium, offline."""

import io
import re
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from datafeeds.market import DataNote
from morrow.run import save_run
from morrow.scoring.score import score_run
from predictors.workers import InProcessWorkers
from tests.chromium import launch_chromium, needs_chromium
from tests.markets import make_random_market
from tests.report.expected_charts import compute_position_values, parse_account_label, strip_ablation_suffix
from tests.report.saved_runs import RunFiles
from tests.scoring.outcomes import (
    add_index,
    make_noise_forecasts,
    make_output,
    weight_rising_stocks,
)

playwright = pytest.importorskip("playwright.sync_api")
pytestmark = needs_chromium

LAPTOP_DEVICE = {"viewport": {"width": 1366, "height": 800}}
PHONE_DEVICE = {"viewport": {"width": 390, "height": 800}, "has_touch": True, "is_mobile": True}
SCRIPT_MARKUP = "<script>console.error(1)</script>"
LINK_MARKUP = '<a href="#x">%{z}</a>'
TIMEOUT_MS = 60_000
RANGE_SCRIPT = "plot => plot.layout.xaxis.range"


@pytest.fixture(scope="module")
def browser():
    playwright.expect.set_options(timeout=TIMEOUT_MS)
    with launch_chromium() as chromium:
        yield chromium


@contextmanager
def open_report(browser, run, device):
    """Yield the report's page in a time zone far from UTC, which must not shift any date."""
    page = browser.new_page(**device, timezone_id="America/Los_Angeles", locale="en-US")
    page.set_default_timeout(TIMEOUT_MS)
    console_messages, request_urls = [], []
    page.on("console", lambda message: console_messages.append(message.text))
    page.on("pageerror", console_messages.append)
    page.on("request", lambda request: request_urls.append(request.url))
    page.goto((run.path / "report.html").as_uri())
    page.wait_for_selector("body.ready")
    yield page
    assert page.evaluate("document.documentElement.scrollWidth") <= device["viewport"]["width"]
    page.close()
    assert console_messages == []
    assert [url for url in request_urls if not url.startswith((run.path.as_uri(), "data:", "blob:"))] == []


@pytest.fixture(scope="module")
def edge_report(browser, get_saved_run):
    run = get_saved_run("edge")
    with open_report(browser, run, LAPTOP_DEVICE) as page:
        yield page, RunFiles(run.path)


@pytest.fixture(scope="module")
def cash_page(browser, get_saved_run):
    with open_report(browser, get_saved_run("cash"), PHONE_DEVICE) as page:
        yield page


@pytest.fixture
def cash_report(cash_page, get_saved_run):
    """The shared page and its files. The report is loaded again only after a test has left it."""
    if not cash_page.url.partition("#")[0].endswith("report.html"):
        cash_page.go_back()
        cash_page.wait_for_selector("body.ready")
    return cash_page, RunFiles(get_saved_run("cash").path)


def type_keys(field, keys):
    """Replace the contents of `field` key by key, and let the page handle each key before the next."""
    field.blur()
    field.focus() if field.get_attribute("type").startswith("date") else field.select_text()
    for key in keys:
        field.page.keyboard.press(key)
        field.page.evaluate("new Promise(requestAnimationFrame)")


def download_text(page, container, button_name):
    with page.expect_download() as download:
        container.get_by_role("button", name=button_name).click()
    return download.value.path().read_text("utf-8")


def export_table(page, container):
    return pd.read_csv(io.StringIO(download_text(page, container, "CSV")), index_col=0)


def read_traces(container):
    container.locator(".plot").scroll_into_view_if_needed()
    trace_data = container.locator(".js-plotly-plot").evaluate(
        "plot => plot.data.map(t => [Array.isArray(t.x) ? t.x : null, Array.from(t.y)])"
    )
    return [pd.Series(y, pd.to_datetime(x, format="ISO8601") if x else None, float) for x, y in trace_data]


def get_selected_option(container):
    return container.locator("select").evaluate("menu => menu.selectedOptions[0].text")


def test_overview_shows_verdict_and_featured_equity(edge_report):
    page, run_files = edge_report
    assert page.locator("h1, .outcome, .reason").all_inner_texts() == run_files.summary["verdict"][:3]
    box = page.locator("#answer .plot").bounding_box()
    assert box["y"] + box["height"] < 800
    account = re.search("These figures are for (.*?)\\. ", run_files.summary["verdict"][2])[1]
    plotted, equity = (
        read_traces(page.locator("#answer"))[0],
        run_files.get_balances(*parse_account_label(account))["equity"],
    )
    assert list(plotted.index) == list(equity.index)
    np.testing.assert_allclose(plotted, equity, 1e-7)


def test_stock_lookup_shows_selected_predictor(edge_report):
    page, run_files = edge_report
    type_keys(page.locator("#stocks .lookup input"), "s02")
    prices = page.locator("#stocks .prices")
    playwright.expect(prices.locator("h4")).to_contain_text("S02")
    prices.locator("select").select_option("drift")
    playwright.expect(prices.locator(".legend")).to_contain_text("drift")
    forecasts = run_files.select_rows("forecasts", predictor="drift", symbol="S02").set_index("date")
    # S02 is suspended for four bars, and each forecast targets its next available close.
    aligned = forecasts.shift().iloc[1:]
    returns = aligned["actual_close"] / aligned["close"] - 1, aligned["forecast_close"] / aligned["close"] - 1
    expected = (
        aligned["lower_95"],
        aligned["upper_95"],
        aligned["forecast_close"],
        forecasts["close"],
        *returns,
    )
    *lines, bought, sold = read_traces(prices)
    for line, values in zip(lines, expected, strict=True):
        assert list(line.dropna().index) == list(values.index)
        np.testing.assert_allclose(line.dropna(), values, 2e-6, 1e-6)

    errors = export_table(page, page.locator("#stocks .errors"))
    ratios = run_files.select_rows("accuracy", symbol="S02").set_index("predictor")["rmse_vs_naive"]
    assert (
        strip_ablation_suffix(page.locator("#stocks .errors .featured td").first.inner_text())
        == ratios.idxmin()
    )
    np.testing.assert_allclose(errors["RMSE over naive"], ratios.sort_values())
    predictor, strategy = parse_account_label(get_selected_option(page.locator("#stocks .trades")))
    trades = run_files.select_rows("trades", predictor=predictor, strategy=strategy, symbol="S02").set_index(
        "date"
    )
    np.testing.assert_allclose(
        export_table(page, page.locator("#stocks .trades"))["Shares"], trades["shares"], 1e-6
    )
    trade_markers = pd.concat([bought, sold]).sort_index()
    assert list(trade_markers.index) == list(trades.index)
    np.testing.assert_allclose(trade_markers, trades["price"], 1e-6)

    type_keys(page.locator("#stocks .lookup input"), "S01x")
    playwright.expect(page.locator("#stocks .status")).to_have_text("This run has no stock called S01x.")


def test_untested_stocks_are_explained_and_not_counted(cash_report):
    page, _ = cash_report
    assert re.match(r"3 stocks, .* Another 2 in the data could not be tested", page.inner_text(".scope"))
    field, status, plot = (
        page.locator(f"#stocks {name}") for name in (".lookup input", ".status", ".prices .plot")
    )
    for symbol, reason in (("S03", "it has no prices in the test"), ("S04", "it was not in the universe")):
        type_keys(field, symbol)
        playwright.expect(status).to_contain_text(f"{symbol} was not tested: {reason}")
        playwright.expect(plot).to_be_hidden()
    type_keys(field, "S01")
    playwright.expect(status).to_be_empty()
    assert read_traces(page.locator("#stocks .prices"))[3].notna().all()


def assert_date_lookup_matches(page, run_files, date):
    playwright.expect(page.locator(".held h4")).to_have_text(f"Held on {date}")
    pair = parse_account_label(get_selected_option(page.locator("#holdings .lookup")))
    values = (
        compute_position_values(run_files, pair)
        .loc[pd.Timestamp(date)]
        .loc[lambda position_values: position_values != 0]
    )
    held = export_table(page, page.locator(".held")).sort_index()
    assert list(held.index) == list(values.index) != []
    np.testing.assert_allclose(held["Weight"], values / run_files.get_balances(*pair)["equity"][date], 1e-5)
    trades = run_files.select_rows("trades", predictor=pair[0], strategy=pair[1], date=pd.Timestamp(date))
    traded = export_table(page, page.locator(".traded"))
    assert list(traded.index) == list(trades["symbol"])
    np.testing.assert_allclose(traded["Value"].astype(float), trades["shares"] * trades["price"], 1e-5)


def test_date_lookup_falls_back_to_previous_bar(edge_report):
    page, run_files = edge_report
    type_keys(page.locator("#holdings .lookup input"), "10092016")
    assert_date_lookup_matches(page, run_files, "2016-10-07")
    page.get_by_label("Next bar").click()
    assert_date_lookup_matches(page, run_files, "2016-10-10")


def test_typed_date_is_kept_within_one_year_and_explains_fill_delay(cash_report):
    page, _ = cash_report
    field = page.locator("#holdings .lookup input")
    for keys, date in (("03072016", "2016-03-07"), ("03082016", "2016-03-08")):
        type_keys(field, keys)
        playwright.expect(page.locator(".held h4")).to_have_text(f"Held on {date}")
        assert field.input_value() == date
        assert page.locator(".held td").first.inner_text() == ("S00" if date == "2016-03-08" else "Nothing")
    assert "next open, so they become holdings a day later" in page.inner_text("[data-kind=date] > .note")


def test_cost_note_holds_with_risk_free_rate(edge_report):
    page, _ = edge_report
    block = page.locator(".block", has_text="Costs and break-even")
    featured_row = export_table(page, block).iloc[0]
    assert float(featured_row["Sharpe is zero at"]) < float(featured_row["Profit is gone at"])
    assert "a positive risk-free rate lowers the second" in block.locator(".note").inner_text()
    assert "gone before" not in block.locator(".note").inner_text()


def test_tradable_ic_agrees_between_sections(edge_report):
    page, run_files = edge_report
    signal, leaderboard = (
        export_table(page, page.locator(f"#{name} .block").first) for name in ("signal", "predictors")
    )
    expected = run_files.select_rows("signal", horizon=1).set_index("predictor")["ic"].to_dict()
    for table in (signal[signal["Horizon"] == 1], leaderboard):
        assert table["Tradable IC"].dropna().rename(strip_ablation_suffix).to_dict() == pytest.approx(
            expected
        )


@pytest.mark.parametrize(
    "selector",
    ["#returns [data-kind=chart] >> nth=0", "#stocks .prices", "#signal .half:has(select) >> nth=0"],
)
def test_menu_keeps_zoom_until_reset(edge_report, selector):
    page, _ = edge_report
    block = page.locator(selector)
    block.locator(".plot").scroll_into_view_if_needed()
    plot, reset_button = block.locator(".js-plotly-plot"), block.get_by_role("button", name="Reset")
    full_range = plot.evaluate(RANGE_SCRIPT)
    box = plot.locator(".nsewdrag").first.bounding_box()
    page.mouse.move(box["x"] + 100, box["y"] + 20)
    page.mouse.down()
    page.mouse.move(box["x"] + 300, box["y"] + 100, steps=3)
    page.mouse.up()
    reset_button.wait_for()
    zoomed_range, previous_data = plot.evaluate(RANGE_SCRIPT), plot.evaluate_handle("plot => plot.data")
    block.locator("select").press("ArrowDown")
    page.wait_for_function("([plot, data]) => plot.data !== data", arg=[plot.element_handle(), previous_data])
    assert plot.evaluate(RANGE_SCRIPT) == zoomed_range != full_range
    reset_button.click()
    playwright.expect(reset_button).to_be_hidden()
    assert plot.evaluate(RANGE_SCRIPT) != zoomed_range


def test_coincident_curves_are_named_on_page_and_in_svg(cash_report):
    page, _ = cash_report
    block = page.locator("#answer .block")
    caption = "The lines of “trade_one_week on drift” and “without forecasts” coincide."
    assert block.locator(".caption").inner_text() == caption
    assert caption in download_text(page, block, "SVG")


def test_phone_reaches_tear_sheet_in_which_interest_is_no_win(cash_report):
    page, run_files = cash_report
    assert page.locator("#returns td.link a").first.bounding_box()["x"] < 390 - 30
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    page.get_by_role("link", name="tear sheet").tap()
    metric_row = page.locator("#metrics tr", has_text="Win Days")
    balances = run_files.get_balances("drift", "trade_one_week")
    is_exposed = (balances["gross"] + balances["gross"].shift()) > 0
    is_win = balances["equity"].pct_change()[is_exposed] > 1.05 ** (1 / run_files.periods_per_year) - 1
    assert (len(is_win), metric_row.locator("td").last.inner_text()) == (6, f"{is_win.mean():.2%}")
    tick_labels = page.locator("figure", has_text="Volatility Matched").locator("text").all_text_contents()
    assert max(abs(float(label[:-1].replace(",", ""))) for label in tick_labels if label.endswith("%")) <= 30


def test_table_sorts_numerically_and_exports_in_order(edge_report):
    page, _ = edge_report
    table = page.locator("#returns .block").first
    table.get_by_role("columnheader", name="Final value").click()
    playwright.expect(table.locator(".dt-ordering-desc")).to_be_visible()
    displayed_values = [
        int(text.replace(",", "")) for text in table.locator("td:nth-child(2)").all_inner_texts()
    ]
    assert (
        displayed_values
        == sorted(displayed_values, reverse=True)
        == export_table(page, table)["Final value"].round().tolist()
    )
    latex = download_text(page, table, "LaTeX")
    assert r"trade\_long\_short on drift & " in latex
    assert not re.search(r"[^\\]%", latex[1:])
    assert page.locator("body > nav").bounding_box()["y"] == 0


def test_chart_exports_svg_with_titles(edge_report):
    page, _ = edge_report
    chart = page.locator(".block", has_text="Equity and drawdown")
    read_traces(chart)
    svg = download_text(page, chart, "SVG")
    for title in ("Equity and drawdown: trade_long_short", "Date", "Account value", "Drawdown"):
        assert f">{title}" in svg


def test_print_layout_fits_a4_and_keeps_both_ends_of_rankings(edge_report):
    page, run_files = edge_report
    page.emulate_media(media="print")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert page.locator(".plot:has(.xtick)").count() == page.locator(".plot").count() > 15
    assert page.locator("details:not([open])").count() == 0
    widths = page.locator("table, .main-svg").evaluate_all(
        "all => all.map(element => element.getBoundingClientRect().width)"
    )
    assert max(widths) <= 190 / 25.4 * 96 + 0.5
    ranking = page.locator(".block", has_text="The best and the worst")
    predictor, strategy = parse_account_label(get_selected_option(ranking))
    profits = run_files.select_rows("round_trips", predictor=predictor, strategy=strategy)["profit"]
    assert ranking.locator("td:nth-child(5)").all_inner_texts() == [
        f"{profit:+,.0f}" for profit in (*profits.nlargest(20), *profits.nsmallest(20)[::-1])
    ]
    assert ranking.locator(".dt-info").inner_text() == "The first 20 and the last 20 of 100 rows"
    page.emulate_media(media="null")
    assert re.search(rb"/MediaBox \[0 0 59[45]\.?\d* 84[12]", page.pdf(prefer_css_page_size=True))
    assert ranking.locator(".dt-info").text_content() == "Rows 1 to 10 of 100"
    playwright.expect(page.locator("#answer .main-svg").first).to_have_attribute("width", "1152")


def test_phone_supports_pinch_zoom_and_intraday_lookup(browser, get_saved_run):
    run = get_saved_run("intraday")
    with open_report(browser, run, PHONE_DEVICE) as page:
        plot, touch = page.locator("#answer .plot"), page.context.new_cdp_session(page)
        range_width_script = "plot => plot.layout.xaxis.range[1] - plot.layout.xaxis.range[0]"
        initial_width, touch_y = plot.evaluate(range_width_script), plot.bounding_box()["y"] + 200
        for event, offset in [("touchStart", 30), ("touchMove", 60), ("touchMove", 90), ("touchEnd", 0)]:
            touch_points = [{"x": 210 + side * offset, "y": touch_y} for side in (-1, 1) if offset]
            touch.send("Input.dispatchTouchEvent", {"type": event, "touchPoints": touch_points})
        page.get_by_role("button", name="Reset").wait_for()
        assert plot.evaluate(range_width_script) == pytest.approx(initial_width / 3, rel=0.05)
        type_keys(page.locator("#holdings .lookup input"), "01202020110700A")
        assert_date_lookup_matches(page, RunFiles(run.path), "2020-01-20 11:00:00")
        table = page.locator("#returns .dt-layout-table").first
        table.evaluate("table => table.scrollBy(300, 0)")
        assert table.locator("td").first.bounding_box()["x"] > 0


@pytest.fixture(scope="module")
def markup_report(browser, tmp_path_factory):
    """The report of a run whose names contain markup, and whose search has a final round."""
    market = add_index(make_random_market(100, 160), SCRIPT_MARKUP)
    symbols = (SCRIPT_MARKUP, "=1+1", LINK_MARKUP, *market.symbols[3:])
    market = replace(market, symbols=symbols, notes=(DataNote("=1+1", "gap", SCRIPT_MARKUP),))
    forecasts = {LINK_MARKUP: make_noise_forecasts(market, 1), "birnn-pso": make_noise_forecasts(market, 2)}
    run = score_run(make_output(market, forecasts, {"rule": weight_rising_stocks}))
    trials = run.trials[:5].assign(
        stage=["screen"] * 3 + ["final"] * 2,
        trial=[0, 1, 2, 0, 1],
        validation_score=[0.997, 0.991, 0.999, 0.983, 0.985],
        chosen=[False, False, False, True, False],
        evaluations=[1, 2, 3, 3, 3],
        parameter_count=[100, 200, 300, 100, 200],
    )
    save_run(run := replace(run, trials=trials), tmp_path_factory.mktemp("markup"), InProcessWorkers())
    with open_report(browser, run, PHONE_DEVICE) as page:
        yield page


def test_final_round_is_shown_apart_from_screening(markup_report):
    page = markup_report
    chart = page.locator("#tuning [data-kind=chart]")
    assert read_traces(chart)[0].iloc[-1] == pytest.approx(0.991)
    assert chart.locator(".ytitle").text_content() == "Screening loss"
    table = export_table(page, page.locator("#tuning .block", has_text="Final round"))
    assert table[["Screening loss", "Final loss", "Chosen", "Parameters"]].to_numpy().tolist() == [
        [0.997, 0.983, "yes", 100],
        [0.991, 0.985, "no", 200],
    ]


def test_names_are_escaped_in_pages_and_exports(markup_report):
    page = markup_report
    assert f"rule on {LINK_MARKUP}" in page.locator("#answer .legendtext").all_text_contents()
    assert SCRIPT_MARKUP in page.locator("#record td").all_inner_texts()
    assert list(export_table(page, page.locator("#record .block").first).index) == ["'=1+1"]
    page.evaluate("dispatchEvent(new Event('beforeprint')); dispatchEvent(new Event('afterprint'))")
    assert page.locator("a[href*='#x'], svg a").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    page.locator("#returns .featured a").first.click()
    page.wait_for_selector(".sheet svg")
    assert SCRIPT_MARKUP in page.locator("header").inner_text()
