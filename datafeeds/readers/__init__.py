"""Readers of auxiliary data: benchmark, exogenous series, universe, external forecasts and holdings."""

from lazy_loader import attach_stub

__getattr__, __dir__, __all__ = attach_stub(__name__, __file__)
