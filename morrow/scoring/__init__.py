"""Assembles a run's `Results` from its forecasts and backtests: the tables, the summary and the verdict."""

from lazy_loader import attach_stub

__getattr__, __dir__, __all__ = attach_stub(__name__, __file__)
