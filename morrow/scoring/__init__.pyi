from .score import collect_accounts, score_run
from .summary import describe_refused_orders

__all__ = ["collect_accounts", "describe_refused_orders", "score_run"]
