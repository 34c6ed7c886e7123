"""The forecast accuracy of several runs on their common dates and symbols."""

from collections.abc import Mapping
from functools import reduce

import numpy as np
import pandas as pd

from morrow.comparison.counterparts import adjust_p_values, match_counterparts
from morrow.metrics.accuracy import compute_return_metrics
from morrow.metrics.paired import align_rank_ics, pivot_rank_ics
from morrow.metrics.seeds import list_seed_names, run_difference_test
from morrow.metrics.significance import run_diebold_mariano
from morrow.results.tables import Results
from morrow.verdict.selection import select_featured_predictor
from predictors.registry import NAIVE


def compare_forecasts(runs: Mapping[str, Results]) -> pd.DataFrame:
    """Return accuracy metrics for each predictor of `runs`, tested against its counterpart in the first run.

    `runs` maps labels to runs. Figures are means over seeds, on the dates and symbols that all predictors
    cover; the table is empty if there are none. The naive forecast is the last row, unless it is a run's
    only predictor.
    """
    keys = [(label, name) for label, run in runs.items() for name in run.predictors[:-1] or [NAIVE]]
    rows = [(label, name, False, name == select_featured_predictor(runs[label])) for label, name in keys]
    if all(name != NAIVE for _, name in keys):
        keys.append((keys[0][0], NAIVE))
        rows.append((*keys[-1], True, False))
    table = pd.DataFrame(rows, columns=["run", "predictor", "is_baseline", "is_featured"])
    table["label"] = table["predictor"] + " (" + table["run"] + ")"
    outcomes = [_get_forecast_outcomes(runs[label], name) for label, name in keys]
    cells = reduce(pd.Index.intersection, (forecasts.index for _, forecasts in outcomes)).sort_values()
    if cells.empty:
        return pd.DataFrame()
    metrics, gains = [], []
    for actual, forecasts in ((actual.loc[cells], forecasts.loc[cells]) for actual, forecasts in outcomes):
        seeds = [compute_return_metrics(actual.to_numpy(), values) for values in forecasts.to_numpy().T]
        metrics.append(pd.DataFrame(seeds).mean())
        # Gains over each run's own naive error stay comparable if the runs adjust prices differently.
        gains.append(forecasts.sub(actual, axis=0).pow(2).rsub(actual**2, axis=0).groupby("date").sum())
    table = table.join(pd.DataFrame(metrics)).assign(against=None, p_error=np.nan)
    table["p_naive"] = [run_diebold_mariano(gain.mean(axis=1).to_numpy())[1] for gain in gains]
    matches = list(match_counterparts(table, ["predictor"]))
    for index, rival in matches:
        table.loc[index, "against"] = table["label"][rival]
        table.loc[index, "p_error"] = run_difference_test(gains[index], gains[rival])[1]
    ranked = {
        index: pivot_rank_ics(runs[label], name) for index, (label, name) in enumerate(keys) if name != NAIVE
    }
    ranked = {index: ics for index, ics in ranked.items() if len(ics)}
    for horizon, aligned in (align_rank_ics(*ranked.values()) if ranked else {}).items():
        ics = dict(zip(ranked, aligned, strict=True))
        table[f"rank_ic_{horizon}"] = pd.Series({index: ics[index].mean(axis=1).mean() for index in ics})
        table[f"p_rank_ic_{horizon}"] = pd.Series(
            {
                index: run_difference_test(ics[index], ics[rival], horizon)[1]
                for index, rival in matches
                if index in ics and rival in ics
            },
            dtype=float,
        )
    table = table.assign(**{name: adjust_p_values(table, name) for name in table.filter(regex="^p_")})
    return table.assign(dates=len(gains[0]), stocks=cells.get_level_values("symbol").nunique())


def _get_forecast_outcomes(run: Results, predictor: str) -> tuple[pd.Series, pd.DataFrame]:
    """Return the actual log returns in `run`, and those of `predictor` with a column for each seed.

    Both are indexed by date and symbol, and have no missing value.
    """
    rows = run.forecasts[run.forecasts["predictor"].isin(list_seed_names(predictor, run.summary["repeats"]))]
    rows = rows.dropna(subset="actual_close").set_index(["date", "symbol"])
    first_seed = rows[rows["predictor"] == predictor]
    forecasts = rows.pivot(columns="predictor", values="forecast_return").dropna()
    return np.log(first_seed["actual_close"] / first_seed["close"]), forecasts
