from .feeds import AssetFeed, build_feeds
from .open_orders import build_open_order_table
from .runner import parse_analyzers, replay_strategy, run_in_backtrader

__all__ = [
    "AssetFeed",
    "build_feeds",
    "build_open_order_table",
    "parse_analyzers",
    "replay_strategy",
    "run_in_backtrader",
]
