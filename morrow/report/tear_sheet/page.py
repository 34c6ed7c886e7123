"""Fills the tear sheet's template. Importing this module loads QuantStats and Matplotlib."""

import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd

from morrow.report.tear_sheet.dated_returns import DatedReturns
from morrow.report.tear_sheet.drawing import SERIES_COLOURS, X_PIXELS, Y_PIXELS, draw_plot
from morrow.report.tear_sheet.metrics import (
    QUANTSTATS_VERSION,
    MetricRow,
    compute_metric_groups,
    compute_relative_metrics,
)
from morrow.report.tear_sheet.plots import build_plot_specs
from morrow.report.templating import TEMPLATE_ENVIRONMENT

MONTH_NAMES = ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"]


def render_statistics_pages(accounts: Sequence[DatedReturns], benchmark: DatedReturns) -> list[str]:
    """Return the HTML page of the metrics, plots and drawdowns of each of `accounts` against `benchmark`."""
    # A constant benchmark or a ruined account leaves some ratios undefined, which are shown as n/a.
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        benchmark_groups = compute_metric_groups(benchmark)
        return [_render_page(account, benchmark, benchmark_groups) for account in accounts]


def _render_page(
    account: DatedReturns, benchmark: DatedReturns, benchmark_groups: list[list[MetricRow]]
) -> str:
    """Return the page of `account` against `benchmark`, whose metrics are `benchmark_groups`."""
    groups = zip(benchmark_groups, compute_metric_groups(account), strict=True)
    return TEMPLATE_ENVIRONMENT.get_template("tearsheet.html").render(
        account=account,
        benchmark=benchmark,
        charts=[(plot, draw_plot(plot)) for plot in build_plot_specs(account, benchmark)],
        x_pixels=X_PIXELS,
        y_pixels=Y_PIXELS,
        colours=SERIES_COLOURS,
        metric_groups=[list(zip(*group_pair, strict=True)) for group_pair in groups if group_pair[0]],
        relative_metrics=compute_relative_metrics(account, benchmark),
        yearly_returns=pd.DataFrame(
            {"benchmark": benchmark.compound_by_period("Y"), "account": account.compound_by_period("Y")}
        ),
        monthly_returns=_pivot_monthly_returns(account.compound_by_period("M")),
        drawdown_periods=account.drawdown_periods.head(10).to_dict("records"),
        quantstats_version=QUANTSTATS_VERSION,
    )


def _pivot_monthly_returns(monthly_returns: pd.Series) -> pd.DataFrame:
    """Return a table of shape (years, 12), with NaN outside the test where QuantStats would show zero."""
    months = pd.PeriodIndex(monthly_returns.index)
    table = (
        monthly_returns.groupby([months.year, months.month]).first().unstack().reindex(columns=range(1, 13))
    )
    return table.set_axis(MONTH_NAMES, axis=1)
