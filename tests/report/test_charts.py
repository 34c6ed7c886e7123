"""Compares every series of every chart view with values computed from the run's CSV files."""

import numpy as np
import pandas as pd
import pytest

from morrow.report.blocks import ChartBlock
from morrow.report.figures import build_figure, build_line_trace
from morrow.report.page import build_sections
from morrow.report.sections.overview import build_overview
from morrow.verdict.outcome import Outcome, classify_outcome
from tests.report.expected_charts import EXPECTED_SERIES_BY_TITLE, strip_ablation_suffix


def collect_charts(run):
    items = [
        build_overview(run).chart,
        *(item for section_items in build_sections(run).values() for item in section_items),
    ]
    return [item for item in items if isinstance(item, ChartBlock)]


def extract_series(figure):
    for trace in figure["data"]:
        if trace.get("type") == "heatmap":
            yield from (
                (strip_ablation_suffix(name), trace["x"], row)
                for name, row in zip(trace["y"], trace["z"], strict=True)
            )
        else:
            # A grouped dot plot stores its group labels in `text`.
            x = trace["text"] if trace.get("hoverinfo") == "text+y+name" else trace["x"]
            yield (
                "index" if "dividends" in trace["name"] else strip_ablation_suffix(trace["name"]),
                x,
                trace["y"],
            )


def assert_values_match(actual, expected, message):
    if isinstance(expected[0], pd.Timestamp):
        assert list(pd.to_datetime(list(actual), format="ISO8601")) == expected, message
    elif isinstance(expected[0], str):
        assert list(actual) == expected, message
    else:
        np.testing.assert_allclose(np.asarray(actual, float), expected, 1e-6, 1e-9, err_msg=message)


def test_charts_match_csv_files(run, run_files):
    for chart in collect_charts(run):
        for view, figure in chart.views.items():
            actual, expected = (
                sorted(series_list, key=lambda series: series[0])
                for series_list in (
                    extract_series(figure),
                    EXPECTED_SERIES_BY_TITLE[chart.title](run_files, view),
                )
            )
            assert [name for name, *_ in actual] == [name for name, *_ in expected], (chart.title, view)
            for (name, *axes), (_, *expected_axes) in zip(actual, expected, strict=True):
                for values, expected_values in zip(axes, expected_axes, strict=True):
                    assert_values_match(values, expected_values, f"{chart.title}: {view}: {name}")


def test_every_axis_has_title(run):
    untitled_axes = {
        (chart.title, name)
        for chart in collect_charts(run)
        for figure in chart.views.values()
        for name, axis in figure["layout"].items()
        if "axis" in name and not axis.get("title", {}).get("text")
    }
    assert not untitled_axes


def test_only_coincident_lines_are_dashed_and_named():
    values = pd.Series([1.0, np.nan, 3.0, 2.0])
    curves = {"a<b": values, "near": values + 0.02, "same": values + 1e-6, "shifted": values.rename(np.exp)}
    figure = build_figure([build_line_trace(name, curve, "red") for name, curve in curves.items()], {}, {})
    assert [trace["line"].get("dash") for trace in figure["data"]] == [None, None, "dash", None]
    assert figure["layout"]["meta"] == {"caption": "The lines of “a<b” and “same” coincide."}


def test_saved_runs_cover_all_charts_and_account_types(get_saved_run):
    edge, intraday, ruin = map(get_saved_run, ("edge", "intraday", "ruin"))
    assert {chart.title for run in (edge, intraday, ruin) for chart in collect_charts(run)} == set(
        EXPECTED_SERIES_BY_TITLE
    )
    assert classify_outcome(edge) == Outcome.SKILL_AFTER_COSTS
    assert edge.weights["weight"].min() < 0 < edge.benchmark["risk_free"].min()
    assert intraday.summary["periods_per_year"] == pytest.approx(26 * 252, rel=0.05)
    assert ruin.results.loc[ruin.backtest_keys[0], "total_return"] == -1
