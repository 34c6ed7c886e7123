"""The settlement rule: how long purchased shares must be held before they can be sold."""

import re
from collections import deque

import numpy as np

from datafeeds.market import Market
from datafeeds.tables.symbols import get_ticker

TRADING_DAYS_PER_YEAR = 252
_CHINA_EXCHANGES = "SS|SH|SZ|BJ|XSHG|XSHE|SHSE|SZSE|CH EQUITY"
_CHINA_CODE = r"(?!1[12]|51[138])\d{6}"  # Bonds, and bond, cross-border and gold funds, trade on T+0.
_SETTLEMENT_DAYS_BY_PATTERN = {
    re.compile(rf"{_CHINA_CODE}[. ](?:{_CHINA_EXCHANGES})|(?:{_CHINA_EXCHANGES})[.:]?{_CHINA_CODE}"): 1,
    re.compile(r".+(?:\.VN| VN EQUITY)"): 3,  # Shares arrive at midday on T+2, after that day's open.
}
_A_SHARE_CODE_PATTERN = re.compile(r"(?:60[0135]|688|00[0-3]|30[01])\d{3}")


def infer_settlement_days(symbol: str, currency: str | None) -> int:
    """Return the trading days that the exchange of `symbol` requires between a purchase and its sale.

    A bare A-share code counts as Chinese, unless the quote `currency` is known to be another.
    """
    ticker = get_ticker(symbol).upper()
    if currency in (None, "CNY") and _A_SHARE_CODE_PATTERN.fullmatch(ticker):
        return 1
    return next(
        (days for pattern, days in _SETTLEMENT_DAYS_BY_PATTERN.items() if pattern.fullmatch(ticker)), 0
    )


class SettlementTracker:
    """Tracks the purchases in `market` that cannot be sold yet.

    `settlement_days` applies to every asset. If it is `None`, each asset follows its own exchange.
    """

    def __init__(self, market: Market, settlement_days: int | None) -> None:
        self.settlement_days = np.array(
            [
                infer_settlement_days(symbol, market.quote_currencies.get(symbol))
                if settlement_days is None
                else settlement_days
                for symbol in market.symbols
            ]
        )
        days_per_bar = max(1, round(TRADING_DAYS_PER_YEAR / market.periods_per_year))
        self._day_numbers = market.dates.normalize().factorize()[0] * days_per_bar
        has_intraday_bars = (np.diff(self._day_numbers) == 0).any()
        self.can_delay_next_bar = self.settlement_days > (0 if has_intraday_bars else days_per_bar)
        """Mask of the assets in which a purchase may still be unsettled on the following bar."""
        self._day_number = 0
        self._purchases: deque[tuple[int, np.ndarray, np.ndarray]] = deque()
        """The day number, asset indices and shares of each batch of purchases, oldest first."""
        self.unsettled_shares = np.zeros(len(market.symbols))

    def open_bar(self, bar_index: int) -> None:
        """Release the purchases that have settled by `bar_index`."""
        previous_day_number, self._day_number = self._day_number, int(self._day_numbers[bar_index])
        if not self._purchases or self._day_number == previous_day_number:
            return
        while self._purchases and self._day_number - self._purchases[0][0] >= self.settlement_days.max():
            self._purchases.popleft()
        self.unsettled_shares[:] = 0
        for day_number, asset_indices, shares in self._purchases:
            is_unsettled = self._day_number - day_number < self.settlement_days[asset_indices]
            self.unsettled_shares[asset_indices] += shares * is_unsettled

    def record_trades(self, asset_indices: np.ndarray, shares: np.ndarray) -> None:
        """Record the purchases among the signed `shares` that filled in `asset_indices` on this bar."""
        is_restricted = (shares > 0) & (self.settlement_days[asset_indices] > 0)
        if is_restricted.any():
            asset_indices, shares = asset_indices[is_restricted], shares[is_restricted]
            self._purchases.append((self._day_number, asset_indices, shares))
            self.unsettled_shares[asset_indices] += shares
