from .plugins import LookAheadError, check_strategy, is_backtrader_strategy
from .rebalancer import RebalanceDecision, Rebalancer, TradingEvent, build_liquidation_event

__all__ = [
    "LookAheadError",
    "RebalanceDecision",
    "Rebalancer",
    "TradingEvent",
    "build_liquidation_event",
    "check_strategy",
    "is_backtrader_strategy",
]
