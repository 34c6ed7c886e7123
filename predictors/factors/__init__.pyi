from .normalization import (
    FactorMatrix,
    clear_library_cache,
    get_base_feature_name,
    get_library_factors,
    normalize_factors,
)
from .rolling import round_to_grid, shift_values

__all__ = [
    "FactorMatrix",
    "clear_library_cache",
    "get_base_feature_name",
    "get_library_factors",
    "normalize_factors",
    "round_to_grid",
    "shift_values",
]
