from .account import LiveAccount, advance_account
from .backtrader_feeds import build_run_feeds
from .daily_update import open_live_plan, run_daily_update
from .incremental_forecast import resolve_predictor
from .pre_trade_checks import check_holdings, check_orders
from .splits import resolve_splits

__all__ = [
    "LiveAccount",
    "advance_account",
    "build_run_feeds",
    "check_holdings",
    "check_orders",
    "open_live_plan",
    "resolve_predictor",
    "resolve_splits",
    "run_daily_update",
]
