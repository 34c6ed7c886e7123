from .anomalies import UnresolvedAnomalyError, merge_doubts_file
from .bars import PriceHistory
from .currencies import CurrencyConverter, build_converter
from .gap_classification import find_suspect_gap_indices
from .gap_statistics import get_fold_change
from .periods import align_period_dates
from .preprocessing import preprocess_histories, read_raw_histories
from .quote_units import check_quote_units, find_assumed_unit_symbols, get_quote_currency
from .yahoo import load_yahoo_history

__all__ = [
    "CurrencyConverter",
    "PriceHistory",
    "UnresolvedAnomalyError",
    "align_period_dates",
    "build_converter",
    "check_quote_units",
    "find_assumed_unit_symbols",
    "find_suspect_gap_indices",
    "get_fold_change",
    "get_quote_currency",
    "load_yahoo_history",
    "merge_doubts_file",
    "preprocess_histories",
    "read_raw_histories",
]
