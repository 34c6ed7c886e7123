from .orders import OrderSheet, plan_orders
from .registry import select_order_strategy
from .resolve import build_trading_notes, resolve_trading
from .settings import TradingSettings
from .situation import Situation

__all__ = [
    "OrderSheet",
    "Situation",
    "TradingSettings",
    "build_trading_notes",
    "plan_orders",
    "resolve_trading",
    "select_order_strategy",
]
