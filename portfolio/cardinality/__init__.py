"""Cardinality-constrained mean-variance selection, by local search, or by diving under neutrality."""

from lazy_loader import attach_stub

__getattr__, __dir__, __all__ = attach_stub(__name__, __file__)
