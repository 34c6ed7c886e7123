"""The stages of a run: plan it, forecast, and trade."""

from lazy_loader import attach_stub

__getattr__, __dir__, __all__ = attach_stub(__name__, __file__)
