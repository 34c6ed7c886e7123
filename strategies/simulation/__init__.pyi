from .backtest import Backtest
from .exchange import Exchange, FillResult, OrderNotice
from .ledger import ArrayAccount, Ledger
from .simulator import Simulator, simulate_strategy
from .sizing import Fills, compute_market_value, price_fills, round_to_lots

__all__ = [
    "ArrayAccount",
    "Backtest",
    "Exchange",
    "FillResult",
    "Fills",
    "Ledger",
    "OrderNotice",
    "Simulator",
    "compute_market_value",
    "price_fills",
    "round_to_lots",
    "simulate_strategy",
]
