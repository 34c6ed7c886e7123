"""The Backtrader integration: feeds, brokers and the wrapper of a user's `bt.Strategy`."""

from lazy_loader import attach_stub

__getattr__, __dir__, __all__ = attach_stub(__name__, __file__)
