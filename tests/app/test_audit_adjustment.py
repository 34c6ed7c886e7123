"""The audit reloads the price files, so it detects look-ahead through dividend adjustment."""

import numpy as np
import pandas as pd
import pytest

from tests.app.cli_runner import TINY_OPTIONS, run_cli
from tests.markets import make_random_market

PRICE_LEVEL_STRATEGY_SOURCE = """
def cheapest(now):
    inverse = 1 / now.past("close", 1)[0]
    return inverse / inverse.sum()
"""


@pytest.fixture(scope="module")
def prices(tmp_path_factory):
    """Unadjusted prices of twelve assets, some of which pay a dividend near the end."""
    market, directory = make_random_market(12, 230, reversal=0.3), tmp_path_factory.mktemp("prices")
    for asset_index, symbol in enumerate(market.symbols):
        bars = {
            name: getattr(market, name)[:, asset_index] for name in ("open", "high", "low", "close", "volume")
        }
        bars["dividend"] = (np.arange(230) == 225) * 0.37 * (asset_index % 3)
        pd.DataFrame(bars, market.dates.rename("date")).round(2).to_csv(directory / f"{symbol}.csv")
    return directory


def test_audit_passes_builtins_despite_later_dividends(prices):
    result = run_cli(
        "audit",
        "--data",
        prices,
        "--predictor=birnn,ridge",
        "--strategy=top-k",
        "--cuts=1",
        "--jobs=1",
        *TINY_OPTIONS,
    )
    assert result.code == 0, result.out + result.err


def test_audit_detects_strategy_using_adjusted_price_levels(prices, tmp_path):
    (tmp_path / "mine.py").write_text(PRICE_LEVEL_STRATEGY_SOURCE, encoding="utf-8")
    strategy = f"--strategy={tmp_path / 'mine.py'}:cheapest"
    result = run_cli("audit", "--data", prices, "--predictor=naive", strategy, "--cuts=1", "--jobs=1")
    assert result.code == 1
    assert "deleted, the target weight of cheapest" in result.out
