"""Renders the report as one HTML page that works offline."""

from collections.abc import Callable, Iterable
from copy import copy
from typing import NamedTuple

from plotly.offline import get_plotlyjs

from morrow.metrics.seeds import average_seeds
from morrow.report.blocks import ReportBlock, SectionItem
from morrow.report.lookup_data import build_lookup_payload
from morrow.report.packing import ArrayPacker
from morrow.report.sections.allocator import build_allocator_section
from morrow.report.sections.attribution import build_attribution_section
from morrow.report.sections.costs import build_costs_section
from morrow.report.sections.holdings import build_holdings_section
from morrow.report.sections.latest_forecasts import build_latest_forecasts_section
from morrow.report.sections.overview import build_overview
from morrow.report.sections.predictors import build_predictors_section
from morrow.report.sections.provenance import build_provenance_section
from morrow.report.sections.returns import build_returns_section
from morrow.report.sections.round_trips import build_round_trips_section
from morrow.report.sections.signal import build_signal_section
from morrow.report.sections.stocks import build_stocks_section
from morrow.report.sections.tuning import build_tuning_section
from morrow.report.templating import TEMPLATE_ENVIRONMENT
from morrow.results.tables import Results


class ReportSection(NamedTuple):
    """A section of the report.

    Attributes:
        name: The navigation label. Its lower-case form is the section's HTML id.
        question: The heading.
        build_items: Yields the section's blocks and paragraphs for a run.
        requires_backtest: Whether a forecast-only run omits the section.
    """

    name: str
    question: str
    build_items: Callable[[Results], Iterable[SectionItem]]
    requires_backtest: bool = False


SECTIONS = (
    ReportSection("Returns", "Did it pay?", build_returns_section, requires_backtest=True),
    ReportSection("Costs", "What did trading cost?", build_costs_section, requires_backtest=True),
    ReportSection("Signal", "Is there a signal?", build_signal_section),
    ReportSection("Attribution", "Where did the returns come from?", build_attribution_section),
    ReportSection("Predictors", "Which predictor is better?", build_predictors_section),
    ReportSection("Tuning", "Did the tuner help?", build_tuning_section),
    ReportSection(
        "Allocator", "Did tuning the allocator help?", build_allocator_section, requires_backtest=True
    ),
    ReportSection("Stocks", "How was each stock forecast?", build_stocks_section),
    ReportSection("Holdings", "What was held and traded?", build_holdings_section, requires_backtest=True),
    ReportSection("Trades", "Which trades paid?", build_round_trips_section, requires_backtest=True),
    ReportSection("Tomorrow", "What is forecast next?", build_latest_forecasts_section),
    ReportSection("Record", "What was done to the data?", build_provenance_section),
)


def build_sections(run: Results) -> dict[ReportSection, list[SectionItem]]:
    """Return the non-empty items of each section for `run`, omitting sections that have none."""
    run = average_seeds(run)
    applicable_sections = (
        section for section in SECTIONS if run.backtest_keys or not section.requires_backtest
    )
    return {
        section: items
        for section in applicable_sections
        if (items := list(filter(None, section.build_items(run))))
    }


def render_report(run: Results) -> str:
    """Return the HTML report of `run`, with its data, styles and scripts embedded."""
    run = copy(run)  # The values of `cache_by_run` are freed with this copy.
    overview, sections, packer = build_overview(run), build_sections(run), ArrayPacker()
    items = [overview.chart, *(item for section_items in sections.values() for item in section_items)]
    blocks = [item for item in items if item and isinstance(item, ReportBlock)]
    payload = packer.pack_arrays(
        {"blocks": [block.build_payload() for block in blocks], "lookup": build_lookup_payload(run)}
    )
    return TEMPLATE_ENVIRONMENT.get_template("report.html").render(
        run=run,
        overview=overview,
        sections=sections,
        payload=payload,
        array_indices=packer.array_indices,
        plotly_source=get_plotlyjs(),
    )
