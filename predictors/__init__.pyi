from .budget import DataSize
from .build_features import build_feature_table
from .calibration import Calibrator
from .checks import check_model
from .coroutines import delegate_requests, gather_requests, run_coroutine
from .ensemble import blend_forecasts
from .feature_importance import compute_permutation_importance, select_factors, sum_importances
from .model import FitResult, Model, TrainingJob
from .settings import ModelSettings
from .workers import InProcessWorkers, Workers

__all__ = [
    "Calibrator",
    "DataSize",
    "FitResult",
    "InProcessWorkers",
    "Model",
    "ModelSettings",
    "TrainingJob",
    "Workers",
    "blend_forecasts",
    "build_feature_table",
    "check_model",
    "compute_permutation_importance",
    "delegate_requests",
    "gather_requests",
    "run_coroutine",
    "select_factors",
    "sum_importances",
]
