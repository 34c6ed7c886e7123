"""Detects the splits since a run, and remembers whether the user's holdings count old or new shares."""

import json
import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from datafeeds.common.calendars import format_timestamp
from datafeeds.common.errors import RunDirectoryError, SettingsError, UnsafeOrderError
from datafeeds.market import Market
from datafeeds.prices.corporate_actions import MIN_SPLIT_RATIO
from datafeeds.prices.gap_statistics import get_fold_change
from datafeeds.prices.split_ratios import (
    compute_share_steps,
    infer_split_ratios,
    is_stated_ratio,
    match_split_ratio,
)
from datafeeds.readers.holdings import Holdings
from datafeeds.tables.symbols import format_names
from morrow.results.atomic_files import replace_file
from morrow.results.tables import Results

ANSWERS_FILE = Path("live", "split_answers.json")
MINOR_UNIT_RATIO = 100
"""A split of this ratio may be a change between pounds and pence, which would misprice a new position too."""


class SplitAnswer(NamedTuple):
    """What the holdings counted when a stock's split was last considered."""

    total_ratio: float = 1.0
    """The product of the stock's splits since the run."""
    ratio: float = 1.0
    """The part of `total_ratio` that the question was about."""
    old_shares: float | None = None
    """The position, if it was in old shares."""
    date: str = ""
    """The last bar when the user answered; empty if there was no need to ask."""


@dataclass(frozen=True)
class SplitResolution:
    """The `holdings` in new shares, `notes` on them, and the `answers` by symbol to store in `path`."""

    holdings: Holdings
    notes: list[str]
    answers: dict[str, SplitAnswer]
    path: Path

    def save_answers(self, orders: pd.DataFrame) -> None:
        """Store the answers, except where `orders` lead back to the old count, which would be ambiguous."""
        positions = dict(zip(orders["symbol"], orders["held_shares"] + orders["order_shares"], strict=True))
        answers = {
            symbol: answer._asdict()
            for symbol, answer in self.answers.items()
            if answer.old_shares != positions.get(symbol, np.nan)
        }
        if self.answers:  # In a read-only run, the only consequence is that the question is asked again.
            with suppress(OSError), replace_file(self.path) as path:
                path.write_text(json.dumps(answers, indent=2) + "\n", encoding="utf-8")


def resolve_splits(
    run: Results, market: Market, holdings: Holdings | None, share_basis: str | None
) -> SplitResolution:
    """Convert `holdings`, if given, to the shares after the splits in `market` since `run`.

    `share_basis`, "old" or "new", answers for the splits that have no answer yet, or else corrects the latest
    answer. A remembered "old" holds until the position changes.

    Raises:
        UnsafeOrderError: If a held stock's split has no answer, or its old shares have no exact ratio.
    """
    if share_basis not in ("old", "new", None):
        raise SettingsError(f"--shares must be old or new, not {share_basis!r:.60}.")
    assert run.path
    answers, questions = _read_answers(run.path / ANSWERS_FILE), {}
    shares = dict(holdings.shares) if holdings else {}
    share_steps = compute_share_steps(market)
    total_ratios = detect_splits(run.forecasts, market, share_steps)
    for symbol, total_ratio in total_ratios.items():
        answer, count = answers.get(symbol, SplitAnswer()), shares.get(symbol, 0)
        if holdings and answer.old_shares and count != answer.old_shares:
            answers[symbol] = answer = answer._replace(old_shares=None)
        measured_ratio = total_ratio / answer.total_ratio
        ratio = match_split_ratio(measured_ratio) or measured_ratio
        # An inexact total ratio may change slightly after its answer, without another split.
        is_listed = np.isclose(share_steps[:, market.symbols.index(symbol)], measured_ratio).any()
        is_remeasured = symbol in answers and not (is_listed or is_stated_ratio(measured_ratio))
        if ratio == 1 or (is_remeasured and get_fold_change(ratio) <= MIN_SPLIT_RATIO):
            continue
        if count or get_fold_change(get_fold_change(ratio) / MINOR_UNIT_RATIO) < MIN_SPLIT_RATIO:
            questions[symbol] = ratio * (answer.ratio if answer.old_shares else 1)
        elif holdings:  # A later purchase is in new shares.
            answers[symbol] = SplitAnswer(total_ratio, ratio)
    if questions and share_basis is None:
        raise UnsafeOrderError(
            f"The prices show a split since the run: {_format_splits(questions)}. "
            "Do the holdings count old or new shares? Give --shares old or --shares new, once. If there was "
            "no split, the prices are in another unit than the run's; correct them."
        )
    date = format_timestamp(market.dates[-1])
    if holdings and share_basis and not questions:
        dates = {symbol: answers[symbol].date for symbol in total_ratios if symbol in answers}
        date = max(dates.values(), default="")
        questions = {symbol: answers[symbol].ratio for symbol in dates if date and dates[symbol] == date}
    for symbol, ratio in questions.items():
        old_shares = shares.get(symbol) if share_basis == "old" else None
        answers[symbol] = SplitAnswer(total_ratios[symbol], ratio, old_shares or None, date)
    applied = {
        symbol: answer.ratio
        for symbol, answer in answers.items()
        if answer.old_shares and holdings and symbol in total_ratios
    }
    if inexact := {symbol: ratio for symbol, ratio in applied.items() if not match_split_ratio(ratio)}:
        raise UnsafeOrderError(
            f"Old shares cannot be converted, because the prices give no exact ratio: about "
            f"{_format_splits(inexact)}. That may include a dividend or a spin-off. Give the current "
            "holdings with --shares new."
        )
    shares |= {symbol: shares[symbol] * ratio for symbol, ratio in applied.items()}
    notes = [f"These holdings are read as old shares until you update them: {_format_splits(applied)}."]
    return SplitResolution(
        replace(holdings or Holdings({}, run.settings.cash), shares=shares),
        notes if applied else [],
        answers,
        run.path / ANSWERS_FILE,
    )


def detect_splits(forecasts: pd.DataFrame, market: Market, share_steps: np.ndarray) -> dict[str, float]:
    """Return the split ratio (new shares per old share) of each symbol that split after the run.

    A split appears as a step in the ratio of quoted to adjusted close in `market`, or as a restatement
    of the last closes in `forecasts`, the run's table. A ratio that matches no fraction is left as measured.
    `share_steps` is the result of `compute_share_steps` for `market`.
    """
    rows = forecasts.loc[forecasts["date"] <= market.dates[-1], ["symbol", "date", "close"]]
    rows = rows.drop_duplicates(["symbol", "date"]).sort_values("date")
    last_rows_by_symbol, splits = dict(iter(rows.groupby("symbol").tail(2).groupby("symbol"))), {}
    for asset_index, symbol in enumerate(market.symbols):
        # A stock that joined the universe after the run has no rows.
        last_rows, closes = last_rows_by_symbol.get(symbol, rows[:0]), market.close[:, asset_index]
        is_new_bar = market.dates >= (last_rows if len(last_rows) else rows)["date"].iloc[-1]
        bar_indices = np.flatnonzero(is_new_bar & np.isfinite(closes))
        factors = market.raw_close[bar_indices, asset_index] / closes[bar_indices]
        steps = factors[:-1] / factors[1:]
        split_ratios = infer_split_ratios(steps, share_steps[bar_indices[1:], asset_index])
        is_split = split_ratios != 1
        restatements = last_rows["close"].to_numpy() / closes[market.dates.searchsorted(last_rows["date"])]
        # A split restates every earlier close. If only the last has changed, it was corrected.
        restatement = min(restatements[np.isfinite(restatements)], key=get_fold_change, default=1.0)
        # If the run ended before its data did, its closes are already adjusted for the later steps.
        restatement = min(restatement, restatement / steps[is_split].prod(), key=get_fold_change)
        candidates, total_ratio = (
            (restatement, restatement / steps[~is_split].prod()),
            float(split_ratios.prod()),
        )
        if min(map(get_fold_change, candidates)) > MIN_SPLIT_RATIO:
            total_ratio *= _select_split_ratio(candidates)
        if not math.isclose(total_ratio, 1):
            splits[symbol] = total_ratio
    return splits


def _select_split_ratio(candidates: tuple[float, ...]) -> float:
    """Return the simplest fraction that one of `candidates` matches, or else the last candidate."""
    return min(
        filter(None, map(match_split_ratio, candidates)),
        key=lambda ratio: Fraction(get_fold_change(ratio)).limit_denominator().denominator,
        default=float(candidates[-1]),
    )


def _format_splits(ratios: Mapping[str, float]) -> str:
    return format_names(
        f"{symbol} {ratio:g} for 1" if ratio > 1 else f"{symbol} 1 for {1 / ratio:g}"
        for symbol, ratio in ratios.items()
    )


def _read_answers(path: Path) -> dict[str, SplitAnswer]:
    """Return the answers stored in `path`, by symbol."""
    try:
        entries = json.loads(path.read_text(encoding="utf-8")) if path.exists() else {}
        return {symbol: SplitAnswer(**values) for symbol, values in entries.items()}
    except OSError, ValueError, TypeError, AttributeError:
        raise RunDirectoryError(f"{path} is damaged. Delete it, and give --shares again.") from None
