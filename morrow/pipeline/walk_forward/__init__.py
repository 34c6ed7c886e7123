"""Walk-forward training and forecasting. All slicing of data by date happens in this package."""

from lazy_loader import attach_stub

__getattr__, __dir__, __all__ = attach_stub(__name__, __file__)
