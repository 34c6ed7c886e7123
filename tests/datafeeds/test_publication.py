"""The date from which each value of an exogenous series is used."""

import numpy as np
import pandas as pd
import pytest

from datafeeds.common.errors import DataError
from datafeeds.readers.external_forecasts import read_forecasts
from datafeeds.settings import DataSettings
from tests.datafeeds.helpers import load_test_market

PRICES = pd.DataFrame({"AAA": 10.0}, pd.date_range("2022-01-01", "2025-12-31"))


@pytest.fixture
def load_first_uses(write_file):
    """A function that maps each value of the only series in `content` to the first date that shows it."""

    def load_series(content, **settings):
        market = load_test_market(PRICES, exog=write_file(content), **settings)
        (panel,) = market.exog.values()
        series = pd.Series(panel[:, 0], market.dates.strftime("%Y-%m-%d")).dropna().drop_duplicates()
        return dict(zip(series, series.index, strict=True))

    return load_series


@pytest.mark.parametrize(
    ("dates", "published", "expected"),
    [
        (("2023-10-01", "2024-01-01"), "2024-01-01", "2024-06-29"),
        (("2023-10-01", "2024-01-01"), "2024-03-30", "2024-06-29"),
        (("2023-10-01", "2024-01-01"), "2024-04-02", "2024-04-02"),
        (("2024-02-01", "2024-03-01"), "2024-03-08", "2024-05-15"),
        (("2024-02-29", "2024-03-31"), "2024-03-31", "2024-03-31"),
        (("2024-03-04", "2024-03-11"), "2024-03-12", "2024-03-24"),
        (("2024-03-04", "2024-03-18"), "2024-03-26", "2024-04-07"),
        (("2024-03-04", "2024-03-05"), "2024-03-05", "2024-03-05"),
    ],
)
def test_publication_date_inside_period_is_ignored(load_first_uses, dates, published, expected):
    content = f"date,available_date,eps\n{dates[0]},,0\n{dates[1]},{published},1\n"
    assert load_first_uses(content)[1] == expected


@pytest.mark.parametrize("extra_dates", [["2022-03-28"], ["2023-06-27"], ["2023-06-01", "2023-06-29"]])
def test_extra_rows_do_not_shorten_lag(load_first_uses, extra_dates):
    ends = pd.date_range("2022-03-31", periods=10, freq="QE").union(pd.to_datetime(extra_dates))
    content = "period_end,eps\n" + "".join(f"{end:%Y-%m-%d},{index}\n" for index, end in enumerate(ends))
    assert list(load_first_uses(content).values()) == list((ends + pd.Timedelta(days=90)).astype(str))


def test_drop_in_frequency_lengthens_lag_at_once(load_first_uses):
    ends = [*pd.date_range("2023-01-31", periods=12, freq="ME"), pd.Timestamp("2024-03-31")]
    content = "period_end,eps\n" + "".join(f"{end:%Y-%m-%d},{index}\n" for index, end in enumerate(ends))
    first_uses = load_first_uses(content)
    assert (first_uses[11], first_uses[12]) == ("2024-02-14", "2024-06-29")


def test_restatements_use_latest_publication_date(load_first_uses):
    content = (
        "ts_code,ann_date,f_ann_date,end_date,roe\n"
        "AAA,20230420,,20230331,1\n"
        "AAA,20230815,20230922,20230630,2\n"
        "AAA,20230815,20231009,20230630,3\n"
        "AAA,20231025,20231025,20230930,4\n"
        "AAA,20231204,20231204,20230331,5\n"
    )
    assert load_first_uses(content) == {1: "2023-04-20", 2: "2023-09-22", 3: "2023-10-09", 4: "2023-10-25"}


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("date,period_end,eps\n2023-04-05,2023-03-31,0\n2023-11-20,2023-06-30,1\n", "2023-11-20"),
        ("date,period_end,eps\n2023-04-05,2023-03-31,0\n2023-07-05,2023-06-30,1\n", "2023-09-28"),
        ("start,end,eps\n2023-07-01,2023-09-30,0\n2023-01-01,2023-12-31,1\n", "2024-04-29"),
        ("year,quarter,filed,eps\n2023,Q1,2023-05-02,0\n2023,Q2,2023-08-03,1\n", "2023-08-03"),
        ("year,month,cpi\n2024,2,0\n2024,3,1\n", "2024-05-15"),
        ("fiscal,filed,eps\n2023-03-31,2023-05-02,0\n2023-06-30,2023-06-03,1\n", "2023-09-28"),
        ("filed,eps\n2023-05-02,0\n2023-08-03,1\n", "2023-08-03"),
        (
            "realtime_start,realtime_end,date,gdp\n2023-07-27,9999-12-31,2023-04-01,1\n,,2023-01-01,0\n",
            "2023-07-27",
        ),
    ],
)
def test_every_known_date_column_is_used(load_first_uses, content, expected):
    assert load_first_uses(content)[1] == expected


@pytest.mark.parametrize(
    ("header", "cell"),
    [("seen", "2023-11-20"), ("seen", "20231120"), ("seen", "20.11.2023"), ("seen_date", "45250")],
)
def test_unknown_date_column_raises_until_named(load_first_uses, header, cell):
    content = f"period_end,{header},eps\n2023-03-31,,0\n2023-06-30,{cell},1\n"
    with pytest.raises(DataError, match=f"--columns published={header}"):
        load_first_uses(content)
    assert load_first_uses(content, columns=(f"published={header}",))[1] == "2023-11-20"
    assert load_first_uses(content, columns=(f"ignore={header}",))[1] == "2023-09-28"


def test_numbers_in_range_of_serial_dates_stay_series():
    exog = pd.DataFrame({"dow": [45250, 45260], "sales": [1.7e9, 1.8e9], "fy": 2023}, PRICES.index[:2])
    panels = load_test_market(PRICES, exog=exog).exog
    np.testing.assert_array_equal([panel[-1, 0] for panel in panels.values()], [45260, 1.8e9, 2023])


def test_monthly_column_in_daily_table_gets_monthly_lag():
    exog = pd.DataFrame({"oil": np.arange(91.0), "cpi": np.nan}, pd.date_range("2024-01-01", "2024-03-31"))
    exog.loc[exog.index.is_month_start, "cpi"] = [0, 1, 2]
    market = load_test_market(PRICES, exog=exog)
    first_uses = {name: market.dates[panel[:, 0] == 2][0] for name, panel in market.exog.items()}
    assert first_uses == {"oil": pd.Timestamp("2024-01-04"), "cpi": pd.Timestamp("2024-05-15")}


def test_second_date_column_of_forecasts_raises_until_named(write_file):
    path = write_file("date,made,symbol,forecast_return\n2024-01-16,2024-01-15,AAA,0.01\n")
    market = load_test_market(PRICES)
    with pytest.raises(DataError, match="--columns date=made"):
        read_forecasts(path, market, DataSettings())
    forecasts = read_forecasts(path, market, DataSettings(columns=("date=made",)))
    assert market.dates[forecasts.forecast_bar_indices].tolist() == [pd.Timestamp("2024-01-15")]
