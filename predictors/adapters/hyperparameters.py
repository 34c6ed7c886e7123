"""Select the arguments of a plug-in that count as hyperparameters."""

import math
from collections.abc import Mapping
from typing import Any


def select_scalar_arguments(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `arguments` that are JSON scalars, which a run can record and `--set` can change."""
    return {
        name: value
        for name, value in arguments.items()
        if value is None or type(value) in (bool, int, str) or (type(value) is float and math.isfinite(value))
    }
