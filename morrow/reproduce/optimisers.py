"""The Bi-RNN paper's comparison of optimisers, at equal budgets and with the minima moved off centre."""

import math
from collections.abc import Mapping, Sequence
from itertools import product

import numpy as np
import pandas as pd
from scipy.optimize import differential_evolution
from scipy.stats import wilcoxon

from datafeeds.common.errors import SettingsError, report_plugin_errors
from morrow.metrics.convergence import summarize_curves
from morrow.metrics.inference import SIGNIFICANCE_LEVEL, adjust_holm
from morrow.reproduce import optimisers_published as published
from morrow.reproduce.classic_functions import BENCHMARK_FUNCTIONS, CostFunction
from morrow.reproduce.tables import CONVERGENCE_TITLE
from morrow.settings.catalogue import load_tuner
from morrow.settings.plugins import get_short_name
from predictors.workers import Workers
from tuners.base import Tuner, minimise

POPULATION_SIZE = 30
RANDOM_SEARCH, DIFFERENTIAL_EVOLUTION = "random", "scipy-de"
PROPOSED_TUNER = "msoa"
CHECKPOINT_COUNT = 50
FRAMES = ("centred", "shifted")
TIE_TOLERANCE = 1e-6  # Errors below this count as equal.
PUBLISHED_RELATIVE_PRECISION = 0.005  # The paper prints three significant digits.


def run_benchmark(
    seed: int,
    workers: Workers,
    run_count: int = 15,
    budget: int = 15_000,
    tuners: Sequence[str] = (),
) -> dict[str, pd.DataFrame]:
    """Run each optimiser on the centred and shifted benchmark functions, and return tables by title.

    Args:
        seed: The seed from which each run's seed is derived.
        workers: The pool that executes the runs.
        run_count: Independent runs of each optimiser on each function.
        budget: Function evaluations in each run.
        tuners: Registry names or plug-ins, to run beside MSOA, SO, random search and differential evolution.
    """
    classes: dict[str, type[Tuner] | None] = {}
    for reference in dict.fromkeys([PROPOSED_TUNER, "so", *tuners]):
        if (name := get_short_name(reference)) in (*classes, RANDOM_SEARCH, DIFFERENTIAL_EVOLUTION):
            raise SettingsError(f"More than one tuner is called {name}. Rename your own.")
        classes[name] = load_tuner(reference)
    classes |= {RANDOM_SEARCH: load_tuner("nas"), DIFFERENTIAL_EVOLUTION: None}
    methods = list(classes)
    cases = list(product(FRAMES, BENCHMARK_FUNCTIONS, methods))
    seeds = np.random.SeedSequence(seed).generate_state(run_count).tolist()
    curves = dict(zip(cases, workers.map(_run_case, (classes, seeds, budget), cases), strict=True))
    best_values = pd.DataFrame(
        [curve.iloc[-1].to_numpy() for curve in curves.values()],
        index=pd.MultiIndex.from_tuples(cases, names=["frame", "function", "method"]),
    )
    means, deviations, medians = (
        best_values.agg(statistic, axis=1)
        .unstack()
        .reindex(index=list(product(FRAMES, BENCHMARK_FUNCTIONS)), columns=methods)
        for statistic in ("mean", "std", "median")
    )
    errors = medians.sub(_get_true_minima(), axis=0, level="function").clip(lower=0)
    p_values, wins = run_rank_tests(best_values.sub(_get_true_minima(), axis=0, level="function"))
    convergence = {
        (f"{key}, {frame}", method): summarize_curves(
            (curve - BENCHMARK_FUNCTIONS[key].minimum).clip(lower=TIE_TOLERANCE)
        )
        for (frame, key, method), curve in curves.items()
        if frame == "shifted"
    }
    return {
        "Summary of the 23 functions, by median error": _summarise_errors(errors).join(wins),
        "Centred functions: mean best value": _join_published_figures(
            means.loc["centred"], published.MEANS, "mean"
        ),
        "Shifted functions: mean best value": _add_function_columns(means.loc["shifted"]),
        "Centred functions: standard deviation": _join_published_figures(
            deviations.loc["centred"], published.DEVIATIONS, "deviation"
        ),
        "Shifted functions: standard deviation": _add_function_columns(deviations.loc["shifted"]),
        "Median error": errors,
        "P-values against MSOA (Wilcoxon, corrected for the 23 functions)": p_values.reindex(errors.index),
        CONVERGENCE_TITLE: pd.concat(convergence, names=["problem", "method"]),
        "Published figures that cannot be right": find_impossible_figures(),
    }


def find_impossible_figures() -> pd.DataFrame:
    """Return the published means below the true minimum, and deviations too large for their means."""
    rows = []
    for (key, function), (column_index, optimiser) in product(
        BENCHMARK_FUNCTIONS.items(), enumerate(published.OPTIMISERS)
    ):
        mean, deviation = published.MEANS[key][column_index], published.DEVIATIONS[key][column_index]
        excess_over_minimum = mean + PUBLISHED_RELATIVE_PRECISION * abs(mean) - function.minimum
        # For a given mean, the deviation is largest when all runs but one reach the minimum.
        max_deviation = math.sqrt(published.RUN_COUNT) * excess_over_minimum
        if excess_over_minimum < 0:
            rows.append((key, optimiser, "mean", mean, f"at least {function.minimum:.3g}"))
        elif deviation * (1 - PUBLISHED_RELATIVE_PRECISION) > max_deviation:
            rows.append((key, optimiser, "deviation", deviation, f"at most {max_deviation:.3g}"))
    columns = ["function", "optimiser", "figure", "published", "must be"]
    return pd.DataFrame(rows, columns=columns).set_index("function")


def _run_case(
    context: tuple[Mapping[str, type[Tuner] | None], list[int], int], case: tuple[str, str, str]
) -> pd.DataFrame:
    """Return the best value so far, shape (checkpoints, seeds), in the `case` (frame, function, method).

    `context` holds each method's tuner class, the seeds and the budget.
    """
    (classes, seeds, budget), (frame, key, method) = context, case
    function = BENCHMARK_FUNCTIONS[key]
    checkpoints = np.unique(np.linspace(1, budget, CHECKPOINT_COUNT).round().astype(int))
    curves = []
    for seed in seeds:
        cost_function = function.make_cost_function(seed, frame == "shifted")
        costs = _record_costs(classes[method], cost_function, function.dimensions, budget, seed)
        curves.append(np.fmin.accumulate(costs)[np.minimum(checkpoints, len(costs)) - 1])
    return pd.DataFrame(np.transpose(curves), pd.Index(checkpoints, name="evaluations"))


def _record_costs(
    tuner_class: type[Tuner] | None, cost_function: CostFunction, dimensions: int, budget: int, seed: int
) -> np.ndarray:
    """Return, in order, each cost that `tuner_class` evaluates. `None` selects differential evolution."""
    batches = []

    def record_batch(points: np.ndarray) -> np.ndarray:
        batches.append(cost_function(points))
        return batches[-1].copy()

    if tuner_class is None:
        run_differential_evolution(record_batch, dimensions, budget, seed)
    else:
        with report_plugin_errors():
            minimise(tuner_class(dimensions, POPULATION_SIZE, budget, seed), record_batch)
    return np.concatenate(batches)


def run_rank_tests(errors: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Test each method in `errors` against the proposed tuner, pairing the runs, which are its columns.

    Returns the corrected p-values of Wilcoxon's signed-rank test by frame and function, and the numbers of
    functions on which each method is significantly better and worse.
    """
    errors = errors.clip(lower=TIE_TOLERANCE)
    leads = errors.drop(PROPOSED_TUNER, level="method").rsub(errors.xs(PROPOSED_TUNER, level="method"))
    leads = leads[leads.any(axis=1)]
    p_values = pd.Series(wilcoxon(leads, axis=1, method="asymptotic").pvalue, leads.index)
    p_values = p_values.groupby(["frame", "method"]).transform(lambda p: adjust_holm(p.to_numpy()))
    signs = np.sign(leads.median(axis=1)).where(p_values < SIGNIFICANCE_LEVEL)
    wins = pd.DataFrame(
        {f"better than {PROPOSED_TUNER}": signs > 0, f"worse than {PROPOSED_TUNER}": signs < 0}
    )
    return p_values.unstack("method"), wins.groupby(["frame", "method"]).sum()


def run_differential_evolution(cost_function: CostFunction, dimensions: int, budget: int, seed: int) -> float:
    """Return the lowest value of `cost_function` on [-1, 1]^`dimensions` that differential evolution finds.

    It uses SciPy's default strategy with `seed`, without polishing. It makes `budget` evaluations,
    and stops earlier only if the whole population has the same cost.
    """
    rng = np.random.default_rng(seed)
    result = differential_evolution(
        lambda columns: cost_function(columns.T),
        [(-1, 1)] * dimensions,
        init=rng.uniform(-1, 1, (POPULATION_SIZE, dimensions)),
        maxiter=budget // POPULATION_SIZE - 1,
        tol=0,
        polish=False,
        vectorized=True,
        updating="deferred",
        rng=rng,
    )
    return float(result.fun)


def _get_true_minima() -> pd.Series:
    """Return each benchmark function's global minimum, by key."""
    return pd.Series({key: function.minimum for key, function in BENCHMARK_FUNCTIONS.items()})


def _add_function_columns(table: pd.DataFrame) -> pd.DataFrame:
    """Return `table` with each function's name and global minimum as its first columns."""
    names = [function.name for function in BENCHMARK_FUNCTIONS.values()]
    return pd.DataFrame({"name": names, "minimum": _get_true_minima()}).join(table).rename_axis("function")


def _join_published_figures(
    table: pd.DataFrame, published_figures: Mapping[str, tuple[float, ...]], statistic: str
) -> pd.DataFrame:
    """Join `published_figures` to `table`, flagging optimisers whose published `statistic` is impossible."""
    paper = pd.DataFrame.from_dict(published_figures, orient="index", columns=list(published.OPTIMISERS))
    impossible = find_impossible_figures()
    flagged_optimisers = (
        impossible[impossible["figure"] == statistic].groupby("function")["optimiser"].agg(" ".join)
    )
    flagged_optimisers = flagged_optimisers.reindex(paper.index, fill_value="")
    return _add_function_columns(table).join(paper.add_prefix("paper ")).assign(impossible=flagged_optimisers)


def _summarise_errors(errors: pd.DataFrame) -> pd.DataFrame:
    """Return each method's mean rank and its counts of functions where it is best or beats random search.

    Rows are (frame, method); a frame is "centred" or "shifted". Errors below `TIE_TOLERANCE` tie.
    """
    floored_errors = errors.clip(lower=TIE_TOLERANCE)
    columns = {
        "mean rank": floored_errors.rank(axis=1).groupby("frame").mean(),
        "best or tied": floored_errors.eq(floored_errors.min(axis=1), axis=0).groupby("frame").sum(),
        "beats random": floored_errors.lt(floored_errors[RANDOM_SEARCH], axis=0).groupby("frame").sum(),
    }
    return pd.DataFrame({title: table.stack() for title, table in columns.items()})
