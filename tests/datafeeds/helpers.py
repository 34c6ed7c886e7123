import numpy as np
import pandas as pd

from datafeeds.common.cache import NullCache
from datafeeds.load import load_market
from datafeeds.settings import DataSettings


def load_test_market(data=(), **settings):
    return load_market(DataSettings(data=data, **settings), NullCache())


def make_daily_frame(start="2024-01-15", **columns):
    """Return a DataFrame of `columns`, indexed by consecutive weekdays from `start`."""
    length = max(np.size(values) for values in columns.values())
    return pd.DataFrame(columns, pd.bdate_range(start, periods=length, name="date"))


def get_close_ratios(market, asset_index=0):
    close = market.close[:, asset_index]
    return close[1:] / close[:-1]


def get_note_rules(market):
    return {note.rule for note in market.notes}


def get_date_strings(market):
    return list(market.dates.strftime("%Y-%m-%d"))


def assert_same_market(actual, expected):
    assert actual.symbols == expected.symbols
    assert actual.dates.equals(expected.dates)
    assert actual.get_panels().keys() == expected.get_panels().keys()
    for name, panel in actual.get_panels().items():
        np.testing.assert_array_equal(panel, expected.get_panels()[name], name)
    np.testing.assert_array_equal(actual.risk_free, expected.risk_free)
