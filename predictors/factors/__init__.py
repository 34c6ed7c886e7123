"""The factor library: inputs that look back further than a window, or compare a stock with the others."""

from lazy_loader import attach_stub

__getattr__, __dir__, __all__ = attach_stub(__name__, __file__)
