from .conditions import TradingConditions, count_bars_since, fill_forward
from .liquidity import Liquidity
from .sessions import DataFreshness, assess_freshness
from .spreads import SpreadEstimates, estimate_spreads
from .styles import StyleModel, StyleRegression, select_controls
from .volatility import compute_trailing_volatility

__all__ = [
    "DataFreshness",
    "Liquidity",
    "SpreadEstimates",
    "StyleModel",
    "StyleRegression",
    "TradingConditions",
    "assess_freshness",
    "compute_trailing_volatility",
    "count_bars_since",
    "estimate_spreads",
    "fill_forward",
    "select_controls",
]
