"""The Record section: data repairs, trading events, hyperparameters and library versions."""

from collections.abc import Iterator

import pandas as pd

from datafeeds.market import POOLED_SYMBOL
from morrow.formatting import format_list
from morrow.report.blocks import ACCOUNT_COLUMN, PREDICTOR_COLUMN, SectionItem, TableBlock, TableColumn
from morrow.report.labels import label_account_rows, label_predictor_rows
from morrow.report.sections.tuning import format_active_hyperparameters
from morrow.results.tables import Results

MAX_NOTE_COUNT = 5000


def build_provenance_section(run: Results) -> Iterator[SectionItem]:
    """Yield the data notes, trading events, model configurations, data hash and versions of `run`."""
    yield from run.summary["notes"]
    if run.notes.empty:
        yield "The data needed no repair."
    notes = run.notes.head(MAX_NOTE_COUNT)
    yield TableBlock(
        "Sources and repairs",
        f"These are the first {MAX_NOTE_COUNT:,} in notes.csv." if len(run.notes) > MAX_NOTE_COUNT else "",
        notes.assign(
            symbol=[symbol if isinstance(symbol, str) and symbol else "all" for symbol in notes["symbol"]]
        ),
        [
            TableColumn("symbol", "Stock"),
            TableColumn("rule", "Rule"),
            TableColumn("detail", "What was done", "prose"),
        ],
    )
    events = label_account_rows(run, run.events).groupby(["label", "kind"], sort=False)
    yield TableBlock(
        "Trading events",
        "These are the times when trading did not go as planned, such as an order that could not be filled "
        "or a limit that was exceeded. The file events.csv lists each one.",
        events.agg(times=("date", "size"), date=("date", "first"), detail=("detail", "first")).reset_index(),
        [
            ACCOUNT_COLUMN,
            TableColumn("kind", "Event"),
            TableColumn("times", "Times", ",d"),
            TableColumn("date", "First", "date"),
            TableColumn("detail", "Its detail", "prose"),
        ],
        is_collapsed=True,
    )
    yield _build_model_table(run)
    provenance = {"data hash": run.summary["data_hash"], **run.summary["versions"]}
    yield TableBlock(
        "Data hash and versions",
        "The hash is a fingerprint of the data, so two runs on the same data have the same one. To repeat "
        "this run, add --config and the path of this folder's settings.toml to the command.",
        pd.DataFrame(provenance.items(), columns=["name", "value"]),
        [TableColumn("name", "Name"), TableColumn("value", "Value")],
        is_collapsed=True,
    )


def _build_model_table(run: Results) -> TableBlock:
    """Return the table of each model's hyperparameters and features in each fold.

    It is empty for the first run format, which stores only the hyperparameters that a tuner chose.
    """
    rows = [
        {
            **fold,
            "predictor": predictor,
            "symbols": None if fold["symbols"] == [POOLED_SYMBOL] else format_list(fold["symbols"], 3),
            "settings": format_active_hyperparameters(fold["settings"], run.settings.epochs) or None,
            "inputs": ", ".join(fold["inputs"]),
        }
        for predictor, folds in run.summary.get("model_settings", {}).items()
        for fold in folds
    ]
    return TableBlock(
        "Each model's settings and inputs",
        "",
        label_predictor_rows(run, pd.DataFrame(rows or {"predictor": []})).assign(role=""),
        [
            PREDICTOR_COLUMN,
            TableColumn("fold", "Fold", "d"),
            TableColumn("symbols", "Stocks"),
            TableColumn("settings", "Settings", "prose"),
            TableColumn("inputs", "Inputs", "prose"),
            TableColumn("factors", "Factors", "d"),
        ],
        is_collapsed=True,
    )
