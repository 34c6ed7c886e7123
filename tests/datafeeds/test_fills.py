"""Brokers' exports of the same two trades are read alike, and overlapping exports count each trade once."""

import numpy as np
import pandas as pd
import pytest

from datafeeds.common.errors import DataError
from datafeeds.readers.fills import read_fills
from datafeeds.settings import DataSettings
from morrow.live.fill_import import merge_fills

PERIOD = pd.Timestamp("2024-03-01"), pd.Timestamp("2024-03-12")
EXPORTS = {
    "plain": "date,symbol,shares,price,commission\n2024-03-04,AAA,1200,10.5,1.5\n2024-03-05,BBB,-30,20,2\n",
    "statement": """Statement,Header,Field Name,Field Value
Statement,Data,Period,"March 4, 2024 - March 5, 2024"
Open Positions,Header,DataDiscriminator,Asset Category,Currency,Symbol,Quantity,Cost Price,Close Price,Value
Open Positions,Data,Summary,Stocks,USD,AAA,1200,10.5,11,13200
Trades,Header,DataDiscriminator,Asset Category,Currency,Symbol,Date/Time,Quantity,T. Price,C. Price,Comm/Fee
Trades,Data,Order,Stocks,USD,AAA,"2024-03-04, 09:30:01","1,200",10.5,11,-1.5
Trades,Data,Trade,Stocks,USD,AAA,"2024-03-04, 09:30:01","1,200",10.5,11,-1.5
Trades,SubTotal,,Stocks,USD,AAA,,"1,200",,,-1.5
Trades,Data,Trade,Stocks,USD,BBB,"2024-03-05, 09:30:01",-30,20,21,-2
Trades,Data,ClosedLot,Stocks,USD,BBB,2023-01-05,30,15,,
Trades,Data,Trade,Forex,USD,EUR.USD,"2024-03-05, 09:30:01",100,1.1,,-2
Trades,Total,,Stocks,USD,,,,,,-3.5
""",
    "flex": """Symbol,Buy/Sell,DateTime,Quantity,TradePrice,IBCommission,IBCommissionCurrency,ClosePrice
AAA,BUY,20240304;093001,1200,10.5,-1.5,USD,11\nBBB,SELL,20240305;093001,-30,20,-2,USD,21\n""",
    "actions": """"Transactions for account X as of 03/06/2024"
"Date","Action","Symbol","Description","Quantity","Price","Fees & Comm","Amount"
"03/06/2024 as of 03/04/2024","Buy","AAA","A INC","1,200","$10.50","$1.50","-$12,601.50"
"03/05/2024","Qualified Dividend","AAA","A INC","","","","$3.00"
"03/05/2024","Stock Split","CCC","C INC","10","$4.00","",""
"03/05/2024","Sell","BBB","B INC","30","$20.00","$2.00","$598.00"
Transactions Total,"","","","","","","-$12,000.50"
""",
    "prose": """\n\nRun Date,Action,Symbol,Type,Quantity,Price ($),Commission ($),Fees ($),Settlement Date
 03/04/2024, YOU BOUGHT A INC (AAA) (Cash), AAA,Cash,1200,10.5,1.5,,03/06/2024
 03/05/2024, YOU SOLD B INC (BBB) (Cash), BBB,Cash,-30,20,1.5,0.5,03/07/2024\n
"The data and information in this spreadsheet is provided to you solely for your use."\n""",
    "net amounts": """Activity Date,Settle Date,Instrument,Trans Code,Quantity,Price,Amount
3/4/2024,3/6/2024,AAA,Buy,1200,$10.50,"($12,601.50)"\n3/5/2024,3/6/2024,AAA,BTO,1,$1.00,($100.00)
3/5/2024,3/7/2024,BBB,Sell,30,$20.00,$598.00\n""",
    "orders": """Name,Symbol,Side,Status,Filled,Total Qty,Price,Avg Price,Placed Time,Filled Time,Fees
A,AAA,Buy,Cancelled,1200,2000,@11,10.5,03/01/2024 20:00:00 EST,03/04/2024 09:30:01 EST,1.5
C,CCC,Buy,Cancelled,0,10,@11,,03/01/2024 20:00:00 EST,,
B,BBB,Sell,Filled,30,30,@19,20,03/04/2024 20:00:00 EST,03/05/2024 09:30:01 EST,2\n""",
    "units": """\
Action,Time,ISIN,Ticker,No. of shares,Price / share,Currency (Price / share),Fee,Currency (Fee)
Market buy,2024-03-04 14:30:01,US0000000001,AAA,1200,10.5,USD,1.5,USD
Dividend (Ordinary),2024-03-04 15:00:00,US0000000001,AAA,5,0.2,USD,,
Limit sell,2024-03-05 14:30:01,US0000000002,BBB,30,20,USD,2,USD\n""",
    "german": "Datum;Typ;Ticker;Anzahl;Kurs;Gebühren\n04.03.2024;Kauf;AAA;1.200;10,50;1,50\n"
    "05.03.2024;Verkauf;BBB;30;20,00;2,00\n",
    "chinese": """成交日期,成交时间,证券代码,买卖标志,成交价格,成交数量,成交金额,佣金,印花税
20240304,09:30:01,AAA,证券买入,10.5,1200,12600,1.5,0\n20240305,09:30:01,BBB,证券卖出,20,30,600,1.4,0.6\n""",
}


def read_text(text, tmp_path):
    (tmp_path / "fills.csv").write_text(text, encoding="utf-8")
    return read_fills(tmp_path / "fills.csv", DataSettings(), PERIOD)


@pytest.mark.parametrize("layout", EXPORTS)
def test_layouts_give_the_same_trades(layout, tmp_path):
    fills = read_text(EXPORTS[layout], tmp_path)
    assert fills[["date", "symbol"]].to_numpy().tolist() == [["2024-03-04", "AAA"], ["2024-03-05", "BBB"]]
    np.testing.assert_allclose(fills[["shares", "price", "commission"]], [[1200, 10.5, 1.5], [-30, 20, 2]])


def test_header_alone_has_no_trades(tmp_path):
    assert read_text("date,symbol,shares,price\n", tmp_path).empty


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("symbol,shares,price\nAAA,1,2\n", "no date column"),
        ("date,symbol,side,shares,price\n2024-03-04,AAA,Köp,1,2\n", "row 2: 'köp' is neither"),
        ("date,symbol,shares,price\n2024-03-04,AAA,1,\n", "row 2: this trade lacks"),
        ("date,symbol,shares,price\n2024-03-04,,1,2\n", "row 2: this trade lacks"),
        ("date,symbol,shares,price,amount\n2024-03-04,AAA,1,2,-2\n2024-03-04,B,1,2,\n", "row 3: this trade"),
        ("date,symbol,shares,price\n07/08/2024,AAA,1,2\n", "--date-order"),
    ],
)
def test_ambiguous_export_is_refused(text, message, tmp_path):
    with pytest.raises(DataError, match=message):
        read_text(text, tmp_path)


@pytest.mark.parametrize(
    ("stored", "imported", "expected_shares"),
    [
        ({"": [10, 10]}, {"": [10]}, 20),
        ({"": [10]}, {"": [10, 10]}, 20),
        ({"": [10, 20]}, {"": [30]}, 30),
        ({"time=1": [10], "time=2": [20]}, {"time=2": [20], "time=3": [5]}, 35),
        ({"time=1": [10], "time=2": [20]}, {"time=1": [30]}, 30),
        ({"time=9:30:01": [10]}, {"time=9:30": [10], "time=9:40": [5]}, 15),
    ],
    ids=["older", "equal-parts", "summed", "overlapping", "summed-with-time", "reformatted"],
)
def test_merge_counts_each_trade_once(stored, imported, expected_shares):
    common = {"date": "2024-03-04", "symbol": "AAA", "price": 1.0, "commission": np.nan}
    exports = (
        [common | {"key": key, "shares": count} for key, counts in export.items() for count in counts]
        for export in (stored, imported)
    )
    assert sum(row["shares"] for row in merge_fills(*exports)[0]) == expected_shares
