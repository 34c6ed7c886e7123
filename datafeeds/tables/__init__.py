"""The one reader of tables: files and frames in, named columns of dates, numbers and symbols out."""

from lazy_loader import attach_stub

__getattr__, __dir__, __all__ = attach_stub(__name__, __file__)
