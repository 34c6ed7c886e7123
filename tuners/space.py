"""Search spaces, which map points of the hypercube [-1, 1]^d to named hyperparameters."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Real:
    """A real hyperparameter from `low` to `high`; log-uniform if `log` is set, otherwise uniform."""

    low: float
    high: float
    log: bool = False

    def decode_quantile(self, quantile: float) -> float:
        """Return the value at `quantile`, in [0, 1], of the range."""
        if self.log:
            return self.low * math.pow(self.high / self.low, quantile)
        return self.low + (self.high - self.low) * quantile

    def encode_value(self, value: float) -> float:
        """Return the quantile of `value` in the range; the inverse of `decode_quantile`."""
        if self.log:
            return math.log(value / self.low, self.high / self.low)
        return (value - self.low) / (self.high - self.low)


@dataclass(frozen=True)
class Integer:
    """An integer hyperparameter from `low` to `high` inclusive, in bins of equal width."""

    low: int
    high: int

    def decode_quantile(self, quantile: float) -> int:
        """Return the integer whose bin contains `quantile`, in [0, 1]."""
        return min(self.high, self.low + int(quantile * (self.high - self.low + 1)))

    def encode_value(self, value: int) -> float:
        """Return the quantile at the centre of the bin of `value`."""
        return (value - self.low + 0.5) / (self.high - self.low + 1)


@dataclass(frozen=True)
class Choice:
    """A categorical hyperparameter: one of `options`, in bins of equal width."""

    options: tuple[Any, ...]

    def decode_quantile(self, quantile: float) -> Any:
        """Return the option whose bin contains `quantile`, in [0, 1]."""
        return self.options[Integer(0, len(self.options) - 1).decode_quantile(quantile)]

    def encode_value(self, value: Any) -> float:
        """Return the quantile at the centre of the bin of the option `value`."""
        return (self.options.index(value) + 0.5) / len(self.options)


Space = Mapping[str, Real | Integer | Choice]
"""A search space: the range of each hyperparameter by name, in coordinate order."""


def decode(space: Space, point: np.ndarray) -> dict[str, Any]:
    """Return the hyperparameters of `space` at `point`, whose coordinates are clipped to [-1, 1]."""
    quantiles = (np.clip(point, -1, 1) + 1) / 2
    return {
        name: axis.decode_quantile(float(quantile))
        for (name, axis), quantile in zip(space.items(), quantiles, strict=True)
    }


def encode(space: Space, hyperparameters: Mapping[str, Any]) -> np.ndarray:
    """Return the point that `decode` maps to `hyperparameters` in `space`."""
    return np.array([2 * axis.encode_value(hyperparameters[name]) - 1 for name, axis in space.items()])
