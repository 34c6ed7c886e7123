"""A run's runtime services: the worker pool, the disk cache and the progress display."""

from lazy_loader import attach_stub

__getattr__, __dir__, __all__ = attach_stub(__name__, __file__)
