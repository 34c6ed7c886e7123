"""The Tuning section: ablation tests, search convergence and the selected hyperparameters."""

import json
import re
from collections.abc import Iterator

import numpy as np
import pandas as pd

from datafeeds.market import POOLED_SYMBOL
from morrow.metrics.convergence import compute_convergence
from morrow.metrics.paired import FAMILY, map_tuned_models
from morrow.report.blocks import (
    PREDICTOR_COLUMN,
    STOCK_COLUMN,
    ChartBlock,
    Figure,
    SectionItem,
    TableBlock,
    TableColumn,
)
from morrow.report.figures import (
    build_axis,
    build_band_trace,
    build_figure,
    build_line_trace,
    build_reference_line,
)
from morrow.report.labels import get_predictor_colour, label_predictor_rows
from morrow.report.sections.predictors import build_paired_test_table
from morrow.results.tables import Results
from morrow.verdict.evidence import describe_tuner_tests

SEARCH_KEY_COLUMNS = ["predictor", "fold", "symbol"]
LOSS_COLUMNS = [
    TableColumn("screening_loss", "Screening loss", ".4f"),
    TableColumn("final_loss", "Final loss", ".4f"),
    TableColumn("training_error", "Training error", ".4f"),
]
MODEL_COLUMNS = [
    TableColumn("parameter_count", "Parameters", ",.0f"),
    TableColumn("settings", "Settings", "prose"),
]


def build_tuning_section(run: Results) -> Iterator[SectionItem]:
    """Yield the ablation tests, convergence chart, finalists and chosen settings of `run`, if it tuned."""
    trials = label_predictor_rows(run, run.trials)
    if trials.empty:
        return
    tests = run.paired_tests[run.paired_tests["relation"] != FAMILY]
    yield from describe_tuner_tests(run)
    if tests.empty:
        yield "This run cannot tell. Add --ablate to test each tuner against no tuning and random search."
    yield build_paired_test_table(run, "Against no tuning and other searches", tests)
    trials = trials.assign(
        model=trials["predictor"].map(map_tuned_models(run)),
        start=trials["fold"].map(run.folds.groupby("fold")["start"].first()),
        on_weights=_is_weight_search(trials),
    )
    trials["view"] = trials["model"].astype(str) + ", fold " + trials["fold"].astype(str)
    searches = trials[trials["stage"] == "screen"].groupby("view", sort=False)
    views = {str(view): _build_convergence_figure(run, rows) for view, rows in searches}
    note = (
        "The line shows the lowest validation loss that screening had found so far, where the naive "
        "forecast scores 1. With a model for each stock, it is the median over the stocks. With --seeds, "
        "it is the median over the seeds, in a band from the lowest to the highest. The best of "
        "many tries looks good by chance, so this is no evidence of skill."
    )
    yield ChartBlock("Convergence", note, views, menu="Search")
    yield from _build_finalist_tables(run, _select_finalists(run, trials))


def _is_weight_search(trials: pd.DataFrame) -> pd.Series:
    """Return a mask of the `trials` whose tuner trains weights, as in ANFIS, not hyperparameters.

    Such a search records one training error per generation, with constant hyperparameters.
    """
    has_one_trial_per_generation = (
        (trials["generation"] == trials["trial"]).groupby(trials["predictor"]).transform("all")
    )
    return has_one_trial_per_generation & (
        trials.groupby(SEARCH_KEY_COLUMNS)["settings"].transform("nunique") == 1
    )


def _build_convergence_figure(run: Results, trials: pd.DataFrame) -> Figure:
    """Return a figure of the best loss so far in the searches of `trials`, against the evaluations."""
    traces, bands = [], []
    fold_trials = run.trials[run.trials["fold"].isin(trials["fold"].unique())]
    curves = compute_convergence(fold_trials, run.summary["repeats"])
    for predictor, name in trials.drop_duplicates("predictor")[["predictor", "label"]].to_numpy():
        curve, colour = curves[predictor], get_predictor_colour(run, predictor)
        traces.append(build_line_trace(name, curve["median"], colour, 2))
        traces[-1]["line"]["shape"] = "hv"
        if (curve["min"] < curve["max"]).any():
            bands.append(build_band_trace(name, curve["min"], curve["max"], colour))
    is_weight_search = trials["on_weights"].all()
    yaxis = build_axis("Training error" if is_weight_search else "Screening loss", hoverformat=".4f")
    scores = pd.concat([trace["y"] for trace in traces])
    # Limit the range, so that a diverged first trial does not compress the other scores.
    low, high = min(scores.min(), 1.0), max(scores.quantile(0.9), 1.0)
    if np.isfinite(high) and scores.max() > high + 3 * (high - low) > high:
        yaxis["range"] = [float(low - 0.1 * (high - low)), float(high + (high - low))]
    counts_generations = is_weight_search and trials["evaluations"].isna().all()
    xaxis = build_axis("Generations" if counts_generations else "Evaluations")
    return build_figure(
        bands + traces, xaxis, yaxis, shapes=[build_reference_line(y=1)], hovermode="x unified"
    )


def _protects_untuned_settings(run: Results) -> bool:
    """Return whether the searches of `run` kept trial 0 unless another beat it by more than noise.

    Runs that did not record `evaluations` predate that rule.
    """
    return run.settings.protocol == "default" and bool(run.trials["evaluations"].notna().any())


def _select_finalists(run: Results, trials: pd.DataFrame) -> pd.DataFrame:
    """Return one row for each finalist in `trials`, with its loss at each stage and its settings as text.

    A search that does not retrain its finalists is represented by its best and chosen trials, and by any
    untuned settings that they had to beat.
    """
    trial_key_columns, is_final = [*SEARCH_KEY_COLUMNS, "trial"], trials["stage"] == "final"
    search_keys = [trials[name] for name in SEARCH_KEY_COLUMNS]
    is_best = trials["validation_score"].groupby(search_keys).rank(method="first") == 1
    is_untuned = (trials["trial"] == 0) & _protects_untuned_settings(run)
    is_compared = trials["chosen"].astype(bool) | ((is_best | is_untuned) & ~trials["on_weights"])
    finalists = trials[is_final | (is_compared & ~is_final.groupby(search_keys).transform("any"))]
    screening_losses = trials[~is_final].groupby(trial_key_columns)["validation_score"].min()
    finalists = finalists.join(screening_losses.rename("screening_loss"), on=trial_key_columns)
    return finalists.assign(
        chosen=finalists["chosen"].astype(bool),
        symbol=finalists["symbol"].mask(finalists["symbol"] == POOLED_SYMBOL),
        screening_loss=finalists["screening_loss"].mask(finalists["on_weights"]),
        final_loss=finalists["validation_score"].where(finalists["stage"] == "final"),
        training_error=finalists["validation_score"].where(finalists["on_weights"]),
        settings=[
            format_active_hyperparameters(json.loads(text), run.settings.epochs) or None
            for text in finalists["settings"]
        ],
    )


def _build_finalist_tables(run: Results, finalists: pd.DataFrame) -> Iterator[TableBlock]:
    """Yield the table that compares each search's `finalists`, and the table of the chosen ones."""
    note = (
        "These are the candidates among which each search chose. The curve above ends at the lowest "
        "screening loss, or at its median over stocks and seeds."
    )
    if finalists["final_loss"].notna().any():
        note += " Screening trains a network briefly, and its final loss comes from training it in full."
    if _protects_untuned_settings(run):
        note += (
            " Trial 0 is the untuned settings, which stay unless a finalist beats them by more than noise. "
            "A plug-in that lacks a default for a searched hyperparameter has no such trial."
        )
    else:
        note += " The finalist with the lowest loss is chosen."
    compared = finalists[~finalists["on_weights"]]
    yield TableBlock(
        "Final round",
        note,
        compared.assign(
            role=np.where(compared["chosen"], "featured", ""),
            chosen=np.where(compared["chosen"], "yes", "no"),
        ),
        [
            PREDICTOR_COLUMN,
            STOCK_COLUMN,
            TableColumn("trial", "Trial", "d"),
            *LOSS_COLUMNS,
            TableColumn("chosen", "Chosen", str),
            *MODEL_COLUMNS,
        ],
        menu="Search",
    )
    yield TableBlock(
        "Chosen settings",
        "",
        finalists[finalists["chosen"]].assign(role="", view=""),
        [
            PREDICTOR_COLUMN,
            TableColumn("fold", "Fold", "d"),
            TableColumn("start", "From", "date"),
            STOCK_COLUMN,
            *LOSS_COLUMNS,
            *MODEL_COLUMNS,
        ],
        is_collapsed=True,
    )


def format_active_hyperparameters(hyperparameters: dict, epochs_override: int | None) -> str:
    """Return the `hyperparameters` that affect the model, as comma-separated names and values.

    A search also samples values for layers beyond the network's depth, which are omitted. So is
    "epochs" when `epochs_override`, the value of `--epochs`, is not None.
    """

    def is_inactive(name: str) -> bool:
        """Return whether hyperparameter `name` belongs to an unused layer, or is an overridden `epochs`."""
        layer_match = re.fullmatch(r"(\D+)(\d+)", name)
        if (
            layer_match
            and f"{layer_match[1]}0" in hyperparameters
            and isinstance(hyperparameters.get("layers"), int)
        ):
            return int(layer_match[2]) >= hyperparameters["layers"]
        return name == "epochs" and epochs_override is not None

    return ", ".join(
        f"{name} {value:.3g}" if isinstance(value, float) else f"{name} {value}"
        for name, value in hyperparameters.items()
        if not is_inactive(name)
    )
