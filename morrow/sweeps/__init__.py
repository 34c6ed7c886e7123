"""`morrow.sweep`: one backtest for each combination of some settings, judged as a whole."""

from lazy_loader import attach_stub

__getattr__, __dir__, __all__ = attach_stub(__name__, __file__)
