"""The Predictors section: comparisons with the naive forecast and between predictors."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from datafeeds.market import POOLED_SYMBOL
from morrow.formatting import format_count, format_number, format_p_value, get_bar_name
from morrow.metrics.accuracy import PRICE_METRICS
from morrow.metrics.inference import SIGNIFICANCE_LEVEL
from morrow.metrics.paired import ERROR, FAMILY
from morrow.metrics.significance import CONFIDENCE_SET_SIZE
from morrow.report.blocks import PREDICTOR_COLUMN, SectionItem, TableBlock, TableColumn
from morrow.report.labels import FINDING_LABELS, get_predictor_labels, label_predictor_rows
from morrow.report.sections.folds import build_fold_accuracy_chart
from morrow.report.sections.stocks import ERROR_METRIC_COLUMNS
from morrow.results.tables import Results
from morrow.verdict.selection import Finding
from predictors.registry import NAIVE

SEED_STATISTIC_HEADINGS = {"mean": "Mean", "sd": "Standard deviation", "min": "Lowest", "max": "Highest"}
SEED_METRIC_LABELS = {
    "rmse_vs_naive": "RMSE over naive",
    "ic": "Next-close IC",
    "sharpe": "Sharpe ratio",
    "cagr": "CAGR",
}


def build_predictors_section(run: Results) -> Iterator[SectionItem]:
    """Yield the leaderboard, paired tests, seed statistics and accuracy metrics of `run`."""
    yield _build_leaderboard(run)
    family_tests = run.paired_tests[run.paired_tests["relation"] == FAMILY]
    yield build_paired_test_table(run, "Family against family", family_tests)
    yield _build_seed_table(run)
    note = (
        "Stocks trade at different prices, so their errors cannot simply be added up. For MSE, RMSE, MAE, "
        "Theil's U and SD, each forecast is first rescaled as if that day's close had been 100."
    )
    pooled = label_predictor_rows(run, run.pooled_accuracy.reset_index())
    yield TableBlock(
        "The papers' metrics, over all stocks",
        note,
        pooled,
        [PREDICTOR_COLUMN, *ERROR_METRIC_COLUMNS],
        is_collapsed=True,
    )
    yield _build_metric_deviation_table(run)
    yield build_fold_accuracy_chart(run)


def _build_leaderboard(run: Results) -> TableBlock:
    """Return the table of each predictor's out-of-sample accuracy and significance."""
    table = label_predictor_rows(run, run.significance.join(run.pooled_accuracy, on="predictor"))
    shortest_horizon_rows = run.signal.sort_values("horizon").drop_duplicates("predictor")
    table["tradable_ic"] = table["predictor"].map(shortest_horizon_rows.set_index("predictor")["ic"])
    return TableBlock(
        "The next close, out of sample",
        "RMSE is the root mean squared error, and a ratio under 1 is better than the naive forecast. The "
        "p-value is the chance of so large a lead by luck, allowing for the number of predictors. A "
        "predictor is ruled out if, with 90% confidence, it is not the best one here. The hit rate is how "
        "often it called the direction right. Next-close IC is the correlation of its forecasts with the "
        "returns to the next close, pooled over all stocks and dates. Tradable IC is the figure under "
        "Signal, at the shortest horizon: it scores the separate forecast of the return that an order could "
        "earn. The interval columns show how often the close fell within the forecast's range, which should "
        "be about 80% and 95% of the time.",
        table.assign(
            beats=table["beats_naive"].map({True: "yes", False: "no"}).mask(table["predictor"] == NAIVE)
        ),
        [
            PREDICTOR_COLUMN,
            TableColumn("rmse_vs_naive", "RMSE over naive", ".4f"),
            TableColumn("p_adjusted", "p", format_p_value),
            TableColumn("beats", "Beats naive", str),
            TableColumn("mcs_p_value", "Ruled out", lambda p: "no" if p > CONFIDENCE_SET_SIZE else "yes"),
            TableColumn("hit_rate", "Hit rate", ".1%"),
            TableColumn("ic", "Next-close IC", ".3f"),
            TableColumn("tradable_ic", "Tradable IC", ".3f"),
            TableColumn("coverage_80", "In the 80% interval", ".1%"),
            TableColumn("coverage_95", "In the 95% interval", ".1%"),
            TableColumn("count", "Forecasts", ",d"),
        ],
    )


def build_paired_test_table(run: Results, title: str, tests: pd.DataFrame) -> TableBlock:
    """Return a table headed `title` that shows `tests`, a subset of the paired tests of `run`."""
    labels, rows = get_predictor_labels(run), []
    for test in tests.to_dict("records"):
        is_error, horizon_text = test["measure"] == ERROR, format_count(test["horizon"], get_bar_name(run))
        finding = (
            (Finding.BETTER if test["gain"] > 0 else Finding.WORSE)
            if test["p_adjusted"] < SIGNIFICANCE_LEVEL
            else Finding.INSIGNIFICANT
        )
        formatted_cells = {
            "label": labels[test["predictor"]],
            "rival": labels[test["rival"]],
            "measure": "RMSE of the next close" if is_error else f"Rank IC over {horizon_text}",
            "gain": format_number(test["gain"], "+.3%" if is_error else "+.4f"),
            "finding": None if np.isnan(test["p_adjusted"]) else FINDING_LABELS[finding],
        }
        rows.append(test | formatted_cells)
    return TableBlock(
        title,
        "Each row compares two predictors on the dates that both forecast. A positive gain means a lower "
        "error or a higher IC. The p-value allows for the number of rows in this table. Training involves "
        "chance, and with --seeds the p-value allows for that too.",
        pd.DataFrame(rows),
        [
            PREDICTOR_COLUMN,
            TableColumn("rival", "Against"),
            TableColumn("finding", "Finding"),
            TableColumn("measure", "Measure"),
            TableColumn("gain", "Gain", str),
            TableColumn("t", "t", ".1f"),
            TableColumn("p_adjusted", "p", format_p_value),
        ],
    )


def _build_metric_deviation_table(run: Results) -> TableBlock:
    """Return the table of the papers' metrics by predictor, each as its mean and deviation over seeds."""
    columns = {column.name: column for column in ERROR_METRIC_COLUMNS}
    rows: dict[str, dict[str, str]] = {}
    for row in run.seeds[run.seeds["metric"].isin(columns)].dropna(subset="sd").to_dict("records"):
        mean, deviation = (columns[row["metric"]].format_cell(row[name])[1] for name in ("mean", "sd"))
        cells = rows.setdefault(row["predictor"], {"predictor": row["predictor"]})
        cells[row["metric"]] = f"{mean} ± {deviation}"
    return TableBlock(
        "The papers' metrics, over seeds",
        "Each cell gives the mean and the standard deviation over the seeds.",
        label_predictor_rows(run, pd.DataFrame(rows.values(), columns=["predictor", *columns])),
        [PREDICTOR_COLUMN, *(column._replace(style=str) for column in columns.values())],
    )


def _build_seed_table(run: Results) -> TableBlock:
    """Return the table of each metric's mean, standard deviation and range across seeds."""
    table = label_predictor_rows(run, run.seeds[~run.seeds["metric"].isin(["hit_rate", *PRICE_METRICS])])
    table = table.assign(role="")
    metric_labels = [
        SEED_METRIC_LABELS.get(metric, metric.replace("rank_ic_", "Rank IC over "))
        for metric in table["metric"]
    ]
    return TableBlock(
        "Spread over seeds",
        "Each predictor was tuned and trained several times, with different random seeds. A lead that is "
        "smaller than this spread may be only chance.",
        table.assign(
            metric=metric_labels, strategy=table["strategy"].mask(table["strategy"] == POOLED_SYMBOL)
        ),
        [
            PREDICTOR_COLUMN,
            TableColumn("metric", "Metric"),
            TableColumn("strategy", "Strategy"),
            TableColumn("seeds", "Seeds", "d"),
            *(TableColumn(name, heading, ".4f") for name, heading in SEED_STATISTIC_HEADINGS.items()),
        ],
    )
