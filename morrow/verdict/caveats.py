"""Caveats: the facts about a run that could mislead a reader of its verdict."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from datafeeds.forecasts import MAX_PLAUSIBLE_CORRELATION
from datafeeds.market import POOLED_SYMBOL
from morrow.formatting import format_list, format_number, format_pair_name, format_rounded_amount
from morrow.metrics.capacity import MAX_CAPPED_SHARE, MAX_PERFORMANCE_LOSS
from morrow.metrics.seeds import average_seeds
from morrow.results.tables import BacktestKey, Results, uses_forecasts
from morrow.verdict.selection import select_featured_key, select_featured_predictor
from strategies.simulation.write_offs import COLLAPSE_RECOVERY

MIN_REPORTED_SPREAD_COST = 0.001  # of equity a year
MIN_REPORTED_WRITE_OFF_SHARE = 0.001
MIN_REPORTED_ROUNDING = 0.05
SUSPECT_ERROR_RATIO = 0.98
MIN_SUSPECT_T = 4
MAX_PLAUSIBILITY_HORIZON = 5
"""A plausible correlation grows with the square root of the horizon, up to this many bars."""


def _describe_trading_assumptions(run: Results) -> Iterator[str]:
    """Yield the caveats on spreads, capacity, lot rounding and delisting returns."""
    if not run.backtest_keys or "capacity" not in run.performance:
        return
    judged = [pair for pair in run.backtest_keys if uses_forecasts(pair)] or run.backtest_keys[:1]
    yield from _describe_spread_cost(run, select_featured_key(run))
    yield from _describe_capacity(run, select_featured_key(run))
    yield from _describe_lot_rounding(run, run.backtest_keys if run.settings.lot else judged)
    yield from _describe_delisting_assumption(run)


def _find_first_at_least(
    run: Results, pairs: list[BacktestKey], column: str, threshold: float
) -> BacktestKey | None:
    """Return the first of `pairs` whose performance `column` reaches `threshold`."""
    values = run.results[column]
    return next((pair for pair in pairs if values[pair] >= threshold), None)


def _describe_spread_cost(run: Results, key: BacktestKey) -> Iterator[str]:
    """Yield a caveat if the annual spread cost of the backtest `key` reaches `MIN_REPORTED_SPREAD_COST`."""
    if (cost := run.results["spreads_per_year"][key]) >= MIN_REPORTED_SPREAD_COST:
        yield (
            f"Bid-ask spreads cost {format_pair_name(key)} {format_number(cost, '.1%')} a year beyond the "
            "flat slippage. They are estimated from the bars; --slippage-bps replaces them."
        )


def _describe_capacity(run: Results, pair: BacktestKey) -> Iterator[str]:
    """State the capacity of `pair`. A losing account has none, but may be too large to fill its orders."""
    result, name = run.results.loc[pair], format_pair_name(pair)
    limit = (
        f"above about {format_rounded_amount(result['capacity'])}" if np.isfinite(result["capacity"]) else ""
    )
    if result.get("capped_share", 0) > MAX_CAPPED_SHARE:
        yield (
            f"This account is already too large for {name}, which was "
            f"{format_number(result['mean_exposure'], '.0%')} invested on average: "
            f"{format_number(result['capped_share'], '.0%')} of its trading reached the volume cap."
            + (limit and f" Size affects the result of any starting account {limit}.")
        )
    elif limit and result["capacity"] < run.settings.cash:
        yield (
            f"This account is already too large for {name}: {limit}, its orders would not all fill, or "
            f"their impact would take over {MAX_PERFORMANCE_LOSS:.0%} of its return over cash."
            + ("" if run.settings.impact else " This run charged no impact; --impact 1 does.")
        )
    elif limit:
        yield (
            f"Trading as much as it did here, {name} would do worse with a starting account {limit}. Its "
            "orders would then move prices, or be too large to fill."
        )


def _describe_lot_rounding(run: Results, pairs: list[BacktestKey]) -> Iterator[str]:
    """Yield a caveat if rounding to whole lots moves one of `pairs` materially from its target weights."""
    unbuyable = _find_first_at_least(run, pairs, "largest_unbuyable", MIN_REPORTED_ROUNDING)
    if not (pair := unbuyable or _find_first_at_least(run, pairs, "rounded_away", MIN_REPORTED_ROUNDING)):
        return
    unit = "share" if (run.settings.lot or 1) == 1 else "lot"
    rounding_loss, max_unfilled_weight = (
        format_number(run.results[name][pair], ".0%") for name in ("rounded_away", "largest_unbuyable")
    )
    yield (
        f"The account is too small for the targets of {format_pair_name(pair)}: whole {unit}s miss them by "
        f"{rounding_loss} of equity on average"
        + (f", and a target of {max_unfilled_weight} was less than one {unit}." if unbuyable else ".")
        + (
            ""
            if run.settings.lot
            else " The backtest trades fractions; --lot 1 trades as morrow orders does."
        )
    )


def _describe_delisting_assumption(run: Results) -> Iterator[str]:
    """Yield a caveat on the first backtest that depends on the assumed value of delisted or halted stocks.

    It estimates the return with zero recovery.
    """
    if not (
        pair := _find_first_at_least(run, run.backtest_keys, "assumed_share", MIN_REPORTED_WRITE_OFF_SHARE)
    ):
        return
    total, cagr, share = (run.results[name][pair] for name in ("total_return", "cagr", "assumed_share"))
    if np.isnan(cagr):
        reported_return, return_without_recovery, period = total, (1 + total) * (1 - share) - 1, "in all"
    else:
        years = (run.equity["date"].nunique() - 1) / run.summary["periods_per_year"]
        reported_return, return_without_recovery, period = (
            cagr,
            (1 + cagr) * (1 - share) ** (1 / years) - 1,
            "a year",
        )
    recovery = run.settings.write_off_recovery
    rule = f"their last price, or {COLLAPSE_RECOVERY:.0%} of it after a collapse"
    yield (
        "Stocks that stopped trading were written off at an assumed recovery of "
        + (rule if recovery is None else f"{recovery:.0%} of their last price")
        + "; those halted at the end count at their last price. With no recovery, "
        f"{format_pair_name(pair)} would "
        f"return about {format_number(return_without_recovery, '.1%')} {period} instead of "
        f"{format_number(reported_return, '.1%')}."
    )


def list_caveats(run: Results) -> list[str]:
    """Return a sentence for each caveat that applies to `run`. Its figures are means over the seeds."""
    averaged = average_seeds(run)
    return [
        *_describe_account_failures(run),
        *_describe_trading_assumptions(averaged),
        *_describe_seed_range(run),
        *_describe_implausible_accuracy(averaged),
        *_describe_data_source(run),
    ]


def _describe_account_failures(run: Results) -> Iterator[str]:
    """Yield sentences on ruin, idle accounts, failed solves and unused forecasts."""
    if not run.backtest_keys:
        return
    results = run.results.loc[run.backtest_keys]
    reported = results[[uses_forecasts(pair) or pair == run.backtest_keys[0] for pair in run.backtest_keys]]

    def format_backtest_names(rows: pd.DataFrame) -> str:
        """Format the (predictor, strategy) index of `rows` as backtest names, grouped by strategy."""
        predictors: dict[str, list[str]] = {}
        for predictor, strategy in rows.index:
            predictors.setdefault(strategy, []).append(predictor)
        return "; ".join(
            format_pair_name((format_list(names, 4), strategy)) for strategy, names in predictors.items()
        )

    if len(ruined := run.results[run.results["total_return"] <= -1]):
        yield f"The account lost everything under {format_backtest_names(ruined)}."
    if len(idle := reported[(reported["time_invested"] == 0) & (reported["turnover"] == 0)]):
        yield f"The account never left cash under {format_backtest_names(idle)}."
    if failed := int((run.events["kind"] == "failed-solve").sum()):
        yield f"The allocator failed in {failed:,} of {len(run.decisions):,} decisions; holdings stayed."
    nonzero_trust = run.decisions[run.decisions.filter(like="trust").gt(0).any(axis=1)]
    has_nonzero_trust = reported.index.isin(list(nonzero_trust.groupby(["predictor", "strategy"]).groups))
    if len(unused := reported[(reported["mean_trust"] == 0) & ~has_nonzero_trust]):
        yield (
            f"Trust stayed at zero under {format_backtest_names(unused)}, so the forecasts were not used "
            "there."
        )


def _describe_seed_range(run: Results) -> Iterator[str]:
    """Yield a sentence on the range over seeds of the featured RMSE ratio and Sharpe ratio, if known."""
    predictor = select_featured_predictor(run)
    strategies = [POOLED_SYMBOL, *select_featured_key(run)[1:]] if run.backtest_keys else [POOLED_SYMBOL]
    rows = run.seeds[(run.seeds["predictor"] == predictor) & run.seeds["strategy"].isin(strategies)]
    by_metric = rows.drop_duplicates("metric").set_index("metric")
    ranges = [
        f"{name} from {format_number(by_metric.loc[metric, 'min'], spec)} to "
        f"{format_number(by_metric.loc[metric, 'max'], spec)}"
        for metric, name, spec in [
            ("rmse_vs_naive", f"the error ratio of {predictor} runs", ".4f"),
            ("sharpe", "the headline Sharpe ratio", ".2f"),
        ]
        if metric in by_metric.index and by_metric.loc[metric, "min"] <= by_metric.loc[metric, "max"]
    ]
    if ranges:
        yield (
            f"Over {by_metric['seeds'].iloc[0]} seeds, {', and '.join(ranges)}. "
            "Tests and figures pool the seeds"
            + (
                "; the trades, holdings, tear sheets and orders are the first seed's."
                if run.backtest_keys
                else "."
            )
        )


def _describe_implausible_accuracy(run: Results) -> Iterator[str]:
    """Warn of predictors whose correlation with the next close or a tradable return is too high."""
    pooled, signal = run.pooled_accuracy, run.signal
    is_suspect = (pooled["ic"] > MAX_PLAUSIBLE_CORRELATION) | (pooled["rmse_vs_naive"] < SUSPECT_ERROR_RATIO)
    horizon_scales = np.sqrt(signal["horizon"].clip(upper=MAX_PLAUSIBILITY_HORIZON).astype(float))
    is_tradable_suspect = (signal["ic"] > MAX_PLAUSIBLE_CORRELATION * horizon_scales) & (
        signal["t"] > MIN_SUSPECT_T
    )
    tradable_suspects = set(signal["predictor"][is_tradable_suspect])
    suspects = [
        name
        for name, beats_naive in run.beats_naive.items()
        if (beats_naive and is_suspect[name]) or name in tradable_suspects
    ]
    if suspects:
        yield (
            f"The accuracy of {format_list(suspects)} is beyond what is plausible for heavily traded stocks. "
            "If these prices are real, some may be out of date, or the model may have seen data from the "
            "future. The command morrow audit checks the model for that."
        )


def _describe_data_source(run: Results) -> Iterator[str]:
    """Name the built-in sample, and warn of survivorship bias where failed firms are missing."""
    rules = set(run.notes["rule"])
    if "sample" in rules:
        yield "This is the built-in sample; --tickers or --data runs your own stocks."
    if "survivorship" in rules:
        yield (
            "Some members of --universe have no prices; notes.csv names them. If they are the firms that "
            "failed, survivorship bias flatters every return here."
        )
    elif "universe" not in rules and run.summary["has_only_survivors"]:
        yield (
            "Nearly all of these stocks lasted to the end, so firms that failed were probably left out. This "
            "survivorship bias flatters returns: judge by the baselines on the same stocks, or use "
            "--universe to say which stocks were in an index on each date."
        )
