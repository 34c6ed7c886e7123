"""Price tables and Yahoo, as clean, adjusted bars for each symbol."""

from lazy_loader import attach_stub

__getattr__, __dir__, __all__ = attach_stub(__name__, __file__)
