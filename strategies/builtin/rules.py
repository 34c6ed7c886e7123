"""Rule-based strategies, which rank or threshold the forecasts, and their no-forecast baselines."""

import math
from dataclasses import replace

import numpy as np

from portfolio.limits import WEIGHT_TOLERANCE, PortfolioLimits, fill_greedily
from strategies.settings import ROUNDING_TOLERANCE
from strategies.situation import Situation, TargetWeights, TradedForecast

MAX_FEE_FRACTION = 0.025  # The largest --fee, as a fraction of a position's value.
MIN_LOTS_PER_POSITION = 2  # Measured at the median asset's lot value.
MONTHS_PER_YEAR = 12
SCORE_DECIMALS = 14  # Forecasts that the exposures explain must tie, despite rounding errors.


def allocate_equal_weight(now: Situation) -> TargetWeights:
    """Return unconstrained equal weights for the symbols of `now`, ignoring the forecasts."""
    return TargetWeights(_compute_equal_weights(now, max(0.0, 1 - now.fixed_weights.sum())), limits=None)


def allocate_capped_equal_weight(now: Situation) -> TargetWeights:
    """Return equal weights for the symbols of `now`, capped at `max_weight`.

    This is top-k without forecasts: all assets tie, and selecting any would be an active bet.
    """
    return TargetWeights(
        np.minimum(_compute_equal_weights(now, now.budget), now.limits.max_weight), _get_baseline_limits(now)
    )


def allocate_buy_and_hold(now: Situation) -> TargetWeights:
    """Keep the long positions of `now`, and spend free cash on assets below equal weight."""
    weights = np.maximum(now.held, 0)
    shortfalls = np.maximum(allocate_capped_equal_weight(now).weights - weights, 0)
    free_cash = now.budget - weights.sum()
    if min(free_cash, shortfalls.sum()) > WEIGHT_TOLERANCE:
        weights = weights + shortfalls * min(1.0, free_cash / shortfalls.sum())
    return TargetWeights(weights, replace(_get_baseline_limits(now), max_weight=np.inf))


def _get_baseline_limits(now: Situation) -> PortfolioLimits:
    """Return the long-only limits of `now` without the cardinality and minimum-weight constraints."""
    return replace(now.limits, max_holdings=None, min_weight=0.0, shorts=False)


def _compute_equal_weights(now: Situation, budget: float) -> np.ndarray:
    """Split `budget` equally, over a random sample if fees or lots make all assets unaffordable."""
    asset_count, capital, lot_values = len(now.held), budget * now.equity, now.lot_values
    if not (now.settings.fee or now.settings.lot):
        return np.full(asset_count, budget / asset_count)
    min_position_value = max(
        now.settings.fee / MAX_FEE_FRACTION, MIN_LOTS_PER_POSITION * float(np.median(lot_values))
    )
    holding_count = (
        asset_count
        if min_position_value * asset_count <= capital
        else max(1, int(capital / min_position_value))
    )
    ranking = np.lexsort((now.tie_break_keys, lot_values * holding_count > capital, now.held <= 0))
    affordable_count = np.count_nonzero((lot_values * holding_count <= capital) | (now.held > 0))
    selected_indices = ranking[: max(min(holding_count, affordable_count), np.count_nonzero(now.held > 0), 1)]
    weights = np.zeros(asset_count)
    weights[selected_indices] = budget / len(selected_indices)
    return weights


def allocate_top_k(now: Situation) -> TargetWeights:
    """Return equal weights in the symbols of `now` that have the highest holding-period forecasts."""
    if now.is_naive:
        return allocate_capped_equal_weight(now)
    holding_count, position_weight = _size_equal_positions(now, now.budget)
    weights = np.zeros(len(now.held))
    if (replacement_rate := _get_replacement_rate(now)) and holding_count:
        weights = _replace_worst_holdings(now, holding_count, position_weight, replacement_rate)
    else:
        weights[_select_top(now, _select_forecast(now), now.held, holding_count)] = position_weight
    return TargetWeights(weights, replace(now.limits, shorts=False))


def _select_forecast(now: Situation, min_holding_bars: float = 0.0) -> np.ndarray:
    """Return the expected returns over a rule's holding period, and record them for the order sheet."""
    holding_bars = max(min_holding_bars, now.turnover_holding_bars)
    now.traded_forecast = TradedForecast(now.tradable(holding_bars), holding_bars)
    return now.traded_forecast.returns


def _get_replacement_rate(now: Situation) -> float:
    """Return `swap`, or by default the rate that replaces every holding in a month; 0 for no limit.

    The rate is per rebalancing, and is an integer or the reciprocal of one.
    """
    if now.settings.swap is not None or now.settings.max_turnover:
        return now.settings.swap or 0
    months_per_rebalancing = MONTHS_PER_YEAR * now.rebalance_bars / now.periods_per_year
    rate = now.holding_count * months_per_rebalancing
    if rate < 1 - ROUNDING_TOLERANCE:
        return 1 / round(1 / rate)
    return math.ceil(rate) if math.ceil(rate) < now.holding_count else 0


def _replace_worst_holdings(
    now: Situation, holding_count: int, position_weight: float, replacement_rate: float
) -> np.ndarray:
    """Replace holdings outside the top with the best assets not held, at most at `replacement_rate`.

    The other holdings are traded only to invest free cash or to satisfy a limit.
    """
    is_held, limits = now.held > 0, now.limits
    alpha = _select_forecast(now, now.rebalance_bars * now.holding_count / replacement_rate)
    is_due = now.rebalancing_index % max(1, round(1 / replacement_rate)) == 0
    max_replacements = math.ceil(replacement_rate) if is_due else 0
    held_top_count = np.count_nonzero(is_held[_select_top(now, alpha, now.held, holding_count)])
    kept_count = min(holding_count, max(held_top_count, np.count_nonzero(is_held) - max_replacements))
    kept_indices = _select_top(now, np.where(is_held, alpha, -np.inf), now.held, kept_count)
    entry_indices = _select_top(now, np.where(is_held, -np.inf, alpha), now.held, holding_count - kept_count)
    weights = np.zeros(len(is_held))
    weights[kept_indices] = np.clip(now.held[kept_indices], limits.min_weight, limits.max_weight)
    weights[entry_indices] = np.clip(
        (now.budget - weights.sum()) / max(1, len(entry_indices)), position_weight / 2, 1.25 * position_weight
    )
    weights[entry_indices] = np.clip(weights[entry_indices], limits.min_weight, limits.max_weight)
    free_cash = holding_count * position_weight - weights.sum()
    if abs(free_cash) > WEIGHT_TOLERANCE:
        weight_gaps = np.sign(free_cash) * (position_weight - weights) * (weights > 0)
        weights += np.sign(free_cash) * fill_greedily(
            abs(free_cash), weight_gaps, np.argsort(-weight_gaps, kind="stable")
        )
    return weights


def allocate_long_flat(now: Situation) -> TargetWeights:
    """Return long-only weights for `now`: buy or sell when the forecast exceeds the trade's cost."""
    if now.is_naive:
        return allocate_buy_and_hold(now)
    holding_count, position_weight = _size_equal_positions(now, now.budget)
    cost = now.estimate_trade_costs(position_weight or 1.0)
    excess_returns = now.term_structure.subtract_rate(now.cash_return).select_actionable_returns(
        cost, now.rebalance_bars
    )
    now.traded_forecast = TradedForecast(excess_returns, np.nan, "cash")
    is_entry, is_kept = excess_returns > cost, (now.held > 0) & (excess_returns >= -cost)
    net_returns = np.where(is_entry | is_kept, excess_returns + np.where(is_kept, cost, -cost), -np.inf)
    selected_indices = _select_top(
        now, net_returns, now.held, min(holding_count, int((is_entry | is_kept).sum()))
    )
    weights = np.zeros(len(now.held))
    weights[selected_indices] = np.clip(now.held, position_weight * is_entry, now.limits.max_weight)[
        selected_indices
    ]
    return TargetWeights(weights, replace(now.limits, shorts=False))


def allocate_long_short(now: Situation) -> TargetWeights:
    """Return dollar-neutral weights for `now`: long the highest forecasts and short the lowest.

    Tied forecasts give no position. A single asset follows the sign of its forecast. The overlays move
    these weights to the nearest that are neutral.
    """
    limits = replace(now.limits, shorts=True, max_gross=now.settings.max_gross or 1.0)
    gross = max(0.0, min(2.0, limits.max_gross) - np.abs(now.fixed_weights).sum())
    holding_count, position_weight = _size_equal_positions(now, gross)
    if now.is_single_asset and not now.settings.neutral:
        cost = now.estimate_trade_costs(position_weight or 1.0)
        expected_returns = now.term_structure.select_actionable_returns(cost, now.rebalance_bars)
        now.traded_forecast = TradedForecast(expected_returns, np.nan)
        weights = np.where(
            np.abs(expected_returns) > cost, np.sign(expected_returns) * position_weight, now.held
        )
        return TargetWeights(weights, limits)
    limits = now.add_neutrality(limits, {"market", *now.settings.neutral})
    assert limits.neutral_loadings is not None
    scores, pair_count = _select_forecast(now), holding_count // 2
    if set(now.settings.neutral) - {"market"}:
        loadings = limits.neutral_loadings[: len(scores)]
        coefficients, _, constraint_count, _ = np.linalg.lstsq(loadings, scores)
        scores = (scores - loadings @ coefficients).round(SCORE_DECIMALS)
        if not limits.max_holdings:  # Each constraint removes a degree of freedom.
            max_position_count = min(len(scores), gross / limits.min_weight if limits.min_weight else np.inf)
            pair_count = max(pair_count, int(min(constraint_count, max_position_count / 2)))
    weights = np.zeros(len(now.held))
    if pair_count:
        long_indices, short_indices = _select_pairs(now, scores, pair_count)
        position_weight = min(limits.max_weight, gross / (2 * pair_count))
        weights[long_indices], weights[short_indices] = position_weight, -position_weight
    return TargetWeights(weights, limits)


def _select_pairs(now: Situation, scores: np.ndarray, pair_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the long and short indices of up to `pair_count` pairs, with the widest gaps in `scores`.

    Under `--neutral sector`, both assets of a pair are in one sector.
    """
    group_ids = now.sector_ids[: len(scores)] * ("sector" in now.settings.neutral)
    group_pairs = []
    for group_id in np.unique(group_ids):
        is_candidate = group_ids == group_id
        group_pair_count = min(pair_count, int(is_candidate.sum()) // 2)
        long_indices = _select_top(now, np.where(is_candidate, scores, -np.inf), now.held, group_pair_count)
        is_candidate[long_indices] = False
        short_indices = _select_top(
            now, np.where(is_candidate, -scores, -np.inf), -now.held, group_pair_count
        )
        group_pairs.append([long_indices, short_indices])
    long_indices, short_indices = np.hstack(group_pairs)
    gaps = scores[long_indices] - scores[short_indices]
    pair_indices = np.argsort(-gaps, kind="stable")[: min(pair_count, np.count_nonzero(gaps > 0))]
    return long_indices[pair_indices], short_indices[pair_indices]


def _size_equal_positions(now: Situation, budget: float) -> tuple[int, float]:
    """Return the number of equal positions that the limits allow in `budget`, and their weight."""
    limits = now.limits
    holding_count = min(len(now.held), now.holding_count - int(np.count_nonzero(now.fixed_weights)))
    if limits.min_weight:
        holding_count = min(holding_count, math.floor(budget / limits.min_weight + WEIGHT_TOLERANCE))
    return (holding_count, min(limits.max_weight, budget / holding_count)) if holding_count > 0 else (0, 0.0)


def _select_top(
    now: Situation, scores: np.ndarray, current_weights: np.ndarray, selection_count: int
) -> np.ndarray:
    """Return the indices of the highest `scores`. Ties go to current holdings, then by hash."""
    ranking = np.lexsort((current_weights <= 0, -scores))
    if 0 < selection_count < len(ranking):
        last_selected, first_rejected = ranking[selection_count - 1 : selection_count + 1]
        if scores[last_selected] == scores[first_rejected] and (current_weights[last_selected] > 0) == (
            current_weights[first_rejected] > 0
        ):
            ranking = np.lexsort((now.tie_break_keys, current_weights <= 0, -scores))
    return ranking[:selection_count]
