"""The convergence of tuners: the best score so far against the number of evaluations."""

import pandas as pd

from morrow.metrics.seeds import Repeats


def compute_convergence(trials: pd.DataFrame, repeats: Repeats) -> dict[str, pd.DataFrame]:
    """Return each predictor's best screening score in `trials`, summarized over its seeds and `repeats`.

    A seed's curve is the median over its searches, one for each fold and symbol. Where an older run did not
    record `evaluations`, each row counts as one.
    """
    search_columns = ["predictor", "fold", "symbol"]
    trials = trials[trials["stage"] == "screen"].sort_values(["generation", "trial"], kind="stable")
    if trials["evaluations"].isna().all():
        trials = trials.assign(evaluations=trials.groupby(search_columns).cumcount() + 1)
    curves = {}
    for predictor, rows in trials.groupby(trials["predictor"].replace(repeats), sort=False):
        scores = rows.groupby(["evaluations", *search_columns])["validation_score"].min()
        best_scores = scores.unstack(search_columns).sort_index().cummin().ffill()
        curves[str(predictor)] = summarize_curves(best_scores.T.groupby("predictor").median().T)
    return curves


def summarize_curves(curves: pd.DataFrame) -> pd.DataFrame:
    """Return the `median`, `min` and `max` of `curves`, shape (evaluations, seeds), in each row."""
    return pd.DataFrame({name: curves.agg(name, axis=1) for name in ("median", "min", "max")})
