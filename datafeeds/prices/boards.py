"""Select the rows of the main board, where an exchange lists one symbol on several boards or series."""

import re

import numpy as np
import pandas as pd

from datafeeds.common.calendars import join_asof
from datafeeds.prices.bars import PriceHistory
from datafeeds.tables.symbols import format_names

MAX_SIDE_BOARD_VALUE_SHARE = 0.6
MAX_SIDE_BOARD_DISCOUNT = 0.2
_MAIN_BOARD_PATTERN = re.compile(r"EQ|BE|BZ|SM|ST|SZ|(TQ|EQ)(BR|BS|NE|NL|LV|LI)|TQTF")
"""The share series of India's NSE and the main boards of the Moscow Exchange. A stock moves among them."""


def select_main_boards(histories: list[PriceHistory]) -> list[PriceHistory]:
    """Drop the rows of `histories` that are on side boards, and remove their `board` columns.

    Side boards hold odd lots, block trades or the issuer's bonds. Unless a known label marks a symbol's
    main board, it is the one with the most traded value.
    """
    has_known_boards = any(
        _MAIN_BOARD_PATTERN.fullmatch(str(label))
        for bars in histories
        for label in set(bars.columns.get("board", ()))
    )
    return [
        _select_main_board(bars, has_known_boards) if "board" in bars.columns else bars for bars in histories
    ]


def _select_main_board(bars: PriceHistory, has_known_boards: bool) -> PriceHistory:
    """Return `bars` without the board column and the rows of side boards, whose removal is noted.

    The main board is recognized by its label, or else as the one with the highest traded value.
    """
    codes, labels = pd.factorize(bars["board"])
    bars = bars.remove_columns("board")
    if len(labels) < 2:
        return bars
    if main_codes := [code for code, label in enumerate(labels) if _MAIN_BOARD_PATTERN.fullmatch(label)]:
        is_side = ~np.isin(codes, main_codes)
    else:
        is_side = _find_side_boards(bars, codes, has_known_boards)
    is_side &= codes >= 0
    names = format_names(labels[np.unique(codes[is_side])])
    return bars.drop_rows(is_side, "side board", f"Left out the rows of the side board or series {names}")


def _find_side_boards(bars: PriceHistory, codes: np.ndarray, has_known_boards: bool) -> np.ndarray:
    """Return a mask of the rows whose board, in `codes`, shares a date with the most traded board.

    Rows before or after that board's dates are excluded, because stocks are transferred between boards.
    Without `has_known_boards` the labels might name different stocks, so a side board must also trade
    clearly less, and near the same price.
    """
    values = np.nan_to_num(bars["close"] * bars["volume"])
    totals = pd.Series(values).groupby(codes).transform("sum").to_numpy()
    is_main = codes == codes[totals.argmax()]
    main_dates = bars.dates[is_main]
    is_side = ~is_main & np.isin(codes, codes[np.isin(bars.dates, main_dates)])
    is_side &= (bars.dates >= main_dates[0]) & (bars.dates <= main_dates[-1])
    if has_known_boards:
        return is_side
    main_close = join_asof(main_dates, bars["close"][is_main], bars.dates)
    is_far = np.abs(bars["close"] - main_close) > MAX_SIDE_BOARD_DISCOUNT * main_close
    return is_side & (totals < MAX_SIDE_BOARD_VALUE_SHARE * totals.max()) & ~is_far
