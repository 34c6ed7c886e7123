"""The sentences that open a comparison."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from morrow.comparison.trading_table import MIN_SHARPE_DIFFERENCE
from morrow.formatting import format_list, format_number, format_p_clause, format_probability
from morrow.metrics.inference import SIGNIFICANCE_LEVEL
from morrow.metrics.performance import INDEX_PAIR
from morrow.verdict.selection import MIN_DEFLATED_SHARPE
from strategies.registry import EQUAL_WEIGHT

_MAX_DESCRIBED_PAIRS = 3


def describe_forecasts(table: pd.DataFrame) -> Iterator[str]:
    """Yield sentences on how the later runs' predictors in `table` differ from their counterparts."""
    if table.empty:
        yield "They share no stock, so their forecasts are not compared."
        return
    rows = table.set_index("label")
    pairs = rows.dropna(subset="against")
    measures = {"rmse_vs_naive": ("p_error", "an error of {:.4f} times the naive forecast's", ".4f")}
    for name in pairs.filter(regex="^p_rank_ic_").dropna(axis=1, how="all").columns[:1]:
        template = f"a {name.rpartition('_')[2]}-bar rank IC of {{:.3f}}"
        measures[name.removeprefix("p_")] = (name, template, ".3f")
    figures = rows.filter(regex="^(rmse_vs_naive|ic|rank_ic_.*)$")
    is_same = np.isclose(
        figures.loc[pairs.index], figures.loc[pairs["against"]], rtol=1e-9, atol=0, equal_nan=True
    ).all(axis=1)
    if is_same.all():
        yield "Corresponding forecasts score the same on every measure, so none is better."
        return
    for name, (p_column, template, spec) in measures.items():
        differences = pairs[name] - rows[name][pairs["against"]].to_numpy()
        different = pairs[differences.abs() > 1e-9].sort_values(p_column, kind="stable")
        for label, row in different.head(1).iterrows():
            rival_figure = format_number(rows[name][row["against"]], spec)
            yield (
                f"{label} has {template.format(row[name])}, against {rival_figure} for {row['against']}"
                f"{_format_significance_clause(row[p_column])}.{_count_clear_differences(pairs[p_column])}"
            )
    if rows["p_naive"].notna().any():
        winners = rows.index[rows["p_naive"] < SIGNIFICANCE_LEVEL].tolist()
        yield (
            f"The naive forecast is clearly beaten by {format_list(winners, _MAX_DESCRIBED_PAIRS)}."
            if winners
            else "No predictor clearly beats the naive forecast."
        )


def describe_trading(table: pd.DataFrame, trial_count: int) -> tuple[list[str], list[str]]:
    """Return sentences on the accounts in `table`, and the labels of the accounts that they name.

    They compare each later run's featured account, and the one that differs most clearly, with its
    counterpart, and then the best account with its baselines.
    `trial_count` is the number of trials behind the deflated Sharpe ratios.
    """
    rows, sentences, labels = table.set_index("label"), [], []
    candidates = rows[~rows["is_baseline"]]
    pairs = candidates.dropna(subset="against")
    described = pairs[pairs["is_featured"]].sort_values("sharpe", ascending=False, kind="stable")
    clearest = pairs[pairs["p_value"] < SIGNIFICANCE_LEVEL].nsmallest(1, "p_value")
    described = described.index[: _MAX_DESCRIBED_PAIRS - len(clearest)].union(clearest.index, sort=False)
    for label, row in pairs.loc[described].iterrows():
        sentences.append(_describe_pair(row, rows.loc[row["against"]]))
        labels += [row["against"], str(label)]
    if len(pairs) > len(sentences):
        sentences[-1] += _count_clear_differences(pairs["p_value"])
    if candidates["sharpe"].notna().any():
        is_best = candidates["sharpe"] > candidates["sharpe"].max() - MIN_SHARPE_DIFFERENCE
        best = candidates[is_best].iloc[0]
        baselines = rows[rows["is_baseline"] & (rows["run"] == best["run"])]
        baselines = baselines[baselines["strategy"].isin([best["strategy"], EQUAL_WEIGHT, INDEX_PAIR[1]])]
        figures = [f"{format_number(value)} for {label}" for label, value in baselines["sharpe"].items()]
        sentences.append(
            f"Baselines aside, {best.name} {'shares' if is_best.sum() > 1 else 'has'} the highest Sharpe "
            f"ratio, {format_number(best['sharpe'])}"
            + (f"; its baselines have {format_list(figures)}." if figures else ".")
        )
        sentences += _describe_skill(best, trial_count)
        labels += [str(best.name), *baselines.index]
    return sentences, list(dict.fromkeys(labels))


def _describe_pair(account: pd.Series, rival: pd.Series) -> str:
    """Compare the Sharpe ratio of `account` with that of `rival`, or their returns if one has none."""
    if np.isnan(account["sharpe"] + rival["sharpe"]):
        total_return, rival_return = (format_number(row["total_return"], ".1%") for row in (account, rival))
        return f"{account.name} returned {total_return}, against {rival_return} for {rival.name}."
    sharpe = format_number(account["sharpe"])
    if abs(account["sharpe_difference"]) < MIN_SHARPE_DIFFERENCE:
        return f"{account.name} has the same Sharpe ratio as {rival.name}, {sharpe}."
    return (
        f"{account.name} has a Sharpe ratio of {sharpe}, against {format_number(rival['sharpe'])} for "
        f"{rival.name}{_format_significance_clause(account['p_value'])}."
    )


def _describe_skill(account: pd.Series, trial_count: int) -> Iterator[str]:
    """Say whether `account` shows skill: in its own run's verdict, and then among `trial_count` trials."""
    if pd.isna(account["has_skill"]):
        yield "Its run holds no current test of that account's skill, so this is no evidence of any."
    elif not account["has_skill"]:
        yield "Its own run's verdict does not credit it with skill after costs, and neither does this rank."
    elif pd.notna(probability := account["deflated_sharpe"]):
        yield (
            f"Its own run's verdict credits it with skill after costs. Counting every try ({trial_count:,}), "
            f"the deflated Sharpe ratio of its active return is {format_probability(probability)}, so it "
            f"{'is more than' if probability >= MIN_DEFLATED_SHARPE else 'could be just'} the best of that "
            "many flukes."
        )


def _format_significance_clause(p_value: float) -> str:
    """Return a clause on whether a difference with `p_value` is significant, or "" if that is NaN."""
    if np.isnan(p_value):
        return ""
    likelihood = "is unlikely to" if p_value < SIGNIFICANCE_LEVEL else "could"
    return f"; that difference {likelihood} be luck ({format_p_clause(p_value)})"


def _count_clear_differences(p_values: pd.Series) -> str:
    """Return a sentence that counts the significant `p_values`, or "" for one pair or no test."""
    if len(p_values) < 2 or p_values.isna().all():
        return ""
    return f" Clear differences: {(p_values < SIGNIFICANCE_LEVEL).sum()} of {len(p_values)} pairs."
