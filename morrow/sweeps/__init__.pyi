from .api import sweep
from .result import Sweep

__all__ = ["Sweep", "sweep"]
