from .alpha import AlphaTermStructure, shrink_forecasts, to_simple_returns
from .costs import CostModel
from .data import PointInTimeData
from .schedule import compute_rebalance_bars

__all__ = [
    "AlphaTermStructure",
    "CostModel",
    "PointInTimeData",
    "compute_rebalance_bars",
    "shrink_forecasts",
    "to_simple_returns",
]
