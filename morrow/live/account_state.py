"""The stored state of a live account, from which every call derives its tables."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import pandas as pd
from filelock import FileLock

from datafeeds.common.errors import RunDirectoryError
from datafeeds.market import Market
from morrow.live.seen_bars import SeenBars
from morrow.results.atomic_files import replace_file
from morrow.results.output_directory import STAGING_PREFIX
from strategies.rebalancing.rebalancer import RebalanceDecision, TradingEvent
from strategies.situation import TradedForecast

ACCOUNT_DIRECTORY = Path("live", "account")
STATE_FILE, STATE_FORMAT = "state.npz", 1


@dataclass(frozen=True, eq=False)
class AccountState:
    """An account's start, its decisions and its broker's fills. Dates are ISO 8601 text."""

    predictor: str
    strategy: str
    start_date: str
    cash: float
    shares: dict[str, float]
    """The starting positions by symbol, as they were quoted on `start_date`."""
    holdings_digest: str = ""
    """Identifies the `--holdings` that the account started from."""
    decisions: dict[str, dict[str, Any] | None] = field(default_factory=dict)
    """By date, in the form of `encode_decision`."""
    fills: list[dict[str, Any]] = field(default_factory=list)
    """The broker's fills, as rows of `read_fills`."""
    fill_periods: list[list[str]] = field(default_factory=list)
    """The first and last date of each export."""
    seen_bars: SeenBars | None = None


def encode_decision(decision: RebalanceDecision, bar_index: int, market: Market) -> dict[str, Any]:
    """Return the recorded `decision` of `bar_index` as JSON values, with assets named as in `market`.

    Only the last bar keeps its traded forecast, which is displayed beside the pending orders.
    """
    forecast = decision.traded_forecast if bar_index == len(market) - 1 else None
    traded_indices = np.flatnonzero(~np.isnan(decision.weights))
    return {
        "weights": {market.symbols[index]: float(decision.weights[index]) for index in traded_indices},
        "events": [event[1:] for event in decision.events],
        "max_turnover": decision.max_turnover,
        "forecast": forecast
        and [dict(zip(market.symbols, forecast.returns.tolist(), strict=True)), *forecast[1:]],
    }


def decode_decision(values: dict[str, Any], bar_index: int, market: Market) -> RebalanceDecision:
    """Return the decision of `bar_index` in `market` from the `values` of `encode_decision`."""

    def align_values(values_by_symbol: dict[str, float]) -> np.ndarray:
        return pd.Series(values_by_symbol, dtype=float).reindex(market.symbols).to_numpy()

    forecast = values.get("forecast")
    return RebalanceDecision(
        align_values(values["weights"]),
        traded_forecast=forecast and TradedForecast(align_values(forecast[0]), *forecast[1:]),
        events=tuple(TradingEvent(bar_index, *event) for event in values["events"]),
        max_turnover=values["max_turnover"],
    )


@contextmanager
def lock_account(directory: Path) -> Iterator[None]:
    """Wait for exclusive use of the account in `directory`. The lock is released if the process is killed."""
    try:
        directory.parent.mkdir(exist_ok=True)
        with FileLock(directory.with_name(".account.lock")):
            for abandoned_path in directory.glob(f"{STAGING_PREFIX}*"):
                abandoned_path.unlink(missing_ok=True)
            yield
    except OSError as error:
        raise RunDirectoryError(
            f"Cannot write the account in {directory}: {error.strerror or error}. "
            "Free some space if the disk is full, or make the directory writable."
        ) from error


def read_state(directory: Path) -> AccountState | None:
    """Return the state of the account in `directory`, or `None` if it has not started."""
    if not (path := directory / STATE_FILE).exists():
        return None
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
            arrays = dict(archive)
        header = json.loads(arrays.pop("header").tobytes())
        if (format_version := header.pop("format")) != STATE_FORMAT:
            raise RunDirectoryError(
                f"{path} has format {format_version}. Use the version of Morrow that wrote it."
            )
        return AccountState(**header, seen_bars=SeenBars(**arrays))
    except ValueError, KeyError, TypeError, EOFError, BadZipFile:
        raise RunDirectoryError(
            f"{path} is damaged. Restore it, or move {directory} away to start a new account."
        ) from None


def write_state(state: AccountState, directory: Path) -> None:
    """Replace the state in `directory` with `state`. This one atomic write commits a whole call."""
    header = {item.name: getattr(state, item.name) for item in fields(state) if item.name != "seen_bars"}
    text = json.dumps({"format": STATE_FORMAT, **header})
    with replace_file(directory / STATE_FILE) as path, path.open("wb") as file:
        np.savez(file, allow_pickle=False, header=np.frombuffer(text.encode(), "u1"), **vars(state.seen_bars))
