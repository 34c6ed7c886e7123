"""`advance_account`, which brings a run's live account up to the last bar and lists its next orders."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from datafeeds.common.calendars import format_timestamp
from datafeeds.common.csv_io import write_csv
from datafeeds.common.errors import DataError, SettingsError, UnsafeOrderError
from datafeeds.readers.holdings import read_holdings
from datafeeds.tables.symbols import get_ticker
from morrow.live.account_replay import replay_state
from morrow.live.account_state import ACCOUNT_DIRECTORY, AccountState, lock_account, read_state, write_state
from morrow.live.daily_update import DailyUpdate, open_live_plan, run_daily_update
from morrow.live.fill_import import import_fills
from morrow.live.incremental_forecast import resolve_predictor
from morrow.live.order_inputs import resolve_order_strategy
from morrow.live.pre_trade_checks import check_holdings, check_orders
from morrow.live.splits import SplitResolution, resolve_splits
from morrow.pipeline.plan import Plan
from morrow.results.atomic_files import replace_file
from morrow.results.run_directory import read_results
from morrow.results.tables import Results
from morrow.runtime.fingerprint import hash_values
from morrow.settings.catalogue import load_reference
from strategies.orders import OrderSheet
from strategies.point_in_time.data import PointInTimeData
from strategies.registry import STRATEGIES


@dataclass(frozen=True, eq=False, repr=False)
class LiveAccount:
    """A run's live account at the last bar. Each table is saved in `directory`, as a CSV file of its name."""

    directory: Path
    predictor: str
    strategy: str
    equity: pd.DataFrame
    """A row for each close since the account's start, with the columns of a backtest's table."""
    trades: pd.DataFrame
    """The simulated fills and the broker's, with the columns of a backtest's table."""
    events: pd.DataFrame
    """Blocked fills, breached limits and write-offs, with the columns of a backtest's table."""
    holdings: pd.DataFrame
    """The last close's `predictor, strategy, date, symbol, shares, price, value, weight`, and a cash row."""
    slippage: pd.DataFrame
    """A row for each of the broker's fills, with its actual and assumed costs."""
    orders: OrderSheet
    """The orders for the next bar."""
    new_bar_count: int
    """The number of bars by which this call advanced the account."""
    notes: tuple[str, ...]
    """Sentences on the starting holdings, corrected bars and imported fills."""
    fill_warnings: tuple[str, ...]
    """Sentences on what is assumed where the broker's exports are incomplete."""
    update: DailyUpdate
    """The last bar's forecasts, and the record of the earlier ones."""
    run: Results
    """The backtest, without its trades and weights."""
    plan: Plan
    """The current market and settings."""


def advance_account(
    run: str | Path,
    *,
    holdings: Any = None,
    fills: Any = None,
    shares: str | None = None,
    predictor: str | None = None,
    strategy: str | None = None,
    **settings: Any,
) -> LiveAccount:
    """Advance the live account of a saved backtest over every new bar, save it, and list its next orders.

    Args:
        run: The directory of the backtest.
        holdings: A file or DataFrame of positions at the data's last bar, from which a new account starts.
            By default it starts at the run's last bar, with the run's cash.
        fills: A file or DataFrame of the broker's trades, which replace the simulated fills of their dates.
        shares: "old" or "new": whether `holdings` counts the shares before or after a split since the run.
        predictor: One of the run's predictors. Default: the account's, or else the run's first.
        strategy: One of the run's strategies. Default: the account's, or else as for `morrow orders`.
        **settings: Data options that replace the run's, such as `data` or `end`.

    Raises:
        UserError: If an input is invalid, or a pre-trade check fails.
    """
    results = read_results(run, include_trades=False)
    assert results.path
    directory = results.path / ACCOUNT_DIRECTORY
    with lock_account(directory):
        stored = read_state(directory)
        predictor = resolve_predictor(results, predictor or (stored.predictor if stored else None))
        choice = resolve_order_strategy(results, strategy or (stored.strategy if stored else None))
        if stored and (predictor, choice.name) != (stored.predictor, stored.strategy):
            raise _build_restart_error(directory, f"trades {stored.strategy} on {stored.predictor}")
        with open_live_plan(results, predictor, settings) as (plan, runtime):
            initial = AccountState(
                predictor, choice.name, results.summary["last_date"], plan.settings.cash, {}
            )
            state, splits = _open_account(stored or initial, holdings, shares, results, plan)
            state, notes = (state, []) if fills is None else import_fills(state, fills, plan)
            update = run_daily_update(results, predictor, plan, runtime)
        pit_data = PointInTimeData(plan.costs, update.all_forecasts, runtime.cache)
        replay = replay_state(
            state, pit_data, load_reference(choice.reference, STRATEGIES), plan.settings.seed
        )
        write_state(replay.state, directory)
        for name, table in replay.tables.items():
            with replace_file(directory / f"{name}.csv") as path:
                write_csv(table, path)
    if not (sheet := replay.orders):
        raise UnsafeOrderError(f"The account in {directory} is ruined, so it has no orders.")
    check_orders(sheet, replay.tables["equity"]["cash"].iloc[-1], plan.settings, choice.name)
    splits.save_answers(sheet.table)
    return LiveAccount(
        directory,
        predictor,
        choice.name,
        **replay.tables,
        orders=replace(sheet, table=sheet.table.assign(symbol=sheet.table["symbol"].map(get_ticker))),
        new_bar_count=replay.new_bar_count,
        notes=(*splits.notes, *notes, *replay.notes),
        fill_warnings=tuple(replay.fill_warnings),
        update=update,
        run=results,
        plan=plan,
    )


def _open_account(
    state: AccountState, source: Any, share_basis: str | None, run: Results, plan: Plan
) -> tuple[AccountState, SplitResolution]:
    """Return `state`, started from the holdings in `source` if it has no history yet, and their splits.

    Raises `UserError` if the data of `plan` ends before the account, or other holdings started it.
    """
    market, last_date = plan.market, format_timestamp(plan.market.dates[-1])
    account_date = pd.Timestamp(state.seen_bars.dates[-1] if state.seen_bars else state.start_date)
    if market.dates[-1] < account_date:
        raise DataError(
            f"The data ends on {last_date}, but the account is at {format_timestamp(account_date)}. "
            "Give current --data."
        )
    holdings = (
        None if source is None else read_holdings(source, plan.settings, market.symbols, market.currency)
    )
    content = holdings and (sorted(holdings.shares.items()), holdings.cash)
    if not holdings or (digest := hash_values(content)) == state.holdings_digest:
        return state, resolve_splits(run, market, None, share_basis)
    if len(state.decisions) > 1 or state.fills:
        assert run.path
        raise _build_restart_error(
            run.path / ACCOUNT_DIRECTORY,
            f"started on {state.start_date} without these --holdings, and only --fills updates it",
        )
    splits = resolve_splits(run, market, holdings, share_basis)
    notes = check_holdings(holdings := splits.holdings, market)
    state = AccountState(state.predictor, state.strategy, last_date, holdings.cash, holdings.shares, digest)
    return state, replace(splits, notes=splits.notes + notes)


def _build_restart_error(directory: Path, description: str) -> SettingsError:
    """Return the error for an option that conflicts with the `description` of the account in `directory`."""
    return SettingsError(
        f"The account {description}. Leave the option out, or move {directory} away to start a new account."
    )
