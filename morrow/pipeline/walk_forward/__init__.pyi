from .notes import compute_out_of_range_fraction
from .predict import calibrate_external_forecasts, calibrate_model_scores, hash_predictor_code, run_predictors
from .results import WalkForwardResult
from .storage import read_header

__all__ = [
    "WalkForwardResult",
    "calibrate_external_forecasts",
    "calibrate_model_scores",
    "compute_out_of_range_fraction",
    "hash_predictor_code",
    "read_header",
    "run_predictors",
]
