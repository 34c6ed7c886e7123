"""Files, Yahoo and the sample, as one validated, adjusted, read-only panel."""

from lazy_loader import attach_stub

__getattr__, __dir__, __all__ = attach_stub(__name__, __file__)
