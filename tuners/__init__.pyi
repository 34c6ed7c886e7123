from .base import Tuner, minimise
from .msoa import MSOA
from .space import Choice, Integer, Real, decode, encode

__all__ = ["MSOA", "Choice", "Integer", "Real", "Tuner", "decode", "encode", "minimise"]
