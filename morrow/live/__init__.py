"""Live use of a finished run: incremental forecasts, pre-trade checks and the track record."""

from lazy_loader import attach_stub

__getattr__, __dir__, __all__ = attach_stub(__name__, __file__)
