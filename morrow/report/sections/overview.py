"""The top of the report: the verdict's opening, one chart, the evidence and the caveats."""

from typing import NamedTuple

from morrow.formatting import format_count, get_bar_name
from morrow.report.blocks import ChartBlock
from morrow.report.equity_curves import (
    build_benchmark_curves,
    build_curves_by_strategy,
    select_baseline_curves,
)
from morrow.report.figures import build_line_trace, build_time_series_figure
from morrow.report.labels import get_account_labels
from morrow.report.lookup_data import list_exclusion_reasons
from morrow.report.sections.returns import build_equity_axis
from morrow.report.sections.signal import build_error_reduction_chart
from morrow.report.tear_sheet.render import get_tear_sheet_paths
from morrow.results.tables import Results
from morrow.verdict.headline import describe_headline
from morrow.verdict.selection import select_featured_key


class ReportOverview(NamedTuple):
    """The content above the report's first section.

    Attributes:
        opening: The sentences under the headline.
        chart: The featured account's equity or, without a backtest, the reduction in squared error.
        scope: The universe, the test period and the cost assumptions.
        tear_sheet_path: The relative path of the featured account's tear sheet, if it has one.
        evidence: The verdict's remaining sentences, apart from the caveats.
        caveats: The limitations of the result.
    """

    opening: list[str]
    chart: ChartBlock
    scope: str
    tear_sheet_path: str | None
    evidence: list[str]
    caveats: list[str]


def build_overview(run: Results) -> ReportOverview:
    """Return the overview of `run`.

    The opening sentences are regenerated, because the first run format does not store them.
    """
    opening_sentences, caveats = describe_headline(run), run.summary.get("caveats", [])
    evidence = [sentence for sentence in run.verdict[1:] if sentence not in opening_sentences + caveats]
    return ReportOverview(
        opening_sentences,
        _build_equity_chart(run) if run.backtest_keys else build_error_reduction_chart(run),
        _format_scope(run),
        get_tear_sheet_paths(run).get(select_featured_key(run)) if run.backtest_keys else None,
        evidence,
        caveats,
    )


def _build_equity_chart(run: Results) -> ChartBlock:
    """Return the chart of the featured account's equity against its baselines."""
    pair, name = next(iter(get_account_labels(run).items()))
    curves = build_curves_by_strategy(run).get(pair[1]) or build_benchmark_curves(run)
    featured_curve = curves[0]
    baseline_curves = [curve for curve in select_baseline_curves(curves) if curve is not featured_curve]
    traces = [build_line_trace(name, featured_curve.equity, featured_curve.colour, 2.4, zorder=1)]
    traces += [build_line_trace(curve.name, curve.equity, curve.colour, 1.3) for curve in baseline_curves]
    return ChartBlock(
        "The account's value after costs",
        "",
        {"": build_time_series_figure(traces, build_equity_axis([featured_curve, *baseline_curves]), 340)},
    )


def _format_scope(run: Results) -> str:
    """Return sentences that state the stock count, the test period and the transaction costs."""
    summary, settings = run.summary, run.settings
    folds_text = format_count(run.folds["fold"].nunique(), "fold")
    tested_count = list_exclusion_reasons(run).count("")
    text = (
        f"{format_count(tested_count, 'stock')}, out of sample from {summary['test_start']} to "
        f"{summary['last_date']} ({format_count(summary['test_bars'], get_bar_name(run))} in {folds_text})."
    )
    if untested_count := summary["stocks"] - tested_count:
        text += f" Another {untested_count:,} in the data could not be tested."
    if run.backtest_keys:
        spread_clause = (
            ", or half the bid-ask spread if that is more" if settings.slippage_bps is None else ""
        )
        text += (
            f" Each purchase or sale pays {settings.commission_bps:g} bp in commission. It also pays "
            f"{settings.min_slippage_bps:g} bp in slippage{spread_clause}."
        )
        if settings.buy_tax_bps:
            text += f" Each purchase pays a duty of {settings.buy_tax_bps:g} bp."
        if settings.sell_tax_bps:
            text += f" Each sale pays a duty of {settings.sell_tax_bps:g} bp."
    return text
