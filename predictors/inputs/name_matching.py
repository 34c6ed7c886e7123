"""Match feature names against the values of `--drop-inputs`."""

import re
from collections.abc import Collection

from predictors.factors.library import LIBRARY
from predictors.factors.normalization import FACTOR_PREFIX, get_base_feature_name
from predictors.inputs.names import EXOG, WINDOW_FEATURES


def is_feature_listed(name: str, listed_names: Collection[str]) -> bool:
    """Return whether `listed_names` includes the feature or factor `name`, directly or by its group.

    `trend` matches the factors `trend_1`, `trend_5` and so on, and `exog` every exogenous series.
    """
    base_name = get_base_feature_name(name)
    if base_name.startswith(f"{EXOG}:"):
        return bool({base_name, EXOG, base_name.removeprefix(f"{EXOG}:")} & set(listed_names))
    return base_name in listed_names or (
        name.startswith(FACTOR_PREFIX) and re.sub(r"_\d+$", "", base_name) in listed_names
    )


def list_droppable_features(exog_names: Collection[str]) -> list[str]:
    """Return every name that `--drop-inputs` accepts, given the exogenous series `exog_names`."""
    factors = [f"{name}_{parameter}" for name, factor in LIBRARY.items() for parameter in factor.parameters]
    series = [*exog_names, *(f"{EXOG}:{name}" for name in exog_names)]
    return [*WINDOW_FEATURES, *factors, *LIBRARY, *series]
