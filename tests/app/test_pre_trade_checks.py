"""Pre-trade checks reject bad prices, misread holdings and pre-split share counts."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import morrow
from datafeeds.common.errors import DataError
from datafeeds.readers.holdings import read_holdings
from datafeeds.settings import DataSettings
from morrow.cli.commands import orders as orders_command
from morrow.live.pre_trade_checks import check_last_prices
from morrow.live.splits import ANSWERS_FILE
from morrow.settings import Settings
from tests.app.cli_runner import run_cli
from tests.markets import remove_bars, write_prices

pytestmark = pytest.mark.usefixtures("without_pages")

PRICE_FIELDS = ("open", "high", "low", "close")
HOLDINGS_CSV = "symbol,shares\nS00,300\nS01,200\nCASH,20000\n"


@pytest.fixture(scope="module")
def run(market, tmp_path_factory):
    directory = tmp_path_factory.mktemp("safe")
    settings = {"predictor": "ridge", "strategy": "top-k,markowitz-guarded", "test_start": market.dates[235]}
    data = write_prices(market.truncate_at(250), directory / "old")
    return morrow.backtest(data=data, **settings, budget="quick", jobs=1, out=directory / "run").path


@pytest.fixture
def run_orders(run, tmp_path_factory):
    (run / ANSWERS_FILE).unlink(missing_ok=True)

    def run_command(market, *options, holdings_csv=HOLDINGS_CSV):
        directory = tmp_path_factory.mktemp("orders")
        (directory / "holdings.csv").write_text(holdings_csv, encoding="utf-8")
        data = write_prices(market, directory / "data") if hasattr(market, "symbols") else market
        files = ["--data", data, "--holdings", directory / "holdings.csv", "--out", directory / "out.csv"]
        result = run_cli("orders", run, *files, "--jobs=1", *options)
        assert (directory / "out.csv").exists() == (result.code == 0)
        return result, None if result.code else pd.read_csv(directory / "out.csv", index_col="symbol")

    return run_command


def scale_first_asset(market, factor, bar_indices=slice(None)):
    factors = np.ones(market.close.shape)
    factors[bar_indices, 0] = factor
    return replace(market, **{name: getattr(market, name) * factors for name in PRICE_FIELDS})


@pytest.mark.parametrize("factor", [0.01, 100, 0.1, 7, 0.6, 2.3])
def test_orders_reject_outlier_last_price(run_orders, market, factor):
    result, _ = run_orders(scale_first_asset(market, factor, -1))
    assert result.code == 2
    assert "S00" in result.err and str(market.dates[-1].date()) in result.err


@pytest.mark.parametrize("symbol", ["AAA", "AAA~2015-06"])
def test_last_move_of_a_relisted_stock_is_confirmed_by_either_name(symbol, market):
    relisted = scale_first_asset(market, 2, -1).select_symbols(("S01", "S00"))
    relisted = replace(relisted, symbols=("AAA", "AAA~2015-06"))
    with pytest.raises(morrow.UnsafeOrderError, match="AAA~2015-06 moves"):
        check_last_prices(relisted, Settings())
    check_last_prices(relisted, Settings(splits=f"{symbol}:{market.dates[-1].date()}=1"))


def test_restated_history_requires_share_basis(run_orders, market):
    restated = scale_first_asset(market, 10)
    message = run_orders(restated)[0].err
    assert "S00 1 for 10" in message and "--shares" in message
    assert run_orders(restated, "--shares=new")[1].loc["S00", "held_shares"] == 300
    assert_same_weights(run_orders(restated, "--shares=old")[1], run_orders(market)[1])


def test_split_in_new_bars_requires_share_basis(run_orders, market, tmp_path):
    file = write_prices(scale_first_asset(market, 0.5, slice(255, None)), tmp_path) / "S00.csv"
    pd.read_csv(file).assign(**{"Adj Close": market.close[:, 0] / 2}).to_csv(file, index=False)
    assert "S00 2 for 1" in run_orders(tmp_path)[0].err
    assert_same_weights(run_orders(tmp_path, "--shares=old")[1], run_orders(market)[1])


def write_split_prices(market, directory, ratio, dividend_step=1.0, is_listed=False):
    """Write `market` with a split of S00 on bar 255, and with prices rounded to cents."""
    step = ratio * dividend_step
    file = write_prices(scale_first_asset(market, 1 / step, slice(255, None)), directory) / "S00.csv"
    table = pd.read_csv(file).assign(**{"Adj Close": market.close[:, 0] / step}).round(2)
    splits = {"Split": np.where(table.index == 255, ratio, 1)} if is_listed else {}
    table.assign(**splits).to_csv(file, index=False)
    return directory


@pytest.mark.parametrize(
    ("ratio", "dividend_step"), [(2.17, 1), (1.0526, 1), (0.4608, 1), (2, 1.05), (10 / 11, 1)]
)
def test_listed_split_converts_old_shares_exactly(run_orders, market, tmp_path, ratio, dividend_step):
    data = write_split_prices(market, tmp_path, ratio, dividend_step, is_listed=True)
    assert "Give --shares old or --shares new" in run_orders(data)[0].err
    assert run_orders(data, "--shares=old")[1].loc["S00", "held_shares"] == pytest.approx(300 * ratio)


def test_small_listed_split_after_answered_split_is_asked_about(run_orders, market, tmp_path):
    file = write_split_prices(market, tmp_path, 2, is_listed=True) / "S00.csv"
    assert run_orders(tmp_path, "--shares=new")[0].code == 0
    table, ratio = pd.read_csv(file), 10 / 11
    table.loc[258:, table.columns[table.columns.str.lower().isin(PRICE_FIELDS)]] /= ratio
    table["Adj Close"] /= ratio
    table.assign(Split=np.where(table.index == 258, ratio, table["Split"])).to_csv(file, index=False)
    assert "Give --shares old or --shares new" in run_orders(tmp_path)[0].err


@pytest.mark.parametrize(("ratio", "dividend_step"), [(2.17, 1), (2, 1.013)])
def test_inexact_split_ratio_converts_no_old_shares(run_orders, market, tmp_path, ratio, dividend_step):
    data = write_split_prices(market, tmp_path, ratio, dividend_step)
    assert "no exact ratio: about S00 2." in run_orders(data, "--shares=old")[0].err
    assert run_orders(data, "--shares=new")[1].loc["S00", "held_shares"] == 300


def assert_same_weights(table, expected):
    np.testing.assert_allclose(table["current_weight"], expected["current_weight"])


def test_lagging_symbols_are_reported(run_orders, market):
    is_last_bar = np.arange(len(market))[:, None] == len(market) - 1
    result, _ = run_orders(remove_bars(market, is_last_bar & (np.arange(5) > 0)))
    assert result.code == 2 and f"--end {market.dates[-2].date()}" in result.err
    assert "not traded: S04" in run_orders(remove_bars(market, is_last_bar & (np.arange(5) == 4)))[0].out


def test_default_strategy_choice_is_explained(run_orders, market):
    assert "first strategy, add --strategy top-k" in run_orders(market)[0].out
    assert "first strategy" not in run_orders(market, "--strategy=top-k")[0].out


@pytest.mark.parametrize(
    ("holdings_csv", "cause"),
    [
        ("symbol,shares\nNYSE:S00,5\nCASH,9000\n", "write it as S00"),
        ("symbol,shares,market value\nS00,5,2\nCASH,,9000\n", "value a share of S00 at 0.40"),
    ],
)
def test_orders_reject_inconsistent_holdings(run_orders, market, holdings_csv, cause):
    assert cause in run_orders(market, holdings_csv=holdings_csv)[0].err


@pytest.mark.parametrize(("shares", "cause"), [(1e5, "cost more than the cash"), (-301, "sell more than")])
def test_orders_exceeding_account_limits_are_rejected(run_orders, market, monkeypatch, shares, cause):
    original_function = orders_command.plan_orders

    def plan_invalid_orders(*arguments, **options):
        sheet = original_function(*arguments, **options)
        order_shares = shares * (sheet.table.index == 0)
        return replace(
            sheet,
            table=sheet.table.assign(order_shares=order_shares, order_value=order_shares * sheet.table.price),
        )

    monkeypatch.setattr(orders_command, "plan_orders", plan_invalid_orders)
    assert cause in run_orders(market)[0].err


BROKER_EXPORTS = {
    "a side column": "Symbol,Side,Quantity\nAAA,Long,10\n000002,Short,3\nCASH,,2500\n",
    "a trailing minus": "symbol,shares\nAAA,10\n000002,3-\nCASH,2500\n",
    "lost zeros": "symbol,shares\nAAA,10\n2,-3\nCASH,2500\n",
    "a title and a total": '"Positions as of 2024/01/15"\n\n'
    '"Symbol","Qty (Quantity)","Mkt Val (Market Value)"\n'
    '"AAA","10","$1,000"\n"000002","-3","-$30"\n"Cash & Cash Investments","--","$2,500.00"\n'
    '"Account Total","--","$3,470"\n',
    "a money fund": "Account,Symbol,Description,Quantity,Current Value,Type\n"
    "X1,FUND**,HELD IN MONEY MARKET,,$2500.00,Cash,\nX1,AAA,AAA INC,10,$1000,Cash,\n"
    "X1,000002,B,-3,-$30,Margin,\n"
    'X1,Pending Activity,,,$-120,,\n\n"Downloaded on 01/15/2024"\n',
}


def parse_holdings(tmp_path, content, symbols=("AAA", "000002")):
    (tmp_path / "holdings.csv").write_text(content, encoding="utf-8")
    holdings = read_holdings(tmp_path / "holdings.csv", DataSettings(), symbols, "USD")
    return holdings.shares, holdings.cash


@pytest.mark.parametrize("export", BROKER_EXPORTS)
def test_read_holdings_parses_broker_exports(tmp_path, export):
    assert parse_holdings(tmp_path, BROKER_EXPORTS[export]) == ({"AAA": 10, "000002": -3}, 2500)


def test_read_holdings_distinguishes_cash_from_cash_ticker(tmp_path):
    with pytest.raises(DataError, match=r"Write the money as \$CASH"):
        parse_holdings(tmp_path, "symbol,shares\nCASH,700\nCASH,100\n", ["CASH"])
    assert parse_holdings(tmp_path, "symbol,shares\nCASH,700\n$CASH,100\n", ["CASH"]) == ({"CASH": 700}, 100)


def test_read_holdings_rejects_shares_without_symbol(tmp_path):
    with pytest.raises(DataError, match=r"row 3: ''.*'symbol'"):
        parse_holdings(tmp_path, "symbol,shares\nAAA,7\n,900\n")


def test_read_holdings_rejects_foreign_currency_cash(tmp_path):
    with pytest.raises(DataError, match="row 3: this cash is in JPY"):
        parse_holdings(tmp_path, "symbol,shares,currency\nCASH,700,USD\nCASH,90000,JPY\n")
