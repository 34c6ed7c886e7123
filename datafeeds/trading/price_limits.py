"""Daily price limits, inferred from earlier bars.

Under a limit, a bar's extreme move from the previous close often stops at one round distance (a touch) and
rarely exceeds it (a breach). Without one, touches are coincidences, and breaches are more frequent.
"""

import numpy as np

from datafeeds.trading.rolling import compute_rolling_sum

PRICE_LIMITS = (0.02, 0.03, 0.04, 0.05, 0.06, 0.07, 0.075, 0.08, 0.1, 0.15, 0.2, 0.3)
MAX_LIMIT_ROUNDING, RELATIVE_LIMIT_ROUNDING = 0.005, 0.06
"""The tolerance for a rounded limit price is the lesser of these fractions of the price and of the limit."""
MAX_TOUCH_SCORE, BREACH_SCORE = 4.0, -10.0
MIN_LIMIT_SCORE = 14.0
"""The score at which an asset's own bars establish a limit."""
MAX_LIMIT_SCORE = 30.0
"""The cap on the score, so that a few breaches end a limit that the exchange has widened."""
MARKET_WINDOW, MIN_MARKET_TOUCH_COUNT, TOUCHES_PER_BREACH = 250, 10, 4


def detect_price_limits(moves: np.ndarray, extreme_moves: np.ndarray, is_member: np.ndarray) -> np.ndarray:
    """Return a mask of the `moves` that are at a daily price limit.

    An asset has a limit if it has touched it too often and too exactly for chance. One touch is enough if
    the universe as a whole observes that limit.

    Args:
        moves: Absolute simple returns from the previous close to the prices to test, shape
            (prices, bars, assets).
        extreme_moves: The same to the further of each bar's high and low, shape (bars, assets).
        is_member: Whether each asset is in the universe, shape (bars, assets).
    """
    is_at_limit = np.zeros(moves.shape, bool)
    for limit in PRICE_LIMITS:
        tolerance = min(MAX_LIMIT_ROUNDING, RELATIVE_LIMIT_ROUNDING * limit)
        is_breach = extreme_moves > limit + tolerance
        is_touch = (extreme_moves >= limit - tolerance) & ~is_breach
        # A coincidence is spread evenly over the tolerance, while a real touch is off by under one tick.
        errors = np.maximum(np.abs(extreme_moves[is_touch] - limit), np.finfo(float).eps)
        steps = is_breach * np.float32(BREACH_SCORE)
        steps[is_touch] = np.minimum(np.log(2 * tolerance / errors), MAX_TOUCH_SCORE)
        scores = _accumulate_prior_scores(steps)
        is_market_limit = _detect_market_limit(is_touch & is_member, is_breach & is_member)
        has_limit = (scores >= MIN_LIMIT_SCORE) | (is_market_limit[:, None] & (scores > 0))
        is_at_limit |= has_limit & is_touch & (moves >= limit - tolerance)
    return is_at_limit


def _detect_market_limit(is_touch: np.ndarray, is_breach: np.ndarray) -> np.ndarray:
    """Return whether touches far outnumber breaches in the `MARKET_WINDOW` bars before each bar."""
    balances = is_touch.sum(axis=1) - TOUCHES_PER_BREACH * is_breach.sum(axis=1)
    return compute_rolling_sum(balances, MARKET_WINDOW + 1) - balances >= MIN_MARKET_TOUCH_COUNT


def _accumulate_prior_scores(steps: np.ndarray) -> np.ndarray:
    """Return the running total of the earlier `steps`, clamped to [0, `MAX_LIMIT_SCORE`] at each bar."""
    scores = np.zeros((len(steps) + 1, steps.shape[1]), steps.dtype)
    low, high = np.zeros_like(scores[0]), np.full_like(scores[0], MAX_LIMIT_SCORE)  # Scalars are slower.
    for previous, current, step in zip(scores[:-1], scores[1:], np.ascontiguousarray(steps), strict=True):
        np.minimum(np.maximum(previous + step, low), high, out=current)
    return scores[:-1]
