"""Point-in-time inputs of a strategy: costs, risk, the schedule and forecast shrinkage."""

from lazy_loader import attach_stub

__getattr__, __dir__, __all__ = attach_stub(__name__, __file__)
