from .answer import write_verdict
from .caveats import list_caveats
from .evidence import describe_tuner_tests
from .headline import describe_headline, format_benchmark_name
from .outcome import Outcome, classify_outcome
from .selection import (
    Finding,
    classify_comparison,
    list_skilled_predictors,
    select_featured_key,
    select_featured_predictor,
)

__all__ = [
    "Finding",
    "Outcome",
    "classify_comparison",
    "classify_outcome",
    "describe_headline",
    "describe_tuner_tests",
    "format_benchmark_name",
    "list_caveats",
    "list_skilled_predictors",
    "select_featured_key",
    "select_featured_predictor",
    "write_verdict",
]
