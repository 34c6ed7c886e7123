from .overrides import apply_hyperparameter_overrides, is_override_applicable, list_settable_names
from .search import FittedEnsemble, HyperparameterSearch

__all__ = [
    "FittedEnsemble",
    "HyperparameterSearch",
    "apply_hyperparameter_overrides",
    "is_override_applicable",
    "list_settable_names",
]
