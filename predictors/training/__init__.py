"""The one trainer: stacks of same-shaped networks, stepped together."""

from lazy_loader import attach_stub

__getattr__, __dir__, __all__ = attach_stub(__name__, __file__)
