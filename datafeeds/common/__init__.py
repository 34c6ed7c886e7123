"""Utilities shared by every layer: errors, options, calendars, CSV and cache interfaces."""

from lazy_loader import attach_stub

__getattr__, __dir__, __all__ = attach_stub(__name__, __file__)
