"""The labels, display order and colours of a run's predictors and accounts."""

import numpy as np
import pandas as pd

from morrow.formatting import format_pair_name
from morrow.metrics.paired import list_ablations
from morrow.report.figures import GREY, get_palette_colour
from morrow.report.run_cache import cache_by_run
from morrow.results.tables import BacktestKey, Results
from morrow.verdict.selection import Finding, select_featured_key, select_featured_predictor
from predictors.registry import NAIVE

FINDING_LABELS = {
    Finding.BETTER: "better",
    Finding.WORSE: "worse",
    Finding.SAME: "the same",
    Finding.INSIGNIFICANT: "within luck",
}


@cache_by_run
def get_predictor_labels(run: Results) -> dict[str, str]:
    """Return the label of each predictor of `run`, with the featured predictor first.

    An ablation's label includes its kind, as in "ridge (untuned)".
    """
    ablation_labels = {ablation: f"{ablation} ({relation})" for _, ablation, relation in list_ablations(run)}
    return {
        name: ablation_labels.get(name, name) for name in (select_featured_predictor(run), *run.predictors)
    }


@cache_by_run
def get_account_labels(run: Results) -> dict[BacktestKey, str]:
    """Return the label of each account of `run`, with the featured account first."""
    labels, pairs = (
        get_predictor_labels(run),
        run.backtest_keys and [select_featured_key(run), *run.backtest_keys],
    )
    return {pair: format_pair_name((labels[pair[0]], pair[1])) for pair in pairs}


def get_predictor_colour(run: Results, predictor: str) -> str:
    """Return the colour of `predictor` in the charts of `run`. The naive predictor is grey."""
    return GREY if predictor == NAIVE else get_palette_colour(run.predictors.index(predictor))


def label_predictor_rows(run: Results, table: pd.DataFrame) -> pd.DataFrame:
    """Return `table` sorted in the predictor order of `run`, with `label` and `role` columns.

    Rows of the replicates that `--seeds` adds are dropped.
    """
    return _label_rows(table, pd.Index(table["predictor"]), get_predictor_labels(run))


def label_account_rows(run: Results, table: pd.DataFrame) -> pd.DataFrame:
    """Return `table` sorted in the account order of `run`, with `label` and `role` columns.

    Rows of the replicates that `--seeds` adds are dropped.
    """
    return _label_rows(
        table, pd.MultiIndex.from_frame(table[["predictor", "strategy"]]), get_account_labels(run)
    )


def _label_rows(table: pd.DataFrame, keys: pd.Index, labels: dict) -> pd.DataFrame:
    """Sort `table` by the order of its `keys` in `labels`, drop the rest, and add `label` and `role`."""
    if table.empty:
        return table.assign(label="", role="")
    label_indices = pd.Index(list(labels)).get_indexer(keys)
    row_indices = np.argsort(label_indices, kind="stable")[(label_indices < 0).sum() :]
    table, label_indices = table.iloc[row_indices], label_indices[row_indices]
    roles = np.where(
        (label_indices == 0) & label_indices.any(),
        "featured",
        np.where(table["predictor"] == NAIVE, "baseline", ""),
    )
    return table.assign(label=pd.Index(list(labels.values())).take(label_indices), role=roles)
