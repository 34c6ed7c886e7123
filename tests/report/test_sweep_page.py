"""`sweep.html` in headless Chromium: its heat map, on a phone and in print."""

import numpy as np
import pandas as pd
import pytest

import morrow
from tests.markets import make_random_market, write_prices
from tests.report.test_browser import PHONE_DEVICE, browser, pytestmark  # noqa: F401

PRINT_DEVICE = {"viewport": {"width": 719, "height": 1000}}  # A4, less the margins.
MARKUP_NAME = "<img src=x onerror=console.error(1)>" + "_long" * 8 + ".csv"
CLIPPED_ELEMENTS_SCRIPT = """width => [...document.querySelectorAll("td, th, img, li")].filter(
    cell => cell.getBoundingClientRect().right > width || cell.scrollWidth > cell.clientWidth + 1).length"""


@pytest.fixture(scope="module")
def saved_sweep(tmp_path_factory):
    directory, market = tmp_path_factory.mktemp("sweep"), make_random_market(4, 200, seed=5)
    index = pd.MultiIndex.from_product([market.dates, market.symbols], names=["date", "symbol"])
    paths = [directory / "plain.csv", directory / MARKUP_NAME]
    for seed, path in enumerate(paths):
        pd.DataFrame({"forecast_return": np.random.default_rng(seed).normal(0, 0.01, 800)}, index).to_csv(
            path
        )
    return morrow.sweep(
        vary={"max_holdings": [1, 2], "forecasts": paths, "commission_bps": [0, 20]},
        data=write_prices(market, directory / "prices"),
        **{"test_start": market.dates[135], "strategy": "top-k", "rebalance": "monthly", "horizons": 1},
        **{"jobs": 1, "quiet": True, "out": directory / "sweep"},
    )


@pytest.mark.parametrize(("device", "media"), [(PHONE_DEVICE, "screen"), (PRINT_DEVICE, "print")])
def test_page_shows_every_sharpe_ratio_and_fits(browser, saved_sweep, device, media):  # noqa: F811
    page, messages = browser.new_page(**device), []
    page.on("console", lambda message: messages.append(message.text))
    page.emulate_media(media=media)
    page.goto((saved_sweep.path / "sweep.html").as_uri())
    table = pd.read_csv(saved_sweep.path / "sweep.csv").query("predictor == 'external'")
    in_page_order = table.iloc[[0, 4, 2, 6, 1, 5, 3, 7]]  # By commission, then forecasts, then holdings.
    assert page.locator(".heat caption").all_inner_texts() == ["commission_bps=0", "commission_bps=20"]
    assert page.locator(".heat td").all_inner_texts() == [f"{value:.2f}" for value in in_page_order["sharpe"]]
    chosen = table.set_index(list(saved_sweep.choice)).loc[tuple(saved_sweep.choice.values())]
    assert page.locator("td.choice").inner_text() == f"{chosen['sharpe']:.2f}"
    assert f"overfitting is {saved_sweep.overfitting_probability:.0%}" in page.inner_text("#verdict")
    assert MARKUP_NAME in page.inner_text("#combinations")
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True]
    assert (page.evaluate(CLIPPED_ELEMENTS_SCRIPT, device["viewport"]["width"]), messages) == (0, [])
    page.close()
