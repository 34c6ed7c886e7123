"""The built-in forecasting models, which `predictors/registry.py` lists by name."""

from lazy_loader import attach_stub

__getattr__, __dir__, __all__ = attach_stub(__name__, __file__)
