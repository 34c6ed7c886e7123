"""Paired tests, date by date: each tuner against its rivals, and family against family."""

from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import combinations

import numpy as np
import pandas as pd

from morrow.metrics.inference import adjust_holm
from morrow.metrics.seeds import list_seed_names, run_difference_test
from morrow.results.tables import Results, create_empty_table
from morrow.settings.catalogue import RANDOM_SEARCH

UNTUNED, SEARCHED_AT_RANDOM, OTHER_TUNER, FAMILY = "untuned", "random search", "tuner", "family"
"""The values of the `relation` column: what the rival is to the predictor."""
ERROR, RANKING = "error", "rank_ic"
"""The values of the `measure` column."""
Match = tuple[str, str, str]
"""A predictor, its rival, and their relation."""


def map_tuned_models(run: Results) -> dict[str, str]:
    """Return the model name of each tuned predictor of `run`. A tuner's name has no dash."""
    searched = set(run.trials["predictor"])
    return {name: name.rpartition("-")[0] or name for name in run.predictors if name in searched}


def list_ablations(run: Results) -> list[Match]:
    """Return each tuned predictor of `run` matched with its untuned and random-search counterparts."""
    matches = [
        (name, rival, relation)
        for name, model in map_tuned_models(run).items()
        for rival, relation in ((model, UNTUNED), (f"{model}-{RANDOM_SEARCH}", SEARCHED_AT_RANDOM))
        if rival != name and rival in run.predictors
    ]
    rivals = {rival for _, rival, _ in matches}
    return [match for match in matches if match[0] not in rivals]


def build_paired_table(run: Results) -> pd.DataFrame:
    """Return the rows of `paired_tests.csv` for `run`. A positive gain favours the predictor."""
    matches, models = list_ablations(run), map_tuned_models(run)
    contenders = [name for name in run.beats_naive if name not in {rival for _, rival, _ in matches}]
    matches += [
        (name, rival, OTHER_TUNER if name in models and models[name] == models.get(rival) else FAMILY)
        for name, rival in combinations(contenders, 2)
    ]
    return run_matches(run, matches)


def run_matches(run: Results, matches: Sequence[Match]) -> pd.DataFrame:
    """Return the paired tests of `matches` between predictors of `run`, pooled over their seeds."""
    if not matches:
        return create_empty_table("paired_tests")
    errors = _compute_squared_errors(run)
    rows = [(*match, *test) for match in matches for test in _run_paired_tests(run, errors, *match[:2])]
    table = pd.DataFrame(rows, columns=create_empty_table("paired_tests").columns.drop("p_adjusted"))
    questions = table["p_value"].groupby(table["relation"] == FAMILY)
    return table.assign(
        p_adjusted=questions.transform(lambda p: adjust_holm(p.to_numpy(float), run.settings.tries))
    )


@np.errstate(all="ignore")
def _compute_squared_errors(run: Results) -> pd.DataFrame:
    """Return squared errors of log returns, indexed by date and symbol, with a column per seed."""
    names = [*run.beats_naive, *run.summary["repeats"]]
    rows = run.forecasts[run.forecasts["predictor"].isin(names)]
    squares = (np.log(rows["actual_close"] / rows["close"]) - rows["forecast_return"]) ** 2
    table = rows.assign(square=squares).pivot(index=["date", "symbol"], columns="predictor", values="square")
    return table.reindex(columns=names)


def _run_paired_tests(run: Results, errors: pd.DataFrame, predictor: str, rival: str) -> Iterator[tuple]:
    """Yield the tests of squared error and rank IC. Stocks are correlated, so a date is one observation."""
    seeds, rival_seeds = (list_seed_names(name, run.summary["repeats"]) for name in (predictor, rival))
    daily = errors[seeds + rival_seeds].dropna().groupby(level="date").sum()
    with np.errstate(all="ignore"):
        root_errors = np.sqrt(daily.sum())
        gain = 1 - root_errors[seeds].mean() / root_errors[rival_seeds].mean()
        yield ERROR, 1, len(daily), gain, *run_difference_test(daily[rival_seeds], daily[seeds])
    ranked = align_rank_ics(pivot_rank_ics(run, predictor), pivot_rank_ics(run, rival))
    for horizon, (ics, rival_ics) in list(ranked.items())[:1]:
        gain = (ics.mean(axis=1) - rival_ics.mean(axis=1)).mean()
        yield RANKING, horizon, len(ics), gain, *run_difference_test(ics, rival_ics, horizon)


def pivot_rank_ics(run: Results, predictor: str) -> pd.DataFrame:
    """Return the rank ICs of `predictor` in `run`, indexed by horizon and date, with a column per seed."""
    seeds = list_seed_names(predictor, run.summary["repeats"])
    rows = run.signal_by_date[run.signal_by_date["predictor"].isin(seeds)]
    return rows.pivot(index=["horizon", "date"], columns="predictor", values="rank_ic")


def align_rank_ics(*tables: pd.DataFrame) -> dict[int, list[pd.DataFrame]]:
    """Return `tables`, from `pivot_rank_ics`, on their common dates, by common horizon in order."""
    index = reduce(pd.Index.intersection, (table.index for table in tables)).sort_values()
    return {int(horizon): [table.loc[index].loc[horizon] for table in tables] for horizon in index.unique(0)}
