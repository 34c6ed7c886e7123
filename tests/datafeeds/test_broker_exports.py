"""Brokers' exports with several tables, lots and unusual cash rows."""

import pytest

from datafeeds.common.errors import DataError
from datafeeds.readers.holdings import read_holdings
from datafeeds.settings import DataSettings

CASH_ROW = "CASH,,,500\n"
EXPORTS = {
    "record types": "Statement,Header,Field Name,Field Value\nStatement,Data,Period,2024\n"
    + "Trades,Header,DataDiscriminator,Currency,Symbol,Date/Time,Quantity,Proceeds\n"
    + "Trades,Data,Order,USD,XX,2024-01-02,1,-5\n" * 50
    + "Open Positions,Header,DataDiscriminator,Symbol,Open,Quantity,Value\n"
    "Open Positions,Data,Summary,XX,-,70,700\nOpen Positions,Data,Lot,XX,2023-01-02,50,500\n"
    "Open Positions,Data,Lot,XX,2023-05-02,20,200\nOpen Positions,Data,Summary,YY,-,8,80\n"
    "Open Positions,Data,Lot,YY,2023-01-02,8,80\nOpen Positions,Data,Summary,CASH,-,,500\n"
    "Open Positions,Total,,,,,1280\n"
    "Transfers,Header,Symbol,Date,Qty,Market Value\nTransfers,Data,ZZ,2024-01-02,3,30\n",
    "transactions below": "Symbol,Shares,Total Value,\nXX,70,700,\nYY,8,80,\nVMFXX,500,500,\n\n\n"
    "Trade Date,Investment Name,Symbol,Shares,Share Price,\n2024-01-02,X INC,XX,2,10,\n",
    "two accounts": '"Positions as of 01/15/2024"\n\n"Individual 1"\n"Symbol","Quantity","Market Value",\n'
    '"XX","60","$600",\n"Cash & Cash Investments","--","$100",\n"Account Total","--","$700",\n\n'
    '"Roth 2"\n"Symbol","Quantity","Market Value",\n"XX","10","$100",\n"YY","8","$80",\n'
    '"Cash & Cash Investments","--","$400",\n"Positions Total","--","$580",\n',
    "core position": "Symbol,Description,Quantity,Current Value,Type\nCORE**,HELD IN CORE,,$500.00,Cash,\n"
    "XX,X INC,70,$700,Cash,\nYY,Y INC,8,$80,Cash,\n",
    "dutch headers": "Product,Symbool/ISIN,Aantal,Lokale waarde,,Waarde in EUR\n"
    'CASH & CASH FUND (EUR),,,EUR,"500,00","500,00"\nX NV,XX,70,EUR,"700,00","700,00"\n'
    'Y NV,YY,8,EUR,"80,00","80,00"\n',
    "undated summary": "Symbol,Acquired,Quantity,Value\nXX,,70,700\nXX,2023-01-02,50,500\n"
    "XX,2023-05-02,20,200\nYY,,8,80\nYY,2023-01-02,8,80\n" + CASH_ROW,
    "lots without symbols": "Symbol,Acquired,Quantity,Value\nXX,,70,700\n,2023-01-02,50,500\n"
    ",2023-05-02,20,200\nYY,,8,80\n01/02/2023,,8,80\n" + CASH_ROW,
    "subtotals": "Symbol,Acquired,Quantity,Value\nXX,2023-01-02,35,350\nXX,2023-05-02,35,350\n"
    "XX Total,,70,700\nYY,2023-01-02,8,80\nYY,Total,8,80\n" + CASH_ROW,
    "lots with trade dates": "Symbol,Trade Date,Quantity,Commission,Rating\nXX,2023-01-02,50,1,Buy\n"
    "XX,2023-05-02,20,1,Buy\nYY,2023-01-02,8,1,Sell\nCASH,,500,,\n",
    "trades with plain headers": "Symbol,Shares\nXX,70\nYY,8\nCASH,500\n\n"
    "Date,Type,Symbol,Shares\n2024-01-02,Sell,ZZ,5\n",
    "undated account": "Account,Symbol,Shares,Acquired,Type\nA,XX,35,,Buy and hold\nB,XX,20,2024-01-02,\n"
    "B,XX,15,2024-02-02,\nB,YY,8,,\nB,CASH,500,,\n",
    "asset classes": "Stocks\nSymbol,Shares,Value\nXX,70,700\n\nFunds\nTicker,Units\nYY,8\nCASH,500\n",
}


@pytest.mark.parametrize("export", EXPORTS)
def test_each_position_is_counted_once(write_file, export):
    holdings = read_holdings(write_file(EXPORTS[export]), DataSettings(), ["XX", "YY"], "EUR")
    assert (holdings.shares, holdings.cash) == ({"XX": 70, "YY": 8}, 500)


def make_statement(base_currency, balances):
    cash_rows = "".join(
        f"Cash Report,Data,{label},{currency},{amount},{amount},\n"
        for currency, balance in balances.items()
        for label, amount in {"Starting Cash": 1, "Ending Cash": balance, "Ending Settled Cash": 2}.items()
    )
    return (
        "Account Information,Header,Field Name,Field Value\nAccount Information,Data,Name,A Trader\n"
        f"Account Information,Data,Base Currency,{base_currency}\n"
        f"Cash Report,Header,Currency Summary,Currency,Total,Securities,\n{cash_rows}"
        "Open Positions,Header,DataDiscriminator,Currency,Symbol,Quantity,Value\n"
        "Open Positions,Data,Summary,USD,XX,70,700\n"
    )


@pytest.mark.parametrize(
    ("base_currency", "balances"),
    [
        ("USD", {"Base Currency Summary": 500}),
        ("USD", {"Base Currency Summary": 500, "EUR": 100, "USD": 390}),
        ("EUR", {"Base Currency Summary": 450, "EUR": 0, "USD": 500}),
    ],
)
def test_cash_report_gives_ending_cash(write_file, base_currency, balances):
    path = write_file(make_statement(base_currency, balances))
    holdings = read_holdings(path, DataSettings(), ["XX"], "USD")
    assert (holdings.shares, holdings.cash) == ({"XX": 70}, 500)


def test_footnote_mark_on_stock_is_not_cash(write_file):
    holdings = read_holdings(write_file("Symbol,Shares,Value\nZZ**,7,700\n"), DataSettings())
    assert (holdings.shares, holdings.cash) == ({"ZZ**": 7}, 0)


def test_omitted_table_is_reported(write_file):
    holdings = read_holdings(write_file(EXPORTS["transactions below"]), DataSettings())
    assert holdings.ignored_rows == ("the table in rows 8 to 8",)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Kind,Symbol,Quantity\nSummary,XX,70\nLot,XX,50\n", "70 shares, but its other rows add up to 50"),
        ("Symbol,Shares\nXX,70\n\nTicker,Units\nXX,70\n", "both list XX"),
        ("Symbol,Shares\nXX,70\n\nAs of 2024-02-01\nSymbol,Shares\nXX,60\n", "another dated list"),
        ("Name,Value\nFees,1\n\nTrade Date,Symbol,Shares\n2024-01-02,XX,5\n", "none of its tables"),
        ("Fund,Symbol,Held\nX,XX,70\n\nTrade Date,Symbol,Shares\n2024-01-02,XX,5\n", "none of its tables"),
        ("Symbol/ISIN,Amount,Value\nNL0000000001,70,700\n", "named by ISIN"),
        ("Date,Symbol,Quantity\n2024-01-02,XX,9\n2024-01-05,XX,-4\n", "both bought and sold"),
        ("Symbol,Amount\nXX,5000\n", "shares or money"),
        ("Settlement Date,Symbol,Shares\n2024-01-02,XX,5\n", "'Settlement Date' shows that it lists trans"),
        ("Date,Action,Symbol,Quantity\n2024-01-02,YOU SOLD X INC,XX,5\n", "lists transactions"),
        ("Date,Side,Symbol,Quantity,Value\n2024-01-02,Buy,XX,5,50\n", "lists transactions"),
        (
            "Date,Symbol,Shares\n2024-01-02,XX,5\n2024-01-02,YY,6\n2024-01-03,XX,5\n2024-01-03,YY,6\n",
            "several dates",
        ),
        ("As Of,Symbol,Shares\n2024-01-02,XX,5\n2024-01-03,XX,5\n", "several dates"),
        ("Symbol,Acquired,Shares\nXX,,5\nXX,2024-01-02,5\n", "or be a second lot"),
        (make_statement("EUR", {"Base Currency Summary": 500}), "this cash is in EUR"),
        (EXPORTS["dutch headers"], "this cash is in EUR"),
    ],
)
def test_ambiguous_export_raises(write_file, content, message):
    with pytest.raises(DataError, match=message):
        read_holdings(write_file(content), DataSettings(), ["XX", "YY"], "USD")
