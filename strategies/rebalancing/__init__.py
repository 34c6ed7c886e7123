"""Rebalancing: from a strategy's output at one close to target weights within the limits."""

from lazy_loader import attach_stub

__getattr__, __dir__, __all__ = attach_stub(__name__, __file__)
