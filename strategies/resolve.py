"""Data-dependent defaults of the trading settings, and feasibility checks of the constraints."""

import math
from collections import Counter

import numpy as np

from datafeeds.common.errors import SettingsError
from datafeeds.market import Market
from datafeeds.trading.conditions import TradingConditions
from strategies.registry import STRATEGIES
from strategies.settings import MAX_ASSETS_WITHOUT_FACTORS, RECENT_BARS, ROUNDING_TOLERANCE, TradingSettings

DEFAULT_STRATEGIES = ("markowitz-msoa", "markowitz-guarded", "top-k")
MARKOWITZ_STRATEGIES = frozenset(name for name in STRATEGIES if name.startswith("markowitz"))


def resolve_trading[Settings: TradingSettings](
    settings: Settings, market: Market, first_index: int
) -> Settings:
    """Return a copy of `settings` with the data-dependent defaults that all strategies share filled in.

    Only the bars of `market` up to `first_index`, the first decision bar, are used.

    Raises:
        SettingsError: If options conflict, need missing data, or make full investment infeasible.
    """
    history = market.truncate_at(first_index)
    is_listed = find_listed_assets(market, first_index)
    asset_count = max(1, int(is_listed.sum()))
    defaults = {
        "fill": settings.fill or ("open" if _has_real_opens(history, settings, is_listed) else "close"),
        "objective": "utility" if settings.max_volatility is None else "volatility-cap",
        "covariance": "ledoit-wolf" if asset_count <= MAX_ASSETS_WITHOUT_FACTORS else "factor",
        "max_gross": None if settings.shorts else 1.0,
        "allow_cash": asset_count == 1,
        **_get_default_position_limits(settings, asset_count),
    }
    update: dict = {name: value for name, value in defaults.items() if getattr(settings, name) is None}
    update["strategy"] = settings.strategy or (DEFAULT_STRATEGIES if asset_count > 1 else ("long-flat",))
    resolved = settings.model_copy(update=update)
    _check_option_conflicts(resolved.resolve_cardinality(asset_count), asset_count)
    if resolved.neutral:
        _check_neutral_options(resolved, history, is_listed)
    _check_volume_available(resolved, history, is_listed)
    _check_full_investment_feasible(resolved.resolve_cardinality(asset_count), history, is_listed)
    return resolved


def build_trading_notes(settings: TradingSettings) -> tuple[str, ...]:
    """Return the caveats that a run with the resolved `settings` must show to its user."""
    notes = []
    if settings.fill == "close":
        notes.append(
            "Orders fill at the next close, not the next open: the default where opening prices are "
            "missing or mostly repeat the previous close."
        )
    if settings.objective == "min-variance":
        notes.append("The min-variance objective ignores the forecasts.")
    if settings.neutral and (others := [name for name in settings.strategy if not _is_neutralized(name)]):
        notes.append(f"--neutral does not apply to {', '.join(others)}.")
    if settings.max_turnover and settings.max_turnover < 2 * (settings.min_weight or 0):
        notes.append(
            "--max-turnover is less than twice --min-weight, so it leaves no room to replace a position."
        )
    if not (settings.flat_cost_bps or settings.fee or settings.impact):
        notes.append("Trading is free in this run, which flatters strategies that trade often.")
    return tuple(notes)


def find_listed_assets(market: Market, bar_index: int) -> np.ndarray:
    """Return a mask of the members of `market` at `bar_index` with a close in the last `RECENT_BARS` bars."""
    return market.member[bar_index] & np.isfinite(market.close[: bar_index + 1][-RECENT_BARS:]).any(axis=0)


def _has_real_opens(history: Market, settings: TradingSettings, is_listed: np.ndarray) -> bool:
    """Return whether a listed asset has valid opens both recently and on most of its bars."""
    conditions = TradingConditions(history, settings.fill)
    has_real_opens = conditions.has_reliable_open[-1] & (
        2 * conditions.lacks_open.sum(axis=0) <= conditions.has_bar.sum(axis=0)
    )
    return bool(has_real_opens[is_listed].any() or not is_listed.any())


def _get_default_position_limits(settings: TradingSettings, asset_count: int) -> dict[str, float | None]:
    """Return the `max_weight` and `min_weight` defaults that fit those already set."""
    holding_count = settings.get_holding_count(asset_count)
    effective_count = min(holding_count, asset_count)
    if settings.min_weight:
        effective_count = min(effective_count, math.floor(1 / settings.min_weight + ROUNDING_TOLERANCE))
    max_weight = settings.max_weight or min(1.0, max(0.0001, round(1.5 / effective_count, 4)))
    if settings.max_holdings or not settings.has_default_cardinality(asset_count):
        return {"max_weight": max_weight, "min_weight": settings.get_default_min_weight(max_weight)}
    return {"max_weight": max_weight}  # Saved as settings, the other defaults would bind the guard too.


def _check_option_conflicts(settings: TradingSettings, asset_count: int) -> None:
    """Raise `SettingsError` if two trading options contradict each other."""
    if settings.objective == "volatility-cap" and settings.max_volatility is None:
        raise SettingsError("--objective volatility-cap needs a cap. Add one, such as --max-volatility 0.2.")
    if settings.objective != "volatility-cap" and settings.max_volatility is not None:
        raise SettingsError(
            f"--max-volatility has no part in --objective {settings.objective}. "
            "Leave one out, or use --volatility-target instead."
        )
    if settings.max_volatility and settings.volatility_target:
        raise SettingsError(
            "--max-volatility and --volatility-target each set the volatility. Leave one out."
        )
    if settings.tracking_error:
        _check_tracking_error_options(settings)
    if "long-short" in settings.strategy and asset_count > 1 and settings.max_holdings == 1:
        raise SettingsError(
            "long-short holds a long and a short position. Raise --max-holdings to 2 or more."
        )
    if settings.swap and "top-k" not in settings.strategy:
        raise SettingsError("--swap applies to top-k alone. Add it to --strategy, or use --max-turnover.")
    if settings.fee >= settings.cash:
        raise SettingsError(
            f"A --fee of {settings.fee:g} leaves nothing to invest. Lower it, or raise --cash."
        )
    for name in ("max_weight", "max_sector", "max_gross"):
        cap = getattr(settings, name)
        if cap is not None and (settings.min_weight or 0) > cap:
            option = f"--{name.replace('_', '-')}"
            raise SettingsError(
                f"--min-weight {settings.min_weight:g} is above {option} {cap:g}, so nothing could be held. "
                f"Lower --min-weight or raise {option}."
            )


def _check_tracking_error_options(settings: TradingSettings) -> None:
    """Raise `SettingsError` if `tracking_error` conflicts with another risk limit or has no effect."""
    if settings.objective in ("volatility-cap", "max-sharpe") or settings.volatility_target:
        other = "--volatility-target" if settings.volatility_target else f"--objective {settings.objective}"
        raise SettingsError(f"--tracking-error and {other} each set the risk. Leave one out.")
    if not _has_markowitz(settings):
        raise SettingsError(
            "--tracking-error applies to the Markowitz strategies alone. Add one to --strategy."
        )


def _is_neutralized(strategy: str) -> bool:
    return strategy == "long-short" or strategy in MARKOWITZ_STRATEGIES


def _has_markowitz(settings: TradingSettings) -> bool:
    return not MARKOWITZ_STRATEGIES.isdisjoint(settings.strategy)


def _check_neutral_options(settings: TradingSettings, history: Market, is_listed: np.ndarray) -> None:
    """Raise `SettingsError` if `neutral` has no effect, lacks data, or leaves nothing to hold."""
    option, has_markowitz = f"--neutral {','.join(settings.neutral)}", _has_markowitz(settings)
    if not any(map(_is_neutralized, settings.strategy)):
        raise SettingsError(
            "--neutral applies to long-short and the Markowitz strategies alone. Add one to --strategy."
        )
    if "sector" in settings.neutral and not history.sectors:
        raise SettingsError("--neutral sector needs each stock's sector. Give them with --sectors FILE.")
    if has_markowitz and "market" in settings.neutral and not settings.shorts:
        raise SettingsError(
            "--neutral market means a net weight of zero, for which the Markowitz strategies must sell "
            "short. Add --shorts, or leave market out."
        )
    if has_markowitz and settings.is_dollar_neutral and settings.objective in ("min-variance", "max-sharpe"):
        raise SettingsError(
            f"--objective {settings.objective} needs a fully invested portfolio, but {option} with --shorts "
            "has a net weight of zero. Use --objective utility, or --max-volatility."
        )
    asset_count, sector_sizes = int(is_listed.sum()), _count_assets_by_sector(history, is_listed)
    group_count = len(sector_sizes) if "sector" in settings.neutral else 1
    style_count = len(set(settings.neutral) - {"market", "sector"})
    min_asset_count = min_position_count = group_count + style_count + 1
    if "long-short" in settings.strategy:  # It holds pairs, and a pair within a sector has one free weight.
        pair_count = style_count + 1 if "sector" in settings.neutral else math.ceil(min_asset_count / 2)
        min_asset_count = max(min_asset_count, 2 * pair_count)
        min_position_count = min_asset_count if has_markowitz else 2 * pair_count
    if asset_count < min_asset_count:
        raise SettingsError(
            f"{option} needs {min_asset_count} stocks, but only {asset_count} can be held on "
            f"{history.dates[-1]:%Y-%m-%d}. Name fewer exposures, or add stocks."
        )
    if (settings.max_holdings or asset_count) < min_position_count:
        raise SettingsError(
            f"{option} needs {min_position_count} positions, but --max-holdings is {settings.max_holdings}. "
            "Raise it, or name fewer exposures."
        )
    sector, size = sector_sizes.most_common(1)[0]
    sector_weight = min(1.0, settings.gross_limit) * size / asset_count
    tracks_sectors = (
        has_markowitz and "sector" in settings.neutral and not (settings.shorts or settings.allow_cash)
    )
    if tracks_sectors and sector_weight > (settings.max_sector or 1) + ROUNDING_TOLERANCE:
        raise SettingsError(
            f"--neutral sector holds {sector_weight:.1%} in {sector or 'stocks without a sector'}, as equal "
            f"weights do, but --max-sector is {settings.max_sector:g}. Raise it, or add --allow-cash."
        )


def _count_assets_by_sector(history: Market, is_listed: np.ndarray) -> Counter[str]:
    return Counter(
        history.sectors.get(history.symbols[asset_index], "") for asset_index in np.flatnonzero(is_listed)
    )


def _check_volume_available(settings: TradingSettings, history: Market, is_listed: np.ndarray) -> None:
    """Raise `SettingsError` if an option needs volume and a listed asset has none."""
    if settings.impact or settings.max_volume_share:
        for asset_index in np.flatnonzero(is_listed & ~(history.volume > 0).any(axis=0))[:1]:
            raise SettingsError(
                f"{history.symbols[asset_index]} has no volume up to {history.dates[-1]:%Y-%m-%d}, "
                "which --impact and --max-volume-share need. Supply volumes, or leave those options out."
            )


def _check_full_investment_feasible(
    settings: TradingSettings, history: Market, is_listed: np.ndarray
) -> None:
    """Raise `SettingsError` if no fully invested portfolio satisfies the position and sector limits."""
    assert settings.max_weight
    if settings.max_sector and not history.sectors:
        raise SettingsError("--max-sector needs each stock's sector. Give them with --sectors FILE.")
    is_dollar_neutral = settings.is_dollar_neutral or set(settings.strategy) == {"long-short"}
    if settings.allow_cash or is_dollar_neutral or not is_listed.any():
        return
    budget, asset_count, max_weight = (
        min(1.0, settings.gross_limit),
        int(is_listed.sum()),
        settings.max_weight,
    )
    min_holding_count = math.ceil(budget / max_weight - ROUNDING_TOLERANCE)
    cash_hint = "or leave the rest in cash with --allow-cash."
    if min_holding_count > asset_count:
        raise SettingsError(
            f"--max-weight {max_weight:g} needs {min_holding_count} stocks to be fully invested, but "
            f"only {asset_count} can be held on {history.dates[-1]:%Y-%m-%d}. Raise --max-weight, {cash_hint}"
        )
    if min_holding_count * (settings.min_weight or 0) > budget + ROUNDING_TOLERANCE:
        raise SettingsError(
            f"No number of positions between --min-weight {settings.min_weight:g} and --max-weight "
            f"{max_weight:g} adds up to {budget:.0%}. Widen that range, {cash_hint}"
        )
    if settings.max_holdings and min_holding_count > settings.max_holdings:
        raise SettingsError(
            f"--max-holdings {settings.max_holdings} at --max-weight {max_weight:g} invests only "
            f"{settings.max_holdings * max_weight:.0%}. Raise either, {cash_hint}"
        )
    if settings.max_sector:
        sector_sizes = _count_assets_by_sector(history, is_listed)
        position_capacities = [
            settings.max_sector - max_weight * position_index
            for size in sector_sizes.values()
            for position_index in range(size)
        ]
        capacity = np.sort(np.clip(position_capacities, 0, max_weight))[::-1][: settings.max_holdings].sum()
        if capacity < budget - ROUNDING_TOLERANCE:
            raise SettingsError(
                f"--max-sector {settings.max_sector:g} over {len(sector_sizes)} sectors leaves room "
                f"for only {capacity:.0%}. Raise it, --max-weight or --max-holdings, {cash_hint}"
            )
